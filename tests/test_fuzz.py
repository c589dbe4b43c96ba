"""Each fuzz target takes its seeds, the inputs that once broke it, and some damaged copies of them."""

import subprocess

import pytest

from conftest import BUILD, HANG_SECONDS
from fuzz.seeds import TARGETS, write_seeds, write_served_model

COPIES = 300


@pytest.mark.parametrize("name", TARGETS)
def test_no_input_gives_more_than_an_error(name, snug, tmp_path):
    seeds = sorted(write_seeds(name, tmp_path).iterdir())
    env = snug.environment({"FUZZ_MODEL": write_served_model(tmp_path)})
    command = [BUILD / "tests" / "fuzz" / "fuzz", name, str(COPIES), *seeds]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, f"{tmp_path / 'last-input'}: {done.stderr.decode(errors='replace')}"
    # Or else the seeds have grown stale, and all stop at the parser's first check.
    accepted_seeds, accepted_copies = map(int, done.stdout.split())
    assert accepted_seeds > len(seeds) / 2 and 0 < accepted_copies < COPIES
