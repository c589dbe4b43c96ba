"""`snug pull` and `push` against Docker's registry, and against a mock that misbehaves. Both are on loopback."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import base64
import hashlib
import shutil
import subprocess
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from mock_hub import Reply, cut, flip_a_bit, on_file
from mock_registry import TOKEN_PATH, MockRegistry, weights
from model_writer import Model, write_model
from ollama_store import Image, digest, store_of
from programs import disk_of
from registries import assert_empty, assert_stored, docker, image, registry, snug  # noqa: F401
from serving import wait_until
from sizes import MIB


@pytest.fixture(scope="module")
def large(tmp_path_factory) -> bytes:
    """Long enough for three parts after its first 64 MiB, each with marks of its own."""
    data = bytearray(
        write_model(tmp_path_factory.mktemp("large") / "m.gguf", Model(ffn=24576), sparse=True).read_bytes()
    )
    for index in range(1, len(data) // MIB):
        data[index * MIB] = index
    assert 128 * MIB < len(data) < 160 * MIB
    return bytes(data)


def test_a_model_goes_to_a_real_registry_and_back(snug, docker, large):
    image = Image(model=large, system="Twice", license="Twice")
    image.write(store_of(snug), "tiny")
    name = f"{docker}/me/tiny:v1"
    snug("cp", "tiny", name)
    assert "use --insecure" in snug("push", name, status=1).stderr
    snug("push", name, "--insecure")
    shutil.rmtree(store_of(snug))
    assert "neither a file nor a model at" in snug("pull", f"{docker}/me/other", "--insecure", status=1).stderr
    snug("pull", name, "--insecure")
    assert_stored(snug, image)


def test_run_pulls_a_name_once_and_pull_updates_it(snug, registry, tiny_model):
    registry.image = Image(model=tiny_model.read_bytes(), system="Old")
    snug("run", "tiny", "Hi", "-n", 1)
    registry.requests.clear()
    snug("tokenize", "TINY")
    assert registry.requests == []
    registry.image = Image(model=tiny_model.read_bytes(), system="New")
    snug("pull", "tiny")
    assert len(registry.requests) == 2
    assert_stored(snug, registry.image)


def test_a_mistyped_path_is_not_asked_of_the_registry(snug, registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("models", "tiny"):
        (tmp_path / folder).mkdir()
    for path in ("absent.gguf", "a.GGUF:Q8_0", "a.gguf.part", "./tiny2", "models/tiny", "old/models/tiny", "x/a.bin"):
        assert f"cannot open {path}: No such file" in snug("run", path, "Hi", status=1).stderr
    (tmp_path / "models/config.json").touch()
    assert "holds no GGUF file" in snug("run", "models", "Hi", status=1).stderr
    assert registry.requests == []
    assert "use hf.co/Own/Repo" in snug("run", "Own/Repo", "Hi", status=1).stderr
    snug("tokenize", "tiny")


def test_a_token_is_renewed_and_kept_from_where_a_blob_redirects(snug, registry, image):
    cdn = MockRegistry(image)
    registry.token = "first"

    def redirect(reply):
        if reply.status == 401:
            return None
        registry.token += "+"
        return Reply(307, headers={"Location": f"{cdn.url}/v2/library/tiny/blobs/{weights(image)}"})

    on_file(registry, redirect, weights(image))
    on_file(cdn, cut(MIB), weights(image), times=2)
    snug("pull", "tiny")
    cdn.close()
    assert_stored(snug, image)
    assert [request.headers["Authorization"] for request in cdn.requests] == [None] * 3


def test_the_request_for_a_token_is_signed_with_ollamas_key(snug, registry, tmp_path):
    key = snug.home / ".ollama/id_ed25519"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    registry.token = "secret"
    snug("pull", "tiny")
    [request] = [request for request in registry.requests if request.target.startswith(TOKEN_PATH)]
    query = parse_qs(urlsplit(request.target).query)
    assert list(query) == ["nonce", "scope", "service", "ts"]
    assert (query["scope"], query["service"]) == (["repository:library/tiny:pull,push"], ["mock"])

    public, signature = request.headers["Authorization"].split(":")
    assert public == key.with_suffix(".pub").read_text().split()[1]
    nothing = base64.b64encode(hashlib.sha256().hexdigest().encode()).decode()
    (tmp_path / "message").write_text(f"GET,{registry.url}{request.target},{nothing}")
    (tmp_path / "signature").write_bytes(base64.b64decode(signature))
    (tmp_path / "key").write_bytes(bytes.fromhex("302a300506032b6570032100") + base64.b64decode(public)[-32:])
    verify = "openssl pkeyutl -verify -pubin -inkey key -keyform DER -rawin -in message -sigfile signature"
    subprocess.run(verify.split(), cwd=tmp_path, check=True)

    key.write_text(key.read_text()[:200])
    assert "is not an Ed25519 key" in snug("pull", "tiny", status=1).stderr


def test_a_token_is_not_asked_of_another_host(snug, registry, image):
    other = MockRegistry(image)
    registry.token, registry.realm = "secret", other.realm
    assert "another host" in snug("pull", "tiny", status=1).stderr
    other.close()
    assert other.requests == []


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(200, b"<html>"), "not a manifest"),
        (Reply(200, Image(system="Cloud").manifest), "no GGUF file"),
        (Reply(200, Image(model="abc").manifest.replace(b"sha256:", b"sha256:../")), "not a SHA-256"),
        (Reply(200, Image(model="abc").manifest.replace(b'"size": 3', b'"size": %d' % (1 << 60))), "more on the disk"),
        (Reply(401, headers={"WWW-Authenticate": 'Basic realm="a"'}), "status 401"),
        (Reply(412, b"Upgrade\x1b[2J"), "(Upgrade?[2J)"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_blob(snug, registry, reply, message):
    registry.tamper = lambda request, _: reply
    assert message in snug("pull", "tiny", status=1).stderr
    assert len(registry.requests) == 1


def test_a_failed_update_leaves_the_old_model(snug, registry, image, tiny_model):
    snug("pull", "tiny")
    registry.image = Image(model=tiny_model.read_bytes()[:-1] + b"!")
    on_file(registry, flip_a_bit, weights(registry.image))
    assert "arrived damaged" in snug("pull", "tiny", status=1).stderr
    assert_stored(snug, image)


@pytest.mark.parametrize("layer", [{"params": {"stop": {"a": 1}}}, {"template": "x" * (MIB + 1)}], ids=["bad", "long"])
def test_an_update_that_could_not_be_run_leaves_the_old_model(snug, registry, image, tiny_model, layer):
    snug("pull", "tiny")
    registry.image = Image(model=tiny_model.read_bytes(), **layer)
    assert "was not kept" in snug("pull", "tiny", status=1).stderr
    assert_stored(snug, image)


def test_parts_come_at_once_and_a_kill_loses_only_those_past_a_gap(snug, registry, large):
    registry.image = image = Image(model=large)
    together = threading.Barrier(3, timeout=120)

    def stall_the_second_part(request, reply):
        start = int(request.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        if start > 0:
            together.wait()
        return cut(MIB, stall=True)(reply) if start == 96 * MIB else None

    def paused() -> bool:
        notes = [path.read_text() for path in store_of(snug).glob("blobs/partial/*.whole")]
        return notes == [str(96 * MIB)] and next(store_of(snug).glob("blobs/partial/*-0")).stat().st_size == len(large)

    registry.tamper = stall_the_second_part
    with subprocess.Popen([snug.path, "pull", "tiny"], env=snug.env) as pull:
        try:
            wait_until(paused)
        finally:
            pull.kill()
    assert_empty(snug)
    registry.tamper, registry.requests = lambda request, reply: None, []
    snug("pull", "tiny")
    assert_stored(snug, image)
    assert min(int(text[6:].split("-")[0]) for text in registry.ranges(weights(image))) == 96 * MIB


def test_a_full_disk_among_the_parts_is_survived_even_without_ranges(snug, registry, large):
    registry.image = image = Image(model=large)
    assert "cannot write" in snug("pull", "tiny", under=disk_of(110 * MIB), status=1).stderr
    assert_empty(snug)
    registry.knows_ranges, registry.requests = False, []
    snug("pull", "tiny")
    assert_stored(snug, image)
    assert len(registry.ranges(weights(image))) == 2


def test_a_push_starts_a_lost_upload_again_and_skips_what_is_there(snug, registry, image):
    image.write(store_of(snug), "tiny")
    registry.image, registry.token = Image(), "secret"
    faults = [Reply(416)]
    registry.tamper = lambda request, reply: faults.pop() if faults and request.method == "PATCH" else None
    snug("push", "tiny")
    assert (registry.image.manifest, registry.image.blobs, faults) == (image.manifest, image.blobs, [])
    registry.requests.clear()
    snug("push", "tiny")
    assert {request.method for request in registry.requests} == {"GET", "HEAD", "PUT"}


def test_a_damaged_blob_is_not_pushed(snug, registry, image):
    image.blobs[digest(b"Twice")] = b"Twine"
    image.write(store_of(snug), "tiny")
    registry.image = Image()
    assert "is damaged" in snug("push", "tiny", status=1).stderr
    assert registry.image.manifest == Image().manifest
