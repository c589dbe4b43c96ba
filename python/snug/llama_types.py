"""The shapes of results, under llama-cpp-python's names."""

from typing import Any, Literal, NotRequired, TypedDict

__all__ = [
    "ChatCompletionRequestMessage",
    "ChatCompletionTool",
    "CompletionUsage",
    "CreateChatCompletionResponse",
    "CreateChatCompletionStreamResponse",
    "CreateCompletionResponse",
    "CreateCompletionStreamResponse",
    "CreateEmbeddingResponse",
]

ChatCompletionRequestMessage = dict[str, Any]
ChatCompletionTool = dict[str, Any]


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Reply(TypedDict):
    id: str
    object: str
    created: int
    model: str


class _Choice(TypedDict):
    index: int
    logprobs: dict[str, Any] | None
    finish_reason: Literal["stop", "length", "tool_calls"] | None


class CompletionChoice(_Choice):
    text: str


class CreateCompletionStreamResponse(_Reply):
    choices: list[CompletionChoice]


class CreateCompletionResponse(CreateCompletionStreamResponse):
    usage: CompletionUsage


class ChatCompletionMessageToolCallFunction(TypedDict):
    name: str
    arguments: str


class ChatCompletionMessageToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: ChatCompletionMessageToolCallFunction
    index: NotRequired[int]  # in a stream


class ChatCompletionResponseMessage(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: str
    tool_calls: list[ChatCompletionMessageToolCall]


class ChatCompletionResponseChoice(_Choice):
    message: ChatCompletionResponseMessage


class CreateChatCompletionResponse(_Reply):
    choices: list[ChatCompletionResponseChoice]
    usage: CompletionUsage


class ChatCompletionStreamResponseChoice(_Choice):
    delta: ChatCompletionResponseMessage


class CreateChatCompletionStreamResponse(_Reply):
    choices: list[ChatCompletionStreamResponseChoice]


class Embedding(TypedDict):
    index: int
    object: str
    embedding: list[float]


class EmbeddingUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class CreateEmbeddingResponse(TypedDict):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: EmbeddingUsage
