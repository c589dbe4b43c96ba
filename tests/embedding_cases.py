"""The tiny models and the texts on which snug's embeddings and scores are compared with llama.cpp's."""

import hashlib
from dataclasses import replace
from pathlib import Path

from model_writer import Model, noise

MEAN, CLS, LAST, RANK = ({".pooling_type": code} for code in (1, 2, 3, 4))
BERT = Model("bert", width=96, ffn=160, heads=4, head_size=24, context=512, settings=MEAN)
NOMIC = Model("nomic-bert", width=128, ffn=96, heads=2, context=2048, settings=MEAN | {".rope.freq_base": 1000.0})
DECODER = Model(width=64, ffn=96, heads=2, kv_heads=1, head_size=32)
TINY = {
    "bert-mean": BERT,
    "bert-cls": replace(BERT, settings=CLS),
    "bert-q8": replace(BERT, weight_type="Q8_0"),
    "nomic": NOMIC,
    # llama.cpp gives both texts of a pair the first type.
    "bert-rank": replace(BERT, settings=RANK, reranks=True, token_types=1),
    "qwen3-last": replace(DECODER, family="qwen3", tied=True, settings=LAST | {"tokenizer.ggml.add_eos_token": True}),
    "llama-mean": replace(DECODER, settings=MEAN),
    "llama-chat": DECODER,
}


def letters(count: int) -> str:
    """Words of three letters."""
    return "".join(" " if at % 4 == 3 else chr(97 + byte % 26) for at, byte in enumerate(noise(str(count), count)))


TINY_TEXTS = [letters(count) for count in (1, 30, 127, 700)]


def inputs_digest(model: Path) -> str:
    return hashlib.sha256(model.read_bytes() + repr(TINY_TEXTS).encode()).hexdigest()
