"""OpenAI's routes, through the `openai` package and LangChain."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import json
import math

import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from api_server import PIXEL, SMALL_CONTEXT, assert_same_prompt, server, user  # noqa: F401
from scripted import AFTER_RESULT, ARGUMENTS, GREETING, OTHER_ARGUMENTS, REASONING, WEATHER
from serving import serve

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # client.completions

FLAT_WEATHER = {"type": "function", **WEATHER["function"]}
HELLO = {"model": "caller", "messages": user("Hi")}


class Answer(pydantic.BaseModel):
    answer: int


def connect(server, strict=True):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, _strict_response_validation=strict)


@pytest.fixture(scope="module")
def client(server):
    return connect(server)


def streamed(client, **request):
    with client.chat.completions.stream(**request) as stream:
        return stream.until_done().current_completion_snapshot


@pytest.fixture(params=["whole", "streamed"])
def complete(request, client):
    if request.param == "whole":
        return client.chat.completions.create
    return lambda **fields: streamed(client, stream_options={"include_usage": True}, **fields)


@pytest.fixture(params=["whole", "streamed"])
def respond(request, client):
    def last_event(**fields):
        with client.responses.stream(**fields) as stream:
            return list(stream)[-1].response

    return client.responses.create if request.param == "whole" else last_event


# ---- Chat completions


def test_chat(complete):
    reply = complete(**HELLO)
    assert [(choice.message.content, choice.finish_reason) for choice in reply.choices] == [(GREETING, "stop")]
    assert reply.model == "caller"
    assert reply.usage.completion_tokens == len(GREETING.split())
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_a_tool_call_and_its_result(server, complete):
    messages = user("Weather, twice")
    choice = complete(model="caller", messages=messages, tools=[WEATHER]).choices[0]
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
    assert [json.loads(call.function.arguments) for call in calls] == [ARGUMENTS, OTHER_ARGUMENTS]
    assert len({call.id for call in calls}) == 2

    messages += [choice.message, *({"role": "tool", "tool_call_id": call.id, "content": "sun"} for call in calls)]
    reply = complete(model="caller", messages=messages, tools=[WEATHER])
    assert reply.choices[0].message.content == AFTER_RESULT
    assert "warnings" not in reply.model_extra


@pytest.mark.parametrize(
    ("question", "fields", "calls"),
    [
        ("Weather, twice", {"parallel_tool_calls": False}, 1),
        ("Weather", {"tool_choice": "none"}, 0),
        ("Just chat", {"tool_choice": "auto"}, 0),
        ("Just chat", {"tool_choice": "required"}, 1),
        ("Just chat", {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}}, 1),
    ],
)
def test_tool_choice(client, question, fields, calls):
    reply = client.chat.completions.create(
        model="caller", messages=user(question), tools=[WEATHER], temperature=0, max_tokens=200, **fields
    )
    assert [call.function.name for call in reply.choices[0].message.tool_calls or []] == ["get_weather"] * calls


def test_only_allowed_tools_are_offered(server, client):
    other = {"type": "function", "name": "other", "parameters": {"type": "object"}}
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "get_weather"}]}
    body = {"model": "caller", "input": "Allowed?", "tools": [other, FLAT_WEATHER], "tool_choice": choice}
    assert_same_prompt(server, "/v1/responses", body, {"messages": user("Allowed?"), "tools": [WEATHER]})
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "get_weather"}}]}
    reply = client.chat.completions.create(
        model="caller",
        messages=user("Just chat"),
        tools=[other, WEATHER],
        tool_choice={"type": "allowed_tools", "allowed_tools": allowed},
        temperature=0,
        max_tokens=200,
    )
    assert [call.function.name for call in reply.choices[0].message.tool_calls] == ["get_weather"]


def test_reasoning_is_apart_from_the_answer(complete):
    message = complete(model="thinker", messages=user("Hi")).choices[0].message
    assert (message.reasoning, message.reasoning_content, message.content) == (REASONING, REASONING, GREETING)


@pytest.mark.parametrize("off", [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}])
def test_reasoning_can_be_turned_off(server, off):
    reply = server.post("/v1/chat/completions", HELLO | {"model": "thinker"} | off)
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": GREETING}


def test_structured_output(client):
    reply = client.chat.completions.parse(model="caller", messages=user("Hi"), response_format=Answer, max_tokens=50)
    assert isinstance(reply.choices[0].message.parsed.answer, int)
    reply = client.chat.completions.create(**HELLO, response_format={"type": "json_object"}, max_tokens=50)
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


def test_limits_and_stops(client):
    for fields, expected in [
        ({"max_completion_tokens": 2}, ("Hello there,", "length")),
        ({"max_tokens": 1}, ("Hello", "length")),
        ({"stop": "how"}, ("Hello there, ", "stop")),
        ({"stop": ["you", "ere"]}, ("Hello th", "stop")),
    ]:
        choice = client.chat.completions.create(**HELLO, **fields).choices[0]
        assert (choice.message.content, choice.finish_reason) == expected


def test_choices_differ_and_are_the_same_streamed(client):
    request = {"model": "noise", "messages": user("Hi"), "n": 3, "seed": 7, "max_tokens": 8}
    whole = [choice.message.content for choice in client.chat.completions.create(**request).choices]
    assert len(set(whole)) == 3
    assert [choice.message.content for choice in streamed(client, **request).choices] == whole


def test_logprobs_and_bias(server, complete):
    request = {"model": "noise", "messages": user("Hi"), "logprobs": True, "top_logprobs": 3, "max_tokens": 2}
    (z,) = server.post("/tokenize", {"model": "noise", "content": "#Z"})["tokens"][-1:]
    choice = complete(**request, logit_bias={str(z): 100}).choices[0]
    assert choice.message.content == "ZZ"
    assert [(entry.token, entry.bytes) for entry in choice.logprobs.content] == [("Z", [90])] * 2
    tops = [other.logprob for other in choice.logprobs.content[0].top_logprobs]
    assert len(tops) == 3 and 0 > tops[0] >= tops[1] >= tops[2]


@pytest.mark.parametrize("usage", [False, True])
def test_a_streams_frames(server, usage):
    request = HELLO | {"stream": True, "stream_options": {"include_usage": usage}, "audio": {"voice": "x"}}
    *frames, done = server.stream("/v1/chat/completions", request)
    assert done == "[DONE]" and len({frame["id"] for frame in frames}) == 1
    assert frames[-1]["warnings"] == ["snug ignores these fields: audio"]
    assert ("usage" in frames[-1], frames[-1]["choices"] == []) == (usage, usage)
    choices = [choice for frame in frames for choice in frame["choices"]]
    assert choices[0]["delta"] == {"role": "assistant", "content": ""}
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["stop"]


def test_roles_and_parts(server):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    messages = [{"role": "developer", "content": "Be brief"}, *user(parts), {"role": "assistant", "content": "So"}]
    prompt = server.post("/apply-template", {"model": "noise", "messages": messages})["prompt"]
    assert prompt == "<|system|>Be brief</s><|user|>one\ntwo</s><|assistant|>So"


def test_only_fields_that_would_matter_are_named_in_a_warning(server):
    idle = {"n": 1, "store": False, "user": "me", "logprobs": False, "stop": [], "mirostat": 0, "typical_p": 1.0}
    assert "warnings" not in server.post("/v1/chat/completions", HELLO | idle)
    reply = server.post("/v1/chat/completions", HELLO | {"store": True, "mirostat": 2, "reasoning_effort": "high"})
    assert reply["warnings"][0] == "snug ignores these fields: store, mirostat"
    assert "does not think" in reply["warnings"][1]


def image(url):
    return {"messages": user([{"type": "image_url", "image_url": {"url": url}}])}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"messages": []}, "messages is empty"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"messages": user([{"type": "input_audio"}])}, "messages[0].content[0].type"),
        ({"messages": user(7)}, "messages[0].content"),
        (image(f"data:image/png;base64,{PIXEL}"), "does not support images"),
        (image("data:image/png;base64,?!"), "not an image in base64"),
        (image("data:image/png;base64"), "in base64"),
        ({"tool_choice": "sometimes"}, "tool_choice must be"),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "absent"}}}, "absent"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}, "json_schema.schema is required"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"logit_bias": {"999999": 1}}, "999999"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"n": 0}, "0 answers"),
    ],
)
def test_a_bad_request_is_named_even_in_a_stream(server, fields, complaint):
    error = server.post("/v1/chat/completions", HELLO | {"stream": True} | fields, 400)["error"]
    assert complaint in error["message"] and error["type"] == "invalid_request_error"


def test_an_images_url_is_not_fetched(server):
    error = server.post("/v1/chat/completions", HELLO | image(f"{server.url}/picture.png"), 400)["error"]
    assert "fetches no images" in error["message"] and "picture.png" not in server.log()


def test_errors_are_the_clients_own(client):
    with pytest.raises(openai.NotFoundError, match="absent"):
        client.chat.completions.create(model="absent", messages=user("Hi"))
    with pytest.raises(openai.BadRequestError, match=f"holds {SMALL_CONTEXT}") as caught:
        client.chat.completions.create(model="team/small:v1", messages=user("x" * 100))
    assert caught.value.code == "context_length_exceeded"
    assert "exceeds the available context size" in caught.value.message


# ---- Completions, embeddings and models


def test_a_completion_has_no_template_and_takes_lists_and_ids(server, client):
    cues = ["<|script2|>", "<|script1|>"]
    ids = [server.post("/tokenize", {"model": "caller", "content": cue})["tokens"] for cue in cues]
    for prompt, texts in [(cues[0], [GREETING] * 2), (ids[1], [AFTER_RESULT] * 2)]:
        assert [
            choice.text for choice in client.completions.create(model="caller", prompt=prompt, n=2).choices
        ] == texts
    for prompts in (cues, ids):
        reply = client.completions.create(model="caller", prompt=prompts, echo=True)
        assert [choice.text for choice in reply.choices] == [cues[0] + GREETING, cues[1] + AFTER_RESULT]


def test_a_streamed_completion_with_logprobs(server):
    # The package's type for these chunks does not allow the null `finish_reason` that OpenAI itself sends.
    chunks = connect(server, strict=False).completions.create(
        model="caller", prompt="<|script1|>", logprobs=2, stream=True
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert ("".join(choice.text for choice in choices), choices[-1].finish_reason) == (AFTER_RESULT, "stop")
    logprobs = [choice.logprobs for choice in choices if choice.logprobs]
    assert [offset for each in logprobs for offset in each.text_offset] == [0, 2, 5, 11, 14]
    assert logprobs[0].top_logprobs[0]["It"] == logprobs[0].token_logprobs[0]


def test_a_completion_takes_a_chats_switch_for_logprobs(server):
    def logprobs(switch):
        body = {"model": "caller", "prompt": "<|script2|>", "logprobs": switch}
        return server.post("/v1/completions", body)["choices"][0]["logprobs"]

    assert logprobs(False) is None
    assert logprobs(True)["tokens"] == logprobs(0)["tokens"] != []


def test_an_empty_tool_choice_is_none_given(server):
    body = {"model": "caller", "messages": user("Weather?"), "tools": [WEATHER], "tool_choice": ""}
    assert server.post("/v1/chat/completions", body)["choices"][0]["finish_reason"] == "tool_calls"


def test_a_suffix_asks_for_filling_in_and_a_prompt_is_not_scored(client):
    assert client.completions.create(model="filler", prompt="a", suffix="b").choices[0].text == "Hello there, how are"
    with pytest.raises(openai.BadRequestError, match="does not score"):
        client.completions.create(model="caller", prompt="a", echo=True, logprobs=1)


def test_embeddings(server, client):
    texts = ["one", "two words"]
    floats = client.embeddings.create(model="noise", input=texts, encoding_format="float")
    vectors = [entry.embedding for entry in floats.data]
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1]) and vectors[0] != vectors[1]

    packed = connect(server, strict=False).embeddings  # asks for base64, and checks types before it decodes
    ids = [server.post("/tokenize", {"model": "noise", "content": x, "add_special": True})["tokens"] for x in texts]
    assert floats.usage.prompt_tokens == sum(map(len, ids))
    for given in (texts, ids):
        assert packed.create(model="noise", input=given).data[1].embedding == pytest.approx(vectors[1])
    assert len(packed.create(model="noise", input="one", dimensions=7).data[0].embedding) == 7

    embedder = OpenAIEmbeddings(
        model="noise", base_url=f"{server.url}/v1", api_key="-", check_embedding_ctx_length=False
    )
    assert embedder.embed_query("one") == pytest.approx(vectors[0])


def test_models(server, client):
    assert {"caller:latest", "team/small:v1"} < {model.id for model in client.models.list()}
    assert client.models.retrieve("team/small:v1").id == server.get("/v1/models/team/small:v1")["id"] == "team/small:v1"
    assert client.models.retrieve("Caller").id == "caller:latest"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("team/small")


# ---- Responses


def test_a_response(respond):
    response = respond(model="caller", input="Hi", instructions="Be brief")
    assert (response.status, response.output_text, response.instructions) == ("completed", GREETING, "Be brief")
    cut = respond(model="caller", input="Hi", max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == ("incomplete", "max_output_tokens", "Hello")


def test_a_response_reasons_calls_and_takes_the_result(respond):
    items = user("Weather?")
    first = respond(model="thinker", input=items, tools=[FLAT_WEATHER])
    thought, call = first.output
    assert (thought.content[0].text, call.name, json.loads(call.arguments)) == (REASONING, "get_weather", ARGUMENTS)
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens

    items += [*first.output, {"type": "function_call_output", "call_id": call.call_id, "output": "sun"}]
    second = respond(model="thinker", input=items, tools=[FLAT_WEATHER], reasoning={"summary": "auto"})
    assert (second.output[0].summary[0].text, second.output_text) == (REASONING, AFTER_RESULT)
    assert "warnings" not in second.model_extra


def test_a_responses_items_are_the_same_prompt_as_messages(server):
    call = {"name": "get_weather", "arguments": json.dumps(ARGUMENTS)}
    items = [
        *user([{"type": "input_text", "text": "Items?"}]),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "I will see"}]},
        {"type": "function_call", "call_id": "c1", **call},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "sun"}]},
    ]
    messages = [
        {"role": "system", "content": "Be brief"},
        *user("Items?"),
        {
            "role": "assistant",
            "reasoning": "Hm",
            "content": "I will see",
            "tool_calls": [{"id": "c1", "function": call}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "sun"},
    ]
    body = {"model": "thinker", "instructions": "Be brief", "input": items, "tools": [FLAT_WEATHER]}
    assert_same_prompt(server, "/v1/responses", body, {"messages": messages, "tools": [WEATHER]})


def test_instructions_and_a_developers_message_are_one_system_message(server):
    body = {"model": "caller", "instructions": "Be", "input": [{"role": "developer", "content": "kind"}, *user("Hi")]}
    messages = [{"role": "system", "content": "Be\nkind"}, *user("Hi")]
    assert_same_prompt(server, "/v1/responses", body, {"messages": messages})


def test_a_responses_events(server):
    body = {
        "model": "caller",
        "input": "Hi",
        "stream": True,
        "stop": " how",
        "include": ["message.output_text.logprobs"],
    }
    events = server.stream("/v1/responses", body)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"].removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    (part,) = events[-1]["response"]["output"][0]["content"]
    assert [entry["token"] for entry in part["logprobs"]] == ["Hello", " there,"]


def test_a_structured_response(client):
    response = client.responses.parse(model="caller", input="Hi", text_format=Answer, max_output_tokens=50)
    assert isinstance(response.output_parsed.answer, int)


def test_a_response_is_truncated_only_if_asked(server):
    body = {"model": "team/small:v1", "input": [*user("x" * 100), {"role": "assistant", "content": "y"}, *user("Hi")]}
    assert server.post("/v1/responses", body, 400)["error"]["code"] == "context_length_exceeded"
    assert "dropped" in server.post("/v1/responses", body | {"truncation": "auto"})["warnings"][0]


def test_what_needs_openais_storage_or_tools_is_not_passed_over(server):
    body = {"model": "caller", "input": "Hi"}
    for field, value in {"previous_response_id": "resp_1", "conversation": {"id": "c"}, "background": True}.items():
        assert server.post("/v1/responses", body | {field: value}, 400)["error"]["message"].startswith(field)
    server.post("/v1/responses", body | {"input": [{"type": "item_reference", "id": "msg_1"}]}, 400)
    assert "left out" in server.post("/v1/responses", body | {"tools": [{"type": "web_search"}]})["warnings"][0]


# ---- LangChain, and a real model


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_a_tool_call_and_its_result_through_langchain(server, responses):
    chat = ChatOpenAI(model="caller", base_url=f"{server.url}/v1", api_key="-", use_responses_api=responses)
    chat = chat.bind_tools([WEATHER])
    messages = [HumanMessage("Weather?")]
    messages.append(chat.invoke(messages))
    (call,) = messages[-1].tool_calls
    assert (call["name"], call["args"]) == ("get_weather", ARGUMENTS)
    messages.append(ToolMessage("sun", tool_call_id=call["id"]))
    assert "".join(chunk.text for chunk in chat.stream(messages)) == AFTER_RESULT


def test_a_real_model_that_is_served_under_any_name(snug, real_model):
    class Capital(pydantic.BaseModel):
        city: str

    question = {"model": "gpt-4o", "messages": user("What is the capital of France?"), "temperature": 0}
    with serve(snug, real_model) as server:
        client = connect(server)
        assert "Paris" in streamed(client, **question, max_tokens=10).choices[0].message.content
        reply = client.chat.completions.parse(**question, response_format=Capital, max_tokens=30)
        assert reply.choices[0].message.parsed.city == "Paris"
        assert reply.usage.prompt_tokens_details.cached_tokens == reply.usage.prompt_tokens - 1
