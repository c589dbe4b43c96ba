"""The worker process: its death costs no token, and it does not outlive its parent."""

import dataclasses
import os
import signal
from pathlib import Path

import pytest

from cgroups import memory_group
from conftest import HANG_SECONDS
from model_writer import Model, write_model
from processes import is_running
from programs import NO_CORE_FILE
from serving import wait_until
from sizes import MIB
from workers import Answering, question

WIDE_CACHE = Model(weight_type="Q8_0", vocabulary=20000, layers=4, heads=64, kv_heads=64, width=64, ffn=64)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its vocabulary is large enough that these answers do not happen on the end token."""
    return write_model(tmp_path_factory.mktemp("models") / "model.gguf", Model(weight_type="Q8_0", vocabulary=20000))


@pytest.mark.parametrize(("ending", "words"), [(signal.SIGKILL, "was killed"), (signal.SIGABRT, "crashed")])
def test_the_same_answer_goes_on_after_the_workers_death(ending, words, model, snug):
    expected = snug(*question(model)).stdout
    with Answering(snug, *question(model), under=NO_CORE_FILE) as run:
        os.kill(run.worker(), ending)
        status, answer, messages = run.finish()
    assert (status, answer) == (0, expected)
    assert messages.count(words) == messages.count("restarting") == 1


def test_ctrl_c_passes_the_worker_by_and_the_oom_killer_takes_it_first(model, snug):
    with Answering(snug, *question(model)) as run:
        assert int(Path(f"/proc/{run.worker()}/oom_score_adj").read_text()) == 1000
        os.kill(run.worker(), signal.SIGINT)
        status, _, messages = run.finish()
    assert status == 0
    assert "restarting" not in messages


def test_even_a_stuck_worker_dies_with_its_parent(model, snug):
    with Answering(snug, *question(model)) as run:
        worker = run.worker()
        os.kill(worker, signal.SIGSTOP)  # so that it cannot notice the socket's end
        run.process.kill()
        wait_until(lambda: not is_running(worker), seconds=HANG_SECONDS)


def test_a_model_that_is_gone_at_the_restart_is_named(model, snug, tmp_path):
    link = tmp_path / "short-lived.gguf"
    link.hardlink_to(model)
    with Answering(snug, *question(link)) as run:
        link.unlink()
        os.kill(run.worker(), signal.SIGKILL)
        status, _, messages = run.finish()
    assert status == 1
    assert "short-lived.gguf" in messages


def test_another_model_under_the_same_name_does_not_finish_the_answer(snug, tmp_path):
    shape = Model(weight_type="Q8_0", vocabulary=20000)
    model = write_model(tmp_path / "model.gguf", shape)
    other = write_model(tmp_path / "other.gguf", dataclasses.replace(shape, seed=1))
    os.utime(other, ns=(0, model.stat().st_mtime_ns))
    expected = snug(*question(model)).stdout
    with Answering(snug, *question(model)) as run:
        other.rename(model)
        os.kill(run.worker(), signal.SIGKILL)
        status, answer, messages = run.finish()
    assert status == 1
    assert "model.gguf was changed or replaced" in messages
    assert expected.startswith(answer.rstrip("\n\ufffd"))


@pytest.mark.measures_memory
def test_room_lost_in_mid_answer_ends_in_a_refusal_and_no_kill(snug, tmp_path):
    model = write_model(tmp_path / "wide.gguf", WIDE_CACHE)  # 64 KiB of KV cache a token
    with memory_group() as group, Answering(snug, *question(model, 2000), "--ctx", 2048, under=group.launcher) as run:
        group.limit(64 * MIB)
        status, _, messages = run.finish()
        assert group.kills() == 0
    assert status == 3, messages
    assert group.folder.name in messages


@pytest.mark.measures_memory
def test_a_context_that_nobody_asked_for_is_shortened_to_finish_the_answer(snug, tmp_path):
    model = write_model(tmp_path / "wide.gguf", WIDE_CACHE)  # 256 MiB of KV cache when full
    expected = snug(*question(model)).stdout
    with memory_group() as group, Answering(snug, *question(model), under=group.launcher) as run:
        group.limit(128 * MIB)
        os.kill(run.worker(), signal.SIGKILL)
        status, answer, messages = run.finish()
    assert (status, answer) == (0, expected), messages
    assert messages.count("restarting") == messages.count("the context is shortened from 4096 to") == 1


@pytest.mark.measures_memory
def test_a_restart_says_that_it_has_no_room_for_the_draft_model(model, snug, tmp_path):
    large = Model(weight_type="Q8_0", vocabulary=20000, layers=1, ffn=1 << 17)  # 102 MiB
    flags = "--ctx", 1024, "--draft", write_model(tmp_path / "draft.gguf", large, sparse=True)
    with memory_group() as group, Answering(snug, *question(model), *flags, under=group.launcher) as run:
        worker = run.worker()
        run.process.send_signal(signal.SIGSTOP)  # so that no new worker comes before the limit
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: group.usage() < 32 * MIB, seconds=HANG_SECONDS)
        group.limit(96 * MIB)
        run.process.send_signal(signal.SIGCONT)
        status, _, messages = run.finish()
    assert status == 0, messages
    assert messages.partition("restarting")[2].count("the draft model is left out") == 1


@pytest.mark.parametrize("argument", ["--internal-worker", "--internal-probe", "--internal-library"])
def test_snugs_other_processes_cannot_be_started_by_hand(argument, snug):
    assert "only snug itself" in snug(argument, status=2).stderr
