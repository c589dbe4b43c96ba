"""Sound inputs for each target of targets.cpp, from which the search starts. Most come from the other tests."""

import json
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gguf
from PIL import Image

import checkpoints
import converting
import embedding_cases
import image_cases
import request_cases
import scripted
from accuracy_cases import FAMILIES
from adapter_cases import EVERYTHING, Lora, write_adapter
from conftest import ROOT
from hybrid_cases import HYBRIDS
from model_writer import CHAT_TEMPLATE, Model, vocabulary, word_pieces, write_model
from ollama_store import MODELFILE

Inputs = Iterator[bytes]
FOUND = Path(__file__).parent / "found"
ORACLES = ROOT / "tests" / "oracles"
SAMPLE = "the  Weather é\u0301 日本 <s>[CLS]<|begin|> 123\n\tab'll ".encode() + b"\xff"
NO_WORDS = {f"tokenizer.ggml.{key}": None for key in ("tokens", "token_type", "scores")}


def joined(*parts: object) -> bytes:
    """What is no text becomes JSON."""
    texts = (part if isinstance(part, bytes | str) else json.dumps(part) for part in parts)
    return b"\n~~~~\n".join(text.encode() if isinstance(text, str) else text for text in texts)


def gguf_header(path: Path) -> bytes:
    data = path.read_bytes()
    last = list(re.finditer(rb"[\w.]+\.(weight|bias|lora_[ab])|ssm_a", data[: 1 << 16]))[-1]
    return data[: last.end() + 256]


def models(folder: Path) -> Inputs:
    """A model's header, and that of its adapter or projector."""

    def header_of(model: Model) -> bytes:
        wordless = replace(model, settings={**model.settings, **NO_WORDS})
        return gguf_header(write_model(folder / "m.gguf", wordless, sparse=True))

    yield from map(header_of, (FAMILIES | HYBRIDS | embedding_cases.TINY).values())
    small = Model(layers=1, width=64, ffn=64, heads=1, kv_heads=1)
    yield joined(header_of(small), gguf_header(write_adapter(folder / "a.gguf", small, Lora(EVERYTHING))))
    for name, case in image_cases.CASES.items():
        yield joined(*map(gguf_header, image_cases.write_case(folder, name, case)))


def vocabularies(folder: Path) -> Inputs:
    """A file, and a text."""
    pairs = [*checkpoints.byte_level_tokenizer()["model"]["vocab"]]
    byte_level = {"model": "gpt2", "tokens": pairs, "token_type": [3] * 3 + [1] * 257, "merges": ["a b"]}
    # A trie of 256 units, in which "a" becomes "b".
    units = [0] * 256
    units[ord("a")], units[ord("a") ^ 1] = ord("a") | 1 << 8 | 1 << 10, 1 << 31
    unigram = {"model": "t5", "precompiled_charsmap": struct.pack("<257I", 1024, *units) + b"b\0"}
    kinds = [(vocabulary(280), {}), (word_pieces(70), {}), (vocabulary(280), unigram)]
    kinds += [({}, byte_level | {"pre": pre}) for pre in ("gpt-2", "llama-bpe", "qwen2", "deepseek-v3", "gpt-4o")]
    for base, more in kinds:
        writer = gguf.GGUFWriter(folder / "v.gguf", "llama")
        for key, value in (base | {f"tokenizer.ggml.{key}": value for key, value in more.items()}).items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        yield joined((folder / "v.gguf").read_bytes(), SAMPLE)


def repositories(folder: Path) -> Inputs:
    """Each file's name and content. Weights are left out."""

    def header_of(file: bytes) -> bytes:
        return file[: 8 + struct.unpack_from("<Q", file)[0]]

    def repository(config: dict, files: dict[str, object]) -> bytes:
        files = {
            "config.json": config,
            "model.safetensors": checkpoints.safetensors(checkpoints.weights(config)),
        } | files
        kept = {name: header_of(file) if name.endswith(".safetensors") else file for name, file in files.items()}
        return joined(*(part for file in kept.items() for part in file))

    words = {"tokenizer.json": checkpoints.byte_level_tokenizer()}
    for config in checkpoints.CONFIGS.values():
        by_layer = "layer_types" in config or config["model_type"] == "gpt2"
        small = config | {"intermediate_size": 32} | ({} if by_layer else {"num_hidden_layers": 1})
        yield repository(small | ({"n_embd": 32, "n_layer": 1} if "n_embd" in config else {}), words)
    llama = checkpoints.LLAMA | {"num_hidden_layers": 1}
    settings = {"chat_template": CHAT_TEMPLATE, "bos_token": "<s>", "eos_token": {"content": "</s>"}}
    yield repository(llama, {"tokenizer.model": converting.train(True), "tokenizer_config.json": settings})
    steps = [{"type": f"sentence_transformers.models.{step}"} for step in ("Transformer", "Pooling")]
    yield repository(llama, words | {"modules.json": steps, "1_Pooling/config.json": {"pooling_mode": "mean"}})
    index = {"weight_map": dict.fromkeys(checkpoints.weights(llama), "a.safetensors")}
    shard = checkpoints.safetensors(checkpoints.weights(llama), "F16")
    yield repository(llama, words | {"model.safetensors.index.json": index, "a.safetensors": shard})
    checkpoints.write_peft(folder / "peft", llama, "q_proj|embed")
    yield repository(llama, words | {path.name: path.read_bytes() for path in sorted((folder / "peft").iterdir())})


def images(_: Path) -> Inputs:
    picture, turned = image_cases.picture(9, 6), Image.Exif()
    turned[0x0112] = 6
    for form, options in (("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True}), ("WEBP", {"lossless": True})):
        yield image_cases.saved(picture, form, exif=turned, **options)
    for mode, form in (("P", "PNG"), ("LA", "PNG"), ("CMYK", "JPEG"), ("RGBA", "WEBP")):
        yield image_cases.saved(picture.convert(mode), form)


def jinja(_: Path) -> Inputs:
    return (case[0].encode() for case in json.loads((ORACLES / "jinja.json").read_text())["cases"])


def chat_templates(_: Path) -> Inputs:
    yield CHAT_TEMPLATE.encode()
    yield from (scripted.chat_template(form.template, [], True, True).encode() for form in scripted.FORMATS.values())
    yield from (path.read_bytes() for path in sorted((ROOT / "src" / "chat" / "templates").iterdir()))


def go_templates(_: Path) -> Inputs:
    for name in ("go_templates.json", "go_tools.json"):
        sources = re.findall(r'"template": ("(?:[^"\\]|\\.)*")', (ORACLES / name).read_text())
        yield from (json.loads(source).encode() for source in sorted(set(sources)))


def tool_calls(_: Path) -> Inputs:
    """Four bytes that choose the formats and the opening; the output; and perhaps the tool's schema."""
    outputs = [form.write([scripted.ARGUMENTS, scripted.OTHER_ARGUMENTS]) for form in scripted.FORMATS.values()]
    outputs += [
        "<tool_call>get_weather\n<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>clock<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        '<|tool_call|>[{"name": "clock", "arguments": {}}]<|/tool_call|>',
        "<function_calls>get_weather(city='a\\n', hours=[1.5, None, {'b': True}])\nclock()</function_calls>",
        '<|tool_call>call:get_weather{city:<|"|>a<|"|>,hours:[1,{b:true}]}<tool_call|>',
    ]
    for form in range(14):
        yield from (joined(bytes([form, 2, 0, 0]), f"<think>a</think> {output}") for output in outputs)
        yield joined(bytes([form, form, 1, 1]), "a</think><response>b</response>", scripted.WEATHER_SCHEMA)


def grammars(_: Path) -> Inputs:
    yield b'root ::= "a" b{2,5} | [^x-z\\n]+ . # c\nb ::= ("\\x41" | "\\u00e9" root)? [0-9]*\n'
    yield b'root ::= <think> !<[1]>* <[2]> (\n"a"{3} |\n)\r\n'
    yield b'root ::= sum\nsum ::= term ([-+] term)*\nterm ::= [0-9]{1,} | "(" sum ")"\n'


def schemas(_: Path) -> Inputs:
    tree = {"type": "object", "properties": {"a": {"$ref": "#/$defs/tree"}}, "additionalProperties": {"type": "null"}}
    yield from map(
        joined,
        [
            request_cases.SCHEMA,
            {"$ref": "#/$defs/tree", "$defs": {"tree": tree}},
            {"type": "number", "exclusiveMinimum": -1.5, "maximum": 1e3, "multipleOf": 1},
            {"type": "integer", "minimum": -12, "exclusiveMaximum": 345},
            {"type": "string", "pattern": r"^(a|[^\d\"-]{2,3})+?\w\.(?:\u00e9|\s)*$", "maxLength": 9},
            {"anyOf": [{"type": "string", "format": name} for name in ("date-time", "uuid", "email")]},
            {"allOf": [{"type": ["string", "null"]}, {"minLength": 1}], "oneOf": [{"const": "a"}, {"enum": [None]}]},
            {"prefixItems": [True, {"type": "boolean"}], "items": {"const": [{}]}, "minItems": 1, "maxItems": 3},
        ],
    )


def modelfiles(_: Path) -> Inputs:
    yield MODELFILE.encode()
    yield "\ufefffrom a\r\nADAPTER b\r\nRENDERER c\r\nPARSER d\r\nREQUIRES 1.2\r\nparameter use_mmap true".encode()


def store_texts(_: Path) -> Inputs:
    """The kind of text, and the text."""
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:" + "ab" * 32, "size": 9}
    yield joined("manifest", {"schemaVersion": 2, "config": layer, "layers": [layer]})
    yield joined("config", {"model_family": "a", "file_type": "F16", "renderer": "b", "requires": "1", "token": "c"})
    yield joined("params", {"stop": ["a"], "temperature": 0.5, "num_ctx": 8, "use_mmap": True})
    yield joined("messages", [{"role": "user", "content": "a"}])
    files = "a-Q4_K_M-00001-of-00002.gguf\na-Q4_K_M-00002-of-00002.gguf\nb/a.F16.gguf\nmmproj-f16.gguf\nconfig.json"
    for name in ("host:80/a/b:c", "hf.co/a/b:q4_k_m", "https://huggingface.co/a/b/resolve/main/b/a.F16.gguf?c"):
        yield joined("name", f"{name}\n{files}")
    yield from (joined("size", "7.5 GB"), joined("address", "http://[::1]:80/%41"), joined("address", "'a.b'"))


def machines(_: Path) -> Inputs:
    return (path.read_bytes() for path in sorted((ROOT / "tests" / "machines").iterdir()))


def messages(_: Path) -> Inputs:
    """A letter for the direction, and the message, which starts with its kind."""
    for direction, kinds in ((b"c", 4), (b"r", 7), (b"q", 3), (b"a", 4)):
        yield from (direction + bytes([kind]) for kind in range(kinds))
    yield b"l" + struct.pack("<IiQQ", 1, 6, 1, 2) + b"{}text"


def requests(_: Path) -> Inputs:
    """The request's line and headers, and its body."""
    for path, body in request_cases.REQUESTS:
        for stream in (False, True):
            yield joined(f"POST {path}", body | {"model": "m", "stream": stream})
    for line in ("GET /v1/models/m", "GET /slots?fail_on_no_slot=1", "GET /api/ps", "GET /props", "OPTIONS /api/chat"):
        yield joined(f"{line}\nHost: localhost:1\nOrigin: http://[::1]\nAuthorization: Bearer a\nAccept: text/html", "")
    frame = b"\x28\xb5\x2f\xfd\x20\x0f\x79\0\0"
    yield joined("POST /tokenize\nContent-Encoding: zstd", frame + b'{"content":"a"}')


def write_served_model(folder: Path) -> Path:
    """For the target `request`: it takes tools and reasons, and its context ends any answer soon."""
    return scripted.write_scripted(folder / "served.gguf", thinking=True, context=512)


class Target(NamedTuple):
    seeds: Callable[[Path], Inputs]
    sources: str  # under src; their strings are the search's dictionary


TARGETS = {
    "gguf": Target(models, "models/*.cpp models/families/*.cpp gguf/reader.cpp gguf/adapter.cpp"),
    "vocabulary": Target(vocabularies, "text/*.cpp"),
    "safetensors": Target(repositories, "store/convert/*.cpp"),
    "image": Target(images, "image/*.cpp"),
    "jinja": Target(jinja, "chat/jinja/*.cpp"),
    "chat_template": Target(chat_templates, "chat/*.cpp"),
    "go_template": Target(go_templates, "chat/go/*.cpp"),
    "tool_calls": Target(tool_calls, "chat/formats.* chat/call_reader.cpp chat/tool_schema.cpp chat/output_parser.cpp"),
    "grammar": Target(grammars, "grammar/grammar.cpp"),
    "schema": Target(schemas, "grammar/*.cpp"),
    "modelfile": Target(modelfiles, "store/modelfile.cpp store/parameters.cpp"),
    "store_text": Target(store_texts, "store/manifest.cpp store/name.cpp store/choice.cpp store/parameters.cpp"),
    "machine": Target(machines, "plan/machine_file.cpp"),
    "message": Target(messages, ""),
    "request": Target(requests, "api/*.cpp api/*/*.cpp"),
}


def write_seeds(name: str, folder: Path) -> Path:
    """Returns their folder, which also has the inputs that once found a fault."""
    (folder / "seeds").mkdir()
    found = [path.read_bytes() for path in sorted(FOUND.glob(f"{name}/*"))]
    for number, seed in enumerate([*TARGETS[name].seeds(folder), *found]):
        (folder / "seeds" / f"{number:04}").write_bytes(seed)
    return folder / "seeds"
