"""After any one failure the whole answer arrives, one line says what happened, and nothing is left behind."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cgroups import memory_group
from model_writer import Model, write_model
from parrot import GREEDY, write_parrot
from reciter import WORDS, recital, write_reciter
from test_worker import Answering, question

MIB = 2**20
NO_CORE_FILE = ["sh", "-c", 'ulimit -c 0 && exec "$@"', "sh"]
CPU = ("--devices", "cpu")


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("models") / "reciter.gguf", Model(layers=6))


@pytest.fixture
def snug(snug):
    """Runs under a name of its own, which its other processes inherit."""
    link = snug.home / "snug"
    link.symlink_to(snug.path)
    snug.path = link
    return snug


def processes_of(snug):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if command.read_bytes().startswith(bytes(snug.path) + b"\0"):
                found.append(int(command.parent.name))
    return found


def ceilings(snug):
    return list((snug.home / ".cache/snug").glob("ceiling-*"))


def forget_ceilings(snug):
    for record in ceilings(snug):
        record.unlink()


def ask(snug, model, *flags, env, tokens=4, prompt="1", status=0):
    command = ("run", model, prompt, "--raw", "-n", tokens, "--ctx", 512, *GREEDY, "--json", *flags)
    done = snug(*command, env=env, status=status, under=NO_CORE_FILE)
    assert not processes_of(snug)
    return done


def recite(snug, model, *flags, env, tokens=4, prompt="1"):
    """Checks the answer, and returns the lines on stderr."""
    done = ask(snug, model, *flags, env=env, tokens=tokens, prompt=prompt)
    assert json.loads(done.stdout)["tokens"] == recital(tokens), done.stderr
    return done.stderr.splitlines()


def sweep(snug, tmp_path, attempt):
    """Gives the lines of `attempt(n, marker)` for n = 1, 2, 3..., until its fault no longer comes about."""
    for n in itertools.count(1):
        forget_ceilings(snug)
        marker = tmp_path / f"fault-{n}"
        lines = attempt(n, marker)
        if not marker.exists():
            assert lines == []
            return
        yield lines


def kill_at(report, marker=""):
    return {"SNUG_TEST_WORKER_FAULT": f"{signal.SIGKILL.value} {report} {marker}"}


def test_a_kill_at_each_stage_on_the_cpu(reciter, snug, tmp_path):
    def attempt(n, marker):
        return recite(snug, reciter, *CPU, env=kill_at(n, marker), prompt="1" * 100)

    outcomes = list(sweep(snug, tmp_path, attempt))
    assert len(outcomes) >= 8
    assert all(len(lines) == 1 and "was killed; restarting" in lines[0] for lines in outcomes), outcomes


def test_a_kill_among_the_tokens_of_one_pass(reciter, snug, tmp_path):
    """The second time through its words, the text so far drafts them."""
    for report in range(2 * WORDS, 2 * WORDS + 3):
        assert len(recite(snug, reciter, *CPU, env=kill_at(report, tmp_path / str(report)), tokens=3 * WORDS)) == 1


def test_one_kill_from_outside_lowers_no_ceiling_and_more_do(reciter, snug):
    lines = recite(snug, reciter, *CPU, env=kill_at(100), tokens=120)
    assert len(lines) == 1
    assert not ceilings(snug)
    lines = recite(snug, reciter, *CPU, "--min-speed", 5, env=kill_at(100), tokens=300)
    assert ["less memory" in line for line in lines] == [False, True, True]
    assert len(ceilings(snug)) == 1
    assert recite(snug, reciter, *CPU, env={}) == []


def test_kills_without_end_are_a_refusal(reciter, snug):
    assert "giving up after 3 restarts" in ask(snug, reciter, *CPU, env=kill_at(1), status=3).stderr


@pytest.mark.parametrize("ending", [signal.SIGILL, signal.SIGABRT])
def test_a_crash_is_a_crash(ending, reciter, snug):
    lines = ask(snug, reciter, *CPU, env={"SNUG_TEST_WORKER_FAULT": f"{ending.value} 1"}, status=1).stderr.splitlines()
    assert len(lines) == 4
    assert all("crashed" in line and "memory" not in line for line in lines)
    assert not ceilings(snug)


@pytest.mark.measures_memory
@pytest.mark.parametrize("wait", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_neighbour_that_gets_the_worker_killed_costs_speed_for_a_minute(wait, snug, tmp_path):
    model = write_model(
        tmp_path / "model.gguf", Model(weight_type="Q8_0", vocabulary=20000, experts=96, experts_used=1)
    )  # 80 MiB
    command = (*question(model, 2000 if wait else 800), "--ctx", 2048, *CPU)
    expected = snug(*command).stdout
    with memory_group() as group:
        group.limit(200 * MIB)
        with Answering(snug, *command, under=group.launcher) as run:
            os.kill(run.worker(), signal.SIGSTOP)  # so that it cannot give way
            subprocess.run([*group.launcher, sys.executable, "-Sc", f"b'x' * {150 * MIB}"], check=True)
            assert group.kills() == 1
            if wait:
                run.read_until(lambda: ceilings(snug) and len(processes_of(snug)) == 2)
                slowed = run.worker()
                time.sleep(63)
                run.read_until(lambda: set(processes_of(snug)) - {run.process.pid, slowed})
            status, answer, messages = run.finish()
        assert (status, answer) == (0, expected)
        assert messages.count("\n") == messages.count("was killed for lack of memory; restarting with less") == 1
        plan = ("plan", model, "--ctx", 2048, *CPU)
        assert ("a recent failure" in snug(*plan, under=group.launcher).stdout) != wait
    assert "a recent failure" not in snug(*plan).stdout


def test_a_draft_model_outlasts_a_kill(reciter, snug, tmp_path):
    draft = write_reciter(tmp_path / "draft.gguf", Model(layers=1))
    assert len(recite(snug, reciter, *CPU, "--draft", draft, env=kill_at(30, tmp_path / "once"), tokens=60)) == 1


def test_a_draft_must_have_the_models_tokens_but_for_a_few_at_the_end(reciter, snug, tmp_path):
    padded = write_model(tmp_path / "padded.gguf", Model(layers=1, vocabulary=352))
    assert recite(snug, reciter, *CPU, "--draft", padded, env={}, tokens=20) == []
    longer = write_model(tmp_path / "longer.gguf", Model(layers=1, vocabulary=1000))
    assert "the model has 333, and the draft 1000" in ask(snug, reciter, "--draft", longer, env={}, status=2).stderr
    other = write_parrot(tmp_path / "other.gguf")
    assert "other.gguf cannot draft" in snug("plan", reciter, "--draft", other, status=2).stderr
