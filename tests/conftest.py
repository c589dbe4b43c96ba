"""Fixtures for the tests that drive the built program."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from model_writer import write_model

pytest.register_assert_rewrite("pulling", "registries", "tokenizer_cases", "workers")

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("SNUG_BUILD_DIR", "build")
CACHE = ROOT / ".cache"
REAL_MODEL = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
HANG_SECONDS = 900
COMMANDS = [
    "run",
    "serve",
    "ps",
    "stop",
    "plan",
    "bench",
    "perplexity",
    "quantize",
    "tokenize",
    "machine",
    "pull",
    "push",
    "create",
    "list",
    "show",
    "cp",
    "rm",
]

# Stands in for Ollama's registry and for a running server, and never listens.
NOBODY = socket.socket()
NOBODY.bind(("127.0.0.1", 0))
HIDING_CARDS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "VK_ICD_FILENAMES": os.devnull}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption("--real-cards", action="store_true", help="use this machine's GPUs instead of lavapipe")
    parser.addoption("--skipped-to", type=Path, help="append the skipped tests, with their reasons, to this file")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "cards" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--skipped-to"):
        with path.open("a") as file:
            file.writelines(
                f"{test.nodeid}: {test.longrepr[2]}\n" for test in terminalreporter.stats.get("skipped", [])
            )


class Snug:
    """Runs the program with a home, and so a store and a cache, of its own, and none of the developer's settings.

    It uses no GPU unless it is given the variables of `Cards.env`.
    """

    def __init__(self, home: Path):
        self.path = BUILD / "snug"
        self.home = home
        personal = ("SNUG_", "OLLAMA_", "XDG_", "GGML_", "HF_TOKEN", "HF_HOME")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(personal)}
        self.env |= {"HOME": str(home), **HIDING_CARDS}
        self.env["SNUG_REGISTRY"] = f"http://127.0.0.1:{NOBODY.getsockname()[1]}"
        self.env["OLLAMA_HOST"] = f"127.0.0.1:{NOBODY.getsockname()[1]}"

    def drop_proxies(self) -> None:
        """For a test whose Hub or registry is on loopback."""
        self.env = {name: value for name, value in self.env.items() if not name.lower().endswith("_proxy")}

    def environment(self, changes: Mapping[str, object] | None = None) -> dict[str, str]:
        """None removes a variable."""
        return {name: str(value) for name, value in (self.env | dict(changes or {})).items() if value is not None}

    def __call__(
        self,
        *args: object,
        stdin: str | bytes = "",
        env: Mapping[str, object] | None = None,
        status: int | None = 0,
        under: Sequence[object] = (),
    ) -> subprocess.CompletedProcess[str]:
        """Fails the test on any exit status but `status`; None allows all. `under` is a command to run it through."""
        done = subprocess.run(
            [str(word) for word in (*under, self.path, *args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env=self.environment(env),
            capture_output=True,
            timeout=HANG_SECONDS,
        )
        # Decoded here, because text mode would turn \r into \n.
        out, err = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert status in (None, done.returncode), f"{done.args} exited with {done.returncode}:\n{err}"
        return subprocess.CompletedProcess(done.args, done.returncode, out, err)

    def json(self, *args: object, **options):
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture
def snug(tmp_path_factory) -> Snug:
    return Snug(tmp_path_factory.mktemp("home"))


class Cards:
    """Two devices on lavapipe, or this machine's real cards."""

    def __init__(self, home: Path, real: bool):
        self.real = real
        self.ids = [card["id"] for card in Snug(home).json("machine", env=self.env())["gpus"]]

    def env(self, faults: str = "") -> dict[str, str | None]:
        """The variables that show them to snug. `faults` are as in docs/gpu.md. Their speeds are not measured."""
        env = {name: os.environ.get(name) for name in HIDING_CARDS}
        if not self.real:
            env = dict(HIDING_CARDS) | {
                "VK_ICD_FILENAMES": os.pathsep.join(map(str, Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))),
                "GGML_VK_VISIBLE_DEVICES": "0,0",
                "MESA_SHADER_CACHE_DIR": os.environ.get("MESA_SHADER_CACHE_DIR", str(CACHE)),
            }
        return env | {"SNUG_TEST_GPU_FAULT": f"bandwidth=1000GB;{faults}"}

    def first(self, count: int) -> str:
        """A value for --devices."""
        if len(self.ids) < count:
            pytest.skip(f"it needs {count} cards, and there are {len(self.ids)}")
        return ",".join(self.ids[:count])


@pytest.fixture(scope="session")
def cards(request, tmp_path_factory) -> Cards:
    found = Cards(tmp_path_factory.mktemp("home"), request.config.getoption("--real-cards"))
    assert found.ids or not found.real, "--real-cards was given, and snug finds no card"
    if not found.ids:
        pytest.skip("no device: it needs a build with ggml's Vulkan backend, and lavapipe")
    return found


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory) -> Path:
    """A two-layer llama with a chat template and a context of 4096. It answers with noise."""
    return write_model(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.fixture(scope="session")
def pulled():
    """Gives the GGUF file that `snug pull NAME` makes. It is kept in .cache until the code that made it changes."""
    sources = sorted(path for part in ("store", "gguf") for path in (ROOT / "src" / part).rglob("*") if path.is_file())
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    def pull(name: str) -> Path:
        home = CACHE / "pulled" / name.replace("/", "-").replace(":", "-")
        stamp = home / "version"
        if not stamp.exists() or stamp.read_text() != version:
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            Snug(home)("pull", name)
            stamp.write_text(version)
        return max(home.rglob("sha256-*"), key=lambda blob: blob.stat().st_size)

    return pull


@pytest.fixture(scope="session")
def real_model(pulled) -> Path:
    return pulled(REAL_MODEL)


@pytest.fixture(scope="session")
def hub_files():
    """Gives a folder with those files of a Hugging Face repository that match the patterns, kept in .cache."""
    from huggingface_hub import hf_hub_download, list_repo_files

    def download(repository: str, *patterns: str) -> Path:
        """Not a snapshot, since some mirrors list a branch and no revision."""
        names = [name for name in list_repo_files(repository) if any(fnmatch(name, each) for each in patterns)]
        paths = [hf_hub_download(repository, name, cache_dir=CACHE / "huggingface") for name in names]
        return Path(paths[0].removesuffix(names[0]))

    return download
