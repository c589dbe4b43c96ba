"""A model whose greedy answer is known and the same on any device, and in which a lost or repeated token shows."""

from pathlib import Path

import gguf
import numpy as np

from model_writer import Model, write_model

FIRST_WORD = 262  # after the control tokens and the bytes
WORDS = Model().vocabulary - FIRST_WORD


def write_reciter(path: Path, **shape: int) -> Path:
    """After a word it says the next, and after the last or any other token the first.

    A token's embedding outweighs what the layers add, and the next word's row of the head is that embedding.
    """
    model, kind = Model(weight_type="Q8_0", **shape), gguf.GGMLQuantizationType.Q8_0
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(write_model(path, model), "r+").tensors}
    table = gguf.dequantize(tensors["token_embd.weight"], kind)
    table[:FIRST_WORD] = table[-1]
    head = np.zeros_like(table)
    head[FIRST_WORD:] = np.roll(table[FIRST_WORD:], 1, axis=0)
    tensors["token_embd.weight"][:] = gguf.quantize(32 * table, kind)
    tensors["output.weight"][:] = gguf.quantize(head, kind)
    tensors["output_norm.weight"][:] = 1
    return path


def recital(tokens: int) -> list[int]:
    """The answer to a prompt that ends in a digit."""
    return [FIRST_WORD + index % WORDS for index in range(tokens)]
