"""Whichever reservation, read or write of the host fails, the answer is the right one or the error names the cause."""

import json

import httpx
import pytest

from cgroups import memory_group
from faults import Faults
from parrot import GREEDY
from programs import NO_CORE_FILE
from reciter import recital, write_reciter
from serving import add_model, frames_of, serve, wait_until
from sizes import MIB
from workers import CPU, forget_ceilings, processes_of, remarks, under_own_name

pytestmark = pytest.mark.measures_memory  # a sanitizer's library must be the first that is loaded

TOKENS = 70  # into a second page of the KV cache
CAUSES = {
    "memory": ("memory", "thread"),
    "heap": ("memory",),
    "read": ("Input/output error", "Too many open files"),
    "write": ("No space left",),
}


@pytest.fixture
def snug(snug):
    return under_own_name(snug)


def names_the_cause(kind: str, message: str) -> bool:
    return any(cause in message for cause in CAUSES[kind])


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize("paged", [False, full(True)], ids=["resident", "paged"])
@pytest.mark.parametrize(
    ("kind", "action"),
    [
        ("memory", "fail"),
        *(
            full(kind, action)
            for kind in CAUSES
            for action in ("fail", "fail-from")
            if (kind, action) != ("memory", "fail")
        ),
    ],
)
def test_a_fault_at_each_call_of_a_run(kind, action, paged, snug, tmp_path):
    model, faults = write_reciter(tmp_path / "model.gguf", layers=48 if paged else 2), Faults(tmp_path)
    flags = ("--ctx", 128, "--threads", 3, *CPU, *(("--memory", "60M") if paged else ()))
    assert any(part["kind"] == "disk" for part in snug.json("plan", model, *flags)["devices"]) == paged
    tokens = 2 if paged else TOKENS

    def attempt():
        forget_ceilings(snug)
        command = ("run", model, "1", "--raw", "-n", tokens, *GREEDY, "--json", *flags)
        return snug(*command, env=faults.env, status=None, under=NO_CORE_FILE)

    for call, done in faults.sweep(kind, action, attempt, step=7 if paged and kind == "read" else 1):
        lines = remarks(done.stderr)
        assert not processes_of(snug), call
        assert "crashed" not in done.stderr, f"{call}: {lines}"
        if done.returncode == 0:
            assert json.loads(done.stdout)["tokens"] == recital(tokens), call
        else:
            for_memory = kind in ("memory", "heap") and "--threads" not in lines[-1]
            assert done.returncode in ((3,) if for_memory else (1, 3)), f"{call}: {lines}"
            assert names_the_cause(kind, lines[-1]), f"{call}: {lines}"
            assert kind != "write", f"{call}: a run needs no disk"


@pytest.mark.full
def test_a_failed_reading_never_hides_a_limit(snug, tiny_model, tmp_path):
    faults = Faults(tmp_path)
    with memory_group() as group:
        group.limit(200 * MIB)

        def attempt():
            return snug("plan", tiny_model, "--json", env=faults.env, status=None, under=group.launcher)

        for call, done in faults.sweep("read", "fail", attempt):
            if done.returncode == 0:
                assert json.loads(done.stdout)["devices"][0]["budget"] < 200 * MIB, call
            else:
                assert names_the_cause("read", done.stderr), f"{call}: {done.stderr}"


@pytest.mark.parametrize("kind", ["memory", full("heap"), full("read")])
def test_a_fault_at_each_call_of_a_server_costs_at_most_that_request(kind, snug, tmp_path):
    add_model(snug, "reciter", write_reciter(tmp_path / "model.gguf", layers=2))
    faults = Faults(tmp_path)
    options = {"temperature": 0, "repeat_penalty": 1, "num_predict": TOKENS, "num_ctx": 8192}
    request = {"model": "reciter", "prompt": "1", "raw": True, "options": options}

    with serve(snug, "--threads", 3, *CPU, env=faults.env, under=NO_CORE_FILE) as server:

        def ask() -> tuple[str, str]:
            frames = frames_of(server.http.post("/api/generate", json=request).text)
            return "".join(frame.get("response", "") for frame in frames), frames[-1].get("error", "")

        def load_and_ask() -> tuple[str, str]:
            try:
                return ask()
            except httpx.TransportError:
                return "", "no memory for the connection"

        def unload() -> None:
            server.post("/api/generate", {"model": "reciter", "keep_alive": 0})
            wait_until(lambda: processes_of(snug) == [server.pid])
            forget_ceilings(snug)

        expected, error = ask()
        assert expected and not error
        unload()
        for call, (text, error) in faults.sweep(kind, "fail", load_and_ask):
            assert server.process.poll() is None, call
            assert names_the_cause(kind, error) and expected.startswith(text) if error else text == expected, (
                call,
                error,
            )
            assert ask() == (expected, ""), call
            unload()
        assert "crashed" not in server.log()
