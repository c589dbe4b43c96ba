"""The Python package as pip builds it from the last commit, on a real model, and beside llama-cpp-python."""

import json
import os
import sys
import zipfile
from pathlib import Path

import pytest

from conftest import CACHE, ROOT
from programs import run

pytestmark = pytest.mark.full
USERS = ROOT / "tests" / "library_users"
PEER = CACHE / "llama-cpp-python" / "bin" / "python"
AS_LLAMA_CPP = "import runpy, snug, sys; snug.stand_in_for_llama_cpp(); del sys.argv[0]; runpy.run_path(sys.argv[0])"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("wheel")
    jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(len(os.sched_getaffinity(0)))}
    command = sys.executable, "-m", "pip", "wheel", "--no-cache-dir", f"git+{ROOT.as_uri()}", "--wheel-dir", folder
    run(*command, env=jobs | os.environ, timeout=3600)
    (made,) = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("environment") / "my venv"
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", wheel, "langchain-community==0.4.2")
    return folder / "bin" / "python"


def test_the_wheel_holds_the_program_the_library_and_the_licences(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    native = {"bin/snug", "lib/libsnug.so.0", "share/doc/snug/licences/fmt"}
    assert {"snug/py.typed", *(f"snug/native/{name}" for name in native)} <= names
    assert "-py3-none-" in wheel.name and not any(name.endswith((".h", ".service", ".pc")) for name in names)


def test_langchain(python, real_model, snug):
    print(run(python, USERS / "with_langchain.py", real_model, env=snug.env).stdout)


def test_everyday_calls_give_what_llama_cpp_python_gives(python, real_model, snug):
    if not PEER.exists():
        pytest.skip("llama-cpp-python is not installed: ./dev test slow does that")
    theirs = json.loads(run(PEER, USERS / "everyday.py", real_model).stdout)
    ours = json.loads(run(python, "-c", AS_LLAMA_CPP, USERS / "everyday.py", real_model, env=snug.env).stdout)
    their_logprobs, our_logprobs = theirs.pop("logprobs"), ours.pop("logprobs")
    assert ours == theirs
    assert our_logprobs.keys() == their_logprobs.keys()
    assert [our_logprobs[key] == their_logprobs[key] for key in ("tokens", "text_offset")] == [True, True]
    assert our_logprobs["token_logprobs"] == pytest.approx(their_logprobs["token_logprobs"], abs=0.2)
