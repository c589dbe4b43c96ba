#!/usr/bin/env python3
"""Compares snug's speed and peak memory with those of a peer's llama-bench, and prints a Markdown table.

A machine's speed drifts, so the programs take turns and the medians count. The peer runs with flash attention off
and on, and each of its figures is the better of the two.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MIB = 2**20
POLL_SECONDS = 0.1


class Figures(NamedTuple):
    prompt_tokens_per_second: float
    gen_tokens_per_second: float
    peak_mebibytes: float


def tree_peaks(pid: int) -> Iterator[tuple[int, int]]:
    """The kernel's high-water mark of resident bytes, for a process and each of its descendants."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just exited
        if mark := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            yield pid, int(mark[1]) * 1024
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                yield from tree_peaks(int(child))


def measure(command: list[str]) -> tuple[Any, float]:
    """The command's JSON, and the sum of its processes' peaks in MiB. A page that two of them share counts twice."""
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        pause = 0.001  # short at first, or a brief run would end before it is looked at
        while process.returncode is None:
            peaks.update(tree_peaks(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(pause)
            pause = min(1.5 * pause, POLL_SECONDS)
        out.seek(0)
        err.seek(0)
        if process.returncode != 0:
            sys.exit(f"{shlex.join(command)} exited with {process.returncode}:\n{err.read().decode(errors='replace')}")
        return json.load(out), sum(peaks.values()) / MIB


def run_snug(args: argparse.Namespace, model: str) -> Figures:
    flags = f"--json --repeat 1 --prompt {args.prompt} --gen {args.gen} --threads {args.threads}".split()
    result, peak = measure([args.snug, "bench", model, *flags])
    return Figures(result["prompt_tokens_per_second"], result["gen_tokens_per_second"], peak)


def run_peer(args: argparse.Namespace, model: str, flash_attention: int) -> Figures:
    flags = f"-o json -r 1 -p {args.prompt} -n {args.gen} -t {args.threads} -fa {flash_attention}".split()
    tests, peak = measure([args.peer, "-m", model, *flags, *shlex.split(args.peer_flags)])
    prompt, gen = (max(test["avg_ts"] for test in tests if test[count]) for count in ("n_prompt", "n_gen"))
    return Figures(prompt, gen, peak)


def medians(runs: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*runs, strict=True)))


def compare(args: argparse.Namespace, model: str) -> tuple[Figures, Figures]:
    runs: dict[str, list[Figures]] = {"snug": [], "peer -fa 0": [], "peer -fa 1": []}
    for repeat in range(args.repeats):
        turns = list(runs)
        # No program always follows the same one.
        for name in reversed(turns) if repeat % 2 else turns:
            figures = run_snug(args, model) if name == "snug" else run_peer(args, model, int(name[-1]))
            runs[name].append(figures)
            print(f"{Path(model).name}, {name}:", *(f"{figure:.1f}" for figure in figures), file=sys.stderr)
    snug, *peers = map(medians, runs.values())
    prompts, gens, peaks = zip(*peers, strict=True)
    return snug, Figures(max(prompts), max(gens), min(peaks))


def processor_name() -> str:
    name = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the peer's llama-bench program")
    parser.add_argument("models", nargs="+", metavar="model", help="a GGUF file")
    parser.add_argument("--snug", default=str(Path(__file__).resolve().parent.parent / "build/snug"))
    parser.add_argument("--peer-flags", default="", help="more flags for the peer, as in --peer-flags='-rtr 1'")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512, help="tokens")
    parser.add_argument("--gen", type=int, default=128, help="tokens")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if min(args.threads, args.prompt, args.gen, args.repeats) < 1:
        parser.error("counts must be at least 1")
    if not Path("/proc/thread-self/children").exists():
        parser.error("this kernel does not list a process's children, so memory cannot be measured")
    return args


def main() -> None:
    args = parse_arguments()
    results = {model: compare(args, model) for model in args.models}
    print(f"{processor_name()}, {args.threads} threads, medians of {args.repeats} runs\n")
    print("| Model | Measure | snug | Peer | Ratio |\n|---|---|--:|--:|--:|")
    measures = [f"prompt of {args.prompt}, tokens/s", f"generating {args.gen}, tokens/s", "peak memory, MiB"]
    for model, (snug, peer) in results.items():
        for name, ours, theirs in zip(measures, snug, peer, strict=True):
            print(f"| {Path(model).name} | {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
