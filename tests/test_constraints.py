"""Schemas, grammars, logit bias and log probabilities, through the server. The models write noise."""

import datetime
import enum
import json
import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import gguf
import jsonschema
import numpy as np
import pydantic
import pytest

from conftest import Snug
from model_writer import Model, write_model
from serving import add_model, serve
from terminal import Terminal

SMALL = Model(layers=1, width=64, ffn=64, heads=1, kv_heads=1)
END_OF_TURN = 2


def byte_token(character):
    return 6 + ord(character)


# Noise seldom closes what it has opened.
CLOSING = {str(byte_token(character)): 4 for character in '"]}'}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    trust: float = pydantic.Field(gt=0, lt=1)


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=2, max_length=6)
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}-\d+$", max_length=6)
    born: datetime.date
    seen: datetime.datetime | None = None
    key: uuid.UUID
    place: tuple[float, bool]
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(min_length=1, max_length=2)
    counts: dict[Colour, pydantic.PositiveInt]


class Tree(pydantic.BaseModel):
    colour: Colour
    branches: list["Tree"] = pydantic.Field(max_length=2)


# In the manner of zod: draft 7, closed objects, safe integers, and references into the properties.
DRAFT_7 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
        "again": {"$ref": "#/properties/count"},
        "pair": {"type": "array", "items": [{"type": ["string", "null"]}, {"type": "number"}], "minItems": 2},
        "maybe": {"anyOf": [{"not": {}}, {"type": "string", "format": "ipv4"}]},
        "record": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "boolean"}},
    },
    "required": ["count", "again", "pair", "maybe", "record"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "noise.gguf", SMALL)


@pytest.fixture(scope="module")
def bigrams(tmp_path_factory):
    """A model whose layer adds nothing, and the logits that follow each of its tokens."""
    path = write_model(tmp_path_factory.mktemp("models") / "bigrams.gguf", SMALL)
    weights = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors}
    weights["blk.0.attn_output.weight"][:] = weights["blk.0.ffn_down.weight"][:] = 0
    rows = weights["token_embd.weight"].astype(np.float64)
    normed = rows / np.sqrt((rows**2).mean(axis=1, keepdims=True)) * weights["output_norm.weight"]
    return path, normed @ weights["output.weight"].T


@pytest.fixture(scope="module")
def store(tmp_path_factory, noise, bigrams):
    snug = Snug(tmp_path_factory.mktemp("home"))
    add_model(snug, "noise", noise)
    add_model(snug, "bigrams", bigrams[0])
    return snug


@pytest.fixture(scope="module")
def server(store):
    with serve(store, "--threads", 1) as running:
        yield running


def complete(server, status=200, **fields):
    body = {"model": "noise", "prompt": [1, 300], "seed": 1, "n_predict": 200, "return_tokens": True}
    return server.post("/completion", body | fields, status)


def chat(server, schema, status=200, **fields):
    body = {
        "model": "noise",
        "messages": [{"role": "user", "content": "Hello"}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        "logit_bias": CLOSING,
        "max_tokens": 1000,
        "seed": 1,
    }
    return server.request("POST", "/v1/chat/completions", body | fields, status)


@pytest.mark.parametrize("shape", [Person, Tree, DRAFT_7, {"type": "object"}], ids=["person", "tree", "draft7", "any"])
def test_every_finished_answer_meets_its_schema(server, shape):
    schema = shape if isinstance(shape, dict) else shape.model_json_schema()
    reply = chat(server, schema, n=8)
    assert "X-Snug-Warning" not in reply.headers
    texts = [choice["message"]["content"] for choice in reply.json()["choices"] if choice["finish_reason"] == "stop"]
    assert len(texts) >= 6
    assert len(set(texts)) >= 3
    for text in texts:
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
        if not isinstance(shape, dict):
            shape.model_validate_json(text)


def test_ollamas_format(server):
    schema = {"type": "array", "items": {"enum": ["a", 1]}, "minItems": 2, "maxItems": 3}
    body = {"model": "noise", "prompt": "Hello", "stream": False, "options": {"seed": 1, "num_predict": 400}}
    jsonschema.validate(json.loads(server.post("/api/generate", body | {"format": schema})["response"]), schema)
    assert server.post("/api/generate", body | {"format": "json"})["response"].startswith("{")


def test_characters_are_whole_though_each_token_is_a_byte(server):
    reply = complete(server, grammar="\ufeff# Kana and faces\r\nroot ::= (\r\n  [ぁ-ゖ] [😀-🙏]\r\n){10}\r\n")
    assert re.fullmatch("([ぁ-ゖ][😀-🙏]){10}", reply["content"])
    assert (len(reply["tokens"]), reply["stop_type"]) == (70, "eos")


def test_an_answer_ends_only_where_its_grammar_may(server):
    assert complete(server, grammar='root ::= "1"{5,}', logit_bias=[[END_OF_TURN, 100]])["content"] == "11111"


def test_a_control_token_comes_only_as_a_terminal(server):
    user = 4
    wanted = {"logit_bias": [[user, 100]], "n_predict": 8}
    assert user not in complete(server, grammar='root ::= "<|user|>" | .*', **wanted)["tokens"]
    assert complete(server, grammar='root ::= "1" <|user|> <[4]>', **wanted)["tokens"] == [byte_token("1"), user, user]


def test_what_is_not_enforced_is_named(server):
    reply = chat(server, {"type": "array", "uniqueItems": True}, max_tokens=1)
    assert "uniqueItems is not enforced" in reply.headers["X-Snug-Warning"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"grammar": 'root ::= "a"\n  missing'}, 'line 2 of the grammar: the rule "missing" is not defined'),
        ({"grammar": "root ::= <think>"}, "no token"),
        ({"json_schema": {"$ref": "other.json"}}, "nothing is fetched"),
        ({"json_schema": {"type": "string", "minLength": 2, "maxLength": 1}}, "no value meets"),
        ({"logit_bias": [[333, 1]]}, "333"),
    ],
)
def test_a_fault_is_refused_with_its_cause(server, fields, cause):
    assert cause in complete(server, 400, **fields)["error"]["message"]


def test_a_request_that_fails_in_mid_answer_costs_no_other(server):
    sound = {"grammar": "root ::= [0-9]{1000}", "n_predict": 1000}
    faulty = {
        "dead end": {"grammar": 'root ::= "12"', "logit_bias": [[byte_token("2"), False]]},
        "too ambiguous": {"grammar": 'root ::= x "0"\nx ::= x x x | "1"', "logit_bias": [[byte_token("0"), False]]},
        "bans every token": {"logit_bias": [[token, False] for token in range(SMALL.vocabulary)]},
    }
    with ThreadPoolExecutor() as pool:
        beside = pool.submit(complete, server, **sound)
        failed = {cause: pool.submit(complete, server, 400, n_predict=2000, **each) for cause, each in faulty.items()}
    for cause, reply in failed.items():
        assert cause in reply.result()["error"]["message"]
    assert beside.result()["content"] == complete(server, **sound)["content"]
    assert len(beside.result()["content"]) == 1000


def test_log_probabilities_are_the_models_own_whatever_steers_it(server, bigrams):
    logits = bigrams[1]
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    steering = {"grammar": "root ::= [0-9]{6}", "logit_bias": [[byte_token("7"), 1]], "temperature": 2}
    entries = complete(server, model="bigrams", n_probs=3, **steering)["completion_probabilities"]
    assert len(entries) == 6
    for before, entry in zip([300, *(entry["id"] for entry in entries)], entries, strict=False):
        assert entry["logprob"] == pytest.approx(expected[before, entry["id"]], abs=1e-3)
        assert [top["id"] for top in entry["top_logprobs"]] == list(np.argsort(-expected[before])[:3])
        for top in entry["top_logprobs"]:
            assert top["logprob"] == pytest.approx(expected[before, top["id"]], abs=1e-3)


def test_a_bias_is_added_to_the_logit(server, bigrams):
    logits = bigrams[1][300]
    best, second = (int(token) for token in np.argsort(-logits)[:2])
    gap = logits[best] - logits[second]

    def first_token(*bias):
        return complete(server, model="bigrams", temperature=0, n_predict=1, logit_bias=bias)["tokens"][0]

    assert first_token([second, gap - 0.01]) == best
    assert first_token([second, gap + 0.01]) == second
    assert first_token([best, False]) == second


def test_an_answer_goes_on_in_its_grammar_after_a_kill(server, store, tmp_path):
    asked = {"grammar": 'root ::= "<" ([ぁ-ゖ] [0-9]){40} ">"', "n_probs": 1}
    expected = complete(server, **asked)
    marker = tmp_path / "killed"
    with serve(store, "--threads", 1, env={"SNUG_TEST_WORKER_FAULT": f"{signal.SIGKILL.value} 80 {marker}"}) as dying:
        reply = complete(dying, **asked)
    assert marker.exists()
    assert reply["completion_probabilities"] == expected["completion_probabilities"]
    assert re.fullmatch("<([ぁ-ゖ][0-9]){40}>", reply["content"])


def test_the_command_gives_the_same_format_with_a_server_and_without(server, store):
    schema = {"type": "array", "items": {"type": "integer", "minimum": 10}, "minItems": 2, "maxItems": 3}
    asked = ("run", "noise", "Hello", "--seed", 1, "--format", json.dumps(schema | {"uniqueItems": True}))
    here, there = store(*asked), store(*asked, "--verbose", env={"OLLAMA_HOST": server.url})
    jsonschema.validate(json.loads(here.stdout), schema)
    assert there.stdout == here.stdout
    assert f"server: {server.url}" in there.stderr
    assert [run.stderr.count("uniqueItems is not enforced") for run in (here, there)] == [1, 1]
    assert store("run", "noise", "Hello", "--raw", "-n", 1, "--format", "JSON").stdout == "{\n"
    assert "must be json or" in store("run", "noise", "Hello", "--format", "yaml", status=2).stderr


def test_the_command_warns_when_the_token_limit_cuts_json_short(server, store):
    for env in ({}, {"OLLAMA_HOST": server.url}):
        asked = ("run", "noise", "Hello", "--seed", 1, "-n", 3)
        assert "JSON" not in store(*asked, env=env).stderr
        assert "JSON" not in store(*asked, "--format", '{"const": 7}', env=env).stderr
        cut = store(*asked, "--format", '{"const": "a rather long text"}', env=env)
        assert cut.stderr.count("the JSON may be cut short: the answer reached its token limit of 3") == 1


def test_a_chat_sets_and_drops_a_format(store):
    with Terminal(store, "run", "noise", "-n", 20, "--seed", 1) as terminal:
        for line, reply in [
            ('/set format {"const": 7}', "are JSON"),
            ("Hello", r"7\r\n"),
            ("/set noformat", "free text"),
            ("Hello", "[a-z]"),
        ]:
            terminal.expect(">>> ")
            terminal.type(line + "\r")
            terminal.expect(r"\n[\s\S]*?" + reply)
