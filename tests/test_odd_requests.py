"""Whatever a field holds, the request is answered, or refused as the caller's fault in its protocol's shape."""

import copy
import json
import random

import pytest

from api_server import serve_models, user
from scripted import WEATHER, WEATHER_SCHEMA
from serving import frames_of

GONE = object()
ODD = [GONE, None, True, False, 0, -1, 1, 3.7, -1e30, 2**31 - 1, -(2**31), 2**63 - 1, 2**64, "", " ", "7", "\0é😀</s>"]
ODD += [[], [None], [""], [-1], [2**31 - 1], [[]], [{}], {}, {"": None}]

SAMPLING = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 1, "stop": ["x"], "repeat_last_n": 8}
SAMPLING |= {"repeat_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}
ASK = {"model": "team/small:v1", "stream": False, "keep_alive": "1h"}  # its context ends any answer soon
CALL = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
TURNS = [
    *user("Hi"),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "a", "tool_call_id": "c"},
]
TOOLS = {"model": "thinker", "messages": TURNS, "tools": [WEATHER]}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "minimum": 1, "maximum": 9}}, "required": ["a"]}
SCHEMA["properties"] |= {"b": {"type": "array", "items": {"enum": ["c"]}, "minItems": 1}, "d": {"pattern": "^a+$"}}
BLOCKS = [
    *user([{"type": "text", "text": "Hi"}]),
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "get_weather", "input": {}}]},
    *user([{"type": "tool_result", "tool_use_id": "c", "content": "a", "is_error": True}]),
]
ITEMS = [
    *user([{"type": "input_text", "text": "Hi"}]),
    {"type": "function_call", "call_id": "c", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c", "output": "a"},
]
REQUESTS = [
    ("/api/generate", ASK | {"prompt": "Hi", "system": "a", "context": [5], "raw": False, "truncate": True}),
    ("/api/generate", ASK | {"prompt": "Hi", "options": SAMPLING | {"num_ctx": 64, "num_predict": 4, "num_gpu": 0}}),
    ("/api/generate", ASK | {"prompt": "Hi", "template": "{{ .Prompt }}", "logprobs": True, "top_logprobs": 2}),
    ("/api/chat", ASK | {"messages": user("Hi"), "format": SCHEMA}),
    ("/api/chat", TOOLS | {"think": True}),
    ("/api/embed", {"model": "encoder", "input": ["a"], "dimensions": 4, "truncate": True, "options": {"num_ctx": 8}}),
    ("/api/embeddings", {"model": "noise", "prompt": "a"}),
    ("/api/show", {"model": "noise", "verbose": True}),
    ("/api/plan", {"model": "noise", "options": {"num_ctx": 64, "num_gpu": 1}}),
    (
        "/v1/chat/completions",
        ASK | SAMPLING | {"messages": user("Hi"), "n": 2, "logit_bias": {"5": 1}, "max_tokens": 4},
    ),
    ("/v1/chat/completions", TOOLS | {"tool_choice": "required", "max_tokens": 4, "chat_template_kwargs": {"a": 1}}),
    ("/v1/completions", ASK | {"prompt": [[5, "a"], "b"], "logprobs": 1, "echo": False, "suffix": ""}),
    ("/v1/responses", {"model": "thinker", "input": ITEMS, "reasoning": {"effort": "low"}, "stream": True}),
    ("/v1/embeddings", {"model": "encoder", "input": [[5], "a"], "dimensions": 4, "encoding_format": "base64"}),
    ("/v1/messages", TOOLS | {"messages": BLOCKS, "tools": [{"name": "get_weather", "input_schema": WEATHER_SCHEMA}]}),
    ("/v1/messages/count_tokens", {"model": "thinker", "messages": BLOCKS, "system": "a"}),
    ("/completion", ASK | {"prompt": ["a", "b"], "n_probs": 1, "logit_bias": [[5, 1]], "grammar": 'root ::= "a"'}),
    ("/infill", {"model": "filler", "input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}]}),
    ("/tokenize", {"model": "noise", "content": "a", "add_special": True, "with_pieces": True}),
    ("/detokenize", {"model": "noise", "tokens": [5]}),
    ("/rerank", {"model": "ranker", "query": "a", "documents": ["b"], "top_n": 1, "truncate": True}),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model):
    with serve_models(tmp_path_factory.mktemp("home"), tiny_model) as running:
        yield running


def places(value, start=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*start, key)
        yield from places(part, (*start, key))


def changed(body, place, value):
    holder = result = copy.deepcopy(body)
    for key in place[:-1]:
        holder = holder[key]
    if value is GONE:
        del holder[place[-1]]
    else:
        holder[place[-1]] = value
    return result


@pytest.mark.parametrize("values", [2, pytest.param(len(ODD), marks=pytest.mark.full)])
def test_no_value_in_any_field_is_the_servers_fault(server, values):
    chance, faults = random.Random(0), []
    for path, sound in REQUESTS:
        server.request("POST", path, sound)
        for place in places(sound):
            for value in chance.sample(ODD, values):
                reply = server.http.post(path, content=json.dumps(changed(sound, place, value)))
                last = frames_of(reply.text)[-1]
                refused = isinstance(last, dict) and bool(last.get("error"))
                if (reply.status_code, refused) not in ((200, False), (400, True), (404, True)):
                    faults.append((path, place, value, reply.status_code, last))
    assert not faults
    assert "restarting" not in server.log()
