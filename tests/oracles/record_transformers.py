"""Records the likeliest tokens that `transformers` gives, in F32, for real models. PYTHON has torch and transformers:

PYTHON tests/oracles/record_transformers.py tests/oracles/transformers.npz
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORIES = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
KEPT = 64
POSITIONS = list(range(0, 160, 7))
TEXT = (
    "The lighthouse stood on a rock two miles from the harbour, and for forty years the same family had kept it. "
    "Every evening the keeper climbed 112 steps, trimmed the wick, and wrote the weather in a book. On the night of "
    "3 March 1891 the wind rose so fast that the boats could not get home. His daughter, who was twelve, carried oil "
    "up the stairs until dawn, and all nine boats found the channel.\n\n"
    "def mean(values):\n    return sum(values) / len(values)\n\n"
    "Water boils at 100 degrees Celsius at sea level, and at a lower temperature on a mountain, because the air "
    "presses on it less. Question: how many boats found the channel, and who carried the oil up the stairs? Answer:"
)


def main(output: str) -> None:
    record = {}
    for repository in REPOSITORIES:
        tokens = AutoTokenizer.from_pretrained(repository)(TEXT, add_special_tokens=False)["input_ids"]
        model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()
        with torch.no_grad():
            logits = model(torch.tensor([tokens])).logits[0, POSITIONS]
        likeliest = logits.log_softmax(-1).topk(KEPT)
        name = repository.split("/")[1]
        record[f"{name}.tokens"] = np.array(tokens, np.int32)
        record[f"{name}.positions"] = np.array(POSITIONS, np.int32)
        record[f"{name}.likeliest"] = likeliest.indices.numpy().astype(np.int32)
        record[f"{name}.log_probabilities"] = likeliest.values.numpy()
    np.savez_compressed(output, **record)


if __name__ == "__main__":
    main(*sys.argv[1:])
