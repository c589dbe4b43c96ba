"""llama-server's own routes."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import json
import math
import os

import pytest
from prometheus_client.parser import text_string_to_metric_families

from api_server import SMALL_CONTEXT, server, user  # noqa: F401
from parrot import write_parrot
from reciter import write_reciter
from scripted import AFTER_RESULT, GREETING
from serving import serve, wait_until

GREET = {"model": "caller", "prompt": "<|script2|>"}
DOCUMENTS = ["abc def", "xyz", "the sea"]


def tokenize(server, content, model="caller", **fields):
    return server.post("/tokenize", {"model": model, "content": content, **fields})["tokens"]


def metrics(server):
    families = text_string_to_metric_families(server.request("GET", "/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (GREETING, "eos", "", False)),
        ({"n_predict": 2}, ("Hello there,", "limit", "", False)),
        ({"n_predict": 0}, ("", "limit", "", False)),
        ({"n_predict": -1, "stop": ["how"]}, ("Hello there, ", "word", "how", False)),
        ({"model": "team/small:v1", "prompt": "x" * (SMALL_CONTEXT - 3) + "<|script2|>"}, ("Hello", "limit", "", True)),
    ],
)
def test_how_a_completion_ends(server, fields, expected):
    reply = server.post("/completion", GREET | fields)
    assert (reply["content"], reply["stop_type"], reply["stopping_word"], reply["truncated"]) == expected


def test_no_kind_of_line_break_lies_within_a_frame(server):
    prompt = "a\x0b\x0c\x1c\r\x85\u2028\u2029z"
    request = {"model": "noise", "prompt": prompt, "n_predict": 1, "stream": True}
    *_, last = filter(None, server.request("POST", "/completion", request).text.splitlines())
    assert json.loads(last.removeprefix("data: "))["prompt"].endswith(prompt)


def test_a_stream_has_what_the_whole_reply_has(server):
    request = {"model": "noise", "prompt": "Hi", "n_predict": 12, "seed": 3, "n_probs": 2, "return_tokens": True}
    whole = server.post("/completion", request | {"ignore_eos": True})
    *pieces, last = server.stream("/completions", request | {"ignore_eos": True, "stream": True})
    assert "".join(piece["content"] for piece in pieces) == whole["content"]
    for key in ("tokens", "completion_probabilities"):
        assert [item for piece in pieces for item in piece.get(key, [])] == whole[key]
    assert [entry["id"] for entry in whole["completion_probabilities"]] == whole["tokens"]
    assert not any(piece["stop"] for piece in pieces) and (last["stop"], last["content"]) == (True, "")
    assert last["tokens_predicted"] == last["timings"]["predicted_n"] == pieces[-1]["tokens_predicted"] == 12
    assert last["timings"]["cache_n"] + last["timings"]["prompt_n"] == last["tokens_evaluated"]


def test_the_shapes_of_a_prompt(server):
    (cue,) = tokenize(server, "<|script1|>")
    mixed = server.post("/completion", GREET | {"prompt": ["ab", cue]})
    assert (mixed["prompt"], mixed["content"], mixed["tokens"]) == ("<s>ab<|script1|>", AFTER_RESULT, [])
    fields = ["index", "content", "tokens_evaluated", "generation_settings/n_predict", "absent/x"]
    several = server.post("/completion", GREET | {"prompt": ["a<|script2|>", [cue]], "response_fields": fields})
    assert several == [
        {"index": 0, "content": GREETING, "tokens_evaluated": 3, "generation_settings/n_predict": -1},
        {"index": 1, "content": AFTER_RESULT, "tokens_evaluated": 1, "generation_settings/n_predict": -1},
    ]
    frames = server.stream("/completion", GREET | {"n_cmpl": 2, "stream": True})
    assert [frame["index"] for frame in frames if frame["stop"]] == [0, 1]


def test_defaults_are_llama_servers_under_the_models_own(server):
    defaults = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1}
    assert server.post("/completion", GREET)["generation_settings"].items() >= defaults.items()
    own = server.post("/completion", GREET | {"model": "team/small:v1", "top_k": 3})["generation_settings"]
    assert own.items() >= (defaults | {"temperature": 0.25, "top_k": 3}).items()
    props = server.get("/props?model=team%2Fsmall:v1")["default_generation_settings"]
    assert (props["params"]["temperature"], props["n_ctx"]) == (0.25, SMALL_CONTEXT)
    random = GREET | {"seed": 2**32 - 1}
    assert len({server.post("/completion", random)["generation_settings"]["seed"] for _ in range(3)}) > 1


def test_grammars_schemas_and_bias(server):
    def content(**fields):
        return server.post("/completion", {"model": "noise", "prompt": "Hi", "n_predict": 20, **fields})["content"]

    assert content(grammar='root ::= "yes"') == "yes"
    assert content(json_schema={"const": 12}).strip() == "12"
    z = tokenize(server, "#Z", "noise")[-1]
    assert content(logit_bias=[[z, 100]]) == "Z" * 20
    assert "Z" not in content(logit_bias=[[z, 100], [z, False]])
    assert server.post("/completion", GREET | {"logit_bias": [["Z", 200]], "n_predict": 1})["content"] == "Z"


def test_infill(server):
    gap = {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"filename": "f.c", "text": "int"}]}
    reply = server.post("/infill", gap | {"model": "filler"})
    assert (reply["prompt"], reply["content"]) == ("<s>f.c\nint\na<|tool|>b<|script2|>", "Hello there, how are")
    assert server.post("/infill", gap | {"model": "noise"}, 501)["error"]["type"] == "not_supported_error"


def test_tokens(server):
    # llama-server 9222 gives these for the same file.
    pieces = [(1, "<s>"), (297, " h"), (201, [195]), (175, [169]), (1, "<s>")]
    given = tokenize(server, "hé<s>", "noise", add_special=True, with_pieces=True)
    assert given == [{"id": token, "piece": piece} for token, piece in pieces]
    spelled = server.post("/detokenize", {"model": "noise", "tokens": [1, 2, 3, 100, 300]})
    assert spelled == {"content": "<s></s><|system|>^ k"}

    assert tokenize(server, "hé<s>", "noise") == [297, 201, 175, 1]
    assert 1 not in tokenize(server, "<s>", "noise", parse_special=False)
    rendered = server.post("/apply-template", {"model": "noise", "messages": user("hi")})
    assert rendered == {"prompt": "<|user|>hi</s><|assistant|>"}


def test_embeddings(server):
    first, second = server.post("/embeddings", {"model": "noise", "input": ["one", "two"]})
    (raw,) = server.post("/embedding", {"model": "noise", "content": "two", "embd_normalize": -1})[0]["embedding"]
    assert (first["index"], second["index"]) == (0, 1) and math.hypot(*raw) != pytest.approx(1)
    assert second["embedding"][0] == pytest.approx([value / math.hypot(*raw) for value in raw], abs=1e-6)


def test_special_tokens_are_those_that_an_embedding_gets(server):
    ids = tokenize(server, "sea", "encoder", add_special=True)
    assert ids[1:-1] == tokenize(server, "sea", "encoder")
    of_text, of_ids = server.post("/embedding", {"model": "encoder", "content": ["sea", ids]})
    assert of_text["embedding"] == of_ids["embedding"]


def test_a_reply_too_large_for_the_memory_is_refused(snug, tiny_model):
    with serve(snug, tiny_model, "--memory", "128M") as server:
        text = {"content": "#" * 50_000}
        assert len(server.post("/tokenize", text)["tokens"]) >= 50_000
        server.post("/tokenize", text | {"with_pieces": True}, 413)
        server.post("/tokenize", {"content": "#" * 1_000_000}, 413)
        for path in ("/apply-template", "/v1/messages/count_tokens"):
            server.post(path, {"messages": [{"role": "user", "content": "#" * 1_000_000}]}, 413)
        server.post("/embedding", {"content": [[1]] * 1200}, 413)
        server.post("/completion", {"prompt": "a", "n": 256, "grammar": 'root ::= "a" #' + "-" * 100_000}, 413)

        assert "4096" in str(server.post("/completion", {"prompt": "a", "logit_bias": [["#" * 4097, 1]]}, 400))


@pytest.mark.measures_memory
def test_log_probabilities_count_as_they_come_unless_they_are_sent_at_once(snug, tmp_path):
    with serve(snug, write_reciter(tmp_path / "long.gguf", context=2048), "--memory", "128M", "-t", 1) as server:
        likely = {"prompt": "1", "n_predict": 250, "n_probs": 100, "temperature": 0}
        server.post("/completion", likely, 413)
        assert server.stream("/completion", likely | {"stream": True})[-1]["tokens_predicted"] == 250
        endless = {"model": "long.gguf", "top_logprobs": 100, "temperature": 0}
        ollama = {"prompt": "1", "logprobs": True, "stream": False, "options": {"temperature": 0}}
        server.post("/api/generate", endless | ollama, 413)
        last = server.stream("/v1/responses", endless | {"input": "1", "stream": True})[-1]
        assert "more memory than" in last["message"]


def test_rerank(server):
    request = {"model": "ranker", "query": "sea"}
    alone = [server.post("/rerank", request | {"texts": [text]})[0]["score"] for text in DOCUMENTS]
    best = sorted(range(3), key=lambda index: -alone[index])
    assert len(set(alone)) == 3
    reply = server.post("/v1/rerank", request | {"documents": DOCUMENTS, "top_n": 2, "return_documents": True})
    assert reply["results"] == [
        {"index": index, "relevance_score": alone[index], "document": {"text": DOCUMENTS[index]}} for index in best[:2]
    ]
    listed = server.post("/reranking", request | {"texts": DOCUMENTS, "return_text": True})
    assert [entry["text"] for entry in listed] == [DOCUMENTS[index] for index in best]
    server.post("/rerank", request | {"model": "noise", "documents": DOCUMENTS}, 501)


@pytest.mark.parametrize(
    ("path", "fields", "complaint"),
    [
        ("/completion", {}, "prompt is required"),
        ("/completion", {"prompt": []}, "prompt is empty"),
        ("/completion", {"prompt": [1, None]}, "prompt[1] must be a text or a token's id"),
        ("/completion", {"prompt": [-1]}, "no token -1"),
        ("/completion", {"prompt": "a", "logit_bias": [[1]]}, "logit_bias[0] must be a pair"),
        ("/completion", {"prompt": "a", "response_fields": ["a"] * 257}, "more than 256"),
        ("/tokenize", {"content": 5}, "content must be a string"),
        ("/detokenize", {"tokens": [100000]}, "holds 100000"),
        ("/embedding", {"content": "a", "embd_normalize": 1}, "embd_normalize"),
        ("/rerank", {"query": "a"}, "documents is required"),
        ("/rerank", {"query": "a", "documents": ["b"], "top_n": -1}, "top_n"),
    ],
)
def test_a_bad_request_is_named(server, path, fields, complaint):
    error = server.post(path, {"model": "caller"} | fields, 400)["error"]
    assert complaint in error["message"] and error["code"] == 400


def test_a_prompt_that_is_too_long(server):
    error = server.post("/completion", {"model": "team/small:v1", "prompt": "x" * 99}, 400)["error"]
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == (
        "exceed_context_size_error",
        100,
        SMALL_CONTEXT,
    )


@pytest.mark.parametrize("name", ['a"b\\c\nd', os.fsdecode(b"a\xffb")], ids=["quotes", "not UTF-8"])
def test_watching_a_served_file(snug, tmp_path, name):
    with serve(snug, write_parrot(tmp_path / f"{name}.gguf"), "--ctx", 100_000, "--parallel", 1) as server:
        assert server.get("/health") == {"status": "ok"}
        reply = server.post("/completion", {"prompt": "abc", "n_predict": 2, "temperature": 0})
        assert reply["content"] == "polly polly "
        props = server.get("/props")
        assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (100_000, 1)
        assert "<|assistant|>" in props["chat_template"] and props["eos_token"] == "</s>"

        values = metrics(server)
        assert (values["llamacpp:prompt_tokens_total",], values["llamacpp:tokens_predicted_total",]) == (4, 2)
        (held,) = [key for key in values if key[0] == "snug:held_bytes"]
        assert held[1] == server.get("/models")["data"][0]["id"] and values[held] > 0

        assert [slot["is_processing"] for slot in server.get("/slots?fail_on_no_slot=1")] == [False]
        with server.http.stream("POST", "/completion", json={"prompt": "a", "temperature": 0, "stream": True}):
            assert server.get("/slots")[0]["is_processing"] and metrics(server)["llamacpp:requests_processing",] == 1
            server.get("/slots?fail_on_no_slot=1", 503)
        wait_until(lambda: not server.get("/slots")[0]["is_processing"], "a free slot")
