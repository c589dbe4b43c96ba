"""Tiny models with recurrent layers: Qwen3-Next and Qwen 3.5."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from model_writer import Model, Tensor, linear, norm


@dataclass(frozen=True)
class Layers:
    key_heads: int = 2
    value_heads: int = 4
    size: int = 64
    interval: int = 3  # between the layers that attend
    shared: int = 64  # the shared expert's length
    early: bool = False  # one matrix gives the heads and their gates, as in Qwen3-Next's first files
    decay_bias: str = "ssm_dt.bias"

    def __call__(self, model: Model, index: int) -> Iterator[Tensor]:
        layer = f"blk.{index}"
        yield from norm(model, f"{layer}.attn_norm", model.width)
        yield from (self.recurrence if (index + 1) % self.interval else self.attention)(model, layer)
        yield from norm(model, f"{layer}.post_attention_norm", model.width)
        if model.experts:
            deviation = 2 / math.sqrt(model.width)
            yield Tensor(f"{layer}.ffn_gate_inp.weight", (model.experts, model.width), "F32", deviation)
            yield Tensor(f"{layer}.ffn_gate_inp_shexp.weight", (model.width,), "F32", deviation)
        parts = [("_exps", (model.experts,), model.ffn), ("_shexp", (), self.shared)]
        for suffix, experts, length in parts if model.experts else [("", (), model.ffn)]:
            for role in ("gate", "up"):
                yield from linear(model, f"{layer}.ffn_{role}{suffix}", *experts, length, model.width)
            yield from linear(model, f"{layer}.ffn_down{suffix}", *experts, model.width, length)

    def attention(self, model: Model, layer: str) -> Iterator[Tensor]:
        for role, heads in (("q", 2 * model.heads), ("k", model.kv_heads), ("v", model.kv_heads)):
            yield from linear(model, f"{layer}.attn_{role}", heads * model.head_size, model.width, gain=1.25)
        for role in "qk":
            yield Tensor(f"{layer}.attn_{role}_norm.weight", (model.head_size,), "F32", 0.2, mean=1.25)
        yield from linear(model, f"{layer}.attn_output", model.width, model.heads * model.head_size, gain=3)

    def recurrence(self, model: Model, layer: str) -> Iterator[Tensor]:
        """A state fades over some dozens of tokens, so that a fault in carrying it shows."""
        values = self.value_heads * self.size
        channels = 2 * self.key_heads * self.size + values
        rows = {"ssm_in": channels + values} if self.early else {"attn_qkv": channels, "attn_gate": values}
        if model.family == "qwen3next":
            rows["ssm_ba"] = 2 * self.value_heads
        else:
            rows["ssm_beta"] = rows["ssm_alpha"] = self.value_heads
        for role, count in rows.items():
            yield from linear(model, f"{layer}.{role}", count, model.width)
        yield Tensor(f"{layer}.ssm_conv1d.weight", (channels, 4), "F32", 0.7)
        yield Tensor(f"{layer}.{self.decay_bias}", (self.value_heads,), "F32", 1, mean=-2)
        yield Tensor(f"{layer}.ssm_a", (self.value_heads,), "F32", 0.1, mean=-0.2)
        yield from norm(model, f"{layer}.ssm_norm", self.size)
        yield from linear(model, f"{layer}.ssm_out", model.width, values)


def hybrid(model: Model, layers: Layers) -> Model:
    settings = {
        ".attention.layer_norm_rms_epsilon": 1e-6,
        ".attention.key_length": model.head_size,
        ".attention.value_length": model.head_size,
        ".rope.dimension_count": model.head_size // 4,
        ".full_attention_interval": layers.interval,
        ".ssm.conv_kernel": 4,
        ".ssm.state_size": layers.size,
        ".ssm.group_count": layers.key_heads,
        ".ssm.time_step_rank": layers.value_heads,
        ".ssm.inner_size": layers.value_heads * layers.size,
    }
    if model.family != "qwen3next":
        third = math.ceil(model.head_size / 24)
        settings[".rope.dimension_sections"] = [third, third, model.head_size // 8 - 2 * third, 0]
    if model.experts:
        settings |= {".expert_feed_forward_length": model.ffn, ".expert_shared_feed_forward_length": layers.shared}
    return replace(model, layer=layers, settings=settings | dict(model.settings))


_DENSE = Model("qwen35", layers=3, width=128, ffn=192, tied=True)
_EXPERTS = Model("qwen35moe", layers=4, width=128, ffn=64, experts=8, experts_used=3)  # its last layer is recurrent
QWEN35 = hybrid(_DENSE, Layers())
QWEN3_NEXT = hybrid(replace(_EXPERTS, family="qwen3next"), Layers())

HYBRIDS = {
    "qwen35": QWEN35,
    "qwen35-Q8_0": replace(QWEN35, weight_type="Q8_0"),
    "qwen35moe": hybrid(_EXPERTS, Layers(key_heads=1, value_heads=3, size=128)),
    "qwen3next": QWEN3_NEXT,
    "qwen3next-early": hybrid(replace(_EXPERTS, family="qwen3next"), Layers(value_heads=6, size=32, early=True)),
}
