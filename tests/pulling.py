"""A store that is filled from the mock Hub."""

import json
import subprocess
from pathlib import Path

from mock_hub import REPOSITORY, MockHub
from ollama_store import digest

NAME = f"hf.co/{REPOSITORY}"


class Store:
    """A store, and `snug pull` into it from the mock Hub."""

    def __init__(self, snug, folder: Path, hub: MockHub):
        self.snug = snug
        self.folder = folder
        snug.drop_proxies()
        snug.env = {name: value for name, value in snug.env.items() if not name.startswith("HF_")}
        snug.env |= {"HF_ENDPOINT": hub.url, "SNUG_MODELS": str(folder)}

    def pull(self, name: object = NAME, **options) -> str:
        return self.snug("pull", name, **options).stderr

    def start(self, name: str = NAME) -> subprocess.Popen:
        # Tests that run in the background inherit an ignored SIGINT.
        command = ["env", "--default-signal=INT", self.snug.path, "pull", name]
        return subprocess.Popen(command, env=self.snug.env, stderr=subprocess.PIPE, text=True)

    def blob(self, layer: dict) -> Path:
        path = self.folder / "blobs" / layer["digest"].replace(":", "-")
        assert (digest(path.read_bytes()), path.stat().st_size) == (layer["digest"], layer["size"])
        return path

    def manifest(self, tag: str = "latest") -> dict:
        return json.loads((self.folder / "manifests" / NAME / tag).read_text())

    def model(self, tag: str = "latest") -> list[bytes]:
        return [self.blob(layer).read_bytes() for layer in self.manifest(tag)["layers"]]

    def files(self, pattern: str) -> list[Path]:
        return sorted(path for path in self.folder.glob(pattern) if path.is_file())

    def published(self) -> list[Path]:
        return self.files("manifests/**/*") + self.files("blobs/*")

    def partial_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files("blobs/partial/*"))
