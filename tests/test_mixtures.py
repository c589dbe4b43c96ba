"""gpt-oss, DeepSeek and their kin: the other forms of their files, and their caches."""

from dataclasses import replace

import numpy as np
import pytest

from accuracy_cases import relative_errors
from logits import snug_logits
from memory_cases import AS_BENCH
from model_writer import read_gguf, write_gguf, write_model
from moe_cases import GLM4_MOE, GLM_FLASH, GPT_OSS, V2_LITE, V3, changed


def write_with(path, model, weights):
    """A file with the model's settings and these F32 tensors."""
    settings, _ = read_gguf(write_model(path.with_suffix(".settings"), model))
    return write_gguf(path, model.family, settings, weights)


def with_gate_and_up_fused(weights):
    for name in [name for name in weights if "ffn_gate_exps.weight" in name]:
        halves = weights.pop(name), weights.pop(name.replace("gate", "up"))
        weights[name.replace("gate", "gate_up")] = np.concatenate(halves, axis=1)
    return weights


def with_ollamas_names(weights):
    for ours, theirs in [("attn_output", "attn_out"), ("sinks.weight", "sinks"), ("post_attention_norm", "ffn_norm")]:
        weights = {name.replace(ours, theirs): numbers for name, numbers in weights.items()}
    return weights


OLLAMAS_GPT_OSS = changed(replace(GPT_OSS, family="gptoss"), rope__scaling__type=None, expert_feed_forward_length=None)
OLLAMAS_GLM = changed(
    replace(GLM_FLASH, family="glm4moelite", kv_heads=GLM_FLASH.heads),
    attention__key_length=256,
    attention__value_length=256,
    attention__key_length_mla=576,
    attention__value_length_mla=512,
)


@pytest.mark.parametrize(
    ("model", "other", "convert"),
    [
        pytest.param(GPT_OSS, OLLAMAS_GPT_OSS, with_ollamas_names, id="ollamas-gpt-oss"),
        pytest.param(GLM_FLASH, OLLAMAS_GLM, dict, id="ollamas-glm"),
        pytest.param(GLM_FLASH, changed(GLM_FLASH, expert_gating_func=None), dict, id="unsaid-scores"),
        pytest.param(V3, changed(V3, expert_feed_forward_length=None), with_gate_and_up_fused, id="fused"),
    ],
)
def test_another_form_of_a_file_gives_the_same_logits(model, other, convert, tmp_path):
    path = write_model(tmp_path / "model.gguf", model)
    converted = write_with(tmp_path / "other.gguf", other, convert(read_gguf(path)[1]))
    np.testing.assert_array_equal(snug_logits(converted), snug_logits(path))


def test_interleaved_experts_are_refused_and_not_read_as_halves(snug, tmp_path):
    weights = with_gate_and_up_fused(read_gguf(write_model(tmp_path / "model.gguf", GPT_OSS))[1])
    assert (
        "pull the model again" in snug("plan", write_with(tmp_path / "early.gguf", GPT_OSS, weights), status=1).stderr
    )


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        (V3, {"expert_group_count": 5}, "3 of its 16 experts from 2 of 5 equal groups"),
        (V3, {"expert_group_count": 16}, "from 2 of 16 equal groups"),
        (V3, {"expert_group_used_count": 1, "expert_used_count": 5}, "5 of its 16 experts"),
        (V3, {"expert_group_used_count": 5}, "expert_group_used_count is 5"),
        (V3, {"expert_gating_func": 4}, "expert_gating_func is 4"),
        (V3, {"attention__kv_lora_rank": 560}, "kv_lora_rank is 560"),
        (V3, {"attention__kv_lora_rank": 100}, "a multiple of 32"),
        (V3, {"attention__key_length_mla": 32}, "rotates 32 numbers of heads that have 32"),
        (V3, {"attention__value_length_mla": 32}, "attn_v_b"),
        (V3, {"attention__temperature_scale": 0.1}, "by the position"),
        (V3, {"attention__causal": False}, "not causal and has latent attention"),
        (V3, {"leading_dense_block_count": 2}, "blk.1.ffn_"),
        (GLM4_MOE, {"nextn_predict_layers": 3}, "nextn_predict_layers is 3"),
        (GPT_OSS, {"attention__sliding_window": None}, "sliding_window"),
        (GPT_OSS, {"expert_count": 4}, "ffn_gate_inp"),
    ],
)
def test_settings_that_cannot_hold_are_named(model, settings, cause, snug, tmp_path):
    # The tensors stay those of the sound model.
    damaged = replace(changed(model, **settings), layer=lambda _, index: model.layer(model, index))
    assert cause in snug("plan", write_model(tmp_path / "model.gguf", damaged, sparse=True), status=1).stderr


@pytest.mark.parametrize(("kv_type", "bits"), [("f16", 16), ("q8_0", 8.5), ("q4_0", 4.5)])
def test_a_latent_cache_holds_one_row_a_token(kv_type, bits, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", GLM_FLASH, sparse=True)
    (cpu,) = snug.json("plan", path, "--ctx", 4096, "--kv-type", kv_type, *AS_BENCH)["devices"]
    assert 1 <= cpu["kv"] / (4096 * GLM_FLASH.layers * 576 * bits / 8) < 1.2  # a layer's page is whole 4 KiB


@pytest.mark.parametrize(("kv_type", "limit"), [("q8_0", 0.02), ("q4_0", 0.25)])
def test_a_quantised_latent_cache_stays_near_and_is_identical_across_batches(kv_type, limit, tmp_path):
    path = write_model(tmp_path / "model.gguf", V2_LITE)
    quantised = snug_logits(path, f"kv-type={kv_type}")
    assert 0 < np.median(relative_errors(quantised, snug_logits(path))) < limit
    np.testing.assert_array_equal(snug_logits(path, f"kv-type={kv_type}", threads=3, batch_tokens=1), quantised)
