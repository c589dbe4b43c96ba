"""After any one failure the whole answer arrives, one line says what happened, and nothing is left behind."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from cgroups import memory_group
from dense_cases import GEMMA3
from hybrid_cases import QWEN3_NEXT
from model_writer import Model, write_model
from parrot import GREEDY, write_parrot
from programs import NO_CORE_FILE
from reciter import WORDS, recital, write_reciter
from sizes import MIB
from workers import CPU, Answering, ceilings, forget_ceilings, processes_of, question, remarks, under_own_name


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("models") / "reciter.gguf", layers=6)


@pytest.fixture
def snug(snug):
    return under_own_name(snug)


def ask(snug, model, *flags, env, tokens=4, prompt="1", context=512, status=0):
    command = ("run", model, prompt, "--raw", "-n", tokens, "--ctx", context, *GREEDY, "--json", *flags)
    done = snug(*command, env=env, status=status, under=NO_CORE_FILE)
    assert not processes_of(snug)
    return done


def recite(snug, model, *flags, env, tokens=4, **options):
    """Checks the answer, and returns the lines on stderr."""
    done = ask(snug, model, *flags, env=env, tokens=tokens, **options)
    assert json.loads(done.stdout)["tokens"] == recital(tokens), done.stderr
    return remarks(done.stderr)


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


@pytest.mark.parametrize("model", [QWEN3_NEXT, GEMMA3], ids=["states", "windows"])
def test_what_cannot_be_rolled_back_is_computed_again_after_a_kill(model, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", model)
    command = ("run", path, "1" * 200, "--raw", "-n", 100, "--ctx", 512, "--seed", 1, *CPU)
    expected = snug.json(*command, "--draft-tokens", 0)["tokens"]
    assert len(expected) == 100
    done = snug(*command, "--json", env=kill_at(70, tmp_path / "once"))
    assert done.stderr.count("was killed; restarting") == 1
    assert json.loads(done.stdout)["tokens"] == expected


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
    lines = remarks(ask(snug, reciter, *CPU, env={"SNUG_TEST_WORKER_FAULT": f"{ending.value} 1"}, status=1).stderr)
    assert len(lines) == 4
    assert all("crashed" in line and "memory" not in line for line in lines)
    assert not ceilings(snug)


@pytest.mark.measures_memory
@pytest.mark.parametrize("wait", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_neighbour_that_gets_the_worker_killed_costs_speed_for_a_minute(wait, snug, tmp_path):
    model = write_model(
        tmp_path / "model.gguf", Model(weight_type="Q8_0", vocabulary=20000, experts=96, experts_used=12)
    )  # 80 MiB, and so many experts a token that a ceiling clearly slows it
    command = (*question(model, 2000 if wait else 800), "--ctx", 2048, *CPU)
    expected = snug(*command).stdout
    with memory_group() as group:
        group.limit(200 * MIB)
        with Answering(snug, *command, under=group.launcher) as run:
            os.kill(run.worker(), signal.SIGSTOP)  # so that it cannot give way
            run.process.send_signal(signal.SIGSTOP)  # so that no new worker meets the same neighbour
            subprocess.run([*group.launcher, sys.executable, "-Sc", f"b'x' * {150 * MIB}"], check=True)
            run.process.send_signal(signal.SIGCONT)
            assert group.kills() == 1
            if wait:
                run.read_until(lambda: ceilings(snug) and len(processes_of(snug)) == 2)
                slowed = run.worker()
                time.sleep(63)
                run.read_until(lambda: set(processes_of(snug)) - {run.process.pid, slowed})
            status, answer, messages = run.finish()
        assert (status, answer) == (0, expected)
        assert len(remarks(messages)) == messages.count("was killed for lack of memory; restarting with less") == 1
        plan = ("plan", model, "--ctx", 2048, *CPU)
        assert ("a recent failure" in snug(*plan, under=group.launcher).stdout) != wait
    assert "a recent failure" not in snug(*plan).stdout


def test_a_draft_model_outlasts_a_kill(reciter, snug, tmp_path):
    draft = write_reciter(tmp_path / "draft.gguf", layers=1)
    assert len(recite(snug, reciter, *CPU, "--draft", draft, env=kill_at(30, tmp_path / "once"), tokens=60)) == 1


def test_a_draft_must_have_the_models_tokens_but_for_a_few_at_the_end(reciter, snug, tmp_path):
    padded = write_model(tmp_path / "padded.gguf", Model(layers=1, vocabulary=352))
    assert recite(snug, reciter, *CPU, "--draft", padded, env={}, tokens=20) == []
    longer = write_model(tmp_path / "longer.gguf", Model(layers=1, vocabulary=1000))
    assert "the model has 333, and the draft 1000" in ask(snug, reciter, "--draft", longer, env={}, status=2).stderr
    other = write_parrot(tmp_path / "other.gguf")
    assert "other.gguf cannot draft" in snug("plan", reciter, "--draft", other, status=2).stderr


class OnCards:
    """Runs the reciter on cards that report 64 MiB, under faults, and keeps the log of what they were asked."""

    def __init__(self, snug, model, cards, log):
        self.snug, self.model, self.cards, self.log = snug, model, cards, log

    def settings(self, faults, count):
        self.log.unlink(missing_ok=True)
        env = self.cards.env(f"free=64M,allowance=0,log={self.log};{faults}")
        return ("--devices", self.cards.first(count)), env

    def recite(self, faults="", *flags, count=1, env=None, **options):
        """Lavapipe takes seconds over a shader for each size of a batch under nine tokens, so those are avoided."""
        devices, faulty = self.settings(faults, count)
        flags = (*devices, *flags, "--draft-tokens", 0)
        return recite(self.snug, self.model, *flags, env=faulty | (env or {}), prompt="1" * 14, **options)

    def plan(self, count=1, *flags):
        """Each card's part."""
        devices, env = self.settings("", count)
        parts = self.snug.json("plan", self.model, "--ctx", 512, *devices, *flags, env=env)["devices"]
        return [part for part in parts if part["kind"] == "gpu"]

    def logged(self, kind, card=None):
        """The numbers of each such event."""
        events = (line.split() for line in self.log.read_text().splitlines())
        return [[*map(int, rest)] for name, what, *rest in events if what == kind and card in (None, name)]

    def held(self, card=None):
        """What was allocated and never freed."""
        return sum(size for (size,) in self.logged("allocate", card)) - sum(
            size for (size,) in self.logged("free", card)
        )


@pytest.fixture
def on_cards(snug, cards, tmp_path):
    return OnCards(snug, write_reciter(tmp_path / "shallow.gguf", layers=2), cards, tmp_path / "log")


@pytest.fixture
def on_two(snug, reciter, cards, tmp_path):
    return OnCards(snug, reciter, cards, tmp_path / "log")


@pytest.mark.parametrize(
    ("fault", "words"), [("abort-run", "out of memory"), ("lose-run", "DeviceLost"), ("exit-run", "was lost")]
)
def test_a_card_that_fails_in_mid_answer_gets_less(fault, words, on_cards, tmp_path):
    (before,) = on_cards.plan()
    (line,) = on_cards.recite(f"{fault}=3,once={tmp_path / 'once'}")
    assert words in line
    assert "restarting with at most" in line
    assert [tokens for _, _, tokens in on_cards.logged("run")] == [16, 1, 1, 16 + 2, 1]
    assert on_cards.plan()[0]["total"] < before["total"] * 7 / 8


def test_a_card_that_always_fails_is_left_out(on_cards):
    lines = on_cards.recite("lose-run=1")
    assert 1 < len(lines) <= 3
    assert on_cards.plan() == []


def test_min_speed_does_not_refuse_the_plan_that_finishes_the_answer(on_cards, snug, tmp_path):
    """Without the card, this model must be paged."""
    on_cards.model = write_reciter(tmp_path / "deep.gguf", layers=48)
    flags = ("--memory", "56M", "--min-speed", 10**6)
    snug("plan", on_cards.model, "--ctx", 64, *CPU, *flags, status=3)
    assert "restarting without" in on_cards.recite("refuse-from=1", *flags, context=64)[-1]


def test_a_crash_on_a_card_is_a_crash(on_cards, snug, reciter):
    devices, env = on_cards.settings("crash-run=1", 1)
    lines = remarks(ask(snug, reciter, *devices, env=env, prompt="1" * 14, status=1).stderr)
    assert len(lines) == 4
    assert all("crashed" in line for line in lines)
    assert not ceilings(snug)


@pytest.mark.parametrize(("step", "words"), [(1, "no GPU is used"), (2, "is not used")])
def test_a_probe_that_aborts_costs_its_cards_and_one_warning(step, words, snug, reciter, cards):
    env = cards.env() | {"SNUG_TEST_GPU_FAULT": f"bandwidth=1000GB;device={cards.ids[0]},abort-probe={step}"}
    (line,) = recite(snug, reciter, env=env, prompt="1" * 14)
    assert words in line


SPLIT = ("--gpu-memory", "3M")  # neither card holds all


def test_two_cards_that_refuse_large_buffers_keep_every_layer(on_two):
    assert on_two.recite("largest=400K", *SPLIT, count=2, context=32) == []
    first, second = on_two.cards.ids[:2]
    assert on_two.logged("refuse", first)
    assert on_two.logged("refuse", second)
    assert {stage for start, end, _ in on_two.logged("run") for stage in range(start, end)} >= set(range(1, 7))


@pytest.mark.parametrize(("short_by", "tokens"), [(1, 4), pytest.param(0, 270, marks=pytest.mark.full)])
def test_two_cards_that_grant_less_than_they_report_are_remembered(short_by, tokens, on_two, snug):
    """They refuse the last buffer of the load, or the KV cache when it grows past 256 tokens."""
    on_two.recite("", *SPLIT, count=2)
    ids = on_two.cards.ids[:2]
    faults = ";".join(f"device={card},grant={on_two.held(card) - short_by}" for card in ids)
    lines = on_two.recite(faults, *SPLIT, count=2, tokens=tokens)
    refusers = sorted(re.findall(r"(\w+) refused .*; restarting with at most", "\n".join(lines)))
    assert len(lines) == len(refusers)
    assert refusers == ids if short_by else refusers in (ids[:1], ids[1:], ids)

    assert on_two.recite(faults, *SPLIT, count=2, tokens=tokens) == []
    assert all(on_two.logged("run", card) for card in ids)
    limited = [part["name"] for part in on_two.plan(2, *SPLIT) if part["limited_by"] == "a recent failure of this card"]
    assert len(limited) == len(refusers)
    forget_ceilings(snug)
    assert {part["limited_by"] for part in on_two.plan(2, *SPLIT)} == {"--gpu-memory"}


def test_a_load_that_fails_gives_every_buffer_back(on_cards):
    """No worker gets to the end of its load on the card, so all that was allocated there belongs to failed ones."""
    assert on_cards.recite("refuse-from=4")
    assert on_cards.logged("allocate")
    assert on_cards.held() == 0


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "layers", "count", "tokens"),
    [("refuse", 2, 1, 4), ("abort-allocation", 2, 1, 4), ("refuse-from", 6, 2, 2), ("refuse-from", 1, 1, 250)],
)
def test_a_failure_of_each_allocation(fault, layers, count, tokens, on_cards, snug, tmp_path):
    """The longest answer makes the KV cache grow."""
    on_cards.model = write_reciter(tmp_path / "swept.gguf", layers=layers)

    def attempt(n, marker):
        return on_cards.recite(f"{fault}={n},once={marker}", *SPLIT * (count - 1), count=count, tokens=tokens)

    outcomes = list(sweep(snug, tmp_path, attempt))
    assert len(outcomes) >= 7
    assert all(len(lines) <= 1 and all("restarting" in line for line in lines) for lines in outcomes), outcomes
    assert any(outcomes)
    assert all(outcomes) == (fault != "refuse")  # smaller pieces get round a single refusal of weights


@pytest.mark.full
def test_a_kill_at_each_stage_on_a_card(on_cards, snug, tmp_path):
    outcomes = list(sweep(snug, tmp_path, lambda n, marker: on_cards.recite(env=kill_at(n, marker))))
    assert len(outcomes) >= 9
    assert all(len(lines) == 1 and "was killed; restarting" in lines[0] for lines in outcomes), outcomes
