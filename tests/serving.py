"""Runs `snug serve` for a test, and speaks to it."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from conftest import HANG_SECONDS, Snug
from ollama_store import digest
from processes import worker_of

STOP_SECONDS = 60


def wait_until(condition, what="the condition", seconds=STOP_SECONDS):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return value


def frames_of(text: str) -> list[Any]:
    """Parses NDJSON or server-sent events. OpenAI's last frame is the string "[DONE]"."""
    lines = [line.removeprefix("data: ") for line in text.split("\n") if line and not line.startswith("event: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log_file: Path):
        self.process = process
        self.pid = process.pid
        self._log_file = log_file
        self.url: str = wait_until(self._address, "the server's address", HANG_SECONDS)
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=HANG_SECONDS, trust_env=False)

    def _address(self) -> str | None:
        assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.log()}"
        found = re.search(r"listening on (http://\S+)\n", self.log())
        return found[1] if found else None

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def request(self, method: str, path: str, body: object = None, status: int = 200, **options) -> httpx.Response:
        response = self.http.request(method, path, json=body, **options)
        assert response.status_code == status, f"{method} {path} gave {response.status_code}: {response.text}"
        return response

    def get(self, path: str, status: int = 200, **options) -> Any:
        return self.request("GET", path, None, status, **options).json()

    def post(self, path: str, body: object, status: int = 200, **options) -> Any:
        """None for a reply without a body."""
        response = self.request("POST", path, body, status, **options)
        return response.json() if response.content else None

    def stream(self, path: str, body: object, **options) -> list[Any]:
        return frames_of(self.request("POST", path, body, **options).text)


@contextmanager
def serve(
    snug: Snug,
    *args: object,
    env: Mapping[str, object] | None = None,
    under: Sequence[object] = (),
    host: str | None = "127.0.0.1:0",
) -> Iterator[Server]:
    """Unless the test has ended the server itself, it must stop cleanly. Without `host`, give OLLAMA_HOST."""
    command = [*under, snug.path, "serve", *(["--host", host] if host else []), *args]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(
            [str(word) for word in command], env=snug.environment(env), stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            server = Server(process, Path(log.name))
            with server.http:
                yield server
            if process.returncode is None:
                process.terminate()
                assert process.wait(STOP_SECONDS) == 0, f"the server exited with {process.returncode}"
        finally:
            process.kill()
            process.wait()
            print(Path(log.name).read_text(errors="replace")[-20_000:])  # pytest shows it if the test fails


@contextmanager
def frozen_worker(server: Server) -> Iterator[int]:
    """Suspends the one loaded model's worker, so that requests stay unanswered."""
    worker = worker_of(server.pid)
    os.kill(worker, signal.SIGSTOP)
    try:
        yield worker
    finally:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGCONT)


def add_model(snug: Snug, name: str, gguf: Path, modelfile: str = "") -> None:
    """`modelfile` has the lines that follow FROM."""
    path = snug.home / "Modelfile"
    path.write_text(f"FROM {gguf}\n{modelfile}")
    snug("create", name, "-f", path)


def upload(server: Server, data: bytes, status: int = 201) -> str:
    server.request("POST", f"/api/blobs/{digest(data)}", content=data, status=status)
    return digest(data)
