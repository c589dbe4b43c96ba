"""The tiny models and the tokens on which snug's logits are compared with llama.cpp's."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

import moe_cases
from dense_cases import DENSE
from hybrid_cases import HYBRIDS
from model_writer import WEIGHT_TYPES, Model, noise

CONTEXT = 256
# Both sides of each edge between the KV cache's pages of 64 tokens.
POSITIONS = [0, 1, 30, 63, 64, 65, 127, 128, 129, 199]
TOKENS = [int(value) % Model().vocabulary for value in noise("tokens", 2 * (POSITIONS[-1] + 1)).view("<u2")]


def _factors(count: int, last: float) -> list[float]:
    return [1 + (last - 1) * index / (count - 1) for index in range(count)]


def _scaled(kind: str, **more: object) -> dict[str, object]:
    return {f".rope.scaling.{key}": value for key, value in {"type": kind, "factor": 4.0, **more}.items()}


def _long_rope(original_context: int, **more: object) -> Model:
    return replace(
        PHI3,
        settings={".rope.scaling.original_context_length": original_context, ".rope.scaling.attn_factor": 1.19} | more,
        vectors={"rope_factors_long.weight": _factors(48, 30), "rope_factors_short.weight": _factors(48, 2)},
    )


NARROW = Model(width=160, ffn=224, heads=2, kv_heads=1, head_size=80)  # no length is a multiple of 64
PHI3 = Model("phi3", width=192, ffn=288, heads=2, kv_heads=2, head_size=96)
MIXTRAL = Model(ffn=256, experts=4, experts_used=2)
QWEN2 = Model("qwen2", width=448, ffn=352, heads=7, kv_heads=1, tied=True, settings={".rope.freq_base": 1e6})
QWEN3 = Model("qwen3", head_size=128, tied=True, settings={".attention.layer_norm_rms_epsilon": 1e-6})
QWEN3_MOE = Model("qwen3moe", ffn=96, head_size=128, experts=8, experts_used=3)
GPT2 = Model("gpt2", width=192, ffn=768, heads=3, kv_heads=3, context=CONTEXT, tied=True)

# F32 weights leave so little noise that a slight fault in a family's forward pass shows.
FAMILIES = {
    "llama-mha-tied": Model(kv_heads=4, tied=True),
    "llama-narrow": NARROW,
    "llama-large-epsilon": Model(settings={".attention.layer_norm_rms_epsilon": 0.25}),
    "llama-rope-linear": Model(settings=_scaled("linear")),
    "llama-rope-llama3": Model(settings={".rope.freq_base": 5e5}, vectors={"rope_freqs.weight": _factors(32, 8)}),
    "llama-rope-yarn": Model(settings=_scaled("yarn", original_context_length=1024)),
    "mixtral": MIXTRAL,
    **moe_cases.FAMILIES,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "qwen3-rope-yarn": replace(QWEN3, settings=_scaled("yarn", original_context_length=1024)),
    "qwen3moe": QWEN3_MOE,
    "phi3": PHI3,
    "phi3-partial-rotary": replace(PHI3, heads=3, kv_heads=1, head_size=64, settings={".rope.dimension_count": 48}),
    "phi3-rope-long": _long_rope(CONTEXT // 2),
    "phi3-rope-short": _long_rope(CONTEXT),
    "phi4-mini": replace(
        _long_rope(CONTEXT // 2, **{".rope.dimension_count": 96}),
        width=384,
        heads=3,
        kv_heads=1,
        head_size=128,
        tied=True,
    ),
    **DENSE,
    "gpt2": GPT2,
    "gpt2-untied": replace(GPT2, tied=False),
}

CASES = {
    **FAMILIES,
    **HYBRIDS,
    **{f"llama-{kind}": Model(weight_type=kind) for kind in WEIGHT_TYPES},
    **{f"llama-narrow-{kind}": replace(NARROW, weight_type=kind) for kind in ("F16", "Q4_0", "Q5_1", "Q8_0", "IQ4_NL")},
    "llama-tied-Q4_K-Q6_K": Model(weight_type="Q4_K", output_type="Q6_K", ffn=768, tied=True),
    "mixtral-Q4_K": replace(MIXTRAL, weight_type="Q4_K"),
    **moe_cases.QUANTISED,
    "qwen2-Q5_0": replace(QWEN2, weight_type="Q5_0"),
    "qwen3moe-Q8_0": replace(QWEN3_MOE, weight_type="Q8_0"),
    "phi3-Q4_0": replace(PHI3, weight_type="Q4_0"),
    "gpt2-Q8_0": replace(GPT2, weight_type="Q8_0"),
}


def inputs_digest(model: Path) -> str:
    """Ties recorded logits to the very bytes and tokens that gave them."""
    return hashlib.sha256(model.read_bytes() + repr((CONTEXT, TOKENS, POSITIONS)).encode()).hexdigest()


def relative_errors(logits: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """For each position, the root mean square of the difference over the deviation of the reference."""
    assert logits.shape == reference.shape
    reference = reference.astype(np.float64)
    return np.sqrt(np.mean((logits - reference) ** 2, axis=1)) / reference.std(axis=1)
