"""From the arguments of `Llama(...)` to the settings of snug_open."""

import os
from collections.abc import Mapping
from typing import Any

from ._errors import InvalidRequest
from ._native import Json, warn

_OWN = {
    *("memory", "gpu_memory", "devices", "min_speed", "kv_type", "parallel"),
    *("draft", "draft_tokens", "mmproj", "models", "pull", "insecure", "verbose"),
}
# These change no answer: the plan decides them, or snug always can do what they turn on.
_NEEDLESS = {
    *("n_batch", "n_ubatch", "n_threads_batch", "use_mmap", "use_mlock", "numa", "flash_attn", "swa_full", "no_perf"),
    *("split_mode", "main_gpu", "tensor_split", "offload_kqv", "op_offload", "draft_model", "embedding", "logits_all"),
    *("f16_kv", "n_parts", "device", "lora_base"),
}
# These would change answers, so only values that ask for nothing pass. LangChain sends 10000 and 1 for every model.
_LACKING: dict[str, tuple[object, ...]] = {
    "rope_freq_base": (0, 10000),
    "rope_freq_scale": (0, 1),
    "rope_scaling_type": (-1,),
    "yarn_ext_factor": (-1,),
    "yarn_attn_factor": (1,),
    "yarn_beta_fast": (32,),
    "yarn_beta_slow": (1,),
    "yarn_orig_ctx": (0,),
    "pooling_type": (-1,),
    "attention_type": (-1,),
    "spm_infill": (False,),
    "kv_overrides": ({},),
    "chat_handler": (),
    "tokenizer": (),
}
_KV_TYPES = {1: "f16", 2: "q4_0", 8: "q8_0"}  # by ggml's numbers


def settings_of(model: str, arguments: Mapping[str, Any]) -> Json:
    given = {name: value for name, value in arguments.items() if value is not None}
    # A mistyped path must not be asked of a registry.
    settings: Json = {"pull": model.lower().startswith(("hf.co/", "huggingface.co/"))}
    for name, setting in (("n_ctx", "ctx"), ("n_threads", "threads")):
        if (count := given.pop(name, 0)) not in (0, -1):
            settings[setting] = count
    if (layers := given.pop("n_gpu_layers", None)) is not None:
        settings["gpu_layers"] = min(layers, 1 << 20)  # programs say "all" with any large number
    scale = given.pop("lora_scale", 1)
    if adapter := given.pop("lora_path", None):
        settings["lora_scaled"] = f"{os.fsdecode(adapter)}:{scale}"
    if "type_k" in given or "type_v" in given:
        keys, values = given.pop("type_k", 1), given.pop("type_v", 1)
        if keys != values or keys not in _KV_TYPES:
            raise InvalidRequest("type_k and type_v must be the same, and 1 (f16), 8 (q8_0) or 2 (q4_0)")
        settings["kv_type"] = _KV_TYPES[keys]

    for name, value in given.items():
        if name in _OWN:
            settings[name] = value
        elif name in _LACKING and value not in _LACKING[name]:
            raise InvalidRequest(f"snug does not support {name}: it runs a model as its file describes it")
        elif name not in _NEEDLESS and name not in _LACKING:
            warn(f"{name} is no argument of Llama, and is ignored")
    return settings
