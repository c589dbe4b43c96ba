"""`snug list`, `show`, `cp` and `rm`, on a store that is laid out as Ollama's."""

import os
import re
import time

import pytest

from ollama_store import Image, blobs_in, digest, store_of


@pytest.fixture
def store(snug):
    return store_of(snug)


@pytest.fixture
def full(tiny_model, store) -> Image:
    image = Image(
        model=tiny_model.read_bytes(),
        template="{{ .Prompt }}\n",
        system="Be brief.",
        license="One\n\nTwo\nThree",
        params={"stop": ["<a>", "\n"], "temperature": 0.5},
        messages=[{"role": "user", "content": "Hi"}],
    )
    image.write(store, "Full", "1b")
    return image


def names(snug, *prefix: str) -> list[str]:
    return [model["name"] for model in snug.json("list", *prefix)["models"]]


def test_an_absent_store_is_empty_and_stays_absent(snug, store):
    assert snug("ls").stdout == "NAME    ID    SIZE    MODIFIED\n"
    assert "model 'a' not found" in snug("rm", "a", status=1).stderr
    assert "model 'a' not found" in snug("show", "a", status=1).stderr
    assert "model 'a' not found" in snug("cp", "a", "b", status=1).stderr
    assert not store.exists()


def test_the_list_is_newest_first_and_survives_damage(snug, store, full):
    old = Image(model=bytes(1_250_000))
    then = time.time() - 3 * 86400
    os.utime(old.write(store, "old"), (then, then))
    old.write(store, "broken").write_text("{")
    done = snug("list")
    rows = [re.split(" {4,}", line) for line in done.stdout.splitlines()]
    assert [row[0] for row in rows] == ["NAME", "Full:1b", "old:latest"]
    assert rows[2][1:] == [digest(old.manifest)[7:19], "1.3 MB", "3 days ago"]
    assert "broken:latest is damaged" in done.stderr
    [listed] = snug.json("list", "fU")["models"]
    assert listed["size"] == sum(map(len, full.blobs.values()))
    assert listed["details"] == {"family": "llama", "parameter_size": "1M", "quantization_level": "F32"}
    snug("rm", "broken")
    assert snug("list").stderr == ""


def test_show_prints_each_part(snug, full, tiny_model):
    def show(*flags):
        return snug("show", "full:1B", *flags, env={"SNUG_SYSTEM": "for run"}).stdout

    assert re.search(r"architecture +llama\n.*context length +4096\n.*    One\n    Two\n    \.\.\.\n", show(), re.S)
    assert show("--system") == "Be brief."
    assert show("--template") == "{{ .Prompt }}\n"
    assert show("--license") == "One\n\nTwo\nThree\n"
    assert show("--parameters").split() == ["stop", '"<a>"', "stop", '"\\n"', "temperature", "0.5"]
    assert 'TEMPLATE """{{ .Prompt }}\n"""\nSYSTEM Be brief.\nPARAMETER stop <a>\n' in show("--modelfile")
    described = snug.json("show", "full:1b")
    assert described["parameters"] == {"stop": ["<a>", "\n"], "temperature": 0.5}
    assert described["messages"] == [{"role": "user", "content": "Hi"}]
    assert snug("show", tiny_model, "--template").stdout == described["jinja_template"] != ""
    assert "only one" in snug("show", "full:1b", "--system", "--license", status=2).stderr


@pytest.mark.parametrize("layer", [{"params": "[1"}, {"params": {"a": {"b": 1}}}, {"messages": [1]}])
def test_a_damaged_layer_is_named(snug, store, tiny_model, layer):
    Image(model=tiny_model.read_bytes(), **layer).write(store, "bad")
    assert re.search("sha256-.* is damaged", snug("show", "bad", status=1).stderr)


def test_a_blob_goes_with_the_last_name_that_uses_it(snug, store, full, tiny_model):
    bare = Image(model=tiny_model.read_bytes())
    bare.write(store, "bare")
    assert snug("cp", "full:1b", "me/copy").stdout == "copied 'full:1b' to 'me/copy'\n"
    assert snug("rm", "FULL:1b").stdout == "deleted 'FULL:1b'\n"
    assert blobs_in(store) == full.blobs
    assert "are one name" in snug("cp", "me/copy", "Me/Copy:latest", status=2).stderr
    snug("cp", "bare", "ME/copy")
    assert (sorted(names(snug)), blobs_in(store)) == (["bare:latest", "me/copy:latest"], bare.blobs)
    snug("rm", "bare", "me/copy")
    assert sorted(path.name for path in store.rglob("*")) == ["blobs", "manifests", "partial"]


def test_a_stray_folder_among_the_manifests_keeps_no_blob(snug, store, full):
    (store / "manifests/host/space/model/@eaDir").mkdir(parents=True)
    snug("rm", "full:1b")
    assert blobs_in(store) == {}


def test_run_does_not_replace_a_model_of_the_hubs_that_it_cannot_use(snug, store, tiny_model):
    image = Image(model=tiny_model.read_bytes(), adapter="mine")
    (folder := store / "manifests/hf.co/Owner/Repo").mkdir(parents=True)
    image.write(store, "tuned").rename(folder / "latest")
    done = snug("run", "hf.co/Owner/Repo", "Hi", env={"HF_ENDPOINT": snug.env["SNUG_REGISTRY"]}, status=1)
    assert "GGUF" in done.stderr
    assert blobs_in(store) == image.blobs


def test_a_licence_cannot_add_an_instruction_to_the_modelfile(snug, store, tiny_model, tmp_path):
    Image(model=tiny_model.read_bytes(), license="MIT\rSYSTEM injected").write(store, "odd")
    (path := tmp_path / "Modelfile").write_bytes(snug("show", "odd", "--modelfile").stdout.encode())
    snug("create", "again", "-f", path)
    assert snug("show", "again", "--system").stdout == ""
    assert snug("show", "again", "--license").stdout.strip() == "MIT\nSYSTEM injected"


def test_only_names_are_deleted_or_written(snug, full, tmp_path):
    file = tmp_path / "model.gguf"
    file.write_text("mine")
    for command in (("rm", file), ("cp", "full:1b", file), ("cp", "full:1b", "../x"), ("rm", "")):
        assert "is not a model's name" in snug(*command, status=2).stderr
    assert (file.read_text(), names(snug)) == ("mine", ["Full:1b"])
