"""The values of `chat_format` that snug knows, as Go templates."""

from typing import NamedTuple


class ChatFormat(NamedTuple):
    template: str
    stop: str


def _turns(before_role: str, after_role: str, end: str, between: str = "\n") -> ChatFormat:
    turn = before_role + "{{ .Role }}" + after_role + "{{ .Content }}" + end + between
    return ChatFormat("{{ range .Messages }}" + turn + "{{ end }}" + before_role + "assistant" + after_role, end)


def _exchanges(before: str, system: str, after: str, end: str, between: str = "") -> ChatFormat:
    prompt = "{{ if .System }}" + system + "{{ end }}{{ .Prompt }}"
    return ChatFormat(before + prompt + after + "{{ .Response }}" + end + between, end)


CHAT_FORMATS = {
    "chatml": _turns("<|im_start|>", "\n", "<|im_end|>"),
    "gemma": _exchanges(
        "<start_of_turn>user\n", "{{ .System }}\n\n", "<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>", "\n"
    ),
    "llama-2": _exchanges("[INST] ", "<<SYS>>\n{{ .System }}\n<</SYS>>\n\n", " [/INST]", "</s>", "<s>"),
    "llama-3": _turns("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", ""),
    "mistral-instruct": _exchanges("[INST] ", "{{ .System }}\n\n", " [/INST]", "</s>"),
    "zephyr": _turns("<|", "|>\n", "</s>"),
}
