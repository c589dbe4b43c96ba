"""Writes go_templates.json: the prompts that the real Ollama makes from these templates, or null where it fails."""

import json
import sys
import tempfile
import urllib.error
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from model_writer import write_model
from ollama_store import Image
from real_ollama import serving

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


def record() -> list[dict]:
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
    return records


if __name__ == "__main__":
    lines = ",\n".join(map(json.dumps, record()))
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("go_templates.json")
    path.write_text(f"[\n{lines}\n]\n")
