"""`snug serve` as a server: HTTP itself, the guards, the limits, the settings, and how it starts and stops."""

import json
import os
import resource
import select
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from pathlib import Path

import pytest
import zstandard

from conftest import Snug
from processes import is_running, resident, worker_of
from reciter import write_reciter
from serving import add_model, frames_of, frozen_worker, serve, wait_until

MiB = 1 << 20
ASK = {"model": "tiny", "prompt": "1", "stream": False, "options": {"num_predict": 2, "temperature": 0}}
SHOW = b'{"model": "tiny"}'
VERSION = b"GET /api/version HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("models") / "reciter.gguf")


@pytest.fixture(scope="module")
def snug(tmp_path_factory, model):
    snug = Snug(tmp_path_factory.mktemp("home"))
    add_model(snug, "tiny", model)
    return snug


@pytest.fixture(scope="module")
def server(snug):
    with serve(snug, "--threads", 1, env={"OLLAMA_ORIGINS": ' "https://*.Example.com, chrome-extension://*," '}) as it:
        yield it


class Line:
    """A bare connection. Its reading is unbuffered, so that one reply leaves the next alone."""

    def __init__(self, server, data=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def makefile(self, mode):
        return self.socket.makefile(mode, buffering=1)

    def head(self, method="GET"):
        response = HTTPResponse(self, method=method)
        response.begin()
        return response

    def reply(self, method="GET"):
        response = self.head(method)
        return response.status, response.read()

    def is_closed(self):
        with suppress(ConnectionResetError):
            return self.socket.recv(1) == b""
        return True


def post(path, body, version="1.1"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"POST {path} HTTP/{version}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def frozen(server):
    server.post("/api/generate", ASK)
    return frozen_worker(server)


def running(server):
    return sum(model["running"] + model["waiting"] for model in server.get("/api/status")["models"])


# ---- HTTP


def test_one_connection_serves_requests_that_are_sent_together(server):
    requests = b"HEAD / HTTP/1.1\r\n\r\n" + post("/api/show", SHOW) + b"\r\nGET /nothing HTTP/1.1\r\n\r\n"
    with Line(server, requests + post("/api/generate", ASK | {"stream": True})) as line:
        assert line.reply("HEAD") == (200, b"")
        assert json.loads(line.reply()[1])["details"]["family"] == "llama"
        assert line.reply()[0] == 404
        assert frames_of(line.reply()[1].decode())[-1]["eval_count"] == 2
        line.send(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert line.reply() == (200, b"Ollama is running")
        assert line.is_closed()


def test_a_chunked_body_may_be_split_anywhere(server):
    head = b"POST /api/show HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    request = head + b'2;note=1\r\n{"\r\nF\r\nmodel": "tiny"}\r\n0\r\nTrailer: x\r\n\r\n'
    with Line(server) as line:
        for cut in range(1, len(request)):
            line.send(request[:cut])
            server.get("/api/version")  # by now the server has read the first part
            line.send(request[cut:])
            assert line.reply()[0] == 200, cut


def test_a_client_that_expects_100_continue_gets_it_or_else_the_error(server):
    head = "POST {} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n"
    with Line(server, head.format("/api/show", len(SHOW)).encode()) as line:
        assert line.socket.recv(25, socket.MSG_WAITALL) == b"HTTP/1.1 100 Continue\r\n\r\n"
        line.send(SHOW)
        assert line.reply()[0] == 200
        line.send(head.format("/api/show", 65 * MiB).encode())
        assert line.socket.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 413"


def test_a_stream_in_http_1_0_has_no_chunks_and_ends_with_the_connection(server):
    with Line(server, post("/api/generate", ASK | {"stream": True}, "1.0")) as line:
        response = line.head()
        assert not response.chunked
        assert frames_of(response.read().decode())[-1]["done"]


def test_a_client_that_has_closed_its_own_half_is_answered(server):
    with Line(server, post("/api/show", SHOW)) as line:
        line.socket.shutdown(socket.SHUT_WR)
        assert line.reply()[0] == 200
        assert line.is_closed()


@pytest.mark.parametrize(
    ("request_bytes", "status", "cause"),
    [
        (b"\x16\x03\x01\x02\x00\x01\x00", 400, "not a plain HTTP"),
        (b"GET /%zz HTTP/1.1\r\n\r\n", 400, "escape"),
        (b"GET /a%00 HTTP/1.1\r\n\r\n", 400, "escape"),
        (b"GET / HTTP/1.1\r\n" + b"Name: value\r\n" * 6000 + b"\r\n", 431, "64.0 KiB"),
        (b"GET /" + b"a" * 300_000, 431, "64.0 KiB"),
        (b"POST /api/show HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, "Content-Length"),
        (b"POST /api/show HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400, "Encoding"),
        (b"POST /api/show HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400, "chunked"),
        (b"POST /api/show HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "malformed"),
        (post("/api/nothing", b" " * (20 * MiB)), 404, "no route"),
    ],
    ids=range(10),
)
def test_a_faulty_request_is_told_why_even_while_it_is_still_being_sent(server, request_bytes, status, cause):
    with Line(server, request_bytes) as line:
        got, body = line.reply()
        assert (got, line.is_closed()) == (status, True)
        assert cause in json.loads(body)["error"]


def test_a_disconnection_ends_a_request_that_has_nothing_to_write(server):
    with frozen(server):
        with Line(server, post("/api/generate", ASK)):
            wait_until(lambda: running(server) == 1)
        wait_until(lambda: '"/api/generate" "the connection was closed' in server.log())
    wait_until(lambda: running(server) == 0)


def test_workers_inherit_no_connection(server):
    with frozen(server) as worker:
        sockets = [path for path in Path(f"/proc/{worker}/fd").iterdir() if "socket" in os.readlink(path)]
    assert [path.name for path in sockets] == ["3"]


def test_slow_clients_hold_up_nobody_and_run_out_of_time(snug):
    def ask_without_reading():
        question = b"OPTIONS / HTTP/1.1\r\nAccess-Control-Request-Headers: " + b"a" * 60_000 + b"\r\n\r\n"
        with pytest.raises(ConnectionError):
            while True:
                deaf.send(question)
        dropped.set()

    dropped = threading.Event()
    with (
        serve(snug, "--timeout", 1) as server,
        Line(server, VERSION[:-2]) as slow_head,
        Line(server, post("/api/show", SHOW)[:-1]) as slow_body,
        Line(server) as deaf,
        Line(server) as idle,
    ):
        threading.Thread(target=ask_without_reading).start()
        server.get("/api/version")
        assert (slow_head.reply()[0], slow_body.reply()[0]) == (408, 408)
        assert dropped.wait(60)
        idle.send(VERSION)
        assert idle.reply()[0] == 200


def test_at_the_limit_of_connections_idle_ones_give_way_and_busy_ones_do_not(snug):
    unfinished = b"POST /api/show HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 17\r\n\r\n"
    with serve(snug, "--max-connections", 2) as server, ExitStack() as stack:
        lines = []
        for data in (b"", unfinished, unfinished):
            lines.append(stack.enter_context(Line(server, data)))
            assert not data or lines[-1].socket.recv(25, socket.MSG_WAITALL).startswith(b"HTTP/1.1 100")
        assert lines[0].is_closed()
        assert stack.enter_context(Line(server, VERSION)).reply()[0] == 503
        refusal = server.request("GET", "/api/version", status=503)
        assert "limit of 2 connections" in refusal.json()["error"] and refusal.headers["Retry-After"]
        lines[1].send(SHOW)
        assert lines[1].reply()[0] == 200


@pytest.mark.measures_memory  # UBSan needs a descriptor to check an object's type
def test_the_server_outlives_a_lack_of_descriptors(snug):
    with serve(snug) as server, ExitStack() as stack:
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (24, 24))
        for _ in range(30):
            stack.enter_context(Line(server))
        server.get("/api/version")


@pytest.mark.measures_memory
def test_the_server_outlives_a_lack_of_threads(snug):
    with serve(snug) as server:
        size = int(Path(f"/proc/{server.pid}/statm").read_text().split()[0]) * resource.getpagesize()
        before = resource.prlimit(server.pid, resource.RLIMIT_AS)
        resource.prlimit(server.pid, resource.RLIMIT_AS, (size + MiB, before[1]))
        assert "thread" in server.get("/api/version", 503)["error"]
        resource.prlimit(server.pid, resource.RLIMIT_AS, before)
        server.get("/api/version")


# ---- Routes, bodies and errors


def test_paths_and_methods(server):
    assert server.get("/api/version/") == server.get("/api/%76ersion?x=1") == server.get(server.url + "//api/version")
    assert server.request("GET", "/api/chat", status=405).headers["Allow"] == "POST"
    assert server.get("/v1/nothing", 404)["error"]["type"] == "not_found_error"
    assert server.get("/v1/messages/batches", 404)["type"] == "error"


def test_a_client_cannot_write_lines_or_escapes_into_the_log(server):
    server.get("/marker%0Aforged%1B[2J", 404)
    assert r'GET "/marker\nforged\x1b[2J"' in server.log()
    assert "\nforged" not in server.log() and "\x1b" not in server.log()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "missing request body"),
        (b'{"model": ', "invalid JSON"),
        (b"[" * 100_000, "64 deep"),
        (b"[]", "the request must be an object, not a list"),
        (b'{"model": "tiny", "messages": [{"role": "user"}, {"role": 5}]}', "messages[1].role must be a string"),
        (b'{"model": "tiny", "options": {"top_k": 1e10}}', "options.top_k is out of range"),
        (b'{"model": "tiny", "options": {"top_p": 1e39}}', "options.top_p is out of range"),
        (SHOW.decode().encode("utf-16"), "the body is UTF-16"),
        (b"'{model:tiny}'", "a single quote"),
    ],
    ids=range(9),
)
def test_a_faulty_body_is_named(server, body, cause):
    assert cause in server.post("/api/chat", None, 400, content=body)["error"]


def test_a_body_may_have_a_byte_order_mark_and_any_type_but_cannot_be_a_form(server):
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    assert "model_info" in server.post("/api/show", None, content=b"\xef\xbb\xbf" + SHOW, headers=as_curl_sends_it)
    assert "multipart form" in server.post("/api/show", None, 400, files={"model": b"tiny"})["error"]


def test_half_of_a_surrogate_pair_is_the_replacement_character(server):
    def tokens(text):
        return server.post("/tokenize", None, content=json.dumps({"model": "tiny", "content": text}))["tokens"]

    assert tokens("\ud83d\U0001f600 \ude00 \\ud83d \ud83d") == tokens("\ufffd\U0001f600 \ufffd \\ud83d \ufffd")
    assert tokens("\\ud83d") != tokens("\\ufffd") and tokens("\U0001f600") != tokens("\ufffd\ufffd")


def test_ignored_fields_are_named_once_each_and_within_bounds(server):
    messages = [{"Role": "user", "content": "1", "mood": mood} for mood in ("good", "bad")]
    body = {"MODEL": "tiny", "messages": messages, "stream": False, "empty": "", "nothing": None, "é\r\nX": 1}
    body["options"] = {"num_predict": 1.7, "mirostat": 2}
    reply = server.request("POST", "/api/chat", body)
    assert reply.json()["warnings"] == ["snug ignores these fields: messages[].mood, é\r\nX, options.mirostat"]
    assert reply.headers["X-Snug-Warning"] == "snug ignores these fields: messages[].mood, ??  X, options.mirostat"
    assert "warnings" not in server.post("/api/generate", ASK)

    reply = server.request("POST", "/api/generate", ASK | {f"{i}{'x' * 500}": 1 for i in range(5000)})
    assert len(reply.headers["X-Snug-Warning"]) <= 2000


def test_zstd_bodies_are_limited_by_what_they_unpack_to(server):
    def send(content, status, encoding="zstd"):
        return server.post("/api/show", None, status, content=content, headers={"Content-Encoding": encoding})

    packed = zstandard.compress(SHOW.ljust(MiB))
    assert send(packed, 200)["details"]
    assert "cut short" in send(packed[:-2], 400)["error"]
    assert "not zstd" in send(SHOW, 400)["error"]
    assert "zstd" in send(SHOW, 415, "gzip")["error"]
    send(zstandard.compress(SHOW.ljust(65 * MiB)), 413)


def test_bodies_share_a_budget(snug):
    large = SHOW.ljust(3 * MiB // 2)
    with serve(snug, "--memory", "64M") as server:
        assert "8.00 MiB" in server.post("/api/show", {"model": "tiny", "list": [0] * 100_000}, 413)["error"]
        unfinished = post("/api/show", large)[:-1]
        with Line(server, unfinished) as first, Line(server, unfinished) as second:
            [refused, *_], _, _ = select.select([first.socket, second.socket], [], [], 60)
            refusal = (first if refused is first.socket else second).head()
            assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
            refusal.close()
        wait_until(lambda: server.http.post("/api/show", content=large).is_success)


@pytest.mark.measures_memory
def test_long_prompts_are_not_tokenized_all_at_once(snug):
    def peak():
        return resident(server.pid, kind="VmHWM")

    request = post("/completion", {"model": "tiny", "prompt": "#" * 250_000})
    with serve(snug) as server, ExitStack() as stack:
        assert stack.enter_context(Line(server, request)).reply()[0] == 400
        alone = peak()
        lines = [stack.enter_context(Line(server, request[:-1])) for _ in range(12)]
        for line in lines:
            line.send(request[-1:])
        assert {line.reply()[0] for line in lines} == {400}
        assert peak() - alone < 12 * 2 * MiB


def test_a_model_that_does_not_fit_is_507_and_at_the_start_exit_status_3(snug):
    with serve(snug, "--memory", "1M") as server:
        assert "--memory" in server.post("/api/generate", ASK, 507)["error"]
    assert "--memory" in snug("serve", "tiny", "--port", 0, "--memory", "1M", status=3).stderr


# ---- Guards


def test_origins(server):
    local = [
        "http://localhost:3000",
        "https://127.0.0.1",
        "http://[::1]:80",
        "vscode-webview://x1",
        "tauri://localhost",
    ]
    for origin in [*local, "https://chat.example.com", "chrome-extension://abc"]:
        reply = server.request("GET", "/api/version", headers={"Origin": origin})
        assert reply.headers["Access-Control-Allow-Origin"] == origin
    foreign = ["null", "http://localhost.example.org", "https://chat.example.com.example.org", "http://a.example.com"]
    for origin in [*foreign, "http://localhost:1@example.org", "http://"]:
        for method in ("POST", "OPTIONS"):
            reply = server.request(method, "/api/show", {"model": "tiny"}, 403, headers={"Origin": origin})
            assert "Access-Control-Allow-Origin" not in reply.headers
    server.get("/api/version", headers={"Origin": "http://box.local:8", "Host": "box.local:8"})


def test_hosts(server):
    local = ["LocalHost:1", "[::1]:11434", "192.168.1.5", "[fd00::1]", "host.docker.internal:11434"]
    for host in [*local, socket.gethostname()]:
        server.get("/api/version", headers={"Host": host})
    for host in ["example.org", "localhost.example.org:11434", "203.0.113.5", "127.0.0.1.example.org", "a b"]:
        assert "Host" in server.get("/api/version", 403, headers={"Host": host, "Origin": f"http://{host}"})["error"]


def test_api_keys(snug, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfthird\r\n\r\nfourth\r\n")
    with serve(snug, "--api-key", "first, second", "--api-key-file", tmp_path / "keys") as server:
        for key in ("first", "second", "third", "fourth"):
            server.get("/api/tags", headers={"Authorization": f"bearer {key}"})
        server.get("/api/tags", headers={"x-api-key": "first", "Authorization": "Bearer other"})
        for headers in ({}, {"x-api-key": "firs"}, {"x-api-key": "FIRST"}, {"Authorization": "Bearer first1"}):
            assert "API key" in server.get("/api/tags", 401, headers=headers)["error"]
        assert server.post("/v1/chat/completions", {}, 401)["error"]["code"] == "invalid_api_key"
        assert server.post("/v1/messages", {}, 401)["error"]["type"] == "authentication_error"
        assert server.post("/completion", {}, 401)["error"]["code"] == 401
        server.get("/health")

        asked = {"Origin": "http://localhost", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
        reply = server.request("OPTIONS", "/v1/chat/completions", status=204, headers=asked)
        assert reply.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
        assert "first" not in server.log()


# ---- Starting and stopping


def test_a_port_in_use_is_explained(snug, server):
    assert "Ollama or another snug may be running" in snug("serve", "--port", server.port, status=1).stderr


@pytest.mark.parametrize("address", ["localhost:0", ' "http://127.0.0.1:0/" \r', "[::1]:0"])
def test_ollama_host_as_people_write_it(snug, address):
    if "::" in address and not Path("/proc/net/if_inet6").exists():
        pytest.skip("it needs IPv6")
    with serve(snug, host=None, env={"OLLAMA_HOST": address}) as server:
        assert server.url.startswith("http://[::1]:" if "::" in address else "http://127.0.0.1:")
        server.get("/api/version")


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["--host", "localhost:99999"], {}, "--host: "),
        (["--host", "https://127.0.0.1:0"], {}, "plain HTTP"),
        (["--api-key", ""], {}, "--api-key: it is empty"),
        (["tiny", "-m", "tiny"], {}, "only one MODEL"),
        (["-np"], {}, "-np needs a value"),
        (["--control-vector", "x", "y"], {}, "--control-vector"),
        (["--lora", "x"], {}, "--lora needs a MODEL"),
        ([], {"OLLAMA_KEEP_ALIVE": "soon"}, "OLLAMA_KEEP_ALIVE: "),
        ([], {"OLLAMA_NUM_PARALLEL": "many"}, "OLLAMA_NUM_PARALLEL: "),
    ],
)
def test_faulty_settings_are_named(snug, args, env, cause):
    assert cause in snug("serve", *args, env=env, status=2).stderr


def test_ollamas_variables_are_honoured_or_named(snug):
    env = {
        "OLLAMA_MODELS": snug.home / ".ollama" / "models",
        "HOME": snug.home / "elsewhere",
        "OLLAMA_CONTEXT_LENGTH": '"512"',
        "OLLAMA_NUM_PARALLEL": "7",
        "SNUG_PARALLEL": "1",
        "OLLAMA_MAX_QUEUE": "1",
        "OLLAMA_MAX_LOADED_MODELS": "0",
        "OLLAMA_KEEP_ALIVE": "-1",
        "OLLAMA_LOAD_TIMEOUT": "10M",
        "OLLAMA_KV_CACHE_TYPE": "F16",
        "OLLAMA_FLASH_ATTENTION": "1",
    }
    with serve(snug, env=env) as server, frozen(server), ExitStack() as stack:
        assert "no effect in snug: OLLAMA_FLASH_ATTENTION\n" in server.log()
        [loaded] = server.get("/api/status")["models"]
        assert (loaded["context"], loaded["parallel"], loaded["expires_at"]) == (512, 1, None)
        for count in (1, 2):
            stack.enter_context(Line(server, post("/api/generate", ASK)))
            wait_until(lambda count=count: running(server) == count)
        assert int(server.request("POST", "/api/generate", ASK, 503).headers["Retry-After"]) >= 1


def test_llama_servers_command_line(snug, model):
    flags = "-c 256 -ngl 99 -np 2 -t 1 -fa on --jinja -ub 512 --ctx-size=384 -a mine --port 0 -n 3 --temp 0"
    with serve(snug, "-m", model, *flags.split(), host="127.0.0.1") as server:
        assert "no effect in snug: -fa, --jinja, -ub\n" in server.log()
        [loaded] = server.get("/api/status")["models"]
        assert [loaded[key] for key in ("name", "context", "parallel", "expires_at")] == ["mine", 384, 2, None]
        assert server.post("/api/generate", {"model": "mine", "prompt": "1", "stream": False})["eval_count"] == 3


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_tells_the_clients_and_stops_everything(snug, stop):
    with (
        serve(snug) as server,
        frozen(server) as worker,
        Line(server, post("/api/generate", ASK)) as waiting,
        Line(server, post("/api/show", SHOW)[:-1]),
        Line(server),
    ):
        wait_until(lambda: running(server) == 1)
        server.process.send_signal(stop)
        status, body = waiting.reply()
        assert status == 503 and b"the server is stopping" in body
        assert server.process.wait(60) == 0
        assert not is_running(worker)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_the_first_load_is_a_clean_stop(snug, model, tmp_path, stop):
    hung = tmp_path / "hung"
    env = snug.environment({"SNUG_TEST_WORKER_FAULT": f"{signal.SIGSTOP.value} 1 {hung}"})
    with subprocess.Popen([snug.path, "serve", model, "--host", "127.0.0.1:0"], env=env) as process:
        try:
            wait_until(hung.exists)
            worker = worker_of(process.pid)
            process.send_signal(stop)
            assert process.wait(60) == 0
        finally:
            process.kill()
    wait_until(lambda: not is_running(worker))


def test_an_error_within_a_stream_is_its_last_frame(snug, tmp_path):
    endless = {"model": "long.gguf", "stream": True, "temperature": 0}
    chat = endless | {"messages": [{"role": "user", "content": "1"}], "max_tokens": 100_000}
    requests = {
        "/api/chat": chat | {"options": {"temperature": 0}},
        "/v1/chat/completions": chat,
        "/v1/messages": chat,
        "/v1/responses": endless | {"input": "1"},
        "/completion": endless | {"prompt": "1"},
    }
    model = write_reciter(tmp_path / "long.gguf", context=1 << 17)
    with serve(snug, model, "--parallel", 5, "--threads", 1) as server, ExitStack() as stack:
        streams = [stack.enter_context(Line(server, post(path, body))).head() for path, body in requests.items()]
        server.process.terminate()
        texts = [stream.read().decode() for stream in streams]
        assert server.process.wait(60) == 0
    assert [stream.status for stream in streams] == [200] * 5
    ollama, openai, anthropic, responses, llama = (frames_of(text)[-1] for text in texts)
    assert "stopping" in ollama["error"] and "stopping" in openai["error"]["message"]
    assert anthropic["error"]["type"] == "overloaded_error" and llama["error"]["code"] == 503
    assert responses["sequence_number"] == len(frames_of(texts[3])) - 1
    assert "event: error\n" in texts[2] and "event: error\n" in texts[3]


def test_a_context_length_meant_for_larger_models_does_not_refuse_a_small_one(snug):
    with serve(snug, env={"OLLAMA_CONTEXT_LENGTH": 131072}) as server:
        assert server.post("/api/generate", ASK | {"return_tokens": True})["context_length"] == 4096


def test_workers_die_with_a_killed_server(snug):
    with serve(snug, "tiny") as server:
        worker = worker_of(server.pid)
        server.process.kill()
        server.process.wait()
        wait_until(lambda: not is_running(worker))
