"""The OpenAPI document is valid, and true of real requests and replies. api_test compares it to the router."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import hashlib
import re

import jsonschema
import openapi_spec_validator
import pytest

from api_server import server, user  # noqa: F401
from scripted import WEATHER
from serving import frames_of

ASK = {"model": "thinker", "messages": user("Weather?")}
BLOB = "/api/blobs/sha256:" + hashlib.sha256(b"blob").hexdigest()
GAP = {"model": "filler", "input_prefix": "a", "input_suffix": "b"}
LOGPROBS = {"logprobs": True, "top_logprobs": 1}

STREAMING = [
    ("/api/generate", {"model": "thinker", "prompt": "Hi", "return_tokens": True, **LOGPROBS}),
    ("/api/chat", {**ASK, "tools": [WEATHER], "options": {"mirostat": 2}}),
    ("/api/create", {"model": "made", "from": "caller", "system": "Be brief", "messages": user("Hi")}),
    ("/v1/chat/completions", {**ASK, "tools": [WEATHER], **LOGPROBS, "stream_options": {"include_usage": True}}),
    ("/v1/completions", {"model": "caller", "prompt": "<|script2|>", "logprobs": 1}),
    ("/v1/responses", {"model": "thinker", "input": "Hi", "top_logprobs": 1, "reasoning": {"summary": "auto"}}),
    (
        "/v1/responses",
        {"model": "thinker", "input": user("Hi"), "tools": [{"type": "function", **WEATHER["function"]}]},
    ),
    ("/v1/messages", {**ASK, "tools": [{"name": "get_weather"}], "thinking": {"type": "adaptive"}}),
    ("/completion", {"model": "caller", "prompt": "<|script2|>", "n_probs": 1, "n_cmpl": 2}),
    ("/infill", GAP),
]
REQUESTS = [
    *(("POST", path, body | {"stream": stream}, 200) for path, body in STREAMING for stream in (False, True)),
    ("POST", "/api/embed", {"model": "noise", "input": ["a"]}, 200),
    ("POST", "/api/embeddings", {"model": "noise", "prompt": "a"}, 200),
    ("POST", "/api/me", None, 200),
    ("POST", "/api/chat", {"model": "team/small:v1", "messages": user("x" * 100)}, 400),
    ("POST", "/api/show", {"model": "made"}, 200),
    ("POST", "/api/copy", {"source": "made", "destination": "copied"}, 200),
    ("DELETE", "/api/delete", {"model": "copied"}, 200),
    ("HEAD", BLOB, None, 404),
    ("POST", BLOB, b"blob", 201),
    ("POST", "/api/pull", {"model": "not a name", "stream": False}, 400),
    ("POST", "/api/push", {"model": "absent", "stream": False}, 404),
    ("POST", "/api/plan", {"model": "noise"}, 200),
    ("POST", "/api/plan", {"model": "noise", "options": {"num_ctx": 1 << 24}}, 200),
    ("POST", "/v1/embeddings", {"model": "noise", "input": "a", "encoding_format": "base64"}, 200),
    ("POST", "/v1/chat/completions", {"model": "team/small:v1", "messages": user("x" * 100)}, 400),
    ("POST", "/v1/messages/count_tokens", ASK, 200),
    ("POST", "/v1/messages", ASK | {"model": "absent"}, 404),
    ("POST", "/tokenize", {"model": "noise", "content": "hé", "with_pieces": True}, 200),
    ("POST", "/detokenize", {"model": "noise", "tokens": [1]}, 200),
    ("POST", "/apply-template", ASK, 200),
    ("POST", "/embedding", {"model": "noise", "content": "a"}, 200),
    ("POST", "/infill", GAP | {"model": "noise"}, 501),
    ("POST", "/rerank", {"model": "ranker", "query": "a", "documents": ["b"], "return_documents": True}, 200),
    ("POST", "/rerank", {"model": "ranker", "query": "a", "texts": ["b"]}, 200),
    *(("GET", f"/api/{name}", None, 200) for name in ("version", "tags", "ps", "status")),
    *(
        ("GET", path, None, 200)
        for path in ("/", "/page/index.html", "/openapi.json", "/v1/models", "/v1/models/noise")
    ),
    *(("GET", path, None, 200) for path in ("/health", "/props?model=noise", "/slots", "/metrics")),
]


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json")


def test_the_document_is_valid(document):
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)


def closed(schema, whole=True):
    """Also refuses the fields that the schema does not name. One that others build on cannot be `whole`."""
    if isinstance(schema, list):
        return [closed(item, whole) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: closed(value, key != "allOf") for key, value in schema.items() if key != "properties"}
    if "properties" in schema:
        result["properties"] = {key: closed(value) for key, value in schema["properties"].items()}
    if "$ref" in schema:
        result["$ref"] = schema["$ref"].replace("#/components/schemas", "#/whole" if whole else "#/part")
    elif whole and ("properties" in schema or "allOf" in schema):
        result["unevaluatedProperties"] = False
    return result


def test_every_operation_is_as_the_document_says(server, document):
    schemas = document["components"]["schemas"]
    named = {
        kind: {name: closed(each, kind == "whole") for name, each in schemas.items()} for kind in ("whole", "part")
    }
    untried = {(method, path) for path, item in document["paths"].items() for method in item if method != "$ref"}
    for method, url, body, status in REQUESTS:
        (path,) = [path for path in document["paths"] if re.fullmatch(re.sub("{.*}", ".+", path), url.split("?")[0])]
        operation = document["paths"][path][method.lower()]
        untried.discard((method.lower(), path))
        if isinstance(body, dict):
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(body)

        given = {"content": body} if isinstance(body, bytes) else {"body": body}
        reply = server.request(method, url, status=status, **given)
        described = operation["responses"].get(str(status))
        if described is None:
            described = document["components"]["responses"][operation["responses"]["default"]["$ref"].split("/")[-1]]
        if "content" not in described:
            assert not reply.content, url
            continue
        kinds = described["content"]
        content = kinds["*/*" if "*/*" in kinds else reply.headers["content-type"].split(";")[0]]
        if "schema" in content:
            validator = jsonschema.Draft202012Validator(closed(content["schema"]) | named)
            for frame in [reply.json()] if url == "/openapi.json" else frames_of(reply.text):
                assert frame == "[DONE]" or not [error.message for error in validator.iter_errors(frame)], (url, frame)
    assert not untried
