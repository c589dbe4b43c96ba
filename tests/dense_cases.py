"""Tiny models of Gemma, Granite and OLMo. Their windows end inside a page of the KV cache."""

import math
from collections.abc import Iterator
from dataclasses import replace

from model_writer import Model, Tensor, norm, plain_layer, with_settings


def _post_norms(model: Model, index: int) -> Iterator[Tensor]:
    for name in ("post_attention_norm", "post_ffw_norm"):
        # Gemma's embedding is as large as the root of its width, and the layers must hold their own beside it.
        mean = math.sqrt(model.width) if model.family.startswith("gemma") else 1
        if model.layers > 8:
            mean /= 8  # or so many layers would magnify the rounding
        yield Tensor(f"blk.{index}.{name}.weight", (model.width,), "F32", 0.2 * mean, mean=mean)


def gemma_layer(model: Model, index: int) -> Iterator[Tensor]:
    yield from plain_layer(model, index)
    yield from _post_norms(model, index)
    for role in "qk" if model.family == "gemma3" else "":
        yield from norm(model, f"blk.{index}.attn_{role}_norm", model.head_size)


def olmo_layer(model: Model, index: int) -> Iterator[Tensor]:
    yield from (tensor for tensor in plain_layer(model, index) if "_norm" not in tensor.name)
    yield from _post_norms(model, index)
    for role, heads in (("q", model.heads), ("k", model.kv_heads)):
        yield from norm(model, f"blk.{index}.attn_{role}_norm", heads * model.head_size)


GEMMA2 = Model(
    "gemma2",
    width=192,
    ffn=256,
    tied=True,
    layer=gemma_layer,
    settings={".attention.sliding_window": 40, ".attn_logit_softcapping": 3.0, ".final_logit_softcapping": 5.0},
)
GEMMA3 = replace(
    GEMMA2,
    family="gemma3",
    layers=7,
    settings={
        ".attention.sliding_window": 40,
        ".attention.layer_norm_rms_epsilon": 1e-6,
        ".rope.freq_base": 1e6,
        ".rope.scaling.type": "linear",
        ".rope.scaling.factor": 8.0,
    },
)
# The 27B models are known by the count of their layers.
_THIN = {"width": 96, "ffn": 32, "heads": 2, "kv_heads": 1}
GEMMA3_27B = replace(GEMMA3, layers=62, **_THIN)
GRANITE = Model(
    "granite",
    tied=True,
    settings={".embedding_scale": 1.5, ".residual_scale": 0.7, ".attention.scale": 0.09, ".logit_scale": 1.6},
)
OLMO2 = Model("olmo2", ffn=256, layer=olmo_layer, settings={".rope.freq_base": 5e5})
OLMO3 = with_settings(
    OLMO2,
    {
        ".attention.sliding_window": 40,
        ".rope.scaling.type": "yarn",
        ".rope.scaling.factor": 8.0,
        ".rope.scaling.original_context_length": 128,
    },
    layers=4,
)

DENSE = {
    "gemma2": GEMMA2,
    "gemma3": GEMMA3,
    "granite": GRANITE,
    "granite-unrotated": with_settings(GRANITE, {".rope.scaling.finetuned": False}),
    "granitemoe": replace(GRANITE, family="granitemoe", ffn=96, experts=6, experts_used=2),
    "olmo2": OLMO2,
    "olmo3": OLMO3,
    "gemma2-27b": replace(GEMMA2, layers=46, **_THIN),
    "gemma3-27b": GEMMA3_27B,
}
