"""`snug ps`, `snug stop`, and `snug run` through a running server."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from conftest import Snug
from scripted import write_scripted
from serving import add_model, frozen_worker, serve, wait_until
from terminal import Terminal

MODELFILE = "SYSTEM Be brief.\nMESSAGE user a\nMESSAGE assistant b\nPARAMETER top_k 7\nPARAMETER num_predict 6"


@pytest.fixture(scope="module")
def owner(tmp_path_factory, tiny_model):
    """Has the server's store."""
    owner = Snug(tmp_path_factory.mktemp("home"))
    add_model(owner, "tiny", tiny_model, MODELFILE)
    return owner


@pytest.fixture(scope="module")
def server(owner):
    with serve(owner, "--api-key", "secret", "--threads", 1) as server:
        server.http.headers["x-api-key"] = "secret"
        yield server


@pytest.fixture
def client(snug, server):
    """Has an empty store, and a proxy that must not be used."""
    snug.env |= {"OLLAMA_HOST": server.url, "SNUG_API_KEY": "secret", "http_proxy": snug.env["SNUG_REGISTRY"]}
    return snug


@pytest.mark.parametrize("flags", [[], ["--raw"], ["--system", "Be long.", "--temp", 1.5, "-n", 9, "--stop", "e"]])
def test_the_answer_is_the_same_as_without_a_server(owner, client, flags):
    words = ("run", "tiny", "Hello <|im_end|>", "--seed", 5, *flags)
    alone = owner.json(*words)
    assert client.json(*words) == alone and alone["tokens"]
    assert client(*words).stdout == alone["text"] + "\n"


def test_errors_and_remarks_come_through(client, server):
    error = client("run", "tiny", stdin="\1" * 5000, status=1).stderr
    assert re.search(r"the prompt has \d+ tokens, and the context holds 4096: shorten it", error)
    remarks = client("run", "tiny", "Hi", "--verbose", "--seed", 3).stderr
    assert f"server: {server.url}" in remarks and re.search(r"answer: \d tokens.*seed 3", remarks)
    client("run", "absent", "Hi", status=1)
    assert "/api/pull" in server.log()


def test_each_warning_comes_once_whoever_gives_it(owner, client, tiny_model):
    add_model(owner, "odd", tiny_model, "PARAMETER num_ctx 9000\nPARAMETER mirostat 1")
    warnings = client("run", "odd", "Hi", "-n", 1).stderr.splitlines()
    assert len(warnings) == 2 and "mirostat" in warnings[0] and "num_ctx of 9000 is lowered" in warnings[1]


def test_a_refusal_has_its_json_and_its_status(owner):
    with serve(owner, "--memory", "1M") as small:
        assert owner.json("run", "tiny", "Hi", "--host", small.url, status=3)["fits"] is False
        assert "507" in small.log()


def test_a_served_file_answers_by_its_alias_with_its_reasoning(snug, tmp_path):
    model = write_scripted(tmp_path / "scripted.gguf", thinking=True)
    with serve(snug, model, "--alias", "thinker", "--stop", "never said") as served:
        through = snug.json("run", "thinker", "chat", "--host", served.url)
    alone = snug.json("run", model, "chat")
    assert through["tokens"] == alone["tokens"]
    assert through["text"].split() == alone["text"].split() and "</think>" in alone["text"]


def test_ps_and_stop(client):
    client("run", "tiny", "Hi")
    header, row = (re.split(r"\s{3,}", line) for line in client("ps").stdout.splitlines())
    assert header == ["NAME", "ID", "SIZE", "PROCESSOR", "CONTEXT", "UNTIL"]
    assert (row[0], row[3], row[4]) == ("tiny:latest", "100% CPU", "4096")
    assert re.fullmatch("[45] minutes from now", row[5])
    assert client.json("ps", "other") == {"models": []}
    assert "not found" in client("stop", "other", status=1).stderr
    assert "--api-key" in client("stop", "tiny", "--api-key", "wrong", status=1).stderr
    client("stop", "tiny")
    wait_until(lambda: not client.json("ps")["models"])


def test_a_model_that_has_left_the_store_can_be_stopped(owner, client):
    owner("cp", "tiny", "Gone")
    client("stop", "tiny")
    wait_until(lambda: not client.json("ps")["models"])
    client("run", "gone", "Hi")
    owner("rm", "gone")
    client("stop", "gone")
    wait_until(lambda: not client.json("ps")["models"])


def test_ps_and_stop_say_when_no_server_runs(snug):
    for words in (["ps"], ["stop", "tiny"]):
        assert "snug serve" in snug(*words, status=1).stderr


def test_what_a_server_cannot_do_is_done_here(owner, client, server, tiny_model):
    add_model(client, "mine", tiny_model)
    there = {"OLLAMA_HOST": server.url, "SNUG_API_KEY": "secret"}
    for snug, words, env in [
        (client, [tiny_model], {}),
        (client, ["mine"], {}),
        (client, ["tiny", "--models", owner.home / ".ollama" / "models"], {}),
        (owner, ["tiny", "--local"], there),
        (owner, ["tiny"], there | {"SNUG_CTX": 256}),
        (owner, ["tiny"], there | {"SNUG_API_KEY": None}),
        (owner, ["tiny"], {"OLLAMA_HOST": "unix:///run/ollama"}),
    ]:
        assert "load: " in snug("run", *words, "Hi", "-n", 1, "--verbose", env=env).stderr


def test_ollama_is_sent_neither_prompt_nor_key(owner):
    seen = []

    class Ollama(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.command, self.path, self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"Ollama is running")

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Ollama) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        try:
            assert owner.json("run", "tiny", "Hi", "--host", f"127.0.0.1:{other.server_port}", "--api-key", "secret")
        finally:
            other.shutdown()
    assert seen == [("GET", "/", None)]


def test_the_chat_shows_and_saves_in_the_servers_store(owner, client):
    with Terminal(client, "run", "tiny") as terminal:
        for line, reply in [
            ("forgotten", ""),
            ("/clear", "forgotten"),
            ("/show info", r"llama[\s\S]*4096[\s\S]*Be brief"),
            ("/set system Be kind.", "is set"),
            ("/set parameter top_k 3", "is set"),
            ("Hello", ""),
            ("/save kept", "Saved as kept"),
        ]:
            terminal.expect(">>> ")
            terminal.type(line + "\r")
            terminal.expect(r"\n[\s\S]*?" + reply)
    kept = owner.json("show", "kept")
    assert (kept["system"], kept["parameters"]) == ("Be kind.", {"top_k": 3, "num_predict": 6})
    assert [message["content"] for message in kept["messages"]][:-1] == ["a", "b", "Hello"]
    assert client.json("list") == {"models": []}


def test_ctrl_c_stops_the_servers_answer_and_the_chat_goes_on(client, server):
    with Terminal(client, "run", "tiny") as terminal:
        terminal.expect(">>> ")
        with frozen_worker(server):
            terminal.type("Hello\r")
            wait_until(lambda: server.get("/api/status")["models"][0]["running"])
            terminal.type("\x03")
            wait_until(lambda: '"/api/chat" "the connection was closed' in server.log())
        terminal.expect(r"\n[\s\S]*>>> ")
        terminal.type("/bye\r")
        terminal.finish()
