"""LoRA adapters: their logits, their memory, and their ways into a model."""

# ruff: noqa: F811 (imported fixtures are used as arguments)

import re

import gguf
import numpy as np
import pytest

from accuracy_cases import CASES, TOKENS, relative_errors
from adapter_cases import ADAPTED, EVERYTHING, Files, Lora, write_adapted, write_adapter, write_merged
from cgroups import evict, memory_group
from chatting import Chat
from checkpoints import CONFIGS, write_checkpoint, write_peft
from logits import card_tolerance, llama_cpp, snug_logits, tolerance
from memory_cases import AS_BENCH, SMALL, fill
from model_writer import Model, Tensor, tensors, weights_of, write_model
from ollama_store import Image, blobs_in, digest, store_of
from real_ollama import serving
from registries import image, registry, snug  # noqa: F401
from serving import add_model, serve, upload
from sizes import MIB

PROMPT = "abc def"
GREEDY = {"temperature": 0, "num_predict": 8, "repeat_penalty": 1}


def logits(files: Files, *settings, **options) -> np.ndarray:
    adapters = (f"lora={scale}:{path}" for path, scale in files.adapters.items())
    return snug_logits(files.model, *settings, *adapters, **options)


def answer(snug, model, *flags) -> str:
    return snug.json("run", model, PROMPT, "--raw", "--temp", 0, "--repeat-penalty", 1, "-n", 8, *flags)["text"]


def served_answer(server, model) -> str:
    body = {"model": model, "prompt": PROMPT, "raw": True, "stream": False, "options": GREEDY}
    return server.post("/api/generate", body)["response"]


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    """Two for `tiny_model`."""
    folder = tmp_path_factory.mktemp("adapters")
    return [write_adapter(folder / name, lora=Lora(seed=n)) for n, name in enumerate(["one.gguf", "two.gguf"], 1)]


@pytest.mark.parametrize("name", ADAPTED)
def test_logits_agree_with_llama_cpp_and_not_with_the_bases(name, tmp_path, record_property):
    model, loras = ADAPTED[name]
    files, recorded = write_adapted(tmp_path, model, *loras), llama_cpp(name)
    assert files.digest() == recorded["inputs"], "the case has changed: run record_llama_cpp.py"
    adapted = logits(files)
    error = relative_errors(adapted, recorded["logits"]).max()
    without = relative_errors(logits(files._replace(adapters={})), recorded["logits"]).min()
    record_property("error, and without the adapter", f"{error:.4f} {without:.2f}")
    assert error < tolerance(model) < without / 8
    np.testing.assert_array_equal(logits(files, threads=3, batch_tokens=7).view(np.uint32), adapted.view(np.uint32))


@pytest.mark.parametrize(
    "name",
    [
        *("gemma3", "granite", "olmo2", "qwen2moe", "gpt-oss", "deepseek2-v3", "qwen3next"),
        *(pytest.param(name, marks=pytest.mark.full) for name in ("glm4moe", "deepseek2-lite-expanded", "qwen35")),
    ],
)
def test_any_familys_matrices_are_adapted_as_if_merged(name, tmp_path):
    model = CASES[name]
    base = write_model(tmp_path / "base.gguf", model)
    roles = {each.name.split(".")[-2] for each in tensors(model) if len(each.shape) == 2 and "weight" in each.name}
    roles -= {"ssm_conv1d", "token_embd" if model.tied else ""}  # merging a tied table would change the output too
    adapter = write_adapter(tmp_path / "lora.gguf", model, Lora(tuple(roles)))
    merged = logits(Files(write_merged(tmp_path / "merged.gguf", base, adapter), {}))
    assert relative_errors(logits(Files(base, {adapter: 1})), merged).max() < tolerance(model)


def test_an_adapters_norm_replaces_the_models(tmp_path):
    norm = Tensor("blk.1.ffn_norm.weight", (Model().width,), "F32", 0.5, mean=1)
    plain = write_adapted(tmp_path, Model(), Lora())
    carried = logits(plain._replace(adapters={write_adapter(tmp_path / "norm.gguf", lora=Lora(more=(norm,))): 1}))
    assert relative_errors(carried, logits(plain)).min() > 0.05
    (stored,) = (tensor for tensor in gguf.GGUFReader(plain.model, "r+").tensors if tensor.name == norm.name)
    stored.data[:] = weights_of(Model(seed=Lora().seed), norm)
    np.testing.assert_array_equal(carried, logits(plain))


def test_a_split_model_takes_an_adapter(tiny_model, adapters, tmp_path):
    split = Files(write_model(tmp_path / "model.gguf", parts=3), {adapters[0]: 1})
    np.testing.assert_array_equal(logits(split), logits(split._replace(model=tiny_model)))


def halves(name: str, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[Tensor, ...]:
    return Tensor(f"{name}.lora_a", a, "F32", 1), Tensor(f"{name}.lora_b", b, "F32", 1)


@pytest.mark.parametrize(
    ("case", "made_for", "lora", "message"),
    [
        ("llama-F32", CASES["qwen3"], Lora(), "adapts the family .qwen3., and the model's is .llama."),
        ("llama-F32", Model(ffn=768), Lora(), "ffn_down.weight. is 768 x 256, and the model's tensor is 512 x 256"),
        ("llama-F32", Model(vocabulary=400), Lora(("token_embd",)), "token_embd.weight. is 256 x 400"),
        ("llama-F32", Model(layers=3), Lora(), "blk.2.attn_k.weight., which the model lacks"),
        ("llama-F32", None, Lora(more=halves("output.weight", (8, 256), (333, 8))[1:]), "lacks its other half"),
        ("llama-F32", None, Lora(more=halves("output.weight", (8, 256), (333, 4))), "do not fit together"),
        ("llama-F32", None, Lora(more=halves("output_norm.weight", (8, 256), (1, 8))), "cannot adapt in a llama"),
        ("llama-F32", None, Lora(more=(Tensor("output.bias", (333,), "F32", 1),)), "output.bias. is no part"),
        ("llama-F32", None, Lora(more=(Tensor("output_norm.weight", (8,), "F32", 1),)), "does not suit"),
        ("llama-F32", None, Lora(()), "changes no matrix"),
        ("llama-F32", None, Lora(settings={"adapter.type": "control"}), "only LoRA"),
        ("llama-F32", None, Lora(settings={"adapter.lora.alpha": float("nan")}), "alpha is nan"),
        ("llama-F32", None, Lora(settings={"adapter.alora.invocation_tokens": [5]}), "activated LoRA"),
        ("llama-F32", None, Lora(settings={"general.type": "model"}), "not a LoRA adapter"),
        ("mixtral", None, Lora(("ffn_up_exps",)), "the experts .blk.0.ffn_up_exps.weight."),
        ("gpt2", None, Lora(), "blk.0.ffn_up.weight., which snug cannot adapt in a gpt2"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(case, made_for, lora, message, snug, tmp_path):
    model = write_model(tmp_path / "model.gguf", CASES[case], sparse=True)
    adapter = write_adapter(tmp_path / "odd.gguf", made_for or CASES[case], lora)
    assert re.search(f"odd.gguf: .*{message}", snug("plan", model, "--lora", adapter, status=1).stderr)


def test_the_flags(snug, tiny_model, adapters, tmp_path):
    one, two = adapters
    base, first, both = (answer(snug, tiny_model, *flags) for flags in ([], ["--lora", one], [f"--lora={one},{two}"]))
    assert len({base, first, both}) == 3
    (odd := tmp_path / "a, b:c.gguf").symlink_to(one)
    assert answer(snug, tiny_model, "--lora", odd, "--lora", two) == both
    assert answer(snug, tiny_model, "--lora-scaled", f"{odd}:0") == base
    assert answer(snug, tiny_model, "--lora-scaled", f"{one}:0.5,{one}:0.5") == first
    assert "is not FILE:SCALE" in snug("plan", tiny_model, "--lora-scaled", one, status=2).stderr
    assert "after ADAPTER" in snug("plan", tiny_model, "--lora", tmp_path, status=2).stderr
    assert "16 adapters" in snug("plan", tiny_model, *["--lora", one] * 17, status=1).stderr
    assert "is a LoRA adapter, and no model" in snug("run", one, PROMPT, status=1).stderr
    with serve(snug, "-m", tiny_model, "--lora-scaled", one, 0, "--lora", two) as server:
        assert served_answer(server, tiny_model.name) == answer(snug, tiny_model, "--lora", two)


def test_a_modelfile_gives_adapters_and_show_gives_them_back(snug, tiny_model, adapters):
    one, two = adapters
    (snug.home / "my lora.gguf").symlink_to(one)
    add_model(snug, "tuned", tiny_model, "adapter ./my lora.gguf\r\n")
    assert answer(snug, "tuned") == answer(snug, tiny_model, "--lora", one)
    add_model(snug, "twice", "tuned", f"ADAPTER {two}")
    assert answer(snug, "twice") == answer(snug, "tuned", "--lora", two) != answer(snug, "tuned")

    shown = snug("show", "tuned", "--modelfile").stdout
    for name, text in [
        ("again", shown),
        ("by-name", re.sub("(?m)^FROM .*", "FROM tuned", shown)),
        ("from", shown.replace("ADAPTER", "FROM")),
    ]:
        (snug.home / "shown").write_text(text)
        snug("create", name, "-f", snug.home / "shown")
    with Chat(snug, tiny_model, "--lora", one) as chat:
        assert "Error" not in chat.command("/save saved")
    models = snug.json("list")["models"]
    assert len(models) == 6
    assert len({model["digest"] for model in models if model["name"] not in ("twice:latest", "saved:latest")}) == 1
    assert stored(snug, "saved") == stored(snug, "tuned")  # beside the chat's parameters


def test_create_refuses_an_adapter_for_another_model(snug, tiny_model, tmp_path):
    adapter = write_adapter(tmp_path / "other.gguf", Model(ffn=768))
    (tmp_path / "Modelfile").write_text(f"FROM {tiny_model}\nADAPTER {adapter}")
    assert "made for another model" in snug("create", "bad", "-f", tmp_path / "Modelfile", status=1).stderr
    assert not [path for path in store_of(snug).rglob("*") if path.is_file() and path.stat().st_size > 0]


def test_pull_and_push_carry_the_adapter(snug, registry, tiny_model, adapters):
    registry.image = sent = Image(model=tiny_model.read_bytes(), adapter=adapters[0].read_bytes())
    assert answer(snug, "tiny") == answer(snug, tiny_model, "--lora", adapters[0])
    registry.image = Image()
    snug("push", "tiny")
    assert (registry.image.manifest, registry.image.blobs) == (sent.manifest, sent.blobs)


def test_names_with_one_base_are_separate_loads(snug, tiny_model, adapters):
    add_model(snug, "base", tiny_model)
    expected = {"base": answer(snug, "base")}
    with serve(snug, "--ctx", 256) as server:
        for name, path in zip(("one", "two"), adapters, strict=True):
            body = {"model": name, "from": "base", "adapters": {"a.gguf": upload(server, path.read_bytes())}}
            server.post("/api/create", body | {"stream": False})
            expected[name] = answer(snug, "base", "--lora", path, "--host", server.url)
        assert {name: served_answer(server, name) for name in expected} == expected
        assert len(set(expected.values())) == 3

        def loaded() -> set[str]:
            return {model["name"].removesuffix(":latest") for model in server.get("/api/ps")["models"]}

        assert loaded() == {"base", "one", "two"}
        snug("stop", "base", "--host", server.url)
        assert loaded() == {"one", "two"}
        server.request("DELETE", "/api/delete", {"model": "one"}, 200)
        assert loaded() == {"two"}
        assert digest(adapters[0].read_bytes()) not in blobs_in(store_of(snug))
        body = {"model": "bad", "from": "base", "adapters": {"a.gguf": digest(tiny_model.read_bytes())}}
        assert "a.gguf: it is not a LoRA" in server.post("/api/create", body | {"stream": False}, 400)["error"]


def stored(snug, name) -> Files:
    lines = [line.split(" ", 1) for line in snug("show", name, "--modelfile").stdout.splitlines() if " " in line]
    return Files(dict(lines)["FROM"], {path: 1 for word, path in lines if word == "ADAPTER"})


@pytest.mark.parametrize(
    ("name", "modules", "settings"),
    [
        ("llama", ".", {}),
        ("qwen3", "proj", {"use_rslora": True, "lora_alpha": 3}),
        ("phi3", ".", {}),
        ("gpt2", "c_attn|c_proj", {}),
    ],
)
def test_a_peft_folder_gives_the_merged_models_logits(name, modules, settings, snug, tmp_path):
    config = CONFIGS[name]
    merged = write_peft(tmp_path / "peft", config, modules, **settings)
    add_model(snug, "tuned", write_checkpoint(tmp_path / "base", config, dtype="F32"), f"ADAPTER {tmp_path}/peft")
    add_model(snug, "merged", write_checkpoint(tmp_path / "merged", config, merged, dtype="F32"))
    tokens = [token % config["vocab_size"] for token in TOKENS]
    expected, tuned = logits(stored(snug, "merged"), tokens=tokens), stored(snug, "tuned")
    assert relative_errors(logits(tuned, tokens=tokens), expected).max() < 0.01
    assert relative_errors(logits(tuned._replace(adapters={}), tokens=tokens), expected).min() > 0.2


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("llama", {"use_dora": True}, "use_dora"),
        ("llama", {"alpha_pattern": {"q_proj": 2}}, "alpha_pattern"),
        ("llama", {"init_lora_weights": "pissa_niter_4"}, "changed the base model too"),
        ("mixtral", {}, "block_sparse_moe.experts.0.w1.lora_A"),
    ],
)
def test_a_peft_folder_that_is_no_plain_lora_is_refused(name, settings, message, snug, tmp_path):
    write_peft(tmp_path / "peft", CONFIGS[name], ".", **settings)
    write_checkpoint(tmp_path / "base", CONFIGS[name])
    (tmp_path / "Modelfile").write_text("FROM base\nADAPTER peft/adapter_model.safetensors")
    assert message in snug("create", "bad", "-f", tmp_path / "Modelfile", status=1).stderr


@pytest.fixture(scope="module")
def large(tmp_path_factory) -> Files:
    """The adapter's 48 MiB outweigh the slack in a plan."""
    return write_adapted(tmp_path_factory.mktemp("large"), SMALL, Lora(EVERYTHING, rank=144, weight_type="F16"))


@pytest.mark.measures_memory
def test_the_plan_bounds_the_peak(large, snug, record_property):
    (adapter,) = large.adapters
    (cpu,) = snug.json("plan", large.model, "--lora", adapter, "--ctx", 128, *AS_BENCH)["devices"]
    peak = snug.json(*fill(large.model, 128), "--lora", adapter)["peak_bytes"]
    record_property("total and peak", f"{cpu['total'] / MIB:.1f} {peak / MIB:.1f}")
    assert large.model.stat().st_size + adapter.stat().st_size < peak <= cpu["total"] <= 1.05 * peak + 32 * MIB


@pytest.mark.measures_memory
def test_paged_equals_resident(large):
    positions = [0, 1, 70, 71]
    with memory_group() as group:
        group.limit(72 * MIB)  # less than the model alone
        for path in (large.model, *large.adapters):
            evict(path)
        paged = logits(large, positions=positions, under=group.launcher)
        assert group.kills() == 0
    np.testing.assert_array_equal(paged.view(np.uint32), logits(large, positions=positions).view(np.uint32))


@pytest.mark.parametrize(
    ("name", "event", "settings"),
    [
        ("lora-llama-Q8_0", "run", []),
        pytest.param("lora-llama", "borrow", ["gpu-layers=1"], marks=pytest.mark.full),
        *(pytest.param(name, "run", [], marks=pytest.mark.full) for name in ADAPTED if name != "lora-llama-Q8_0"),
    ],
)
def test_a_card_gives_the_cpus_logits(name, event, settings, snug, cards, tmp_path, record_property):
    model, loras = ADAPTED[name]
    files, log = write_adapted(tmp_path, model, *loras), tmp_path / "cards.log"
    env = snug.environment(cards.env(f"log={log},bandwidth=100000GB"))
    placed = logits(files, f"devices={cards.first(1)}", *settings, positions=[63, 64], batch_tokens=64, env=env)
    assert f" {event} " in log.read_text()
    error = relative_errors(placed, logits(files, positions=[63, 64])).max()
    record_property("error", error)
    assert error < card_tolerance(model)


@pytest.mark.full
def test_ollama_and_snug_run_each_others_adapted_models(snug, real_model, tmp_path):
    smollm2 = Model(layers=30, width=576, ffn=1536, heads=9, kv_heads=3)
    adapter = write_adapter(tmp_path / "lora.gguf", smollm2, Lora(weight_type="F16", alpha=16))
    add_model(snug, "base", real_model)
    add_model(snug, "ours", real_model, f"ADAPTER {adapter}")

    def likeliest(client, model) -> dict[str, float]:
        body = {"model": model, "prompt": "The capital of France is", "raw": True, "logprobs": True}
        (first,) = client(body | {"top_logprobs": 20, "options": GREEDY | {"num_predict": 1}})["logprobs"]
        return {entry["token"]: entry["logprob"] for entry in first["top_logprobs"]}

    def distance(one: dict[str, float], other: dict[str, float]) -> float:
        return sum(abs(np.exp(one.get(token, -99)) - np.exp(other.get(token, -99))) for token in one | other)

    with serving(snug.home) as ollama:
        ollama("create", "theirs", "-f", snug.home / "Modelfile")
        theirs = {name: likeliest(lambda body: ollama.post("generate", **body), name) for name in ("ours", "theirs")}
    with serve(snug) as server:
        ask = lambda body: server.post("/api/generate", body | {"stream": False})  # noqa: E731
        ours = {name: likeliest(ask, name) for name in ("base", "ours", "theirs")}
    assert ours["ours"] == ours["theirs"]
    assert theirs["ours"] == theirs["theirs"]
    assert distance(ours["ours"], theirs["ours"]) < 0.15 < distance(ours["base"], theirs["ours"]) / 3
