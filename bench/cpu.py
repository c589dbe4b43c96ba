#!/usr/bin/env python3
"""Compares snug on a CPU with the best of several peers, and prints a Markdown table.

A peer is a folder of llama.cpp's or ik_llama.cpp's programs, with flags. Give one under two names to try other flags.
The programs take turns, and the medians count.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from compare import processor_name

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))

from cgroups import evict  # noqa: E402

Speeds = dict[str, float]  # by measure; more is better


class Program(NamedTuple):
    name: str
    path: Path
    flags: list[str]

    @property
    def is_snug(self) -> bool:
        return self.name == "snug"

    @property
    def is_ik(self) -> bool:
        return (self.path / "llama-sweep-bench").exists()

    def output(self, command: str, model: str, flags: str, threads: int) -> str:
        start = [str(self.path), command, model] if self.is_snug else [str(self.path / command), "-m", model]
        words = [*start, *flags.split(), "--threads", str(threads), *self.flags]
        with tempfile.TemporaryDirectory() as for_logs:
            done = subprocess.run(words, cwd=for_logs, input="", capture_output=True, errors="replace")
        if done.returncode != 0:
            sys.exit(f"{shlex.join(words)} exited with {done.returncode}:\n{done.stderr}")
        return done.stdout if "json" in flags else done.stdout + done.stderr


def last_row(text: str) -> list[float]:
    return [float(cell) for cell in re.findall(r"^\|([\d.| ]+)\|$", text, re.MULTILINE)[-1].split("|")]


def snug_bench(args: argparse.Namespace, snug: Program, model: str, flags: str) -> Any:
    return json.loads(snug.output("bench", model, f"--json --repeat 1 --gen {args.gen} {flags}", args.threads))


def alone(args: argparse.Namespace, program: Program, model: str) -> Speeds:
    caches = f"-ctk {args.kv_type} -ctv {args.kv_type}"
    if program.is_snug:
        result = snug_bench(
            args, program, model, f"--prompt {args.prompt} --depth {args.depth} --kv-type {args.kv_type}"
        )
        shares = {"prompt": result["prompt_limit_share"], "generation": result["gen_limit_share"]}
        speeds = {"prompt": result["prompt_tokens_per_second"], "generation": result["gen_tokens_per_second"]}
        return speeds | {f"{name} share": share for name, share in shares.items()}
    if program.is_ik and args.depth > 0:
        flags = f"-c {args.depth + args.prompt} -ub {args.prompt} -n {args.gen} {caches}"
        row = last_row(program.output("llama-sweep-bench", model, flags, args.threads))
        return {"prompt": row[4], "generation": row[6]}
    depth = "" if program.is_ik else f"-d {args.depth}"
    flags = f"-o json -r 1 -p {args.prompt} -n {args.gen} {caches} {depth}"
    prompt, generation = json.loads(program.output("llama-bench", model, flags, args.threads))
    return {"prompt": prompt["avg_ts"], "generation": generation["avg_ts"]}


def together(args: argparse.Namespace, program: Program, model: str) -> Speeds:
    if program.is_snug:
        speed = snug_bench(args, program, model, f"--prompt 0 --parallel {args.sequences}")["gen_tokens_per_second"]
    else:
        flags = f"-c 4096 -npp 1 -ntg {args.gen} -npl {args.sequences}"
        speed = last_row(program.output("llama-batched-bench", model, flags, args.threads))[7]
    return {f"{args.sequences} sequences": speed}


def start(args: argparse.Namespace, program: Program, model: str) -> Speeds:
    """A whole run for one token, as starts a minute."""
    command, flags = (
        ("run", "hi --raw --local --ctx") if program.is_snug else ("llama-completion", "-p hi -no-cnv --no-warmup -c")
    )
    speeds = {}
    for name in ("starts a minute, not cached", "starts a minute, cached"):
        if "not" in name:
            evict(Path(model))
        else:
            subprocess.run(["cat", model], stdout=subprocess.DEVNULL, check=True)
        before = time.monotonic()
        program.output(command, model, f"{flags} 4096 -n 1", args.threads)
        speeds[name] = 60 / (time.monotonic() - before)
    return speeds


WORKS: dict[str, Callable[[argparse.Namespace, Program, str], Speeds]] = {
    "alone": alone,
    "together": together,
    "start": start,
}


def medians_in_turns(args: argparse.Namespace, programs: list[Program], model: str) -> dict[str, Speeds]:
    """By measure, and then by program."""
    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for repeat in range(args.repeats):
        for program in reversed(programs) if repeat % 2 else programs:
            speeds = WORKS[args.work](args, program, model)
            print(Path(model).stem, program.name, *(f"{speed:.2f}" for speed in speeds.values()), file=sys.stderr)
            for measure, speed in speeds.items():
                runs[measure][program.name].append(speed)
    return {measure: {name: statistics.median(all) for name, all in by.items()} for measure, by in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("models", nargs="+", metavar="model", type=os.path.abspath, help="a GGUF file")
    parser.add_argument("--peer", nargs=2, action="append", required=True, metavar=("NAME", "'FOLDER FLAGS'"))
    parser.add_argument("--snug", type=Path, default=ROOT / "build/snug")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512, help="tokens")
    parser.add_argument("--gen", type=int, default=32, help="tokens")
    parser.add_argument("--depth", type=int, default=0, help="tokens in the cache, a multiple of the prompt's")
    parser.add_argument("--kv-type", default="f16")
    parser.add_argument("--sequences", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    peers = [
        Program(name, Path(words[0]).resolve(), words[1:]) for name, line in args.peer if (words := shlex.split(line))
    ]
    programs = [Program("snug", args.snug.resolve(), []), *peers]
    if len({program.name for program in programs}) < len(programs):
        parser.error("each peer needs a name of its own")
    if args.work != "alone" and (args.depth, args.kv_type) != (0, "f16"):
        parser.error("--depth and --kv-type go only with 'alone'")
    if args.work == "start" and any(peer.is_ik for peer in peers):
        parser.error("'start' takes only llama.cpp")

    print(f"{processor_name()}, {args.threads} threads, medians of {args.repeats} runs\n")
    print("| Model | Measure |", *(f"{program.name} |" for program in programs), "To the best peer | To the limit |")
    print("|---|---|" + "--:|" * (len(programs) + 2))
    for model in args.models:
        figures = medians_in_turns(args, programs, model)
        for measure, speeds in figures.items():
            if measure.endswith(" share"):
                continue
            ratio = speeds["snug"] / max(speeds[peer.name] for peer in peers)
            share = figures.get(f"{measure} share")
            cells = [f"{speeds[program.name]:.1f}" for program in programs]
            cells += [f"{ratio:.2f}", f"{share['snug']:.0%}" if share else ""]
            print(f"| {Path(model).stem} | {measure} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
