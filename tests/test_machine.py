"""Reading this machine. The arithmetic of each kind of limit is tested in src/os."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cgroups import memory_group

MIB = 2**20


def host(snug, **options):
    return snug.json("machine", **options)["host"]


def records(snug, kind):
    return list((snug.home / ".cache/snug").glob(f"{kind}-*"))


def figures(record):
    return [int(word) for word in record.read_text().split()[2:]]


def test_the_bandwidth_is_remembered_and_a_damaged_or_old_record_is_replaced(snug):
    measured = host(snug)["bandwidth"]
    (record,) = records(snug, "bandwidth")
    assert figures(record) == [measured]
    now = int(time.time())
    record.write_text(f"{now} 9000 12345678901\n")
    assert host(snug)["bandwidth"] == 12345678901
    endings = ["12345678901", "0\n", "-5\n", "fast\n", "9" * 40 + "\n", "12345678901 5\n", "\n"]
    out_of_date = [f"{now - 9000} 9000 12345678901\n", f"{now + 9000} 9000 12345678901\n"]
    for damage in ["", *(f"{now} 9000 {ending}" for ending in endings), *out_of_date]:
        record.write_text(damage)
        measured = host(snug)["bandwidth"]
        assert figures(record) == [measured] != [12345678901]


def test_runs_that_start_together_leave_one_whole_record(snug):
    with ThreadPoolExecutor(4) as pool:
        measured = list(pool.map(lambda _: host(snug)["bandwidth"], range(4)))
    (record,) = records(snug, "bandwidth")
    assert figures(record)[0] in measured


def test_a_cache_that_cannot_be_written_does_no_harm(snug, tmp_path):
    (tmp_path / "file").touch()
    done = snug("machine", "--json", env={"XDG_CACHE_HOME": tmp_path / "file"})
    assert json.loads(done.stdout)["host"]["bandwidth"] > 0
    assert done.stderr == ""
    assert not (snug.home / ".cache").exists()


def test_cores_follow_the_affinity(snug):
    assert host(snug, under=["taskset", "--cpu-list", min(os.sched_getaffinity(0))])["cores"] == 1


@pytest.mark.measures_memory
def test_a_real_cgroup_sets_the_room_and_is_named(snug):
    with memory_group() as group:
        group.limit(200 * MIB)
        found = host(snug, under=group.launcher)
    assert 190 * MIB < found["available"] < 202 * MIB
    assert group.folder.name in found["limited_by"]


@pytest.mark.measures_memory
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_model_runs_under_a_ulimit_that_the_plan_names(flag, tiny_model, snug):
    under = ["sh", "-c", f'ulimit {flag} 200000 && exec "$@"', "sh"]
    assert host(snug, under=under)["available"] < 202000 * 1024
    assert f"ulimit {flag}" in snug("plan", tiny_model, under=under).stdout
    assert snug.json("run", tiny_model, "Hello", "-n", 4, "--seed", 1, "--threads", 16, under=under)["tokens"]
