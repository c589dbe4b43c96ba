"""A quantised KV cache: how far it moves the logits, and the memory that it saves."""

import numpy as np
import pytest

from accuracy_cases import relative_errors
from conftest import ROOT
from logits import snug_logits
from model_writer import Model, write_model
from sizes import MIB

BITS = {"f16": 16, "q8_0": 8.5, "q4_0": 4.5}
# Its cache is 32 MiB in F16 at 1024 tokens, and quick to fill.
WIDE_CACHE = Model(weight_type="Q8_0", layers=16, width=512, ffn=32, heads=8, kv_heads=8)


def logits(model, kv_type, tokens, positions, *, threads=2, batch_tokens=512) -> np.ndarray:
    options = {"context": 512, "threads": threads, "batch_tokens": batch_tokens}
    return snug_logits(model, f"kv-type={kv_type}", tokens=tokens, positions=positions, **options)


def log_probabilities(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def text():
    record = np.load(ROOT / "tests/oracles/transformers.npz")
    return record["SmolLM2-135M-Instruct.tokens"], record["SmolLM2-135M-Instruct.positions"]


@pytest.fixture(scope="module")
def with_f16(real_model, text):
    return logits(real_model, "f16", *text)


@pytest.mark.parametrize(("kv_type", "most_error", "most_divergence"), [("q8_0", 0.08, 0.01), ("q4_0", 0.5, 0.2)])
def test_a_real_model_stays_near_its_f16_cache(
    kv_type, most_error, most_divergence, real_model, text, with_f16, record_property
):
    """Measured with AVX2: errors of 0.054 and 0.35, and Kullback-Leibler divergences of 0.0048 and 0.12."""
    quantised = logits(real_model, kv_type, *text)
    error = relative_errors(quantised, with_f16).mean()
    expected, found = log_probabilities(with_f16), log_probabilities(quantised)
    divergence = (np.exp(expected) * (expected - found)).sum(axis=1).mean()
    record_property("error and divergence", f"{error:.4f} {divergence:.4f}")
    assert 0 < error < most_error
    assert divergence < most_divergence


@pytest.mark.parametrize("kv_type", ["q8_0", "q4_0"])
def test_logits_are_bit_identical_across_threads_and_batches(kv_type, tiny_model):
    text = [token * token % 200 for token in range(150)], [0, 63, 64, 149]
    alone = logits(tiny_model, kv_type, *text, threads=1, batch_tokens=1)
    assert not np.array_equal(alone, logits(tiny_model, "f16", *text))
    for threads, batch_tokens in [(2, 7), (3, 33), (5, 512)]:
        together = logits(tiny_model, kv_type, *text, threads=threads, batch_tokens=batch_tokens)
        np.testing.assert_array_equal(together.view(np.uint32), alone.view(np.uint32), f"{threads=} {batch_tokens=}")


@pytest.mark.measures_memory
def test_the_peak_drops_as_the_plan_says(snug, tmp_path, record_property):
    model = write_model(tmp_path / "model.gguf", WIDE_CACHE)
    context = 1024
    planned, measured = {}, {}
    for kv_type, bits in BITS.items():
        flags = model, "--ctx", context, "--kv-type", kv_type
        (cpu,) = snug.json("plan", *flags)["devices"]
        assert cpu["kv"] == context * WIDE_CACHE.layers * 2 * WIDE_CACHE.width * bits / 8
        run = snug.json("bench", *flags, "--depth", context - 16, "--prompt", 8, "--gen", 8, "--repeat", 1)
        planned[kv_type], measured[kv_type] = cpu["total"], run["peak_bytes"]
        record_property(f"{kv_type} total and peak", f"{cpu['total'] / MIB:.1f} {run['peak_bytes'] / MIB:.1f}")
        assert measured[kv_type] <= planned[kv_type]
        assert abs((measured["f16"] - measured[kv_type]) - (planned["f16"] - planned[kv_type])) < 2 * MIB


def test_heads_that_blocks_do_not_fill_are_refused(snug, tmp_path):
    model = write_model(tmp_path / "model.gguf", Model(head_size=80))
    done = snug("run", model, "hello", "--kv-type", "q8_0", status=2)
    assert "this model's have 80" in done.stderr and "--kv-type f16" in done.stderr
