import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ._errors import InvalidRequest


@dataclass(frozen=True)
class LlamaGrammar:
    """What an answer must follow. It is checked when a call uses it."""

    gbnf: str | None = None
    schema: Any = None

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> Self:
        if not grammar.strip():
            raise InvalidRequest("the grammar is empty")
        return cls(gbnf=grammar)

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], verbose: bool = True) -> Self:
        return cls.from_string(Path(file).read_text(encoding="utf-8-sig"))

    @classmethod
    def from_json_schema(cls, json_schema: str, verbose: bool = True) -> Self:
        return cls(schema=json.loads(json_schema))
