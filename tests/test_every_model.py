"""For every family and weight type, the plan bounds the peak, and paged equals resident."""

import subprocess
from dataclasses import replace

import pytest

import moe_cases
from accuracy_cases import CASES
from cgroups import evict, memory_group
from conftest import HANG_SECONDS
from memory_cases import CONTEXT, command_for, fill, planned_total
from model_writer import WEIGHT_TYPES, Model, tensors, write_model
from sizes import MIB

pytestmark = [pytest.mark.full, pytest.mark.measures_memory]

DENSE = ["gemma2", "gemma3", "granite", "olmo2", "olmo3", "phi3-rope-long", "qwen2", "qwen3", "qwen35"]
MIXTURES = ["granitemoe", "qwen2moe", "qwen3moe", "glm4moe", "gpt-oss", "qwen3next", "qwen35moe"]
MIXTURES += ["deepseek2-v3", "deepseek2-lite-expanded"]


def widened(model: Model, **sizes: object) -> Model:
    """Its weights outweigh what the plan allows for the program itself."""
    model = replace(model, layers=6, vocabulary=8000, **sizes)
    while sum(tensor.size for tensor in tensors(model)) < 80 * MIB:
        model = replace(model, layers=model.layers + 1)
    return model


def larger_model(name: str) -> Model:
    if name in WEIGHT_TYPES:
        return widened(Model(weight_type=name), width=1024, ffn=4096)
    model = replace(CASES[name], weight_type="Q8_0", width=1024, heads=12, kv_heads=12)
    if name in DENSE:
        return widened(model, ffn=2048)
    return widened(moe_cases.changed(model, expert_feed_forward_length=256), ffn=256, experts=16)


@pytest.fixture(scope="module", params=[*DENSE, *MIXTURES, *WEIGHT_TYPES])
def larger(request, tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("models") / "larger.gguf", larger_model(request.param))
    yield path
    path.unlink()


def test_the_plan_is_a_close_bound_on_the_peak(larger, snug, record_property):
    total, peak = planned_total(snug, larger, CONTEXT), snug.json(*fill(larger, CONTEXT))["peak_bytes"]
    record_property("total and peak", f"{total / MIB:.1f} {peak / MIB:.1f}")
    assert peak <= total <= 1.05 * peak + 32 * MIB


def test_from_disk_under_the_lowest_cap_the_logits_are_the_same(larger, snug):
    command = command_for(larger, [0, 1, 70, 71])
    expected = subprocess.check_output(command, timeout=HANG_SECONDS)
    with memory_group() as group:
        for cap in range(32 * MIB, larger.stat().st_size, 4 * MIB):
            group.limit(cap)
            plan = ("plan", larger, "--ctx", CONTEXT, "--min-speed", 0)
            if snug(*plan, under=group.launcher, status=None).returncode == 0:
                break
        else:
            pytest.fail("no cap below the model's size is enough")
        group.limit(cap + 2 * MIB)  # a process's own use varies a little
        evict(larger)
        assert subprocess.check_output([*group.launcher, *command], timeout=HANG_SECONDS) == expected
        assert group.kills() == 0
