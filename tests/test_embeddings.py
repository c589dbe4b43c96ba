"""Embeddings and scores through the server, against sentence-transformers' and llama.cpp's."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gguf
import numpy as np
import pytest
import sentencepiece
from tokenizers import Tokenizer

import real_ollama
from conftest import CACHE, ROOT, Snug
from embedding_cases import BERT, MEAN, NOMIC, TINY, TINY_TEXTS, inputs_digest, letters
from model_writer import Model, write_model
from sentences import CROSS_ENCODER, DOCUMENTS, MINILM, MULTILINGUAL, QUERY, TEXTS
from serving import add_model, serve
from sizes import MIB
from tokenizer_cases import AWKWARD, OLD_CHARACTERS, assert_same, tokenize

ORACLES = ROOT / "tests/oracles"


@pytest.fixture(scope="module")
def files(pulled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny = {name: write_model(folder / f"{name}.gguf", model) for name, model in TINY.items()}
    return tiny | {"minilm": pulled(f"hf.co/{MINILM}"), "cross-encoder": pulled(f"hf.co/{CROSS_ENCODER}")}


@pytest.fixture(scope="module")
def server(files, tmp_path_factory):
    snug = Snug(tmp_path_factory.mktemp("home"))
    for name, path in files.items():
        add_model(snug, name, path)
    with serve(snug) as running:
        yield running


@pytest.fixture(scope="module")
def sentence_transformers():
    return np.load(ORACLES / "sentence_transformers.npz")


def embed(server, model, texts, **more) -> np.ndarray:
    return np.array(server.post("/api/embed", {"model": model, "input": texts, **more})["embeddings"])


def rerank(server, model, query, documents, **more) -> np.ndarray:
    results = server.post("/rerank", {"model": model, "query": query, "documents": documents, **more})["results"]
    return np.array([result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])])


def cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    theirs = theirs.astype(np.float64)
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


def test_minilm_agrees_with_sentence_transformers(server, sentence_transformers, record_property):
    ours = embed(server, "minilm", TEXTS)
    record_property("cosine", least := cosines(ours, sentence_transformers["minilm"]).min())
    assert least > 0.9999
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-6)


def test_a_cross_encoder_agrees_with_sentence_transformers(server, sentence_transformers, record_property):
    ours = rerank(server, "cross-encoder", QUERY, DOCUMENTS, truncate=True)
    record_property("error", error := np.abs(ours - sentence_transformers["scores"]).max())
    assert error < 0.02


@pytest.mark.full
def test_a_multilingual_model_agrees_with_sentence_transformers(snug, pulled, sentence_transformers, record_property):
    add_model(snug, "many", pulled(f"hf.co/{MULTILINGUAL}"))
    with serve(snug) as server:
        least = cosines(embed(server, "many", TEXTS), sentence_transformers["multilingual"]).min()
    record_property("cosine", least)
    assert least > 0.9999


@pytest.mark.parametrize("name", TINY)
def test_tiny_models_agree_with_llama_cpp(name, server, files, record_property):
    record = np.load(ORACLES / "llama_embeddings.npz")
    assert inputs_digest(files[name]) == record[f"{name}.inputs"], "run record_llama_embeddings.py"
    if TINY[name].reranks:
        ours = rerank(server, name, TINY_TEXTS[1], TINY_TEXTS)[:, None]
    else:
        ours = [server.post("/api/embeddings", {"model": name, "prompt": text})["embedding"] for text in TINY_TEXTS]
    error = (np.linalg.norm(ours - record[name], axis=1) / np.linalg.norm(record[name], axis=1).mean()).max()
    record_property("error", error)
    assert error < (0.05 if TINY[name].weight_type == "Q8_0" else 0.003)


@pytest.mark.full
def test_the_oracles_still_give_their_records(tmp_path):
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "HF_HUB_CACHE": str(CACHE / "huggingface")}
    commands = {
        "sentence_transformers": [CACHE / "transformers/bin/python", ORACLES / "record_sentence_transformers.py"],
        "llama_embeddings": [sys.executable, ORACLES / "record_llama_embeddings.py", CACHE / "llama.cpp"],
    }
    for name, command in commands.items():
        subprocess.run([*command, tmp_path / "live.npz"], env=env, check=True)
        live, record = np.load(tmp_path / "live.npz"), np.load(ORACLES / f"{name}.npz")
        for key in (key for key in record if not key.endswith(".inputs")):
            np.testing.assert_allclose(live[key], record[key], atol=0.05 if "q8" in key else 0.005, err_msg=key)


@pytest.mark.full
def test_llama_cpp_runs_a_converted_model(files, sentence_transformers):
    from oracles.record_llama_embeddings import llama_embeddings

    theirs = llama_embeddings(CACHE / "llama.cpp", files["minilm"], [TEXTS[0], TEXTS[5]])
    assert cosines(theirs, sentence_transformers["minilm"][[0, 5]]).min() > 0.9999
    documents = [DOCUMENTS[2], DOCUMENTS[-1]]
    worse, better = llama_embeddings(CACHE / "llama.cpp", files["cross-encoder"], documents, query=QUERY)
    assert worse < better


@pytest.mark.full
def test_snug_and_ollama_run_each_others_conversions(snug, files, hub_files, sentence_transformers):
    folder = hub_files(MINILM, "*.json", "model.safetensors")
    expected = sentence_transformers["minilm"][[0, 5]]
    add_model(snug, "ours", files["minilm"])
    with real_ollama.serving(snug.home) as ollama:
        # Ollama's own client would send the pooling's config.json in place of the model's.
        digests = {}
        for path in [*folder.rglob("*.json"), folder / "model.safetensors"]:
            digest = digests[str(path.relative_to(folder))] = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
            shutil.copy(path, snug.home / ".ollama/models/blobs" / digest.replace(":", "-"))
        ollama.post("create", model="theirs", files=digests)
        reply = ollama.post("embed", model="ours", input=[TEXTS[0], TEXTS[5]])
    assert cosines(np.array(reply["embeddings"]), expected).min() > 0.9999
    with serve(snug) as server:
        assert cosines(embed(server, "theirs", TEXTS), sentence_transformers["minilm"]).min() > 0.9999


@pytest.mark.parametrize("name", ["nomic", "llama-mean", "llama-chat"])
def test_an_input_is_the_same_alone_and_among_others(name, server):
    texts = [letters(count) for count in (2300, *range(1, 70))]
    together = embed(server, name, texts, truncate=False)
    for index in (0, 1, 69):
        np.testing.assert_array_equal(embed(server, name, texts[index])[0], together[index])


def test_a_chat_model_embeds_while_it_answers(server):
    body = {"model": "llama-chat", "prompt": "abc", "stream": False, "options": {"seed": 1, "num_predict": 300}}
    answer, vectors = server.post("/api/generate", body)["response"], embed(server, "llama-chat", TINY_TEXTS)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(server.post, "/api/generate", body)
        np.testing.assert_array_equal(embed(server, "llama-chat", TINY_TEXTS), vectors)
    assert again.result()["response"] == answer


@pytest.mark.full
@pytest.mark.parametrize("settings", [{}, MEAN])
def test_a_decoder_embeds_on_a_card(settings, snug, cards, tmp_path):
    add_model(snug, "tiny", write_model(tmp_path / "tiny.gguf", Model(settings=settings)))
    log = tmp_path / "cards.log"
    with serve(snug) as server:
        expected = embed(server, "tiny", TINY_TEXTS[:2])
    with serve(snug, "--devices", cards.first(1), "--ctx", 256, env=cards.env(f"log={log}")) as server:
        assert cosines(embed(server, "tiny", TINY_TEXTS[:2]), expected).min() > 0.9995
    assert " run 1 4 " in log.read_text()


def test_a_long_input_is_cut_or_refused(server):
    body = {"model": "bert-mean", "input": ["a", "b " * 510 + "c " * 90]}
    reply = server.post("/api/embed", body)
    assert reply["prompt_eval_count"] == 3 + 512
    assert "90 tokens" in " ".join(reply["warnings"])
    assert reply["embeddings"][1] == embed(server, "bert-mean", "b " * 510, truncate=False)[0].tolist()
    error = server.post("/api/embed", body | {"truncate": False}, 400)["error"]
    assert "602" in error and "512" in error
    for num_ctx, tokens in ((16, 16), (8192, 512)):
        assert server.post("/api/embed", body | {"options": {"num_ctx": num_ctx}})["prompt_eval_count"] == 3 + tokens


def test_the_longer_text_of_a_pair_is_cut_first(server):
    def score(query, document):
        return rerank(server, "bert-rank", "a " * query, ["b " * document], truncate=True)[0]

    assert score(9, 600) == score(9, 500) != score(9, 499)
    assert score(600, 9) == score(500, 9)
    assert score(600, 700) == score(254, 255)


def test_control_tokens_in_an_input_stay_text(server):
    typed, spaced = embed(server, "minilm", ["a [SEP] b", "a [ sep ] b"])
    np.testing.assert_array_equal(typed, spaced)


def test_dimensions_keep_the_start_at_unit_length(server):
    (whole,), (cut,) = embed(server, "nomic", "abc"), embed(server, "nomic", "abc", dimensions=10)
    np.testing.assert_allclose(cut, whole[:10] / np.linalg.norm(whole[:10]), atol=1e-6)
    reply = server.post("/api/embed", {"model": "nomic", "input": "abc", "dimensions": 500})
    assert reply["embeddings"] == [whole.tolist()]
    assert "only 128" in " ".join(reply["warnings"])


def test_tokens_are_taken_as_they_are(server):
    reply = server.post("/v1/embeddings", {"model": "bert-mean", "input": [[2, 4, 3]]})
    assert reply["data"][0]["embedding"] == embed(server, "bert-mean", "a")[0].tolist()


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/api/embed", {"model": "bert-rank", "input": "a"}, "is a reranker"),
        ("/api/generate", {"model": "bert-mean", "prompt": "a"}, "does not"),
        ("/api/embed", {"model": "bert-mean", "input": ["a"] * 16385}, "limit is 16384"),
        ("/v1/embeddings", {"model": "bert-mean", "input": [[2, 333]]}, "333"),
    ],
)
def test_a_refusal_names_its_cause(path, body, cause, server):
    assert cause in json.dumps(server.post(path, body, 400))


def test_only_a_reranker_ranks(server):
    reply = server.post("/rerank", {"model": "bert-mean", "query": "a", "documents": ["b"]}, 501)
    assert "is no reranker" in reply["error"]["message"]


@pytest.mark.measures_memory
def test_the_plan_bounds_an_encoders_peak(snug, tmp_path, record_property):
    """Its scratch, which holds the whole input, outweighs the slack."""
    model = write_model(tmp_path / "wide.gguf", replace(NOMIC, weight_type="Q8_0", layers=1, ffn=8192))
    (cpu,) = snug.json("plan", model, "--parallel", 2)["devices"]
    peak = snug.json("bench", model, "--prompt", 2048, "--parallel", 2, "--repeat", 1)["peak_bytes"]
    record_property("total and peak", f"{cpu['total'] / MIB:.1f} {peak / MIB:.1f}")
    assert cpu["kv"] == 0 and cpu["scratch"] > 64 * MIB
    assert peak <= cpu["total"] <= 1.05 * peak + 32 * MIB


def test_the_commands_on_an_encoder(snug, files):
    model = files["bert-mean"]
    planned = snug("plan", model, "--ctx", 4096, "--machine", ROOT / "tests/machines/rtx3060.json")
    assert "embeddings of 96 numbers" in planned.stdout and "cpu: 2 layers" in planned.stdout
    assert "context is 512 tokens" in planned.stderr
    assert "embedding" in snug("run", model, "hello", status=2).stderr
    assert "--depth 0" in snug("bench", model, "--depth", 8, status=2).stderr
    assert "cannot propose" in snug("plan", files["llama-chat"], "--draft", files["llama-mean"], status=2).stderr


def test_a_short_memory_shortens_an_encoders_context(snug, tmp_path):
    model = write_model(tmp_path / "long.gguf", replace(NOMIC, ffn=8192, context=8192), sparse=True)
    assert snug.json("plan", model)["context"] == 8192
    assert 256 < snug.json("plan", model, "--memory", "200M")["context"] < 8192
    assert "--ctx" in snug("plan", model, "--memory", "200M", "--ctx", 8192, status=3).stderr


def test_a_pooling_that_is_unknown_is_named(snug, tmp_path):
    model = write_model(tmp_path / "odd.gguf", replace(BERT, settings={".pooling_type": 7}))
    assert "bert.pooling_type is 7" in snug("plan", model, status=1).stderr


def hugging_face(folder):
    spec = json.loads((folder / "tokenizer.json").read_bytes()) | {"truncation": None, "padding": None}
    tokenizer = Tokenizer.from_str(json.dumps(spec)).compile()
    return spec, lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


def write_vocabulary(path, model, tokens, **keys):
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type(list(value) if isinstance(value, bytes) else value)
        writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


WORD_PIECE_TEXTS = [
    "",
    "\n".join(AWKWARD),
    " ".join(f"a{c}{c}1 {c}" for c in OLD_CHARACTERS),
    "a" * 100 + " " + "é" * 101,
]


def test_word_piece_agrees_with_hugging_face(snug, files, hub_files):
    _, oracle = hugging_face(hub_files(MINILM, "tokenizer.json"))
    assert_same(snug, files["minilm"], oracle, [*WORD_PIECE_TEXTS, "[CLS] a[SEP][MASK] [unused1]"])
    assert tokenize(snug, files["minilm"], b"a\xffb") == oracle("ab")


def test_cased_word_piece_agrees_with_hugging_face(snug, hub_files, tmp_path):
    spec, oracle = hugging_face(hub_files("google-bert/bert-base-cased", "tokenizer.json"))
    vocabulary = spec["model"]["vocab"]
    tokens = [text[2:] if text.startswith("##") else "▁" + text for text in sorted(vocabulary, key=vocabulary.get)]
    path = write_vocabulary(tmp_path / "vocab.gguf", "bert", tokens, **{"normalizer.lowercase": False})
    assert_same(snug, path, oracle, WORD_PIECE_TEXTS)


def test_unigram_agrees_with_sentencepiece(snug, hub_files, tmp_path):
    folder = hub_files(MULTILINGUAL, "tokenizer.json", "sentencepiece.bpe.model")
    spec = json.loads((folder / "tokenizer.json").read_bytes())
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "sentencepiece.bpe.model"))

    def oracle(text):
        return [token + 1 if token else 3 for token in pieces.encode(text)]  # as XLM-RoBERTa numbers them

    tokens, scores = map(list, zip(*spec["model"]["vocab"], strict=True))
    keys = {"scores": scores, "unknown_token_id": 3, "bos_token_id": 0, "eos_token_id": 2}
    keys["precompiled_charsmap"] = base64.b64decode(spec["normalizer"]["precompiled_charsmap"])
    path = write_vocabulary(tmp_path / "vocab.gguf", "t5", tokens, remove_extra_whitespaces=True, **keys)
    assert_same(snug, path, oracle, [" ", "\n".join(AWKWARD[:-1]), " ".join(f"a{c}1 {c}" for c in OLD_CHARACTERS)])
