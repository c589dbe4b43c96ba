"""Models with recurrent layers. test_accuracy.py compares their logits with llama.cpp's."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from accuracy_cases import relative_errors
from hybrid_cases import QWEN3_NEXT, QWEN35, Layers, hybrid
from logits import llama_cpp, snug_logits, tolerance
from memory_cases import fill, planned_total
from model_writer import Model, Tensor, with_settings, write_model
from sizes import MIB

# Its weights take 62 MiB, and each of its states 24 MiB.
LARGE_STATES = hybrid(
    Model("qwen35", "Q8_0", layers=4, width=256, ffn=512, vocabulary=60000), Layers(8, 32, 256, interval=4)
)


@pytest.fixture(scope="module")
def large_states(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "large.gguf", LARGE_STATES)


def test_ollamas_layout_gives_the_same_logits(tmp_path):
    theirs = replace(
        with_settings(QWEN35, {".attention.head_count_kv": [0, 0, 2], ".full_attention_interval": None}),
        layer=Layers(decay_bias="ssm_dt"),
        more=(Tensor("mtp.fc.weight", (128, 256), "F32", 1), Tensor("v.merger.norm.weight", (32,), "F32", 1)),
    )
    path = write_model(tmp_path / "ollama.gguf", theirs)
    ours = write_model(tmp_path / "model.gguf", QWEN35)
    copy_tensors(ours, path, lambda name: name.replace("ssm_dt.bias", "ssm_dt"))
    np.testing.assert_array_equal(snug_logits(path), snug_logits(ours))


def test_qwen3_next_keeps_the_order_of_its_heads_under_the_family_that_ollama_gives_it(tmp_path):
    theirs = replace(QWEN3_NEXT, family="qwen35moe", layer=lambda _, index: QWEN3_NEXT.layer(QWEN3_NEXT, index))
    error = relative_errors(snug_logits(write_model(tmp_path / "m.gguf", theirs)), llama_cpp("qwen3next")["logits"])
    assert error.max() < tolerance(theirs)


def copy_tensors(source, target, rename):
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(target, "r+").tensors}
    for tensor in gguf.GGUFReader(source).tensors:
        tensors[rename(tensor.name)][:] = tensor.data


def test_the_layer_that_guesses_further_tokens_is_left_out(tmp_path):
    model = replace(with_settings(QWEN35, {".nextn_predict_layers": 1}), layers=4)
    error = relative_errors(snug_logits(write_model(tmp_path / "model.gguf", model)), llama_cpp("qwen35")["logits"])
    assert error.max() < tolerance(model)


def test_a_slightly_wrong_decay_fails_the_tolerance(tmp_path):
    path = write_model(tmp_path / "model.gguf", QWEN35)
    (decay,) = (tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors if tensor.name == "blk.1.ssm_a")
    decay *= 1.1
    assert relative_errors(snug_logits(path), llama_cpp("qwen35")["logits"]).max() > 2 * tolerance(QWEN35)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (".ssm.group_count", 3, "cannot share its 3 key heads"),
        (".ssm.state_size", 48, "multiple of 32"),
        (".ssm.state_size", 4096, "from 1 to 256"),
        (".ssm.inner_size", 128, "4 recurrent heads of 64"),
        (".ssm.conv_kernel", 3, "ssm_conv1d.weight is 4 x 512"),
        (".ssm.conv_kernel", 100, "from 1 to 8"),
        (".attention.head_count_kv", [0, 0, 0], "goes up to 0"),
        (".attention.causal", False, "not causal"),
    ],
)
def test_settings_that_disagree_are_named(key, value, message, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", with_settings(QWEN35, {key: value}), sparse=True)
    assert message in snug("plan", path, status=1).stderr


def test_it_is_refused_as_a_draft_model(snug, tiny_model, tmp_path):
    path = write_model(tmp_path / "draft.gguf", QWEN35)
    assert "recurrent" in snug("run", tiny_model, "hi", "--draft", path, status=2).stderr


@pytest.mark.measures_memory
def test_the_plan_bounds_the_peak(large_states, snug):
    """The run uses one state and a checkpoint. The plan has room for a second, and for one to fall back on."""
    total = planned_total(snug, large_states, 128)
    peak = snug.json(*fill(large_states, 128))["peak_bytes"]
    assert peak <= total <= 1.05 * peak + (2 * 25 + 32) * MIB


def test_paged_equals_resident(large_states, snug):
    def logits(*settings):
        text = {"tokens": [5, 6, 7, 8, 9] * 4, "positions": [17, 18, 19]}
        return snug_logits(large_states, *settings, **text, context=128, batch_tokens=64).tobytes()

    memory = planned_total(snug, large_states, 128) - 40 * MIB
    plan = snug.json("plan", large_states, "--ctx", 128, "--memory", memory, "--devices", "cpu", "--min-speed", 0)
    assert plan["devices"][1]["weights"] > 20 * MIB
    assert logits(f"memory={memory}") == logits()
