"""A Hugging Face Hub on loopback, which can be told to misbehave."""

import contextlib
import hashlib
import json
import math
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from sizes import MIB

REPOSITORY = "Owner/Repo"
PAGE = 3


@dataclass
class Request:
    target: str
    headers: Message
    method: str = "GET"
    body: bytes = b""


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut: int | None = None  # hang up after this many bytes of the body
    stall: bool = False  # but not before `MockHub.release` is set


class MockHub:
    """Serves `files` as REPOSITORY. `tamper` may change each reply, or return another."""

    def __init__(self, tls: ssl.SSLContext | None = None):
        self.files: dict[str, bytes] = {}
        self.listed: dict[str, dict] = {}  # what the listing says of a file instead of the truth
        self.tamper: Callable[[Request, Reply], Reply | None] = lambda request, reply: None
        self.knows_ranges = True
        self.requests: list[Request] = []
        self.stalled = threading.Event()
        self.release = threading.Event()
        self._revisions: dict[str, dict[str, bytes]] = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def ranges(self, ending: str) -> list[str | None]:
        """The Range header of each request for a file."""
        return [request.headers["Range"] for request in self.requests if request.target.endswith(ending)]

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        url = urlsplit(request.target)
        path = unquote(url.path)
        if REPOSITORY not in path and (at := path.lower().find(REPOSITORY.lower())) >= 0:
            return Reply(307, headers={"Location": request.target.replace(path[at : at + len(REPOSITORY)], REPOSITORY)})
        if path == f"/api/models/{REPOSITORY}":
            revision = hashlib.sha1(b"".join(name.encode() + data for name, data in self.files.items())).hexdigest()
            self._revisions[revision] = self._revisions["main"] = dict(self.files)
            reply = Reply(200, json.dumps({"id": REPOSITORY, "sha": revision}).encode())
        elif path.startswith(f"/api/models/{REPOSITORY}/tree/"):
            reply = self._tree(path, int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif path.startswith(f"/{REPOSITORY}/resolve/"):
            revision, name = path.split("/", 5)[4:]
            reply = self.content(self._revisions[revision][name], request)
        else:
            reply = Reply(401, b'{"error":"Invalid username or password."}')
        return self.tamper(request, reply) or reply

    def content(self, data: bytes, request: Request) -> Reply:
        if not (self.knows_ranges and request.headers["Range"]):
            return Reply(200, data)
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        return Reply(206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"})

    def _tree(self, path: str, cursor: int) -> Reply:
        entries = [{"type": "directory", "path": "folder", "size": 0, "oid": "0" * 40}]
        for name, data in self._revisions[path.rsplit("/", 1)[1]].items():
            entry = {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            if name.endswith((".gguf", ".safetensors")):
                entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
            entries.append(entry | self.listed.get(name, {}))
        reply = Reply(200, json.dumps(entries[cursor : cursor + PAGE]).encode())
        if cursor + PAGE < len(entries):
            reply.headers["Link"] = f'<{self.url}{path}?recursive=true&cursor={cursor + PAGE}>; rel="next"'
        return reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        hub = self.server.hub
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = hub.answer(Request(self.path, self.headers, self.command, body))
        self.send_response(reply.status)
        for name, value in ({"Content-Length": str(len(reply.body))} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply.body[: reply.cut])
        if reply.stall:
            hub.stalled.set()
            hub.release.wait()
        self.close_connection = reply.cut is not None

    def do_HEAD(self):
        self.do_GET()

    do_POST = do_PATCH = do_PUT = do_HEAD

    def log_message(self, *args):
        pass


def on_file(hub: MockHub, change, ending: str = ".gguf", times: float = math.inf):
    """Applies `change` to the first `times` replies to requests for more of the file than its header."""
    changed = []

    def tamper(request, reply):
        header_only = int(request.headers.get("Range", f"-{MIB}").split("-")[1]) < 10_000
        if request.target.endswith(ending) and not header_only and len(changed) < times:
            changed.append(reply)
            return change(reply)

    hub.tamper = tamper


def cut(size: int, stall: bool = False):
    return lambda reply: Reply(reply.status, reply.body, reply.headers, cut=size, stall=stall)


def flip_a_bit(reply: Reply):
    body = bytearray(reply.body)
    body[len(body) // 8 * 2] ^= 1
    reply.body = bytes(body)
