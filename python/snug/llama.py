"""llama-cpp-python's `Llama`, on snug. docs/library.md says where they differ."""

import contextlib
import fnmatch
import functools
import math
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

from . import _replies
from ._arguments import settings_of
from ._chat_formats import CHAT_FORMATS, ChatFormat
from ._errors import DoesNotFit, InvalidRequest, ModelNotFound
from ._native import Json, Model, warn
from .llama_grammar import LlamaGrammar
from .llama_types import (
    CreateChatCompletionResponse,
    CreateChatCompletionStreamResponse,
    CreateCompletionResponse,
    CreateCompletionStreamResponse,
    CreateEmbeddingResponse,
)

_RANDOM_SEEDS = (None, -1, 0xFFFFFFFF)
_TEXTS_AT_ONCE = 64  # so that any number of them stays within the limits of a call


def plan(model_path: str | os.PathLike[str], **arguments: Any) -> dict[str, Any]:
    """Where each byte would go under these arguments of `Llama`, as `snug plan --json` has it. Loads nothing."""
    name = os.fsdecode(model_path)
    with contextlib.closing(Model(name, settings_of(name, arguments))) as model:
        try:
            return model.result("plan")
        except DoesNotFit as refusal:
            if "fits" not in refusal.figures:
                raise
            return refusal.figures


class Llama:
    """A model, which runs in processes of its own. Any number of threads may use it at once.

    `model_path` is a GGUF file, a name in the store, or hf.co/OWNER/REPO[:QUANT]. `n_ctx` is guaranteed or refused,
    and otherwise the most that fits. `n_gpu_layers` is an upper bound. With `truncate`, a chat that is too long loses
    its oldest turns. Other keywords are llama-cpp-python's, or snug's settings, such as `memory="4G"`.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        n_ctx: int | None = None,
        n_gpu_layers: int | None = None,
        n_threads: int | None = None,
        seed: int | None = None,
        last_n_tokens_size: int = 64,
        chat_format: str | None = None,
        vocab_only: bool = False,
        verbose: bool = True,
        truncate: bool = False,
        **kwargs: Any,
    ):
        self.model_path = os.fsdecode(model_path)
        self.last_n_tokens_size = last_n_tokens_size
        self.chat_format = chat_format
        self.verbose = verbose
        self.truncate = truncate
        self.set_seed(seed)
        kwargs |= {"n_ctx": n_ctx, "n_gpu_layers": n_gpu_layers, "n_threads": n_threads, "verbose": verbose}
        self._arguments: Json = kwargs | {"seed": seed, "vocab_only": vocab_only}
        self._model = Model(self.model_path, settings_of(self.model_path, kwargs))
        try:
            self._facts = self._model.result("describe")
            self.plan: dict[str, Any] | None = None if vocab_only else self._model.result("load")
        except BaseException:
            self.close()
            raise
        self.metadata = {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in self._facts["metadata"].items()
        }

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str,
        additional_files: Sequence[str] | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        local_dir_use_symlinks: object = None,
        cache_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Runs the file that matches `filename`. It needs huggingface_hub, whose cache llama-cpp-python uses too."""
        from huggingface_hub import list_repo_files, snapshot_download

        files = list_repo_files(repo_id)
        matches = fnmatch.filter(files, filename)
        if len(matches) != 1:
            raise ModelNotFound(f"{len(matches)} files of {repo_id} match {filename}. It has: {', '.join(files)}")
        places: Json = {"local_dir": local_dir, "cache_dir": cache_dir}
        folder = snapshot_download(repo_id, allow_patterns=[filename, *(additional_files or ())], **places)
        return cls(os.path.join(folder, matches[0]), **kwargs)

    def close(self) -> None:
        """Ends the calls that are under way, and returns once the model's memory is back."""
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the model again."""
        settable = {name: getattr(self, name) for name in ("last_n_tokens_size", "chat_format", "truncate")}
        return functools.partial(type(self), **self._arguments, **settable), (self.model_path,)

    def n_ctx(self) -> int:
        return int(self.plan["context"] if self.plan else self._facts["trained_context"])

    def n_embd(self) -> int:
        return int(self._facts["embedding_size"])

    def n_vocab(self) -> int:
        return int(self._facts["vocabulary_size"])

    def token_bos(self) -> int:
        return -1 if (token := self._facts["bos_token"]) is None else int(token)

    def token_eos(self) -> int:
        return -1 if (token := self._facts["eos_token"]) is None else int(token)

    def set_seed(self, seed: int | None) -> None:
        """The seeds of later calls follow from it."""
        self._seeds = None if seed in _RANDOM_SEEDS else random.Random(int(seed))

    def reset(self) -> None:
        """Nothing is left to reset: an answer never depends on the calls before it."""

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = False) -> list[int]:
        """With `special`, control tokens that are spelled in the text count."""
        data = text.encode() if isinstance(text, str) else bytes(memoryview(text))
        reply = self._model.result("tokenize", data, len(data), add_special=bool(add_bos), parse_special=bool(special))
        return cast(list[int], reply["tokens"])

    def detokenize(self, tokens: Sequence[int], prev_tokens: object = None, special: bool = False) -> bytes:
        text = self._model.text("detokenize", None, 0, tokens=list(tokens), special=bool(special))
        # SentencePiece puts a space before a text.
        return text.removeprefix(b" ") if len(tokens) and tokens[0] == self.token_bos() else text

    def embed(
        self, input: str | Sequence[str], normalize: bool = False, truncate: bool = True, return_count: bool = False
    ) -> Any:
        """A vector for a text, or a list of them for a list; with `return_count`, beside the number of tokens."""
        texts = [input] if isinstance(input, str) else list(input)
        vectors: list[list[float]] = []
        count = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[start : start + _TEXTS_AT_ONCE]
            reply = self._model.result("embed", None, input=some, normalize=bool(normalize), truncate=bool(truncate))
            vectors += (entry["embedding"] for entry in reply["data"])
            count += reply["usage"]["prompt_tokens"]
        result = vectors[0] if isinstance(input, str) else vectors
        return (result, count) if return_count else result

    def create_embedding(self, input: str | Sequence[str], model: str | None = None) -> CreateEmbeddingResponse:
        vectors, count = self.embed([input] if isinstance(input, str) else input, return_count=True)
        return {
            "object": "list",
            "data": [{"object": "embedding", "embedding": one, "index": index} for index, one in enumerate(vectors)],
            "model": model or self.model_path,
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def create_completion(
        self,
        prompt: str | Sequence[int],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        temperature: float = 0.8,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        logprobs: int | None = None,
        echo: bool = False,
        stop: str | Sequence[str] | None = (),
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        top_k: int = 40,
        stream: bool = False,
        seed: int | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        stopping_criteria: None = None,
        logits_processor: None = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | None = None,
    ) -> CreateCompletionResponse | Iterator[CreateCompletionStreamResponse]:
        """Continues a text or a list of tokens. A `max_tokens` of None or 0 is no limit."""
        options = self._sampling(locals()) | {"suffix": suffix, "logprobs": logprobs, "echo": bool(echo and not stream)}
        if isinstance(prompt, str):
            options["prompt"] = prompt if prompt or suffix or self.token_bos() < 0 else [self.token_bos()]
        elif any(isinstance(token, str | list | tuple) for token in prompt):
            raise InvalidRequest("a prompt is one text, or one list of tokens")
        else:
            options["prompt"] = list(prompt)
        change = functools.partial(_replies.completion, model=model or self.model_path, prompt_length=len(prompt))
        return cast(CreateCompletionResponse, self._answer("generate", options, stream, change))

    def __call__(
        self, *args: Any, **kwargs: Any
    ) -> CreateCompletionResponse | Iterator[CreateCompletionStreamResponse]:
        """The same as `create_completion`."""
        return self.create_completion(*args, **kwargs)

    def create_chat_completion(
        self,
        messages: Sequence[Mapping[str, Any]],
        functions: None = None,
        function_call: None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        temperature: float = 0.2,
        top_p: float = 0.95,
        top_k: int = 40,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        stream: bool = False,
        stop: str | Sequence[str] | None = (),
        seed: int | None = None,
        response_format: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        logits_processor: None = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> CreateChatCompletionResponse | Iterator[CreateChatCompletionStreamResponse]:
        """Answers a conversation in OpenAI's form."""
        options = self._sampling(locals())
        if functions or function_call:
            raise InvalidRequest("snug takes tools and tool_choice, and not the older functions and function_call")
        options |= {"messages": list(messages), "truncate": bool(self.truncate)}
        options |= {"response_format": response_format, "chat_template_kwargs": chat_template_kwargs}
        options |= {"logprobs": bool(logprobs), "top_logprobs": top_logprobs if logprobs else None}
        if response_format and response_format.get("type") != "text":
            options["grammar"] = options["json_schema"] = None

        knows_tools = bool(tools) and "tools" in self._facts["capabilities"]
        if not knows_tools and (chosen := self._chosen_format()):
            options |= {"template": chosen.template, "stop": [*options["stop"], chosen.stop]}
        demanded = None if knows_tools else _demanded_tool(tools or (), tool_choice)
        if demanded:  # of a model that has no format for calls, so its whole answer is the arguments
            options |= {
                "grammar": None,
                "response_format": {"type": "json_object", "schema": demanded.get("parameters")},
            }
        elif tools and (knows_tools or tool_choice != "none"):
            options |= {"tools": list(tools), "tool_choice": tool_choice}

        def change(reply: Json) -> Json:
            reply = _replies.chat(reply, model or self.model_path)
            return _replies.as_call(reply, demanded["name"]) if demanded else reply

        return cast(CreateChatCompletionResponse, self._answer("chat", options, stream, change))

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """As `create_chat_completion`, with the classes of the openai package."""
        from openai.types.chat import ChatCompletion, ChatCompletionChunk

        reply: Any = self.create_chat_completion(*args, **kwargs)
        return ChatCompletion(**reply) if isinstance(reply, dict) else (ChatCompletionChunk(**one) for one in reply)

    def _answer(self, function: str, options: Json, stream: bool, change: Callable[[Json], Json | None]) -> object:
        if stream:
            return _replies.each(self._model.pieces(function, None, **options), change)
        return change(self._model.result(function, None, **options))

    def _chosen_format(self) -> ChatFormat | None:
        if self.chat_format in CHAT_FORMATS:
            return CHAT_FORMATS[self.chat_format]
        known = ", ".join(CHAT_FORMATS)
        if self._facts["template"]:
            if self.chat_format not in (None, "chat_template.default"):
                warn(f"the model's own template takes the place of {self.chat_format}: snug's formats are {known}")
            return None
        if self.chat_format is not None:
            raise InvalidRequest(f"the model has no chat template, and {self.chat_format} is none of {known}")
        warn(f"the model has no chat template, so llama-2's is used: chat_format may be {known}")
        return CHAT_FORMATS["llama-2"]

    def _sampling(self, given: Mapping[str, Any]) -> Json:
        """The options for the arguments that completions and chats share."""
        for name in ("logits_processor", "stopping_criteria"):
            if given.get(name):
                raise InvalidRequest(f"snug has no {name}, since the logits stay in the model's process")
        alike = ("top_p", "min_p", "typical_p", "tfs_z", "frequency_penalty", "presence_penalty", "repeat_penalty")
        options = {name: given[name] for name in alike}
        options |= {name: given[name] and max(given[name], 0) for name in ("temperature", "top_k")}
        options["max_tokens"] = given["max_tokens"] if (given["max_tokens"] or 0) > 0 else -1
        options["stop"] = [given["stop"]] if isinstance(given["stop"], str) else list(given["stop"] or ())
        options |= {"mirostat": given["mirostat_mode"], "repeat_last_n": self.last_n_tokens_size}
        if grammar := given["grammar"]:
            if not isinstance(grammar, LlamaGrammar):
                raise InvalidRequest("grammar must be snug's LlamaGrammar, as LlamaGrammar.from_string makes it")
            options |= {"grammar": grammar.gbnf, "json_schema": grammar.schema}
        biases = (given["logit_bias"] or {}).items()
        options["logit_bias"] = [[int(token), False if bias == -math.inf else bias] for token, bias in biases]
        seed = given["seed"]
        if seed is None and self._seeds is not None:
            seed = self._seeds.getrandbits(31)
        options["seed"] = -1 if seed in _RANDOM_SEEDS else seed
        return options


def _demanded_tool(tools: Sequence[Mapping[str, Any]], choice: object) -> Mapping[str, Any] | None:
    functions = [tool.get("function", tool) for tool in tools]
    if choice == "required" and len(functions) == 1:
        return cast(Json, functions[0])
    if not isinstance(choice, Mapping):
        return None
    name = choice.get("function", choice).get("name")
    for function in functions:
        if function.get("name") == name:
            return cast(Json, function)
    raise InvalidRequest(f"tool_choice names {name}, which is not among the tools")
