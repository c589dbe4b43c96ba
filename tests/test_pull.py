"""`snug pull` against a mock Hub: choosing, resuming, verifying, converting, and keeping the store whole."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import gguf
import pytest

from cgroups import memory_group
from checkpoints import LLAMA, write_checkpoint
from conftest import ROOT
from image_cases import CASES, write_projector
from mock_hub import REPOSITORY, MockHub, Reply, Request, cut, flip_a_bit, on_file
from model_writer import Model, write_model
from programs import disk_of
from pulling import NAME, Store
from serving import wait_until
from sizes import MIB

GGUF = "tiny-Q4_K_M.gguf"
WEIGHTS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")


@pytest.fixture(scope="session")
def tiny(tiny_model) -> bytes:
    return tiny_model.read_bytes()


@pytest.fixture
def hubs():
    made = []

    def make(*args) -> MockHub:
        made.append(MockHub(*args))
        return made[-1]

    yield make
    for hub in made:
        hub.close()


@pytest.fixture
def hub(hubs, tiny) -> MockHub:
    hub = hubs()
    hub.files = {"README.md": b"Hello", "tiny-Q2_K.gguf": b"junk" * 10, GGUF: tiny}
    return hub


@pytest.fixture
def store(snug, tmp_path, hub) -> Store:
    return Store(snug, tmp_path / "my models", hub)


def test_a_later_pull_adds_the_projector_and_replaces_it(store, hub, tiny, tmp_path):
    store.pull()
    hub.files |= {"mmproj-F32.gguf": b"larger", "other/mmproj-F16.gguf": b"another model's"}
    for case in CASES.values():
        hub.files["mmproj-tiny-f16.gguf"] = eyes = write_projector(tmp_path / "eyes.gguf", case).read_bytes()
        store.pull()
        layers = [
            (each["mediaType"].split(".")[-1], store.blob(each).read_bytes()) for each in store.manifest()["layers"]
        ]
        assert layers == [("model", tiny), ("projector", eyes)]


def test_the_files_for_ollama_define_the_model(store, hub):
    def definition():
        store.pull()
        shown = store.snug.json("show", NAME)
        return shown["template"], shown["system"], shown["parameters"]

    store.pull()
    hub.files |= {"template": b"Q: {{ .Prompt }}", "system": b"Be brief", "params": b'{"top_k": 3, "stop": ["Q:"]}'}
    assert definition() == ("Q: {{ .Prompt }}", "Be brief", {"top_k": 3, "stop": ["Q:"]})
    hub.files["system"] = b"Be kind"
    assert definition()[1] == "Be kind"
    assert hub.ranges(".gguf") == [None]
    assert len(store.files("**/*")) == 6
    store.snug("rm", NAME)
    store.snug("run", NAME, "Hi", "-n", 1)


@pytest.mark.parametrize(
    "files",
    [
        {"template": b"{% if tools %}{% endif %}", "params": b'{"top_k": 3,}'},
        {"template": b"a" * (MIB + 1), "params": b""},
        {"template": b"{{ if .System }}", "params": json.dumps({"stop": ["a" * 4097]}).encode()},
    ],
)
def test_an_unusable_file_for_ollama_is_passed_over(files, store, hub, tiny):
    hub.files |= files | {"system": b"Be brief", "folder/params": b"{}"}
    store.pull()
    assert store.model() == [tiny, b"Be brief"]


def test_a_gguf_is_stored_in_ollamas_layout(store, tiny):
    store.pull()
    manifest = store.manifest()
    assert manifest["schemaVersion"] == 2
    assert manifest["mediaType"] == "application/vnd.docker.distribution.manifest.v2+json"
    assert [layer["mediaType"] for layer in manifest["layers"]] == ["application/vnd.ollama.image.model"]
    assert store.model() == [tiny]
    config = json.loads(store.blob(manifest["config"]).read_text())
    assert (config["model_format"], config["model_family"]) == ("gguf", "llama")
    assert len(store.files("**/*")) == 3


def test_spellings_share_one_name_and_one_download(store, hub):
    store.pull(f"{NAME}:Q4_K_M")
    store.pull("https://HuggingFace.co/owner/repo:q4_k_m")
    store.pull(f"https://huggingface.co/{REPOSITORY}/blob/main/{GGUF}")
    assert store.files("manifests/**/*") == [store.folder / "manifests" / NAME / tag for tag in ("Q4_K_M", GGUF)]
    assert hub.ranges(".gguf") == [None]


def test_a_stored_model_needs_no_network(store, hub, tiny_model):
    tokens = store.snug("tokenize", tiny_model, stdin="hello").stdout
    assert store.snug("tokenize", NAME, stdin="hello").stdout == tokens
    hub.requests.clear()
    assert store.snug("tokenize", NAME.upper(), stdin="hello").stdout == tokens
    assert hub.requests == []


def test_a_split_model_in_a_folder_becomes_layers_in_order(store, hub, tmp_path):
    write_model(tmp_path / "big #1-Q8_0.gguf", parts=3)
    parts = sorted(tmp_path.glob("*.gguf"))
    hub.files |= {f"Q8_0/{part.name}": part.read_bytes() for part in reversed(parts)}
    store.pull(f"{NAME}:q8_0")
    assert store.model("q8_0") == [part.read_bytes() for part in parts]


def test_an_unknown_quant_lists_the_known_ones(store):
    assert "has no Q5_1. It has Q2_K, Q4_K_M" in store.pull(f"{NAME}:Q5_1", status=1)


def test_an_update_frees_the_old_file_once_no_name_uses_it(store, hub, tiny):
    store.pull()
    store.pull(f"{NAME}:Q4_K_M")
    old = store.blob(store.manifest()["layers"][0])
    hub.files[GGUF] = new = tiny[:-1] + b"!"
    store.pull()
    assert (store.model(), store.model("Q4_K_M")) == ([new], [tiny])
    store.pull(f"{NAME}:Q4_K_M")
    assert not old.exists()
    store.blob(store.manifest()["config"])


def test_a_mirror_that_lists_only_the_branch(store, hub, tiny):
    hub.tamper = lambda request, reply: Reply(404) if re.search("/tree/(?!main)", request.target) else None
    store.pull()
    assert store.model() == [tiny]


def test_a_push_during_the_pull_does_not_mix_revisions(store, hub, tiny):
    hub.tamper = lambda request, reply: hub.files.update({GGUF: b"newer"})
    store.pull()
    assert store.model() == [tiny]


@pytest.mark.parametrize("victim", ["manifest", "blob"])
def test_a_pull_repairs_a_damaged_model(store, tiny, victim):
    store.pull()
    path = store.blob(store.manifest()["layers"][0]) if victim == "blob" else store.files("manifests/**/*")[0]
    path.write_text("{")
    store.pull()
    assert store.model() == [tiny]


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_broken_connections_are_resumed(store, hub, tiny, knows_ranges):
    hub.knows_ranges = knows_ranges
    on_file(hub, cut(MIB), times=2)
    store.pull()
    assert store.model() == [tiny]
    starts = (MIB, 2 * MIB if knows_ranges else MIB)
    assert hub.ranges(".gguf") == [None, *(f"bytes={start}-{len(tiny) - 1}" for start in starts)]


def test_a_stalled_connection_is_given_up(store, hub, tiny):
    on_file(hub, cut(MIB, stall=True), times=1)
    store.pull(env={"HF_HUB_DOWNLOAD_TIMEOUT": 2})
    assert store.model() == [tiny]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_pull_leaves_the_store_whole_and_resumes(store, hub, tiny, stop):
    on_file(hub, cut(MIB, stall=True), times=1)
    with store.start() as pull:
        wait_until(lambda: store.partial_bytes() == MIB)
        pull.send_signal(stop)
    assert pull.returncode != 0
    assert store.published() == []
    store.pull()
    assert store.model() == [tiny]
    assert hub.ranges(".gguf") == [None, f"bytes={MIB}-{len(tiny) - 1}"]


def test_a_disk_that_fills_up_leaves_the_store_whole_and_the_pull_resumes(store, hub, tiny):
    assert f"cannot write {store.folder}" in store.pull(under=disk_of(MIB), status=1)
    assert store.published() == []
    store.pull()
    assert store.model() == [tiny]
    assert hub.ranges(".gguf") == [None, f"bytes={MIB}-{len(tiny) - 1}"]


def test_room_is_checked_before_the_download(store, hub):
    hub.listed[GGUF] = {"size": 1 << 60}
    assert "more on the disk" in store.pull(status=1)
    assert hub.ranges(".gguf") == []


def test_a_damaged_download_is_discarded(store, hub):
    on_file(hub, flip_a_bit)
    assert f"{GGUF} arrived damaged" in store.pull(status=1)
    assert store.files("**/*") == []


def test_a_damaged_partial_file_is_fetched_again(store, tiny):
    store.pull(under=disk_of(MIB), status=1)
    store.files("blobs/partial/*")[0].write_bytes(bytes(MIB))
    store.pull()
    assert store.model() == [tiny]


def test_the_partial_file_of_an_older_version_is_dropped(store, hub, tiny):
    store.pull(under=disk_of(MIB), status=1)
    hub.files[GGUF] = tiny[:-1] + b"!"
    store.pull()
    assert hub.ranges(".gguf") == [None, None]
    assert store.partial_bytes() == 0


def test_a_file_that_is_no_model_is_not_kept(store):
    assert "so it was not kept" in store.pull(f"{NAME}:Q2_K", status=1)
    assert store.files("**/*") == []


def test_a_large_file_that_is_no_model_is_refused_before_its_end(store, hub):
    hub.files[GGUF] = bytes(70 * MIB)
    assert "so it was not kept" in store.pull(under=disk_of(65 * MIB), status=1)
    assert store.files("**/*") == []


def test_a_second_pull_waits_for_the_first(store, hub, tiny):
    on_file(hub, cut(MIB, stall=True), times=1)
    with store.start() as first:
        assert hub.stalled.wait(120)
        with store.start() as second:
            waited = any("waiting for another pull" in line for line in second.stderr)
            hub.release.set()
            second.stderr.read()
        first.stderr.read()
    assert (waited, first.returncode, second.returncode) == (True, 0, 0)
    assert store.model() == [tiny]
    assert len(hub.ranges(".gguf")) == 2


@pytest.mark.measures_memory
def test_a_download_does_not_fill_the_page_cache(store, hub, tmp_path):
    model = write_model(tmp_path / "large.gguf", Model(ffn=24576), sparse=True)
    hub.files[GGUF] = model.read_bytes()
    with memory_group() as group:
        store.pull(under=group.launcher)
        assert group.peak() < model.stat().st_size / 2
    assert len(hub.ranges(".gguf")) == 4  # its start, and three parts at once


def test_the_token_goes_to_the_hub_and_not_where_it_redirects(store, hub, hubs, tiny):
    cdn = hubs()
    cdn.tamper = lambda request, reply: cdn.content(tiny, request)
    on_file(hub, lambda reply: Reply(302, headers={"Location": f"{cdn.url}/signed"}))
    store.pull(NAME.lower(), env={"HF_TOKEN": '"hf_example"\r\n'})
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hf_example"}
    assert [request.headers["Authorization"] for request in cdn.requests] == [None]


def sign_addresses(hub: MockHub, cdn: MockHub, uses: int, refusal: Reply) -> list[Request]:
    """Sends each request for GGUF to a new address, which serves so many times. Returns the refused requests."""
    refused = []

    def serve(request, reply):
        if len(cdn.ranges(request.target)) <= uses:
            return cdn.content(hub.files[GGUF], request)
        refused.append(request)
        return refusal

    def redirect(request, reply):
        if request.target.endswith(GGUF):
            return Reply(302, headers={"Location": f"{cdn.url}/signed/{len(hub.requests)}"})

    hub.tamper, cdn.tamper = redirect, serve
    return refused


@pytest.mark.parametrize(
    ("uses", "refusal", "redirects", "refusals"),
    [(9, Reply(403), 1, 0), (2, Reply(403), 2, 1), (2, Reply(200, b"<html>Expired"), 2, 1), (1, Reply(403), 4, 1)],
)
def test_a_signed_address_is_used_while_it_serves(store, hub, hubs, tmp_path, uses, refusal, redirects, refusals):
    model = write_model(tmp_path / GGUF, Model(weight_type="Q8_0", vocabulary=60000), sparse=True)
    hub.files[GGUF] = model.read_bytes()  # its header comes in four ranges, one after another
    cdn = hubs()
    refused = sign_addresses(hub, cdn, uses, refusal)
    store.snug("plan", NAME, "--machine", ROOT / "tests/machines/laptop-8g.json", env={"HF_TOKEN": "hf_example"})
    assert (len(hub.ranges(GGUF)), len(refused), len(cdn.requests)) == (redirects, refusals, 4 + refusals)
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hf_example"}
    assert {request.headers["Authorization"] for request in cdn.requests} == {None}


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("HOME", ".", ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", "cache", "cache/huggingface/token"),
        ("HF_HOME", "my hub", "my hub/token"),
        ("HF_TOKEN_PATH", "secret", "secret"),
    ],
)
def test_the_token_of_a_login_is_used_unless_another_is_set(store, hub, tmp_path, variable, value, file):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(b"hf_saved\r\n")
    for given, refusal, sent in ("", "", "Bearer hf_saved"), ("hf_given", "", "Bearer hf_given"), ("", "True", None):
        hub.requests.clear()
        store.pull(env={variable: tmp_path / value, "HF_TOKEN": given, "HF_HUB_DISABLE_IMPLICIT_TOKEN": refusal})
        assert {request.headers["Authorization"] for request in hub.requests} == {sent}


def test_a_mirrors_link_to_the_next_page_stays_on_the_mirror(store, hub, hubs, tiny):
    origin = hubs()

    def relink(request, reply):
        reply.headers = {name: value.replace(hub.url, origin.url) for name, value in reply.headers.items()}

    hub.tamper = relink
    store.pull()
    assert (store.model(), origin.requests) == ([tiny], [])


def test_a_proxy_is_used_unless_the_host_is_exempt(store, hub, hubs, tiny):
    proxy = hubs()
    proxy.files = hub.files
    store.pull(env={"http_proxy": proxy.url})
    assert (store.model(), hub.requests) == ([tiny], [])
    assert all(request.target.startswith(hub.url) for request in proxy.requests)
    proxy.requests.clear()
    store.pull(env={"http_proxy": proxy.url, "no_proxy": "127.0.0.1"})
    assert proxy.requests == []


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_a_certificate_must_be_trusted(store, hub, hubs, tmp_path, tiny, variable):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = hubs(tls)
    secure.files = hub.files
    env = {"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": "", "CURL_CA_BUNDLE": ""}
    assert "certificate" in store.pull(env=env, status=1)

    env[variable] = certificate
    on_file(secure, lambda reply: Reply(302, headers={"Location": f"{hub.url}/plain"}), times=1)
    store.pull(env=env, status=1)
    assert hub.requests == []
    store.pull(env=env)
    assert store.model() == [tiny]


@pytest.mark.parametrize(
    ("reply", "token", "message", "attempts"),
    [
        (Reply(401), "", "no such repository, or it is private", 1),
        (Reply(401), "hf_old", "Check that HF_TOKEN is valid", 1),
        (Reply(403, headers={"X-Error-Code": "GatedRepo"}), "", "accept its terms", 1),
        (Reply(403, b"Blocked\x1b[2J"), "", "(Blocked?[2J). Access is denied", 1),
        (Reply(404), "", "no such repository or file", 1),
        (Reply(429, headers={"RateLimit": '"api";r=0;t=240'}), "", "asks to wait 240 seconds", 1),
        (Reply(503, headers={"Retry-After": "0"}), "", "status 503", 7),
        (Reply(302, headers={"Location": "/again"}), "", "redirects", 11),
        (Reply(200, b"<html>Sign in to the Wi-Fi</html>"), "", "not in the Hub's format", 1),
        (Reply(200, b'{"sha": "../.."}'), "", "impossible revision", 1),
        (Reply(200, b" " * 5 * MIB), "", "sent more than", 1),
    ],
)
def test_a_bad_answer_is_explained(store, hub, reply, token, message, attempts):
    hub.tamper = lambda request, _: reply
    assert message in store.pull(env={"HF_TOKEN": token}, status=1)
    assert len(hub.requests) == attempts


@pytest.mark.parametrize("status", [429, 502])
def test_a_passing_refusal_is_retried(store, hub, tiny, status):
    on_file(hub, lambda reply: Reply(status), times=1)
    store.pull()
    assert store.model() == [tiny]


def test_another_file_in_the_models_place_is_refused(store, hub):
    on_file(hub, lambda reply: Reply(200, b"<html>Blocked</html>"))
    assert "a file of 20 bytes" in store.pull(status=1)


def test_a_file_name_cannot_leave_the_repository(store, hub):
    hub.listed[GGUF] = {"path": f"../../{GGUF}"}
    assert "impossible name" in store.pull(status=1)


def test_being_offline_is_explained(store):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot reach {host}" in store.pull(env={"HF_ENDPOINT": f"http://{host}"}, status=1)


@pytest.mark.parametrize(
    ("variable", "value"), [("HF_ENDPOINT", "127.0.0.1"), ("HF_TOKEN", "a\nb"), ("HF_HUB_DOWNLOAD_TIMEOUT", "soon")]
)
def test_a_malformed_variable_is_named(store, variable, value):
    assert variable in store.pull(env={variable: value}, status=2)


@pytest.fixture
def folder(tmp_path) -> Path:
    config = LLAMA | {"hidden_size": 256, "intermediate_size": 512}
    return write_checkpoint(tmp_path / "my llama", config, shards=2)


@pytest.fixture
def checkpoint(folder) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def converted(store: Store) -> Path:
    """The GGUF file of the one local folder in the store."""
    [manifest] = store.files("manifests/local/*/*/*")
    return store.blob(json.loads(manifest.read_text())["layers"][0])


@pytest.mark.parametrize(("tag", "weight_type"), [("latest", "BF16"), ("q8_0", "Q8_0"), ("Q4_K_M", "Q4_K")])
def test_safetensors_are_converted_as_they_stream(store, hub, checkpoint, tag, weight_type):
    hub.files = dict(checkpoint)
    store.pull(f"{NAME}:{tag}")
    tensors = gguf.GGUFReader(store.blob(store.manifest(tag)["layers"][0])).tensors
    assert {tensor.name: tensor.tensor_type.name for tensor in tensors}["blk.1.attn_q.weight"] == weight_type
    assert len(store.files("**/*")) == 3

    hub.requests.clear()
    hub.files["README.md"] = b"New words"
    store.pull(f"{NAME}:{tag}")
    assert hub.ranges(".safetensors") == []


@pytest.mark.parametrize("knows_ranges", [True, False])
@pytest.mark.parametrize("mishap", ["kill", "full disk"])
def test_a_conversion_resumes_to_the_same_bytes(store, hub, checkpoint, folder, mishap, knows_ranges):
    hub.files, hub.knows_ranges = checkpoint, knows_ranges
    store.pull(folder)
    expected = converted(store).read_bytes()
    converted(store).unlink()
    if mishap == "kill":
        on_file(hub, cut(len(checkpoint[WEIGHTS[1]]) - 1000, stall=True), WEIGHTS[1], times=1)
        with store.start() as pull:
            wait_until(lambda: hub.stalled.is_set() and store.partial_bytes() > len(expected) - 300_000)
            pull.kill()
    else:
        assert "cannot write" in store.pull(under=disk_of(len(expected) - 1000), status=1)
    hub.requests.clear()
    store.pull()
    assert store.model() == [expected]
    assert None not in hub.ranges(".safetensors")


def test_a_damaged_source_is_caught_even_across_a_resume(store, hub, checkpoint):
    hub.files = checkpoint
    on_file(hub, flip_a_bit, WEIGHTS[1], times=1)
    assert "cannot write" in store.pull(
        under=disk_of(sum(len(checkpoint[file]) for file in WEIGHTS) - 200_000), status=1
    )
    assert f"{WEIGHTS[1]} arrived damaged" in store.pull(status=1)
    assert store.files("**/*") == []
    store.pull()


def test_a_folder_is_converted_once_and_again_when_it_changes(store, folder, checkpoint):
    store.snug("tokenize", f"{folder}:Q8_0")
    first = converted(store)
    written = first.stat().st_mtime_ns
    store.pull(f"{folder}/.:q8_0")
    store.snug("tokenize", f"{folder}/:Q8_0")
    assert converted(store).stat().st_mtime_ns == written

    weights = folder / WEIGHTS[1]
    weights.write_bytes(checkpoint[WEIGHTS[1]][:-2] + bytes(2))
    os.utime(weights, (1e9, 1e9))
    store.snug("tokenize", f"{folder}:Q8_0")
    assert converted(store) != first
    assert not first.exists()


def test_a_blob_that_a_pull_counts_on_survives_the_deletion_of_its_name(store, hub, tmp_path):
    write_model(tmp_path / "big-Q8_0.gguf", parts=2)
    first, second = sorted(tmp_path.glob("*.gguf"))
    hub.files |= {part.name: part.read_bytes() for part in (first, second)}
    store.pull(f"{NAME}:Q8_0")
    store.snug("cp", f"{NAME}:Q8_0", "old")
    store.snug("rm", f"{NAME}:Q8_0")
    hub.files[second.name] = new = second.read_bytes()[:-1] + b"!"
    on_file(hub, cut(1000, stall=True), times=1)
    with store.start(f"{NAME}:Q8_0") as pull:
        assert hub.stalled.wait(120)
        store.snug("rm", "old")
        assert store.published() == []
        hub.release.set()
        pull.stderr.read()
    assert store.model("Q8_0") == [first.read_bytes(), new]
