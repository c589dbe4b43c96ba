"""The plan bounds the run, closely; and what does not fit is refused, never killed."""

import json
import re
from dataclasses import replace

import pytest

from cgroups import evict, memory_group
from dense_cases import GEMMA3
from memory_cases import AS_BENCH, SMALL, fill, planned_total
from model_writer import LLAMA_1B, write_model
from sizes import GIB, MIB

DOES_NOT_FIT = 3
SIZE = r"\d[\d.,]* [KMGT]iB"


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "small.gguf", SMALL)


@pytest.fixture(scope="module")
def llama_1b(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "1b.gguf", LLAMA_1B, sparse=True)


@pytest.fixture(params=["small_model", pytest.param("llama_1b", marks=pytest.mark.full)])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.measures_memory
@pytest.mark.parametrize("context", [512, 4096])
def test_the_plan_is_a_close_bound_on_the_reported_peak(context, model, snug, record_property):
    total = planned_total(snug, model, context)
    peak = snug.json(*fill(model, context))["peak_bytes"]
    record_property("total and peak", f"{total / MIB:.1f} {peak / MIB:.1f}")
    assert peak <= total <= 1.05 * peak + 32 * MIB


@pytest.mark.measures_memory
@pytest.mark.parametrize("context", [512, 4096])
def test_the_plan_is_a_close_bound_on_the_kernels_count(context, model, snug, record_property):
    total = planned_total(snug, model, context)
    with memory_group() as group:
        evict(model)
        reported = snug.json(*fill(model, context), under=group.launcher)["peak_bytes"]
        peak = group.peak()
    record_property("total and peak", f"{total / MIB:.1f} {peak / MIB:.1f}")
    assert peak <= total
    # The program and its libraries were in the page cache already, so only snug's own figure has them.
    assert abs(reported - peak) <= 0.02 * peak + 32 * MIB


@pytest.mark.measures_memory
def test_sliding_windows_take_a_fraction_of_the_cache_in_the_plan_and_at_the_peak(tmp_path, snug, record_property):
    context, layers = 8192, 6
    shape = replace(GEMMA3, weight_type="Q8_0", layers=layers, width=256, heads=8, kv_heads=8)
    model = write_model(tmp_path / "gemma3.gguf", shape)
    (cpu,) = snug.json("plan", model, "--ctx", context, *AS_BENCH)["devices"]
    peak = snug.json(*fill(model, context))["peak_bytes"]
    record_property("total and peak", f"{cpu['total'] / MIB:.1f} {peak / MIB:.1f}")
    full_cache = context * layers * 2 * shape.kv_heads * shape.head_size * 2
    assert full_cache / 6 < cpu["kv"] < full_cache / 2.9
    assert peak <= cpu["total"] <= 1.05 * peak + 32 * MIB


@pytest.mark.measures_memory
def test_under_any_cap_it_runs_or_refuses_and_is_never_killed(small_model, snug):
    """Bisects to the tightest cap that snug accepts, which is where a kill would come."""
    context = 1024
    total = planned_total(snug, small_model, context)

    def runs_under(cap):
        with memory_group() as group:
            group.limit(cap)
            evict(small_model)
            done = snug(*fill(small_model, context), under=group.launcher, status=None)
            assert group.kills() == 0, f"killed under {cap / MIB:.0f} MiB"
        if done.returncode != 0:
            assert done.returncode == DOES_NOT_FIT, done.stderr
            assert len(re.findall(SIZE, done.stderr)) >= 2 and "cgroup" in done.stderr, done.stderr
        return done.returncode == 0

    refused, accepted = 32 * MIB, total + 128 * MIB
    assert not runs_under(refused)
    assert runs_under(accepted)
    while accepted - refused > MIB:
        middle = (refused + accepted) // 2
        refused, accepted = (refused, middle) if runs_under(middle) else (middle, accepted)


@pytest.mark.measures_memory
def test_under_a_cap_the_default_context_shrinks_and_the_weights_give_way(small_model, snug):
    with memory_group() as group:
        group.limit(planned_total(snug, small_model, SMALL.context) - 84 * MIB)
        plan = snug.json("plan", small_model, *AS_BENCH, under=group.launcher)
        assert 512 <= plan["context"] < SMALL.context
        cpu, disk = plan["devices"]
        assert disk["weights"] > disk["start"]["weights"] and cpu["weights"] < cpu["start"]["weights"]
        evict(small_model)
        snug(*fill(small_model, plan["context"] - 256), under=group.launcher)
        assert group.kills() == 0


@pytest.mark.measures_memory
def test_a_containers_page_cache_counts_as_room(small_model, snug, tmp_path):
    cap = planned_total(snug, small_model, 512) + 128 * MIB
    with (ballast := tmp_path / "ballast").open("wb") as file:
        file.truncate(cap)
    with memory_group() as group:
        group.limit(cap)
        after_reading = [*group.launcher, "sh", "-c", 'cat "$0" >/dev/null && exec "$@"', ballast]
        evict(small_model)
        snug(*fill(small_model, 512), under=after_reading)
        assert group.kills() == 0


def test_the_memory_flag_is_a_limit_and_is_named(small_model, snug):
    done = snug("run", small_model, "hello", "--memory", "32MiB", status=DOES_NOT_FIT)
    assert done.stdout == ""
    assert "--memory" in done.stderr and len(re.findall(SIZE, done.stderr)) >= 2


def test_a_suggested_context_fits(llama_1b, snug, tmp_path):
    machine = tmp_path / "machine.json"
    host = {"memory": "2GiB", "available": "1.5GiB", "bandwidth": "20GB/s"}
    machine.write_text(json.dumps({"host": host, "disk": {"bandwidth": "1GB/s"}, "gpus": []}))
    command = "plan", llama_1b, "--machine", machine, "--ctx"
    refusal = snug.json(*command, LLAMA_1B.context, status=DOES_NOT_FIT)
    context = int(re.search(r"--ctx (\d+)", " ".join(refusal["suggestions"]))[1])
    plan = snug.json(*command, context)
    cpu = plan["devices"][0]
    assert plan["context"] == context
    assert 0.6 * cpu["budget"] < cpu["total"] <= cpu["budget"] <= 1.5 * GIB
