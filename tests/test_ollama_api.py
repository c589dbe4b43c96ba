"""Ollama's routes that run a model: on the wire, and through its own clients and LangChain."""

import base64
import json
import math
import re
from datetime import datetime

import ollama
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings

import real_ollama
import scripted
from conftest import Snug
from model_writer import Model, write_model
from parrot import BOS, END_OF_TURN, prompt_tokens, write_parrot
from serving import add_model, serve, wait_until

GREEDY = "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\nPARAMETER num_predict 3\n"
SYSTEM, USER, ASSISTANT, FIRST_BYTE = 3, 4, 5, 6
PARROTS_CONTEXT = 512


@pytest.fixture(scope="module")
def snug(tmp_path_factory):
    return Snug(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def parrot(snug):
    return write_parrot(snug.home / "parrot.gguf", "ok", PARROTS_CONTEXT)


@pytest.fixture(scope="module")
def server(snug, parrot, tiny_model, real_model):
    add_model(snug, "polly", parrot, GREEDY)
    add_model(snug, "tiny", tiny_model, "PARAMETER num_predict 8")
    add_model(snug, "caller", scripted.write_scripted(snug.home / "caller.gguf", thinking=True))
    add_model(snug, "smol", real_model, "PARAMETER temperature 0")
    with serve(snug) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return ollama.Client(server.url, trust_env=False)


def generate(server, status=200, **fields):
    return server.post("/api/generate", {"model": "polly", "prompt": "Hi", "stream": False} | fields, status)


def chat(server, messages, status=200, **fields):
    return server.post("/api/chat", {"model": "polly", "messages": messages, "stream": False} | fields, status)


def turns(*contents, system=None):
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def spelled(text):
    return [FIRST_BYTE + byte for byte in text.encode()]


def prompt_of(reply):
    return reply["context"][: reply["prompt_eval_count"]]


def loaded(server):
    return [model["name"] for model in server.get("/api/ps")["models"]]


def test_a_stream_is_lines_of_json_and_ends_with_the_counts(server):
    response = server.request("POST", "/api/chat", {"model": "POLLY", "messages": [{"Role": "User", "content": "Hi"}]})
    assert response.headers["content-type"] == "application/x-ndjson"
    *pieces, last = map(json.loads, response.text.splitlines())
    assert [(piece["message"], piece["done"]) for piece in pieces] == [
        ({"role": "assistant", "content": "ok"}, False)
    ] * 3
    assert datetime.fromisoformat(last.pop("created_at")).tzinfo
    times = [last.pop(f"{name}_duration") for name in ("total", "load", "prompt_eval", "eval")]
    assert all(isinstance(time, int) for time in times) and times[0] >= sum(times[1:]) > 0
    assert last == {
        "model": "POLLY",
        "message": {"role": "assistant", "content": ""},
        "done": True,
        "done_reason": "length",
        "prompt_eval_count": prompt_tokens("Hi"),
        "eval_count": 3,
    }


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"model": "absent"}, 404, "model 'absent' not found"),
        ({"model": ""}, 400, "model is required"),
        ({"options": {"temperature": "hot"}}, 400, "options.temperature"),
        ({"options": {"top_p": 7}}, 400, "top-p is 7"),
        ({"keep_alive": "300"}, 400, "keep_alive"),
        ({"keep_alive": "-1"}, 400, "keep_alive"),
        ({"keep_alive": ""}, 400, "keep_alive"),
        ({"format": "yaml"}, 400, "format"),
        ({"format": {"$ref": "#/nowhere"}}, 400, "nowhere"),
        ({"think": True}, 400, "does not support thinking"),
        ({"think": "hard"}, 400, "think"),
        ({"suffix": "x"}, 400, "does not support insert"),
        ({"images": [base64.b64encode(b"\x89PNG").decode()]}, 400, "does not support images"),
        ({"raw": True, "system": "x"}, 400, "raw"),
        ({"template": "{{ if }"}, 400, "template"),
        ({"context": [99999]}, 400, "99999"),
        ({"logprobs": True, "top_logprobs": 9999}, 400, "9999"),
        ({"prompt": "x" * 600}, 400, f"{prompt_tokens('x' * 600)} tokens, and the context holds {PARROTS_CONTEXT}"),
        ({"prompt": "x" * 2_000_000}, 400, "at least"),
    ],
)
def test_a_bad_request_gets_its_cause_and_loads_nothing(server, fields, status, named):
    generate(server, prompt="", keep_alive=0)
    wait_until(lambda: "polly:latest" not in loaded(server))
    assert named in generate(server, status, **{"stream": True} | fields)["error"]
    assert "polly:latest" not in loaded(server)


def test_a_name_reaches_no_file(server, parrot):
    assert "name" in generate(server, 400, model=str(parrot))["error"]


def test_tools_for_a_model_without_them_are_refused(server):
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert "does not support tools" in chat(server, turns("Hi"), 400, tools=tools)["error"]


def test_an_empty_request_loads_or_unloads(server):
    reply = server.post("/api/chat", {"model": "polly", "keep_alive": "1h30m"})
    assert (reply["done_reason"], reply["message"]["content"]) == ("load", "")
    [model] = [model for model in server.get("/api/ps")["models"] if model["name"] == "polly:latest"]
    left = datetime.fromisoformat(model["expires_at"]) - datetime.fromisoformat(reply["created_at"])
    assert left.total_seconds() == pytest.approx(5400, abs=60)
    assert server.post("/api/generate", {"model": "polly", "keep_alive": "0"})["done_reason"] == "unload"
    wait_until(lambda: "polly:latest" not in loaded(server))


def test_generate_lays_out_its_prompt(server):
    typed = [BOS, USER, *spelled("<|system|>"), END_OF_TURN, ASSISTANT]
    first = generate(server, prompt="<|system|>", system="", template="", suffix="", format="")
    assert (first["response"], first["context"]) == ("okokok", [*typed, 0, 0, 0])
    assert prompt_of(generate(server, prompt="<|system|>", context=first["context"])) == first["context"] + typed[1:]
    assert prompt_of(generate(server, system="S"))[:4] == [BOS, SYSTEM, *spelled("S"), END_OF_TURN]
    assert prompt_of(generate(server, template="<|user|>{{ .Prompt }}!")) == [BOS, USER, *spelled("Hi!")]
    raw = generate(server, prompt="<|system|>", raw=True)
    assert raw["prompt_eval_count"] == 2 and "context" not in raw


def test_a_suffix_goes_between_the_models_tokens_or_into_its_template(server, snug, parrot):
    marks = {f"tokenizer.ggml.fim_{name}_token_id": 3 + i for i, name in enumerate(("pre", "suf", "mid"))}
    add_model(snug, "coder", write_model(snug.home / "coder.gguf", Model(settings=marks)), GREEDY)
    tokens = prompt_of(generate(server, model="coder", prompt="", suffix="</s>"))
    assert tokens[:3] == [BOS, 3, 4] and tokens[-1] == 5 and END_OF_TURN not in tokens
    add_model(snug, "filler", parrot, GREEDY + 'TEMPLATE "{{ .Suffix }}<|user|>{{ .Prompt }}"')
    reply = generate(server, model="filler", suffix="Z", system="Be brief")
    assert prompt_of(reply) == [BOS, *spelled("Z"), USER, *spelled("Hi")]
    assert reply["warnings"] == ["system is ignored, since there is a suffix"]


def test_a_last_message_from_the_assistant_is_continued(server):
    assert chat(server, turns("Hi", "Well"))["prompt_eval_count"] == prompt_tokens("Hi") + len("Well")


def test_the_request_goes_over_the_modelfile_and_a_changed_name_is_noticed(server, snug, parrot):
    def ask(status=200, **fields):
        return generate(server, status, model="changing", **fields)

    add_model(
        snug, "changing", parrot, GREEDY + "SYSTEM Rules\nMESSAGE user Q\nMESSAGE assistant A\nPARAMETER stop koko"
    )
    reply = ask()
    assert (reply["response"], reply["done_reason"]) == ("o", "stop")
    assert reply["prompt_eval_count"] == prompt_tokens("Rules", "Q", "A", "Hi")
    reply = ask(system="S", options={"stop": ["x"], "num_predict": 4.7})
    assert (reply["response"], reply["prompt_eval_count"]) == ("ok" * 4, prompt_tokens("S", "Q", "A", "Hi"))
    add_model(snug, "changing", write_parrot(snug.home / "other.gguf", "no", PARROTS_CONTEXT), GREEDY)
    assert ask()["response"] == "nonono"
    snug("cp", "polly", "changing")
    assert ask()["response"] == "okokok"
    snug("rm", "changing")
    ask(404)


def test_what_has_no_effect_is_named(server):
    assert "options.mirostat" in " ".join(generate(server, options={"mirostat": 2})["warnings"])


def test_the_context_is_the_requests_or_at_most_the_modelfiles(server, snug, parrot):
    def length(model, **options):
        reply = generate(server, model=model, options={"num_predict": -1} | options)
        assert reply["done_reason"] == "length"
        return reply["prompt_eval_count"] + reply["eval_count"], " ".join(reply["warnings"])

    add_model(snug, "short", parrot, GREEDY + "PARAMETER num_ctx 20")
    add_model(snug, "long", parrot, GREEDY + "PARAMETER num_ctx 9999")
    assert length("short") == (20, "the answer stopped at the end of the context, 20 tokens")
    assert length("short", num_ctx=30)[0] == 30
    for tokens, warnings in (length("long"), length("short", num_ctx=9999)):
        assert tokens == PARROTS_CONTEXT and re.search(f"9999 .*to {PARROTS_CONTEXT}", warnings)


def test_the_oldest_turns_go_and_the_reply_and_the_log_say_how_many_tokens(server):
    messages = turns("a" * 40, "b" * 41, "c" * 10, "d" * 11, "e" * 12, system="Rules")
    reply = chat(server, messages, options={"num_ctx": 64})
    assert reply["prompt_eval_count"] == prompt_tokens("Rules", "c" * 10, "d" * 11, "e" * 12)
    assert reply["prompt_dropped_count"] == 42 + 43
    assert "dropped 85 tokens" in reply["warnings"][0] and "dropped 85 tokens" in server.log()
    error = chat(server, messages, 400, options={"num_ctx": 64}, truncate=False)["error"]
    assert f"{reply['prompt_eval_count'] + 85} tokens, and the context holds 64" in error


def test_an_earlier_context_loses_its_oldest_turns_too(server):
    turn = [USER, *spelled("x" * 10), END_OF_TURN]
    reply = generate(server, context=[BOS, *turn * 10], options={"num_ctx": 40})
    assert prompt_of(reply) == [BOS, *turn * 2, USER, *spelled("Hi"), END_OF_TURN, ASSISTANT]
    assert reply["prompt_dropped_count"] == 8 * len(turn)


def test_a_seed_repeats_the_answer_streamed_or_not(server):
    def body(seed):
        return {"model": "tiny", "prompt": "Hi", "options": {"seed": seed, "temperature": 2}}

    whole = generate(server, **body(1))
    assert "".join(frame["response"] for frame in server.stream("/api/generate", body(1))) == whole["response"]
    assert generate(server, **body(2))["context"] != whole["context"]


def test_logprobs_belong_to_their_piece(server):
    body = {"model": "polly", "prompt": "Hi", "logprobs": True, "top_logprobs": 2}
    *pieces, _ = server.stream("/api/generate", body)
    assert len(pieces) == 3
    for piece in pieces:
        [entry] = piece["logprobs"]
        assert (entry["token"], bytes(entry["bytes"]), len(entry["top_logprobs"])) == (piece["response"], b"ok", 2)
        assert entry["logprob"] == pytest.approx(-math.log(264), abs=1e-4)  # all its tokens tie


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_and_their_results_through_the_python_package(client, stream):
    def ask(messages):
        reply = client.chat("caller", messages, tools=[scripted.WEATHER], stream=stream)
        parts = [piece.message for piece in (reply if stream else [reply])]
        return ollama.Message(
            role="assistant",
            content="".join(part.content for part in parts),
            thinking="".join(part.thinking or "" for part in parts),
            tool_calls=[call for part in parts for call in part.tool_calls or ()],
        )

    question = turns("The weather, twice")
    calling = ask(question)
    assert (calling.thinking, calling.content) == (scripted.REASONING, "")
    assert [(call.function.name, call.function.arguments) for call in calling.tool_calls] == [
        ("get_weather", scripted.ARGUMENTS),
        ("get_weather", scripted.OTHER_ARGUMENTS),
    ]
    answer = ask([*question, calling, *[{"role": "tool", "tool_name": "get_weather", "content": "sun"}] * 2])
    assert (answer.content, answer.tool_calls) == (scripted.AFTER_RESULT, [])


def test_a_call_has_an_id_and_an_index_and_may_be_sent_back_as_it_came(server):
    reply = chat(server, turns("twice"), model="caller", tools=[scripted.WEATHER])
    calls = reply["message"]["tool_calls"]
    assert [call["function"]["index"] for call in calls] == [0, 1] and calls[0]["id"] != calls[1]["id"]
    assert reply["done_reason"] == "stop"

    def tokens(text):
        tool = {"function": {"name": "get_weather", "description": text}}
        result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": text}
        answer = chat(server, [*turns("twice"), reply["message"], result], model="caller", tools=[tool])
        assert "warnings" not in answer
        return answer["prompt_eval_count"]

    assert tokens("<|user|>") == tokens("<|uzer|>")


def test_reasoning_is_split_off_and_a_schema_holds_after_it(server):
    schema = {"properties": {"answer": {"type": "integer"}}, "required": ["answer"]}
    for form in ("json", schema):
        reply = generate(server, model="caller", prompt="json", format=form, think="max")
        assert (reply["thinking"], json.loads(reply["response"])) == (scripted.REASONING, {"answer": 42})
    reply = generate(server, model="caller", think=False)
    assert reply["response"] == scripted.GREETING and "thinking" not in reply


def test_embeddings(server, client):
    vectors = client.embed("tiny", ["one", "two"]).embeddings
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1], abs=1e-4) and vectors[0] != vectors[1]
    plain = client.embeddings("tiny", "one").embedding
    assert [value / math.hypot(*plain) for value in plain] == pytest.approx(vectors[0], abs=1e-5)
    assert math.hypot(*plain) != pytest.approx(1, abs=0.01)
    assert len(client.embed("tiny", "one", dimensions=8).embeddings[0]) == 8
    assert server.post("/api/embed", {"model": "tiny", "input": ""}) == {"model": "tiny", "embeddings": []}
    long = {"model": "tiny", "input": "\x01" * 100, "options": {"num_ctx": 32}}
    assert server.post("/api/embed", long)["prompt_eval_count"] == 32
    assert "context holds 32" in server.post("/api/embed", long | {"truncate": False}, 400)["error"]
    embedder = OllamaEmbeddings(model="tiny", base_url=server.url, client_kwargs={"trust_env": False})
    assert embedder.embed_query("one") == pytest.approx(vectors[0])


def test_the_python_package_with_a_real_model(client):
    question = turns("What is the capital of France?")
    pieces = list(client.chat("smol", question, stream=True, options={"num_predict": 20}))
    assert "Paris" in "".join(piece.message.content for piece in pieces)
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]}
    reply = client.chat("smol", question, format=schema | {"additionalProperties": False})
    assert (json.loads(reply.message.content), reply.done_reason) == ({"city": "Paris"}, "stop")
    with pytest.raises(ollama.ResponseError) as refusal:
        client.generate("absent", "Hi")
    assert refusal.value.status_code == 404


@pytest.mark.skipif(not real_ollama.PROGRAM.exists(), reason="./dev test installs ollama")
def test_the_ollama_program(server, snug):
    program = real_ollama.Ollama(snug.home, f"127.0.0.1:{server.port}", snug.env["SNUG_REGISTRY"])
    assert "Paris" in program("run", "smol", "What is the capital of France? Answer in one word.")
    assert re.search(r"smol:latest .*100% CPU .*minutes from now", program("ps"))
    program("stop", "smol")
    wait_until(lambda: "smol" not in program("ps"))


def test_a_tool_call_and_its_result_through_langchain(server):
    chat = ChatOllama(model="caller", base_url=server.url, client_kwargs={"trust_env": False})
    chat = chat.bind_tools([scripted.WEATHER])
    messages = [HumanMessage("Weather?")]
    messages.append(chat.invoke(messages))
    (call,) = messages[-1].tool_calls
    assert (call["name"], call["args"]) == ("get_weather", scripted.ARGUMENTS)
    messages.append(ToolMessage("sun", tool_call_id=call["id"]))
    assert "".join(chunk.text for chunk in chat.stream(messages)) == scripted.AFTER_RESULT


def test_langchain_with_a_prompt_over_the_batch_and_a_conversation_over_the_context(server):
    def model(**options):
        return ChatOllama(
            model="smol",
            base_url=server.url,
            validate_model_on_init=True,
            client_kwargs={"trust_env": False},
            **options,
        )

    filler, question = "The sky is blue and the grass is green. ", ("human", "What is the capital of France?")
    reply = model(num_predict=12).invoke([("system", filler * 30), question])
    assert reply.usage_metadata["input_tokens"] > 256 and "Paris" in reply.content

    history = [("human", filler * 3), ("ai", "I see.")] * 30
    reply = model(num_predict=12, num_ctx=128).invoke([("system", "Be brief."), *history, question])
    assert reply.usage_metadata["input_tokens"] <= 128 - 12 and "Paris" in reply.content
