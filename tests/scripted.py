"""A model that says what a script says, at any usual temperature: a call, an answer after its result, reasoning, HTML.

Its template ends the prompt with a token that names a script, and each token of a script leads to the next:

| The last message | The model |
|---|---|
| is a tool's result | says AFTER_RESULT |
| holds "twice" | calls get_weather with ARGUMENTS, and then with OTHER_ARGUMENTS |
| holds "html" | says HTML |
| holds "json" | says JSON |
| holds "chat" | says GREETING |
| holds a key of `scripts` | says its value |
| is any other, with tools | calls get_weather with ARGUMENTS |
| is any other | says GREETING |

With `thinking` it first reasons REASONING, unless it is told not to. Where a grammar forbids the script, it closes
strings, objects and lists as early as it may.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import gguf
from gguf import TokenType

from model_writer import Model, write_model

WEATHER_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where"}, "days": {"type": "integer"}},
    "required": ["city"],
}
WEATHER = {
    "type": "function",
    "function": {"name": "get_weather", "description": "Gives the forecast", "parameters": WEATHER_SCHEMA},
}
ARGUMENTS = {"city": "Zürich", "days": 2}
OTHER_ARGUMENTS = {"city": "Oslo"}
GREETING = "Hello there, how are you?"
AFTER_RESULT = "It is sunny in Zürich."
REASONING = "Let me think about that."
JSON = '{"answer": 42}'
HTML = 'Some **bold** text <script>document.title = "hit"</script> <img src=x onerror="document.title = 1">'

Arguments = Mapping[str, object]


@dataclass(frozen=True)
class Format:
    template: str  # writes `calls`, a list of dicts with a name and arguments
    write: Callable[[list[Arguments]], str]
    controls: tuple[str, ...] = ()


def _call(arguments: Arguments, key: str = "arguments") -> str:
    return json.dumps({"name": "get_weather", key: arguments}, ensure_ascii=False)


def _json(arguments: Arguments) -> str:
    return json.dumps(arguments, ensure_ascii=False)


def _parameters(arguments: Arguments) -> str:
    return "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())


def _each(call: str) -> str:
    return "{% for call in calls %}" + call + "{% endfor %}"


FORMATS = {
    "hermes": Format(
        _each("<tool_call>\n{{ call|tojson }}\n</tool_call>"),
        lambda calls: "\n".join(f"<tool_call>\n{_call(call)}\n</tool_call>" for call in calls),
    ),
    "llama": Format(
        _each("{{ {'name': call.name, 'parameters': call.arguments}|tojson }}"),
        lambda calls: "<|python_tag|>" + "; ".join(_call(call, "parameters") for call in calls),
        ("<|python_tag|>",),
    ),
    "mistral": Format(
        "{{ raise_exception('a bad id') if message.tool_calls[0].id|length != 9 }}[TOOL_CALLS]{{ calls|tojson }}",
        lambda calls: f"[TOOL_CALLS][{', '.join(map(_call, calls))}]",
        ("[TOOL_CALLS]",),
    ),
    "mistral-args": Format(
        _each("[TOOL_CALLS]{{ call.name }}[ARGS]{{ call.arguments|tojson }}"),
        lambda calls: "".join(f"[TOOL_CALLS]get_weather[ARGS]{_json(call)}" for call in calls),
        ("[TOOL_CALLS]", "[ARGS]"),
    ),
    "qwen-xml": Format(
        _each(
            "<tool_call>\n<function={{ call.name }}>\n{% for key, value in call.arguments|items %}"
            "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
        ),
        lambda calls: "\n".join(
            f"<tool_call>\n<function=get_weather>\n{_parameters(call)}</function>\n</tool_call>" for call in calls
        ),
    ),
    "harmony": Format(
        _each("<|channel|>commentary to=functions.{{ call.name }}<|message|>{{ call.arguments|tojson }}<|call|>"),
        lambda calls: "<|end|><|start|>assistant".join(
            f"<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{_json(call)}"
            for call in calls
        ),
        ("<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>", "<|call|>"),
    ),
}
CONTROLS = ("<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<|tools|>")
END = CONTROLS.index("</s>")
LIKINGS = {'"': 24, "}": 20, "]": 16, " ": -16, "\n": -16, "\t": -16}  # as logits


def chat_template(calls: str, cues: list[str], thinking: bool, tags: bool) -> str:
    """Script 0 is the call, 1 follows a result, and 2 is the greeting. The cues follow."""
    return (
        "{% if tools %}<|tools|>{{ tools|tojson }}</s>{% endif %}"
        "{% for message in messages %}<|{{ message.role }}|>"
        + ("{{ '<think>' + message.reasoning_content + '</think>' if message.reasoning_content }}" if tags else "")
        + "{{ message.content }}"
        "{% if message.tool_calls %}{% set calls = message.tool_calls|map(attribute='function')|list %}"
        + calls
        + "{% endif %}</s>{% endfor %}"
        "{% if add_generation_prompt %}{% set chosen = namespace(script=0 if tools else 2) %}"
        "{% for cue in " + repr(cues) + " if cue in messages[-1].content %}"
        "{% set chosen.script = 3 + " + repr(cues) + ".index(cue) %}{% endfor %}"
        "<|assistant|><|script{{ 1 if messages[-1].role == 'tool' else chosen.script }}"
        + ("{{ '+' if enable_thinking }}" if thinking else "")
        + "|>{% endif %}"
    )


def write_scripted(
    path: Path,
    form: str = "hermes",
    *,
    thinking: bool = False,
    scripts: Mapping[str, str] | None = None,
    context: int = 8192,
) -> Path:
    """`form` is a key of FORMATS. A prompt takes about a token a byte. A Go template can end in "<|script0|>" too."""
    chosen, harmony = FORMATS[form], form == "harmony"
    final = "<|channel|>final<|message|>" if harmony else ""
    thought = f"<think>\n{REASONING}\n</think>\n\n"
    if harmony:
        thought = f"<|channel|>analysis<|message|>{REASONING}<|end|><|start|>assistant"
    cued = {"chat": final + GREETING, "json": final + JSON, "html": final + HTML}
    cued |= {"twice": chosen.write([ARGUMENTS, OTHER_ARGUMENTS]), **(scripts or {})}
    texts = [chosen.write([ARGUMENTS]), final + AFTER_RESULT, final + GREETING, *cued.values()]

    pieces = [(text, TokenType.CONTROL) for text in CONTROLS] + [("<unk>", TokenType.UNKNOWN)]
    first_byte = len(pieces)
    pieces += [(f"<0x{byte:02X}>", TokenType.BYTE) for byte in range(256)] + [("▁", TokenType.NORMAL)]
    first_scripted = len(pieces)
    following: dict[int, int] = {}

    def add(cue: str, text: str, then: int) -> int:
        """Each piece is a token of its own, though another may have the same text. Returns the first."""
        words = re.findall("|".join([*map(re.escape, chosen.controls), r"\s?[^\s<\[]+|(?s:.)"]), text)
        pieces.append((cue, TokenType.CONTROL))
        first = len(pieces) if words else then
        for word in words:
            following[len(pieces) - 1] = len(pieces)
            pieces.append((word.replace(" ", "▁"), TokenType.CONTROL if word in chosen.controls else TokenType.NORMAL))
        following[len(pieces) - 1] = then
        return first

    # A grammar names only the first control token of a spelling, so under one Harmony's reasoning goes on here.
    if thinking and harmony:
        add("<|thought|>", thought, END)
    for number, text in enumerate(texts):
        first = add(f"<|script{number}|>", text, END)
        if thinking:
            add(f"<|script{number}+|>", thought, first)
    pieces += [(text, TokenType.CONTROL) for text in chosen.controls if (text, TokenType.CONTROL) not in pieces]

    settings = {
        "tokenizer.ggml.tokens": [text for text, _ in pieces],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in pieces],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": END,
        "tokenizer.ggml.unknown_token_id": len(CONTROLS),
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": chat_template(chosen.template, list(cued), thinking, thinking and not harmony),
    }
    width = 64 * math.ceil((len(following) + 2) / 64)
    shape = {"layers": 1, "heads": 1, "kv_heads": 1, "ffn": 64, "width": width, "vocabulary": len(pieces)}
    write_model(path, Model(context=context, settings=settings, **shape), sparse=True)

    # The layer adds nothing. Column 0 is set for every token, and one more names it.
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors}
    table, head = tensors["token_embd.weight"], tensors["output.weight"]
    tensors["output_norm.weight"][:] = math.sqrt(2 / width)
    table[:, :2] = 1
    head[first_scripted - 1 :, 0] = -24
    head[END, 0] = 44
    for character, logit in LIKINGS.items():
        head[first_byte + ord(character), 0] = logit
    for column, (token, successor) in enumerate(following.items(), 2):
        table[token, 1], table[token, column] = 0, 1
        head[successor, column] = 120
    return path
