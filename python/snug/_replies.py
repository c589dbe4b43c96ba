"""From snug's replies to llama-cpp-python's, which differ from OpenAI's in details."""

import contextlib
from collections.abc import Callable, Generator

from ._native import Json


def _message_of(choice: Json) -> Json:
    message: Json = choice["delta" if "delta" in choice else "message"]
    return message


def _trim(reply: Json, model: str) -> Json:
    """Returns the reply's only choice."""
    reply["model"] = model
    reply.pop("timings", None)
    reply.get("usage", {}).pop("prompt_tokens_details", None)
    choice: Json = reply["choices"][0]
    return choice


def completion(reply: Json, model: str, prompt_length: int) -> Json | None:
    """None for a piece that says nothing."""
    choice = _trim(reply, model)
    if logprobs := choice["logprobs"]:
        del logprobs["content"]
        logprobs["text_offset"] = [prompt_length + offset for offset in logprobs["text_offset"]]
    return reply if choice["text"] or logprobs or choice["finish_reason"] else None


def chat(reply: Json, model: str) -> Json:
    choice = _trim(reply, model)
    if "role" in choice.get("delta", ()):
        del choice["delta"]["content"]
    _message_of(choice).pop("reasoning", None)  # the same as reasoning_content
    return reply


def as_call(reply: Json, tool: str) -> Json:
    """Makes a chat's answer, or a piece of one, the arguments of a call."""
    choice = reply["choices"][0]
    message = _message_of(choice)
    call: Json = {"function": {"arguments": message.get("content") or ""}}
    if "role" in message:
        call |= {"id": f"call_{reply['id']}", "type": "function"}
        call["function"]["name"] = tool
    if "role" in message or "content" in message:
        message |= {"content": None, "tool_calls": [call | {"index": 0} if "delta" in choice else call]}
    if choice["finish_reason"] == "stop":
        choice["finish_reason"] = "tool_calls"
    return reply


def each(pieces: Generator[Json, None, None], change: Callable[[Json], Json | None]) -> Generator[Json, None, None]:
    with contextlib.closing(pieces):
        for piece in pieces:
            if changed := change(piece):
                yield changed
