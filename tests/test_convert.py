"""Safetensors folders, converted by `snug pull` and read back with the `gguf` package."""

import json
import os
import random
import struct
import subprocess
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import save_file

from accuracy_cases import relative_errors
from checkpoints import CONFIGS, LLAMA, POSITIONS, TOKENS, YARN, byte_level_tokenizer, weights, write_checkpoint
from conftest import CACHE, ROOT
from converting import TEXT, Converted, train
from logits import snug_logits

RECORD = ROOT / "tests/oracles/checkpoints.npz"
EMBEDDING = "model.embed_tokens.weight"
CONTROL, USER_DEFINED = gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED


@pytest.fixture
def convert(snug, tmp_path_factory):
    def run(folder: Path, tag: str = "") -> Converted:
        store = tmp_path_factory.mktemp("store")
        snug("pull", f"{folder}:{tag}" if tag else folder, env={"SNUG_MODELS": store})
        return Converted(max(store.glob("blobs/sha256-*"), key=lambda blob: blob.stat().st_size))

    return run


@pytest.fixture
def folder(tmp_path) -> Path:
    return write_checkpoint(tmp_path / "model", LLAMA)


def change(path: Path, **keys: object) -> None:
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))


def refusal(snug, folder: Path, tag: str = "F16") -> str:
    return snug("pull", f"{folder}:{tag}", status=1).stderr


@pytest.mark.parametrize("name", CONFIGS)
def test_a_converted_model_agrees_with_transformers(name, convert, tmp_path, record_property):
    model = convert(write_checkpoint(tmp_path, CONFIGS[name], shards=3), "F16")
    error = relative_errors(snug_logits(model.path, tokens=TOKENS, positions=POSITIONS), np.load(RECORD)[name]).max()
    record_property("error", error)
    assert error < 0.005


@pytest.mark.parametrize(("name", "twin"), [("llama", "llama-linear"), ("llama", "llama-3"), ("qwen2", "qwen2-yarn")])
def test_the_tolerance_tells_rope_scalings_apart(name, twin):
    record = np.load(RECORD)
    assert relative_errors(record[name], record[twin]).max() > 0.05


@pytest.mark.full
def test_transformers_still_gives_the_recorded_logits(tmp_path):
    command = [CACHE / "transformers/bin/python", ROOT / "tests/oracles/record_checkpoints.py", tmp_path / "live.npz"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, check=True)
    live, record = np.load(tmp_path / "live.npz"), np.load(RECORD)
    for name in CONFIGS:
        assert relative_errors(live[name], record[name]).max() < 0.001, name


@pytest.mark.parametrize(("dtype", "kept"), [("BF16", "BF16"), ("F16", "F16"), ("F32", "F16")])
def test_without_a_tag_the_weights_keep_their_values(dtype, kept, convert, tmp_path):
    model = convert(write_checkpoint(tmp_path, LLAMA, dtype=dtype))
    assert set(model.types.values()) == {kept, "F32"}
    np.testing.assert_array_equal(model.values("token_embd.weight"), weights(LLAMA)[EMBEDDING])


def test_shards_do_not_change_a_tensor(convert, tmp_path):
    one, many = (convert(write_checkpoint(tmp_path / str(n), CONFIGS["qwen3moe"], shards=n), "Q8_0") for n in (1, 5))
    assert one.types == many.types
    for name, tensor in one.tensors.items():
        np.testing.assert_array_equal(many.tensors[name].data, tensor.data)


@pytest.mark.parametrize(("tag", "stored"), [("Q8_0", "Q8_0"), ("Q4_0", "Q4_0"), ("Q4_K_M", "Q5_0")])
def test_small_blocks_equal_ggmls(tag, stored, convert, folder):
    expected = gguf.quantize(weights(LLAMA)[EMBEDDING], gguf.GGMLQuantizationType[stored])
    np.testing.assert_array_equal(convert(folder, tag).tensors["token_embd.weight"].data, expected)


def test_q4_k_m_is_llama_cpps_mix(convert, tmp_path):
    config = CONFIGS["phi3"] | {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 8}
    model, source = convert(write_checkpoint(tmp_path, config), "Q4_K_M"), weights(config)
    assert [layer for layer in range(8) if model.types[f"blk.{layer}.ffn_down"] == "Q6_K"] == [0, 3, 6, 7]
    assert Counter(model.types.values()) == {"F32": 17, "Q4_K": 25, "Q6_K": 9}
    for name, origin, limit in [
        ("token_embd", "model.embed_tokens", 0.06),
        ("blk.3.attn_qkv", "model.layers.3.self_attn.qkv_proj", 0.015),
        ("output", "lm_head", 0.015),
    ]:
        assert relative_errors(model.values(f"{name}.weight"), source[f"{origin}.weight"]).mean() < limit


def test_q4_k_m_keeps_mixtrals_attention_precise(convert, tmp_path):
    config = CONFIGS["mixtral"] | {"hidden_size": 256, "intermediate_size": 48}
    model = convert(write_checkpoint(tmp_path, config), "Q4_K_M")
    names = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate_inp", "ffn_up_exps", "ffn_down_exps")
    assert [model.types[f"blk.0.{name}"] for name in names] == ["Q4_K", "Q8_0", "Q8_0", "Q5_K", "F32", "Q4_K", "F16"]
    source = weights(config)["model.layers.0.self_attn.o_proj.weight"]
    assert relative_errors(model.values("blk.0.attn_output.weight"), source).mean() < 0.03


def test_tensors_larger_than_a_batch_are_reordered_whole(convert, tmp_path):
    config = LLAMA | {"hidden_size": 1536, "num_attention_heads": 16, "num_hidden_layers": 1}
    queries = weights(config)["model.layers.0.self_attn.q_proj.weight"]
    paired = queries.reshape(16, 2, 48, -1).swapaxes(1, 2).reshape(queries.shape)
    model = convert(write_checkpoint(tmp_path / "llama", config))
    np.testing.assert_array_equal(model.values("blk.0.attn_q.weight"), paired)

    config = CONFIGS["gpt2"] | {"n_layer": 1, "n_embd": 96, "n_inner": 32 * 2800}
    source = weights(config)
    model = convert(write_checkpoint(tmp_path / "gpt2", config, source, dtype="F32"), "Q8_0")
    for name, origin in ("ffn_up", "c_fc"), ("ffn_down", "c_proj"):
        rows = np.ascontiguousarray(source[f"transformer.h.0.mlp.{origin}.weight"].T)
        expected = gguf.quantize(rows, gguf.GGMLQuantizationType.Q8_0)
        assert np.array_equal(model.tensors[f"blk.0.{name}.weight"].data, expected)


@pytest.mark.parametrize("left_out", [None, "lm_head.weight", EMBEDDING])
def test_tied_matrices_are_stored_once(left_out, convert, tmp_path):
    tensors = weights(LLAMA) | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, np.float32)}
    table = tensors["lm_head.weight"] = tensors[EMBEDDING]
    tensors.pop(left_out, None)
    model = convert(write_checkpoint(tmp_path, LLAMA | {"tie_word_embeddings": True}, tensors))
    assert "output" not in model.types
    np.testing.assert_array_equal(model.values("token_embd.weight"), table)


def test_special_tokens_come_from_every_file(convert, folder):
    tokenizer = byte_level_tokenizer()
    added = [{"id": 260, "content": "<think>"}, {"id": 261, "content": "<|turn|>"}, {"id": 999, "content": "beyond"}]
    begins = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|begin|>"}}, {"Sequence": {}}]}
    change(folder / "tokenizer.json", added_tokens=tokenizer["added_tokens"] + added, post_processor=begins)
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    change(folder / "tokenizer_config.json", eos_token={"content": "<|turn|>"}, chat_template=templates)
    change(folder / "generation_config.json", eos_token_id=[2, 261, -1, 0])
    keys = convert(folder).keys
    assert keys["tokens"][260:263] == ["<think>", "<|turn|>", "[PAD262]"]
    assert keys["token_type"][260:263] == [USER_DEFINED, CONTROL, gguf.TokenType.UNUSED]
    assert [keys[f"{role}_token_id"] for role in ("bos", "eos", "eot", "eom")] == [1, 261, 2, 0]
    assert (keys["add_bos_token"], keys["merges"], keys["tokenizer.chat_template"]) == (True, ["a b"], "plain")

    (folder / "chat_template.jinja").write_text("newer", encoding="utf-8-sig")
    change(folder / "tokenizer_config.json", add_bos_token=False)
    keys = convert(folder).keys
    assert (keys["add_bos_token"], keys["tokenizer.chat_template"]) == (False, "newer")


def test_a_gemma_whose_scale_gguf_cannot_hold_is_refused(snug, tmp_path):
    folder = write_checkpoint(tmp_path, CONFIGS["gemma2"] | {"query_pre_attn_scalar": 24})
    assert "query_pre_attn_scalar is 32" in refusal(snug, folder)


def test_files_saved_on_windows_give_the_same_model(convert, folder):
    clean = convert(folder).path.read_bytes()
    for path in folder.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert convert(folder).path.read_bytes() == clean


def split(regex: str) -> list[dict]:
    step = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    return [step, {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}]


APOSTROPHE = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
QWEN = APOSTROPHE + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
REST = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("gpt-2", [{"type": "ByteLevel"}]),
        ("smollm", [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel", "use_regex": True}]),
        ("qwen2", split(QWEN)),
        ("llama-bpe", split(LLAMA_3)),
        ("dbrx", split(LLAMA_3)),
        ("tekken", split("|".join([*CASED, r"\p{N}", REST]))),
        ("gpt-4o", split("|".join([*(f"{word}{APOSTROPHE}?" for word in CASED), r"\p{N}{1,3}", REST]))),
    ],
)
def test_the_pre_tokenizer_is_named(name, steps, convert, folder):
    model = byte_level_tokenizer()["model"] | {"ignore_merges": name == "llama-bpe", "byte_fallback": name == "qwen2"}
    change(folder / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": steps}, model=model)
    assert convert(folder).keys["pre"] == name


def as_tokenizer_json(oracle, adds_space: bool) -> dict:
    """As transformers makes it: every pair of tokens that spells a token is a merge, in the order of the scores."""
    ids = {oracle.id_to_piece(id): id for id in range(len(oracle))}
    ranked = sorted(ids, key=lambda piece: -oracle.get_score(ids[piece]))
    pairs = [(piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece))]
    merges = [" ".join(pair) for pair in pairs if set(pair) <= ids.keys()]
    return {
        "added_tokens": [{"id": ids[text], "content": text, "special": True} for text in ("<unk>", "<s>", "</s>")],
        "pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "first" if adds_space else "never"},
        "model": {"type": "BPE", "byte_fallback": True, "unk_token": "<unk>", "vocab": ids, "merges": merges},
    }


@pytest.mark.parametrize("adds_space", [True, False])
@pytest.mark.parametrize("file", ["tokenizer.model", "tokenizer.json"])
def test_a_sentencepiece_vocabulary_gives_the_same_tokens(file, adds_space, snug, convert, tmp_path):
    trained = train(adds_space)
    oracle = sentencepiece.SentencePieceProcessor(model_proto=trained)
    folder = write_checkpoint(tmp_path, LLAMA)
    (folder / "tokenizer.json").unlink()
    if file == "tokenizer.model":
        (folder / file).write_bytes(trained)
    else:
        change(folder / file, **as_tokenizer_json(oracle, adds_space))
    model, sample = convert(folder), f"whether  thé 日本\n{TEXT}"
    assert model.keys["token_type"][:4] == [gguf.TokenType.UNKNOWN, CONTROL, CONTROL, gguf.TokenType.BYTE]
    assert json.loads(snug("tokenize", model.path, stdin=sample).stdout) == oracle.encode(sample)


@pytest.mark.parametrize(
    ("file", "keys", "cause"),
    [
        ("config", {"model_type": "axolotl"}, '"axolotl". It converts llama, mistral, mixtral, qwen2'),
        ("config", {"quantization_config": {"quant_method": "awq"}}, 'already quantised ("awq")'),
        ("config", {"hidden_size": None}, '"hidden_size" is missing'),
        ("config", {"hidden_size": "64"}, '"hidden_size" should be a whole number'),
        ("config", {"num_hidden_layers": 2**40}, "from 1 to 1024"),
        ("config", {"num_hidden_layers": 3}, "lack the tensor layers.2."),
        ("config", {"num_hidden_layers": 1}, "has no place in the llama model"),
        ("config", {"intermediate_size": 128}, "shape [96, 64], but config.json makes it [128, 64]"),
        ("config", {"num_key_value_heads": 3}, "should divide"),
        ("config", {"head_dim": 15}, "RoPE turns pairs"),
        ("config", {"hidden_act": "relu"}, '"relu"'),
        ("config", {"rope_scaling": {"type": "spiral"}}, '"spiral"'),
        ("config", {"rope_scaling": {"type": "linear", "factor": 0}}, "positive"),
        ("config", {"rope_scaling": YARN | {"truncate": False}}, "truncate"),
        ("tokenizer", {"model": {"type": "WordLevel"}}, '"WordLevel"'),
        ("tokenizer", {"model": {"vocab": {"a": 2**30}, "merges": []}}, "vocab_size is 300"),
        ("tokenizer", {"model": {"vocab": {}, "merges": [["a"]]}}, "pairs of tokens"),
        ("tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}, 'pre-tokenizer "Whitespace"'),
        ("tokenizer", {"normalizer": {"type": "Lowercase"}}, "Lowercase"),
    ],
)
def test_a_setting_that_cannot_be_converted_is_named(file, keys, cause, snug, folder):
    change(folder / f"{file}.json", **keys)
    assert cause in refusal(snug, folder)


def with_header(**entries: object) -> bytes:
    tensor = {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}
    text = json.dumps({name: tensor | entry for name, entry in entries.items()}).encode()
    return struct.pack("<Q", len(text)) + text + bytes(8)


DAMAGE = {
    "not valid JSON": ("config.json", b'{"model_type": '),
    "nested more than 64 deep": ("config.json", b'{"a":' + b"[" * 100_000),
    "more than 4000000 values": ("tokenizer_config.json", b'{"a":[' + b"0," * 4_000_000),
    "git lfs pull": ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n"),
    "not a safetensors file": ("model.safetensors", b""),
    "headers take more than": ("model.safetensors", struct.pack("<Q", 2**63) + b"{}"),
    "3 bytes short": ("model.safetensors", with_header(a={})[:-7]),
    "overlap": ("model.safetensors", with_header(a={}, b={"data_offsets": [2, 6]})),
    "does not match its shape": ("model.safetensors", with_header(a={"shape": [3]})),
    '"shape" should be a whole number': ("model.safetensors", with_header(a={"shape": [2**40, 2**40]})),
    '"F8_E4M3"': ("model.safetensors", with_header(a={"dtype": "F8_E4M3"})),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_named(cause, snug, folder):
    file, content = DAMAGE[cause]
    (folder / file).write_bytes(content)
    message = refusal(snug, folder)
    assert cause in message and file in message


@pytest.mark.parametrize(
    ("shard", "cause"), [("../model.safetensors", "beside the index"), ("b.safetensors", "b.safetensors is missing")]
)
def test_an_index_names_only_files_beside_it(shard, cause, snug, tmp_path):
    folder = write_checkpoint(write_checkpoint(tmp_path, LLAMA) / "inner", LLAMA, shards=2)
    change(folder / "model.safetensors.index.json", weight_map={EMBEDDING: shard})
    assert cause in refusal(snug, folder)


@pytest.mark.parametrize(("weight", "tag", "cause"), [(np.nan, "Q8_0", "damaged"), (2.0**20, "F16", "too large")])
def test_a_weight_that_the_type_cannot_hold_is_refused(weight, tag, cause, snug, tmp_path):
    tensors = weights(LLAMA)
    tensors[EMBEDDING][-1, -1] = weight
    message = refusal(snug, write_checkpoint(tmp_path, LLAMA, tensors), tag)
    assert cause in message and "token_embd" in message


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "tokenizer.model", "model.safetensors"])
def test_no_changed_byte_crashes(file, snug, folder):
    if file == "tokenizer.model":
        (folder / "tokenizer.json").unlink()
        (folder / file).write_bytes(train(True))
    original, rng, statuses = (folder / file).read_bytes(), random.Random(1), set()
    for _ in range(12):
        damaged = bytearray(original)
        damaged[rng.randrange(min(len(original), 2000))] = rng.choice(b"0123456789-[\x80\xff")
        (folder / file).write_bytes(damaged)
        statuses.add(snug("pull", folder, status=None).returncode)
    assert 1 in statuses and statuses <= {0, 1}


def describe_pooling(folder: Path, *steps: str, **pooling: object) -> None:
    modules = [{"type": f"sentence_transformers.models.{step}"} for step in ("Transformer", "Pooling", *steps)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    change(folder / "1_Pooling/config.json", **pooling)


@pytest.mark.parametrize(
    ("pooling", "code"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, 2),
        ({"pooling_mode_lasttoken": True}, 3),
        ({"pooling_mode": "mean"}, 1),
    ],
)
def test_an_embedding_model_keeps_its_pooling_and_its_last_token(pooling, code, convert, folder):
    describe_pooling(folder, "Normalize", **pooling)
    single = [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}]
    processor = {"type": "TemplateProcessing", "single": single, "special_tokens": {"end": {"ids": [7]}}}
    change(folder / "tokenizer.json", post_processor=processor)
    keys = convert(folder).keys
    assert keys["llama.pooling_type"] == code
    assert (keys["add_bos_token"], keys["add_eos_token"], keys["eos_token_id"]) == (False, True, 7)


@pytest.mark.parametrize(
    ("steps", "pooling", "cause"),
    [
        (["Dense"], {"pooling_mode": "mean"}, '"Dense"'),
        ([], {"pooling_mode_max_tokens": True}, '"max_tokens"'),
        ([], {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, "cls_token and mean_tokens"),
    ],
)
def test_a_pooling_that_snug_lacks_is_named(steps, pooling, cause, snug, folder):
    describe_pooling(folder, *steps, **pooling)
    assert cause in refusal(snug, folder)


def test_xlm_roberta_loses_the_positions_before_its_first(snug, convert, tmp_path):
    layer = "roberta.encoder.layer.0."
    linears = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    rows = {layer + name: 8 for name in (*linears, "intermediate.dense", "output.dense")}
    rows |= {
        f"roberta.embeddings.{name}_embeddings": n for name, n in (("word", 5), ("token_type", 1), ("position", 12))
    }
    rows |= {"classifier.dense": 8, "classifier.out_proj": 1}
    tensors = {f"{name}.weight": np.arange(8 * n, dtype=np.float32).reshape(n, 8) for name, n in rows.items()}
    for norm in ("roberta.embeddings", layer + "attention.output", layer + "output"):
        tensors |= {f"{norm}.LayerNorm.{part}": np.ones(8, np.float32) for part in ("gamma", "beta")}
    save_file(tensors, tmp_path / "model.safetensors")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    sizes |= {"vocab_size": 5, "type_vocab_size": 1, "max_position_embeddings": 12, "pad_token_id": 1}
    change(tmp_path / "config.json", model_type="xlm-roberta", **sizes)
    change(
        tmp_path / "tokenizer.json",
        model={"unk_id": 3, "vocab": [[text, -1.5] for text in ("<s>", "<pad>", "</s>", "<unk>", "▁a")]},
        pre_tokenizer={"type": "Metaspace"},
        post_processor={"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
    )
    model = convert(tmp_path)
    np.testing.assert_array_equal(model.values("position_embd.weight").flatten(), np.arange(16, 96))
    assert (model.keys["bos_token_id"], model.keys["seperator_token_id"]) == (0, 2)
    assert json.loads(snug("tokenize", model.path, stdin="a a").stdout) == [4, 4]
    assert "10 tokens" in (plan := snug("plan", model.path).stdout) and "scores" in plan

    change(tmp_path / "config.json", id2label={"0": "no", "1": "yes"})
    assert "2 labels" in refusal(snug, tmp_path)
