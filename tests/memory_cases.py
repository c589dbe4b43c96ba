"""A plan and a run that can be compared in the memory that they take."""

from logits import logits_command
from model_writer import Model

# Quick to run, yet its weights (75 MiB) and its KV cache (64 MiB at 4096) each outweigh the 32 MiB of slack.
SMALL = Model(weight_type="Q8_0", layers=8, width=512, ffn=1024, heads=8, kv_heads=8, vocabulary=50000)
AS_BENCH = "--devices", "cpu", "--draft-tokens", 0
CONTEXT = 512


def planned_total(snug, model, context):
    (cpu,) = snug.json("plan", model, "--ctx", context, *AS_BENCH)["devices"]
    return cpu["total"]


def fill(model, context):
    """The arguments of a run that ends with its context full."""
    lengths = "--depth", context - 16, "--prompt", 8, "--gen", 8
    return "bench", model, "--ctx", context, *lengths, "--repeat", 1, *AS_BENCH


def command_for(model, positions):
    tokens = [7 + position * 37 % 5000 for position in range(CONTEXT)]
    return logits_command(model, tokens=tokens, positions=positions, context=CONTEXT)
