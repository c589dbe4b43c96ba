"""Records llama.cpp's embeddings and scores for the tiny models. PREFIX holds conda-forge's llama.cpp 9222:

PYTHONPATH=tests .venv/bin/python tests/oracles/record_llama_embeddings.py PREFIX tests/oracles/llama_embeddings.npz
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np

from embedding_cases import TINY, TINY_TEXTS, inputs_digest
from model_writer import write_model
from serving import wait_until


def llama_embeddings(prefix: Path, model: Path, texts: list[str], *flags: str, query: str | None = None) -> np.ndarray:
    """Not normalised. With a query, each row is a score."""
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/llama.sock"
        command = [prefix / "bin/llama-server", "--model", model, "--host", socket, "--embeddings", *flags]
        command += ["--flash-attn", "off", "--device", "none", "--threads", "1", "--parallel", "1"]
        command += ["--ctx-size", "2048", "--batch-size", "2048", "--ubatch-size", "2048", "--log-disable"]
        process = subprocess.Popen([*command, *(["--reranking"] if query else [])])
        client = httpx.Client(transport=httpx.HTTPTransport(uds=socket), base_url="http://localhost", timeout=60)

        def ready() -> bool:
            with suppress(httpx.TransportError):
                return client.get("/health").is_success
            return False

        def ask(text: str) -> list[float]:
            if query:
                return [client.post("/rerank", json={"query": query, "texts": [text]}).json()[0]["score"]]
            return client.post("/embedding", json={"content": text, "embd_normalize": -1}).json()[0]["embedding"][0]

        try:
            wait_until(ready, "llama-server")
            return np.array([ask(text) for text in texts], np.float32)
        finally:
            process.kill()
            process.wait()


def main(prefix: str, output: str) -> None:
    record = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, model in TINY.items():
            path = write_model(Path(folder, f"{name}.gguf"), model)
            flags = [] if ".pooling_type" in model.settings else ["--pooling", "last"]
            query = TINY_TEXTS[1] if model.reranks else None
            record[name] = llama_embeddings(Path(prefix), path, TINY_TEXTS, *flags, query=query)
            record[f"{name}.inputs"] = inputs_digest(path)
    np.savez_compressed(output, **record)


if __name__ == "__main__":
    main(*sys.argv[1:])
