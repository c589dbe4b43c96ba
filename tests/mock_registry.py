"""A registry of Ollama's kind on loopback."""

import json
from urllib.parse import urlsplit

from mock_hub import MockHub, Reply, Request
from ollama_store import Image, digest

TOKEN_PATH = "/v2/token"


class MockRegistry(MockHub):
    """Serves `image` as library/tiny and takes uploads. With a `token` it challenges whoever lacks it."""

    def __init__(self, image: Image):
        super().__init__()
        self.image = image
        self.token = ""
        self.realm = self.url + TOKEN_PATH
        self.upload = b""

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        reply = self._reply(request, urlsplit(request.target).path)
        return self.tamper(request, reply) or reply

    def _reply(self, request: Request, path: str) -> Reply:
        if path == TOKEN_PATH:
            return Reply(200, json.dumps({"token": self.token}).encode())
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            challenge = f'Bearer realm="{self.realm}",service="mock",scope="repository:library/tiny:pull,push"'
            return Reply(401, headers={"WWW-Authenticate": challenge})
        if request.method in ("POST", "PATCH"):
            self.upload = self.upload + request.body if request.method == "PATCH" else b""
            return Reply(202, headers={"Location": "/upload"})
        if request.method == "PUT":
            if path == "/upload":
                self.image.blobs[digest(self.upload)] = self.upload
            else:
                self.image.manifest = request.body
            return Reply(201)
        if path == "/v2/library/tiny/manifests/latest":
            return Reply(200, self.image.manifest)
        data = self.image.blobs.get(path.removeprefix("/v2/library/tiny/blobs/"))
        return Reply(404) if data is None else self.content(data, request)


def weights(image: Image) -> str:
    return next(layer["digest"] for layer in json.loads(image.manifest)["layers"])
