#!/usr/bin/env python3
"""Draws the table of models in docs/performance.md as docs/speed.png. Needs matplotlib."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"


def main() -> None:
    (table,) = re.findall(r"^\| Model \| Prompt .*\n(?:\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)
    names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    figure = Figure(figsize=(8, 7.5), layout="tight")
    axes = figure.subplots()
    for shift, name in ((-0.2, "Prompt"), (0.2, "Generation")):
        ratios = [float(row[names.index(name) + 1]) for row in rows]
        axes.barh([index + shift for index in range(len(rows))], ratios, height=0.4, label=name)
    axes.axvline(1, color="black")
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("snug's speed over the best peer's")
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "speed.png", metadata={"Software": None})


if __name__ == "__main__":
    main()
