"""Fixtures and checks for the tests that pull from a registry or push to one."""

import json
import re
import subprocess

import pytest

from mock_registry import MockRegistry
from ollama_store import Image, blobs_in, digest, store_of
from serving import wait_until


@pytest.fixture
def snug(snug):
    snug.drop_proxies()
    return snug


@pytest.fixture
def image(tiny_model) -> Image:
    return Image(model=tiny_model.read_bytes(), system="Twice", license="Twice", template="")


@pytest.fixture
def registry(snug, image):
    registry = MockRegistry(image)
    snug.env["SNUG_REGISTRY"] = registry.url
    yield registry
    registry.close()


@pytest.fixture
def docker(tmp_path):
    """The host and port of a real registry."""
    config, log = tmp_path / "config.yml", tmp_path / "log"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    config.write_text(f"version: 0.1\nstorage: {json.dumps(storage)}\nhttp: {{addr: '127.0.0.1:0'}}\n")
    with (
        log.open("w") as output,
        subprocess.Popen(["docker-registry", "serve", config], stdout=output, stderr=output) as server,
    ):
        try:
            wait_until(lambda: "listening on" in log.read_text() or server.poll() is not None)
            yield re.findall(r"listening on ([\d.:]+)", log.read_text())[0]
        finally:
            server.kill()


def assert_stored(snug, image: Image):
    files = [path for path in store_of(snug).rglob("*") if path.is_file() and not path.name.startswith("sha256-")]
    assert [path.read_bytes() for path in files] == [image.manifest]
    assert blobs_in(store_of(snug)).keys() == image.blobs.keys()
    assert all(digest(data) == key for key, data in blobs_in(store_of(snug)).items())


def assert_empty(snug):
    assert (snug.json("list")["models"], blobs_in(store_of(snug))) == ([], {})
