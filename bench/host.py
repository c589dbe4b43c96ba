#!/usr/bin/env python3
"""Times the work around a model, tokenizing and sampling, and prints two Markdown tables.

Tokenizing: snug and llama-tokenize take turns on 1 MB of this repository's text, and must give the same tokens.
Sampling: the largest vocabulary gets a model so small that sampling shows in the time of its tokens. For
plain sampling by itself, see `snug bench --profile`.
"""

import argparse
import json
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import gguf
import numpy as np

from compare import processor_name
from serve import Server, free_port, running

ROOT = Path(__file__).resolve().parent.parent
TEXT_BYTES = 1_000_000
ANSWER_TOKENS = 200
WIDTH = 32


def records(**properties: object) -> dict[str, object]:
    """A list that is too long for an answer to finish."""
    record = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "array", "items": record, "minItems": ANSWER_TOKENS}


SCHEMAS: dict[str, object] = {
    "none": None,
    "free strings": records(text={"type": "string"}),
    "strings of bounded length": records(text={"type": "string", "maxLength": 100}),
    "keys, numbers and choices": records(
        id={"type": "integer", "minimum": 0, "maximum": 9999}, kind={"enum": ["cat", "dog"]}, tame={"type": "boolean"}
    ),
    "patterns and dates": records(
        user={"type": "string", "pattern": "^[a-z]{3,12}@[a-z]{3,12}\\.org$"}, day={"type": "string", "format": "date"}
    ),
}
SETTINGS: dict[str, dict[str, float]] = {"Ollama's defaults": {}, "Greedy": {"temperature": 0}}


def sample_text() -> bytes:
    files = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("src/*/*.cpp"))]
    text = b"".join(path.read_bytes() for path in files)[:TEXT_BYTES]
    # llama.cpp takes more spellings than snug for control tokens.
    return text.replace(b"<", b"(").decode(errors="ignore").encode()


def timed(command: list[str], text: bytes) -> tuple[float, bytes]:
    start = time.perf_counter()
    output = subprocess.run(command, input=text, capture_output=True, check=True).stdout
    return 1e3 * (time.perf_counter() - start), output


def tokenizing_row(args: argparse.Namespace, vocabulary: Path, text: bytes) -> str:
    commands = {
        "snug": [args.snug, "tokenize", str(vocabulary)],
        "peer": [args.peer, "-m", str(vocabulary), "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"],
    }
    wholes, starts, tokens = defaultdict(list), defaultdict(list), {}
    for repeat in range(args.repeats):
        for name in sorted(commands, reverse=repeat % 2 == 1):
            starts[name].append(timed(commands[name], b"a")[0])
            milliseconds, output = timed(commands[name], text)
            wholes[name].append(milliseconds)
            tokens[name] = json.loads(output)
    if tokens["snug"] != tokens["peer"]:
        sys.exit(f"the programs give different tokens with {vocabulary}")
    whole = [statistics.median(wholes[name]) for name in commands]
    net = [statistics.median(wholes[name]) - statistics.median(starts[name]) for name in commands]
    cells = (f"{ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}" for ours, theirs in (net, whole))
    return f"| {vocabulary.name} | {' | '.join(cells)} |"


def write_small_model(vocabulary: Path, path: Path) -> int:
    """Returns its number of tokens."""
    fields = gguf.GGUFReader(vocabulary).fields
    writer = gguf.GGUFWriter(path, "llama")
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_block_count(1)
    writer.add_context_length(1024)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    size = len(fields["tokenizer.ggml.tokens"].data)
    roles = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    random = np.random.default_rng(1)
    kind = gguf.GGMLQuantizationType.Q4_0
    for name, rows in {"token_embd": size, "output": size, **{f"blk.0.{role}": WIDTH for role in roles}}.items():
        weights = gguf.quantize(random.normal(0, 0.5, (rows, WIDTH)).astype(np.float32), kind)
        writer.add_tensor(f"{name}.weight", weights, raw_dtype=kind)
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return size


def token_milliseconds(server: Server, schema: object, options: dict[str, float]) -> float:
    body = {"model": "small", "prompt": "a", "raw": True, "stream": False, "format": schema}
    reply = server.post("/api/generate", {**body, "options": {**options, "num_predict": ANSWER_TOKENS}})
    return float(reply["eval_duration"] / reply["eval_count"] / 1e6)


def print_sampling(args: argparse.Namespace, folder: Path) -> None:
    model = folder / "small.gguf"
    size = write_small_model(max(args.vocabularies, key=os.path.getsize), model)
    address = f"127.0.0.1:{free_port()}"
    server = Server("snug", f"http://{address}", speaks_ollama=True)
    flags = f"--alias small --host {address} --threads 1 --draft-tokens 0".split()
    times = defaultdict(list)
    with running([args.snug, "serve", str(model), *flags], {"SNUG_MODELS": str(folder)}, server.url):
        for seed in range(args.repeats):
            for name, schema in SCHEMAS.items():
                for setting, options in SETTINGS.items():
                    times[name, setting].append(token_milliseconds(server, schema, {**options, "seed": seed}))
    base = times["none", "Greedy"]
    print(f"\nMilliseconds a token with a vocabulary of {size:,}, beyond the {statistics.median(base):.2f} of a small")
    print("model that samples greedily\n")
    print(f"| Schema | {' | '.join(SETTINGS)} |\n|---|--:|--:|")
    for name in SCHEMAS:
        added = (statistics.median(map(operator.sub, times[name, setting], base)) for setting in SETTINGS)
        print(f"| {name} |", *(f"{milliseconds:.2f} |" for milliseconds in added))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="llama.cpp's llama-tokenize program")
    parser.add_argument("vocabularies", nargs="+", metavar="vocabulary", type=Path, help="a vocabulary-only GGUF file")
    parser.add_argument("--snug", default=str(ROOT / "build/snug"))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    text = sample_text()
    print(f"{processor_name()}, medians of {args.repeats} runs\n\nMilliseconds to tokenize {len(text):,} bytes\n")
    print("| Vocabulary | snug | Peer | Times as fast | With the start: snug | Peer | Times as fast |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for vocabulary in args.vocabularies:
        print(tokenizing_row(args, vocabulary, text), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        print_sampling(args, Path(folder))


if __name__ == "__main__":
    main()
