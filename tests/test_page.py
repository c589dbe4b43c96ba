"""The web page, in Debian's Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import Snug
from image_cases import QWEN, encoded, picture, saved, write_case
from mock_hub import cut, on_file
from mock_registry import MockRegistry, weights
from ollama_store import Image, store_of
from parrot import write_parrot
from serving import add_model, serve, wait_until
from sizes import MIB

HTML = "<img src=x onerror=alert(1)>"
ANSWER = f"""<think>Ponder {HTML}</think># Title
**bold** `a<b` &amp; {HTML} <script>alert(2)</script>

[good](https://example.invalid/a) [bad](javascript:alert(3)) ![picture](https://example.invalid/p.png) main.py

3. three

| left | right |
|---|--:|
| a | 1 |

```html
<b>code</b>
```"""
GREEDY = "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\n"
THINKING = "{{ range .Messages }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ end }}"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "install chromium"
    with sync_playwright() as playwright:
        only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=program, args=only_loopback)


@pytest.fixture(scope="module")
def registry(tiny_model):
    registry = MockRegistry(Image(model=tiny_model.read_bytes()))
    yield registry
    registry.close()


@pytest.fixture(scope="module")
def snug(tmp_path_factory, registry):
    snug = Snug(tmp_path_factory.mktemp("home"))
    snug.drop_proxies()
    snug.env["SNUG_REGISTRY"] = registry.url
    return snug


@pytest.fixture(scope="module")
def server(snug):
    """It holds one model at a time. Only a served file's name can have HTML in it."""
    once = f"{GREEDY}PARAMETER num_predict 1\n"
    add_model(
        snug, "writer", write_parrot(snug.home / "writer", ANSWER), f"{once}PARAMETER tfs_z 2\nTEMPLATE {THINKING}"
    )
    add_model(snug, "endless", write_parrot(snug.home / "endless"), GREEDY)
    add_model(snug, "short", write_parrot(snug.home / "short", context=64), once)
    with serve(snug, write_parrot(snug.home / f"{HTML}.gguf"), env={"OLLAMA_MAX_LOADED_MODELS": 1}) as server:
        yield server


@pytest.fixture
def blank_page(browser):
    """Fails the test on a script's error, a dialog, a breach of the policy, or a request to another host."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture
def page(blank_page, server):
    blank_page.goto(server.url)
    return blank_page


def say(page, model: str, text: str) -> list[dict[str, str]]:
    """Returns the messages that the page sent."""
    page.get_by_label("Model", exact=True).select_option(f"{model}:latest")
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/api/chat") as sent:
        page.keyboard.press("Enter")
    return json.loads(sent.value.post_data)["messages"]


def pull(page, name: str):
    page.get_by_label("Model to pull").fill(name)
    page.keyboard.press("Enter")
    return page.locator("#pulls li").last


def running(server) -> int:
    return sum(model["running"] for model in server.get("/api/status")["models"])


def test_only_a_browser_gets_the_page(server):
    assert server.request("GET", "/").text == "Ollama is running"
    page = server.request("GET", "/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert "<title>snug</title>" in page.text and "default-src 'none'" in page.headers["Content-Security-Policy"]
    server.request("GET", "/page/..%2Fpage.cpp", status=404)


def test_an_answer_is_markdown_and_its_html_stays_text(page):
    say(page, "writer", HTML)
    answer = page.locator(".answer")
    expect(answer.locator(".warning").first).to_contain_text("tfs_z")
    expect(page.locator(".question")).to_have_text(HTML)
    expect(answer.locator("h1, strong, code")).to_have_text(["Title", "bold", "a<b", "<b>code</b>"])
    expect(answer.locator(".markdown")).to_contain_text(f"& {HTML} <script>alert(2)</script>")
    expect(answer.locator("ol")).to_have_attribute("start", "3")
    expect(answer.locator("td").last).to_have_css("text-align", "right")
    links = [link.get_attribute("href") for link in answer.locator("a").all()]
    assert links == ["https://example.invalid/a", "https://example.invalid/p.png"]
    assert page.locator("main :is(img, script, b)").count() == 0

    thought = answer.get_by_text(f"Ponder {HTML}")
    expect(thought).to_be_hidden()
    answer.get_by_text("Reasoning").press("Enter")
    expect(thought).to_be_visible()


def test_stop_ends_the_work_and_a_new_chat_forgets(page, server):
    say(page, "endless", "one")
    expect(page.locator(".answer")).to_contain_text("polly polly")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".answer footer")).to_contain_text("stopped")
    wait_until(lambda: running(server) == 0, "the answer's end")

    first, kept, second = say(page, "endless", "two")
    assert (first["content"], kept["role"], second["content"]) == ("one", "assistant", "two")
    assert kept["content"].strip() == page.locator(".markdown").first.inner_text().strip()
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("article")).to_have_count(0)
    assert say(page, "endless", "three") == [{"role": "user", "content": "three"}]
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def test_a_refused_question_comes_back_with_the_reason(page, snug):
    expect(page.locator("#model")).to_contain_text("short")
    snug("rm", "short")
    say(page, "short", "Hello")
    expect(page.get_by_role("alert")).to_contain_text("not found")
    expect(page.get_by_label("Message")).to_have_value("Hello")


def test_the_picture_shows_memory_the_queue_and_decisions(page, server):
    (served,) = [model["name"] for model in server.get("/api/tags")["models"] if HTML in model["name"]]
    expect(page.locator("#model")).to_contain_text(HTML)
    with server.http.stream(
        "POST", "/api/generate", json={"model": served, "prompt": "a", "options": {"temperature": 0}}
    ):
        expect(page.locator("#loaded")).to_contain_text(f"{served}Unload1 running")
        expect(page.locator("#devices")).to_contain_text(re.compile(rf"RAM.+ of .+{re.escape(served)}[\d.]+ MiB"))
        assert page.locator(".bar span").bounding_box()["width"] > 0
        say(page, "writer", "Hello")
        expect(page.locator("#queue .name")).to_have_text("writer:latest")
        expect(page.locator("#queue p")).to_have_text(server.get("/api/status")["queue"][0]["reason"])
        expect(page.locator("#decisions")).to_contain_text(HTML)
    expect(page.locator(".answer h1")).to_have_text("Title")
    page.get_by_label("Unload writer:latest").click()
    expect(page.locator("#loaded li, #queue li, .bar span, aside img")).to_have_count(0)
    expect(page.locator("#decisions span").first).to_have_text(server.get("/api/status")["decisions"][-1]["text"])


def test_a_pull_shows_its_progress_and_can_be_cancelled(page, snug, registry):
    expect(pull(page, HTML).get_by_role("alert")).to_contain_text(f"'{HTML}' is not a model's name")

    on_file(registry, cut(2 * MIB, stall=True), weights(registry.image), times=1)
    row = pull(page, "tiny")
    expect(row).to_contain_text("2.0 MiB of 5.2 MiB")
    assert 0.3 < float(row.locator("progress").get_attribute("value")) < 0.5
    row.get_by_text("Cancel").click()
    wait_until(lambda: not list(store_of(snug).glob("blobs/partial/*.lock")), "the pull's end")

    expect(pull(page, " ollama run tiny")).to_contain_text("Ready")
    expect(page.locator("#model")).to_have_value("tiny:latest")


def test_a_phone_shows_the_chat_or_the_server_within_its_width(page):
    page.set_viewport_size({"width": 360, "height": 640})
    say(page, "writer", "x" * 200)
    expect(page.locator(".answer footer")).to_be_visible()
    expect(page.locator("aside")).to_be_hidden()
    assert page.locator("html, #scroller").evaluate_all("all => all.map(part => part.scrollWidth)") == [360, 360]
    page.get_by_role("button", name="Server").click()
    expect(page.locator("#devices")).to_be_visible()


def test_the_page_asks_for_the_key_and_says_when_the_server_is_gone(blank_page, tmp_path):
    page = blank_page
    with serve(Snug(tmp_path), "--api-key", "sesame") as server:
        page.goto(server.url)
        page.get_by_label("API key", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That key was refused.")).to_be_visible()
        page.get_by_label("API key", exact=True).fill(" sesame ")
        page.keyboard.press("Enter")
        expect(page.locator("#welcome")).to_contain_text("no models yet")
        page.reload()
        expect(page.locator("#devices")).to_contain_text("RAM")
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")


HAND_OVER = """([kind, data]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], kind, { type: "image/png" }));
  const event = kind === "paste" ? new ClipboardEvent(kind, { clipboardData: transfer })
                                 : new DragEvent(kind, { dataTransfer: transfer });
  document.dispatchEvent(event);
}"""


def test_images_are_attached_pasted_and_dropped(snug, server, blank_page, tmp_path):
    model, projector = write_case(tmp_path, "seer", QWEN)
    add_model(snug, "seer", model, f"FROM {projector}\nPARAMETER num_predict 2")
    files = [saved(picture(60, 40, label)) for label in "abc"]
    page = blank_page
    page.goto(server.url)
    with page.expect_file_chooser() as chooser:
        page.get_by_label("Attach images").click()
    chosen = {HTML: files[0], "spare": files[1], "text": b"no image"}
    chooser.value.set_files([{"name": name, "mimeType": "image/png", "buffer": file} for name, file in chosen.items()])
    expect(page.locator("#attached .error")).to_contain_text("text is not a JPEG")
    page.get_by_label("Remove spare").click()
    for kind, file in zip(("paste", "drop"), files[1:], strict=True):
        page.evaluate(HAND_OVER, [kind, encoded(file)])
        expect(page.get_by_role("img", name=kind)).to_be_visible()

    say(page, "endless", "look")
    expect(page.locator(".answer .error")).to_contain_text("does not support images")
    expect(page.locator("#attached canvas")).to_have_count(3)
    assert say(page, "seer", "look") == [{"role": "user", "content": "look", "images": [*map(encoded, files)]}]
    expect(page.locator(".answer footer")).to_contain_text("2 tokens")
    expect(page.locator(".question canvas")).to_have_count(3)
    snug("rm", "seer")
