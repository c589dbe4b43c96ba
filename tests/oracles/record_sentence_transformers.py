"""Records the embeddings and scores of sentence-transformers 6.3:

PYTHONPATH=tests .cache/transformers/bin/python tests/oracles/record_sentence_transformers.py \\
    tests/oracles/sentence_transformers.npz
"""

import sys

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer

from sentences import CROSS_ENCODER, DOCUMENTS, MINILM, MULTILINGUAL, QUERY, REAL_CONTEXT, TEXTS


def main(output: str) -> None:
    pairs = [(QUERY, document) for document in DOCUMENTS]
    record = {"scores": CrossEncoder(CROSS_ENCODER).predict(pairs, batch_size=1)}
    for name, repository in (("minilm", MINILM), ("multilingual", MULTILINGUAL)):
        model = SentenceTransformer(repository)
        model.max_seq_length = REAL_CONTEXT
        record[name] = model.encode(TEXTS, batch_size=1, normalize_embeddings=True).astype(np.float16)
    np.savez_compressed(output, **record)


if __name__ == "__main__":
    main(*sys.argv[1:])
