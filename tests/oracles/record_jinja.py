"""Renders jinja_cases.py with Jinja2, set up as `transformers` sets it up, into jinja.json for chat_test."""

import json
from datetime import datetime
from pathlib import Path

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja_cases import CONTEXT, FAULTY, TEMPLATES

RECORD = Path(__file__).with_name("jinja.json")
NOW = datetime(2031, 3, 7, 14, 5, 9)  # local time; chat_test.cpp uses the same


class Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_render"), [], [], body)

    def _render(self, caller):
        return caller()


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def environment() -> jinja2.Environment:
    result = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols])
    result.filters["tojson"] = tojson
    result.globals.update(raise_exception=raise_exception, strftime_now=NOW.strftime)
    return result


def record() -> dict:
    """A case is a template and its output, which is None where Jinja2 raises."""
    jinja = environment()
    cases = [[source, jinja.from_string(source).render(CONTEXT)] for source in TEMPLATES]
    for source in FAULTY:
        try:
            cases.append([source, jinja.from_string(source).render(CONTEXT)])
        except Exception:
            cases.append([source, None])
    return {"context": CONTEXT, "cases": cases}


if __name__ == "__main__":
    recorded = record()
    lines = ",\n".join(json.dumps(case) for case in recorded["cases"])
    RECORD.write_text(f'{{"context": {json.dumps(recorded["context"])},\n"cases": [\n{lines}\n]}}\n')
