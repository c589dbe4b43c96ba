"""Images, from their files to the logits, through every way in."""

import json
import re
import signal
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from adapter_cases import EVERYTHING, Lora, write_adapter, write_merged
from cgroups import evict, memory_group
from conftest import ROOT, Snug
from image_cases import (
    ANSWER_TOKENS,
    CASES,
    GEMMA,
    IMAGES,
    KEPT,
    MESSAGES,
    QWEN,
    encoded,
    inputs_digest,
    picture,
    saved,
    write_case,
    write_projector,
)
from model_writer import read_gguf, write_gguf
from serving import add_model, serve
from sizes import MIB
from terminal import Terminal

RECORDED = json.loads((ROOT / "tests/oracles/images.json").read_text())
TOLERANCE = 0.02  # of a log probability: the KV cache and the encoder's attention have F16
GREEDY = "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\n"
FLAGS = "--temp", 0, "--repeat-penalty", 1, "-n", ANSWER_TOKENS, "--ctx", 512
SMALL = saved(picture(64, 40))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {name: write_case(tmp_path_factory.mktemp(name), name, case) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def snug(tmp_path_factory, files):
    snug = Snug(tmp_path_factory.mktemp("home"))
    for name, (model, projector) in files.items():
        add_model(snug, name, model, f"FROM {projector}\n{GREEDY}")
    return snug


@pytest.fixture(scope="module")
def server(snug):
    with serve(snug, "--ctx", 512) as server:
        yield server


def chat(server, model, messages, status=200, tokens=ANSWER_TOKENS, **more):
    body = {"model": model, "messages": messages, "stream": False, "options": {"num_predict": tokens}}
    return server.post(
        "/api/chat", body | {"logprobs": True, "top_logprobs": KEPT, "return_tokens": True} | more, status
    )


def showing(*images: bytes, text="what is this"):
    return [{"role": "user", "content": text, "images": [encoded(image) for image in images]}]


def likeliest(reply) -> list[list[float]]:
    return [[each["logprob"] for each in step["top_logprobs"]] for step in reply["logprobs"]]


def error_of(reply, name) -> float:
    return float(np.abs(np.subtract(likeliest(reply)[0], RECORDED[name]["likeliest"][0])).max())


def assert_as_recorded(reply, name, tolerance=TOLERANCE):
    assert (reply["prompt_eval_count"], reply["tokens"]) == (RECORDED[name]["prompt_tokens"], RECORDED[name]["answer"])
    np.testing.assert_allclose(likeliest(reply), RECORDED[name]["likeliest"], atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_the_answer_agrees_with_transformers(name, files, server, record_property):
    assert inputs_digest(*files[name]) == RECORDED[name]["inputs"], "the case has changed: run record_images.py"
    reply = chat(server, name, MESSAGES)
    record_property("error", error_of(reply, name))
    assert_as_recorded(reply, name)


@pytest.mark.parametrize(
    ("name", "key", "wrong"),
    [("gemma3", "vision.image_std", [0.5, 0.5, 0.6]), ("qwen25vl", "vision.window_size", 140)],
)
def test_a_wrong_setting_fails_the_tolerance(name, key, wrong, files, snug, server, tmp_path, record_property):
    case = replace(CASES[name], settings={**CASES[name].settings, key: wrong})
    add_model(snug, "wrong", files[name][0], f"FROM {write_projector(tmp_path / 'wrong.gguf', case)}\n{GREEDY}")
    error = error_of(chat(server, "wrong", MESSAGES), name)
    record_property("error", error)
    assert error > 2 * TOLERANCE


OLLAMAS_NAMES = {
    "gemma3": {"patch_embd": "patch_embedding", "position_embd": "position_embedding", "post_ln": "post_layernorm"}
    | {".ln": ".layer_norm", "attn_out": "attn_output", "ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2", "mm.": "mm.mm_"},
    "qwen25vl": {"embd.weight.1": "embd_1.weight", "embd.weight": "embd_0.weight", "post_ln": "merger.ln_q"}
    | {"mm.": "v.merger.mlp."},
}


@pytest.mark.parametrize("name", CASES)
def test_ollamas_files_hold_the_encoder_themselves(name, files, snug, server, tmp_path):
    (metadata, arrays), (eyes, tensors) = map(read_gguf, files[name])
    for tensor, array in tensors.items():
        for ours, theirs in OLLAMAS_NAMES[name].items():
            tensor = tensor.replace(ours, theirs)
        arrays[tensor] = array
    metadata = {re.sub("^(qwen2vl|clip)", name, key): value for key, value in (metadata | eyes).items()}
    metadata = {key: value for key, value in metadata.items() if not re.search("_mean|_std|n_wa|proj|use_|has_", key)}
    if name == "qwen25vl":
        metadata["qwen25vl.rope.mrope_section"] = metadata.pop("qwen25vl.rope.dimension_sections")[:3]
        metadata["qwen25vl.vision.fullatt_block_indexes"] = [1]
    add_model(snug, "merged", write_gguf(tmp_path / "merged.gguf", name, metadata, arrays), GREEDY)
    assert_as_recorded(chat(server, "merged", MESSAGES), name)


def test_an_early_projector_has_two_names_swapped(files, snug, server, tmp_path):
    metadata, arrays = read_gguf(files["gemma3"][1])
    swap = {"_up": "_down", "_down": "_up"}
    arrays = {re.sub("_up|_down", lambda found: swap[found[0]], name): array for name, array in arrays.items()}
    early = write_gguf(tmp_path / "early.gguf", "clip", metadata, arrays)
    add_model(snug, "early", files["gemma3"][0], f"FROM {early}\n{GREEDY}")
    assert_as_recorded(chat(server, "early", MESSAGES), "gemma3")


@pytest.mark.parametrize("name", CASES)
def test_an_adapter_beside_a_projector_gives_the_merged_models_answer(name, snug, server, tmp_path):
    untied = replace(CASES[name].model, tied=False)
    model, projector = write_case(tmp_path, name, replace(CASES[name], model=untied))
    adapter = write_adapter(tmp_path / "lora.gguf", untied, Lora(EVERYTHING))
    add_model(snug, "plain", model, f"FROM {projector}\n{GREEDY}")
    add_model(snug, "tuned", "plain", f"ADAPTER {adapter}")
    add_model(snug, "merged", write_merged(tmp_path / "merged.gguf", model, adapter), f"FROM {projector}\n{GREEDY}")
    plain, tuned, merged = (chat(server, each, showing(SMALL)) for each in ("plain", "tuned", "merged"))
    np.testing.assert_allclose(likeliest(tuned), likeliest(merged), atol=TOLERANCE)
    assert np.abs(np.subtract(likeliest(plain), likeliest(merged))).max() > 10 * TOLERANCE

    (path := tmp_path / "a.png").write_bytes(SMALL)
    by_flags = snug.json("run", model, "--lora", adapter, "--mmproj", projector, "what is this", path, *FLAGS)
    assert by_flags["tokens"] == tuned["tokens"]


def png_chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def interlaced_in_16_bits(more: bytes = b"") -> bytes:
    """Pillow reads such files, and does not write them."""
    pixels = (np.asarray(picture(64, 40), ">u2") << 8 | np.asarray(picture(64, 40, "low"))).astype(">u2")
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b"".join(b"\0" + row.tobytes() for y, x, down, right in passes for row in pixels[y::down, x::right])
    start = SMALL[:8] + png_chunk(b"IHDR", struct.pack(">IIBBBBB", 64, 40, 16, 2, 0, 0, 1))
    return start + more + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")


def with_orientation(code: int) -> bytes:
    exif = Image.Exif()
    exif[0x112] = code
    return saved(picture(64, 40), "JPEG", exif=exif)


def translucent() -> Image.Image:
    image = picture(64, 40)
    image.putalpha(picture(64, 40, "alpha").convert("L").point(lambda level: 255 * (level > 128)))
    return image


FORMS = {
    **{f"jpeg-turned-{code}": with_orientation(code) for code in range(1, 9)},
    "jpeg-progressive": saved(picture(64, 40), "JPEG", progressive=True),
    "jpeg-grey": saved(picture(64, 40).convert("L"), "JPEG"),
    "png-palette": saved(picture(64, 40).quantize(16)),
    "png-palette-with-a-hole": saved(picture(64, 40).quantize(4), transparency=1),
    "png-one-bit": saved(picture(64, 40).convert("1")),
    "png-grey-translucent": saved(translucent().convert("LA")),
    "png-interlaced-with-a-gamma": interlaced_in_16_bits(png_chunk(b"gAMA", (100_000).to_bytes(4))),
    "png-translucent": saved(translucent()),
    "webp": saved(picture(64, 40), "WEBP"),
    "webp-translucent": saved(translucent(), "WEBP", lossless=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_gives_the_pixels_that_pillow_finds(form, server, tmp_path):
    (tmp_path / "image").write_bytes(FORMS[form])
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "image")).convert("RGBA")
    plain = saved(Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB"))
    first, second = (likeliest(chat(server, "qwen25vl", showing(file), tokens=1)) for file in (FORMS[form], plain))
    assert first == second


@pytest.mark.parametrize("name", CASES)
def test_an_image_is_reused_and_never_taken_for_another(name, server):
    question = showing(saved(picture(300, 200, "one")))
    first = chat(server, name, question)
    other = chat(server, name, showing(saved(picture(300, 200, "two"))))
    assert likeliest(other) != likeliest(first) and other["prompt_reused_count"] < 10
    later = [*question, {"role": "assistant", "content": "blots"}, {"role": "user", "content": "and then"}]
    chat(server, name, question)
    assert chat(server, name, later)["prompt_reused_count"] >= first["prompt_eval_count"] - 1
    assert likeliest(chat(server, name, question)) == likeliest(first)


@pytest.mark.parametrize("name", CASES)
def test_neighbours_drafts_and_threads_change_no_bit(name, files, snug, server):
    shared = saved(picture(300, 200, "shared"))
    conversations = [MESSAGES, showing(), showing(SMALL, shared), showing(shared), showing(shared, text="who")]
    with ThreadPoolExecutor(len(conversations)) as pool:
        together = list(pool.map(lambda each: likeliest(chat(server, name, each, tokens=24)), conversations))
    with serve(snug, "--ctx", 512, "--parallel", 1, "--threads", 1, "--draft", files[name][0]) as alone:
        assert [likeliest(chat(alone, name, each, tokens=24)) for each in conversations] == together


def test_every_chat_route_takes_an_image(server):
    data, url = encoded(SMALL), f"data:image/png;base64,{encoded(SMALL)}"
    expected = chat(server, "qwen25vl", showing(SMALL))
    text, count = expected["message"]["content"], expected["prompt_eval_count"]
    assert text != chat(server, "qwen25vl", showing(saved(picture(64, 40, "other"))))["message"]["content"]

    def ask(path, key, *parts, limit="max_tokens"):
        body = {"model": "qwen25vl", key: [{"role": "user", "content": parts}]}
        return server.post(path, body | ({limit: ANSWER_TOKENS} if limit else {}))

    words, image = {"type": "text", "text": "what is this"}, {"type": "image_url", "image_url": {"url": url}}
    reply = ask("/v1/chat/completions", "messages", image, words)
    assert (reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]) == (text, count)
    assert ask("/v1/chat/completions", "messages", words, image)["choices"][0]["message"]["content"] != text
    reply = ask("/v1/responses", "input", {"type": "input_image", "image_url": url}, words, limit="max_output_tokens")
    assert reply["output"][0]["content"][0]["text"] == text
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    assert ask("/v1/messages", "messages", block, words)["content"][0]["text"] == text
    assert ask("/v1/messages/count_tokens", "messages", block, words, limit=None)["input_tokens"] == count

    body = {"model": "qwen25vl", "prompt": "what is this", "stream": False, "options": {"num_predict": ANSWER_TOKENS}}
    reply = server.post("/api/generate", body | {"images": [data]})
    assert reply["response"] == text
    server.post("/api/generate", body | {"context": reply["context"]})
    assert "vision" in server.post("/api/show", {"model": "qwen25vl"})["capabilities"]
    assert server.get("/props?model=qwen25vl")["modalities"]["vision"]


def test_truncation_drops_a_turn_with_its_image(server):
    turns = [[*showing(saved(picture(64, 40, str(turn)))), {"role": "assistant", "content": "ok"}] for turn in range(7)]
    messages = [message for turn in turns for message in turn][:-1]
    assert chat(server, "gemma3", messages, 400, truncate=False)["n_prompt_tokens"] > 7 * 81
    cut = chat(server, "gemma3", messages, truncate=True)
    assert likeliest(cut) == likeliest(chat(server, "gemma3", messages[-2 * (cut["prompt_eval_count"] // 100) + 1 :]))


def with_size(width: int, height: int) -> bytes:
    file = saved(picture(8, 8), "JPEG")
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + height.to_bytes(2) + width.to_bytes(2) + file[at + 4 :]


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([SMALL, b"GIF89a"], "image 2: the file is not a JPEG, PNG or WebP image"),
        ([SMALL[:20]], "PNG file cannot be decoded"),
        ([SMALL[:-100]], "PNG file cannot be decoded"),
        ([FORMS["jpeg-grey"][:-100]], "JPEG file cannot be decoded"),
        ([FORMS["webp"][:-100]], "WebP file cannot be decoded"),
        ([saved(picture(8, 8).convert("CMYK"), "JPEG")], "CMYK"),
        ([with_size(9000, 9000)], "9000 x 9000 pixels, and the limit is"),
        ([saved(picture(402, 2))], "at most 200 times"),
        ([SMALL] * 65, "65 images, and the limit is 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_and_costs_no_worker(images, cause, server):
    assert cause in chat(server, "qwen25vl", showing(*images), 400, stream=True)["error"]
    assert "process" not in server.log()


@pytest.mark.measures_memory
def test_a_pngs_packed_texts_take_no_memory(snug, tmp_path):
    def peak(texts: int) -> int:
        text = png_chunk(b"zTXt", b"note\0\0" + zlib.compress(b"x" * 7 * MIB))
        (path := tmp_path / "a.png").write_bytes(interlaced_in_16_bits(text * texts))
        under = ["/usr/bin/time", "--format=%M"]
        return 1024 * int(snug("run", "qwen25vl", path, *FLAGS, under=under).stderr.split()[-1])

    assert peak(30) < peak(0) + 8 * MIB


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"projector_type": "mlp"}, "of the kind .mlp."),
        ({"projector_type": "qwen2.5vl_merger"}, "for a qwen2vl model"),
        ({"vision.patch_size": 6}, "position_embd.weight is 48 x 1296"),
        ({"vision.image_std": [0.0] * 3}, "image_std"),
        ({"vision.block_count": 1}, "no use for"),
    ],
)
def test_a_useless_projector_leaves_the_text(change, cause, files, snug, server, tmp_path):
    projector = write_projector(tmp_path / "odd.gguf", replace(GEMMA, settings=GEMMA.settings | change))
    add_model(snug, "odd", files["gemma3"][0], f"FROM {projector}")
    assert re.search(f"does not support images: .*{cause}", chat(server, "odd", showing(SMALL), 400)["error"])
    assert server.post("/api/show", {"model": "odd"})["capabilities"] == ["completion"]


@pytest.mark.parametrize("written", ["{}/a b.PNG", "'{}/a b.PNG'", '"{}/a b.PNG"', r"{}/a\ b.PNG", "~/a b.PNG"])
def test_run_takes_an_images_path(written, files, snug, server):
    (snug.home / "a b.PNG").write_bytes(SMALL)
    model, projector = files["qwen25vl"]
    answer = snug.json("run", model, "--mmproj", projector, "what is this", written.format(snug.home), *FLAGS)
    assert answer["tokens"] == chat(server, "qwen25vl", showing(SMALL))["tokens"]


def test_run_says_what_it_does_not_show(files, snug, tmp_path):
    (path := tmp_path / "a.png").write_bytes(SMALL)
    model, projector = files["qwen25vl"]
    assert "does not support images" in snug("run", model, f"see {path}", status=2).stderr
    assert "no such file" in snug("run", model, f"see {tmp_path}/b.png", *FLAGS).stderr
    snug("run", model, *FLAGS, stdin=f"piped text names no image: {path}")
    assert "not a vision projector" in snug("plan", model, "--mmproj", model, status=2).stderr
    assert "reads only text, since its projector" in snug("plan", files["gemma3"][0], "--mmproj", projector).stderr


def test_a_chat_keeps_its_image_here_and_through_a_server(snug, server, tmp_path):
    (path := tmp_path / "a.png").write_bytes(SMALL)
    counts = []
    for env in ({}, {"OLLAMA_HOST": server.url}):
        with Terminal(snug, "run", "gemma3", "-n", 1, "--verbose", env=env) as terminal:
            for message in (f"look at {path}", "and now"):
                terminal.expect(">>> ")
                terminal.type(f"{message}\r")
                shown = terminal.expect(r"prompt: \d+ tokens, \d+ reused")
            counts.append([int(count) for count in re.findall(r"\d+", shown)[-2:]])
    assert counts[0][0] == counts[1][0] and min(reused for _, reused in counts) > 81


@pytest.mark.parametrize("name", CASES)
def test_an_answer_with_an_image_survives_its_worker(name, snug, tmp_path):
    (path := tmp_path / "a.png").write_bytes(saved(IMAGES[0]))
    command = "run", name, path, "--ctx", 512, "-n", 40, "--json"
    fault = {"SNUG_TEST_WORKER_FAULT": f"{int(signal.SIGKILL)} 20 {tmp_path / 'killed'}"}
    interrupted = snug(*command, env=fault)
    assert (tmp_path / "killed").exists()
    assert json.loads(interrupted.stdout)["tokens"] == json.loads(snug(*command).stdout)["tokens"]


def test_images_give_way_where_only_text_fits(files, snug, tmp_path):
    (path := tmp_path / "a.png").write_bytes(SMALL)
    text = snug.json("plan", files["gemma3"][0], "--ctx", 512)
    seeing = snug.json("plan", "gemma3", "--ctx", 512)
    assert seeing["images"] and not text["images"]
    assert seeing["devices"][0]["scratch"] > text["devices"][0]["scratch"] + 96 * MIB
    tight = *FLAGS, "--memory", text["devices"][0]["total"] + 8 * MIB
    assert "images are left out" in snug("run", "gemma3", "hello", *tight).stderr
    assert "without room for images" in snug("run", "gemma3", path, *tight, status=3).stderr


# The encoders' scratch outweighs the room that the plan keeps for files, as the real ones' does.
WIDE = {
    "gemma3": replace(GEMMA, settings=GEMMA.settings | {"vision.image_size": 256}, ffn=12288, layers=1),
    "qwen25vl": replace(QWEN, settings=QWEN.settings | {"vision.image_max_pixels": None}, ffn=12288, layers=1),
}


@pytest.mark.measures_memory
@pytest.mark.parametrize("name", ["gemma3", pytest.param("qwen25vl", marks=pytest.mark.full)])
def test_the_plan_bounds_the_peak_and_paged_equals_resident(name, snug, tmp_path, record_property):
    wide = WIDE[name]
    settings = {key: value for key, value in wide.settings.items() if value is not None}
    large = replace(wide.model, weight_type="Q8_0", output_type="Q8_0", layers=2, ffn=32768)
    model, projector = write_case(tmp_path, name, replace(wide, settings=settings, model=large))
    (path := tmp_path / "photo.jpg").write_bytes(saved(IMAGES[0].resize((4000, 3000)), "JPEG", progressive=True))
    flags = model, "--mmproj", projector, "--ctx", 1536, "--threads", 2, "--min-speed", 0
    whole = snug.json("plan", *flags)["devices"][0]["total"]
    answers = []
    for limit in ([], ["--memory", whole - 24 * MIB]):
        plan = snug.json("plan", *flags, *limit)
        assert plan["images"] and (plan["devices"][-1]["kind"] == "disk") == bool(limit)
        with memory_group() as group:
            evict(model)
            evict(projector)
            answers.append(snug.json("run", *flags, *limit, path, "-n", 8, "--seed", 1, under=group.launcher)["tokens"])
            total, peak = plan["devices"][0]["total"], group.peak()
        record_property("total and peak", f"{total / MIB:.1f} {peak / MIB:.1f}")
        assert peak <= total <= 1.05 * peak + (96 + 48) * MIB
    assert answers[0] == answers[1]


@pytest.mark.parametrize("name", ["qwen25vl", pytest.param("gemma3", marks=pytest.mark.full)])
def test_a_card_runs_the_model_with_images(name, cards, snug):
    with serve(snug, "--ctx", 512, "--parallel", 1, "--devices", cards.first(1), env=cards.env()) as server:
        assert_as_recorded(chat(server, name, MESSAGES), name, 3 * TOLERANCE)
        assert server.get("/api/ps")["models"][0]["size_vram"] > 0
