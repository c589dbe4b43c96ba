"""Models on cards against the same models on the CPU. docs/gpu.md gives the measured errors.

Lavapipe takes half a minute to compile attention for each head size and cache type, so the quick tests keep to one.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from accuracy_cases import CASES, FAMILIES, POSITIONS, TOKENS, relative_errors
from conftest import ROOT
from logits import FLOAT_TOLERANCE, QUANTISED_TOLERANCE, card_tolerance, snug_logits
from model_writer import Model, write_model
from moe_cases import changed

REAL_TOLERANCE = 0.12
SMALL_CARDS = "allowance=0"


class Run(NamedTuple):
    """The stages [first, end) on a card. Stage 0 is the input, and the last is the head."""

    card: str
    first: int
    end: int


class Comparison(NamedTuple):
    error: float
    runs: list[Run]
    log: list[list[str]]

    def count(self, event: str) -> int:
        return sum(line[1] == event for line in self.log)


@pytest.fixture
def compare(snug, cards, tmp_path, record_property):
    """Runs a model on the CPU, and then on the first `count` cards with `settings`, which are those of `logits`."""

    def run(
        model: Model | Path,
        *settings: str,
        count=1,
        faults="",
        tokens=TOKENS,
        positions=POSITIONS,
        context=256,
        kv_type="f16",
        on_cards: Path | None = None,
    ) -> Comparison:
        path = write_model(tmp_path / "model.gguf", model) if isinstance(model, Model) else model
        log = tmp_path / "cards.log"
        log.write_text("")

        def logits(file: Path, *more: str) -> np.ndarray:
            env = snug.environment(cards.env(f"log={log},{faults}"))
            options = {"tokens": tokens, "positions": positions, "context": context, "batch_tokens": 64}
            return snug_logits(file, f"kv-type={kv_type}", *more, env=env, **options)

        placed = logits(on_cards or path, f"devices={cards.first(count)}", *settings)
        error = relative_errors(placed, logits(path)).max()
        record_property("error", error)
        lines = [line.split() for line in log.read_text().splitlines()]
        runs = [Run(line[0], int(line[2]), int(line[3])) for line in lines if line[1] == "run"]
        return Comparison(error, runs, lines)

    return run


@pytest.fixture(scope="module")
def sentence():
    """A few real tokens, as one batch and then one by one."""
    tokens = np.load(ROOT / "tests/oracles/transformers.npz")["SmolLM2-135M-Instruct.tokens"]
    return {"tokens": tokens[:14], "positions": [11, 12, 13]}


@pytest.mark.full
def test_a_real_model_on_one_card(compare, cards, real_model, sentence):
    result = compare(real_model, **sentence)
    assert set(result.runs) == {Run(cards.ids[0], 1, 32)}
    assert result.error < REAL_TOLERANCE


@pytest.mark.full
def test_a_real_model_on_two_cards(compare, cards, real_model, sentence):
    result = compare(real_model, "gpu-memory=120M", count=2, faults=SMALL_CARDS, **sentence)
    assert {run.card for run in result.runs} == set(cards.ids[:2])
    assert sum(run.end - run.first for run in set(result.runs)) == 31
    assert result.error < REAL_TOLERANCE


def test_a_real_model_split_with_the_cpu(compare, real_model, sentence):
    result = compare(real_model, "gpu-layers=4", **sentence)
    assert sum(run.end - run.first for run in set(result.runs)) in (4, 5)
    assert result.error < REAL_TOLERANCE


@pytest.mark.full
def test_a_real_model_answers_on_a_card(snug, cards, real_model):
    question = ["run", real_model, "The capital of France is", "--raw", "--temp", 0, "-n", 3]
    done = snug(*question, "--devices", cards.first(1), env=cards.env())
    assert "Paris" in done.stdout
    assert "ggml" not in done.stderr


QUICK_CASES = ["llama-Q8_0"]
CARD_CASES = [name for name in CASES if name != "qwen3next-early"]  # no kernel takes its small heads


@pytest.mark.parametrize(
    "name", [name if name in QUICK_CASES else pytest.param(name, marks=pytest.mark.full) for name in CARD_CASES]
)
def test_every_family_and_weight_type(name, compare, cards):
    model = CASES[name]
    # A weight type needs only one large batch and one token, and each further size would be a shader to compile.
    result = compare(model, positions=POSITIONS if name in FAMILIES else [63, 64])
    layers = model.layers - model.settings.get(".nextn_predict_layers", 0)
    with_experts = layers - model.settings.get(".leading_dense_block_count", 0) if model.experts else 0
    assert set(result.runs) == {Run(cards.ids[0], 1, 2 + layers + with_experts)}
    assert result.error < card_tolerance(model)


@pytest.mark.full
def test_recurrent_layers_that_have_no_kernel_stay_on_the_host(compare):
    result = compare(CASES["qwen3next-early"], positions=[63, 64])
    on_card = {stage for run in result.runs for stage in range(run.first, run.end)}
    assert on_card & {1, 3, 5, 7} == {5}
    assert result.error < FLOAT_TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen35", "qwen3next"])
def test_a_checkpoint_is_made_within_a_batch_and_gone_on_from(name, compare):
    result = compare(CASES[name], positions=[30, 199, 150, 151])
    assert [int(line[4]) for line in result.log if line[1] == "run"] == [31, 64, 64, 41, 151 - 128, 1]
    assert result.error < FLOAT_TOLERANCE


def test_a_wrong_setting_on_the_card_fails_the_tolerance(compare, tmp_path):
    model = CASES["llama-Q8_0"]
    wrong = write_model(tmp_path / "wrong.gguf", replace(model, settings={".rope.freq_base": 12000.0}))
    assert compare(model, on_cards=wrong).error > 2 * card_tolerance(model)


@pytest.mark.full
@pytest.mark.parametrize(("kv_type", "limit"), [("q8_0", 0.02), ("q4_0", 0.1)])
def test_a_quantised_cache(kv_type, limit, compare, cards):
    result = compare(Model(), kv_type=kv_type)
    assert set(result.runs) == {Run(cards.ids[0], 1, 4)}
    assert result.error < limit


def test_two_unequal_cards(compare, cards):
    result = compare(Model(weight_type="Q8_0", layers=8), "gpu-memory=6M,5M", count=2, faults=SMALL_CARDS)
    assert {run.card for run in result.runs} == set(cards.ids[:2])
    assert result.error < QUANTISED_TOLERANCE


@pytest.mark.parametrize("kv_type", ["f16", pytest.param("q8_0", marks=pytest.mark.full)])
def test_a_growing_cache_moves_layers_to_the_host(kv_type, compare):
    model = Model(weight_type="Q8_0", layers=8)
    arguments = {"tokens": TOKENS * 2, "positions": [254, 255, 256, 270], "context": 512, "kv_type": kv_type}
    result = compare(model, "gpu-memory=5M", faults=SMALL_CARDS, **arguments)
    assert result.runs[0].end - result.runs[0].first > result.runs[-1].end - result.runs[-1].first
    assert result.error < QUANTISED_TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
def test_a_latent_cache_moves_to_the_host(kv_type, compare):
    model = changed(replace(CASES["deepseek2-lite"], layers=8), leading_dense_block_count=8)
    arguments = {"tokens": TOKENS * 2, "positions": [254, 255, 256, 270], "context": 512, "kv_type": kv_type}
    result = compare(model, "gpu-memory=7M", faults=SMALL_CARDS, **arguments)
    assert result.runs[0].end - result.runs[0].first > result.runs[-1].end - result.runs[-1].first
    assert result.error < QUANTISED_TOLERANCE


@pytest.mark.full
def test_a_recurrent_layer_moves_to_the_host_with_its_checkpoint(compare):
    arguments = {"tokens": TOKENS * 2, "positions": [254, 255, 256, 270, 260], "context": 512}
    result = compare(replace(CASES["qwen35"], layers=9), "gpu-memory=9M", faults=SMALL_CARDS, **arguments)
    assert result.runs[0].end - result.runs[0].first > result.runs[-1].end - result.runs[-1].first
    assert result.error < FLOAT_TOLERANCE


LENT_FAMILIES = ["mixtral", "gpt-oss", "deepseek2-v3", "qwen3", "gemma3", "olmo2", "gpt2", "qwen35"]
FAST_CARDS = "bandwidth=100000GB"


@pytest.mark.parametrize(
    "name", ["llama-Q8_0", *(pytest.param(name, marks=pytest.mark.full) for name in LENT_FAMILIES)]
)
def test_the_hosts_layers_go_through_the_card_for_large_batches(name, compare):
    result = compare(CASES[name], "gpu-layers=1", faults=FAST_CARDS)
    assert result.count("borrow") > 0
    assert all(int(line[4]) > 1 for line in result.log if line[1] == "borrow")
    assert result.error < card_tolerance(CASES[name])


@pytest.mark.parametrize("kv_type", ["f16", pytest.param("q8_0", marks=pytest.mark.full)])
def test_a_borrowed_layer_is_one_run_with_its_attention(kv_type, compare):
    arguments = {"tokens": TOKENS * 2, "positions": [319, 320], "context": 512, "kv_type": kv_type}
    result = compare(CASES["llama-Q8_0"], "gpu-layers=1", faults=FAST_CARDS, **arguments)
    assert [int(line[4]) for line in result.log if line[1] == "borrow"] == [64] * 5
    assert result.error < QUANTISED_TOLERANCE


def test_a_matrix_over_the_cards_limit_is_cut_and_everything_is_given_back(compare):
    model = replace(CASES["llama-Q8_0"], vocabulary=30000)
    result = compare(model, faults="largest=5M")
    assert result.count("refuse") > 0
    assert result.count("free") == result.count("allocate")
    assert result.error < card_tolerance(model)


def test_software_is_no_card_unless_it_is_asked_for(snug, cards):
    found = snug.json("machine", env=cards.env() | {"GGML_VK_VISIBLE_DEVICES": None})["gpus"]
    assert not [card for card in found if "llvmpipe" in card["name"]]


def test_it_runs_without_a_driver_and_says_why_only_if_asked(snug, cards, tiny_model, tmp_path):
    command = ["run", tiny_model, "hello", "-n", 4, "--seed", 1]
    asking = {"GGML_VK_VISIBLE_DEVICES": "0"}  # the `snug` fixture hides the drivers
    done = snug(*command, env=asking)
    assert done.stdout == snug(*command, "--devices", "cpu").stdout
    assert "ggml" not in done.stderr
    snug("machine", env=asking | {"SNUG_GPU_LOG": tmp_path / "log"})
    assert "ggml" in (tmp_path / "log").read_text()
