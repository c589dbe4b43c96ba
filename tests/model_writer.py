"""Writes GGUF models with random weights: tiny ones to run, and sparse ones that have a real model's sizes.

A model is the same bytes on every machine: its noise is SHAKE-128 of a tensor's name, and each step from there is
one correctly rounded operation.
"""

import hashlib
import itertools
import math
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<|' + message.role + '|>' + message.content + '</s>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


class Block(NamedTuple):
    """What makes random bytes a valid block: any bytes will do, but for the F16 scale and minimum."""

    scale_at: int
    spread: float  # the weights' deviation when the scale is 1
    minimum: float = 0  # follows the scale, as this multiple of it, and centres the weights on 0


BLOCKS = {
    "Q4_0": Block(0, 4.6),
    "Q4_1": Block(0, 4.6, -7.5),
    "Q5_0": Block(0, 9.2),
    "Q5_1": Block(0, 9.2, -15.5),
    "Q8_0": Block(0, 74),
    "Q2_K": Block(80, 14, 1.5),
    "Q3_K": Block(108, 43),
    "Q4_K": Block(0, 258, 7.5),
    "Q5_K": Block(0, 527, 15.5),
    "Q6_K": Block(208, 1366),
    "IQ4_NL": Block(0, 68),
    "IQ4_XS": Block(0, 1250),
    "IQ1_S": Block(0, 7.2),
    "IQ1_M": Block(49, 7.2),
    "IQ2_XXS": Block(0, 53),
    "IQ2_XS": Block(0, 56),
    "IQ2_S": Block(0, 56),
    "IQ3_XXS": Block(0, 143),
    "IQ3_S": Block(0, 140),
    "TQ1_0": Block(52, 0.82),
    "TQ2_0": Block(64, 1.2),
    "MXFP4": Block(0, 5.9),
}
WEIGHT_TYPES = ["F32", "F16", "BF16", *BLOCKS]
ENCODERS = ("bert", "nomic-bert")


@dataclass(frozen=True)
class Model:
    family: str = "llama"
    weight_type: str = "F32"
    output_type: str | None = None  # of the matrix that gives the logits, where it differs
    mix: str | None = None  # Q3_K_L or Q4_K_M, in which some matrices have more bits than `weight_type`
    layers: int = 2
    width: int = 256
    ffn: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    vocabulary: int = 333
    context: int = 4096
    tied: bool = False
    experts: int = 0
    experts_used: int = 0
    token_types: int = 2  # an encoder's
    reranks: bool = False
    # Metadata to add or replace. A key that starts with a dot follows the family's name; None removes a key.
    settings: Mapping[str, object] = field(default_factory=dict)
    # Further F32 tensors, such as RoPE factors.
    vectors: Mapping[str, list[float]] = field(default_factory=dict)
    # A family that this file does not know gives each layer's tensors, as `layer(model, index)`.
    layer: Callable[["Model", int], Iterable["Tensor"]] | None = None
    more: tuple["Tensor", ...] = ()  # further tensors, outside the layers
    seed: int = 0


def with_settings(model: Model, settings: dict[str, object], **changes: object) -> Model:
    return replace(model, settings={**model.settings, **settings}, **changes)


def quantised(model: Model, mix: str) -> Model:
    """With the types that published files of this mix have."""
    weight_type = {"Q3_K_L": "Q3_K", "Q4_K_M": "Q4_K"}.get(mix, mix)
    return replace(model, weight_type=weight_type, output_type=None if mix == "F16" else "Q6_K", mix=mix)


def _llama_3(**shape: object) -> Model:
    model = Model(kv_heads=8, vocabulary=128256, context=131072, settings={".rope.freq_base": 500000.0}, **shape)
    return quantised(model, "Q4_0")


LLAMA_1B = _llama_3(layers=16, width=2048, ffn=8192, heads=32, head_size=64, tied=True)
LLAMA_8B = _llama_3(layers=32, width=4096, ffn=14336, heads=32, head_size=128)
LLAMA_70B = _llama_3(layers=80, width=8192, ffn=28672, heads=64, head_size=128)
LLAMA_405B = _llama_3(layers=126, width=16384, ffn=53248, heads=128, head_size=128)

LLAMA_2_7B = Model(layers=32, width=4096, ffn=11008, heads=32, kv_heads=32, head_size=128, vocabulary=32000)
CODELLAMA_34B = replace(LLAMA_2_7B, layers=48, width=8192, ffn=22016, heads=64, kv_heads=8, context=16384)
PHI_3_MINI = Model("phi3", layers=32, width=3072, ffn=8192, heads=32, kv_heads=32, head_size=96, vocabulary=32064)
QWEN3_30B_A3B = Model(
    "qwen3moe",
    layers=48,
    width=2048,
    ffn=768,
    heads=32,
    kv_heads=4,
    head_size=128,
    vocabulary=151936,
    context=40960,
    experts=128,
    experts_used=8,
)


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # a row's length comes last
    weight_type: str
    deviation: float
    mean: float = 0

    @property
    def size(self) -> int:
        weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.weight_type]]
        assert self.shape[-1] % weights == 0, f"{self.name} is not whole blocks of {self.weight_type}"
        return math.prod(self.shape) // weights * size


def norm(model: Model, name: str, size: int) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (size,), "F32", 0.2, mean=1)
    if model.family in ("gpt2", *ENCODERS):
        yield Tensor(f"{name}.bias", (size,), "F32", 0.2)


def _matrix_type(model: Model, name: str) -> str:
    _, layer, role = name.removesuffix("_exps").split(".")
    if model.mix == "Q3_K_L" and role in ("attn_v", "attn_output", "ffn_down"):
        return "Q5_K"
    if model.mix == "Q4_K_M" and role in ("attn_v", "ffn_down"):
        # The first and the last eighth of the layers, and every third between them.
        middle = range(model.layers // 8, model.layers * 7 // 8)
        if int(layer) not in middle or int(layer) in middle[2::3]:
            return "Q6_K"
    return model.weight_type


def linear(model: Model, name: str, *shape: int, gain: float = 1, bias: bool = False) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", shape, _matrix_type(model, name), gain / math.sqrt(shape[-1]))
    if bias or model.family in ("gpt2", "bert"):
        yield Tensor(f"{name}.bias", shape[:1], "F32", 0.3)


def attention(model: Model, layer: str) -> Iterator[Tensor]:
    """The gains make attention favour a few tokens and outweigh the embedding, so that a fault in it shows."""
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    yield from norm(model, f"{layer}.attn_norm", model.width)
    if model.family in ("phi3", "gpt2"):
        yield from linear(model, f"{layer}.attn_qkv", queries + 2 * keys, model.width, gain=1.25)
    else:
        for role, rows in (("q", queries), ("k", keys), ("v", keys)):
            yield from linear(model, f"{layer}.attn_{role}", rows, model.width, gain=1.25, bias=model.family == "qwen2")
    if model.family in ("qwen3", "qwen3moe"):
        for role in "qk":
            yield Tensor(f"{layer}.attn_{role}_norm.weight", (model.head_size,), "F32", 0.2, mean=1.25)
    yield from linear(model, f"{layer}.attn_output", model.width, queries, gain=2)


def feed_forward(model: Model, layer: str) -> Iterator[Tensor]:
    yield from norm(model, f"{layer}.ffn_norm", model.width)
    experts, suffix = ((model.experts,), "_exps") if model.experts else ((), "")
    if model.experts:
        yield Tensor(f"{layer}.ffn_gate_inp.weight", (model.experts, model.width), "F32", 2 / math.sqrt(model.width))
    if model.family not in ("phi3", "gpt2"):
        yield from linear(model, f"{layer}.ffn_gate{suffix}", *experts, model.ffn, model.width)
    rows = 2 * model.ffn if model.family == "phi3" else model.ffn
    yield from linear(model, f"{layer}.ffn_up{suffix}", *experts, rows, model.width)
    yield from linear(model, f"{layer}.ffn_down{suffix}", *experts, model.width, model.ffn)


def plain_layer(model: Model, index: int) -> Iterator[Tensor]:
    yield from attention(model, f"blk.{index}")
    yield from feed_forward(model, f"blk.{index}")


def _encoder(model: Model) -> Iterator[Tensor]:
    width, nomic = model.width, model.family == "nomic-bert"
    yield Tensor("token_embd.weight", (model.vocabulary, width), model.weight_type, 1)
    yield Tensor("token_types.weight", (model.token_types, width), "F32", 0.3)
    if not nomic:
        yield Tensor("position_embd.weight", (model.context, width), "F32", 0.5)
    yield from norm(model, "token_embd_norm", width)
    for layer in (f"blk.{index}" for index in range(model.layers)):
        for role in ["qkv"] if nomic else "qkv":
            yield from linear(model, f"{layer}.attn_{role}", len(role) * width, width, gain=1.25)
        yield from linear(model, f"{layer}.attn_output", width, width, gain=2)
        yield from norm(model, f"{layer}.attn_output_norm", width)
        for role in ("gate", "up") if nomic else ("up",):
            yield from linear(model, f"{layer}.ffn_{role}", model.ffn, width)
        yield from linear(model, f"{layer}.ffn_down", width, model.ffn)
        yield from norm(model, f"{layer}.layer_output_norm", width)
    for name, rows in (("cls", width), ("cls.output", 1)) if model.reranks else ():
        yield Tensor(f"{name}.weight", (rows, width), "F32", 2 / math.sqrt(width))
        yield Tensor(f"{name}.bias", (rows,), "F32", 0.3)


def tensors(model: Model) -> Iterator[Tensor]:
    if model.family in ENCODERS:
        yield from _encoder(model)
        return
    table, output_type = (model.vocabulary, model.width), model.output_type or model.weight_type
    yield Tensor("token_embd.weight", table, output_type if model.tied else model.weight_type, 1)
    if model.family == "gpt2":
        yield Tensor("position_embd.weight", (model.context, model.width), "F32", 0.5)
    for name, values in model.vectors.items():
        yield Tensor(name, (len(values),), "F32", 0)
    for index in range(model.layers):
        yield from (model.layer or plain_layer)(model, index)
    yield from model.more
    # A mean of 0 keeps a tied model from only repeating its last token. The logits' deviation is near 2.
    yield Tensor("output_norm.weight", (model.width,), "F32", 2 / math.sqrt(model.width))
    if model.family == "gpt2":
        yield Tensor("output_norm.bias", (model.width,), "F32", 0.5 / math.sqrt(model.width))
    if not model.tied:
        yield Tensor("output.weight", table, output_type, 1)


def noise(label: str, size: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(size), np.uint8)


def _uniform(label: str, count: int) -> np.ndarray:
    """From -1 to 1."""
    return noise(label, 4 * count).view("<i4") / 2**31


def weights_of(model: Model, tensor: Tensor) -> np.ndarray:
    if tensor.name in model.vectors:
        return np.array(model.vectors[tensor.name], np.float32)
    label, kind = f"{model.seed} {tensor.name}", gguf.GGMLQuantizationType[tensor.weight_type]
    if tensor.weight_type not in BLOCKS:
        values = _uniform(label, math.prod(tensor.shape)) * (math.sqrt(3) * tensor.deviation) + tensor.mean
        return gguf.quantize(values.astype(np.float32), kind)

    block = BLOCKS[tensor.weight_type]
    blocks = noise(label, tensor.size).reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]).copy()
    if tensor.weight_type == "Q8_0":
        blocks[blocks == 0x80] = 0  # no quantiser writes -128
    jitter = _uniform(f"{label} scales", len(blocks))
    scales = np.copysign(0.75 + np.abs(jitter) / 2, jitter) * (tensor.deviation / block.spread)
    factors = np.outer(scales, [1, block.minimum] if block.minimum else [1]).astype("<f2").view(np.uint8)
    if tensor.weight_type == "MXFP4":
        blocks[:, 0] = np.frexp(scales * math.sqrt(2))[1] + 127
    elif tensor.weight_type == "IQ1_M":
        nibbles = factors.view("<u2") >> np.arange(0, 16, 4) & 15
        blocks[:, block.scale_at :: 2] = blocks[:, block.scale_at :: 2] & 15 | nibbles << 4
    else:
        blocks[:, block.scale_at : block.scale_at + factors.shape[1]] = factors
    return blocks


def vocabulary(size: int) -> dict[str, object]:
    """SentencePiece: control tokens, the 256 bytes, then runs of letters."""
    kinds = gguf.TokenType
    controls = ["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"]
    pieces = [("<unk>", kinds.UNKNOWN), *((text, kinds.CONTROL) for text in controls)]
    pieces += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    runs = (
        run for length in itertools.count(1) for run in itertools.product("▁" + string.ascii_lowercase, repeat=length)
    )
    pieces += [("".join(run), kinds.NORMAL) for run in itertools.islice(runs, size - len(pieces))]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _ in pieces],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in pieces],
        "tokenizer.ggml.scores": [float(-rank) for rank in range(size)],
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def word_pieces(size: int) -> dict[str, object]:
    """Control tokens, then runs of letters that start a word or go on with one."""
    controls = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    runs = (run for length in itertools.count(1) for run in itertools.product(string.ascii_lowercase, repeat=length))
    pieces = [*itertools.islice((mark + "".join(run) for run in runs for mark in ("▁", "")), size - len(controls))]
    roles = {"padding": 0, "mask": 0, "unknown": 1, "bos": 2, "cls": 2, "eos": 3, "seperator": 3}
    return {
        "tokenizer.ggml.model": "bert",
        "tokenizer.ggml.tokens": controls + pieces,
        "tokenizer.ggml.token_type": [int(gguf.TokenType.CONTROL)] * 4 + [int(gguf.TokenType.NORMAL)] * len(pieces),
        "tokenizer.ggml.add_eos_token": True,
        "tokenizer.ggml.add_sep_token": False,
    } | {f"tokenizer.ggml.{role}_token_id": token for role, token in roles.items()}


def _metadata(model: Model) -> dict[str, object]:
    values: dict[str, object] = {
        "general.name": "noise",
        ".block_count": model.layers,
        ".context_length": model.context,
        ".embedding_length": model.width,
        ".feed_forward_length": model.ffn,
        ".attention.head_count": model.heads,
    }
    if model.family in ENCODERS:
        values |= {".attention.layer_norm_epsilon": 1e-12, ".attention.causal": False}
        values["tokenizer.ggml.token_type_count"] = model.token_types
    elif model.family == "gpt2":
        values[".attention.layer_norm_epsilon"] = 1e-5
    else:
        values[".attention.head_count_kv"] = model.kv_heads
        values[".attention.layer_norm_rms_epsilon"] = 1e-5
        values[".rope.freq_base"] = 10000.0
    if model.heads * model.head_size != model.width:
        values[".attention.key_length"] = values[".attention.value_length"] = model.head_size
    if model.experts:
        values |= {".expert_count": model.experts, ".expert_used_count": model.experts_used}
    if model.family == "qwen3moe":
        # As in published files, the dense length is there too, and is not the experts'.
        values |= {".expert_feed_forward_length": model.ffn, ".feed_forward_length": model.ffn * model.experts_used}
    words = word_pieces if model.family in ENCODERS else vocabulary
    values |= words(model.vocabulary) | dict(model.settings)
    return {model.family + key if key[0] == "." else key: value for key, value in values.items() if value is not None}


def _add_metadata(writer: gguf.GGUFWriter, metadata: Mapping[str, object]) -> None:
    for key, value in metadata.items():
        is_count = type(value) is int
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value))


def write_gguf(path: Path, family: str, metadata: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> Path:
    writer = gguf.GGUFWriter(path, family)
    _add_metadata(writer, metadata)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_gguf(path: Path) -> tuple[dict[str, object], dict[str, np.ndarray]]:
    reader = gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    del fields["general.architecture"]
    return fields, {tensor.name: np.array(tensor.data) for tensor in reader.tensors}


def write_model(path: Path, model: Model | None = None, *, parts: int = 1, sparse: bool = False) -> Path:
    """Returns the file's path; for a split model, that of the first NAME-0000K-of-0000N.gguf beside `path`.

    A sparse model's weights are a hole of zeros, which takes no disk.
    """
    model = model or Model()
    table = list(tensors(model))
    writer = gguf.GGUFWriter(path, model.family, split_max_tensors=math.ceil(len(table) / parts) if parts > 1 else 0)
    _add_metadata(writer, _metadata(model))
    for tensor in table:
        kind = gguf.GGMLQuantizationType[tensor.weight_type]
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, kind)
    paths = writer.format_shard_names(path)
    assert len(paths) == parts, f"{len(table)} tensors do not split evenly into {parts} parts"

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    if sparse:
        for file, held in zip(writer.fout, writer.tensors, strict=True):
            sizes = [file.tell(), *(info.nbytes for info in held.values())]
            file.truncate(sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))
    else:
        for tensor in table:
            writer.write_tensor_data(weights_of(model, tensor))
    writer.close()
    return paths[0]
