"""snug's logits against llama.cpp's and those of `transformers`. docs/testing.md gives the measured errors."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from accuracy_cases import CASES, CONTEXT, POSITIONS, inputs_digest, relative_errors
from conftest import CACHE, ROOT
from logits import ORACLES, llama_cpp, snug_logits, tolerance
from model_writer import write_model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"


@pytest.fixture(scope="module")
def transformers():
    return np.load(ORACLES / "transformers.npz")


@pytest.mark.parametrize("name", CASES)
def test_logits_agree_with_llama_cpp(name, tmp_path, record_property):
    path = write_model(tmp_path / "model.gguf", CASES[name])
    assert inputs_digest(path) == llama_cpp(name)["inputs"], "the case has changed: run record_llama_cpp.py"
    error = relative_errors(snug_logits(path), llama_cpp(name)["logits"]).max()
    record_property("error", error)
    assert error < tolerance(CASES[name])


@pytest.mark.parametrize(
    ("name", "key", "wrong"),
    [
        ("llama-F32", ".rope.freq_base", 10100.0),
        ("llama-Q8_0", ".rope.freq_base", 12000.0),
        ("llama-Q4_K", ".rope.freq_base", 12000.0),
        ("llama-large-epsilon", ".attention.layer_norm_rms_epsilon", 0.2),
        ("llama-rope-linear", ".rope.scaling.factor", 4.02),
        ("llama-rope-yarn", ".rope.scaling.factor", 4.4),
        ("llama-rope-yarn", ".rope.scaling.original_context_length", 2048),
        ("phi3-rope-long", ".rope.scaling.attn_factor", 1.2),
        ("phi3-partial-rotary", ".rope.dimension_count", 64),
        ("phi4-mini", ".rope.scaling.original_context_length", CONTEXT),
        ("qwen3moe", ".expert_used_count", 4),
        ("qwen2moe", ".expert_used_count", 4),
        ("glm4moe", ".expert_weights_scale", 2.4),
        ("glm4moe-air", ".expert_gating_func", 1),
        ("gpt-oss", ".attention.sliding_window", 41),
        ("gpt-oss", ".rope.scaling.factor", 30.0),
        ("deepseek2-lite", ".rope.scaling.yarn_log_multiplier", 0.073),
        ("deepseek2-v3", ".expert_group_used_count", 3),
        ("gemma2", ".attention.sliding_window", 41),
        ("gemma2", ".attn_logit_softcapping", 3.2),
        ("gemma2", ".final_logit_softcapping", 5.3),
        ("gemma3", ".attention.sliding_window_pattern", 5),
        ("gemma3", ".rope.freq_base_swa", 10300.0),
        ("gemma3", ".rope.scaling.factor", 7.5),
        ("granite", ".residual_scale", 0.72),
        ("granitemoe", ".attention.scale", 0.093),
        ("olmo2", ".rope.freq_base", 5.2e5),
        ("olmo3", ".attention.sliding_window", 39),
    ],
)
def test_a_wrong_setting_fails_the_tolerance(name, key, wrong, tmp_path, record_property):
    model = replace(CASES[name], settings={**CASES[name].settings, key: wrong})
    error = relative_errors(snug_logits(write_model(tmp_path / "model.gguf", model)), llama_cpp(name)["logits"]).max()
    record_property("error", error)
    assert error > 2 * tolerance(model)


@pytest.mark.parametrize("name", CASES)
def test_logits_are_bit_identical_across_threads_and_batches(name, tmp_path):
    path = write_model(tmp_path / "model.gguf", CASES[name])
    alone = snug_logits(path, threads=1, batch_tokens=1).view(np.uint32)
    for threads, batch_tokens in [(1, 64), (2, 7), (3, 33), (5, CONTEXT)]:
        together = snug_logits(path, threads=threads, batch_tokens=batch_tokens)
        np.testing.assert_array_equal(together.view(np.uint32), alone, f"{threads=} {batch_tokens=}")
    uncached = snug_logits(path, positions=POSITIONS[-1:])
    np.testing.assert_array_equal(uncached.view(np.uint32), alone[-1:], "the whole prompt at once")


def test_a_split_model_gives_the_same_logits_from_any_part(tiny_model, tmp_path):
    write_model(tmp_path / "model.gguf", parts=3)
    whole = snug_logits(tiny_model)
    for part in (1, 2, 3):
        np.testing.assert_array_equal(snug_logits(tmp_path / f"model-0000{part}-of-00003.gguf"), whole)


@pytest.mark.parametrize(
    ("repository", "weight_type", "limit"),
    [
        (SMOLLM2, "Q8_0", 0.2),
        pytest.param(SMOLLM2, "F16", 0.01, marks=pytest.mark.full),
        pytest.param(GPT2, "Q8_0", 0.45, marks=pytest.mark.full),  # llama.cpp is as far off on this file
        pytest.param(GPT2, "F16", 0.01, marks=pytest.mark.full),
    ],
)
def test_a_real_model_agrees_with_transformers(repository, weight_type, limit, pulled, transformers, record_property):
    tokens, positions, likeliest, expected = (
        transformers[f"{repository.split('/')[1]}.{field}"]
        for field in ("tokens", "positions", "likeliest", "log_probabilities")
    )
    model = pulled(f"hf.co/{repository}:{weight_type}")
    logits = snug_logits(model, tokens=tokens, positions=positions).astype(np.float64)
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    error = np.sqrt(np.mean((np.take_along_axis(log_probabilities, likeliest, axis=1) - expected) ** 2))
    record_property("error", error)
    assert error < limit
    clear = expected[:, 0] - expected[:, 1] > 3 * limit
    assert clear.sum() >= 5
    np.testing.assert_array_equal(logits.argmax(axis=1)[clear], likeliest[clear, 0])


@pytest.mark.parametrize(
    ("question", "expected"),
    [("What is the capital of France?", "Paris"), ("Which planet do we live on?", "Earth")],
)
def test_a_real_model_answers_sensibly(question, expected, snug, real_model):
    assert expected in snug("run", real_model, question, "--temp", 0, "-n", 40).stdout


def test_a_real_model_ends_its_answer(snug, real_model):
    answer = snug.json("run", real_model, "What is the capital of France?", "--temp", 0, "-n", 400)
    assert answer["done_reason"] == "stop"
    assert "<|" not in answer["text"]


@pytest.mark.full
def test_llama_cpp_still_gives_the_recorded_logits(tmp_path):
    command = [sys.executable, ORACLES / "record_llama_cpp.py", CACHE / "llama.cpp", tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, check=True)
    for name, model in CASES.items():
        live = np.load(tmp_path / f"{name}.npz")
        assert live["inputs"] == llama_cpp(name)["inputs"]
        assert relative_errors(live["logits"], llama_cpp(name)["logits"]).max() < tolerance(model), name


@pytest.mark.full
def test_transformers_still_gives_the_recorded_probabilities(transformers, tmp_path):
    command = [CACHE / "transformers/bin/python", ORACLES / "record_transformers.py", tmp_path / "live.npz"]
    subprocess.run(command, env=os.environ | {"HF_HUB_CACHE": str(CACHE / "huggingface")}, check=True)
    live = np.load(tmp_path / "live.npz")
    assert live.files == transformers.files
    for field in live.files:
        # Among the unlikely tokens, near ties may swap places.
        columns = 0 if field.endswith(".likeliest") else slice(None)
        np.testing.assert_allclose(live[field][..., columns], transformers[field][..., columns], atol=2e-3)
