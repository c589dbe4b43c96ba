"""Plans from a header on the mock Hub, and the quantisation that a refusal suggests."""

import re
from dataclasses import replace

import pytest

from adapter_cases import write_adapter
from checkpoints import LLAMA, write_checkpoint
from conftest import ROOT
from image_cases import QWEN, write_case
from mock_hub import MockHub, Reply
from model_writer import Model, write_model
from pulling import NAME, Store
from sizes import MIB

MACHINE = ("--machine", ROOT / "tests/machines/laptop-8g.json")
WORDY = Model(weight_type="Q8_0", vocabulary=60000)  # its header takes several requests


@pytest.fixture
def hub():
    hub = MockHub()
    yield hub
    hub.close()


@pytest.fixture(autouse=True)
def store(snug, tmp_path, hub) -> Store:
    return Store(snug, tmp_path / "store", hub)


def fetched(hub: MockHub, ending: str) -> int:
    ends = [re.findall(r"\d+", asked) for asked in hub.ranges(ending)]
    return sum(int(last) + 1 - int(first) for first, last in ends)


@pytest.mark.parametrize("parts", [1, 2])
def test_a_plan_needs_only_the_header(parts, snug, hub, store, tmp_path):
    first = write_model(tmp_path / "wordy-Q8_0.gguf", WORDY, parts=parts, sparse=True)
    hub.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    expected = snug.json("plan", first, *MACHINE)
    assert snug.json("plan", NAME, *MACHINE) == expected
    assert MIB < fetched(hub, ".gguf") < 3 * MIB < sum(map(len, hub.files.values())) / 10
    assert snug.json("plan", f"{NAME}:q8_0", "--ctx", 300)["context"] == 300
    hub.knows_ranges = False
    assert snug.json("plan", NAME, *MACHINE) == expected
    assert not store.folder.exists()


def test_the_projector_an_adapter_and_a_draft_are_in_the_plan(snug, hub, store, tmp_path):
    model, projector = write_case(tmp_path, "m", QWEN)
    hub.files = {path.name: path.read_bytes() for path in (model, projector)}
    command = "plan", NAME, "--draft", NAME, "--lora", write_adapter(tmp_path / "lora.gguf", QWEN.model), *MACHINE
    planned = snug.json(*command)
    assert planned["images"] and not store.folder.exists()
    store.pull(NAME)
    assert snug.json(*command) == planned


def test_safetensors_are_planned_as_they_would_be_converted(snug, hub, store, tmp_path):
    folder = write_checkpoint(tmp_path / "model", LLAMA | {"hidden_size": 256, "intermediate_size": 512}, shards=2)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    planned = snug.json("plan", f"{NAME}:Q3_K_M", *MACHINE)
    assert fetched(hub, ".safetensors") < 20_000 and not store.folder.exists()
    store.pull(f"{NAME}:Q3_K_M")
    hub.requests.clear()
    assert snug.json("plan", f"{NAME}:Q3_K_M", *MACHINE) == planned
    assert not hub.requests


def test_a_faulty_file_is_named(snug, hub, tiny_model, tmp_path):
    tiny = tiny_model.read_bytes()
    for data, cause in [(b"<html>" * 99, "m.gguf: "), (tiny[:999], "within its header"), (tiny[:-999], "bytes short")]:
        hub.files = {"m.gguf": data}
        assert cause in snug("plan", NAME, status=1).stderr
    hub.files = {"m.gguf": write_model(tmp_path / "split.gguf", parts=2).read_bytes()}
    assert "part 2 of 2 is missing" in snug("plan", NAME, status=1).stderr


def other_weights(snug, model: object, memory: int, command: str = "plan", *more: str) -> list[str]:
    flags = [*more, "--ctx", 64, "--memory", memory, "--min-speed", 1e6]
    return [text for text in snug.json(command, model, *flags, status=3)["suggestions"] if "the same model" in text]


def test_a_refusal_names_what_the_repository_has(snug, hub, store, tmp_path):
    model = write_model(tmp_path / "m.gguf", Model(weight_type="F16", layers=32), sparse=True)
    sizes = {"m-Q8_0": 30, "UD-Q5_K_XL/m-UD-Q5_K_XL-00001-of-00002": 7, "UD-Q5_K_XL/m-UD-Q5_K_XL-00002-of-00002": 7}
    sizes |= {"m-Q2_K": 6, "other-Q6_K": 15, "m-IQ4_XS-00001-of-00002": 15, "vision/mmproj-m-Q4_0": 15}
    hub.files = {"m-F16.gguf": model.read_bytes()} | {f"{name}.gguf": b"" for name in sizes}
    hub.listed = {f"{name}.gguf": {"size": size * MIB} for name, size in sizes.items()}
    total = snug.json("plan", model, "--ctx", 64)["devices"][0]["total"]
    memory, name = total - 16 * MIB, f"{NAME}:F16"

    published = [f"Use the same model in 14.0 MiB: {NAME}:Q5_K_XL."]
    assert other_weights(snug, name, memory) == published
    assert other_weights(snug, name, memory, "run", "hello") == published  # which has pulled it

    (estimate,) = other_weights(snug, model, memory)
    hub.listed = {file: {"size": 30 * MIB} for file in hub.listed}
    assert other_weights(snug, name, memory) == [f"{estimate} This repository has none so small."]
    hub.tamper = lambda request, reply: Reply(404)
    assert other_weights(snug, name, memory) == [estimate]


@pytest.mark.parametrize("width", [256, 288])
def test_the_suggested_quantisation_stays_in_memory(width, snug, tmp_path):
    model = replace(Model(weight_type="F16", layers=16, vocabulary=8000), width=width)
    path = write_model(tmp_path / "m.gguf", model, sparse=True)
    memory = snug.json("plan", path, "--ctx", 64)["devices"][0]["total"] - int(0.7 * path.stat().st_size)
    (sentence,) = other_weights(snug, path, memory)
    mix, size = re.search(r"in (\w+), at about ([\d.]+) MiB", sentence).groups()
    snug("quantize", path, tmp_path / "out.gguf", mix)
    assert (tmp_path / "out.gguf").stat().st_size == pytest.approx(float(size) * MIB, rel=0.05)
    plan = snug.json("plan", tmp_path / "out.gguf", "--ctx", 64, "--memory", memory, "--min-speed", 1e6)
    assert plan["fits"]
