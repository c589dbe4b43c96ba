#!/usr/bin/env python3
"""Compares a model that is spread over two hosts with one uncapped process, and prints a Markdown table.

Run it as root with .venv/bin/python. The hosts are network namespaces with links of 1 Gbit/s, and each has less memory
than the model takes. Both servers are up at once and take turns; a ratio is the median of those of the turns.
"""

import argparse
import contextlib
import random
import statistics
import string
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from compare import processor_name
from serve import NAME, Server, running

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))

from cgroups import evict  # noqa: E402
from namespaces import Host, network  # noqa: E402

ADDRESS = "127.0.0.1:11434"  # in the host's own namespace
CLIENTS = 4


def generate(host: Host, letters: int, tokens: int) -> Any:
    """The prompt is new, so no cache helps."""
    prompt = "".join(random.choices(string.ascii_lowercase, k=letters))
    body = {"model": NAME, "prompt": prompt, "raw": True, "stream": False, "options": {"num_predict": tokens}}
    with host.visited():
        return Server(NAME, f"http://{ADDRESS}", speaks_ollama=True).post("/api/generate", body)


def answer_speed(host: Host, args: argparse.Namespace) -> float:
    reply = generate(host, 1, args.gen)
    return float(1e9 * reply["eval_count"] / reply["eval_duration"])


def prompt_speed(host: Host, args: argparse.Namespace) -> float:
    reply = generate(host, args.prompt, 1)
    return float(1e9 * reply["prompt_eval_count"] / reply["prompt_eval_duration"])


def crowd_speed(host: Host, args: argparse.Namespace) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        tokens = sum(pool.map(lambda _: int(generate(host, 1, args.gen)["eval_count"]), range(CLIENTS)))
    return tokens / (time.perf_counter() - start)


TESTS: dict[str, Callable[[Host, argparse.Namespace], float]] = {
    "answer": answer_speed,
    "prompt": prompt_speed,
    "crowd": crowd_speed,
}


@contextlib.contextmanager
def serving(hosts: list[Host], args: argparse.Namespace) -> Iterator[None]:
    flags = f"--alias {NAME} --host {ADDRESS} --devices cpu --threads {args.threads} --draft-tokens 0".split()
    flags += f"--ctx {args.prompt + args.gen + 8} --parallel {CLIENTS}".split()
    if len(hosts) > 1:
        flags += ["--hosts", ",".join(host.address for host in hosts)]
    command = [*hosts[0].launcher, args.snug, "serve", str(args.model.resolve()), *flags]
    evict(args.model)
    with hosts[0].visited(), running(command, {"OLLAMA_KEEP_ALIVE": "-1"}, f"http://{ADDRESS}/"):
        generate(hosts[0], 16, 4)
        if not all(host.processes("--internal-share") for host in hosts[1:]):
            sys.exit("the model was not spread")
        yield


def row(name: str, alone: Host, leader: Host, args: argparse.Namespace) -> str:
    speeds: dict[str, list[float]] = {alone.name: [], leader.name: []}
    for repeat in range(args.repeats):
        for host in (leader, alone) if repeat % 2 else (alone, leader):
            speeds[host.name].append(TESTS[name](host, args))
    ratios = [spread / whole for whole, spread in zip(*speeds.values(), strict=True)]
    medians = " | ".join(f"{statistics.median(each):.1f}" for each in speeds.values())
    return f"| {name} | {medians} | {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"


def idle_load(host: Host, seconds: float = 3) -> float:
    time.sleep(1)
    before = host.processor_seconds()
    time.sleep(seconds)
    return (host.processor_seconds() - before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--snug", default=str(ROOT / "build/snug"))
    parser.add_argument("--cap", type=float, default=0.95, help="each host's memory, as a share of the file's size")
    parser.add_argument("--threads", type=int, default=1, help="of the one process, and of each rank")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS), help=f"a crowd is {CLIENTS} answers")
    parser.add_argument("--prompt", type=int, default=1024, help="letters, which are at most as many tokens")
    parser.add_argument("--gen", type=int, default=32, help="tokens")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    cap = int(args.cap * args.model.stat().st_size)
    print(f"{processor_name()}, {args.model.name}, --threads {args.threads}, {cap / 2**20:.0f} MiB for each host\n")
    with tempfile.TemporaryDirectory() as folder, network(Path(folder), 3) as (alone, *pooled):
        for host in pooled:
            host.group.limit(cap)
        with serving(pooled, args), serving([alone], args):
            print("| Tokens a second | One process | Two hosts | Ratio | Range |\n|---|--:|--:|--:|--:|")
            for name in args.tests:
                print(row(name, alone, pooled[0], args), flush=True)
            print(f"\nAn idle host takes {idle_load(pooled[1]):.1%} of a core.")
        if any(host.group.kills() for host in pooled):
            sys.exit("a process was killed for lack of memory")


if __name__ == "__main__":
    main()
