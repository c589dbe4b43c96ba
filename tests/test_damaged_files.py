"""A damaged or unsuitable model gets a message that names the cause: no crash, and no large allocation."""

import random
import struct
from dataclasses import replace

import gguf
import pytest

from model_writer import Model, write_model

FAILED = 1
SMALLEST = Model(weight_type="Q8_0", layers=1, width=64, ffn=64, heads=2, kv_heads=1, head_size=32, context=128)
RUN = "hello", "-n", 2, "--seed", 1


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "model.gguf", SMALLEST)


def refusal(snug, path) -> str:
    done = snug("run", path, *RUN, status=FAILED)
    assert done.stdout == ""
    return done.stderr


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def after(path, text: str) -> int:
    return path.read_bytes().index(text.encode()) + len(text)


def test_the_undamaged_model_runs(snug, path):
    assert len(snug.json("run", path, *RUN)["tokens"]) == 2


def test_a_cut_file_says_how_many_bytes_are_missing(snug, path):
    last = gguf.GGUFReader(path).tensors[-1]  # the padding after it is not needed
    path.write_bytes(path.read_bytes()[: last.data_offset + last.n_bytes - 777])
    assert "777 bytes short" in refusal(snug, path)


@pytest.mark.parametrize("size", [0, 3, 20, 200, 5000])
def test_a_file_cut_in_its_header_is_named(size, snug, path):
    path.write_bytes(path.read_bytes()[:size])
    assert path.name in refusal(snug, path)


@pytest.mark.parametrize("name", ["GGML", "GGMF", "GGJT"])
def test_an_old_format_is_named(name, snug, tmp_path):
    (old := tmp_path / "model.bin").write_bytes(name.lower()[::-1].encode() + struct.pack("<I", 1) + bytes(4096))
    message = refusal(snug, old)
    assert name in message and "GGUF" in message


def test_a_missing_part_is_named(snug, tmp_path):
    first = write_model(tmp_path / "model.gguf", SMALLEST, parts=3)
    (tmp_path / "model-00002-of-00003.gguf").unlink()
    assert "model-00002-of-00003.gguf" in refusal(snug, first)


def test_an_unknown_family_is_named_beside_the_known_ones(snug, tmp_path):
    message = refusal(snug, write_model(tmp_path / "model.gguf", replace(SMALLEST, family="axolotl")))
    for family in ("axolotl", "llama", "qwen2", "qwen3moe", "phi3", "gpt2"):
        assert family in message


@pytest.mark.measures_memory
@pytest.mark.parametrize("count", [2**28, 2**32, 2**63, 2**64 - 1])
@pytest.mark.parametrize(
    ("landmark", "distance"),
    [("GGUF", 4), ("GGUF", 12), ("GGUF", 20), ("tokenizer.ggml.tokens", 8), ("token_embd.weight", 4)],
    ids=["tensors", "keys", "key-length", "array-length", "row-length"],
)
def test_a_huge_count_is_refused_without_allocating(landmark, distance, count, snug, path):
    overwrite(path, after(path, landmark) + distance, struct.pack("<Q", count))
    done = snug("plan", path, under=["prlimit", f"--data={64 * 2**20}"], status=FAILED)
    assert path.name in done.stderr and "alloc" not in done.stderr.replace(str(path), "")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (".block_count", 2, "blk.1."),
        (".block_count", 2**32 - 1, "block_count"),
        (".block_count", None, "block_count"),
        (".block_count", "one", "block_count"),
        (".context_length", 0, "context_length"),
        (".embedding_length", 128, "token_embd"),
        (".attention.head_count", 0, "head_count"),
        (".attention.head_count_kv", 2, "attn_k"),
        (".attention.head_count_kv", 3, "head"),
        (".rope.dimension_count", 4096, "dimension_count"),
        (".rope.freq_base", float("nan"), "freq_base"),
        (".expert_count", 4, "expert"),
    ],
)
def test_a_setting_that_cannot_be_is_named(key, value, cause, snug, tmp_path):
    assert cause in refusal(snug, write_model(tmp_path / "model.gguf", replace(SMALLEST, settings={key: value})))


def assert_orderly(done, damage):
    """A worker's crash would reach the user as an ordinary failure, so the message is checked too."""
    crashed = any(word in done.stderr.lower() for word in ("signal", "bug", "sanitizer", "bad_alloc"))
    assert done.returncode in (0, 1, 2, 3) and not crashed, f"{damage}: {done.stderr}"


def test_no_change_to_a_header_byte_crashes(snug, path):
    original, rng = path.read_bytes(), random.Random(1)
    # The vocabulary is most of the header, and the least of its structure.
    offsets = [
        *range(after(path, "tokenizer.ggml.tokens") + 64),
        *range(after(path, "unknown_token_id"), gguf.GGUFReader(path).data_offset),
    ]
    for offset in rng.sample(offsets, 300):
        value = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        path.write_bytes(original[:offset] + bytes([value]) + original[offset + 1 :])
        assert_orderly(snug("run", path, *RUN, status=None), f"{value=} at {offset=}")


@pytest.mark.parametrize("experts", [0, 4])
def test_weights_that_are_not_numbers_do_not_crash(experts, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", replace(SMALLEST, experts=experts, experts_used=experts // 2))
    start = gguf.GGUFReader(path).data_offset
    overwrite(path, start, b"\xff" * (path.stat().st_size - start))
    assert_orderly(snug("run", path, *RUN, status=None), "every weight is NaN")
