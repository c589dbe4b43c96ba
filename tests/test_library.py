"""libsnug, as a C program finds and uses it."""

import re
import shutil

import pytest

from conftest import BUILD, ROOT
from parrot import write_parrot
from programs import run

EXAMPLE = ROOT / "examples" / "c"


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return write_parrot(tmp_path_factory.mktemp("models") / "pólly says.gguf")


def test_every_function(snug, parrot):
    done = run(BUILD / "tests" / "library_user", parrot, env=snug.env)
    assert (f"snug {done.stdout}", done.stderr) == (snug("--version").stdout, "")


def test_it_exports_the_headers_functions_and_nothing_else():
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / "libsnug.so").stdout.split()
    assert set(exported) == set(re.findall(r"\b(snug_\w+)\(", (ROOT / "include" / "snug.h").read_text()))


@pytest.mark.loads_library
def test_the_example_builds_with_cmake_and_pkg_config_against_a_moved_installation(snug, parrot, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    run("cmake", "-S", EXAMPLE, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    description = next(prefix.rglob("snug.pc"))
    flags = run("pkg-config", "--cflags", "--libs", description).stdout.split()
    strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
    run("cc", *strict, EXAMPLE / "chat.c", *flags, "-o", tmp_path / "chat")

    for chat in (tmp_path / "build" / "chat", tmp_path / "chat"):
        assert run(chat, parrot, "Hello", env=snug.env).stdout == "polly " * 200 + "\n"
    assert "MiB" in run(chat, parrot, "Hello", env=snug.environment({"SNUG_MEMORY": "1M"}), status=3).stderr
    shutil.rmtree(prefix / "bin")
    assert f"nor at {prefix}/bin/snug" in run(chat, parrot, "Hello", env=snug.env, status=1).stderr
