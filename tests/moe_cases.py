"""Tiny models of the families with shared experts, sinks or latent attention, and the layers of their real ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from model_writer import Model, Tensor, attention, feed_forward, linear, norm, with_settings


def changed(model: Model, **settings: object) -> Model:
    """A key's dots are written as two underscores."""
    return with_settings(model, {f".{key.replace('__', '.')}": value for key, value in settings.items()})


def _number(model: Model, key: str) -> int:
    return cast(int, model.settings.get(f".{key}") or 0)


def _gated(model: Model, layer: str, suffix: str, hidden: int, *experts: int) -> Iterator[Tensor]:
    for role in ("gate", "up"):
        yield from linear(model, f"{layer}.ffn_{role}{suffix}", *experts, hidden, model.width)
    yield from linear(model, f"{layer}.ffn_down{suffix}", *experts, model.width, hidden)


def _mixture(model: Model, index: int) -> Iterator[Tensor]:
    """DeepSeek's, which GLM shares."""
    layer = f"blk.{index}"
    if index < _number(model, "leading_dense_block_count"):
        yield from _gated(model, layer, "", _number(model, "feed_forward_length"))
        return
    yield Tensor(f"{layer}.ffn_gate_inp.weight", (model.experts, model.width), "F32", 1.5 / math.sqrt(model.width))
    if _number(model, "expert_weights_norm"):
        yield Tensor(f"{layer}.exp_probs_b.bias", (model.experts,), "F32", 0.2)
    yield from _gated(model, layer, "_exps", model.ffn, model.experts)
    yield from _gated(model, layer, "_shexp", model.ffn * _number(model, "expert_shared_count"))


def _qwen2moe(model: Model, index: int) -> Iterator[Tensor]:
    layer = f"blk.{index}"
    yield from attention(replace(model, family="qwen2"), layer)
    yield from feed_forward(model, layer)
    yield from _gated(model, layer, "_shexp", _number(model, "expert_shared_feed_forward_length"))
    yield Tensor(f"{layer}.ffn_gate_inp_shexp.weight", (model.width,), "F32", 1 / math.sqrt(model.width))


def _glm4moe(model: Model, index: int) -> Iterator[Tensor]:
    layer, drafting = f"blk.{index}", _number(model, "nextn_predict_layers")
    # Air has biases, as Qwen 2 does, and the large one has Qwen 3's norms.
    yield from attention(replace(model, family="qwen2" if drafting else "qwen3"), layer)
    yield from norm(model, f"{layer}.post_attention_norm", model.width)
    yield from _mixture(model, index)
    if index >= model.layers - drafting:
        yield Tensor(f"{layer}.nextn.eh_proj.weight", (model.width, 2 * model.width), "F16", 0.1)
        for name in ("enorm", "hnorm"):
            yield from norm(model, f"{layer}.nextn.{name}", model.width)


def _gpt_oss(model: Model, index: int) -> Iterator[Tensor]:
    layer = f"blk.{index}"
    yield from attention(replace(model, family="qwen2"), layer)
    yield Tensor(f"{layer}.attn_output.bias", (model.width,), "F32", 0.3)
    yield Tensor(f"{layer}.attn_sinks.weight", (model.heads,), "F32", 1, mean=2)
    yield from norm(model, f"{layer}.post_attention_norm", model.width)
    yield Tensor(f"{layer}.ffn_gate_inp.weight", (model.experts, model.width), "F32", 2 / math.sqrt(model.width))
    yield Tensor(f"{layer}.ffn_gate_inp.bias", (model.experts,), "F32", 0.5)
    kind = "F32" if model.weight_type == "F32" else "MXFP4"
    wide, narrow = (model.ffn, model.width), (model.width, model.ffn)
    # Gains of 5 take many numbers past the activation's limits.
    for role, shape, gain in (("gate", wide, 5), ("up", wide, 5), ("down", narrow, 0.06)):
        yield Tensor(f"{layer}.ffn_{role}_exps.weight", (model.experts, *shape), kind, gain / math.sqrt(shape[1]))
        yield Tensor(f"{layer}.ffn_{role}_exps.bias", (model.experts, shape[0]), "F32", 0.5)


def _deepseek2(model: Model, index: int) -> Iterator[Tensor]:
    layer, heads = f"blk.{index}", model.heads
    latent, narrowed = _number(model, "attention.kv_lora_rank"), _number(model, "attention.q_lora_rank")
    rotated, value = _number(model, "rope.dimension_count"), _number(model, "attention.value_length_mla")
    plain = model.head_size - rotated
    yield from norm(model, f"{layer}.attn_norm", model.width)
    if narrowed:
        yield from linear(model, f"{layer}.attn_q_a", narrowed, model.width)
        yield from norm(model, f"{layer}.attn_q_a_norm", narrowed)
    queries = f"{layer}.attn_q_b" if narrowed else f"{layer}.attn_q"
    yield from linear(model, queries, heads * model.head_size, narrowed or model.width, gain=1.25)
    yield from linear(model, f"{layer}.attn_kv_a_mqa", latent + rotated, model.width)
    yield from norm(model, f"{layer}.attn_kv_a_norm", latent)
    if value:
        # Its rows are too short for a K-quant.
        kind = "Q5_0" if model.weight_type.endswith("_K") else model.weight_type
        yield Tensor(f"{layer}.attn_k_b.weight", (heads, latent, plain), kind, 1 / math.sqrt(latent))
        yield from linear(model, f"{layer}.attn_v_b", heads, value, latent)
    else:
        value = _number(model, "attention.value_length")
        yield from linear(model, f"{layer}.attn_kv_b", heads * (plain + value), latent)
    yield from linear(model, f"{layer}.attn_output", model.width, heads * value, gain=2)
    yield from norm(model, f"{layer}.ffn_norm", model.width)
    yield from _mixture(model, index)


def with_latents(model: Model, latent: int, rotated: int, value: int) -> Model:
    return changed(
        replace(model, kv_heads=1),
        attention__kv_lora_rank=latent,
        rope__dimension_count=rotated,
        attention__key_length=latent + rotated,
        attention__value_length=latent,
        attention__key_length_mla=model.head_size,
        attention__value_length_mla=value,
    )


def _yarn(model: Model, factor: float, **more: object) -> Model:
    return changed(
        model,
        rope__scaling__type="yarn",
        rope__scaling__factor=factor,
        rope__scaling__original_context_length=128,
        **more,
    )


def _with_experts(family: str, **shape: object) -> Model:
    model = replace(Model(family, width=128, ffn=64, experts=8, experts_used=3), **shape)  # type: ignore[arg-type]
    return changed(model, expert_feed_forward_length=model.ffn, feed_forward_length=160)


_DENSE_FIRST = {"leading_dense_block_count": 1, "expert_shared_count": 2}
_SIGMOID = {"expert_gating_func": 2, "expert_weights_norm": True, "expert_weights_scale": 2.5}

QWEN2_MOE = changed(_with_experts("qwen2moe", heads=2, layer=_qwen2moe), expert_shared_feed_forward_length=96)
GLM4_MOE = changed(
    _with_experts("glm4moe", layers=3, layer=_glm4moe), rope__dimension_count=32, **_DENSE_FIRST, **_SIGMOID
)
GPT_OSS = _yarn(_with_experts("gpt-oss", width=288, ffn=96, layer=_gpt_oss), 32.0, attention__sliding_window=40)
_DEEPSEEK = _with_experts("deepseek2", layers=3, heads=3, head_size=96, layer=_deepseek2)
V2_LITE = _yarn(
    changed(with_latents(_DEEPSEEK, 128, 32, 64), attention__q_lora_rank=0, **_DENSE_FIRST),
    40.0,
    rope__scaling__yarn_log_multiplier=0.0707,
)
V3 = changed(
    replace(V2_LITE, experts=16),
    attention__q_lora_rank=96,
    rope__scaling__yarn_log_multiplier=0.1,
    expert_group_count=4,
    expert_group_used_count=2,
    **_SIGMOID,
)
V2_LITE_EXPANDED = changed(
    replace(V2_LITE, kv_heads=V2_LITE.heads),
    attention__key_length=96,
    attention__value_length=64,
    attention__key_length_mla=None,
    attention__value_length_mla=None,
)
# GLM-4.7-Flash's heads, and the real size of the cache's row.
GLM_FLASH = changed(
    with_latents(replace(_DEEPSEEK, layers=2, heads=2, head_size=256), 512, 64, 256),
    attention__q_lora_rank=96,
    **_DENSE_FIRST,
    **_SIGMOID,
)

FAMILIES = {
    "qwen2moe": QWEN2_MOE,
    "glm4moe": GLM4_MOE,
    "glm4moe-air": changed(GLM4_MOE, nextn_predict_layers=1),
    "gpt-oss": GPT_OSS,
    "deepseek2-lite": V2_LITE,
    "deepseek2-lite-expanded": V2_LITE_EXPANDED,
    "deepseek2-v3": V3,
    "deepseek2-glm": GLM_FLASH,
}
QUANTISED = {
    "gpt-oss-MXFP4": replace(GPT_OSS, weight_type="Q8_0"),
    "deepseek2-lite-Q8_0": replace(V2_LITE, weight_type="Q8_0"),
}
