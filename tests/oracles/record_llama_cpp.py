"""Records llama.cpp's logits for the named tiny models, or all. PREFIX holds conda-forge's llama.cpp 9222:

PYTHONPATH=tests .venv/bin/python tests/oracles/record_llama_cpp.py PREFIX tests/oracles/llama_cpp [NAME...]
"""

import ctypes
import os
import sys
import tempfile
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from accuracy_cases import CASES, CONTEXT, POSITIONS, TOKENS, inputs_digest
from adapter_cases import ADAPTED, write_adapted
from model_writer import write_model


# The layouts are those of that version's llama.h. `rest` is at least as large as the fields that keep their defaults.
class ModelParams(ctypes.Structure):
    _fields_ = [("rest", c_int64 * 32)]


class ContextParams(ctypes.Structure):
    _fields_ = [
        ("n_ctx", c_int32),
        ("before_flash_attn_type", c_int32 * 10),
        ("flash_attn_type", c_int32),
        ("rest", c_int64 * 32),
    ]


class Batch(ctypes.Structure):
    _fields_ = [
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("embd_pos_n_seq_id_seq_id", c_void_p * 4),
        ("logits", POINTER(c_bool)),
    ]


SIGNATURES = {
    "llama_backend_init": (None,),
    "llama_model_default_params": (ModelParams,),
    "llama_context_default_params": (ContextParams,),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_init_from_model": (c_void_p, c_void_p, ContextParams),
    "llama_adapter_lora_init": (c_void_p, c_void_p, c_char_p),
    "llama_set_adapters_lora": (c_int32, c_void_p, POINTER(c_void_p), c_size_t, POINTER(c_float)),
    "llama_decode": (c_int32, c_void_p, Batch),
    "llama_get_logits_ith": (POINTER(c_float), c_void_p, c_int32),
    "llama_free": (None, c_void_p),
    "llama_model_free": (None, c_void_p),
}


def load_library(prefix: Path) -> ctypes.CDLL:
    # It needs its own libstdc++, and NumPy has loaded the system's by now.
    runtime = str(prefix / "lib/libstdc++.so.6")
    if os.environ.get("LD_PRELOAD") != runtime:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": runtime})
    library = ctypes.CDLL(prefix / "lib/libllama.so")
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.llama_backend_init()
    return library


def logits(llama: ctypes.CDLL, path: Path, vocabulary: int, adapters: dict[Path, float] | None = None) -> np.ndarray:
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    assert model, f"llama.cpp refuses {path.name}"
    settings = llama.llama_context_default_params()
    settings.n_ctx = CONTEXT
    settings.flash_attn_type = 0  # off: on a CPU it accumulates in F16
    context = llama.llama_init_from_model(model, settings)
    assert context
    if adapters:
        loaded = (c_void_p * len(adapters))(*(llama.llama_adapter_lora_init(model, bytes(file)) for file in adapters))
        assert all(loaded), "llama.cpp refuses an adapter"
        scales = (c_float * len(adapters))(*adapters.values())
        assert llama.llama_set_adapters_lora(context, loaded, len(adapters), scales) == 0

    count = len(TOKENS)
    batch = Batch(count, (c_int32 * count)(*TOKENS), logits=(c_bool * count)(*[True] * count))
    assert llama.llama_decode(context, batch) == 0
    rows = np.array([llama.llama_get_logits_ith(context, position)[:vocabulary] for position in POSITIONS])
    llama.llama_free(context)
    llama.llama_model_free(model)
    return rows


def main(prefix: str, output: str, *names: str) -> None:
    llama = load_library(Path(prefix).resolve())
    with tempfile.TemporaryDirectory() as folder:
        for name in names or [*CASES, *ADAPTED]:
            if name in ADAPTED:
                model, loras = ADAPTED[name]
                files = write_adapted(Path(folder), model, *loras)
                rows = logits(llama, files.model, model.vocabulary, files.adapters).astype(np.float16)
                np.savez_compressed(Path(output, f"{name}.npz"), logits=rows, inputs=files.digest())
                continue
            path = write_model(Path(folder, f"{name}.gguf"), CASES[name])
            rows = logits(llama, path, CASES[name].vocabulary).astype(np.float16)
            np.savez_compressed(Path(output, f"{name}.npz"), logits=rows, inputs=inputs_digest(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
