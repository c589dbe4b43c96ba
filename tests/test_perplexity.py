"""`snug perplexity`, against the same sums over the model's logits."""

import json
from pathlib import Path

import numpy as np
import pytest

from accuracy_cases import CASES
from logits import snug_logits
from model_writer import Model, noise, write_model

BOS = 1
WORDS = bytes(b"abcde fghij \n"[byte % 13] for byte in noise("text", 1400)).decode() + "<s>."


@pytest.fixture(scope="module")
def text(tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("texts") / "a text.txt"
    path.write_text(WORDS + "\n")
    return path


@pytest.mark.parametrize(("name", "context"), [("llama-F32", 9), ("llama-F32", 256), ("gemma3", 256), ("qwen35", 256)])
def test_the_second_half_of_each_chunk_is_scored(name, context, snug, text, tmp_path):
    model = write_model(tmp_path / "model.gguf", CASES[name])
    tokens = [BOS, *json.loads(snug("tokenize", model, stdin=WORDS).stdout)]
    losses, positions = [], list(range(context // 2, context - 1))
    for first in (0, context):
        chunk = [BOS, *tokens[first + 1 : first + context]]
        logits = snug_logits(model, tokens=chunk, positions=positions).astype(float)
        losses += [np.logaddexp.reduce(row) - row[chunk[at + 1]] for at, row in zip(positions, logits, strict=True)]
    expected = np.exp(np.mean(losses))

    result = snug.json("perplexity", model, text, "--ctx", context, "--chunks", 2)
    assert (result["context"], result["chunks"], result["scored_tokens"]) == (context, 2, len(losses))
    assert result["perplexity"] == pytest.approx(expected, rel=1e-5)
    assert result["error"] == pytest.approx(expected * np.std(losses, ddof=1) / np.sqrt(len(losses)), rel=1e-4)


def test_neither_the_editor_nor_a_lost_worker_changes_it(snug, tiny_model, text, tmp_path):
    shown = snug("perplexity", tiny_model, text).stdout
    assert "510 tokens, in 2 chunks of 512" in shown
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "saved.txt").write_text(WORDS + "\n", encoding, newline="\r\n")
        assert snug("perplexity", tiny_model, tmp_path / "saved.txt").stdout == shown
    again = snug("perplexity", tiny_model, text, env={"SNUG_TEST_WORKER_FAULT": f"9 200 {tmp_path / 'struck'}"})
    assert again.stdout == shown and "killed" in again.stderr


@pytest.mark.measures_memory
def test_the_plan_bounds_the_peak_and_paging_changes_nothing(snug, text, tmp_path):
    """The logits of one chunk would take 64 MiB."""
    model = write_model(tmp_path / "wordy.gguf", Model(weight_type="Q8_0", layers=1, vocabulary=65536))
    roomy, tight = (snug.json("perplexity", model, text, "--chunks", 1, *more) for more in ([], ["--memory", "64M"]))
    assert roomy["peak_bytes"] <= roomy["planned_bytes"]
    assert tight["peak_bytes"] <= tight["planned_bytes"] <= 64 << 20 < roomy["peak_bytes"]
    assert tight["perplexity"] == roomy["perplexity"]


@pytest.mark.full
def test_a_card_gives_nearly_the_same(snug, cards, tiny_model, text, tmp_path):
    command = ["perplexity", tiny_model, text, "--ctx", 64, "--chunks", 1]
    on_card = snug.json(*command, "--devices", cards.first(1), env=cards.env(f"log={tmp_path / 'log'}"))
    assert " run " in (tmp_path / "log").read_text()
    assert on_card["perplexity"] == pytest.approx(snug.json(*command)["perplexity"], rel=0.01)


def test_bad_input_is_named(snug, tiny_model, text, tmp_path):
    (tmp_path / "latin.txt").write_bytes(b"one\ncaf\xe9")
    (tmp_path / "empty.txt").touch()
    encoder = write_model(tmp_path / "bert.gguf", Model("bert", layers=1, context=512))
    for words, status, cause in [
        ((tiny_model, tmp_path / "absent.txt"), 1, "absent.txt: No such file"),
        ((tiny_model, tmp_path / "latin.txt"), 1, "line 2 is not UTF-8"),
        ((tiny_model, tmp_path / "empty.txt"), 1, "too few for a chunk of 512"),
        ((tiny_model, text, "--ctx", 2), 2, "--ctx"),
        ((encoder, text, "--ctx", 16), 2, "predicts no text"),
    ]:
        assert cause in snug("perplexity", *words, status=status).stderr
