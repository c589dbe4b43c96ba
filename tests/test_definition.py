"""A stored model's template, system message, parameters and messages take effect."""

import json
import subprocess
import sys

import pytest

from conftest import ROOT
from ollama_store import CONFIG, Image, store_of
from parrot import prompt_tokens, write_parrot

GREEDY = {"temperature": 0, "repeat_penalty": 0, "num_predict": 3}


@pytest.fixture
def parrot(snug, tmp_path):
    """Stores a parrot with these layers as "polly"."""
    weights = write_parrot(tmp_path / "parrot.gguf", "ok", context=8192).read_bytes()
    return lambda **layers: Image(model=weights, **layers).write(store_of(snug), "polly")


def test_parameters_apply_and_flags_and_variables_win(snug, parrot):
    parrot(params=GREEDY | {"stop": ["koko"]})
    assert snug("run", "polly", "Hi").stdout == "o\n"
    assert snug("run", "polly", "Hi", "--stop", "x").stdout == "okokok\n"
    assert snug("run", "polly", "Hi", env={"SNUG_MAX_TOKENS": 1}).stdout == "ok\n"


def test_what_has_no_effect_is_named(snug, parrot):
    parrot(params=GREEDY | {"mirostat": 1, "use_mmap": False, "top_p": 7})
    done = snug("run", "polly", "Hi")
    assert "ignores the model's parameters mirostat, use_mmap" in done.stderr
    assert "top_p is ignored" in done.stderr
    assert done.stdout == "okokok\n"


def test_the_system_message_and_the_messages_come_first(snug, parrot):
    messages = [{"role": "user", "content": "Q"}, {"role": "Assistant", "content": "AA"}]
    parrot(params=GREEDY, system="Rules", messages=messages)
    assert snug.json("run", "polly", "Hi")["prompt_tokens"] == prompt_tokens("Rules", "Q", "AA", "Hi")
    assert snug.json("run", "polly", "Hi", "--system", "S")["prompt_tokens"] == prompt_tokens("S", "Q", "AA", "Hi")
    raw = snug("run", "polly", "Hi", "--raw", "--json")
    assert (json.loads(raw.stdout)["prompt_tokens"], raw.stderr) == (3, "")


def test_a_go_template_replaces_the_files_own_and_keeps_typed_control_tokens_as_text(snug, parrot):
    parrot(params=GREEDY, template="<|user|>{{ .Prompt }}!")
    assert snug.json("run", "polly", "</s>")["prompt_tokens"] == 2 + len("</s>!")
    parrot(params=GREEDY, template="{{ .Prompt }}", config=CONFIG | {"renderer": "built-in"})
    assert snug.json("run", "polly", "Hi")["prompt_tokens"] == prompt_tokens("Hi")
    parrot(params=GREEDY, template="\n{{ if }}")
    assert "Go template cannot be read, at line 2" in snug("run", "polly", "Hi", status=1).stderr
    snug("run", "polly", "Hi", "--raw")


def test_a_stop_string_may_spell_a_control_token(snug, parrot):
    parrot()
    flags = ("--temp", 0, "--presence-penalty", 100, "-n", 3)
    assert snug.json("run", "polly", "Hi", *flags)["tokens"] == [0, 3, 6]
    answer = snug.json("run", "polly", "Hi", *flags, "--stop", "<|system|>")
    assert (answer["tokens"], answer["done_reason"]) == ([0], "stop")


def test_num_ctx_is_a_ceiling(snug, parrot):
    parrot(params=GREEDY | {"num_ctx": 300})
    done = snug("run", "polly", "Hi", "--verbose")
    assert "context 300," in done.stderr
    assert "num_ctx" not in done.stderr
    assert [snug.json("plan", "polly", *flags)["context"] for flags in ((), ("--ctx", 500))] == [300, 500]
    parrot(params={"num_ctx": 100_000})
    assert "num_ctx of 100000 is lowered to 8192, the length" in snug("plan", "polly").stderr


def test_num_ctx_gives_way_to_memory_and_num_gpu_is_an_upper_bound(snug, tmp_path):
    weights = write_parrot(tmp_path / "long.gguf", context=1 << 24).read_bytes()
    Image(model=weights, params={"num_ctx": 1 << 24}).write(store_of(snug), "long")
    machine = ("--machine", ROOT / "tests/machines/rtx3060.json")
    assert "to suit this machine" in snug("plan", "long", *machine, "--devices", "cpu", "--memory", "256M").stderr
    for layers in (0, 99):
        Image(model=weights, params={"num_ctx": 512, "num_gpu": layers}).write(store_of(snug), "long")
        devices = snug.json("plan", "long", *machine, "--devices", 0)["devices"]
        assert sum(device["layers"] for device in devices if device["kind"] == "gpu") == min(layers, 1)


@pytest.mark.full
def test_ollama_still_gives_the_recorded_prompts(tmp_path):
    oracles = ROOT / "tests/oracles"
    subprocess.run([sys.executable, oracles / "record_ollama.py", tmp_path], check=True)
    for name in ("go_templates.json", "go_tools.json"):
        assert (tmp_path / name).read_text() == (oracles / name).read_text(), name
