#!/usr/bin/env python3
"""Compares snug's server with llama-server and Ollama under several clients, and prints a Markdown table.

All servers are up at once and take turns. Every round has new prompts, so no cache helps, and snug does not speculate.
"""

import argparse
import contextlib
import json
import os
import random
import socket
import statistics
import string
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from compare import processor_name

NAME = "bench"
CONTEXT = 2304  # a client's: it holds the prefix
PREFIX_TOKENS = 2000
START_SECONDS = 120


class Answer(NamedTuple):
    text: str
    tokens: int
    prompt_tokens: int


@dataclass
class Server:
    name: str
    url: str
    speaks_ollama: bool
    speeds: list[float] = field(default_factory=list)
    first_tokens: list[tuple[float, float]] = field(default_factory=list)  # seconds, with a new prefix and a known one
    same_alone: int = 0

    def post(self, path: str, body: dict[str, object]) -> Any:
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)

    def ask(self, prompt: str, tokens: int) -> Answer:
        greedy = {"temperature": 0, "repeat_penalty": 1.1, "repeat_last_n": 64}
        if not self.speaks_ollama:
            reply = self.post("/completion", {"prompt": prompt, "n_predict": tokens, **greedy})
            return Answer(reply["content"], reply["tokens_predicted"], reply["tokens_evaluated"])
        options = {"num_predict": tokens, **greedy}
        reply = self.post(
            "/api/generate", {"model": NAME, "prompt": prompt, "raw": True, "stream": False, "options": options}
        )
        return Answer(reply["response"], reply["eval_count"], reply["prompt_eval_count"])

    def seconds_to_first_token(self, prompt: str) -> float:
        start = time.perf_counter()
        self.ask(prompt, 1)
        return time.perf_counter() - start


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(command: list[str], env: dict[str, str], ready_url: str) -> Iterator[None]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.2)
            yield
        finally:
            process.terminate()
            process.wait()


def answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url).close()
    except (urllib.error.URLError, ConnectionError):
        return False
    return True


def start_servers(args: argparse.Namespace, stack: contextlib.ExitStack) -> list[Server]:
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    servers = []

    def start(name: str, command: str, flags: str, health: str, env: dict[str, str]) -> dict[str, str]:
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        env = env | {"HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_MODELS": str(home / "models")}
        words = [word.format(port=port, model=args.model) for word in flags.split()]
        stack.enter_context(running([command, *words], env, url + health))
        servers.append(Server(name, url, speaks_ollama=health == "/"))
        return env

    start(
        "snug",
        args.snug,
        f"serve {{model}} --alias {NAME} --threads {args.threads} --draft-tokens 0",
        "/",
        {"OLLAMA_KEEP_ALIVE": "-1"},
    )
    sizes = f"-t {args.threads} -np {args.clients} -c {args.clients * CONTEXT}"
    for flash in ("off", "on"):
        start(
            f"llama-server -fa {flash}",
            args.llama_server,
            f"-m {{model}} --port {{port}} -fa {flash} {sizes}",
            "/health",
            {},
        )
    settings = {"NUM_PARALLEL": args.clients, "CONTEXT_LENGTH": CONTEXT, "KEEP_ALIVE": -1}
    env = start("Ollama", args.ollama, "serve", "/", {f"OLLAMA_{name}": str(value) for name, value in settings.items()})
    (home / "Modelfile").write_text(f'FROM "{Path(args.model).resolve()}"\nPARAMETER num_thread {args.threads}\n')
    subprocess.run([args.ollama, "create", NAME], cwd=home, env=os.environ | env, check=True, capture_output=True)
    return servers


def make_prompt(snug: Server, tokens: int, seed: object) -> str:
    """Random words, of at least that many tokens."""
    draw = random.Random(str(seed))
    text = ""
    while (missing := tokens - len(snug.post("/tokenize", {"content": text})["tokens"])) > 0:
        words = ("".join(draw.choices(string.ascii_lowercase, k=4)) for _ in range(missing // 8 + 1))
        text += " ".join(words) + " "
    return text


def serve_clients(server: Server, prompts: list[str], tokens: int) -> list[Answer]:
    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as clients:
        replies = list(clients.map(lambda prompt: server.ask(prompt, tokens), prompts))
    server.speeds.append(sum(reply.tokens for reply in replies) / (time.perf_counter() - start))
    print(f"{server.name}: {server.speeds[-1]:.1f} tokens/s", file=sys.stderr)
    return replies


def compare(args: argparse.Namespace, servers: list[Server]) -> None:
    examined = servers if args.examine_peers else servers[:1]
    for server in servers:
        server.ask("warm up", 4)
    for repeat in range(args.repeats):
        turns = servers[::-1] if repeat % 2 else servers
        prompts = [make_prompt(servers[0], args.prompt, (repeat, client)) for client in range(args.clients)]
        for server in turns:
            together = serve_clients(server, prompts, args.gen)
            if repeat == 0 and server in examined:
                alone = (server.ask(prompt, args.gen) for prompt in prompts)
                server.same_alone = sum(one.text == other.text for one, other in zip(together, alone, strict=True))
    for repeat in range(args.prefix_repeats):
        prefix = make_prompt(servers[0], PREFIX_TOKENS, repeat)
        first, second = (prefix + make_prompt(servers[0], 16, (repeat, which)) for which in ("first", "second"))
        for server in examined[::-1] if repeat % 2 else examined:
            server.first_tokens.append((server.seconds_to_first_token(first), server.seconds_to_first_token(second)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", help="llama.cpp's llama-server program")
    parser.add_argument("ollama", type=os.path.abspath, help="the ollama program")
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--snug", default=str(Path(__file__).resolve().parent.parent / "build/snug"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--prompt", type=int, default=32, help="tokens for each client")
    parser.add_argument("--gen", type=int, default=96, help="tokens for each client")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--prefix-repeats", type=int, default=1)
    parser.add_argument("--examine-peers", action="store_true", help="ask them alone and with the prefix too")
    args = parser.parse_args()
    if min(args.threads, args.clients, args.prompt, args.gen, args.repeats, args.prefix_repeats) < 1:
        parser.error("counts must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    with contextlib.ExitStack() as stack:
        servers = start_servers(args, stack)
        compare(args, servers)
    print(f"{processor_name()}, {args.threads} threads, {args.clients} clients, medians of {args.repeats} runs\n")
    print("| Server | Tokens/s in all | snug's lead | Same answer alone | First token, new prefix | Known prefix |")
    print("|---|--:|--:|--:|--:|--:|")
    ours = statistics.median(servers[0].speeds)
    for server in servers:
        speed = statistics.median(server.speeds)
        examined = " | |"
        if server.first_tokens:
            new, known = map(statistics.median, zip(*server.first_tokens, strict=True))
            examined = f"{server.same_alone} of {args.clients} | {new:.2f} s | {known:.2f} s"
        print(f"| {server.name} | {speed:.1f} | {ours / speed:.2f} | {examined} |")


if __name__ == "__main__":
    main()
