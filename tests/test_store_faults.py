"""Whatever call a change of the store dies or fails at, the store is whole, and a second try succeeds."""

import json
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

import pytest

from checkpoints import LLAMA, write_checkpoint
from faults import Faults
from mock_hub import REPOSITORY, MockHub
from mock_registry import MockRegistry
from model_writer import Model, write_model
from ollama_store import Image, blobs_in, digest, store_of
from serving import add_model

pytestmark = pytest.mark.measures_memory  # a sanitizer's library must be the first that is loaded

HUB_NAME = f"hf.co/{REPOSITORY}"
SMALL = Model(weight_type="F16", layers=1, width=32, ffn=32, heads=1, kv_heads=1, head_size=32)
Command = tuple[object, ...]


class Changes:
    """Each method fills the store, and gives a command that replaces or removes a model there."""

    def __init__(self, snug, folder: Path, hub: MockHub, registry: MockRegistry):
        self.snug, self.folder, self.hub, self.registry = snug, folder, hub, registry
        self.old = write_model(folder / "old.gguf", SMALL)
        self.new = write_model(folder / "new.gguf", Model(**vars(SMALL) | {"seed": 1}))
        add_model(snug, "bystander", write_model(folder / "other.gguf", Model(**vars(SMALL) | {"seed": 2})))

    def pull_from_the_hub(self) -> Command:
        self.hub.files = {"tiny-F16.gguf": self.old.read_bytes()}
        self.snug("pull", HUB_NAME)
        self.hub.files = {"tiny-F16.gguf": self.new.read_bytes()}
        return ("pull", HUB_NAME)

    def pull_and_convert(self) -> Command:
        command = self.pull_from_the_hub()
        checkpoint = write_checkpoint(self.folder / "checkpoint", LLAMA | {"num_hidden_layers": 1}, shards=2)
        self.hub.files = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
        return command

    def pull_from_a_registry(self) -> Command:
        Image(model=self.old.read_bytes(), system="Old", license="Kept").write(store_of(self.snug), "tiny")
        self.registry.image = Image(model=self.new.read_bytes(), system="New", license="Kept")
        return ("pull", "tiny")

    def create(self) -> Command:
        add_model(self.snug, "mine", self.old, "SYSTEM Old")
        (self.folder / "Modelfile").write_text("FROM new.gguf\nSYSTEM New")
        return ("create", "mine", "-f", self.folder / "Modelfile")

    def create_and_quantize(self) -> Command:
        return (*self.create(), "--quantize", "Q8_0")

    def copy(self) -> Command:
        add_model(self.snug, "mine", self.old, "SYSTEM Old")
        return ("cp", "bystander", "mine")

    def remove(self) -> Command:
        add_model(self.snug, "mine", self.old, "SYSTEM Old")
        return ("rm", "mine")


@pytest.fixture
def changes(snug, tmp_path):
    hub, registry = MockHub(), MockRegistry(Image())
    snug.drop_proxies()
    snug.env |= {"HF_ENDPOINT": hub.url, "SNUG_REGISTRY": registry.url}
    yield Changes(snug, tmp_path, hub, registry)
    hub.close()
    registry.close()


def files_in(folder: Path) -> dict[str, str]:
    """Those that take room, which a lock's does not."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    return {str(path.relative_to(folder)): digest(path.read_bytes()) for path in files}


def whole_models(snug) -> dict[str, str]:
    """Each name's version, once every blob is seen to be there and sound."""
    blobs = blobs_in(store_of(snug))
    assert all(digest(data) == key for key, data in blobs.items())
    for path in store_of(snug).glob("manifests/*/*/*/*"):
        manifest = json.loads(path.read_text())
        assert {layer["digest"] for layer in [manifest["config"], *manifest["layers"]]} <= blobs.keys()
    listing = snug("list", "--json")
    assert not listing.stderr
    return {model["name"]: model["digest"] for model in json.loads(listing.stdout)["models"]}


def assert_explained(done, action: str, call: str) -> None:
    if action == "kill":
        assert done.returncode == -signal.SIGKILL, call
    elif done.returncode != 0:
        causes = ("No space left", "Input/output error", "Too many open files", "memory")
        assert done.returncode in (1, 3), f"{call}: {done.returncode} {done.stderr}"
        assert any(cause in done.stderr.partition("Error: ")[2] for cause in causes), f"{call}: {done.stderr}"


def assert_synced_before_renamed(calls: list[str]) -> None:
    """Or a power cut could leave the new name on a file without its contents."""
    unsynced = set()
    for call, _, path in (line.partition(" ") for line in calls):
        if call == "pwrite":
            unsynced.add(path)
        elif call == "fdatasync":
            unsynced.discard(path)
        assert call != "rename" or path not in unsynced, path


FAULTS = [("write", "kill"), ("write", "fail"), ("write", "fail-from"), ("read", "fail"), ("heap", "fail")]
IN_CI = [(Changes.pull_from_the_hub, "write", "kill"), (Changes.create_and_quantize, "write", "kill")]
CASES = [
    pytest.param(change, *fault, marks=[] if (change, *fault) in IN_CI else pytest.mark.full)
    for name, change in vars(Changes).items()
    if not name.startswith("_")
    for fault in FAULTS
]


@pytest.mark.parametrize(("change", "kind", "action"), CASES)
def test_a_fault_at_each_call_of_a_change(change: Callable[[Changes], Command], kind, action, changes, snug, tmp_path):
    command, store, faults = change(changes), store_of(snug), Faults(tmp_path)
    start, before = shutil.copytree(store, tmp_path / "start"), whole_models(snug)
    _, calls = faults.during("write fail 0", lambda: snug(*command, env=faults.env))
    assert_synced_before_renamed(calls)
    after, tidy = whole_models(snug), files_in(store)
    assert before != after

    def attempt():
        shutil.rmtree(store)
        shutil.copytree(start, store)
        return snug(*command, env=faults.env, status=None)

    seen = []
    for call, done in faults.sweep(kind, action, attempt):
        assert_explained(done, action, call)
        seen.append(whole_models(snug))
        assert seen[-1] in ([after] if done.returncode == 0 else [before, after]), call
        snug(*command, status=1 if command[0] == "rm" and seen[-1] == after else 0)
        # Nothing takes room for good: at the latest, the next change of any name clears it away.
        if files_in(store) != tidy:
            snug("cp", "bystander", "passing")
            snug("rm", "passing")
        assert files_in(store) == tidy, call
    assert before in seen
    assert after in seen or kind != "write"


@pytest.mark.parametrize(
    ("kind", "action"), [FAULTS[0], *(pytest.param(*fault, marks=pytest.mark.full) for fault in FAULTS[1:])]
)
def test_a_fault_at_each_call_of_quantize(kind, action, snug, tmp_path):
    folder, faults = tmp_path / "out", Faults(tmp_path)
    folder.mkdir()
    output = folder / "model.gguf"
    command = ("quantize", write_model(tmp_path / "model.gguf", SMALL), output, "Q8_0")
    snug(*command)
    new, tidy = output.read_bytes(), files_in(folder)

    def attempt():
        output.write_bytes(b"old")
        return snug(*command, env=faults.env, status=None)

    for call, done in faults.sweep(kind, action, attempt):
        assert_explained(done, action, call)
        assert output.read_bytes() in ([new] if done.returncode == 0 else [b"old", new]), call
        snug(*command)
        assert files_in(folder) == tidy, call
