"""Records the logits that `transformers` gives for the tiny checkpoints. PYTHON has torch and transformers:

PYTHONPATH=tests PYTHON tests/oracles/record_checkpoints.py tests/oracles/checkpoints.npz
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from checkpoints import CONFIGS, POSITIONS, TOKENS, write_checkpoint


def main(output: str) -> None:
    record = {}
    with tempfile.TemporaryDirectory() as root:
        for name, config in CONFIGS.items():
            folder = write_checkpoint(Path(root, name), config)
            # Only the eager attention applies Gemma 2's cap.
            model, report = AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
            )
            assert not any(report.values()), (name, report)
            with torch.no_grad():
                record[name] = model.eval()(torch.tensor([TOKENS])).logits[0, POSITIONS].numpy().astype(np.float16)
    np.savez_compressed(output, **record)


if __name__ == "__main__":
    main(*sys.argv[1:])
