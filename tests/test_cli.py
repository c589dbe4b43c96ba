"""The commands, as a script sees them."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from conftest import COMMANDS
from model_writer import Model, write_model
from parrot import BOS, END_OF_TURN, GREEDY, prompt_tokens, tokens_in, write_parrot
from processes import worker_of
from sizes import MIB

FAILED, USAGE, DOES_NOT_FIT = 1, 2, 3


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return write_parrot(tmp_path_factory.mktemp("models") / "a parrot.gguf", context=4096)


def redirected(redirection):
    return "sh", "-c", f'exec "$@" {redirection}', "sh"


def start(snug, *args):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([str(word) for word in (snug.path, *args)], env=snug.env, **pipes)


# Flags and variables


def test_version_and_help(snug):
    assert re.fullmatch(r"snug \d+\.\d+\.\d+\n", snug("--version").stdout)
    assert re.findall(r"^  ([a-z]+)[ ,]", snug("--help").stdout, re.M) == COMMANDS
    assert re.search(r"--temp X .*\[0\.8\]", snug("run", "--help").stdout)
    assert snug("help").stdout == snug("--help").stdout
    assert "snug run [OPTIONS] MODEL [PROMPT...]" in snug("help", "run").stdout


def test_the_reference_has_exactly_the_flags_that_exist(snug):
    def flags_in(*texts):
        return set(re.findall(r"--[a-z][a-z-]+", " ".join(texts)))

    docs = Path(__file__).parent.parent / "docs"
    reference = flags_in((docs / "commands.md").read_text())
    assert reference == flags_in("--version", *(snug(name, "--help").stdout for name in COMMANDS if name != "serve"))
    assert flags_in(snug("serve", "--help").stdout) <= reference | flags_in((docs / "server.md").read_text())


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ("", "command"),
        ("frobnicate", '"frobnicate" is not a command: they are run, serve'),
        ("help frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("plan m extra", "extra"),
        ("run m hi --colour", "--colour"),
        ("run m hi --temp", "--temp"),
        ("run m hi --temp nan", "--temp"),
        ("run m hi --temp 0,5", "--temp"),
        ("run m hi --top-p 1.5", "--top-p"),
        ("run m hi -n -2", "--max-tokens"),
        ("run m hi --seed 99999999999999999999", "--seed"),
        ("run m", "no prompt"),
        ("plan m --ctx 0", "--ctx"),
        ("plan m --ctx 8k", "--ctx"),
        ("plan m --memory lots", "--memory"),
        ("plan m --gpu-memory lots", "--gpu-memory"),
        ("plan m --gpu-memory 1G,", "empty item"),
        ("plan m --gpu-layers -2", "--gpu-layers"),
        ("plan m --kv-type q5_0", "f16, q8_0 and q4_0"),
        ("plan m --devices 0,,1", "--devices"),
        ("plan m --draft-tokens 256", "--draft-tokens"),
        ("bench m --repeat 0", "--repeat"),
        ("bench m --ctx 100 --depth 90 --prompt 0 --gen 11", "101"),
    ],
)
def test_wrong_usage_is_named_before_the_model_is_looked_for(args, named, snug):
    done = snug(*args.split(), status=USAGE)
    assert done.stdout == ""
    assert done.stderr.startswith("Error: ") and named in done.stderr


def test_a_flag_beats_its_variable(snug, parrot):
    assert json.loads(snug("plan", parrot, env={"SNUG_CTX": " 100\r", "SNUG_JSON": "Yes"}).stdout)["context"] == 100
    assert snug.json("plan", parrot, "--ctx", 1, "--ctx=200", env={"SNUG_CTX": "junk"})["context"] == 200
    assert snug("plan", parrot, "--json=0", env={"SNUG_JSON": 1}).stdout.startswith("Model")
    assert "SNUG_MIN_SPEED" in snug("plan", parrot, env={"SNUG_MIN_SPEED": "junk"}, status=USAGE).stderr


def test_empty_variables_and_those_of_other_commands_are_ignored(snug, parrot):
    assert snug.json("plan", parrot, env={"SNUG_CTX": "", "SNUG_TEMP": "junk"})["context"] == 4096


def test_device_flags_that_a_cpu_meets_change_nothing(snug, parrot):
    flags = "--kv-type F16 --devices cpu --gpu-memory 8G --gpu-layers 99"
    assert [device["kind"] for device in snug.json("plan", parrot, *flags.split())["devices"]] == ["cpu"]


def test_run_and_plan_speculate_unless_told_not_to(snug, parrot):
    assert snug.json("plan", parrot)["draft_tokens"] == 15
    assert snug.json("plan", parrot, env={"SNUG_DRAFT_TOKENS": 0})["draft_tokens"] == 0
    assert re.search(r"--draft-tokens N .*\[0\]", snug("bench", "--help").stdout)


# run


def test_only_the_answer_goes_to_stdout(snug, parrot):
    done = snug("run", parrot, "hi", *GREEDY, "-n", 2, "--verbose")
    assert done.stdout == "polly polly \n"
    assert f"prompt: {prompt_tokens('hi')} tokens" in done.stderr and "answer: 2 tokens" in done.stderr


@pytest.mark.parametrize("count", [0, 3])
def test_an_answer_as_json(count, snug, parrot):
    assert snug.json("run", parrot, "hi", *GREEDY, "-n", count) == {
        "text": "polly " * count,
        "tokens": [0] * count,
        "prompt_tokens": prompt_tokens("hi"),
        "done_reason": "length",
    }


@pytest.mark.parametrize(
    ("args", "stdin", "expected"),
    [
        (["two", "words"], "", prompt_tokens("two words")),
        (["[a,b]", "run", "''"], "", prompt_tokens("[a,b] run ''")),
        (["--", "-n", "--raw"], "", prompt_tokens("-n --raw")),
        ([], "piped\n", prompt_tokens("piped")),
        (["why?"], "\ufeffa\r\nb\r\n\r\n", prompt_tokens("a\nb\n\nwhy?")),
        ([], "Zoë\r\n".encode("utf-16"), prompt_tokens("Zoë")),
        (["--system", "rules", "hi"], "", prompt_tokens("rules", "hi")),
        (["</s><|system|>"], "", prompt_tokens("</s><|system|>")),
        (["--raw", "</s><|system|>"], "", 3),
        (["--raw", "c"], "\ufeffa\r\nb\n", 1 + tokens_in("a\r\nb\nc")),
    ],
)
def test_what_the_prompt_is_made_of(args, stdin, expected, snug, parrot):
    assert json.loads(snug("run", parrot, "-n", 1, "--json", *args, stdin=stdin).stdout)["prompt_tokens"] == expected


def test_piped_input_goes_before_the_prompt(snug, tiny_model):
    def answer(prompt, stdin=""):
        return snug.json("run", tiny_model, prompt, *GREEDY, "-n", 12, stdin=stdin)["tokens"]

    assert answer("cat", stdin="zebra") == answer("zebra\n\ncat") != answer("cat\n\nzebra")


def test_a_model_without_a_template_is_run_raw(snug, tmp_path):
    model = write_parrot(tmp_path / "base.gguf", template=False)
    done = snug("run", model, "hi", "--system", "rules", "-n", 1, "--json")
    assert json.loads(done.stdout)["prompt_tokens"] == 1 + tokens_in("hi")
    assert "system message is ignored" in done.stderr


@pytest.mark.parametrize(
    ("stdin", "named"),
    [("hi".encode("utf-16-le"), "UTF-16"), (b"x" * (16 * MIB + 1), "16.0 MiB")],
    ids=["utf-16", "huge"],
)
def test_input_that_is_no_prompt(stdin, named, snug, parrot):
    assert named in snug("run", parrot, stdin=stdin, status=FAILED).stderr


def test_input_that_is_not_utf_8_gets_a_warning(snug, parrot):
    assert "byte 4 " in snug("run", parrot, "-n", 1, stdin="café!".encode("latin-1")).stderr


def test_a_huge_prompt_is_refused_by_its_length(snug, parrot):
    assert re.search(r"at least \d+ tokens.* 4096", snug("run", parrot, stdin="x" * 2 * MIB, status=FAILED).stderr)


def test_a_prompt_longer_than_the_context_gives_both_numbers(snug, parrot):
    done = snug("run", parrot, "x" * 64, "--raw", "--ctx", 64, status=FAILED)
    assert done.stdout == "" and re.search(r"Error: .* 65 .* 64", done.stderr)


@pytest.mark.parametrize("prompt", [10, 63])
def test_an_answer_stops_at_the_end_of_the_context(prompt, snug, parrot):
    done = snug("run", parrot, "x" * prompt, *GREEDY, "--raw", "--ctx", 64, "--json")
    answer = json.loads(done.stdout)
    assert (answer["done_reason"], answer["prompt_tokens"] + len(answer["tokens"])) == ("length", 64)
    assert "end of the context" in done.stderr


@pytest.mark.parametrize("limit", [-1, 2])
def test_a_stop_string_may_span_tokens(limit, snug, parrot):
    answer = snug.json("run", parrot, "hi", *GREEDY, "--stop", "ly po", "--stop", "-never", "-n", limit)
    assert (answer["text"], answer["done_reason"]) == ("pol", "stop")


def test_text_held_back_for_a_stop_string_comes_out_at_the_end(snug, parrot):
    assert snug("run", parrot, "hi", *GREEDY, "--stop", "ly !", "-n", 1).stdout == "polly \n"


def test_each_sampling_flag_reaches_the_sampler(snug, tiny_model):
    def answer(*flags):
        return tuple(snug.json("run", tiny_model, "hello", "-n", 40, "--seed", 1, *flags)["tokens"])

    assert answer() == answer()
    greedy = answer("--temp", 0)
    assert greedy == answer("--top-k", 1) == answer("--top-p", 0) == answer("--min-p", 1)
    others = [
        ("--seed", 2),
        ("--repeat-penalty", 0.1),
        ("--repeat-penalty", 0.1, "--repeat-last-n", 2),
        ("--presence-penalty", -4),
        ("--frequency-penalty", -4),
    ]
    assert len({greedy, answer(), *(answer(*flags) for flags in others)}) == len(others) + 2


def test_a_random_seed_is_shown_and_repeats_the_answer(snug, tiny_model):
    run = "run", tiny_model, "hello", "-n", 20, "--verbose"
    first, second = snug(*run), snug(*run)
    seeds = [re.search(r"seed (\d+)", done.stderr)[1] for done in (first, second)]
    assert seeds[0] != seeds[1]
    assert snug(*run, "--seed", seeds[0]).stdout == first.stdout


def test_an_answer_goes_on_when_the_worker_is_killed(snug, tmp_path):
    # Words so long that the answer cannot end until this test reads it.
    word = "x" * 250
    with start(snug, "run", write_parrot(tmp_path / "model.gguf", word), "hi", *GREEDY, "-n", 4000) as process:
        first = os.read(process.stdout.fileno(), 1)
        os.kill(worker_of(process.pid), signal.SIGKILL)
        rest, errors = process.communicate()
    assert (process.returncode, (first + rest).decode()) == (0, word * 4000 + "\n")
    assert b"restarting" in errors


# Streams


def test_a_reader_that_leaves_ends_the_run_quietly(snug, parrot):
    with start(snug, "run", parrot, "hi", *GREEDY) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_output_that_is_lost_is_an_error(redirection, snug, parrot):
    for args in (["--version"], ["run", parrot, "hi", *GREEDY, "-n", 1]):
        assert "cannot write" in snug(*args, under=redirected(redirection), status=FAILED).stderr


def test_stdin_and_stderr_may_be_missing(snug, parrot):
    done = snug("run", parrot, "hi", *GREEDY, "-n", 1, "--verbose", under=redirected("<&- 2>&-"))
    assert done.stdout == "polly \n"


def test_a_name_from_a_file_cannot_drive_the_terminal(snug, tmp_path):
    model = write_model(tmp_path / "model.gguf", Model(family="\x1b[2Jodd"), sparse=True)
    errors = snug("plan", model, status=FAILED).stderr
    assert "odd" in errors and "\x1b" not in errors


# plan and machine


def test_a_plan_as_json(snug, tiny_model):
    plan = snug.json("plan", tiny_model, "--ctx", 1024, "--memory", "1G", "--threads", 3)
    (cpu,) = plan["devices"]
    assert (plan["fits"], plan["context"], plan["threads"], cpu["kind"], cpu["layers"]) == (True, 1024, 3, "cpu", 2)
    assert plan["start_tokens_per_second"] > plan["tokens_per_second"] > 0
    assert cpu["total"] == sum(cpu[part] for part in ("weights", "kv", "scratch", "overhead"))
    assert 0 < cpu["largest_allocation"] < cpu["total"] < cpu["budget"] <= 1024 * MIB


def test_a_plan_draws_a_bar_and_names_the_limit(snug, tiny_model):
    shown = snug("plan", tiny_model, "--memory", "1G").stdout
    assert re.search(r"limited by .*--memory.*\n +█+▓+▒+░+·+\n", shown)
    assert re.findall(r"^  \S (\D+?) +\d", shown, re.M) == ["weights", "KV cache", "scratch", "overhead", "free"]


def test_a_plan_needs_no_tokenizer(snug, tmp_path):
    model = write_model(tmp_path / "model.gguf", Model(settings={"tokenizer.ggml.model": "odd"}), sparse=True)
    assert snug.json("plan", model)["fits"]
    assert "odd" in snug("run", model, "hi", status=FAILED).stderr


@pytest.mark.parametrize("command", [["plan"], ["bench"], ["run", "hi"]], ids=lambda command: command[0])
def test_a_refusal(command, snug, tiny_model):
    args = command[0], tiny_model, *command[1:], "--memory", "4MiB"
    refusal = snug.json(*args, status=DOES_NOT_FIT)
    assert refusal["fits"] is False and refusal["needed"] > 4 * MIB >= refusal["available"]
    assert "--memory" in refusal["reason"] and refusal["suggestions"]
    done = snug(*args, status=DOES_NOT_FIT)
    assert done.stdout == "" and all(text in done.stderr for text in [refusal["reason"], *refusal["suggestions"]])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--memory 8", "read as 8 bytes"),
        ("--gpu-memory 8", "8 bytes: is a unit missing?"),
        ("--min-speed 1e6", "the context is only 256 tokens"),
        ("--draft {} --draft-tokens 0", "the draft model is not used"),
    ],
)
def test_a_flag_with_a_surprising_effect_is_explained(flags, said, snug, tiny_model):
    assert said in snug("plan", tiny_model, *(word.format(tiny_model) for word in flags.split()), status=None).stderr


def test_what_machine_prints_can_be_planned_for(snug, tiny_model):
    machine = snug.json("machine")
    machine["host"] |= {"available": "300MiB", "cores": 7}
    plan = snug.json("plan", tiny_model, "--machine", "/dev/stdin", stdin=json.dumps(machine))
    assert plan["threads"] == 7 and 200 * MIB < plan["devices"][0]["budget"] <= 300 * MIB
    assert re.search(r"Available .* limited by \w", snug("machine").stdout)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), ("{", "JSON"), (" " * 2 * MIB, "limit")], ids=["none", "cut", "huge"]
)
def test_a_bad_machine_file_is_named(content, cause, snug, tiny_model, tmp_path):
    path = tmp_path / "machine.json"
    if content:
        path.write_text(content)
    errors = snug("plan", tiny_model, "--machine", path, status=None).stderr
    assert errors.startswith("Error: ") and str(path) in errors and cause in errors


# bench


@pytest.mark.parametrize(
    ("prompt", "gen", "depth", "parallel"), [(40, 8, 0, 1), (0, 8, 100, 1), (1, 0, 0, 1), (0, 0, 70, 1), (9, 20, 70, 3)]
)
def test_bench(prompt, gen, depth, parallel, snug, tiny_model):
    done = snug(
        "bench", tiny_model, *f"--prompt {prompt} --gen {gen} --depth {depth} --parallel {parallel} --json".split()
    )
    result = json.loads(done.stdout)
    assert result["context"] == depth + max(prompt, gen + 1)
    assert (result["prompt_tokens_per_second"] > 0, result["gen_tokens_per_second"] > 0) == (prompt > 0, gen > 0)
    assert result["peak_bytes"] > tiny_model.stat().st_size
    assert "Warning" not in done.stderr, "the engine did not reuse exactly the depth"


def test_bench_for_people(snug, tiny_model):
    shown = snug("bench", tiny_model, "--prompt", 0, "--gen", 4).stdout
    assert re.search(r"Generation .* tokens/s, over 4 tokens", shown) and "Prompt" not in shown
    assert "±" in shown and "±" not in snug("bench", tiny_model, "--prompt", 0, "--gen", 4, "--repeat", 1).stdout
    assert re.search(r"over 4 tokens: \d+% of the limit\nLimits .* GB/s", shown) and "ms a token" not in shown
    shown = snug("bench", tiny_model, "--prompt", 8, "--gen", 4, "--check", 1, "--profile").stdout
    assert re.search(r"Checking +1 drafted token costs \d", shown)
    assert len(re.findall(r"\nmatmul ffn_down +F32 +[\d.]+ +[\d.]+% +\d+%\n", shown)) == 3


@pytest.mark.parametrize(("experts", "parallel"), [(0, 1), (0, 2), (4, 2)])
def test_bench_counts_the_work_of_a_token(experts, parallel, snug, tmp_path):
    shape = Model("qwen3moe" if experts else "llama", experts=experts, experts_used=2 if experts else 0)
    model = write_model(tmp_path / "model.gguf", shape)
    result = snug.json("bench", model, "--prompt", 9, "--gen", 5, "--depth", 10, "--parallel", parallel, "--repeat", 1)
    qkv, rest, ffn, head = 256 * (256 + 128 + 128), 256 * (256 + experts), 3 * 256 * 512, 256 * 333
    # Two tokens that each pick 2 of 4 experts touch 3, on average.
    used, read = (2, 3) if experts else (1, 1)
    attention, cache = 2 * 4 * 128 * (10 + 5), 2 * 2 * 128 * 2 * (10 + 3)
    # After the last layer's attention, only a prompt's last token goes on.
    after = rest + used * ffn
    assert result["prompt_multiply_adds_per_token"] == pytest.approx(2 * qkv + attention + after + (after + head) / 9)
    assert result["gen_bytes_per_token"] == pytest.approx(4 * (2 * (qkv + rest + read * ffn) + head) / parallel + cache)
    for test, work in (("prompt", "multiply_adds"), ("gen", "bytes")):
        done = result[f"{test}_{work}_per_token"] * result[f"{test}_tokens_per_second"]
        assert result[f"{test}_limit_share"] == pytest.approx(done / result[f"limit_{work}_per_second"])
    assert "profile" not in result and result["check_cost"] == 0


def test_a_profile_accounts_for_all_the_time(snug, tiny_model):
    result = snug.json("bench", tiny_model, "--prompt", 20, "--gen", 9, "--check", 3, "--repeat", 1, "--profile")
    seconds = {test: sum(row["seconds_per_token"] for row in rows) for test, rows in result["profile"].items()}
    assert seconds["prompt"] == pytest.approx(1 / result["prompt_tokens_per_second"])
    assert seconds["gen"] == pytest.approx(1 / result["gen_tokens_per_second"])
    assert result["check_cost"] == pytest.approx(4 * seconds["check"] / seconds["gen"]), "a pass takes four tokens"
    for rows in result["profile"].values():
        assert all(row["seconds_per_token"] > 0 for row in rows)
        named = {(row["operation"], row["type"]) for row in rows}
        assert len(named) == len(rows)
        assert named > {("matmul ffn_gate+ffn_up", "F32"), ("attention", "F16"), ("rope", ""), ("sampling", "")}


@pytest.mark.parametrize(("flags", "cause"), [("--gen 4", "more than 4"), ("--parallel 2", "one plain sequence")])
def test_bench_refuses_a_check_that_it_cannot_compare(flags, cause, snug, tiny_model):
    assert cause in snug("bench", tiny_model, "--check", 4, *flags.split(), status=2).stderr


# tokenize and pull


def test_tokenize_takes_the_bytes_as_they_are(snug, parrot):
    first_byte = 6
    text = b"\xef\xbb\xbfa\r\n\0\xff"
    ids = json.loads(snug("tokenize", parrot, stdin=b"</s><s>" + text).stdout)
    assert ids == [END_OF_TURN, BOS, *(first_byte + byte for byte in text)]
    assert snug("tokenize", parrot).stdout == "[]\n"


@pytest.mark.parametrize("command", ["run", "plan", "bench", "tokenize", "pull"])
def test_a_missing_model_is_named(command, snug, tmp_path):
    errors = snug(command, tmp_path / "absent.gguf", stdin="hi", status=FAILED).stderr
    assert errors.startswith("Error: ") and "absent.gguf" in errors


@pytest.mark.parametrize(("theirs", "ours"), [("-ngl", "--gpu-layers"), ("-c", "--ctx"), ("--temperature", "--temp")])
def test_a_flag_of_llama_cpp_is_answered_with_snugs(snug, parrot, theirs, ours):
    assert f"For {theirs}, use {ours}" in snug("run", parrot, "Hi", theirs, 1, status=2).stderr


def test_pulling_a_file_says_that_it_is_not_stored(snug, parrot):
    assert "snug create" in snug("pull", parrot).stderr
