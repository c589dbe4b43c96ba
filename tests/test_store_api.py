"""The server's routes for the store, with Ollama's Python package and its program as clients."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import http.client
import json
import os
import shutil
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ollama
import pytest

import real_ollama
from checkpoints import LLAMA, write_checkpoint
from mock_hub import REPOSITORY, MockHub, cut, on_file
from mock_registry import weights
from model_writer import Model
from ollama_store import Image, blobs_in, digest, store_of
from processes import resident
from programs import disk_of
from registries import assert_empty, assert_stored, docker, image, registry, snug  # noqa: F401
from serving import add_model, serve, upload, wait_until
from sizes import MIB

TEMPLATE = "{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}"
MODELFILE = f"""TEMPLATE {TEMPLATE}
SYSTEM Be brief
PARAMETER stop "<a b>"
PARAMETER temperature 0.7
LICENSE Free
MESSAGE user Hello
"""


@pytest.fixture
def hub(snug, tiny_model):
    hub = MockHub()
    hub.files["tiny-Q8_0.gguf"] = tiny_model.read_bytes()
    snug.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_secret"}
    yield hub
    hub.close()


@pytest.fixture
def server(snug, registry, hub):
    with serve(snug) as server:
        yield server


@pytest.fixture
def client(server) -> ollama.Client:
    return ollama.Client(server.url, trust_env=False)


def names(server) -> set[str]:
    return {model["model"] for model in server.get("/api/tags")["models"]}


def partial_files(snug) -> list[str]:
    return [path.name for path in store_of(snug).glob("blobs/partial/*")]


@pytest.mark.skipif(not real_ollama.PROGRAM.exists(), reason="./dev test installs ollama")
def test_ollamas_program_manages_the_store(snug, server, registry, docker, tiny_model, tmp_path):
    program = real_ollama.Ollama(tmp_path, server.url, snug.env["SNUG_REGISTRY"])
    (tmp_path / "Modelfile").write_text(f"FROM {tiny_model}\n{MODELFILE}")
    program("create", "mine", "-f", tmp_path / "Modelfile")
    made = snug.json("show", "mine")
    assert (made["template"], made["system"], made["licenses"]) == (TEMPLATE, "Be brief", ["Free"])
    assert made["parameters"] == {"stop": ["<a b>"], "temperature": 0.7}
    assert made["messages"] == [{"role": "user", "content": "Hello"}]
    (entry,) = snug.json("list")["models"]
    assert program("list").splitlines()[1].split()[:2] == ["mine:latest", entry["digest"][:12]]
    shown = " ".join(program("show", "mine", "--verbose").split())
    for fact in "context length 4096", "Capabilities completion", "temperature 0.7", "token_embd.weight F32 [256 333]":
        assert fact in shown

    (tmp_path / "Modelfile").write_text(program("show", "mine", "--modelfile"))
    program("create", "again", "-f", tmp_path / "Modelfile")
    assert snug.json("show", "again") == made | {"name": "again:latest"}

    registry.image = Image()
    program("cp", "mine", "tiny")
    program("push", "tiny")  # to the stand-in for Ollama's own registry
    assert digest(registry.image.manifest) == f"sha256:{entry['digest']}"

    remote = f"{docker}/me/mine:v1"
    program("cp", "mine", remote)
    program("push", remote, "--insecure")
    program("rm", "mine", "tiny", "again", remote)
    assert_empty(snug)
    program("pull", remote, "--insecure")
    assert [(model["name"], model["digest"]) for model in snug.json("list")["models"]] == [(remote, entry["digest"])]


def test_ollamas_package_manages_the_store(snug, client, tiny_model):
    blob = client.create_blob(tiny_model)
    made = client.create("base", files={"m.gguf": blob}, template=TEMPLATE, parameters={"top_k": 3}, license=["A", "B"])
    assert made.status == "success"
    frames = client.create("me/heir:v2", from_="BASE", system="Hi", parameters={"stop": ["x", "y"]}, stream=True)
    assert [frame.status for frame in frames][-1] == "success"
    shown = client.show("me/heir:v2")
    assert (shown.template, shown.license, shown.capabilities) == (TEMPLATE, "A\nB", ["completion"])
    assert sorted(map(str.split, shown.parameters.splitlines())) == [["stop", '"x"'], ["stop", '"y"'], ["top_k", "3"]]
    assert shown.modelinfo["llama.context_length"] == 4096

    assert client.copy("me/heir:v2", "copy").status == client.delete("base").status == "success"
    newest, older = client.list().models
    assert {newest.model, older.model} == {"copy:latest", "me/heir:v2"}
    assert (newest.digest, newest.details.format, newest.details.families) == (older.digest, "gguf", ["llama"])
    assert abs(newest.modified_at.timestamp() - time.time()) < 3600
    for attempt in client.show, client.delete, client.push, lambda name: client.copy(name, "other"):
        with pytest.raises(ollama.ResponseError, match="not found") as refusal:
            attempt("base")
        assert refusal.value.status_code == 404


def test_ps_and_status_show_a_loaded_model_until_its_weights_are_deleted(snug, server, client, tiny_model):
    add_model(snug, "tiny", tiny_model)
    client.copy("tiny", "twin")
    client.generate("tiny", "1", keep_alive=-1, options={"num_predict": 1})
    (model,) = client.ps().models
    assert (model.model, model.size_vram, model.context_length) == ("tiny:latest", 0, 4096)
    assert model.digest == client.list().models[0].digest
    assert model.size > tiny_model.stat().st_size / 2 and model.expires_at.year > time.gmtime().tm_year + 20

    status = server.get("/api/status")
    (ram,) = status["devices"]
    assert [(share["name"], share["held"]) for share in ram["models"]] == [("tiny:latest", ram["used"])]
    assert 0 < ram["used"] <= ram["models"][0]["planned"] and ram["used"] <= ram["budget"]
    assert [(loaded["context"], loaded["expires_at"]) for loaded in status["models"]] == [(4096, None)]
    assert any("tiny" in decision["text"] for decision in status["decisions"])

    client.delete("tiny")
    assert [len(model.digest) for model in client.ps().models] == [64]
    client.delete("twin")
    wait_until(lambda: not client.ps().models, "the unloading")


def test_plan_is_the_commands(snug, tiny_model):
    def steady(plan):
        return plan.keys(), plan["context"], [(part["kind"], part["weights"], part["kv"]) for part in plan["devices"]]

    add_model(snug, "tiny", tiny_model, "PARAMETER num_ctx 1024")
    with serve(snug, "--memory", "200M") as server:
        for options, flags, context in ({}, [], 1024), ({"num_ctx": 2048}, ["--ctx", 2048], 2048):
            plan = server.post("/api/plan", {"model": "tiny", "options": options})
            assert steady(plan) == steady(snug.json("plan", "tiny", "--memory", "200M", *flags))
            assert plan["context"] == context
        refusal = server.post("/api/plan", {"model": "tiny", "options": {"num_ctx": 4_000_000}})
        assert not refusal["fits"] and refusal["needed"] > refusal["available"]
        server.post("/api/plan", {"model": "absent"}, status=404)
        assert server.get("/api/ps") == {"models": []}


def test_show_lists_arrays_only_when_verbose_and_shows_what_cannot_run(snug, server, tiny_model):
    add_model(snug, "tiny", tiny_model)
    assert server.post("/api/show", {"name": "tiny"})["model_info"]["tokenizer.ggml.tokens"] is None
    info = server.post("/api/show", {"model": "tiny", "verbose": True})["model_info"]
    assert len(info["tokenizer.ggml.tokens"]) == len(info["tokenizer.ggml.scores"]) == Model().vocabulary
    assert info["llama.attention.layer_norm_rms_epsilon"] == 1e-5 and "tokenizer.chat_template" not in info

    Image(model=tiny_model.read_bytes().replace(b"llama", b"alien")).write(store_of(snug), "alien")
    alien = server.post("/api/show", {"model": "alien"})
    assert (alien["details"]["family"], alien["capabilities"]) == ("alien", [])
    assert "cannot run" in alien["warnings"][0]


def test_a_served_file_is_shown_without_its_path(snug, tiny_model):
    with serve(snug, tiny_model) as server:
        (name,) = names(server)
        shown = server.post("/api/show", {"model": name})
        assert shown["capabilities"] == ["completion"] and str(tiny_model.parent) not in json.dumps(shown)
        server.request("DELETE", "/api/delete", {"model": name}, status=404)
    assert tiny_model.exists()


def test_no_request_reaches_a_file_outside_the_store(snug, registry, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_model, "outside")
    add_model(snug, "tiny", tiny_model)
    before = sorted(snug.home.rglob("*.gguf")) + sorted(tmp_path.iterdir())
    with serve(snug) as server:
        for path in "outside", "./outside", str(tmp_path / "outside"), os.path.relpath("outside", store_of(snug)):
            for method, route, body in [
                *(("POST", route, {"model": path}) for route in ("show", "plan", "pull", "push")),
                ("DELETE", "delete", {"model": path}),
                ("POST", "copy", {"source": path, "destination": "taken"}),
                ("POST", "create", {"model": "taken", "from": path}),
                ("POST", "create", {"model": "taken", "modelfile": f"FROM {path}"}),
                ("POST", "create", {"model": "taken", "files": {"m.gguf": path}}),
                ("POST", "create", {"model": "taken", "files": {"m.gguf": f"sha256:{path}"}}),
            ]:
                assert server.http.request(method, f"/api/{route}", json=body | {"stream": False}).is_error, body
        for name in "../out.gguf", str(tmp_path / "out.gguf"), "a/../../b":
            server.post("/api/copy", {"source": "tiny", "destination": name}, status=400)
            server.post("/api/create", {"model": name, "from": "tiny"}, status=400)
            server.request("POST", "/api/blobs/sha256:" + name.replace("/", "%2F"), content=b"x", status=400)
            # A file's name is only a label.
            server.stream("/api/create", {"model": "tiny", "files": {name: digest(tiny_model.read_bytes())}})
        assert names(server) == {"tiny:latest"}
    assert sorted(snug.home.rglob("*.gguf")) + sorted(tmp_path.iterdir()) == before


def test_a_bad_creation_is_refused_with_its_cause(snug, server, tiny_model):
    add_model(snug, "tiny", tiny_model)
    for fields, cause in [
        ({"from": ""}, "either 'from' or 'files'"),
        ({"template": "{{ if }"}, "template is not valid"),
        ({"parameters": {"heat": 1}}, "no parameter 'heat'"),
        ({"parameters": {"top_k": "many"}}, "must be a whole number"),
        ({"messages": [{"role": "robot"}]}, "messages[0].role"),
        ({"license": ["x"] * 2001}, "more than 2000"),
        ({"system": "x" * (MIB + 1)}, "larger than 1 MiB"),
        ({"quantize": "q1"}, "The choices are"),
        ({"adapters": {"a.gguf": digest(b"absent")}}, "a.gguf has not been uploaded"),
        ({"from": None, "files": {"m.gguf": digest(b"absent")}}, "m.gguf has not been uploaded"),
        ({"from": None, "files": {"m.gguf": upload(server, b"<html>" * 20)}}, "m.gguf: "),
        ({"from": None, "files": {"config.json": upload(server, b"{}")}}, "neither a GGUF model nor safetensors"),
    ]:
        assert cause in server.post("/api/create", {"model": "new", "from": "tiny"} | fields, status=400)["error"]
    assert names(server) == {"tiny:latest"}


def test_uploaded_safetensors_become_what_the_command_makes_of_them(snug, server, tmp_path):
    folder = write_checkpoint(tmp_path / "checkpoint", LLAMA, shards=2)
    files = {path.name: upload(server, path.read_bytes()) for path in folder.iterdir()}
    frames = server.stream("/api/create", {"model": "sent", "files": files, "quantize": "q8_0"})
    assert frames[-1] == {"status": "success"} and any(frame["status"] == "converting" for frame in frames)
    add_model(snug, "local", f"{folder}:Q8_0")
    assert snug.json("show", "sent")["files"] == snug.json("show", "local")["files"]


def test_a_blob_is_verified_and_goes_after_a_day_unless_a_name_uses_it(snug, server, tiny_model):
    route = f"/api/blobs/{digest(b'spare')}"
    assert "digest mismatch" in server.request("POST", route, content=b"other", status=400).json()["error"]
    server.request("HEAD", route, status=404)
    assert partial_files(snug) == []
    upload(server, b"spare")
    server.request("HEAD", route.upper().replace("/API/BLOBS/", "/api/blobs/"))
    upload(server, b"spare", status=200)
    used, renewed = upload(server, tiny_model.read_bytes()), upload(server, b"renewed")
    server.stream("/api/create", {"model": "tiny", "files": {"m.gguf": used}})

    for note in store_of(snug).glob("blobs/partial/upload-*"):
        os.utime(note, (0, time.time() - 25 * 3600))
    upload(server, b"renewed", status=200)
    fresh = upload(server, b"fresh")
    assert {used, renewed, fresh} <= blobs_in(store_of(snug)).keys()
    server.request("HEAD", route, status=404)


@pytest.mark.measures_memory
def test_a_large_blob_takes_little_memory(snug, server):
    def peak() -> int:
        return resident(server.pid, kind="VmHWM")

    upload(server, b"first")
    before, piece = peak(), bytes(MIB)
    server.request("POST", f"/api/blobs/{digest(piece * 96)}", content=iter([piece] * 96), status=201)
    assert peak() - before < 16 * MIB


def test_a_blob_that_cannot_fit_is_refused_before_it_is_sent(snug, server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", f"/api/blobs/{digest(b'')}", headers={"Content-Length": str(1 << 59)})
    assert "more on the disk" in connection.getresponse().read().decode()
    connection.close()


def test_a_pull_reports_each_blob_as_ollama_does(snug, server, image):
    frames = server.stream("/api/pull", {"model": "tiny"})
    assert (frames[0], frames[-1]) == ({"status": "pulling manifest"}, {"status": "success"})
    last_of_each = {frame["digest"]: frame for frame in frames if "digest" in frame}
    assert last_of_each == {
        key: {"status": f"pulling {key[7:19]}", "digest": key, "total": len(data), "completed": len(data)}
        for key, data in image.blobs.items()
        if data
    }
    assert_stored(snug, image)
    assert server.post("/api/pull", {"model": "tiny", "stream": False}) == {"status": "success"}
    assert "absent" in server.stream("/api/pull", {"model": "absent"})[-1]["error"]


def test_the_hubs_token_goes_only_to_the_hub(server, hub, registry):
    assert server.stream("/api/pull", {"model": f"hf.co/{REPOSITORY}", "insecure": True})[-1] == {"status": "success"}
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hf_secret"}
    name = registry.url.removeprefix("http://") + "/library/tiny"
    headers = {"Authorization": "Bearer the-clients-own"}
    assert server.stream("/api/pull", {"model": name, "insecure": True}, headers=headers)[-1] == {"status": "success"}
    assert {request.headers["Authorization"] for request in registry.requests} == {None}


def test_insecure_never_downgrades_a_public_host(snug, tiny_model):
    """All goes to a proxy, which notes what is asked of it and plays a host that speaks only plain HTTP."""
    asked = []

    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode().split()[:2])
            while self.rfile.readline().strip():
                pass
            if asked[-1][0] == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                self.rfile.read1()
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")

    add_model(snug, "registry.invalid/me/mine", tiny_model)
    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        with serve(snug, env={"all_proxy": f"http://127.0.0.1:{proxy.server_address[1]}"}) as server:
            for route in ("/api/pull", "/api/push"):
                asked.clear()
                last = server.stream(route, {"model": "registry.invalid/me/mine", "insecure": True})[-1]
                assert "does not speak HTTPS" in last["error"]
                assert asked and all(request == ["CONNECT", "registry.invalid:443"] for request in asked)
        proxy.shutdown()


def test_a_client_that_leaves_stops_its_pull_and_the_next_goes_on(snug, server, registry, image):
    on_file(registry, cut(2 * MIB, stall=True), weights(image), times=1)
    with server.http.stream("POST", "/api/pull", json={"model": "tiny"}) as reply:
        next(line for line in reply.iter_lines() if json.loads(line).get("completed") == 2 * MIB)
    wait_until(lambda: not any(name.endswith(".lock") for name in partial_files(snug)), "the pull's end")
    assert_empty(snug)
    assert server.stream("/api/pull", {"model": "tiny"})[-1] == {"status": "success"}
    assert registry.ranges(weights(image))[-1].startswith(f"bytes={2 * MIB}-")


def test_many_pulls_of_one_model_fetch_it_once(snug, server, registry, image):
    def pull(_):
        statuses = []
        with server.http.stream("POST", "/api/pull", json={"model": "tiny"}) as reply:
            for line in reply.iter_lines():
                statuses.append(json.loads(line)["status"])
                waits.add(statuses[-1])
        return statuses[-1]

    waits, release = set(), threading.Event()
    on_file(registry, lambda reply: release.wait(60) and reply, weights(image))
    with ThreadPoolExecutor(5) as pool:
        endings = pool.map(pull, range(5))
        wait_until(lambda: waits >= {"waiting for another pull of this model", "waiting for other transfers"})
        release.set()
        assert list(endings) == ["success"] * 5
    assert len(registry.ranges(weights(image))) == 1
    assert_stored(snug, image)


def test_a_full_disk_fails_a_pull_or_an_upload_and_leaves_the_store_whole(snug, registry, image):
    with serve(snug, under=disk_of(2 * MIB)) as server:
        assert "cannot write" in server.stream("/api/pull", {"model": "tiny"})[-1]["error"]
        data = bytes(2 * MIB + 1)
        refusal = server.request("POST", f"/api/blobs/{digest(data)}", content=data, status=500)
        assert "cannot write" in refusal.json()["error"]
        assert names(server) == set()
    assert_empty(snug)
    with serve(snug) as server:
        server.stream("/api/pull", {"model": "tiny"})
    assert_stored(snug, image)


@pytest.mark.full
def test_the_replies_are_those_of_ollama_itself(snug, server, tiny_model):
    add_model(snug, "tiny", tiny_model, MODELFILE)
    with real_ollama.serving(snug.home) as peer:
        theirs = peer.post("show", model="tiny", verbose=True)
        assert [line.split() for line in peer("list").splitlines()][1][:4] == snug("list").stdout.split()[4:8]
        assert server.get("/api/version")["version"] in peer("--version")
    ours = server.post("/api/show", {"model": "tiny", "verbose": True})
    for reply in ours, theirs:
        reply["tensors"].sort(key=lambda tensor: tensor["name"])
        reply["parameters"] = sorted(reply["parameters"].splitlines())
        reply["modified_at"] = reply["modified_at"][:16]
        reply["modelfile"] = [line for line in reply["modelfile"].splitlines() if line.startswith("FROM")]
    assert ours == theirs
