"""`snug quantize` and `snug create --quantize`, read back with the `gguf` package and held against llama.cpp."""

import os
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from accuracy_cases import relative_errors
from adapter_cases import write_adapter
from conftest import CACHE
from converting import Converted
from image_cases import QWEN, write_projector
from model_writer import Model, Tensor, write_model
from ollama_store import blobs_in, digest, store_of
from programs import disk_of
from serving import add_model, serve, wait_until
from sizes import MIB

LLAMA_CPP = Path(os.environ.get("LLAMA_CPP_BIN", CACHE / "llama.cpp/bin"))
SMALL = Model(weight_type="F16", layers=1, ffn=256)

# The type of most matrices, and the most error that it may leave in evenly spread weights.
MIXES = {
    "F32": ("F32", 1e-9),
    "BF16": ("BF16", 0.002),
    "Q8_0": ("Q8_0", 0.005),
    "Q6_K": ("Q6_K", 0.016),
    "Q5_K_M": ("Q5_K", 0.031),
    "Q5_K_S": ("Q5_K", 0.031),
    "Q5_1": ("Q5_1", 0.031),
    "Q5_0": ("Q5_0", 0.035),
    "Q4_K_M": ("Q4_K", 0.063),
    "Q4_K_S": ("Q4_K", 0.063),
    "Q4_1": ("Q4_1", 0.063),
    "Q4_0": ("Q4_0", 0.07),
    "IQ4_NL": ("IQ4_NL", 0.07),
    "IQ4_XS": ("IQ4_XS", 0.07),
    "Q3_K_L": ("Q3_K", 0.14),
    "Q3_K_M": ("Q3_K", 0.14),
    "Q3_K_S": ("Q3_K", 0.14),
    "Q2_K": ("Q2_K", 0.26),
}


@pytest.fixture(scope="module")
def small(tmp_path_factory) -> Path:
    return write_model(tmp_path_factory.mktemp("models") / "small.gguf", SMALL)


@pytest.fixture
def quantize(snug, tmp_path):
    def run(model: Path, mix: str, *flags: object) -> Converted:
        assert "Warning" not in snug("quantize", model, tmp_path / "out.gguf", mix, *flags).stderr
        return Converted(tmp_path / "out.gguf")

    return run


def test_each_mix_keeps_the_weights_as_well_as_its_type_can(quantize, small):
    source = Converted(small)
    for mix, (usual, limit) in MIXES.items():
        model = quantize(small, mix.lower())
        assert model.types["blk.0.ffn_up"] == usual
        assert model.keys["general.file_type"] == gguf.LlamaFileType["ALL_F32" if mix == "F32" else f"MOSTLY_{mix}"]
        assert model.keys["tokens"] == source.keys["tokens"]
        for name in source.tensors:
            assert relative_errors(*(each.values(name).reshape(1, -1) for each in (model, source))) < limit, mix


def test_neither_parts_nor_threads_change_a_byte(snug, tmp_path):
    model = replace(SMALL, vocabulary=9000)  # its tables are larger than a batch
    whole, split = write_model(tmp_path / "a.gguf", model), write_model(tmp_path / "b.gguf", model, parts=3)
    snug("quantize", whole, tmp_path / "one.gguf", "Q4_0", "--threads", 1)
    snug("quantize", split, tmp_path / "three.gguf", "Q4_0", "--threads", 3)
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "three.gguf").read_bytes()
    expected = gguf.quantize(Converted(whole).values("token_embd.weight"), gguf.GGMLQuantizationType.Q4_0)
    np.testing.assert_array_equal(Converted(tmp_path / "one.gguf").tensors["token_embd.weight"].data, expected)
    assert snug.json("run", tmp_path / "three.gguf", "hi", "-n", 2)["tokens"]


def test_small_and_sensitive_tensors_stay_and_narrow_ones_fall_back(quantize, tmp_path):
    kept = ["blk.0.ffn_gate_inp", "blk.0.ssm_conv1d", "blk.0.ssm_alpha", "blk.0.ssm_ba", "blk.0.attn_k_norm"]
    kept += ["position_embd", "v.blk.0.attn_q", "mm.input_projection", "blk.0.time_mix_w1"]
    more = [Tensor(f"{name}.weight", (4, 256), "F16", 1) for name in kept]
    more += [Tensor("blk.0.ffn_up_exps.bias", (4, 256), "F32", 1)]
    more += [Tensor("blk.0.ffn_up_exps.weight", (2, 4, 256), "MXFP4", 1)]
    more += [Tensor(f"blk.0.{name}.weight", (3, row), "F32", 1) for name, row in [("ssm_out", 96), ("attn_k_b", 50)]]
    source = Converted(write_model(tmp_path / "odd.gguf", replace(SMALL, more=tuple(more)), parts=1))
    for mix, narrow in [("Q2_K", "Q4_0"), ("IQ4_XS", "IQ4_NL"), ("Q4_K", "Q5_0"), ("Q5_K", "Q5_1"), ("Q6_K", "Q8_0")]:
        model = quantize(source.path, mix)
        assert (model.types["blk.0.ssm_out"], model.types["blk.0.attn_k_b"]) == (narrow, "F16")
        for tensor in more[:-2]:
            np.testing.assert_array_equal(model.tensors[tensor.name].data, source.tensors[tensor.name].data)


def test_requantising_is_warned_of(snug, tmp_path):
    source = Converted(write_model(tmp_path / "coarse.gguf", replace(SMALL, weight_type="IQ2_XS")))
    assert (
        "already quantised, with tensors in IQ2_XS"
        in snug("quantize", source.path, tmp_path / "out.gguf", "F32").stderr
    )
    model = Converted(tmp_path / "out.gguf")
    for name in source.tensors:
        np.testing.assert_allclose(model.values(name), source.values(name), rtol=1e-6)


def test_a_failure_names_its_cause_and_changes_no_file(snug, small, tmp_path):
    split = write_model(tmp_path / "split.gguf", SMALL, parts=2)
    (link := tmp_path / "link.gguf").symlink_to(split)
    (old := tmp_path / "old.gguf").write_text("precious")
    projector = write_model(tmp_path / "eyes.gguf", replace(SMALL, settings={"general.type": "projector"}))
    damaged = bytearray(small.read_bytes())
    damaged[-2:] = np.float16("nan").tobytes()
    (tmp_path / "nan.gguf").write_bytes(damaged)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for words, status, cause in [
        ((split, split, "Q8_0"), 2, "of the model itself"),
        ((split, link, "Q8_0"), 2, "of the model itself"),
        ((split, tmp_path / "split-00002-of-00002.gguf", "Q8_0"), 2, "of the model itself"),
        ((small, tmp_path, "Q8_0"), 2, "must be a file"),
        ((small, "", "Q8_0"), 2, "must be a file"),
        ((small, tmp_path / "absent/out.gguf", "Q8_0"), 1, "there is no folder"),
        ((small, old, "IQ1_S"), 2, "The choices are F16"),
        ((old, tmp_path / "new.gguf", "Q8_0"), 1, "old.gguf: "),
        ((projector, old, "Q8_0"), 1, "is a projector"),
        ((tmp_path / "nan.gguf", old, "Q8_0"), 1, "output.weight holds the weight nan"),
    ]:
        assert cause in snug("quantize", *words, status=status).stderr
    assert "cannot write" in snug("quantize", small, old, "Q8_0", under=disk_of(100_000), status=1).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def with_table(folder: Path, weight_type: str, *shape: int) -> Path:
    table = Tensor("per_layer_token_embd.weight", shape, weight_type, 1)
    return write_model(folder / "large.gguf", replace(SMALL, more=(table,)), sparse=True)


def test_room_on_the_disk_is_checked_first(snug, tmp_path):
    model = with_table(tmp_path, "IQ1_S", 1 << 21, 1 << 21)
    assert "would take 16.0 TiB" in snug("quantize", model, tmp_path / "out.gguf", "F32", status=1).stderr
    assert list(tmp_path.iterdir()) == [model]


def test_one_writes_at_a_time_and_ctrl_c_leaves_nothing(snug, tmp_path):
    model, output = with_table(tmp_path, "F16", 1 << 16, 1 << 16), tmp_path / "out.gguf"
    command = ["env", "--default-signal=INT", snug.path, "quantize", model, output, "Q2_K", "--threads=1"]
    with subprocess.Popen(command, env=snug.env, stderr=subprocess.PIPE, text=True) as first:
        try:
            wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("out.gguf?*")))
            assert "another snug is writing" in snug("quantize", model, output, "Q2_K", status=1).stderr
            assert not output.exists()
        finally:
            first.send_signal(signal.SIGINT)
        assert "interrupted" in first.communicate()[1]
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.measures_memory
@pytest.mark.parametrize(("source", "mix", "row"), [("F32", "Q8_0", 1 << 24), ("IQ1_S", "F32", 1 << 23)])
def test_memory_does_not_grow_with_a_tensor_or_its_rows(source, mix, row, snug, tmp_path):
    """128 MiB are read, in rows of 64 MiB, or 64 MiB written."""

    def peak(model: Path) -> int:
        under = ["/usr/bin/time", "--format=%M"]
        return 1024 * int(snug("quantize", model, tmp_path / "out.gguf", mix, under=under).stderr.split()[-1])

    least = peak(with_table(tmp_path, source, 2, 256))
    assert peak(with_table(tmp_path, source, 2, row)) < least + 20 * MIB


def test_creating_gives_what_the_command_does(snug, small, tmp_path):
    snug("quantize", small, tmp_path / "out.gguf", "Q4_K_M")
    expected = digest((tmp_path / "out.gguf").read_bytes()).replace(":", "-")
    (tmp_path / "Modelfile").write_text(f"FROM {write_model(tmp_path / 'split.gguf', SMALL, parts=2)}")
    snug("create", "from-parts", "-f", tmp_path / "Modelfile", "-q", "q4_k_m")
    add_model(snug, "parent", small, "SYSTEM Be brief.")
    with serve(snug) as server:
        frames = server.stream("/api/create", {"model": "from-name", "from": "parent", "quantize": "q4_K_M"})
        assert frames[-1] == {"status": "success"} and any(frame["status"] == "quantising" for frame in frames)
        files = {"small.gguf": digest(small.read_bytes())}
        server.stream("/api/create", {"model": "from-blob", "files": files, "quantize": "q4_K_M"})
        again = server.stream("/api/create", {"model": "again", "from": "from-name", "quantize": "q8_0"})
        assert "already quantised" in again[-1]["warnings"][0]
    for name in ("from-parts", "from-name", "from-blob"):
        shown = snug.json("show", name)
        assert [Path(file).name for file in shown["files"]] == [expected]
        assert shown["details"]["quantization_level"] == "Q4_K_M"
    assert snug.json("show", "from-name")["system"] == "Be brief."
    assert not list(snug.home.rglob("partial/*"))


def test_creating_keeps_a_projector_and_an_adapter(snug, small, tmp_path):
    others = write_projector(tmp_path / "eyes.gguf", QWEN), write_adapter(tmp_path / "lora.gguf", SMALL)
    (tmp_path / "Modelfile").write_text(f"FROM {small}\nFROM eyes.gguf\nADAPTER lora.gguf")
    snug("create", "tuned", "-f", tmp_path / "Modelfile", "-q", "Q8_0")
    snug("quantize", small, tmp_path / "out.gguf", "Q8_0")
    assert {digest(path.read_bytes()) for path in (tmp_path / "out.gguf", *others)} < set(blobs_in(store_of(snug)))
    assert digest(small.read_bytes()) not in blobs_in(store_of(snug))
    assert "already quantised" not in snug("quantize", "tuned", tmp_path / "again.gguf", "Q8_0").stderr
    assert (tmp_path / "again.gguf").read_bytes() == (tmp_path / "out.gguf").read_bytes()


def llama_cpp(program: str, *args: object) -> str:
    done = subprocess.run([LLAMA_CPP / program, *map(str, args)], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "model",
    [
        Model(layers=17, kv_heads=1),
        Model(layers=80, ffn=256, tied=True),
        Model(layers=9, width=192, heads=3, kv_heads=3),
        Model(layers=3, experts=8, experts_used=2),
        Model("qwen3moe", layers=9, experts=4, experts_used=2),
        Model("gpt2", layers=9, kv_heads=4, tied=True),
    ],
    ids=["few-keys", "like-70b", "narrow", "mixtral", "qwen3moe", "gpt2"],
)
def test_each_tensor_gets_the_type_that_llama_cpp_gives_it(model, snug, tmp_path):
    source = write_model(tmp_path / "model.gguf", replace(model, weight_type="F16"), sparse=True)
    for mix in MIXES:
        said = llama_cpp("llama-quantize", "--dry-run", source, mix)
        theirs = dict(re.findall(r"\] (\S+)\.weight .* MiB \((\w+)\)", said))
        snug("quantize", source, tmp_path / "out.gguf", mix)
        ours = Converted(tmp_path / "out.gguf").types
        assert theirs and {name: ours[name] for name in theirs} == {name: kind.upper() for name, kind in theirs.items()}


@pytest.mark.full
@pytest.mark.parametrize("mix", ["F16", "Q8_0", "Q4_K_M", "Q4_0", "IQ4_XS", "Q3_K_M"])
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_is_as_good_as_llama_cpps(name, mix, pulled, snug, tmp_path):
    """With -s it prints the figures of docs/testing.md."""
    source, ours, theirs = pulled(f"hf.co/{name}:F16"), tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    text = tmp_path / "text.txt"
    licences = (Path("/usr/share/common-licenses", licence).read_text() for licence in ("CC0-1.0", "GPL-3"))
    text.write_text(" ".join(" ".join(licences).split()))

    def perplexity(model: Path) -> float:
        said = llama_cpp("llama-perplexity", "-m", model, "-f", text, "--chunks", 8, "-b", 512, "-t", 1, "-dev", "none")
        return float(re.search(r"PPL = ([\d.]+)", said)[1])

    snug("quantize", source, ours, mix)
    llama_cpp("llama-quantize", source, theirs, mix)
    found = expected = perplexity(ours)
    other = Converted(theirs).tensors
    if any(not np.array_equal(tensor.data, other[key].data) for key, tensor in Converted(ours).tensors.items()):
        expected = perplexity(theirs)
    print(f"\n{name} {mix}: llama.cpp's file {expected}, snug's {found}")
    if mix in ("F16", "Q4_K_M"):
        measured = snug.json("perplexity", ours, text, "--chunks", 8, "--threads", 1)["perplexity"]
        print(f"snug's file by snug perplexity: {measured:.4f}")
        assert measured == pytest.approx(found, rel=0.001 if mix == "F16" else 0.005)
    assert found < 1.01 * expected
