"""Records what `transformers`, with its own preprocessing, answers to the conversation of image_cases.py.

PYTHON has torch, transformers, pillow and gguf. snug only tokenizes the text.

PYTHONPATH=tests PYTHON tests/oracles/record_images.py build/snug tests/oracles/images.json
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from image_cases import ANSWER_TOKENS, CASES, IMAGES, KEPT, MESSAGES, Case, inputs_digest, write_case
from model_writer import read_gguf

TEXT_NAMES = {
    r"^token_embd": "embed_tokens",
    r"^output_norm": "norm",
    r"^blk": "layers",
    r"attn_([qk])_norm": r"self_attn.\1_norm",
    r"attn_([qkvo])(utput)?\.": r"self_attn.\1_proj.",
    r"ffn_(gate|up|down)": r"mlp.\1_proj",
    r"attn_norm": "input_layernorm",
    r"post_attention_norm": "post_attention_layernorm",
    r"post_ffw_norm": "post_feedforward_layernorm",
}
SIGLIP_NAMES = {
    r"^v.patch_embd": "vision_tower.embeddings.patch_embedding",
    r"^v.position_embd": "vision_tower.embeddings.position_embedding",
    r"^v.blk": "vision_tower.encoder.layers",
    r"^v.post_ln": "vision_tower.post_layernorm",
    r"\.ln(\d)": r".layer_norm\1",
    r"attn_(q|k|v|out)": r"self_attn.\1_proj",
    r"ffn_up": "mlp.fc1",
    r"ffn_down": "mlp.fc2",
    r"^mm.soft": "multi_modal_projector.mm_soft",
    r"^mm.input_projection.": "multi_modal_projector.mm_input_projection_",
}
QWEN_NAMES = {
    r"^v.blk": "visual.blocks",
    r"^v.post_ln": "visual.merger.ln_q",
    r"\.ln(\d)": r".norm\1",
    r"attn_out": "attn.proj",
    r"ffn_(gate|up|down)": r"mlp.\1_proj",
    r"^mm": "visual.merger.mlp",
}

Arrays = dict[str, np.ndarray]


def renamed(arrays: Arrays, names: dict[str, str], prefix: str) -> Arrays:
    result = {}
    for name, array in arrays.items():
        for pattern, replacement in names.items():
            name = re.sub(pattern, replacement, name)
        result[prefix + name] = array
    return result


def text_config(case: Case) -> dict[str, Any]:
    model = case.model
    return {
        "vocab_size": model.vocabulary,
        "hidden_size": model.width,
        "intermediate_size": model.ffn,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def gemma(case: Case, text: Arrays, vision: Arrays) -> tuple[Any, Arrays, dict[str, Any], list[str]]:
    side = case.settings["vision.image_size"]
    count = (side // case.patch // 4) ** 2
    config = transformers.Gemma3Config(
        text_config=text_config(case)
        | {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 40}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        vision_config={"hidden_size": case.width, "intermediate_size": case.ffn, "num_hidden_layers": case.layers}
        | {"num_attention_heads": case.heads, "image_size": side, "patch_size": case.patch, "vision_use_head": False},
        mm_tokens_per_image=count,
        image_token_index=case.model.vocabulary - 2,
    )
    text, vision = ({k: v - 1 if k.endswith("_norm.weight") else v for k, v in each.items()} for each in (text, vision))
    weights = renamed(text, TEXT_NAMES | {"ffn_norm": "pre_feedforward_layernorm"}, "model.language_model.")
    weights |= renamed(vision, SIGLIP_NAMES, "model.") | {"lm_head.weight": text["token_embd.weight"]}
    inputs = transformers.Gemma3ImageProcessorPil(size={"height": side, "width": side})(IMAGES, return_tensors="pt")
    before, token, after = case.markers
    spelled = [f"\n\n{before}{token * count}{after}\n\n"] * len(IMAGES)
    return transformers.Gemma3ForConditionalGeneration(config), weights, {"pixel_values": inputs.pixel_values}, spelled


def qwen(case: Case, text: Arrays, vision: Arrays) -> tuple[Any, Arrays, dict[str, Any], list[str]]:
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text_config(case) | {"rope_parameters": rope, "rms_norm_eps": 1e-5},
        vision_config={"hidden_size": case.width, "intermediate_size": case.ffn, "depth": case.layers}
        | {"num_heads": case.heads, "out_hidden_size": case.model.width, "fullatt_block_indexes": [1]},
        image_token_id=case.model.vocabulary - 2,
        vision_start_token_id=case.model.vocabulary - 3,
        tie_word_embeddings=False,
    )
    frames = [vision.pop(f"v.patch_embd.weight{suffix}") for suffix in ("", ".1")]
    for name in [name for name in vision if "attn_q" in name]:
        parts = [vision.pop(name.replace("attn_q", f"attn_{role}")) for role in "qkv"]
        vision[name.replace("attn_q", "attn.qkv")] = np.concatenate(parts)
    weights = {"lm_head.weight": text.pop("output.weight"), "model.visual.patch_embed.proj.weight": np.stack(frames, 2)}
    weights |= renamed(text, TEXT_NAMES | {"ffn_norm": "post_attention_layernorm"}, "model.language_model.")
    weights |= renamed(vision, QWEN_NAMES, "model.")
    processor = transformers.Qwen2VLImageProcessorPil(max_pixels=case.settings["vision.image_max_pixels"])
    inputs = processor(IMAGES, return_tensors="pt")
    before, token, after = case.markers
    spelled = [f"{before}{token * (int(grid.prod()) // 4)}{after}" for grid in inputs.image_grid_thw]
    return transformers.Qwen2_5_VLForConditionalGeneration(config), weights, dict(inputs), spelled


def record(snug: str, folder: Path, name: str, case: Case) -> dict[str, object]:
    files = write_case(folder, name, case)
    model, weights, inputs, spelled = (gemma if case.is_gemma else qwen)(case, *(read_gguf(file)[1] for file in files))
    model.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()})

    turns = [
        f"<|{each['role']}|>{spelled.pop(0) if 'images' in each else ''}{each['content']}</s>" for each in MESSAGES
    ]
    prompt = json.loads(
        subprocess.check_output([snug, "tokenize", files[0]], input=f"<s>{''.join(turns)}<|assistant|>".encode())
    )
    answer, likeliest = [], []
    for _ in range(ANSWER_TOKENS):
        tokens = torch.tensor([prompt + answer])
        kinds = {
            "token_type_ids" if case.is_gemma else "mm_token_type_ids": (tokens == case.model.vocabulary - 2).int()
        }
        with torch.no_grad():
            best = model.eval()(tokens, **inputs, **kinds, use_cache=False).logits[0, -1].log_softmax(-1).topk(KEPT)
        answer.append(int(best.indices[0]))
        likeliest.append([round(value, 5) for value in best.values.tolist()])
    return {"inputs": inputs_digest(*files), "prompt_tokens": len(prompt), "answer": answer, "likeliest": likeliest}


def main(snug: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        records = {name: record(snug, Path(folder), name, case) for name, case in CASES.items()}
    Path(output).write_text(json.dumps(records) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
