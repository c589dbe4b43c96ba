"""The real Ollama, on a loopback port and a store of its own. `./dev test` installs it."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

PROGRAM = Path(__file__).resolve().parent.parent / ".cache/ollama/bin/ollama"


class Ollama:
    def __init__(self, home: Path, host: str, nowhere: str):
        self.host = host
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": host}
        self.env |= {"OLLAMA_NO_CLOUD": "1", "HTTPS_PROXY": nowhere, "HTTP_PROXY": nowhere}

    def __call__(self, *args: object) -> str:
        command = [str(word) for word in (PROGRAM, *args)]
        done = subprocess.run(command, env=self.env, input="", capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def post(self, route: str, **body: object) -> dict:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(
            f"http://{self.host}/api/{route}", json.dumps(body | {"stream": False}).encode(), 300
        ) as reply:
            return json.load(reply)

    def prompt(self, model: str, messages: Sequence[Mapping[str, object]], **fields: object) -> str:
        reply = self.post("chat", model=model, messages=messages, _debug_render_only=True, **fields)
        return reply["_debug_info"]["rendered_template"]


@contextlib.contextmanager
def serving(home: Path) -> Iterator[Ollama]:
    """Its store is `home`/.ollama/models. Its proxy is a port that never listens, so it reaches no other host."""
    with socket.socket() as deaf, socket.socket() as free, (home / "ollama.log").open("w") as log:
        for port in (deaf, free):
            port.bind(("127.0.0.1", 0))
        ollama = Ollama(home, f"127.0.0.1:{free.getsockname()[1]}", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        free.close()
        with subprocess.Popen([PROGRAM, "serve"], env=ollama.env, stdout=log, stderr=log) as server:
            try:
                while "Listening on" not in Path(log.name).read_text():
                    assert server.poll() is None, Path(log.name).read_text()
                    time.sleep(0.05)
                yield ollama
            finally:
                server.terminate()
