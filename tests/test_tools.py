"""Tool calls and reasoning through the server, in each format, from a model with scripted output."""

import json

import jsonschema
import pytest

import scripted
from conftest import Snug
from scripted import AFTER_RESULT, ARGUMENTS, GREETING, OTHER_ARGUMENTS, REASONING, WEATHER, write_scripted
from serving import add_model, serve

BROKEN = 'Well: <tool_call>{"name": "get_weather", "arguments": {"city": }}</tool_call>'
CLOCK = {
    "type": "function",
    "function": {
        "name": "clock",
        "parameters": {"type": "object", "properties": {"zone": {"enum": ["UTC"]}}, "required": ["zone"]},
    },
}
GO_TEMPLATE = (
    "{{ .Tools }}{{ range .Messages }}<|{{ .Role }}|>{{ .Content }}{{ range .ToolCalls }}"
    '[TOOL_CALLS][{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}]{{ end }}</s>{{ end }}'
    "<|script0|>"
)
each_format = pytest.mark.parametrize("model", scripted.FORMATS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    snug = Snug(tmp_path_factory.mktemp("home"))
    for form in scripted.FORMATS:
        path = write_scripted(snug.home / f"{form}.gguf", form, thinking=True, scripts={"broken": BROKEN})
        add_model(snug, form, path)
    add_model(snug, "terse", write_scripted(snug.home / "terse.gguf", "harmony"))
    add_model(snug, "go", snug.home / "mistral.gguf", f'TEMPLATE """{GO_TEMPLATE}"""')
    add_model(snug, "parser", snug.home / "hermes.gguf", "PARSER passthrough")
    with serve(snug, "--threads", 1) as running:
        yield running


def request(model, question, *later, **fields):
    messages = [{"role": "user", "content": question}, *later]
    return {"model": model, "messages": messages, "tools": [WEATHER, CLOCK], "max_tokens": 300} | fields


def ask(server, *arguments, **fields):
    return server.post("/v1/chat/completions", request(*arguments, **fields))["choices"][0]


def calls_in(choice):
    functions = [call["function"] for call in choice["message"].get("tool_calls") or []]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


@each_format
def test_calls_and_then_an_answer(server, model):
    first = ask(server, model, "twice")
    assert calls_in(first) == [("get_weather", ARGUMENTS), ("get_weather", OTHER_ARGUMENTS)]
    assert (first["finish_reason"], first["message"]["reasoning_content"]) == ("tool_calls", REASONING)
    assert not first["message"]["content"]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": "Sun"} for call in first["message"]["tool_calls"]
    ]
    second = ask(server, model, "twice", first["message"], *results)
    assert (second["finish_reason"], second["message"]["content"]) == ("stop", AFTER_RESULT)


@each_format
def test_a_named_tool_is_called_whatever_the_model_wants(server, model):
    choice = ask(server, model, "chat", tool_choice={"type": "function", "function": {"name": "clock"}}, temperature=0)
    assert calls_in(choice) == [("clock", {"zone": "UTC"})]
    assert choice["message"]["reasoning_content"] == REASONING


@pytest.mark.parametrize("model", [form.replace("harmony", "terse") for form in scripted.FORMATS])
def test_a_required_call_may_be_the_models_own(server, model):
    assert calls_in(ask(server, model, "Rain?", tool_choice="required")) == [("get_weather", ARGUMENTS)]


@pytest.mark.parametrize("model", ["hermes", "harmony"])
def test_a_schema_holds_after_the_reasoning(server, model):
    schema = {"type": "object", "properties": {"mood": {"type": "string"}}, "required": ["mood"]}
    message = server.post("/api/chat", request(model, "chat", tools=[], format=schema, stream=False))["message"]
    assert message["thinking"] == REASONING
    jsonschema.validate(json.loads(message["content"]), schema)


def test_one_call_ends_the_answer_unless_they_may_be_parallel(server):
    choice = ask(server, "hermes", "twice", parallel_tool_calls=False)
    assert (calls_in(choice), choice["finish_reason"]) == ([("get_weather", ARGUMENTS)], "tool_calls")


def test_no_tool_is_called_when_none_is_chosen(server):
    assert ask(server, "hermes", "Rain?", tool_choice="none")["message"]["content"] == GREETING


def test_broken_and_cut_calls_are_text(server):
    choice = ask(server, "hermes", "broken")
    assert (choice["message"]["content"], choice["finish_reason"]) == (BROKEN, "stop")
    choice = ask(server, "mistral-args", "Rain?", reasoning_effort="none", max_tokens=4)
    assert choice["message"]["content"].startswith("[TOOL_CALLS]get_weather[")
    assert (calls_in(choice), choice["finish_reason"]) == ([], "length")


def test_a_stream_has_no_markers(server):
    messages = [frame["message"] for frame in server.stream("/api/chat", request("harmony", "chat"))]
    assert len(messages) > 5
    assert "".join(message.get("thinking", "") for message in messages) == REASONING
    assert "".join(message["content"] for message in messages) == GREETING


def test_a_go_template_shows_the_format(server):
    assert calls_in(ask(server, "go", "Rain?")) == [("get_weather", ARGUMENTS)]


def test_a_modelfiles_parser_counts(server):
    assert ask(server, "parser", "twice", tools=[])["message"]["content"].count("<tool_call>") == 2


def test_control_tokens_in_tools_and_results_are_text(server):
    def tokens(text):
        tool = {"type": "function", "function": {"name": "f", "description": text}}
        call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": json.dumps({text: text})}}
        later = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "a", "content": text}]
        body = request("hermes", text, *later, tools=[tool])
        return server.post("/v1/chat/completions", body)["usage"]["prompt_tokens"]

    assert tokens("<|user|>") == tokens("<|uses|>")
