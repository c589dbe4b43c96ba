"""Tiny Gemma 3 and Qwen2.5-VL models with their projectors, and the conversation on which they are compared."""

import base64
import hashlib
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
from PIL import Image

from dense_cases import GEMMA3
from model_writer import (
    Model,
    Tensor,
    noise,
    plain_layer,
    vocabulary,
    weights_of,
    with_settings,
    write_gguf,
    write_model,
)

ANSWER_TOKENS = 4
KEPT = 20


@dataclass(frozen=True)
class Case:
    model: Model
    markers: tuple[str, str, str]  # before, for and after an image's tokens
    settings: Mapping[str, object]  # the projector's, without "clip."
    width: int
    ffn: int
    layers: int
    patch: int
    heads: int = 2
    weight_type: str = "F32"

    @property
    def is_gemma(self) -> bool:
        return self.model.family == "gemma3"


GEMMA = Case(
    GEMMA3,
    ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
    {"projector_type": "gemma3", "use_gelu": True, "vision.image_size": 144}
    | {"vision.image_mean": [0.5] * 3, "vision.image_std": [0.5] * 3},
    width=48,
    ffn=80,
    layers=2,
    patch=4,
)
QWEN = Case(
    Model(
        "qwen2vl",
        ffn=256,
        layer=lambda model, index: plain_layer(replace(model, family="qwen2"), index),
        settings={".rope.dimension_sections": [8, 12, 12, 0]},
    ),
    ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    {"projector_type": "qwen2.5vl_merger", "use_silu": True, "vision.image_size": 560, "vision.n_wa_pattern": 2}
    | {"vision.image_max_pixels": 80 * 28 * 28}
    | {
        "vision.image_mean": [0.48145466, 0.4578275, 0.40821073],
        "vision.image_std": [0.26862954, 0.26130258, 0.27577711],
    },
    width=48,
    ffn=72,
    layers=3,
    patch=14,
)
CASES = {"gemma3": GEMMA, "qwen25vl": QWEN}


def _tensors(case: Case) -> Iterator[Tensor]:
    def linear(name: str, rows: int, columns: int, gain: float = 1) -> Iterator[Tensor]:
        yield Tensor(f"{name}.weight", (rows, columns), case.weight_type, gain / math.sqrt(columns))
        yield Tensor(f"{name}.bias", (rows,), "F32", 0.2)

    def norm(name: str, bias: bool = case.is_gemma) -> Iterator[Tensor]:
        yield Tensor(f"{name}.weight", (width,), "F32", 0.2, mean=1)
        if bias:
            yield Tensor(f"{name}.bias", (width,), "F32", 0.2)

    width, model_width = case.width, case.model.width
    for suffix in [""] if case.is_gemma else ["", ".1"]:
        yield Tensor(f"v.patch_embd.weight{suffix}", (width, 3, case.patch, case.patch), "F32", 1 / case.patch)
    for layer in (f"v.blk.{index}" for index in range(case.layers)):
        yield from (*norm(f"{layer}.ln1"), *norm(f"{layer}.ln2"))
        for role in ("q", "k", "v", "out"):
            yield from linear(f"{layer}.attn_{role}", width, width, gain=1.4)
        for role in ["up"] if case.is_gemma else ["gate", "up"]:
            yield from linear(f"{layer}.ffn_{role}", case.ffn, width)
        yield from linear(f"{layer}.ffn_down", width, case.ffn)
    yield from norm("v.post_ln")
    if case.is_gemma:
        yield Tensor("v.patch_embd.bias", (width,), "F32", 0.2)
        yield Tensor(
            "v.position_embd.weight", ((case.settings["vision.image_size"] // case.patch) ** 2, width), "F32", 1
        )
        yield from norm("mm.soft_emb_norm", bias=False)
        yield Tensor("mm.input_projection.weight", (width, model_width), "F32", math.sqrt(model_width / width))
    else:
        yield from (*linear("mm.0", 4 * width, 4 * width), *linear("mm.2", model_width, 4 * width, gain=1.5))


def write_projector(path: Path, case: Case) -> Path:
    settings = {
        "has_vision_encoder": True,
        "vision.patch_size": case.patch,
        "vision.embedding_length": case.width,
        "vision.feed_forward_length": case.ffn,
        "vision.block_count": case.layers,
        "vision.attention.head_count": case.heads,
        "vision.attention.layer_norm_epsilon": 1e-6,
        "vision.projection_dim": case.model.width,
        **case.settings,
    }
    arrays = {tensor.name: weights_of(case.model, tensor).reshape(tensor.shape) for tensor in _tensors(case)}
    return write_gguf(path, "clip", {f"clip.{key}": value for key, value in settings.items()}, arrays)


def write_case(folder: Path, name: str, case: Case) -> tuple[Path, Path]:
    """Returns the model's file and the projector's. The vocabulary ends with the markers."""
    words = vocabulary(case.model.vocabulary)
    words["tokenizer.ggml.tokens"][-3:] = case.markers
    words["tokenizer.ggml.token_type"][-3:] = [int(gguf.TokenType.CONTROL)] * 3
    model = write_model(folder / f"{name}.gguf", with_settings(case.model, words))
    return model, write_projector(folder / f"mmproj-{name}.gguf", case)


def picture(width: int, height: int, label: str = "") -> Image.Image:
    """Blots of colour with a grain, which shows how it is resized."""
    blots = Image.frombytes("RGB", (7, 5), noise(f"blots {label}", 105).tobytes())
    grain = Image.frombytes("RGB", (width, height), noise(f"grain {label}", 3 * width * height).tobytes())
    return Image.blend(blots.resize((width, height), Image.Resampling.NEAREST), grain, 0.4)


def saved(image: Image.Image, form: str = "PNG", **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def encoded(file: bytes) -> str:
    return base64.b64encode(file).decode()


# Both models shrink the first and enlarge the second.
IMAGES = [picture(431, 263), picture(30, 61)]
MESSAGES = [
    {"role": "user", "content": "what is in this picture", "images": [encoded(saved(IMAGES[0]))]},
    {"role": "assistant", "content": "a few blots of colour"},
    {"role": "user", "content": "and here", "images": [encoded(saved(IMAGES[1]))]},
]


def inputs_digest(*files: Path) -> str:
    """Ties recorded results to the very bytes that gave them."""
    texts = "".join(message["content"] for message in MESSAGES).encode()
    return hashlib.sha256(
        b"".join([texts, *map(Path.read_bytes, files), *(each.tobytes() for each in IMAGES)])
    ).hexdigest()
