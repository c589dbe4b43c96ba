"""Tiny safetensors repositories of every family, with the same weights on any machine."""

import hashlib
import json
import math
import re
import struct
from pathlib import Path

import numpy as np


def noise(label: str, size: int) -> np.ndarray:
    """As model_writer's, which needs packages that the environment of `transformers` lacks."""
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(size), np.uint8)


VOCABULARY = 300
POSITIONS = [1, 40, 99]
TOKENS = noise("tokens", POSITIONS[-1] + 1).tolist()
DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
LLAMA = DECODER | {"model_type": "llama"}
QWEN2 = DECODER | {"model_type": "qwen2", "rope_theta": 1e5}
PHI3 = DECODER | {"model_type": "phi3"}
SHORT = {"original_max_position_embeddings": 64}
YARN = SHORT | {"type": "yarn", "factor": 4.0}
LONG = {"type": "longrope", "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5], "long_factor": [1, 1.5, 2, 3, 5, 8]}
GEMMA = DECODER | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 24, "tie_word_embeddings": True}

CONFIGS = {
    "llama": LLAMA,
    "llama-tied-biased": LLAMA | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "llama-linear": LLAMA | {"rope_scaling": {"type": "linear", "factor": 2.0}},
    "llama-3": LLAMA
    | {
        "rope_parameters": SHORT
        | {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    },
    "llama-yarn": LLAMA | {"rope_scaling": YARN | {"attention_factor": 1.3}},
    "mistral": DECODER | {"model_type": "mistral", "head_dim": 32, "sliding_window": None},
    "mixtral": DECODER | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2": QWEN2,
    "qwen2-yarn": QWEN2 | {"rope_scaling": YARN},
    "qwen3": DECODER | {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "qwen3moe": DECODER
    | {"model_type": "qwen3_moe", "head_dim": 32, "moe_intermediate_size": 32, "norm_topk_prob": True}
    | {"num_experts": 12, "num_experts_per_tok": 4},
    "phi3": PHI3,
    "phi3-long": PHI3 | SHORT | {"partial_rotary_factor": 0.75, "rope_scaling": LONG},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window_pattern": 3}
    | {"rope_theta": 1e5, "rope_local_base_freq": 500.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma3-by-layer": GEMMA
    | {"model_type": "gemma3_text", "layer_types": ["full_attention", "sliding_attention"]}
    | {
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e5},
            "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
        }
    },
    "granite": DECODER
    | {"model_type": "granite", "embedding_multiplier": 3.0, "residual_multiplier": 0.6}
    | {"attention_multiplier": 0.2, "logits_scaling": 2.0},
    "olmo2": DECODER | {"model_type": "olmo2", "rope_theta": 5e5},
    "olmo3": DECODER
    | {"model_type": "olmo3", "sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
    | {"rope_theta": 5e5, "rope_scaling": SHORT | {"rope_type": "yarn", "factor": 4.0}},
    "gpt2": {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4}
    | {"n_positions": 256, "bos_token_id": 1, "eos_token_id": 2},
}


def _module(name, *shape, bias=0):
    return {f"{name}.weight": shape} | ({f"{name}.bias": (bias,)} if bias else {})


def _gpt2_shapes(config):
    width = config["n_embd"]
    inner = config.get("n_inner", 4 * width)
    shapes = _module("wte", config["vocab_size"], width) | _module("wpe", config["n_positions"], width)
    shapes |= _module("ln_f", width, bias=width)
    for layer in range(config["n_layer"]):
        modules = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
        modules |= {"ln_2": (width,), "mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
        for name, shape in modules.items():
            shapes |= _module(f"h.{layer}.{name}", *shape, bias=shape[-1])
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def _attention_shapes(config):
    family, width, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", width // heads)
    queries, keys, biased = heads * head, config["num_key_value_heads"] * head, config.get("attention_bias", False)
    shapes = _module("self_attn.o_proj", width, queries, bias=biased * width)
    if family == "phi3":
        return shapes | _module("self_attn.qkv_proj", queries + 2 * keys, width)
    for name, rows in ("q", queries), ("k", keys), ("v", keys):
        shapes |= _module(f"self_attn.{name}_proj", rows, width, bias=(biased or family == "qwen2") * rows)
    if family.startswith(("qwen3", "gemma3")):
        shapes |= _module("self_attn.q_norm", head) | _module("self_attn.k_norm", head)
    if family.startswith("olmo"):
        shapes |= _module("self_attn.q_norm", queries) | _module("self_attn.k_norm", keys)
    return shapes


def _feed_forward_shapes(config):
    family, width = config["model_type"], config["hidden_size"]
    inner = config.get("moe_intermediate_size", config["intermediate_size"])
    if family == "phi3":
        return _module("mlp.gate_up_proj", 2 * inner, width) | _module("mlp.down_proj", width, inner)
    block = "block_sparse_moe" if family == "mixtral" else "mlp"
    names = ("w1", "w3", "w2") if family == "mixtral" else ("gate_proj", "up_proj", "down_proj")
    experts = config.get("num_experts", config.get("num_local_experts", 0))
    shapes = _module(f"{block}.gate", experts, width) if experts else {}
    for owner in [f"{block}.experts.{expert}" for expert in range(experts)] or [block]:
        for name, shape in zip(names, [(inner, width), (inner, width), (width, inner)], strict=True):
            shapes |= _module(f"{owner}.{name}", *shape, bias=config.get("mlp_bias", False) * shape[0])
    return shapes


def _decoder_shapes(config):
    width = config["hidden_size"]
    table = (config["vocab_size"], width)
    norms = {
        "gemm": ("input", "post_attention", "pre_feedforward", "post_feedforward"),
        "olmo": ("post_attention", "post_feedforward"),
    }.get(config["model_type"][:4], ("input", "post_attention"))
    layer = {f"{name}_layernorm.weight": (width,) for name in norms}
    layer |= _attention_shapes(config) | _feed_forward_shapes(config)
    shapes = _module("model.embed_tokens", *table) | _module("model.norm", width)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes if config.get("tie_word_embeddings") else shapes | _module("lm_head", *table)


def weights(config) -> dict[str, np.ndarray]:
    """Each has eight significant bits at most, so F16 and BF16 hold it exactly."""
    result = {}
    for name, shape in (_gpt2_shapes if config["model_type"] == "gpt2" else _decoder_shapes)(config).items():
        values = noise(name, math.prod(shape)).view(np.int8).reshape(shape).astype(np.float32)
        is_norm = len(shape) == 1 and name.endswith(".weight")
        result[name] = 1 + values // 4 / 128 if is_norm else values / 512
    return result


def safetensors(tensors: dict[str, np.ndarray], dtype: str = "BF16") -> bytes:
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in sorted(tensors.items()):
        if dtype == "BF16":
            stored = (values.view("<u4") >> 16).astype("<u2").tobytes()
        else:
            stored = values.astype("<f2" if dtype == "F16" else "<f4").tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def byte_level_tokenizer() -> dict:
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [chr(code) for code in (*visible, *range(256, 256 + 256 - len(visible)))]
    controls = ["<|pad|>", "<|begin|>", "<|stop|>"]
    return {
        "added_tokens": [{"id": id, "content": text, "special": True} for id, text in enumerate(controls)],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {
            "type": "BPE",
            "vocab": {text: id for id, text in enumerate([*controls, *letters, "ab"])},
            "merges": [["a", "b"]],
        },
    }


def write_checkpoint(folder: Path, config: dict, tensors=None, *, dtype: str = "BF16", shards: int = 1) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))
    tensors = tensors or weights(config)
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    # Dealt out in turn, so that even one layer's experts lie in every shard.
    homes = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        (folder / file).write_bytes(safetensors({name: tensors[name] for name in homes if homes[name] == file}, dtype))
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


def write_peft(folder, config, modules: str, **settings) -> dict[str, np.ndarray]:
    """An adapter of rank 4 for the modules whose names match. Returns the model's weights with it merged in."""
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "rank_pattern": {}} | settings
    factor = settings["lora_alpha"] / (2 if settings.get("use_rslora") else 4)
    merged, adapter = weights(config), {}
    for name, values in merged.items():
        module = name.removesuffix(".weight")
        if values.ndim == 1 or not re.search(modules, module):
            continue
        is_table = "embed" in name
        transposed = is_table or config["model_type"] == "gpt2"
        rows, columns = values.T.shape if transposed else values.shape
        a, b = (noise(name + half, 4 * size).view(np.int8) / 512 for half, size in (("a", columns), ("b", rows)))
        a, b = a.reshape(4, columns), b.reshape(rows, 4)
        values += factor * ((b @ a).T if transposed else b @ a)
        stem = f"base_model.model.{module}." + ("lora_embedding_{}" if is_table else "lora_{}.weight")
        adapter |= {stem.format("A"): a, stem.format("B"): b}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    (folder / "adapter_model.safetensors").write_bytes(safetensors(adapter, "F32"))
    return merged
