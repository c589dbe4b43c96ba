"""Anthropic's routes, through the `anthropic` package and LangChain."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import json

import anthropic
import pydantic
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, ToolMessage

from api_server import PIXEL, SMALL_CONTEXT, assert_same_prompt, server, user  # noqa: F401
from model_writer import Model, write_model
from scripted import AFTER_RESULT, ARGUMENTS, GREETING, OTHER_ARGUMENTS, REASONING, WEATHER, WEATHER_SCHEMA
from serving import serve

TOOL = {"name": "get_weather", "description": WEATHER["function"]["description"], "input_schema": WEATHER_SCHEMA}
HELLO = {"model": "caller", "max_tokens": 200, "messages": user("Hi")}
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def client(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, _strict_response_validation=True)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def streamed(**fields):
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    create = client.messages.create if request.param == "whole" else streamed
    return lambda **fields: create(**HELLO | fields)


def text(words, **more):
    return {"type": "text", "text": words, **more}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (GREETING, "end_turn", None)),
        ({"max_tokens": 1}, ("Hello", "max_tokens", None)),
        ({"stop_sequences": ["never", "how"]}, ("Hello there, ", "stop_sequence", "how")),
        (
            {"model": "team/small:v1", "messages": user("x" * (SMALL_CONTEXT - 6))},
            ("Hello", "model_context_window_exceeded", None),
        ),
    ],
)
def test_how_a_message_ends(ask, fields, expected):
    message = ask(**fields)
    assert (*(block.text for block in message.content), message.stop_reason, message.stop_sequence) == expected


def test_thinking_a_tool_call_and_its_result(ask):
    request = {"model": "thinker", "tools": [TOOL], "thinking": {"type": "adaptive"}}
    messages = user("Weather, twice")
    first = ask(**request, messages=messages)
    thought, *calls = first.content
    assert (thought.thinking, first.stop_reason) == (REASONING, "tool_use")
    assert [(call.name, call.input) for call in calls] == [("get_weather", x) for x in (ARGUMENTS, OTHER_ARGUMENTS)]

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "sun"} for call in calls]
    second = ask(**request, messages=[*messages, {"role": "assistant", "content": first.content}, *user(results)])
    assert (second.content[-1].text, second.stop_reason) == (AFTER_RESULT, "end_turn")
    assert "warnings" not in second.model_extra


def test_thinking_is_off_unless_asked_for(client):
    assert [block.type for block in client.messages.create(**HELLO | {"model": "thinker"}).content] == ["text"]


@pytest.mark.parametrize(
    ("question", "choice", "calls"),
    [
        ("Weather, twice", {"type": "auto", "disable_parallel_tool_use": True}, 1),
        ("Weather", {"type": "none"}, 0),
        ("Just chat", {"type": "any"}, 1),
        ("Just chat", {"type": "tool", "name": "get_weather"}, 1),
    ],
)
def test_tool_choice(client, question, choice, calls):
    message = client.messages.create(**HELLO | {"messages": user(question)}, tools=[TOOL], tool_choice=choice)
    assert [block.type for block in message.content].count("tool_use") == calls


def test_messages_of_one_role_in_a_row_are_one_turn(server):
    def said(*turns):
        return [{"role": role, "content": content} for role, content in turns]

    apart = said(("user", "a"), ("user", "b"), ("assistant", "c"), ("assistant", "d"), ("user", "e"))
    joined = said(("user", "a\nb"), ("assistant", "c\nd"), ("user", "e"))
    assert_same_prompt(server, "/v1/messages", HELLO | {"messages": apart}, {"messages": joined})


def test_blocks_are_the_same_prompt_as_openais_messages(server):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
    turn = [{"type": "thinking", "thinking": "Hm", "signature": "x"}, text("I will see")]
    turn += [{"type": "tool_use", "id": "c1", "name": "get_weather", "input": ARGUMENTS}]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [text("no city")], "is_error": True}
    body = HELLO | {"model": "thinker", "tools": [TOOL], "system": [text("Be"), text("brief", **CACHED)]}
    body["messages"] = [*user([document, text("So?")]), {"role": "assistant", "content": turn}]
    body["messages"] += user([result, text("Just chat")])

    call = {"id": "c1", "function": {"name": "get_weather", "arguments": json.dumps(ARGUMENTS)}}
    messages = [
        {"role": "system", "content": "Be\nbrief"},
        *user("Notes\nSo?"),
        {"role": "assistant", "reasoning_content": "Hm", "content": "I will see", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Error: no city"},
        *user("Just chat"),
    ]
    assert_same_prompt(
        server, "/v1/messages", body, {"messages": messages, "tools": [WEATHER], "reasoning_effort": "none"}
    )


def test_a_later_system_message_passes_a_template_that_refuses_it(snug, tmp_path):
    template = (
        "{% for m in messages %}{{ raise_exception('Only at the start') if m.role == 'system' and not loop.first }}"
        "<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    )
    path = write_model(tmp_path / "strict.gguf", Model(layers=1, settings={"tokenizer.chat_template": template}))
    body = {"model": "strict", "max_tokens": 1, "system": "Be brief"}
    body["messages"] = [*user("Hi"), {"role": "system", "content": "Plan first"}]
    joined = [{"role": "system", "content": "Be brief"}, *user("Hi\n\nPlan first")]
    with serve(snug, path, "--alias", "strict") as strict:
        assert_same_prompt(strict, "/v1/messages", body, {"messages": joined})


def test_a_prefill_is_continued(server):
    body = {"model": "noise", "max_tokens": 6, "temperature": 0}
    prefilled = server.post("/v1/messages", body | {"messages": [*user("Hi"), {"role": "assistant", "content": "So"}]})
    raw = server.post("/v1/completions", body | {"prompt": "<|user|>Hi</s><|assistant|>So"})
    assert prefilled["content"] == [text(raw["choices"][0]["text"])]


def test_counted_and_cached_tokens_add_up(client, ask):
    request = {"model": "caller", "messages": user("Count"), "system": "Be brief", "tools": [TOOL]}
    counted = client.messages.count_tokens(**request).input_tokens
    ask(**request)
    usage = ask(**request).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, counted - 1)


def test_structured_output(client):
    class Answer(pydantic.BaseModel):
        answer: int

    assert isinstance(client.messages.parse(**HELLO, output_format=Answer).parsed_output.answer, int)


def test_requests_like_claude_codes(server):
    def events(mark):
        body = {
            "model": "caller",
            "max_tokens": 32000,
            "stream": True,
            "system": [text(f"x-anthropic-billing-header: cc_version=2; cch={mark};"), text("Write code", **CACHED)],
            "messages": user([text("Weather?", **CACHED)]),
            "tools": [TOOL | CACHED, {"type": "web_search_20250305", "name": "web_search"}],
            "thinking": {"type": "enabled", "budget_tokens": 31999},
            "metadata": {"user_id": "me"},
        }
        return server.stream("/v1/messages?beta=true", body)

    events("aaaaa")
    start, *block, delta, stop = events("bbbbb")
    assert [event["type"] for event in block] == [f"content_block_{step}" for step in ("start", "delta", "stop")]
    assert json.loads(block[1]["delta"]["partial_json"]) == ARGUMENTS
    assert (start["message"]["usage"]["input_tokens"], delta["delta"]["stop_reason"]) == (1, "tool_use")
    for warning, cause in zip(stop["warnings"], ["own tools", "thinking.budget_tokens", "not think"], strict=True):
        assert cause in warning


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"messages": []}, "messages is empty"),
        ({"messages": user([{"type": "tool_result"}])}, r"content\[0\].tool_use_id is required"),
        ({"messages": user([{"type": "hologram"}])}, r"content\[0\].type"),
        ({"messages": user([{"type": "image", "source": {"type": "url"}}])}, "fetches no images"),
        ({"messages": user([{"type": "image", "source": {"type": "base64", "data": PIXEL}}])}, "not support images"),
        ({"model": "team/small:v1", "messages": user("x" * 100)}, f"prompt is too long: 105 tokens > {SMALL_CONTEXT}"),
    ],
)
def test_a_bad_request_is_named(client, fields, complaint):
    with pytest.raises(anthropic.BadRequestError, match=complaint):
        client.messages.create(**HELLO | fields)


def test_models(client):
    assert "caller:latest" in [model.id for model in client.models.list()]
    with pytest.raises(anthropic.NotFoundError):
        client.messages.create(**HELLO | {"model": "absent"})


def test_a_tool_call_and_its_result_through_langchain(server):
    chat = ChatAnthropic(model="caller", base_url=server.url, api_key="-", max_tokens=200).bind_tools([TOOL])
    messages = [HumanMessage("Weather?")]
    messages.append(chat.invoke(messages))
    (call,) = messages[-1].tool_calls
    assert (call["name"], call["args"]) == ("get_weather", ARGUMENTS)
    messages.append(ToolMessage("sun", tool_call_id=call["id"]))
    assert "".join(chunk.text for chunk in chat.stream(messages)) == AFTER_RESULT
