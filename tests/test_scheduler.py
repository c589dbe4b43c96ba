"""Several models under one budget, through the server. src/scheduler/policy_test.cpp simulates the policy alone."""

import contextlib
import json
import os
import random
import re
import signal
import socket
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cgroups import memory_group
from conftest import HANG_SECONDS, Snug
from processes import children, resident, status_of
from reciter import recital, write_reciter
from serving import add_model, serve, wait_until
from sizes import MIB

ONE_THREAD = ("--threads", 1)

# Some 48 MiB of weights each. Under TIGHT there is room for one whole, and the processes of two.
HEAVY = {"layers": 4, "width": 1024, "ffn": 3584, "context": 2**20}
TIGHT = ("--memory", "200M", *ONE_THREAD)

# Small weights, and 16 KiB of KV cache a token.
TALKATIVE = {"layers": 4, "width": 64, "ffn": 64, "heads": 16, "kv_heads": 16}


@pytest.fixture(scope="module")
def snug(tmp_path_factory, tiny_model):
    """With a store of models that recite, and `noise`."""
    snug = Snug(tmp_path_factory.mktemp("home"))
    shapes = {"a": HEAVY, "b": HEAVY, "x": TALKATIVE, "y": TALKATIVE, "endless": {"context": 2**17}}
    for seed, (name, shape) in enumerate(shapes.items()):
        add_model(snug, name, write_reciter(snug.home / "model.gguf", seed=seed, **shape))
    add_model(snug, "noise", tiny_model)
    return snug


def request(model, tokens, prompt="1", **fields):
    return {"model": model, "prompt": prompt, "n_predict": tokens, "temperature": 0, "return_tokens": True, **fields}


def check_recital(server, model, tokens=3):
    assert server.post("/completion", request(model, tokens))["tokens"] == recital(tokens)


def generate(server, model, status=200, keep_alive=None, **options):
    body = {"model": model, "prompt": "1", "raw": True, "stream": False, "options": {"num_predict": 2, **options}}
    return server.post("/api/generate", body | ({} if keep_alive is None else {"keep_alive": keep_alive}), status)


def tokens_of(response):
    for line in response.iter_lines():
        if line:
            frame = json.loads(line.removeprefix("data: "))
            assert "error" not in frame
            yield from [] if frame["stop"] else frame["tokens"]


@contextlib.contextmanager
def answering(server, model):
    """Keeps the model at work, and gives the tokens of its answer."""
    with server.http.stream("POST", "/completion", json=request(model, -1, stream=True)) as response:
        assert response.status_code == 200
        yield tokens_of(response)


def unanswered(server, model):
    """A client that has asked, and leaves when it is closed."""
    body = json.dumps(request(model, 1))
    client = socket.create_connection(("127.0.0.1", server.port))
    client.sendall(
        f"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return client


def loaded(server):
    return {model["name"].removesuffix(":latest"): model for model in server.get("/api/status")["models"]}


def queue(server):
    return server.get("/api/status")["queue"]


def test_one_load_serves_every_context_that_fits(snug):
    with serve(snug, *TIGHT, "--ctx", 512) as server:
        refusal = generate(server, "a", 507, num_ctx=2**20)["error"]
        assert "for a context of 1048576 tokens" in refusal and "limited by --memory" in refusal
        assert "Loading" not in server.log()

        for context in (256, 8192, 512, 16384):
            generate(server, "a", num_ctx=context)
        assert "1048576 tokens" in generate(server, "a", 507, num_ctx=2**20)["error"]
        assert server.log().count("Loading a") == 1
        assert [loaded(server)["a"][key] for key in ("context", "parallel")] == [512, 8]


@pytest.mark.measures_memory
def test_an_idle_model_shrinks_before_it_goes_and_grows_back(snug):
    with serve(snug, *TIGHT) as server:
        check_recital(server, "a")
        (first,) = children(server.pid)
        assert loaded(server)["a"]["on_disk"] == 0
        whole = resident(first)

        for name, other in ("ba", "ab", "ba"):
            check_recital(server, name)
            models, (host,) = loaded(server), server.get("/api/status")["devices"]
            assert models[name]["on_disk"] == 0 and models[other]["on_disk"] > 16 * MIB
            assert host["used"] <= host["budget"]
            assert resident(server.pid, *children(server.pid)) < 200 * MIB
        assert resident(first) < whole - 16 * MIB
        assert server.log().count("Loading") == 2 and "Shrinking a" in server.log()
        assert server.post("/api/plan", {"model": "a"})["context"] > 0.9 * models["a"]["context"]

        server.post("/api/generate", {"model": "b", "keep_alive": 0})
        wait_until(lambda: loaded(server)["a"]["on_disk"] == 0, "the weights to come back")
        assert children(server.pid) == {first}


def test_models_make_room_for_a_large_request_before_it_is_taken_in(snug):
    with serve(snug, *TIGHT) as server:
        for name in "ab":
            check_recital(server, name)
        before = sum(model["granted"] for model in loaded(server).values())
        # Blanks take a quarter of what they count for, so the server's size alone would not do this.
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            client.sendall(b"POST /api/show HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n" + b" " * (21 * MIB // 4))
            wait_until(lambda: sum(model["granted"] for model in loaded(server).values()) < before - 14 * MIB)
            check_recital(server, "a")


def test_a_model_goes_if_shrinking_is_not_enough(snug):
    with serve(snug, "--memory", "150M", *ONE_THREAD) as server:
        check_recital(server, "a")
        check_recital(server, "b")
        assert list(loaded(server)) == ["b"]
        assert "Unloading a:latest: even shrunk it takes" in server.log()


def test_a_second_model_gets_its_turn_beside_one_that_is_never_idle(snug):
    with serve(snug, "--max-loaded", 1, "--parallel", 2, *ONE_THREAD) as server, ThreadPoolExecutor(6) as pool:
        done, answers = threading.Event(), []

        def keep_asking():
            while not done.is_set():
                answers.append(check_recital(server, "x", 40))

        clients = [pool.submit(keep_asking) for _ in range(6)]
        try:
            wait_until(lambda: len(answers) > 6)
            for _ in range(2):
                check_recital(server, "y")
                assert len(children(server.pid)) <= 1
        finally:
            done.set()
        for client in clients:
            client.result()
        assert "y:latest waits its turn: only 1 may be loaded at once" in server.log()
        assert server.log().count("Loading x") <= 3


@pytest.mark.measures_memory
def test_a_model_pauses_when_the_caches_outgrow_the_memory_and_its_answer_goes_on(snug):
    with serve(snug, "--memory", "124M", "--draft-tokens", 0, *ONE_THREAD) as server, contextlib.ExitStack() as first:
        first.enter_context(answering(server, "endless"))
        with answering(server, "y") as answer:
            wait_until(lambda: "Pausing y" in server.log(), "a pause")
            first.close()
            tokens = [next(answer) for _ in range(1500)]  # their cache is more than was left beside the other
        assert tokens == recital(len(tokens))
        assert "Resuming y" in server.log() and "restarting" not in server.log()


def test_keep_alive(snug):
    with serve(snug, "--keep-alive", "1h", *ONE_THREAD) as server:
        generate(server, "x")
        generate(server, "y", keep_alive=-1)
        generate(server, "y")
        generate(server, "noise", keep_alive="200ms")
        generate(server, "endless", keep_alive=0)
        wait_until(lambda: len(children(server.pid)) == 2, "two models to go")
        assert {name: model["expires_at"] is None for name, model in loaded(server).items()} == {"x": False, "y": True}
        assert "Unloading noise:latest: its keep_alive of 0.2 s is over" in server.log()


def test_a_full_queue_refuses_and_one_who_leaves_makes_room(snug):
    with serve(snug, "--parallel", 1, "--max-queue", 2, *ONE_THREAD) as server, ThreadPoolExecutor() as pool:
        with answering(server, "endless"), unanswered(server, "endless") as leaver:
            patient = pool.submit(check_recital, server, "endless")
            wait_until(lambda: len(queue(server)) == 2)
            assert "busy with 1 at once" in queue(server)[0]["reason"]
            assert int(server.request("POST", "/completion", request("endless", 1), 503).headers["Retry-After"]) >= 1
            leaver.close()
            wait_until(lambda: len(queue(server)) == 1)
        patient.result()


def test_answers_are_the_same_when_the_worker_is_killed_under_them(snug, tmp_path):
    extras = [{}, {"grammar": 'root ::= ("ab" [c-h] "ij"){50}'}, {"logit_bias": [[300, 4.0]]}, {"n_probs": 2}]
    bodies = [request("noise", 80, temperature=1, seed=n, ignore_eos=True, **more) for n, more in enumerate(extras)]
    fault = {"SNUG_TEST_WORKER_FAULT": f"{signal.SIGKILL.value} 60 {tmp_path / 'killed'}"}
    with serve(snug, *ONE_THREAD, env=fault) as server, ThreadPoolExecutor() as pool:
        broken = list(pool.map(lambda body: server.post("/completion", body)["tokens"], bodies))
        assert "was killed; restarting" in server.log()
        assert broken == [server.post("/completion", body)["tokens"] for body in bodies]

        os.kill(*children(server.pid), signal.SIGKILL)
        wait_until(lambda: not loaded(server), "an idle model to stay away")
        assert server.post("/completion", bodies[0])["tokens"] == broken[0]


def test_a_load_ends_when_its_client_leaves_or_it_hangs_and_fails_nobody_else(snug, tmp_path):
    hung = tmp_path / "hung"
    fault = {"SNUG_TEST_WORKER_FAULT": f"{signal.SIGSTOP.value} 1 {hung}"}
    with serve(snug, "--load-timeout", "2s", *ONE_THREAD, env=fault) as server, ThreadPoolExecutor() as pool:
        with unanswered(server, "x"):
            wait_until(hung.exists)
        wait_until(lambda: not children(server.pid))
        assert "Unloading x:latest: no request waits for it" in server.log()

        hung.unlink()
        failure = pool.submit(generate, server, "x", 500)
        wait_until(hung.exists)
        check_recital(server, "y")
        assert "no progress for 2 s" in failure.result()["error"]
        check_recital(server, "x")


def test_a_refusal_names_the_servers_own_share_and_a_limit_that_will_do(snug):
    with serve(snug, "--memory", "30M") as server:
        error = generate(server, "a", 507)["error"]
        assert "limited by --memory" in error and "kept for the server itself" in error
    with serve(snug, "--memory", re.search(r"--memory (\d+M)", error)[1]) as server:
        generate(server, "a")


def test_thousands_of_inputs_in_one_request_hold_up_no_other(snug):
    with serve(snug, "--parallel", 2, *ONE_THREAD) as server, ThreadPoolExecutor() as pool:
        inputs = [str(number % 7) for number in range(3000)]
        many = pool.submit(server.post, "/api/embed", {"model": "noise", "input": inputs})
        wait_until(lambda: many.done() or loaded(server).get("noise", {}).get("running"))
        generate(server, "noise")
        assert not many.done()
        vectors = many.result()["embeddings"]
        assert vectors == (vectors[:7] * 500)[:3000] and vectors[0] != vectors[1]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_the_server(snug, ending):
    with serve(snug, "--parallel", 1, *ONE_THREAD) as server:
        check_recital(server, "x")
        with answering(server, "endless"), unanswered(server, "endless"):
            wait_until(lambda: queue(server))
            workers = children(server.pid)
            assert len(workers) == 2
            server.process.send_signal(ending)
            assert server.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
        wait_until(lambda: not any(map(status_of, workers)), "the workers' end")


@pytest.mark.full
def test_models_share_a_card_or_take_turns_on_it(snug, cards):
    flags = ("--devices", cards.first(1), "--gpu-memory", "80M", "--parallel", 1)
    with serve(snug, *flags, env=cards.env("allowance=0")) as server:
        for name, staying in (("x", {"x"}), ("y", {"x", "y"}), ("a", {"a"}), ("b", {"b"})):
            check_recital(server, name)
            card = server.get("/api/status")["devices"][1]
            assert {model["name"].removesuffix(":latest") for model in card["models"]} >= staying
            assert 0 < card["used"] <= card["budget"]
        assert "a" not in loaded(server) and "restarting" not in server.log()


@pytest.mark.full
def test_soak(snug):
    """SOAK_SECONDS sets its length."""
    seconds, models = float(os.environ.get("SOAK_SECONDS", 600)), ("a", "b", "c")
    add_model(snug, "c", write_reciter(snug.home / "model.gguf", seed=99, **HEAVY))
    with memory_group() as group:
        group.limit(245 * MIB)
        with serve(snug, "--max-queue", 28, under=group.launcher) as server, ThreadPoolExecutor(32) as pool:
            end = time.monotonic() + seconds

            def ask(client, chance):
                tokens, patience = chance.randint(1, 24), chance.choice([None] * 6 + [0.05, 0.5])
                prompt = [chance.randrange(3, 250) for _ in range(chance.choice([1, 5, 20, 150]))]
                body = request(chance.choice(models), tokens, prompt, stream=True)
                with (
                    contextlib.suppress(*[httpx.TimeoutException] if patience else []),
                    client.stream("POST", "/completion", json=body, timeout=patience or HANG_SECONDS) as response,
                ):
                    if response.status_code == 503:
                        time.sleep(int(response.headers["Retry-After"]))
                        return "refused"
                    assert response.status_code == 200, response.read()
                    if chance.random() < 0.1:
                        return "left"
                    assert list(tokens_of(response)) == recital(tokens)
                    return "answered"
                return "left"

            def keep_asking(seed):
                chance, outcomes = random.Random(seed), Counter()
                with httpx.Client(base_url=server.url, trust_env=False) as client:
                    while time.monotonic() < end:
                        outcomes[ask(client, chance)] += 1
                return outcomes

            clients = [pool.submit(keep_asking, seed) for seed in range(32)]
            chance, usage, own = random.Random(0), [], []
            while time.monotonic() < end:
                time.sleep(0.25)
                usage.append(group.usage())
                own.append(resident(server.pid, kind="RssAnon"))
                if len(usage) % 24 == 0 and (victims := sorted(children(server.pid))):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(chance.choice(victims), signal.SIGKILL)
            outcomes = [client.result() for client in clients]

            log, third = server.log(), len(usage) // 3
            total = sum(outcomes, Counter())
            events = {word: log.count(word) for word in ("Loading", "Shrinking", "Unloading", "Pausing", "restarting")}
            middle, last = (statistics.median(own[n * third : (n + 1) * third]) for n in (1, 2))
            summary = f"{dict(total)} {events}; peak {max(usage) / MIB:.0f} MiB"
            summary += f"; the server's own {middle / MIB:.1f}, then {last / MIB:.1f} MiB"
            assert all(each["answered"] for each in outcomes), summary
            assert events["restarting"] and events["Shrinking"] and group.kills() == 0, summary
            assert last < middle + 2 * MIB and max(usage[2 * third :]) < max(usage[: 2 * third]) + 16 * MIB, summary
            assert not queue(server)
    print(summary)
