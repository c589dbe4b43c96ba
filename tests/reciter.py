"""A model whose greedy answer is known and the same on any device, and in which a lost or repeated token shows."""

from pathlib import Path

import numpy as np
from gguf import GGUFReader

from model_writer import Model, write_model

FIRST_WORD = 262  # after the control tokens and the bytes
WORDS = Model().vocabulary - FIRST_WORD


def write_reciter(path: Path, model: Model) -> Path:
    """After a word it says the next, and after the last or any other token the first. Its weights must be F32.

    A token's embedding outweighs what the layers add, and the next word's row of the head is that embedding.
    """
    tensors = {tensor.name: tensor.data for tensor in GGUFReader(write_model(path, model), "r+").tensors}
    table, head = tensors["token_embd.weight"], tensors["output.weight"]
    table *= 32
    table[:FIRST_WORD] = table[-1]
    head[:FIRST_WORD] = 0
    head[FIRST_WORD:] = np.roll(table[FIRST_WORD:], 1, axis=0) / 32
    tensors["output_norm.weight"][:] = 1
    table.flush()
    return path


def recital(tokens: int) -> list[int]:
    """The answer to a prompt that ends in a digit."""
    return [FIRST_WORD + index % WORDS for index in range(tokens)]
