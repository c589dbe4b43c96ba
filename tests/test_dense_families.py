"""Gemma, Granite and OLMo: the ways in which their files differ. test_accuracy.py has the logits."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dense_cases import GEMMA3, GEMMA3_27B, OLMO2, OLMO3
from logits import snug_logits
from model_writer import Tensor, with_settings, write_model

TOKENS, POSITIONS = list(range(200, 260)), [59]
PATTERN = ".attention.sliding_window_pattern"
ONE_B = with_settings(GEMMA3_27B, {".rope.scaling.type": None, ".rope.scaling.factor": None}, layers=26)
UNSTATED = dict.fromkeys(GEMMA3.settings.keys() - {".attention.sliding_window"})

# A model as llama.cpp's converter describes it, and as Ollama's library does.
OLLAMAS = {
    "gemma3-27b": (GEMMA3_27B, with_settings(GEMMA3_27B, UNSTATED)),
    "gemma3-1b": (ONE_B, with_settings(ONE_B, UNSTATED | {".final_logit_softcapping": 30.0})),
    "gemma3-bases": (
        with_settings(GEMMA3, {".rope.freq_base": 2e5, ".rope.freq_base_swa": 300.0, PATTERN: 3}),
        with_settings(
            GEMMA3,
            {".rope.freq_base": None, ".rope.global.freq_base": 2e5, ".rope.local.freq_base": 300.0}
            | {PATTERN: [layer % 3 != 2 for layer in range(7)]},
        ),
    ),
    "olmo3": (OLMO3, with_settings(OLMO3, {".rope.scaling.attn_factor": 1.2079442}, family="olmo3")),
    "no-scaling": (OLMO2, with_settings(OLMO2, {".rope.scaling.type": "default"})),
}


@pytest.mark.parametrize("name", OLLAMAS)
def test_ollamas_files_give_the_same_logits(name, tmp_path):
    usual, ollamas = (
        snug_logits(write_model(tmp_path / "m.gguf", model), tokens=TOKENS, positions=POSITIONS)
        for model in OLLAMAS[name]
    )
    np.testing.assert_array_equal(ollamas, usual)


def test_ollamas_gemma3_has_a_token_without_weights_which_is_text_when_typed(snug, tmp_path):
    pieces = ["<unk>", "<bos>", "<eos>", *(f"<0x{byte:02X}>" for byte in range(256)), *"abc"]
    vocabulary = {
        "tokenizer.ggml.tokens": [*pieces, "<image_soft_token>"],
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, 1, 1, 1, 4],
        "tokenizer.ggml.scores": [0.0] * (len(pieces) + 1),
    }
    path = write_model(tmp_path / "model.gguf", with_settings(GEMMA3, vocabulary, vocabulary=len(pieces), layers=2))
    answer = snug.json("run", path, "<image_soft_token>", "--format", '{"enum": ["yes", "no"]}', "--temp", 0, "-n", 40)
    assert json.loads(answer["text"]) in ("yes", "no")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (PATTERN, [True, False], "has 2 entries for 7 layers"),
        (PATTERN, ["sliding"], "sliding_window_pattern"),
        (".attention.sliding_window", 2**31, "sliding_window is 2147483648"),
        (".rope.local.freq_base", 0.5, "must be above 1"),
        (".final_logit_softcapping", -30.0, "must be a number above 0"),
        (".attention.causal", False, "not causal and has a sliding window"),
    ],
)
def test_a_damaged_setting_is_named(key, value, cause, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", with_settings(GEMMA3, {key: value}), sparse=True)
    assert cause in snug("plan", path, status=1).stderr


def test_ollamas_embeddinggemma_is_refused_by_name(snug, tmp_path):
    model = replace(GEMMA3, more=(Tensor("dense.0.weight", (768, GEMMA3.width), "F32", 1),))
    assert "EmbeddingGemma" in snug("plan", write_model(tmp_path / "m.gguf", model, sparse=True), status=1).stderr
