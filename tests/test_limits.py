"""Past each limit of docs/limits.md comes a refusal that names it, within a cap on memory and on processor time.

Limits that another file already passes through the program are left to it.
"""

import json
import os
import re
import socket
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

import pytest

from adapter_cases import Lora, write_adapter
from api_server import user
from cgroups import memory_group
from checkpoints import LLAMA, write_checkpoint
from conftest import Snug
from hybrid_cases import QWEN35
from image_cases import GEMMA, encoded, picture, saved, write_case
from mock_hub import REPOSITORY, MockHub, Reply
from mock_registry import MockRegistry
from model_writer import Model, write_model
from ollama_store import Image
from scripted import WEATHER, write_scripted
from serving import Server, add_model, serve, wait_until
from sizes import MIB

pytestmark = pytest.mark.measures_memory

SMALL = Model(layers=1, width=64, ffn=64, heads=2, kv_heads=1, head_size=32)
ASK = "hi", "-n", 1, "--threads", 1
BYTE, TEXT, ARRAY = 0, 8, 9  # GGUF's types


def cases(table: dict[str, tuple], full: tuple[str, ...] = ()):
    """Each case is what to give, and words of the refusal."""
    params = [pytest.param(*row, id=name, marks=[pytest.mark.full] * (name in full)) for name, row in table.items()]
    return pytest.mark.parametrize(("given", "cause"), params)


@contextmanager
def capped(memory: int = 512 * MIB, seconds: int = 10) -> Iterator[list[str]]:
    """Gives a command to run the program through."""
    with memory_group() as group:
        group.limit(memory)
        yield [*group.launcher, "prlimit", f"--cpu={seconds}", "--core=0"]
        assert group.kills() == 0


@contextmanager
def capped_server(snug: Snug, *args: object, memory: int = 512 * MIB, **options) -> Iterator[Server]:
    with capped(memory, seconds=60) as launcher, serve(snug, "--threads", 1, *args, under=launcher, **options) as ready:
        yield ready


def refusal(snug: Snug, *args: object, memory: int = 512 * MIB, **options) -> str:
    with capped(memory) as launcher:
        done = snug(*args, under=launcher, status=None, **options)
    assert done.returncode in (1, 2), done.stderr
    return done.stderr


def text(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def array(key: bytes, kind: int, count: int, item: bytes = b"") -> bytes:
    return text(key) + struct.pack("<IIQ", ARRAY, kind, count) + item * count


def with_entry(path: Path, entry: bytes) -> Path:
    """Adds to a model's metadata, in a moment where the `gguf` package takes many seconds."""
    old = path.read_bytes()
    (keys,) = struct.unpack_from("<Q", old, 16)
    entry += array(b"padding", BYTE, -(len(entry) + len(array(b"padding", BYTE, 0))) % 32, b"\0")
    path.write_bytes(old[:16] + struct.pack("<Q", keys + 2) + entry + old[24:])
    return path


def changed(model: Model, settings: dict[str, object]) -> Model:
    return replace(model, settings={**model.settings, **settings})


@pytest.fixture(scope="module")
def small(tmp_path_factory) -> Path:
    return write_model(tmp_path_factory.mktemp("models") / "small.gguf", SMALL)


@pytest.fixture
def snug(snug):
    snug.drop_proxies()
    return snug


@cases(
    {
        "tensors": ((65537, 0, b""), "65537 tensors, and the limit is 65536"),
        "keys": ((0, 16385, b""), "16385 keys, and the limit is 16384"),
        "name": ((0, 1, text(b"a" * 1025)), "a name, and the limit is 1024"),
        "array": ((0, 1, array(b"a", BYTE, 2**22 + 1)), "an array, and the limit is 4194304"),
        "size": ((0, 1, text(b"a") + struct.pack("<IQ", TEXT, 64 * MIB)), "at most 64.0 MiB"),
    }
)
def test_a_header(given, cause, snug, tmp_path):
    tensors, keys, start = given
    (path := tmp_path / "model.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + start)
    os.truncate(path, 80 * MIB)
    assert cause in refusal(snug, "run", path, *ASK)


@pytest.mark.parametrize(
    ("model", "key", "limit"),
    [
        (SMALL, ".block_count", 1024),
        (SMALL, ".attention.head_count", 1024),
        (SMALL, ".attention.key_length", 576),
        (SMALL, ".embedding_length", 2**20),
        (SMALL, ".feed_forward_length", 2**20),
        (SMALL, ".context_length", 2**24),
        (replace(SMALL, experts=4, experts_used=2), ".expert_count", 1024),
        (replace(SMALL, experts=128), ".expert_used_count", 64),
        (QWEN35, ".ssm.state_size", 256),
        (QWEN35, ".ssm.conv_kernel", 8),
        (changed(SMALL, {"split.no": 0}), "split.count", 512),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_models_shape(model, key, limit, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", changed(model, {key: limit + 1}), sparse=True)
    assert re.search(rf" {limit + 1}\b.* {limit}$", refusal(snug, "run", path, *ASK))


@cases({"tokens": ((2**21 + 1, 1), "the limit is 2097152"), "a-token": ((333, 4097), "the limit is 4096")})
def test_a_vocabulary(given, cause, snug, tmp_path):
    count, size = given
    path = write_model(tmp_path / "model.gguf", changed(SMALL, {"tokenizer.ggml.tokens": None}))
    with_entry(path, array(b"tokenizer.ggml.tokens", TEXT, count, text(b"a" * size)))
    assert cause in refusal(snug, "run", path, *ASK)


@cases({"count": ((17, 1), "may have 16 adapters"), "rank": ((1, 4097), "must have 1 to 4096")})
def test_adapters(given, cause, snug, small, tmp_path):
    count, rank = given
    adapter = write_adapter(tmp_path / "lora.gguf", SMALL, Lora(("attn_q",), rank=rank))
    assert cause in refusal(snug, "run", small, *ASK, *["--lora", adapter] * count)


@pytest.mark.parametrize(
    ("flag", "limit"), [("ctx", 2**24), ("parallel", 256), ("threads", 1024), ("draft-tokens", 255)]
)
def test_a_flag(flag, limit, snug, small):
    assert f"to {limit}" in refusal(snug, "run", small, "hi", f"--{flag}", limit + 1)


def test_a_text(snug, small):
    assert "limit of 16.0 MiB" in refusal(snug, "run", small, stdin=b"a" * (16 * MIB + 1))
    assert "limit of 16.0 MiB" in refusal(snug, "perplexity", small, "/dev/zero")
    assert "limit of 4.00 MiB" in refusal(snug, "create", "new", "-f", "/dev/zero")


@cases({"gpus": ((1, 257), "more than 256 GPUs"), "hosts": ((33, 0), "the limit is 32 hosts")})
def test_described_machines(given, cause, snug, small, tmp_path):
    files, gpus = given
    device = {"memory": "8GiB", "bandwidth": "40GB/s"}
    (path := tmp_path / "machine.json").write_text(json.dumps({"host": device, "gpus": [device] * gpus}))
    assert cause in refusal(snug, "plan", small, *["--machine", path] * files)


@cases(
    {
        "patch": ((65, 260, 1, MIB), "patch_size is 65, and must be from 1 to 64"),
        "side": ((1, 132, 1, MIB), "image_size is 132, and must be from 1 to 128"),
        "one-file": ((4, 144, 1, 32 * MIB + 1), "limit of 32.0 MiB"),
        "all-files": ((4, 144, 64, 17 * MIB), "limit of 32.0 MiB"),
    }
)
def test_images(given, cause, snug, tmp_path):
    patch, side, count, size = given
    case = replace(GEMMA, patch=patch, settings={**GEMMA.settings, "vision.image_size": side})
    model, projector = write_case(tmp_path, "seeing", case)
    (image := tmp_path / "image.png").write_bytes(saved(picture(8, 8)))
    os.truncate(image, size)
    assert cause in refusal(snug, "run", model, "--mmproj", projector, *[image] * count, *ASK)


def looped(count: int, body: str) -> str:
    return f"{{% set n = namespace(a=[]) %}}{{% for i in range({count}) %}}{body}{{% endfor %}}"


@cases(
    {
        "blocks": ("{% if 1 %}" * 101, "more than 100 levels"),
        "macros": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "more than 800 levels"),
        "lists": (looped(101, "{% set n.a = [n.a] %}"), "more than 100 levels"),
        "range": (looped(100_001, ""), "more than 100000 items"),
        "steps": (looped(99_999, looped(99_999, "")), "it takes more than 200"),
        "memory": (looped(99, "{% set n.a = n.a + n.a + [i] %}"), "it needs more than 671"),
        "output": (looped(99_999, "a" * 99), "it writes more than 42"),
    },
    full=("steps",),
)
def test_a_jinja_template(given, cause, snug, tmp_path):
    path = write_model(tmp_path / "model.gguf", changed(SMALL, {"tokenizer.chat_template": given}))
    assert cause in refusal(snug, "run", path, *ASK)


@cases(
    {
        "model": (("cp", "a", "b" * 81), "80 characters"),
        "tag": (("pull", "a:" + "b" * 81), "80 characters"),
        "repository": (("pull", "hf.co/a/" + "b" * 97), "96 characters"),
    }
)
def test_a_name(given, cause, snug, small):
    add_model(snug, "a", small)
    assert cause in refusal(snug, *given, env={"HF_ENDPOINT": snug.env["SNUG_REGISTRY"]})


@cases(
    {
        "instructions": (("SYSTEM a", 10_000), "more than 10000 instructions"),
        "messages": (("MESSAGE user " + "a" * 1024, 1024), "messages would be larger than 1 MiB"),
        "licences": (("LICENSE {}", 1024), "layers, and the limit is 1024"),
        "stop-strings": (("PARAMETER stop {}", 1025), "1025 stop strings; the limit is 1024"),
    }
)
def test_a_modelfile(given, cause, snug, small, tmp_path):
    line, count = given
    (path := tmp_path / "Modelfile").write_text("\n".join([f"FROM {small}", *map(line.format, range(count))]))
    assert cause in refusal(snug, "create", "new", "-f", path)


def set_config(**settings):
    return lambda folder: (folder / "config.json").write_text(json.dumps(LLAMA | settings))


def write_shards(folder: Path) -> None:
    (folder / "model.safetensors").unlink()
    homes = {str(n): f"{n}.safetensors" for n in range(1025)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for name in homes.values():
        (folder / name).touch()


def write_tensors(folder: Path) -> None:
    header = {n: {"dtype": "F16", "shape": [1], "data_offsets": [2 * n, 2 * n + 2]} for n in range(250_001)}
    (folder / "model.safetensors").write_bytes(text(json.dumps(header).encode()) + bytes(2 * len(header)))


@cases(
    {
        "width": (set_config(hidden_size=2**18 + 1), "from 1 to 262144"),
        "vocabulary": (set_config(vocab_size=2**20 + 1), "from 1 to 1048576"),
        "end-tokens": (set_config(eos_token_id=[2] * 257), "more than 256 tokens"),
        "file": (lambda folder: os.truncate(folder / "tokenizer.json", 64 * MIB + 1), "than the limit of 64.0 MiB"),
        "shards": (write_shards, "more than 1024 weight files"),
        "tensors": (write_tensors, "more than 250000 tensors"),
    },
    full=("tensors",),
)
def test_a_checkpoint(given, cause, snug, tmp_path):
    given(write_checkpoint(tmp_path, LLAMA))
    assert cause in refusal(snug, "run", tmp_path, *ASK)


def listing(count: int, **entry) -> bytes:
    return json.dumps([{"type": "file", "path": "a", "size": 1} | entry] * count, separators=(",", ":")).encode()


ENDLESS = {"Link": '<?cursor=0>; rel="next"'}


@cases(
    {
        "files": (lambda: Reply(200, listing(50_001), ENDLESS), "more than 100000 files"),
        "files-on-the-last-page": (lambda: Reply(200, listing(100_001)), "more than 100000 files"),
        "pages": (lambda: Reply(200, listing(0), ENDLESS), "more than 1000 pages"),
        "path": (lambda: Reply(200, listing(1, path="a" * 1025)), "1025 bytes, and the limit is 1024"),
        "version": (lambda: Reply(200, listing(1, oid="a" * 3 * MIB), ENDLESS), "bytes, and the limit is 128"),
        "nesting": (lambda: Reply(200, b"[" * 4 * MIB), "more than 250000 lists and objects"),
        "headers": (lambda: Reply(200, listing(0), {f"X-{n}": "a" for n in range(257)}), "more than 256 headers"),
        "pause": (lambda: Reply(429, headers={"Retry-After": "61"}), "asks to wait 61 seconds"),
    }
)
def test_the_hubs_listing(given, cause, snug):
    with closing(MockHub()) as hub:
        page = given()
        hub.tamper = lambda request, _: page if "/tree/" in request.target else None
        assert cause in refusal(snug, "pull", f"hf.co/{REPOSITORY}", env={"HF_ENDPOINT": hub.url}, memory=128 * MIB)


@cases(
    {
        "layers": ({f"kind{n}": "a" for n in range(1024)}, "more than 1024 layers"),
        "system": ({"system": "a" * (MIB + 1)}, "image.system is larger than 1 MiB"),
        "config": ({"config": {"a": "a" * MIB}}, "image.v1+json is larger than 1 MiB"),
    }
)
def test_a_registrys_model(given, cause, snug, small):
    with closing(MockRegistry(Image(model=small.read_bytes(), **given))) as registry:
        assert cause in refusal(snug, "pull", "tiny", env={"SNUG_REGISTRY": registry.url})


def test_a_blob_is_uploaded_three_times(snug, small):
    add_model(snug, "me/tiny", small)
    with closing(MockRegistry(Image())) as registry:
        registry.tamper = lambda request, _: Reply(404) if request.method == "PATCH" else None
        assert "status 404" in refusal(snug, "push", "me/tiny", env={"SNUG_REGISTRY": registry.url})
        assert [request.method for request in registry.requests].count("POST") == 3


def test_four_pulls_run_at_once_and_the_fifth_waits(snug):
    with closing(MockRegistry(Image())) as registry, ThreadPoolExecutor(5) as pool:
        registry.tamper = lambda *_: None if registry.release.is_set() else Reply(404, b"{}", cut=1, stall=True)
        with capped_server(snug, env={"SNUG_REGISTRY": registry.url}) as server:
            pulls = [pool.submit(server.http.post, "/api/pull", json={"model": f"m{n}"}) for n in range(5)]
            wait_until(lambda: len(registry.requests) >= 4)
            for _ in range(20):
                server.get("/health")
            assert len(registry.requests) == 4
            registry.release.set()
            assert all("error" in pull.result().text for pull in pulls)


DEEP_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"a": ' + "[" * 64 + "]" * 64 + "}}\n</tool_call>"


@pytest.fixture(scope="module")
def server(tmp_path_factory) -> Iterator[Server]:
    """Its requests have 64 MiB."""
    snug = Snug(folder := tmp_path_factory.mktemp("home"))
    small = write_model(folder / "small.gguf", SMALL)
    add_model(snug, "wide", write_model(folder / "wide.gguf", replace(SMALL, width=1024), sparse=True))
    add_model(snug, "wordy", write_model(folder / "wordy.gguf", replace(SMALL, vocabulary=65537), sparse=True))
    add_model(snug, "caller", write_scripted(folder / "caller.gguf", scripts={"deep": DEEP_CALL}))
    add_model(snug, "xml", write_scripted(folder / "xml.gguf", "qwen-xml", context=65536))
    model, projector = write_case(folder, "seeing", GEMMA)
    add_model(snug, "seeing", model, f"FROM {projector}")
    add_model(snug, "small", small)
    add_model(snug, "listy", with_entry(small, array(b"list", BYTE, 2_000_001, b"\0")))
    with capped_server(snug, "--parallel", 8) as running:
        yield running


def complete(**fields):
    return "/completion", {"model": "small", "prompt": "a", "n_predict": 2} | fields


def chat(**fields):
    return "/v1/chat/completions", {"model": "caller", "messages": user("a"), "max_tokens": 2} | fields


def generate(**fields):
    return "/api/generate", {"model": "small", "prompt": "a", "stream": False, "options": {"num_predict": 1}} | fields


def tool(name: str, parameters: int = 0):
    schema = {"type": "object", "properties": {f"p{n}": {} for n in range(parameters)}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def chain(rules: int, last: str) -> str:
    """Each rule starts with the next."""
    return "".join(f'\nr{n} ::= r{n + 1} "a"' for n in range(rules)) + f"\nr{rules} ::= {last}"


def choice(ways) -> str:
    return "root ::= " + " | ".join(ways)


def with_scans(count: int) -> str:
    file = saved(picture(16, 16), "JPEG", progressive=True)
    return encoded(file[:-2] + file[file.rindex(b"\xff\xda") : -2] * (count - file.count(b"\xff\xda")) + file[-2:])


NESTED_SCHEMAS = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(201)} | {"201": {}}
# Each start of three letters leads to a state of its own, with thousands of places.
LABORIOUS = choice(
    ["[a-z]" * 4] * 2000 + [f'{"[a-z]" * n} "{x}" {"[a-z]" * 3}' for n in range(3) for x in ascii_lowercase]
)
HOARDER = '{{$a := "a"}}{{range 22}}{{$a = print $a $a}}{{end}}' + "{{$b := print $a 1}}" * 100
NO_ROOM = "that there is for requests"


@cases(
    {
        "stop-strings": (complete(stop=["a"] * 1025), "the limit is 1024"),
        "stop-string": (complete(stop=["a" * 4097]), "the limit is 4096"),
        "answers": (complete(prompt=["a"] * 129, n=2), "258 answers, and can have from 1 to 256"),
        "answers-by-far": (chat(n=2**31 - 1), "from 1 to 256"),
        "biased-tokens": (complete(model="wordy", logit_bias=[[n, 1] for n in range(65537)]), "from 0 to 65536"),
        "biased-text": (complete(logit_bias=[["a" * 4097, 1]]), "the limit is 4096"),
        "top-logprobs": (complete(n_probs=101), "from 0 to 100"),
        "embedded-numbers": (("/api/embed", {"model": "wide", "input": ["a"] * 8193}), "the limit is 8192"),
        "shown-items": (("/api/show", {"model": "listy", "verbose": True}), "more than 2000000 items"),
        "scans": (generate(model="seeing", images=[with_scans(501)]), "more than 500 scans"),
        "room-for-embeddings": (("/api/embed", {"model": "wide", "input": ["a"] * 1025}), NO_ROOM),
        "room-for-tokens": (("/tokenize", {"model": "small", "content": "1" * MIB}), NO_ROOM),
        "room-for-pieces": (("/tokenize", {"model": "small", "content": "1" * 90_000, "with_pieces": True}), NO_ROOM),
        "room-for-a-template": (("/apply-template", {"model": "small", "messages": user("1" * MIB)}), NO_ROOM),
        "room-for-logprobs": (complete(n_probs=100, n_predict=1000, ignore_eos=True), NO_ROOM),
        "room-for-copies": (chat(n=256, stop=["a" * 4096] * 16), NO_ROOM),
        "grammar": (complete(grammar='root ::= "a"'.ljust(MIB + 1)), "the limit is 1048576"),
        "grammar-parts": (complete(grammar=f'root ::= "{"a" * 131_073}"'), "131072 parts"),
        "grammar-brackets": (complete(grammar="root ::= " + "(" * 201 + ")" * 201), "more than 200 deep"),
        "grammar-count": (complete(grammar='root ::= "a"{1000000001}'), "limit of 1000000000"),
        "grammar-places": (complete(grammar=choice(f'"{n}"' for n in range(16385))), "too many ways"),
        "grammar-rules": (complete(grammar="root ::= r0" + chain(500, '"1" r0'), n_predict=99), "nested too deeply"),
        "grammar-work": (complete(model="wordy", grammar=LABORIOUS, logit_bias=[["!", 100]]), "too many ways"),
        "grammars-together": (complete(grammar=f'root ::= "{"a" * 100_000}"', n=3), "of 3.00 MiB"),
        "schema": (complete(json_schema={"enum": list(range(150_000))}), "1048576 bytes of GBNF"),
        "schema-depth": (complete(json_schema={"$ref": "#/$defs/0", "$defs": NESTED_SCHEMAS}), "more than 200 deep"),
        "schema-pattern": (complete(json_schema={"pattern": "a" * 65537}), "the limit is 65536"),
        "schema-steps": (complete(json_schema={"allOf": [{"anyOf": [{}, {"minimum": 1}]}] * 40}), "1000000 steps"),
        "tools": (chat(tools=[tool(f"t{n}") for n in range(1025)]), "the limit is 1024"),
        "tool-name": (chat(tools=[tool("a" * 257)]), "the limit is 256"),
        "tool-schemas": (chat(model="xml", tools=[tool("a", 3000)], tool_choice="required"), "over 67108864 bytes"),
        "go-size": (generate(template="a" * (MIB + 1)), "more than 1048576 bytes"),
        "go-tokens": (generate(template="{{1}}" * 130_000), "more than 250000 tokens"),
        "go-name": (generate(template="{{." + "a" * 257 + "}}"), "more than 256 bytes"),
        "go-blocks": (generate(template="{{if 1}}" * 101), "more than 100 levels"),
        "go-calls": (generate(template='{{define "a"}}{{template "a"}}{{end}}{{template "a"}}'), "800 levels"),
        "go-variables": (generate(template="{{$a := 1}}" * 1001), "more than 1000 variables"),
        "go-steps": (generate(template="{{range 99999}}{{range 99999}}{{end}}{{end}}"), "it takes more than 200"),
        "go-memory": (generate(template=HOARDER), "it needs more than 671"),
        "go-output": (generate(template="{{range 99999}}" + "a" * 99 + "{{end}}"), "it writes more than 42"),
    }
)
def test_a_request(given, cause, server):
    reply = server.http.post(given[0], json=given[1])
    assert reply.status_code in (400, 413, 507) and cause in reply.text, reply.text[:500]
    server.post(*complete())
    assert "restarting" not in server.log()


def test_what_is_not_refused(server):
    server.post(*complete(grammar=choice(f'"{n}"' for n in range(8000))))
    server.post(*complete(grammar=LABORIOUS, logit_bias=[["!", 100]]))
    groups = {"type": "string", "pattern": "(" * 65 + "a" + ")" * 65}
    assert "is not enforced" in server.post(*complete(json_schema=groups))["warnings"][0]
    message = server.post(*chat(messages=user("deep"), tools=[WEATHER], max_tokens=200))["choices"][0]["message"]
    assert message["content"] == DEEP_CALL and not message.get("tool_calls")


def test_the_connection_after_1024_displaces_the_oldest(snug):
    with capped_server(snug) as server, ExitStack() as stack:
        try:
            lines = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)) for _ in range(1024)]
        except OSError as error:
            pytest.skip(f"cannot open 1024 connections: {error.strerror}")
        server.get("/health")
        assert lines[0].recv(1) == b""


@pytest.mark.full
def test_limits_that_only_a_server_with_much_memory_meets(snug, tmp_path):
    model, projector = write_case(tmp_path, "seeing", GEMMA)
    add_model(snug, "small", model, f"FROM {projector}")
    with capped_server(snug, memory=8192 * MIB) as server:
        values = b"[" + b"0," * 4_000_000 + b"0]"
        assert "more than 4000000 values" in server.post("/api/show", None, 400, content=values)["error"]
        image = encoded(saved(picture(8, 8)).ljust(32 * MIB + 1, b"\0"))
        assert "than the limit of 32.0 MiB" in server.post(*generate(images=[image]), 400)["error"]


def test_a_template_with_a_long_input_stays_within_the_servers_memory(snug, tmp_path):
    template = looped(99, "{% set n.a = n.a + [messages[0].content ~ i] %}") + "{{ messages[-1].content }}"
    add_model(snug, "small", write_model(tmp_path / "m.gguf", changed(SMALL, {"tokenizer.chat_template": template})))
    with capped_server(snug, memory=256 * MIB) as server:
        assert "bytes of memory" in server.post(*generate(system="a" * 7 * MIB), 400)["error"]


@pytest.mark.parametrize(
    "asked",
    [generate(template=HOARDER), ("/api/show", {"model": "small", "verbose": True})],
    ids=["templates", "shows"],
)
def test_requests_that_are_each_within_a_limit_stay_within_the_servers_memory(asked, snug, tmp_path):
    path = with_entry(write_model(tmp_path / "model.gguf", SMALL), array(b"list", BYTE, 1_990_000, b"\0"))
    add_model(snug, "small", path)
    with capped_server(snug, memory=256 * MIB) as server, ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda _: server.http.post(asked[0], json=asked[1]), range(16))
        assert {reply.status_code for reply in replies} <= {200, 400, 413, 503}
