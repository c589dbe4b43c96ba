"""Models in Ollama's format, made without snug."""

import hashlib
import json
from pathlib import Path

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
CONFIG = {"model_format": "gguf", "model_family": "llama", "model_type": "1M", "file_type": "F32"}
MODELFILE = '''# A comment
FROM ./my models/tiny.gguf
TEMPLATE """{{ .System }}
# "{{ .Prompt }}"
"""
SYSTEM Réponds "vite"
PARAMETER temperature 0.50
PARAMETER num_predict 3
PARAMETER stop "User: "
PARAMETER stop 12
LICENSE """One

Two"""
MESSAGE user Hi
MESSAGE assistant "Hello"
'''


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Image:
    """A manifest and its blobs. Each keyword is a kind of layer, with bytes, text or what becomes JSON."""

    def __init__(self, config: dict = CONFIG, **layers: object):
        self.blobs: dict[str, bytes] = {}
        document = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self._add("application/vnd.docker.container.image.v1+json", config),
            "layers": [self._add(f"application/vnd.ollama.image.{kind}", data) for kind, data in layers.items()],
        }
        self.manifest = json.dumps(document, indent=1).encode()

    def _add(self, media_type: str, data: object) -> dict:
        if not isinstance(data, bytes):
            data = (data if isinstance(data, str) else json.dumps(data)).encode()
        self.blobs[digest(data)] = data
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    def write(self, store: Path, name: str, tag: str = "latest") -> Path:
        path = store / "manifests/registry.ollama.ai/library" / name / tag
        for folder in (path.parent, store / "blobs"):
            folder.mkdir(parents=True, exist_ok=True)
        for key, data in self.blobs.items():
            (store / "blobs" / key.replace(":", "-")).write_bytes(data)
        path.write_bytes(self.manifest)
        return path


def store_of(snug) -> Path:
    return snug.home / ".ollama/models"


def blobs_in(store: Path) -> dict[str, bytes]:
    return {path.name.replace("-", ":"): path.read_bytes() for path in store.glob("blobs/sha256-*")}
