"""Writes LoRA adapters with random weights, and names those on which snug's logits are compared with llama.cpp's."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from accuracy_cases import CASES, inputs_digest
from model_writer import Model, Tensor, tensors, weights_of, write_model

PROJECTIONS = ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
EVERYTHING = (*PROJECTIONS, "token_embd", "output")


@dataclass(frozen=True)
class Lora:
    roles: tuple[str, ...] = PROJECTIONS  # of the matrices that it changes, in every layer that has them
    rank: int = 8
    alpha: float = 16
    weight_type: str = "F32"
    scale: float = 1  # is not in the file
    settings: Mapping[str, object] = field(default_factory=dict)
    more: tuple[Tensor, ...] = ()
    seed: int = 1


def _halves(model: Model, lora: Lora) -> Iterator[Tensor]:
    """Each change is 0.3 times as large as its matrix."""
    gain = 0.3 * math.sqrt(lora.rank) / (lora.alpha or lora.rank)
    for matrix in tensors(model):
        if matrix.name.endswith(".weight") and matrix.name.split(".")[-2] in lora.roles:
            *experts, rows, columns = matrix.shape
            a, b = (*experts, lora.rank, columns), (*experts, rows, lora.rank)
            if matrix.name == "token_embd.weight":
                a, b = (rows, lora.rank), (columns, lora.rank)
            yield Tensor(f"{matrix.name}.lora_a", a, lora.weight_type, matrix.deviation)
            yield Tensor(f"{matrix.name}.lora_b", b, lora.weight_type, gain)


def write_adapter(path: Path, model: Model | None = None, lora: Lora | None = None) -> Path:
    model, lora = model or Model(), lora or Lora()
    writer = gguf.GGUFWriter(path, model.family)
    settings = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(lora.alpha)}
    for key, value in (settings | dict(lora.settings)).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    table = [*_halves(model, lora), *lora.more]
    for tensor in table:
        kind = gguf.GGMLQuantizationType[tensor.weight_type]
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in table:
        writer.write_tensor_data(weights_of(replace(model, seed=lora.seed), tensor))
    writer.close()
    return path


def write_merged(path: Path, model: Path, adapter: Path) -> Path:
    """The model with the adapter's changes added to its weights. Both are F32, with alpha twice the rank."""
    path.write_bytes(model.read_bytes())
    halves = {tensor.name: tensor.data for tensor in gguf.GGUFReader(adapter).tensors}
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if (a := halves.get(f"{tensor.name}.lora_a")) is not None:
            b = halves[f"{tensor.name}.lora_b"]
            tensor.data[:] += 2 * (a @ b.T if tensor.name == "token_embd.weight" else b @ a)
    return path


class Files(NamedTuple):
    model: Path
    adapters: dict[Path, float]  # with their scales

    def digest(self) -> str:
        adapters = [(hashlib.sha256(path.read_bytes()).hexdigest(), scale) for path, scale in self.adapters.items()]
        return hashlib.sha256(repr((inputs_digest(self.model), adapters)).encode()).hexdigest()


def write_adapted(folder: Path, model: Model, *loras: Lora) -> Files:
    adapters = {write_adapter(folder / f"lora-{n}.gguf", model, lora): lora.scale for n, lora in enumerate(loras)}
    return Files(write_model(folder / "base.gguf", model), adapters)


ADAPTED: dict[str, tuple[Model, list[Lora]]] = {
    "lora-llama": (Model(), [Lora(EVERYTHING)]),
    "lora-llama-two": (
        CASES["llama-narrow"],
        [Lora(("attn_q", "attn_v", "ffn_up"), rank=3, scale=-0.5), Lora(rank=1, alpha=0, scale=1.5, seed=2)],
    ),
    "lora-llama-Q8_0": (CASES["llama-Q8_0"], [Lora(EVERYTHING, rank=32, weight_type="Q8_0")]),
    "lora-qwen2": (CASES["qwen2"], [Lora(rank=20, weight_type="F16")]),
    "lora-phi3": (CASES["phi3"], [Lora()]),
    "lora-gemma2": (CASES["gemma2"], [Lora()]),
    "lora-gpt2": (CASES["gpt2"], [Lora(("attn_qkv", "attn_output", "ffn_down"))]),
    "lora-mixtral": (CASES["mixtral"], [Lora((*PROJECTIONS, "ffn_gate_inp"), seed=2)]),
}
