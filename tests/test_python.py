"""The Python package, on the build's library. tests/test_python_installed.py has it installed, and beside its peers."""

import copy
import gc
import importlib
import json
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import scripted
from adapter_cases import write_adapter
from cgroups import memory_group
from conftest import BUILD, ROOT, Snug
from mock_hub import MockHub
from model_writer import Model, write_model
from parrot import write_parrot
from processes import children, is_running
from pulling import NAME, Store
from reciter import write_reciter
from serving import add_model, wait_until
from sizes import MIB

pytestmark = [pytest.mark.loads_library, pytest.mark.filterwarnings("error")]
GREEDY = {"temperature": 0}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def site(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "python" / "snug", folder / "snug")
    (folder / "snug" / "native").mkdir()
    (folder / "snug" / "native" / "lib").symlink_to(BUILD)
    return folder


@pytest.fixture(scope="module")
def package(site, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        env = Snug(tmp_path_factory.mktemp("home")).env
        for name in os.environ.keys() - env.keys():
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, value)
        yield importlib.import_module("snug")


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return write_parrot(tmp_path_factory.mktemp("models") / "parrot.gguf")


@pytest.fixture(scope="module")
def noisy(package, tiny_model):
    with package.Llama(tiny_model, n_ctx=256, n_batch=8, verbose=False) as llm:
        yield llm


@pytest.fixture
def script(site, snug):
    """Starts a program in an interpreter of its own, with `snug` imported and MODEL set."""

    def start(model, source, under=()):
        source = f"import snug\nMODEL = {str(model)!r}\n{textwrap.dedent(source)}"
        command = [*under, "env", "--default-signal=INT", sys.executable, "-u", "-c", source]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            command, env=snug.environment({"PYTHONPATH": site}), text=True, process_group=0, **pipes
        )

    return start


def output_of(process) -> str:
    out, err = process.communicate(timeout=300)
    assert (process.returncode, err) == (0, "")
    return out


def processes_of(start):
    """Gives the model that `start` makes, its host and its worker."""
    before = children(os.getpid())
    llm = start()
    (host,) = children(os.getpid()) - before
    (worker,) = children(host)
    return llm, host, worker


def text_of(reply) -> str:
    return reply["choices"][0]["text"]


def test_a_completion_is_the_programs_answer_and_a_stream_the_same(noisy, tiny_model, snug):
    prompt = "A prompt that is longer than its batch"
    expected = snug.json("run", tiny_model, prompt, "--raw", "--temp", 0, "--repeat-penalty", 1, "-n", 16)
    reply = noisy(prompt, **GREEDY)
    assert reply["choices"] == [{"index": 0, "text": expected["text"], "logprobs": None, "finish_reason": "length"}]
    count = expected["prompt_tokens"]
    assert reply["usage"] == {"prompt_tokens": count, "completion_tokens": 16, "total_tokens": count + 16}
    assert reply["model"] == str(tiny_model)

    pieces = list(noisy(prompt, stream=True, **GREEDY))
    assert "".join(map(text_of, pieces)) == expected["text"] and all(map(text_of, pieces[:-1]))
    assert [piece["choices"][0]["finish_reason"] for piece in pieces[-2:]] == [None, "length"]
    assert text_of(noisy(np.array(noisy.tokenize(prompt.encode())), **GREEDY)) == expected["text"]
    assert text_of(noisy(prompt, echo=True, temperature=-1)) == prompt + expected["text"]


def test_stop_grammar_bias_and_logprobs(package, noisy, tmp_path):
    (tmp_path / "grammar").write_bytes('\ufeffroot ::= "zwölf, " [0-9]\r\n'.encode())
    grammar = package.LlamaGrammar.from_file(tmp_path / "grammar")
    assert text_of(noisy("a", grammar=grammar))[:-1] == "zwölf, "
    for stop in (", ", ["never", ", "]):
        assert "".join(map(text_of, noisy("a", grammar=grammar, stop=stop, stream=True))) == "zwölf"
    assert text_of(noisy("", grammar=package.LlamaGrammar.from_json_schema('{"const": 7}'))).strip() == "7"

    (q,) = noisy.tokenize(b"q", add_bos=False)
    logprobs = noisy("abc", max_tokens=2, logprobs=3, logit_bias={q: 100, 5: -math.inf})["choices"][0]["logprobs"]
    assert (logprobs["tokens"], logprobs["text_offset"]) == ([" q", " q"], [3, 5])
    assert logprobs.keys() == {"tokens", "text_offset", "token_logprobs", "top_logprobs"}


def test_seeds(noisy):
    def answers(**arguments):
        return [text_of(noisy("a", temperature=5, **arguments)) for _ in range(2)]

    assert len(set(answers(seed=3))) == 1
    noisy.set_seed(4)
    first = answers()
    noisy.set_seed(4)
    assert answers() == first and first[0] != first[1]
    noisy.set_seed(-1)
    assert answers() != first


def test_tokens_and_facts(noisy):
    data = b"h\xc3\xa9\xff\0 </s>"
    assert noisy.detokenize(noisy.tokenize(data)) == data
    tokens = noisy.tokenize("a</s>", special=True)
    assert (tokens[0], tokens[-1]) == (noisy.token_bos(), noisy.token_eos())
    assert noisy.detokenize(tokens[-1:], special=True) == b"</s>" and noisy.detokenize([]) == b""
    assert (noisy.n_ctx(), noisy.n_embd(), noisy.n_vocab()) == (256, Model().width, Model().vocabulary)
    assert noisy.metadata["llama.block_count"] == "2" and "messages" in noisy.metadata["tokenizer.chat_template"]


def test_embeddings(package, noisy):
    texts = [f"text {n}" for n in range(70)]
    reply = noisy.create_embedding(texts)
    assert reply["usage"]["total_tokens"] == sum(len(noisy.tokenize(text)) for text in texts)
    vector = noisy.embed(texts[69])
    assert reply["data"][69] == {"object": "embedding", "index": 69, "embedding": vector}
    assert noisy.embed(texts[69], normalize=True) == pytest.approx(vector / np.linalg.norm(vector), abs=1e-6)
    assert np.linalg.norm(vector) > 2 and noisy.embed([]) == []
    with pytest.warns(package.SnugWarning, match="dropped"):
        assert noisy.embed("\1" * 999, return_count=True)[1] == 256
    with pytest.raises(package.TooLong):
        noisy.embed("\1" * 999, truncate=False)


def test_a_chat_with_tools_and_formats(package, tmp_path):
    with package.Llama(scripted.write_scripted(tmp_path / "m.gguf"), verbose=False) as llm:
        message = llm.create_chat_completion(HELLO)["choices"][0]["message"]
        assert message == {"role": "assistant", "content": scripted.GREETING}
        deltas = [piece["choices"][0]["delta"] for piece in llm.create_chat_completion(HELLO, stream=True)]
        assert (deltas[0], deltas[-1]) == ({"role": "assistant"}, {})
        assert "".join(delta["content"] for delta in deltas[1:-1]) == scripted.GREETING

        choice = llm.create_chat_completion(HELLO, tools=[scripted.WEATHER])["choices"][0]
        (call,) = choice["message"]["tool_calls"]
        assert (choice["finish_reason"], json.loads(call["function"]["arguments"])) == (
            "tool_calls",
            scripted.ARGUMENTS,
        )
        result = {"role": "tool", "tool_call_id": call["id"], "content": "sun"}
        reply = llm.create_chat_completion_openai_v1([*HELLO, choice["message"], result], tools=[scripted.WEATHER])
        assert reply.choices[0].message.content == scripted.AFTER_RESULT

        shape = {"type": "json_object", "schema": {"enum": ["yes"]}}
        message = llm.create_chat_completion(HELLO, response_format=shape)["choices"][0]["message"]
        assert json.loads(message["content"]) == "yes"


def test_a_named_tool_works_on_a_model_without_a_format_for_calls(package, noisy):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"const": {"a": 1}}}}]
    named = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "f"}}}
    choice = noisy.create_chat_completion(HELLO, **named)["choices"][0]
    function = choice["message"]["tool_calls"][0]["function"]
    assert (choice["finish_reason"], function["name"], json.loads(function["arguments"])) == (
        "tool_calls",
        "f",
        {"a": 1},
    )
    deltas = [piece["choices"][0]["delta"] for piece in noisy.create_chat_completion(HELLO, stream=True, **named)]
    parts = [delta["tool_calls"][0]["function"] for delta in deltas[:-1]]
    assert parts[0]["name"] == "f" and json.loads("".join(part["arguments"] for part in parts)) == {"a": 1}
    with pytest.raises(package.InvalidRequest, match="does not support tools"):
        noisy.create_chat_completion(HELLO, tools=tools)


PROMPTS = {
    "chatml": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
    "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n",
    "gemma": "<start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
    "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n",
    "llama-2": "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]A</s><s>[INST] V [/INST]",
    "llama-3": "".join(
        f"<|start_header_id|>{role}<|end_header_id|>\n\n{text}"
        for role, text in [("system", "S<|eot_id|>"), ("user", "U<|eot_id|>"), ("assistant", "A<|eot_id|>")]
        + [("user", "V<|eot_id|>"), ("assistant", "")]
    ),
    "mistral-instruct": "[INST] S\n\nU [/INST]A</s>[INST] V [/INST]",
    "zephyr": "<|system|>\nS</s>\n<|user|>\nU</s>\n<|assistant|>\nA</s>\n<|user|>\nV</s>\n<|assistant|>\n",
}


@pytest.mark.parametrize("name", PROMPTS)
def test_a_chat_format_gives_its_prompt(name, package, tiny_model):
    turns = [("system", "S"), ("user", "U"), ("assistant", "A"), ("user", "V")]
    messages = [{"role": role, "content": text} for role, text in turns]
    with package.Llama(tiny_model, n_ctx=512, n_gpu_layers=2**31 - 1, chat_format=name, verbose=False) as llm:
        chat = llm.create_chat_completion(messages, max_tokens=1, logprobs=True, **GREEDY)
        raw = llm(PROMPTS[name], max_tokens=1, logprobs=0, **GREEDY)
    assert chat["usage"] == raw["usage"]
    assert chat["choices"][0]["logprobs"]["content"][0]["logprob"] == raw["choices"][0]["logprobs"]["token_logprobs"][0]


def test_past_the_context_is_an_error_with_both_numbers_unless_turns_may_go(package, noisy, monkeypatch):
    with pytest.raises(ValueError, match=r"Requested tokens \(300\) exceed context window of 256") as caught:
        noisy([5] * 300)
    assert vars(pickle.loads(pickle.dumps(caught.value))) == vars(caught.value)
    with pytest.warns(package.SnugWarning, match="context"):
        reply = noisy([5] * 250, max_tokens=None, logit_bias={noisy.token_eos(): -100})
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == ("length", 256)

    talk = [*HELLO, {"role": "assistant", "content": "\1" * 100}] * 5 + HELLO
    with pytest.raises(package.TooLong):
        next(noisy.create_chat_completion(talk, stream=True))
    monkeypatch.setattr(noisy, "truncate", True)
    with pytest.warns(package.SnugWarning, match="the oldest turns") as warned:
        assert noisy.create_chat_completion(talk, max_tokens=4)["usage"]["total_tokens"] <= 256
    assert warned[0].filename == __file__


def test_what_snug_cannot_do_is_named(package, noisy, tiny_model, tmp_path):
    (tmp_path / "page.gguf").write_text("<html>" * 99)
    for attempt, error, words in [
        (lambda: package.Llama(tmp_path / "absent.gguf"), ValueError, "absent.gguf"),
        (lambda: package.Llama("mistyped"), package.ModelNotFound, "mistyped is no file"),
        (lambda: package.Llama(tmp_path / "page.gguf"), package.SnugError, "an HTML page"),
        (lambda: package.Llama(tiny_model, rope_freq_scale=0.5), ValueError, "rope_freq_scale"),
        (lambda: package.Llama(tiny_model, type_k=8), ValueError, "must be the same"),
        (lambda: package.Llama(tiny_model, memory="lots"), ValueError, "memory: "),
        (lambda: package.Llama(tiny_model, n_cxt=9), package.SnugWarning, "n_cxt"),
        (lambda: noisy("a", logits_processor=[print]), ValueError, "logits_processor"),
        (lambda: noisy("a", mirostat_mode=2), package.SnugWarning, "mirostat"),
        (lambda: noisy("a", grammar=package.LlamaGrammar.from_string("root ::= x")), ValueError, "x"),
        (lambda: noisy("a", top_p=object()), TypeError, "object"),
        (lambda: noisy(["a", "b"]), ValueError, "one text"),
        (lambda: noisy.create_chat_completion([{"role": "cat"}]), ValueError, r"messages\[0\].role"),
    ]:
        with pytest.raises(error, match=words):
            attempt()


def test_the_deepest_template_and_schema_are_errors_and_no_crash(package, tmp_path):
    template = "{% macro m(n) %}{% for i in [m(n + 1) | trim] %}{{ i }}{% endfor %}{% endmacro %}{{ m(0) }}"
    path = write_model(tmp_path / "m.gguf", Model(settings={"tokenizer.chat_template": template}))
    links = {f"d{n}": {"type": "array", "items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(3000)}
    schema = package.LlamaGrammar.from_json_schema(json.dumps({"$ref": "#/$defs/d0", "$defs": links}))
    with package.Llama(path, verbose=False) as llm:
        with pytest.raises(package.InvalidRequest, match="chat template"):
            llm.create_chat_completion(HELLO)
        with pytest.raises(package.InvalidRequest, match="schema"):
            llm("a", grammar=schema)


def test_a_name_in_the_store_an_adapter_and_a_copy(package, noisy, tiny_model, snug, tmp_path):
    add_model(snug, "tiny", tiny_model)
    arguments = {"models": snug.home / ".ollama" / "models", "lora_path": write_adapter(tmp_path / "a:b,c.gguf")}
    with package.Llama("tiny", **arguments, lora_scale=2, type_k=8, type_v=8, verbose=False) as adapted:
        assert adapted.plan["kv_type"] == "q8_0"
        flags = "--lora-scaled", f"{arguments['lora_path']}:2", "--kv-type", "q8_0", "--repeat-penalty", 1
        expected = snug.json("run", "tiny", "a", "--raw", "--temp", 0, "-n", 16, *flags)["text"]
        with copy.deepcopy(adapted) as twin:
            assert text_of(twin("a", **GREEDY)) == expected != text_of(noisy("a", **GREEDY))


def test_a_model_on_the_hub_is_planned_before_it_is_fetched(script, snug, tiny_model, tmp_path, request):
    hub = MockHub()
    request.addfinalizer(hub.close)
    hub.files = {"tiny-F32.gguf": tiny_model.read_bytes()}
    store = Store(snug, tmp_path / "store", hub)
    plans = "print(snug.plan(MODEL, n_ctx=99)['context'], snug.plan(MODEL, memory='1M')['fits'])"
    assert output_of(script(NAME, plans)) == "99 False\n" and not store.folder.exists()
    out, _ = script(NAME, "print(snug.Llama(MODEL).n_vocab())").communicate(timeout=300)
    assert out == "333\n" and store.manifest()


def test_lack_of_memory_is_an_exception_with_the_figures(package, tmp_path):
    large = write_model(tmp_path / "large.gguf", Model(layers=32, kv_heads=4, context=1 << 20), sparse=True)
    with pytest.raises(MemoryError) as caught:
        package.Llama(large, n_ctx=1 << 20, memory="200M", verbose=False)
    refusal = caught.value
    assert isinstance(refusal, package.DoesNotFit) and refusal.suggestions[0] in str(refusal)
    assert refusal.needed > 32 << 30 and 100 * MIB < refusal.available < 200 * MIB
    assert package.plan(large, n_ctx=1 << 20, memory="200M")["needed"] == pytest.approx(refusal.needed, rel=0.01)
    assert package.plan(large, n_ctx=512, memory="200M")["fits"]


@pytest.mark.measures_memory
def test_the_interpreter_outlives_the_kernels_kill(script, tmp_path):
    model = write_reciter(tmp_path / "m.gguf", layers=6, width=1024, ffn=4096)
    source = """
        import contextlib, os, pathlib, signal
        llm = snug.Llama(MODEL, n_ctx=512, verbose=False)
        answer = llm("1", temperature=0)["choices"]
        others = {int(pid) for pid in pathlib.Path(input()).read_text().split()} - {os.getpid()}
        # Stopped, the model cannot make room in time.
        for pid in others:
            os.kill(pid, signal.SIGSTOP)
        ballast = b"x" * (270 << 20)
        for pid in others:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        try:
            llm("1" * 400, temperature=0)
        except MemoryError as error:
            print("refused:", "MiB" in str(error))
        del ballast
        print(llm("1", temperature=0)["choices"] == answer)
    """
    with memory_group() as group:
        group.limit(300 * MIB)
        process = script(model, source, under=group.launcher)
        out, err = process.communicate(f"{group.folder / 'cgroup.procs'}\n", timeout=600)
        assert (process.returncode, out) == (0, "refused: True\nTrue\n"), err
        assert group.kills() > 0


def test_the_answer_goes_on_after_its_workers_death_and_the_model_after_its_hosts(package, parrot, monkeypatch):
    monkeypatch.chdir(parrot.parent)
    llm, host, worker = processes_of(lambda: package.Llama(parrot.name, verbose=False))
    monkeypatch.chdir("/")
    os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(llm, "a", **GREEDY)
        os.kill(worker, signal.SIGKILL)
        assert text_of(answer.result()) == "polly " * 16

    pieces = llm("a", max_tokens=None, stream=True, **GREEDY)
    next(pieces)
    os.kill(host, signal.SIGKILL)
    with pytest.raises(package.SnugError, match="was killed"):
        list(pieces)
    assert text_of(llm("a", **GREEDY)) == "polly " * 16


def test_threads_get_their_own_answers(noisy):
    def answer(number):
        return "".join(map(text_of, noisy(f"{number}", stream=True, **GREEDY)))

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(answer, range(24))) == list(map(answer, range(24)))


def test_a_dropped_stream_stops_and_a_dropped_model_gives_its_processes_back(package, parrot):
    # One at a time, so a stream that went on would hold up the next call for its whole context.
    llm, host, worker = processes_of(lambda: package.Llama(parrot, parallel=1, verbose=False))
    for _ in llm("a", max_tokens=None, stream=True, **GREEDY):
        break
    wait_until(lambda: len(list(Path(f"/proc/{host}/task").iterdir())) == 2, "the call's thread to end", seconds=20)
    pieces = llm("a", stream=True, **GREEDY)
    del llm
    gc.collect()
    assert "".join(map(text_of, pieces)) == "polly " * 16
    assert not is_running(host) and not is_running(worker)


def test_closing_ends_the_calls_under_way(package, parrot):
    llm, host, worker = processes_of(lambda: package.Llama(parrot, verbose=False))
    pieces = llm("a", max_tokens=None, stream=True, **GREEDY)
    next(pieces)
    llm.close()
    assert not is_running(host) and not is_running(worker)
    with pytest.raises(package.Cancelled):
        list(pieces)
    llm.close()
    with pytest.raises(ValueError, match="closed"):
        llm("a")


def test_ctrl_c_ends_the_call_and_leaves_the_model(script, parrot):
    source = """
        import threading
        llm = snug.Llama(MODEL, parallel=1, verbose=False)
        try:
            threading.Timer(0.2, print, ["answering"]).start()
            llm("a", max_tokens=None, temperature=0)
        except KeyboardInterrupt:
            print(llm("a", max_tokens=1, temperature=0)["choices"][0]["text"])
    """
    process = script(parrot, source)
    assert process.stdout.readline() == "answering\n"
    os.killpg(process.pid, signal.SIGINT)
    assert output_of(process) == "polly \n"


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_the_interpreter_exits_in_mid_answer_and_leaves_no_process(ending, script, parrot):
    source = f"""
        import atexit, os, threading
        atexit.register(lambda: llm("still usable"))
        llm = snug.Llama(MODEL, verbose=False)
        endless = dict(max_tokens=None, temperature=0)
        threading.Thread(target=llm, args=["a"], kwargs=endless, daemon=True).start()
        pieces = llm("b", stream=True, **endless)
        print(next(pieces)["object"])
        input()
        {ending}
    """
    process = script(parrot, source)
    assert process.stdout.readline() == "text_completion\n"
    (host,) = children(process.pid)
    (worker,) = children(host)
    process.stdin.write("\n")
    assert output_of(process) == ""
    wait_until(lambda: not is_running(host) and not is_running(worker), "the model's processes to end")


def test_a_forked_child_loads_its_own_and_leaves_the_parents_alone(script, parrot):
    source = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        llm = snug.Llama(MODEL, verbose=False)
        pieces = llm("a", max_tokens=3, temperature=0, stream=True)
        next(pieces)
        if os.fork() == 0:
            try:
                next(pieces)
            except ValueError as error:
                print("fork" in str(error), llm("a", max_tokens=1, temperature=0)["choices"][0]["text"])
            llm.close()
            sys.exit()
        print(os.wait()[1], len(list(pieces)), llm("a", max_tokens=1, temperature=0)["choices"][0]["text"])
    """
    assert output_of(script(parrot, source)) == "True polly \n0 3 polly \n"


def test_it_stands_in_for_llama_cpp_only_when_asked(script, parrot):
    source = """
        import importlib.util, sys
        assert importlib.util.find_spec("llama_cpp") is None
        snug.stand_in_for_llama_cpp()
        snug.stand_in_for_llama_cpp()
        from llama_cpp import CreateCompletionResponse, Llama
        from llama_cpp.llama_grammar import LlamaGrammar
        print(Llama is snug.Llama, LlamaGrammar is snug.LlamaGrammar, importlib.util.find_spec("llama_cpp").name)
        sys.modules["llama_cpp"] = sys
        try:
            snug.stand_in_for_llama_cpp()
        except ImportError as error:
            print("imported already" in str(error))
    """
    assert output_of(script(parrot, source)) == "True True llama_cpp\nTrue\n"
