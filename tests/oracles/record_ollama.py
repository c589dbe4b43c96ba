"""Writes go_templates.json and go_tools.json: the prompts that the real Ollama makes, or null where it fails."""

import json
import sys
import tempfile
import urllib.error
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from model_writer import write_model
from ollama_store import Image
from real_ollama import Ollama, serving

CONVERSATIONS = [
    [("user", "Hi")],
    [("system", "Be <b>rief & kind"), ("user", 'é "q"\n\t\\ \x01 \u2028 😀'), ("assistant", "One"), ("user", "Two")],
    [
        ("system", "A"),
        ("system", "B"),
        ("user", "C"),
        ("user", "D"),
        ("system", "E"),
        ("user", "F"),
        ("assistant", "G"),
    ],
]

# Each is recorded with every conversation.
LAYOUTS = [
    "{{ .Prompt }}",
    "{{ if .System }}S:{{ .System }};{{ end }}U:{{ .Prompt }};A:",
    "{{ .System }}|{{ .Prompt }}|{{ .Response }}|end\n",
    "{{ if .Prompt }}[{{ .Prompt }}]{{ .Response }}.{{ end }}after",
    "{{ .Prompt }}{{ if .Response }}<{{ .Response }}>{{ end }}never last",
    "{{ with .System }}({{ . }}){{ else }}none{{ end }}{{ .Prompt }}{{ .Tools }}{{ .Suffix }}",
    "{{ .System }}|{{ range .Messages }}{{ .Role }}={{ .Content }};{{ end }}{{ .Prompt }}{{ .Response }}",
    "{{ json .Messages }}{{ range .Messages }}{{ printf `%q` .Content }}{{ len .Content }}{{ end }}",
    """{{- if or .System .Tools }}<sys>{{ .System }}
{{- range .Tools }}{{ .Function.Name }}{{ json . }}{{ end }}</sys>
{{ end }}
{{- $asked := -1 }}
{{- range $n, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $asked = $n }}{{ end }}{{ end }}
{{- range $n, $_ := .Messages }}
  {{- $final := eq (len (slice $.Messages $n)) 1 -}}
  {{- if eq .Role "system" }}{{ continue }}
  {{- else if eq .Role "user" "tool" }}<ask>{{ .Content }}{{ if and $.IsThinkSet (eq $n $asked) }}?{{ end }}</ask>
  {{- else }}<say>{{ if and .Thinking (gt $n $asked) }}{{ .Thinking }}{{ end }}
    {{- if .ToolCalls }}{{ range .ToolCalls }}{{ .Function.Arguments }}{{ end }}{{ else }}{{ .Content }}{{ end }}
    {{- if not $final }}</say>{{ end }}
  {{- end }}
  {{- if and $final (ne .Role "assistant") }}<say>{{ end }}
{{ end }}""",
]

# Each is recorded with the first conversation, after an action that makes it a template of messages.
FRAGMENTS = [
    "a \n{{- 1 -}} \t\r\n b {{-2}} {{ +3 }} {{ 0x1F }} {{ 010 }} }} {",
    "a {{/* {{ no }} */}} b {{- /* x\ny */ -}} c",
    r'{{ "a\n\t\"\\\x41\101\u00e9\U0001F600 }}" }}{{ `r\n"' + "\r\n`}}",
    "{{ true }} {{ false }} {{ .Missing }} {{ .Think }} {{ .IsThinkSet }} [{{ .ThinkLevel }}]"
    " {{ .Tools }} {{ json .Tools }}",
    '{{ and 1 0 2 }} {{ and 1 2 }} {{ or 0 "" "x" }} [{{ or 0 "" }}] {{ not "" }}'
    " {{ or 1 (index .Messages 9) }} {{ 1 | and 2 }}",
    '{{ eq 1 2 1 }} {{ ne "a" "b" }} {{ lt 1 2 }} {{ le 2 2 }} {{ gt "a" "b" }} {{ ge 1 2 }} {{ eq true false }}',
    '{{ eq .Missing "x" }} {{ ne .Missing 1 }} {{ eq .Missing nil }} {{ eq .Tools nil }} {{ not .Missing }}',
    '{{ print 1 2 "a" 3 "b" "c" true }}|{{ println 1 "a" }}|{{ print }}|{{ print .Missing }}',
    '{{ printf "%s %d %v %t %q 100%%" "a" 1 2 true "x" }} {{ "z" | printf "%s%s" "y" | len }}',
    '{{ slice "abcd" 1 }} {{ slice "abcd" 1 3 }} [{{ slice "ab" 2 }}] {{ index "A" 0 }} {{ len "é" }} {{ len .Tools }}',
    '{{ (index .Messages 0).Content }} {{ index . "System" }} {{ index .Messages 0 }} {{ index $ "No" }}',
    "{{ $a := 1 }}{{ if 1 }}{{ $a := 2 }}{{ $a }}{{ end }}{{ $a }}{{ with 1 }}{{ $a = 3 }}{{ end }}{{ $a }}",
    "{{ $a := 1 }}{{ range 2 }}{{ $a := print $a . }}{{ $a }};{{ end }}{{ if $b := 0 }}{{ else }}{{ $b }}{{ end }}",
    '{{ with 0 }}a{{ else with "b" }}{{ . }}{{ else }}c{{ end }}{{ if 0 }}{{ else if "" }}{{ else }}d{{ end }}',
    "{{ range $i := 9 }}{{ if eq $i 1 }}{{ continue }}{{ end }}{{ if eq . 3 }}{{ break }}{{ end }}{{ $i }}{{ end }}",
    "{{ range .Tools }}a{{ else }}b{{ end }}{{ range .Missing }}c{{ else }}d{{ end }}{{ range -1 }}e{{ end }}",
    '{{ define "t" }}<{{ . }}{{ $ }}>{{ end }}{{ template "t" 1 }}{{ block "b" "x" }}[{{ . }}]{{ end }}',
    "{{ len currentDate }} {{ lt yesterdayDate (currentDate) }} {{ toTypeScriptType 1 }} {{ json 1 }}{{ json true }}",
    "{{ 1",
    "{{ }}",
    "{{ if 1 }}",
    "{{ end }}",
    "{{ else }}",
    "{{ break }}",
    "{{ $x }}",
    "{{ if 1 }}{{ $x := 1 }}{{ end }}{{ $x }}",
    "{{ nothing 1 }}",
    '{{ "a }}',
    r'{{ "\q" }}',
    "{{/* a */ 1 }}",
    "{{ (1 }}",
    "{{ 1 2 }}",
    '{{ eq 1 "1" }}',
    "{{ len 1 }}",
    "{{ not }}",
    "{{ index .Messages 1 }}",
    '{{ slice "ab" 2 1 }}',
    "{{ range .Messages }}{{ .Missing }}{{ end }}",
    '{{ range "ab" }}{{ end }}',
    '{{ template "absent" . }}',
]

# These are recorded with tools, calls, results and reasoning. Ollama gives tools only to a template that has .Tools.
FORECAST = {
    "type": "object",
    "required": ["place"],
    "properties": {
        "place": {"type": "string", "description": 'A "town" <or> so'},
        "unit": {"type": ["string", "null"], "enum": ["C", None]},
        "hours": {"type": "array", "items": {"type": "integer", "minimum": 0}},
        "detail": {"anyOf": [{"type": "boolean"}, {"type": "number"}]},
    },
}
TOOLS = [
    {"name": "forecast", "description": "Rain & shine", "parameters": FORECAST},
    {"name": "clock", "description": "", "parameters": {"type": "object", "properties": {}}},
]
CALLS = [
    {"id": "one", "function": {"index": 0, "name": "forecast", "arguments": {"place": "é<", "hours": [1, 2.5]}}},
    {"id": "two", "function": {"index": 1, "name": "clock", "arguments": {}}},
]
WITH_CALLS = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "", "thinking": "Hm", "tool_calls": CALLS},
    {"role": "tool", "content": "Wet", "tool_name": "forecast", "tool_call_id": "one"},
    {"role": "tool", "content": "Late", "tool_name": "clock", "tool_call_id": "two"},
]
THINKS = "{{ range .Messages }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ end }}{{ len .Tools }}|"
TOOL_FRAGMENTS = [
    "{{ .Tools }}|{{ json .Tools }}",
    "{{ range .Tools }}{{ json . }}|{{ json .Function }}|{{ .Type }}|{{ json .Function.Parameters }};{{ end }}",
    "{{ range .Tools }}{{ with .Function.Parameters }}{{ .Required }}{{ len .Properties }}{{ .Properties }}"
    "{{ if .Properties }}some{{ end }}{{ end }}{{ end }}",
    "{{ range $name, $p := (index .Tools 0).Function.Parameters.Properties }}{{ $name }}:{{ $p.Type }}"
    ":{{ len $p.Type }}:{{ $p.Description }}:{{ json $p }}:"
    "{{ $p | toTypeScriptType }}:{{ if $p.Enum }}{{ $p.Enum }}{{ end }};{{ end }}",
    "{{ range .Messages }}{{ range .ToolCalls }}{{ .ID }} {{ .Function.Index }} {{ .Function.Name }}"
    " {{ .Function.Arguments }} {{ json .Function.Arguments }} {{ json . }};{{ end }}{{ end }}",
    "{{ with (index (index .Messages 1).ToolCalls 0).Function.Arguments }}{{ .place }} {{ index . `hours` }} {{ .no }}"
    "{{ range $key, $value := . }} {{ $key }}={{ json $value }}{{ end }}{{ end }}",
    "{{ range .Messages }}{{ .Role }} {{ .ToolName }} {{ .ToolCallID }};{{ end }}",
]
SWITCH = "{{ .Think }} {{ .IsThinkSet }} {{ .ThinkLevel }}"


def record_tools(ollama: Ollama, home: Path, weights: bytes) -> list[dict]:
    cases: list[tuple[str, object]] = [(fragment, None) for fragment in TOOL_FRAGMENTS]
    cases += [(SWITCH, think) for think in (None, False, True, "high")]
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    records = []
    for index, (fragment, think) in enumerate(cases):
        Image(model=weights, template=THINKS + fragment).write(home / ".ollama/models", f"tools{index}")
        prompt = ollama.prompt(f"tools{index}", WITH_CALLS, tools=tools, think=think)
        records.append({"template": THINKS + fragment, "think": think, "prompt": prompt})
    return [{"tools": TOOLS, "messages": WITH_CALLS}, *records]


def record() -> dict[str, list[dict]]:
    cases = [(layout, conversation) for layout in LAYOUTS for conversation in CONVERSATIONS]
    cases += [("{{ if .Messages }}{{ end }}" + fragment, CONVERSATIONS[0]) for fragment in FRAGMENTS]
    records = []
    with tempfile.TemporaryDirectory() as folder, serving(home := Path(folder)) as ollama:
        weights = write_model(home / "tiny.gguf").read_bytes()
        for index, (template, _) in enumerate(cases):
            Image(model=weights, template=template).write(home / ".ollama/models", f"case{index}")
        for index, (template, conversation) in enumerate(cases):
            try:
                prompt = ollama.prompt(f"case{index}", [{"role": role, "content": text} for role, text in conversation])
            except urllib.error.HTTPError as error:
                print(f"{template!r}: {error.read().decode()}")
                prompt = None
            records.append({"template": template, "messages": conversation, "prompt": prompt})
        return {"go_templates.json": records, "go_tools.json": record_tools(ollama, home, weights)}


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, recorded in record().items():
        lines = ",\n".join(map(json.dumps, recorded))
        (folder / name).write_text(f"[\n{lines}\n]\n")
