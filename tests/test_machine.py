"""Reading this machine. The arithmetic of each kind of limit is tested in src/os."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cgroups import evict, memory_group
from model_writer import Model, write_model
from sizes import MIB

WEEK = 7 * 86400
LARGE = Model(weight_type="Q8_0", layers=8, width=1024, ffn=2560, heads=8, head_size=64)  # 74 MiB
PAGED = ("--memory", "72M", "--ctx", 256, "--devices", "cpu")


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
    out_of_date = [
        f"{now - WEEK} {WEEK} 12345678901\n",
        f"{now - WEEK} 9000 12345678901\n",
        f"{now + 9000} 9000 12345678901\n",
    ]
    for damage in ["", *(f"{now} 9000 {ending}" for ending in endings), *out_of_date]:
        record.write_text(damage)
        measured = host(snug)["bandwidth"]
        assert figures(record) == [measured] != [12345678901]


def test_a_speed_measured_on_a_busy_machine_is_soon_measured_again_and_the_best_counts(snug):
    host(snug)
    (record,) = records(snug, "bandwidth")
    lifetimes = [int(record.read_text().split()[1])]
    for earlier in [10**6, 10**15, 10**15, 10**15]:
        record.write_text(f"{int(time.time()) - lifetimes[-1]} {lifetimes[-1]} {earlier}\n")
        speed = host(snug)["bandwidth"]
        assert figures(record) == [speed]
        assert speed == earlier if earlier == 10**15 else speed > earlier
        lifetimes.append(int(record.read_text().split()[1]))
    assert lifetimes == [300, 2400, 19200, 153600, WEEK]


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


def fetched_from_disk():
    return int(dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())["read_bytes"])


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("store") / "large.gguf", LARGE)
    evict(path)
    before = fetched_from_disk()
    path.read_bytes()
    if fetched_from_disk() - before < path.stat().st_size:
        pytest.skip("the temporary folder is not on a disk whose reads the system counts")
    return path


def test_the_disk_is_measured_for_a_plan_that_pages_and_remembered_by_file_system(large_model, snug):
    evict(large_model)
    snug("plan", large_model, "--ctx", 256, "--devices", "cpu")
    assert not records(snug, "disk")
    snug("plan", large_model, *PAGED)
    (record,) = records(snug, "disk")
    assert snug.json("machine")["disk"]["bandwidth"] == figures(record)[0]

    def speed_with_disk(bandwidth):
        record.write_text(f"{int(time.time())} 9000 {bandwidth}\n")
        return snug.json("plan", large_model, *PAGED)["tokens_per_second"]

    assert speed_with_disk(20_000_000) == pytest.approx(2 * speed_with_disk(10_000_000), rel=0.1)


def test_a_file_that_is_cached_sparse_or_tiny_says_nothing_of_the_disk(large_model, tiny_model, snug, tmp_path):
    large_model.read_bytes()
    snug("plan", large_model, *PAGED)
    sparse = write_model(tmp_path / "sparse.gguf", LARGE, sparse=True)
    evict(sparse)
    snug("plan", sparse, *PAGED)
    evict(tiny_model)
    snug("plan", tiny_model, "--ctx", 2**24, "--memory", "200M", status=3)
    assert "disk" not in snug.json("machine", env={"OLLAMA_MODELS": tmp_path})
    assert not records(snug, "disk")


def test_without_a_model_the_stores_largest_file_shows_the_disk(large_model, snug):
    assert "disk" not in snug.json("machine")
    evict(large_model)
    measured = snug.json("machine", env={"OLLAMA_MODELS": large_model.parent})["disk"]["bandwidth"]
    assert [figures(record) for record in records(snug, "disk")] == [[measured]]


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
