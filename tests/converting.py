"""Reads a converted model, and trains the SentencePiece tokenizer of a checkpoint."""

import io
from pathlib import Path

import gguf
import numpy as np
import sentencepiece

TEXT = "the weather there was neither wetter nor better than the letter that her brother sent the other week"


class Converted:
    def __init__(self, path: Path):
        self.path = path
        reader = gguf.GGUFReader(path)
        self.keys = {name.removeprefix("tokenizer.ggml."): field.contents() for name, field in reader.fields.items()}
        self.tensors = {tensor.name: tensor for tensor in reader.tensors}
        self.types = {name.removesuffix(".weight"): tensor.tensor_type.name for name, tensor in self.tensors.items()}

    def values(self, name: str) -> np.ndarray:
        return gguf.dequantize(self.tensors[name].data, self.tensors[name].tensor_type)


def train(adds_space: bool) -> bytes:
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]),
        model_writer=trained,
        model_type="bpe",
        vocab_size=298,
        byte_fallback=True,
        add_dummy_prefix=adds_space,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )
    return trained.getvalue()
