"""Plans for described machines: models and hardware on which users of other runners met a crash or a crawl."""

import functools
import json
import re

import pytest

from conftest import ROOT
from model_writer import (
    CODELLAMA_34B,
    LLAMA_2_7B,
    LLAMA_8B,
    LLAMA_70B,
    LLAMA_405B,
    PHI_3_MINI,
    QWEN3_30B_A3B,
    quantised,
    write_model,
)
from sizes import GIB

USAGE, DOES_NOT_FIT = 2, 3
SIZE = r"\d[\d.,]* [KMGT]iB"
MACHINES = ROOT / "tests/machines"
MODELS = {
    "405b": LLAMA_405B,
    "70b": LLAMA_70B,
    "70b-q3": quantised(LLAMA_70B, "Q3_K_L"),
    "34b": quantised(CODELLAMA_34B, "Q4_0"),
    "8b": quantised(LLAMA_8B, "Q4_K_M"),
    "7b": quantised(LLAMA_2_7B, "Q4_K_M"),
    "phi": quantised(PHI_3_MINI, "F16"),
    "experts": quantised(QWEN3_30B_A3B, "Q4_K_M"),
}


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return functools.cache(lambda model: write_model(folder / f"{model}.gguf", MODELS[model], sparse=True))


@pytest.fixture
def command(file_of):
    return lambda model, machine, flags="": (
        "plan",
        file_of(model),
        "--machine",
        MACHINES / f"{machine}.json",
        *flags.split(),
    )


@pytest.fixture
def plan(snug, command, file_of):
    """Checks what holds for every plan."""

    def make(model, machine, flags="", **options):
        result = snug.json(*command(model, machine, flags), **options)
        devices = result["devices"]
        assert all(device["total"] <= device["budget"] for device in devices)
        for view in (devices, [device["start"] for device in devices]):
            assert sum(part["layers"] for part in view) == MODELS[model].layers
            assert sum(part["weights"] for part in view) == pytest.approx(file_of(model).stat().st_size, rel=0.02)
        return result

    return make


def of_kind(result, kind):
    return [device for device in result["devices"] if device["kind"] == kind]


def card_layers(result):
    return {card["id"]: card["layers"] for card in of_kind(result, "gpu")}


# The reported cases


@pytest.mark.parametrize(("model", "machine", "room"), [("405b", "desktop-32g", 28), ("70b", "laptop-8g", 6)])
def test_a_model_far_too_large_is_refused_with_figures(model, machine, room, snug, command, plan, file_of):
    size = file_of(model).stat().st_size
    refusal = snug.json(*command(model, machine), status=DOES_NOT_FIT)
    assert refusal["fits"] is False
    assert 0.95 * size < refusal["needed"] < 1.05 * size
    assert 0.9 * room * GIB < refusal["available"] <= room * GIB, "swap must not count"
    assert len(re.findall(SIZE, refusal["reason"])) >= 2
    assert f"{refusal['tokens_per_second']:.2g} tokens a second" in refusal["reason"]
    assert re.search(r"billion parameters.*--min-speed 0", " ".join(refusal["suggestions"]))

    paged = plan(model, machine, "--min-speed 0")
    assert of_kind(paged, "disk")[0]["start"]["weights"] > size - (room + 2) * GIB
    assert paged["start_tokens_per_second"] == pytest.approx(refusal["tokens_per_second"], rel=0.05)
    assert paged["batch_tokens"] >= 512


def test_two_cards_hold_a_model_larger_than_the_free_ram(plan):
    result = plan("70b-q3", "two-rtx3090", "--ctx 8192 --parallel 4")
    assert sum(card_layers(result).values()) == 80
    assert result["kv_tokens"] > 3 * 8192 and result["batch_tokens"] == 512
    assert all(card["largest_allocation"] < GIB for card in of_kind(result, "gpu"))
    assert of_kind(result, "cpu")[0]["total"] < 2 * GIB and not of_kind(result, "disk")


def test_two_cards_of_one_make_count_as_equal_although_they_measure_apart(snug, file_of, tmp_path):
    machine = tmp_path / "machine.json"
    machine.write_text((MACHINES / "two-rtx3090.json").read_text().replace("936GB", "931GB", 1))
    result = snug.json("plan", file_of("70b"), "--machine", machine, "--ctx", 21000)
    assert sum(card_layers(result).values()) == 80


@pytest.mark.parametrize(
    ("model", "machine", "context", "free", "layers"),
    [
        ("7b", "rtx2060", 4096, 5.7, 28),
        ("34b", "vulkan-16g", 4096, 15.2, 37),
        ("phi", "arc-a750", 4096, 7.9, 27),
        ("8b", "rtx3060", 8192, 11, 32),
    ],
)
def test_a_card_is_filled(model, machine, context, free, layers, plan):
    result = plan(model, machine, f"--ctx {context}")
    (card,) = of_kind(result, "gpu")
    assert card["start"]["layers"] >= card["layers"] >= layers
    assert card["total"] < free * GIB and card["largest_allocation"] <= 4 * GIB
    assert result["batch_tokens"] == 512


def test_unequal_cards_are_each_filled_by_what_they_have_free(plan):
    cards = of_kind(plan("34b", "uneven-gpus", "--ctx 4096"), "gpu")
    for card, free in zip(cards, (14.7, 3), strict=True):
        assert (free - 0.7) * GIB < card["total"] < free * GIB


@pytest.mark.parametrize(("model", "flags", "cards"), [("70b", "--ctx 4096", 0), ("34b", "--ctx 32768 --devices 0", 1)])
def test_an_integrated_gpu_and_the_host_are_one_pool(model, flags, cards, plan):
    result = plan(model, "shared-igpu", flags)
    assert len(of_kind(result, "gpu")) == cards
    in_memory = of_kind(result, "cpu") + of_kind(result, "gpu")
    assert sum(device["total"] for device in in_memory) > 24 * GIB
    assert sum(device["budget"] for device in in_memory) < 26 * GIB


# Choices


def test_experts_stay_on_the_host_before_attention_does(plan):
    cpu, card = plan("experts", "rtx3060")["devices"]
    assert card["layers"] == 48 and cpu["kv"] == 0
    assert 10 < card["expert_layers"] < card["start"]["expert_layers"] < 48


def test_a_long_default_context_starts_on_the_card_and_moves_to_the_host(plan):
    result = plan("8b", "rtx3060")
    (card,) = of_kind(result, "gpu")
    assert result["context"] == 131072 and card["layers"] < card["start"]["layers"] == 32
    assert result["start_tokens_per_second"] == plan("8b", "rtx3060", "--ctx 512")["start_tokens_per_second"]


def test_each_alternative_gives_what_it_promises(plan):
    result = plan("7b", "rtx2060", "--ctx 4096")
    assert [other["flags"] for other in result["alternatives"]] == ["--ctx 2048", "--ctx 4096 --kv-type q8_0"]
    for other in result["alternatives"]:
        taken = plan("7b", "rtx2060", other["flags"])
        assert taken["tokens_per_second"] == other["tokens_per_second"] > result["tokens_per_second"]
        assert card_layers(taken) == {"GPU0": other["gpu_layers"]}


def test_a_plan_shows_its_start_and_the_next_best_choices(snug, command):
    shown = snug(*command("7b", "rtx2060", "--ctx 4096 --memory 900M")).stdout
    assert re.search(r"GPU0 \(RTX 2060\): 2\d layers.*\n(  .*\n)+  At the start: 32 layers", shown)
    assert re.search(rf"disk: {SIZE} of weights\n  At the start: none", shown)
    assert re.search(r"--kv-type q8_0 +[\d.]+ tokens/s, 32 layers on GPUs", shown)


# Flags


@pytest.mark.parametrize(
    ("devices", "used"),
    [
        ("1", {"GPU1"}),
        ("gpu1", {"GPU1"}),
        (" rtx 4080\r", {"GPU0"}),
        ("CPU, RTX 3050, 0", {"GPU0", "GPU1"}),
        ("Auto", {"GPU0", "GPU1"}),
        ("cpu", set()),
        ("NONE", set()),
    ],
)
def test_devices(devices, used, plan):
    assert set(card_layers(plan("34b", "uneven-gpus", "--ctx 4096", env={"SNUG_DEVICES": devices}))) == used


def test_a_cards_name_may_hold_a_comma(snug, file_of):
    machine = json.loads((MACHINES / "uneven-gpus.json").read_text())
    machine["gpus"][1] |= {"name": "pipe (LLVM 15, 256 bits)", "id": "Vulkan1"}
    flags = "--machine", "/dev/stdin", "--devices", machine["gpus"][1]["name"]
    assert set(card_layers(snug.json("plan", file_of("7b"), *flags, stdin=json.dumps(machine)))) == {"Vulkan1"}


@pytest.mark.parametrize(
    ("flags", "budgets"),
    [
        ("--gpu-memory 2G", {"GPU0": 2, "GPU1": 2}),
        ("--gpu-memory 8G,2GiB", {"GPU0": 8, "GPU1": 2}),
        ("--gpu-memory 8G,0", {"GPU0": 8}),
        ("--devices 1,0 --gpu-memory 2G,8G", {"GPU0": 8, "GPU1": 2}),
    ],
)
def test_gpu_memory(flags, budgets, plan):
    cards = of_kind(plan("34b", "uneven-gpus", f"--ctx 4096 {flags}"), "gpu")
    assert {card["id"]: card["budget"] / GIB for card in cards} == budgets
    assert {card["limited_by"] for card in cards} == {"--gpu-memory"}


@pytest.mark.parametrize(("most", "layers"), [(0, []), (5, [5]), (99, [32]), (-1, [32])])
def test_gpu_layers_bounds_the_start_too(most, layers, plan):
    cards = of_kind(plan("7b", "rtx2060", env={"SNUG_GPU_LAYERS": most}), "gpu")
    assert [card["start"]["layers"] for card in cards] == layers


@pytest.mark.parametrize(("kv_type", "bits"), [("F16", 16), ("Q8_0", 8.5), ("q4_0", 4.5)])
def test_kv_type(kv_type, bits, plan):
    result = plan("7b", "desktop-32g", env={"SNUG_KV_TYPE": kv_type})
    assert result["kv_type"] == kv_type.lower()
    assert result["devices"][0]["kv"] == pytest.approx(GIB * bits / 8, rel=0.02)


@pytest.mark.parametrize(
    ("machine", "flags", "message"),
    [
        ("uneven-gpus", "--devices 2", "the choices are cpu, GPU0 (RTX 4080), GPU1 (RTX 3050)"),
        ("desktop-32g", "--devices cuda0", "no GPU was found"),
        ("uneven-gpus", "--gpu-memory 1G,2G,3G", "3 sizes for 2 GPUs"),
    ],
)
def test_flags_that_do_not_match_the_machine(machine, flags, message, snug, command):
    assert message in snug(*command("7b", machine, flags), status=USAGE).stderr
