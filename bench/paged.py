"""Compares generation under memory caps with peers' llama-bench programs, and prints a Markdown table.

Run it as root with .venv/bin/python, which has what tests/cgroups.py needs. Each run gets a cgroup of its own and
starts with the file out of the page cache. The disk is measured before each of snug's runs; the medians count.
"""

import argparse
import contextlib
import ctypes
import json
import mmap
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))

from cgroups import evict, memory_group  # noqa: E402

HUGE_PAGE = 2 * 2**20


def disk_speed(path: Path, threads: int = 4) -> float:
    """Bytes a second, with 2 MiB direct reads into huge pages, spread over the file."""
    pieces = path.stat().st_size // HUGE_PAGE
    chosen = range(0, pieces, max(pieces // 1024, 1))
    memory = mmap.mmap(-1, (threads + 1) * HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(bytes(len(memory)))
    aligned = memoryview(memory)[-ctypes.addressof(ctypes.c_char.from_buffer(memory)) % HUGE_PAGE :]
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(thread: int) -> int:
        own = aligned[thread * HUGE_PAGE :][:HUGE_PAGE]
        return sum(os.preadv(file, [own], piece * HUGE_PAGE) for piece in chosen[thread::threads])

    start = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        total = sum(pool.map(read, range(threads)))
    os.close(file)
    return total / (time.monotonic() - start)


class Run(NamedTuple):
    result: Any  # the program's JSON, or None if it was killed for memory
    reads: list[tuple[float, int]]  # when the busiest process had read how much from disk

    def read_speed(self, seconds: float) -> float:
        """Over the last so many seconds in which it read."""
        end, total = next(sample for sample in self.reads if sample[1] == self.reads[-1][1])
        start, before = next(sample for sample in self.reads if sample[0] >= end - seconds)
        return (total - before) / (end - start) if end > start else 0


def run_capped(command: list[str], model: Path, cap: int | None) -> Run:
    evict(model)
    reads: list[tuple[float, int]] = []
    with memory_group() as group, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        if cap:
            group.limit(cap)
        process = subprocess.Popen([*group.launcher, *command], stdout=out, stderr=err)
        while process.poll() is None:
            time.sleep(0.05)
            for pid in (group.folder / "cgroup.procs").read_text().split():
                with contextlib.suppress(OSError):  # it has just exited
                    count = re.search(r"^read_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.MULTILINE)
                    if count and (not reads or int(count[1]) >= reads[-1][1]):
                        reads.append((time.monotonic(), int(count[1])))
        if group.kills() > 0:
            return Run(None, reads)
        out.seek(0)
        err.seek(0)
        if process.returncode != 0:
            sys.exit(f"{shlex.join(command)} exited with {process.returncode}:\n{err.read().decode(errors='replace')}")
        return Run(json.load(out), reads)


def run_snug(args: argparse.Namespace, cap: int | None) -> dict[str, float]:
    flags = f"--json --ctx {max(args.prompt, args.gen) + 1} --threads {args.threads} --min-speed 0".split()
    disk = disk_speed(args.model)
    tests = f"--repeat 1 --prompt {args.prompt} --gen {args.gen}".split()
    run = run_capped([args.snug, "bench", str(args.model), *flags, *tests], args.model, cap)
    plan = run_capped([args.snug, "plan", str(args.model), *flags], args.model, cap)
    if run.result is None or plan.result is None:
        sys.exit(f"snug was killed under a cap of {cap} bytes")
    speed = run.result["gen_tokens_per_second"]
    streamed = run.read_speed(0.9 * args.gen / speed) / speed if cap else 0
    return {
        "snug": speed,
        "predicted": plan.result["tokens_per_second"],
        "prompt": run.result["prompt_tokens_per_second"],
        "disk GB/s": disk / 1e9,
        "GB a token": streamed / 1e9,
    }


def run_peer(args: argparse.Namespace, command: str, cap: int | None) -> float:
    flags = f"-o json -r 1 -p 0 -n {args.peer_gen or args.gen} -t {args.threads}".split()
    run = run_capped([*shlex.split(command), "-m", str(args.model), *flags], args.model, cap)
    return float(run.result[0]["avg_ts"]) if run.result else 0


def measure(args: argparse.Namespace) -> dict[float, dict[str, float]]:
    """By the cap's share of the file, where 0 is no cap. A peer that is killed scores 0."""
    runs: dict[float, list[dict[str, float]]] = {share: [] for share in (*args.caps, 0)}
    for _ in range(args.repeats):
        for share, results in runs.items():
            cap = int(share * args.model.stat().st_size) or None
            results.append(run_snug(args, cap) | {name: run_peer(args, line, cap) for name, line in args.peer})
            print(share, {name: round(value, 2) for name, value in results[-1].items()}, file=sys.stderr)
    return {
        share: {name: statistics.median(result[name] for result in results) for name in results[0]}
        for share, results in runs.items()
    }


def print_table(figures: dict[float, dict[str, float]], peers: list[str]) -> None:
    rows = {}
    for share, row in figures.items():
        limit = 1 / max(1 / figures[0]["snug"], row["GB a token"] / row["disk GB/s"])
        best = max((row[peer] for peer in peers), default=0)
        rows[f"{share:.0%}" if share else "none"] = row | {
            "to the best peer": row["snug"] / best if best else float("nan"),
            "to the limit": row["snug"] / limit,
        }
    print("| Cap |", " | ".join(rows["none"]), "|\n|---|" + "--:|" * len(rows["none"]))
    for cap, row in rows.items():
        print(f"| {cap} |", " | ".join(f"{value:.2f}" for value in row.values()), "|")


def plot(figures: dict[float, dict[str, float]], names: list[str], model: Path, path: Path) -> None:
    from matplotlib.figure import Figure  # only a plot needs it

    shares = sorted(share for share in figures if share)
    figure = Figure(figsize=(7, 4), layout="tight")
    axes = figure.subplots()
    for name in names:
        axes.plot([100 * share for share in shares], [figures[share][name] for share in shares], "o-", label=name)
    axes.set(title=model.stem, xlabel="Memory cap, % of the file", ylabel="Tokens a second", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--caps", type=float, nargs="+", default=[0.5, 0.8], help="shares of the file's size")
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "LLAMA_BENCH_AND_FLAGS"))
    parser.add_argument("--snug", default=str(ROOT / "build/snug"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=0, help="tokens, for snug alone")
    parser.add_argument("--gen", type=int, default=16, help="tokens")
    parser.add_argument("--peer-gen", type=int, help="fewer tokens, for peers that crawl")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="a PNG file to draw in; needs matplotlib")
    args = parser.parse_args()
    figures = measure(args)
    peers = [name for name, _ in args.peer]
    print_table(figures, peers)
    if args.plot:
        plot(figures, ["snug", *peers], args.model, args.plot)


if __name__ == "__main__":
    main()
