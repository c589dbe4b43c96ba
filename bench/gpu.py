#!/usr/bin/env python3
"""Compares snug's speed on this machine's cards with llama.cpp's, and prints a Markdown table.

Each model runs twice: with everything on the cards, and with room there for only half its file. In the second case
each program places the model by itself. The exit status is 1 if snug misses a target.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from compare import MIB, Figures, measure, medians

DRIVER_BYTES = 512 * MIB  # what a driver and a batch take on a card, beside the weights


class Case(NamedTuple):
    name: str
    target: float  # the least ratio of the speeds
    snug_flags: list[str]
    peer_flags: list[str]


def ask_snug(args: argparse.Namespace, *words: str) -> Any:
    done = subprocess.run([args.snug, *words, "--json"], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(f"snug {' '.join(words)} exited with {done.returncode}")
    return json.loads(done.stdout)


def layers_on_cards(args: argparse.Namespace, model: str, flags: list[str]) -> tuple[int, int]:
    """And the layers in all."""
    devices = ask_snug(args, "plan", model, "--ctx", str(args.prompt + args.gen), *flags)["devices"]
    on_cards = sum(device["layers"] for device in devices if device["kind"] == "gpu")
    return on_cards, on_cards + sum(device["layers"] for device in devices if device["kind"] == "cpu")


def cases(args: argparse.Namespace, model: str, cards: list[dict[str, Any]]) -> list[Case]:
    named = ["--devices", ",".join(card["id"] for card in cards)]
    room = Path(model).stat().st_size // 2 // len(cards) + DRIVER_BYTES
    # llama.cpp is told how much of each card to leave alone.
    margin = max(0, min(card["free"] for card in cards) - room) // MIB
    split = Case("split", 1.0, [*named, "--gpu-memory", str(room)], ["--fit-target", str(margin)])
    whole = Case("all on the cards", 0.95, named, ["-ngl", "999"])
    on_cards, layers = layers_on_cards(args, model, named)
    if on_cards < layers:
        return [Case("split, as it is too large", 1.0, named, ["--fit-target", "1024"])]
    if layers_on_cards(args, model, split.snug_flags)[0] == layers:
        print(f"{model} is too small to be split", file=sys.stderr)
        return [whole]
    return [whole, split]


def run_snug(args: argparse.Namespace, model: str, case: Case) -> Figures:
    flags = f"--json --repeat 3 --prompt {args.prompt} --gen {args.gen} --threads {args.threads}".split()
    result, peak = measure([args.snug, "bench", model, *flags, *case.snug_flags])
    return Figures(result["prompt_tokens_per_second"], result["gen_tokens_per_second"], peak)


def peer_placement(args: argparse.Namespace, model: str, case: Case) -> list[str]:
    """llama-bench does not fit a model in every build, so llama-fit-params says what the other programs would do."""
    if "--fit-target" not in case.peer_flags:
        return case.peer_flags
    fitter = Path(args.peer).with_name("llama-fit-params")
    command = [str(fitter), "-m", model, "-c", str(args.prompt + args.gen), *case.peer_flags]
    words = shlex.split(subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True))
    fitted = dict(zip(words[::2], words[1::2], strict=True))
    # In llama-bench a comma asks for several runs.
    flags = ["-ngl", "999" if fitted["-ngl"] == "-1" else fitted["-ngl"]]
    for name, separator in (("-ts", "/"), ("-ot", ";")):
        if name in fitted:
            flags += [name, fitted[name].replace(",", separator)]
    return flags


def run_peer(args: argparse.Namespace, model: str, placement: list[str]) -> Figures:
    """The better figures of its runs with flash attention off and on."""
    flags = f"-o json -r 3 -p {args.prompt} -n {args.gen} -t {args.threads} -fa 0,1".split()
    tests, peak = measure([args.peer, "-m", model, *flags, *placement])
    prompt, gen = (max(test["avg_ts"] for test in tests if test[count]) for count in ("n_prompt", "n_gen"))
    return Figures(prompt, gen, peak)


def report(args: argparse.Namespace, model: str, case: Case) -> bool:
    placement = peer_placement(args, model, case)
    turns = [(run_snug(args, model, case), run_peer(args, model, placement)) for _ in range(args.repeats)]
    snug, peer = (medians(list(runs)) for runs in zip(*turns, strict=True))
    layers = f"{layers_on_cards(args, model, case.snug_flags)[0]}, {placement[1]}"
    met = True
    for name, ours, theirs in zip((f"prompt of {args.prompt}", f"generating {args.gen}"), snug, peer, strict=False):
        verdict = "met" if ours >= case.target * theirs else "MISSED"
        met = met and verdict == "met"
        figures = f"{ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {case.target:.2f}, {verdict}"
        print(f"| {Path(model).name} | {case.name} | {layers} | {name} | {figures} |", flush=True)
    return met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="llama.cpp's llama-bench, with llama-fit-params beside it")
    parser.add_argument("models", nargs="+", metavar="model", help="a GGUF file")
    parser.add_argument("--snug", default=str(Path(__file__).resolve().parent.parent / "build/snug"))
    parser.add_argument("--threads", type=int, help="by default, one for each core")
    parser.add_argument("--prompt", type=int, default=512, help="tokens")
    parser.add_argument("--gen", type=int, default=128, help="tokens")
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    for model in args.models:
        if not Path(model).is_file():
            sys.exit(f"there is no file {model}")
    machine = ask_snug(args, "machine")
    args.threads = args.threads or machine["host"]["cores"]
    # Like llama.cpp, it leaves an integrated GPU out where there is a card.
    cards = [card for card in machine["gpus"] if not card.get("shares_host_memory")] or machine["gpus"]
    if not cards:
        sys.exit("snug finds no card: see docs/gpu.md")
    print(f"{', '.join(card['name'] for card in cards)}; {args.threads} threads, medians of {args.repeats} turns\n")
    print("| Model | Placement | Layers on cards: snug, peer | Tokens/s | snug | Peer | Ratio | Target |")
    print("|---|---|---|---|--:|--:|--:|---|")
    results = [report(args, model, case) for model in args.models for case in cases(args, model, cards)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
