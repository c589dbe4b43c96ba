"""The server on which OpenAI's, Anthropic's and llama-server's routes are tested."""

from collections.abc import Iterator

import pytest

from conftest import Snug
from embedding_cases import TINY
from model_writer import write_model
from scripted import write_scripted
from serving import Server, add_model, serve

SMALL_CONTEXT = 64
FILL_IN = "{{ if .Suffix }}{{ .Prompt }}<|tool|>{{ .Suffix }}<|script2|>{{ else }}{{ .Prompt }}{{ end }}"
PIXEL = "iVBORw0KGgo="


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model) -> Iterator[Server]:
    """All its models are scripted but `noise`, `encoder` and `ranker`."""
    folder = tmp_path_factory.mktemp("home")
    snug = Snug(folder)
    caller = write_scripted(folder / "caller.gguf")
    add_model(snug, "caller", caller)
    add_model(snug, "team/small:v1", caller, f"PARAMETER num_ctx {SMALL_CONTEXT}\nPARAMETER temperature 0.25")
    add_model(snug, "filler", caller, f'TEMPLATE "{FILL_IN}"\nPARAMETER stop " you"')
    add_model(snug, "thinker", write_scripted(folder / "thinker.gguf", thinking=True))
    add_model(snug, "ranker", write_model(folder / "ranker.gguf", TINY["bert-rank"]))
    add_model(snug, "encoder", write_model(folder / "encoder.gguf", TINY["bert-mean"]))
    add_model(snug, "noise", tiny_model)
    with serve(snug, "--threads", 1) as running:
        yield running


def user(content: object) -> list[dict[str, object]]:
    return [{"role": "user", "content": content}]


def assert_same_prompt(server: Server, path: str, body: dict[str, object], chat: dict[str, object]) -> None:
    """The request must become the tokens of this chat completion, which then finds all of them in the cache."""
    usage = server.post(path, body)["usage"]
    tokens = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    again = server.post("/v1/chat/completions", {"model": body["model"], "max_tokens": 1, **chat})["usage"]
    assert (again["prompt_tokens"], again["prompt_tokens_details"]["cached_tokens"]) == (tokens, tokens - 1)
