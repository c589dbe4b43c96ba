"""bench/compare.py against a real llama-bench. It checks the table, not who wins."""

import subprocess
import sys

import pytest

from conftest import CACHE, ROOT


@pytest.mark.full
def test_the_comparison_reads_both_programs(snug, tiny_model):
    peer = CACHE / "llama.cpp/bin/llama-bench"
    command = [sys.executable, ROOT / "bench/compare.py", peer, tiny_model, "--snug", snug.path]
    table = subprocess.check_output([*command, "--repeats", "2", "--threads", "1"], env=snug.env, text=True)
    rows = [line.split("|")[3:6] for line in table.splitlines() if tiny_model.name in line]
    assert len(rows) == 3
    for ours, theirs, ratio in ([float(cell) for cell in row] for row in rows):
        assert ours > 0 and ratio == pytest.approx(ours / theirs, abs=0.02)
