"""Makes each call of a kind go wrong in turn, with the library of tools/faults.cpp.

| Kind     | The calls                                                                  |
| `memory` | Mappings, which every buffer of the ledger is, threads and processes       |
| `heap`   | C++'s allocations of 4 KiB or more                                         |
| `read`   | Opening and reading files                                                  |
| `write`  | Creating, writing, syncing, renaming, linking and removing files           |

The actions are `fail`, `fail-from` (that call and all later ones) and `kill`.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from conftest import BUILD

RECORD = 512
Outcome = TypeVar("Outcome")


class Faults:
    def __init__(self, folder: Path):
        self._file = folder / "faults"
        self.env = {"LD_PRELOAD": BUILD / "tests/libfaults.so", "SNUG_TEST_FAULT_FILE": self._file}

    def during(self, order: str, attempt: Callable[[], Outcome]) -> tuple[Outcome, list[str]]:
        """`order` is "KIND ACTION N". Also gives the calls of that kind, each with its file."""
        draft = self._file.with_suffix(".new")
        draft.write_bytes(order.encode().ljust(RECORD, b"\0"))
        draft.replace(self._file)
        try:
            outcome = attempt()
            data = self._file.read_bytes()
        finally:
            self._file.unlink()
        return outcome, [data[at : at + RECORD].rstrip(b"\0").decode() for at in range(RECORD, len(data), RECORD)]

    def sweep(
        self, kind: str, action: str, attempt: Callable[[], Outcome], step: int = 1
    ) -> Iterator[tuple[str, Outcome]]:
        """Gives the call that went wrong and what came of it, for each call that `attempt` gets to."""
        for n in itertools.count(1, step):
            outcome, calls = self.during(f"{kind} {action} {n}", attempt)
            if len(calls) < n:
                assert n > 1, f"no call of the kind '{kind}' was seen"
                return
            yield f"{calls[n - 1]} (call {n})", outcome
