"""Runs the `logits` tool, and says what its rows are compared with."""

import os
import subprocess

import numpy as np

from accuracy_cases import CONTEXT, POSITIONS, TOKENS
from conftest import BUILD, HANG_SECONDS, ROOT
from model_writer import BLOCKS, Model

ORACLES = ROOT / "tests/oracles"
EMULATOR = os.environ.get("SNUG_EMULATOR", "").split()  # for a build for another processor
# Of a card's logits against the CPU's, as a share of their deviation.
# A card rounds activations to F16; beside quantised weights, the CPU rounds them to 8 bits.
FLOAT_TOLERANCE = 0.02
QUANTISED_TOLERANCE = 0.06


def logits_command(
    model, *settings, tokens=TOKENS, positions=POSITIONS, context=CONTEXT, threads=2, batch_tokens=CONTEXT
) -> list:
    lists = [" ".join(map(str, numbers)) for numbers in (tokens, positions)]
    return [*EMULATOR, BUILD / "tests/logits", model, str(context), str(threads), str(batch_tokens), *lists, *settings]


def snug_logits(model, *settings, positions=POSITIONS, under=(), env=None, **options) -> np.ndarray:
    """A row for each position. The options are those of `logits_command`."""
    command = logits_command(model, *settings, positions=positions, **options)
    rows = subprocess.check_output([*under, *command], env=env, timeout=HANG_SECONDS)
    return np.frombuffer(rows, np.float32).reshape(len(positions), -1)


def tolerance(model: Model) -> float:
    """Quantised weights meet activations rounded to 8 bits. The others meet only the F16 of the KV cache."""
    return 0.05 if model.weight_type in BLOCKS else 0.002


def card_tolerance(model: Model) -> float:
    return QUANTISED_TOLERANCE if model.weight_type in BLOCKS else FLOAT_TOLERANCE


def llama_cpp(name: str):
    return np.load(ORACLES / "llama_cpp" / f"{name}.npz")
