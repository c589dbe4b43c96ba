"""`snug create`, and the chat's /set, /show and /save."""

import json
import shutil
from pathlib import Path

import pytest

from chatting import ANSWER, Chat
from checkpoints import LLAMA, write_checkpoint
from model_writer import Model, write_model
from ollama_store import MODELFILE, Image, blobs_in, digest, store_of
from parrot import prompt_tokens, write_parrot
from programs import disk_of
from real_ollama import serving
from sizes import MIB


@pytest.fixture
def create(snug, tmp_path, tiny_model):
    """Creates a model from this text, in a folder that is not the working one, and returns what `show` says of it."""
    (tmp_path / "my models").mkdir()
    shutil.copy(tiny_model, tmp_path / "my models/tiny.gguf")

    def run(name: str, text: str | bytes, *flags, **options):
        (tmp_path / "Modelfile").write_bytes(text.encode() if isinstance(text, str) else text)
        done = snug("create", name, "-f", tmp_path / "Modelfile", *flags, **options)
        return done.stderr if done.returncode else snug.json("show", name)

    return run


def versions(snug) -> set[str]:
    return {model["digest"] for model in snug.json("list")["models"]}


def test_a_modelfile_becomes_layers(snug, create, tiny_model):
    model = create("mine", MODELFILE)
    assert [Path(file).read_bytes() for file in model["files"]] == [tiny_model.read_bytes()]
    assert (model["template"], model["system"]) == ('{{ .System }}\n# "{{ .Prompt }}"\n', 'Réponds "vite"')
    assert model["parameters"] == {"temperature": 0.5, "num_predict": 3, "stop": ["User: ", "12"]}
    assert model["messages"] == [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert model["licenses"] == ["One\n\nTwo"]
    assert all(digest(data) == key for key, data in blobs_in(store_of(snug)).items())
    assert list(store_of(snug).glob("blobs/partial/*")) == []
    assert len(snug.json("run", "mine", "Hi", "--temp", 0)["tokens"]) <= 3


def test_any_way_of_saving_it_gives_the_same_model(snug, create):
    create("clean", MODELFILE)
    windows = MODELFILE.replace("\n", "\r\n").replace("./my models/tiny.gguf", '".\\my models\\tiny.gguf"')
    typed = MODELFILE.replace("FROM ./my models/tiny.gguf", "\n\t from\t'my models/tiny.gguf' \n")
    typed = typed.replace("PARAMETER temperature 0.50", "Parameter\u00a0Temperature  .5").replace("GE user", "ge USER")
    shown = snug("show", "clean", "--modelfile").stdout
    texts: list[str | bytes] = [windows.encode("utf-8-sig"), windows.encode("utf-16"), typed.rstrip(), shown]
    for index, text in enumerate([*texts, MODELFILE.replace("\n", "\r"), "FROM Clean"]):
        create(f"same{index}", text)
    assert len(versions(snug)) == 1


@pytest.mark.parametrize("text", ['"', ' "a" ', 'a\n"', '"""\nx', 'def f():\n  """Doc."""\n  pass', "#a\n\n", "a\rb"])
def test_show_gives_a_modelfile_that_create_takes_back(snug, create, tiny_model, text):
    layers = {"system": text, "params": {"stop": [text], "tfs_z": 1}, "messages": [{"role": "user", "content": text}]}
    Image(model=tiny_model.read_bytes(), **layers).write(store_of(snug), "odd")
    assert create("again", snug("show", "odd", "--modelfile").stdout) == snug.json("show", "odd") | {
        "name": "again:latest"
    }


def test_a_name_passes_on_what_is_not_replaced(snug, create):
    parent = create("parent", MODELFILE)
    child = create(
        "child", 'FROM parent\nSYSTEM ""\nPARAMETER stop x\nPARAMETER seed 1\nPARAMETER seed 2\nLICENSE Three'
    )
    assert child == parent | {
        "name": "child:latest",
        "system": "",
        "parameters": parent["parameters"] | {"stop": ["x"], "seed": 2},
        "licenses": [*parent["licenses"], "Three"],
    }
    snug("rm", "parent")
    assert create("child", "FROM child\nSYSTEM New") == child | {"system": "New"}
    snug("rm", "child")
    assert blobs_in(store_of(snug)) == {}


def test_parts_and_a_projector_stay_with_the_model(snug, create, tmp_path):
    write_model(tmp_path / "big.gguf", parts=2)
    write_model(tmp_path / "eyes.gguf", Model(settings={"general.type": "projector"}))
    assert len(create("split", "FROM big-00002-of-00002.gguf\nFROM eyes.gguf\nRENDERER a\nREQUIRES 0.1")["files"]) == 2
    shown = snug("show", "split", "--modelfile").stdout
    assert (shown.count("\nFROM "), "RENDERER a\nREQUIRES 0.1\n" in shown) == (3, True)
    create("again", shown)
    assert len(versions(snug)) == 1


def test_a_folder_is_converted(snug, create, tmp_path):
    write_checkpoint(tmp_path / "tuned", LLAMA | {"hidden_size": 256, "intermediate_size": 512})
    assert create("tuned", "FROM tuned", "-q", "q8_0")["details"]["quantization_level"] == "Q8_0"
    assert len(versions(snug)) == 1
    assert "The choices are" in create("tuned", "FROM tuned", "--quantize", "q1", status=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SYSTEM a", "no FROM"),
        ("FROM", "line 1: FROM needs a value"),
        ("FROM absent.gguf", "absent.gguf: No such file"),
        ("FROM Modelfile", "GGUF"),
        ("FROM a\nFROM b", "several FROMs"),
        ("FROM a\n\nSISTEM b", "line 3: there is no instruction 'SISTEM'"),
        ('FROM a\nSYSTEM """b\nc', 'line 2: the """ is never closed'),
        ('FROM a\nSYSTEM """b\nc"""\nPARAMETER heat 1', "line 4: there is no parameter 'heat'"),
        ("FROM a\nPARAMETER temperature 0,5", "must be a number such as 0.5, not '0,5'"),
        ("FROM a\nPARAMETER temperature=0.5", "line 2: write PARAMETER NAME VALUE, without '='"),
        ("FROM a\nPARAMETER top_k 1.5", "must be a whole number"),
        ("FROM a\nMESSAGE robot b", "role"),
        ("FROM a\nADAPTER b", "b: there is no such file"),
        ("FROM a\nADAPTER my models/tiny.gguf", "not a LoRA adapter"),
        ("FROM a\nTEMPLATE {{ if }}", "Go template cannot be read"),
        ("FROM a\nSYSTEM é".encode("latin-1"), "line 2 is not UTF-8"),
    ],
)
def test_a_fault_is_named_and_nothing_is_made(snug, create, text, message):
    assert message in create("bad", text, status=1)
    assert versions(snug) == set()


def test_a_full_disk_leaves_the_store_whole(snug, create):
    assert "cannot write" in create("mine", MODELFILE, under=disk_of(MIB), status=1)
    assert (versions(snug), blobs_in(store_of(snug))) == (set(), {})
    create("mine", MODELFILE)


def test_the_chat_sets_shows_and_saves(snug, tmp_path):
    with Chat(snug, write_parrot(tmp_path / "parrot.gguf", "ok"), "--seed", 1, "--seed", " 7") as chat:
        assert "There is none" in chat.command("/show system")
        chat.type('/SET system """Two\r')
        chat.expect(r"\.\.\. ")
        chat.command('lines"""')
        assert chat.say("Hi")[0] == prompt_tokens("Two\nlines", "Hi")
        assert "Error" in chat.command("/set parameter top_p 7")
        assert "Error" in chat.command("/set nothing")
        assert "not a model's name" in chat.command("/save ../x")
        chat.command('/set parameter stop k "a b"')
        chat.type("Again\r")
        assert "o\r\nprompt" in chat.expect("answer: 1 tokens")
        chat.expect(">>> ")
        assert '"a b"' in chat.command("/show parameters")
        assert "Saved" in chat.command("/save kept")
    kept = snug.json("show", "kept")
    assert [message["content"] for message in kept["messages"]] == ["Hi", "ok" * ANSWER, "Again", "o"]
    assert kept["system"] == "Two\nlines"
    flags = {"temperature": 0, "repeat_penalty": 1, "num_predict": ANSWER, "seed": 7}
    assert kept["parameters"] == flags | {"stop": ["k", "a b"]}
    assert snug("run", "kept", "More").stdout == "o\n"


def test_a_cleared_conversation_is_not_saved(snug, tmp_path):
    path = write_parrot(tmp_path / "parrot.gguf", "ok")
    with Chat(snug, path) as chat:
        chat.command("/save mine")
    with Chat(snug, "mine") as chat:
        chat.say("my secret")
        for command in ("/save mine", "/clear", "/save clean"):
            assert "Error" not in chat.command(command)
    assert "my secret" in snug("show", "mine", "--modelfile").stdout
    assert "my secret" not in snug("show", "clean", "--modelfile").stdout


@pytest.mark.full
def test_ollama_and_snug_use_each_others_models(snug, create, real_model, tmp_path):
    turn = "<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n"
    template = f"{{{{ range .Messages }}}}{turn}{{{{ end }}}}<|im_start|>assistant\n"
    ours = create(
        "ours",
        f'FROM {real_model}\nTEMPLATE """{template}"""\nSYSTEM Be brief.\nPARAMETER temperature 0\n'
        'PARAMETER num_predict 12\nPARAMETER stop "<|im_end|>"\nMESSAGE user Hi\nMESSAGE assistant Hello\nLICENSE MIT',
    )
    question = "What is the capital of France?"
    answer = snug.json("run", "ours", question)
    with serving(snug.home) as ollama:
        assert ollama("list").splitlines()[1].split()[:4] == snug("list").stdout.splitlines()[1].split()[:4]
        for part in ("--system", "--template", "--license"):
            assert ollama("show", "ours", part) == snug("show", "ours", part).stdout
        reply = ollama.post("chat", model="ours", messages=[{"role": "user", "content": question}])
        assert reply["prompt_eval_count"] == answer["prompt_tokens"], json.dumps(reply)
        assert all(
            "Paris" in text for text in (reply["message"]["content"], answer["text"], ollama("run", "ours", question))
        )

        assert create("back", ollama("show", "ours", "--modelfile")) == ours | {"name": "back:latest"}
        (tmp_path / "shown").write_text(snug("show", "ours", "--modelfile").stdout)
        ollama("create", "theirs", "-f", tmp_path / "shown")
    assert snug.json("run", "theirs", question) == answer
