"""A model that does not fit runs from disk with the same logits, and gives way to whoever else needs the memory."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cgroups import evict, memory_group
from conftest import HANG_SECONDS
from memory_cases import CONTEXT, command_for
from model_writer import LLAMA_70B, Model, write_model
from sizes import GIB, MIB

pytestmark = pytest.mark.measures_memory

EXPERTS = Model(
    weight_type="Q8_0", layers=4, width=512, ffn=1024, heads=8, kv_heads=2, experts=16, experts_used=2, vocabulary=8000
)
# Takes 5 MB every tenth of a second, says when it has enough, and holds it until its input ends.
NEIGHBOUR = """
import sys, time
held = []
while len(held) * 5_000_000 < int(sys.argv[1]):
    held.append(b"x" * 5_000_000)
    time.sleep(0.1)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "experts.gguf", EXPERTS)


@pytest.fixture(params=["real_model", "experts"])
def model(request):
    return request.getfixturevalue(request.param)


def wait_until(condition):
    """Its pause sets the pace of a run that steps in the condition."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class PacedRun:
    """Computes one position's logits after the other, as fast as they are read."""

    def __init__(self, model, launcher=()):
        evict(model)
        self.process = subprocess.Popen([*launcher, *command_for(model, range(160))], stdout=subprocess.PIPE)
        self.digest = hashlib.sha256()
        self.step()

    def step(self):
        self.digest.update(self.process.stdout.read(8000))

    def resident(self):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) * 1024

    def finish(self):
        with self.process:
            self.digest.update(self.process.stdout.read())
        assert self.process.returncode == 0
        return self.digest.hexdigest()


def smallest_cap(snug, model):
    def plans_under(cap):
        with memory_group() as group:
            group.limit(cap)
            return (
                snug("plan", model, "--ctx", CONTEXT, "--min-speed", 0, under=group.launcher, status=None).returncode
                == 0
            )

    return next(cap for cap in range(32 * MIB, GIB, 4 * MIB) if plans_under(cap))


def test_any_cap_gives_the_same_logits(model, snug):
    command = command_for(model, [0, 1, 2, 70, 71, 72, 73])
    expected = subprocess.check_output(command)
    least, size = smallest_cap(snug, model), model.stat().st_size
    assert least < 96 * MIB < size
    for cap in range(least, least + size + 1, size // 6):
        with memory_group() as group:
            group.limit(cap)
            evict(model)
            assert subprocess.check_output([*group.launcher, *command], timeout=HANG_SECONDS) == expected, cap
            assert group.kills() == 0


def test_a_growing_neighbour_gets_half_the_cap_and_the_memory_comes_back(model):
    expected = PacedRun(model).finish()
    cap = model.stat().st_size + 96 * MIB
    with memory_group() as group:
        group.limit(cap)
        run = PacedRun(model, group.launcher)
        before = run.resident()
        assert before > cap / 2
        command = [*group.launcher, sys.executable, "-S", "-c", NEIGHBOUR, str(cap // 2)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
            os.set_blocking(neighbour.stdout.fileno(), False)
            wait_until(lambda: run.step() or neighbour.stdout.read() is not None)
            assert run.resident() < cap / 2
        wait_until(lambda: run.step() or run.resident() > 0.9 * before)
        assert run.finish() == expected
        assert (neighbour.returncode, group.kills()) == (0, 0)


def test_it_follows_a_limit_that_drops(real_model):
    expected = PacedRun(real_model).finish()

    def lowered_to(cap):
        run.step()
        with contextlib.suppress(OSError):  # cgroup v1 refuses a limit under what is in use
            group.limit(cap)
            return True

    with memory_group() as group:
        group.limit(256 * MIB)
        run = PacedRun(real_model, group.launcher)
        for cap in range(252 * MIB, 96 * MIB, -4 * MIB):
            wait_until(lambda cap=cap: group.usage() + 8 * MIB < cap and lowered_to(cap))
        assert run.finish() == expected
        assert group.kills() == 0


def test_the_real_model_gives_the_same_answer_in_less_memory_than_its_file(real_model, snug):
    question = "run", real_model, "Name three rivers.", "--seed", 3, "-n", 24, "--ctx", CONTEXT
    expected = snug.json(*question)["tokens"]
    with memory_group() as group:
        group.limit(112 * MIB)
        evict(real_model)
        assert snug.json(*question, under=group.launcher)["tokens"] == expected
        assert group.kills() == 0


def test_a_profile_tells_waiting_for_the_disk_apart(experts, snug):
    def operations(*flags):
        result = snug.json("bench", experts, "--prompt", 0, "--gen", 8, "--repeat", 1, "--profile", *flags)
        return {row["operation"] for row in result["profile"]["gen"]}

    assert operations("--memory", "96M") ^ operations() == {"waiting for the disk"}


def test_a_huge_input_under_a_cap_is_refused_and_not_killed(real_model, snug):
    with memory_group() as group:
        group.limit(80 * MIB)
        done = snug("run", real_model, stdin="many words " * 1_400_000, under=group.launcher, status=3)
        assert "the input is longer than" in done.stderr
        assert group.kills() == 0


def overwrite_the_end(path):
    with path.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (overwrite_the_end, "was changed"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "was changed|cut short"),
        (Path.unlink, "was removed"),
    ],
    ids=["changed", "cut", "removed"],
)
def test_harm_to_the_file_in_mid_answer_is_a_clear_error(harm, cause, experts, snug, tmp_path):
    path = Path(shutil.copy(experts, tmp_path / "my model.gguf"))
    question = ["run", path, "Once", "--raw", "--seed", "1", "--ctx", "4096", "--memory", "96M"]
    with subprocess.Popen(
        [snug.path, *question],
        env=snug.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as run:
        start = run.stdout.read(1)
        harm(path)
        rest, errors = run.communicate(timeout=HANG_SECONDS)
    assert run.returncode == 1
    assert re.search(f"my model.gguf.* ({cause})", errors.decode()), errors
    sound = snug(*[experts if word == path else word for word in question[:-2]], "-n", len(start + rest)).stdout
    assert sound.encode().startswith((start + rest).rstrip())


@pytest.mark.full
def test_70b_gives_tokens_under_2_gib(snug, tmp_path):
    path = write_model(tmp_path / "70b.gguf", LLAMA_70B, sparse=True)
    with memory_group() as group:
        group.limit(2 * GIB)
        answer = snug.json("run", path, "Hi", "--raw", "-n", 2, "--min-speed", 0, under=group.launcher)
        assert (len(answer["tokens"]), group.kills()) == (2, 0)
