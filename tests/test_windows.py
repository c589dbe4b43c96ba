"""snug.exe, under Wine. `./dev test windows` runs these."""

import hashlib
import json
import re
import shutil
import signal
import ssl
import subprocess
import termios
import zipfile
from contextlib import closing, contextmanager

import pytest

import real_ollama
import wine
from chatting import CTRL_C, CTRL_D, PROMPT
from conftest import ROOT, Snug
from image_cases import CASES, picture, saved, write_case
from mock_hub import REPOSITORY, MockHub, Reply
from mock_registry import MockRegistry
from ollama_store import Image, blobs_in, store_of
from parrot import GREEDY, prompt_tokens, write_parrot
from reciter import recital, write_reciter
from serving import serve, wait_until
from sizes import MIB
from terminal import Terminal
from wine import WINDOWS_BUILD, WindowsSnug, windows_path

pytestmark = [pytest.mark.full, pytest.mark.windows]

ODD = "Zoë's 模型 🦙"
FRANCE = "What is the capital of France?"
SIGABRT_ON_WINDOWS = 22


@pytest.fixture(scope="module", autouse=True)
def _wine():
    with wine.running():
        yield


@pytest.fixture
def snug(tmp_path) -> WindowsSnug:
    (tmp_path / ODD).mkdir()
    return WindowsSnug(tmp_path / ODD)


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return write_parrot(tmp_path_factory.mktemp("models") / "parrot.gguf", "é\n")


@contextmanager
def serving(snug, *args):
    with serve(snug, *args) as server:
        yield server
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert server.log().endswith("stopped\n")


def test_the_os_tests(snug):
    assert "[  PASSED  ]" in WindowsSnug(snug.home, WINDOWS_BUILD / "src/os/os_test.exe")().stdout


def test_a_real_model_answers_alike_resident_and_paged(snug, real_model, parrot):
    model = windows_path(real_model)
    question = ("run", model, FRANCE, "--ctx", 256, "-n", 24, *GREEDY)
    resident = snug.json(*question)
    assert "Paris" in resident["text"]

    cap = ("--memory", "100M", "--min-speed", 0)
    places = {device["kind"]: device for device in snug.json("plan", model, "--ctx", 256, *cap)["devices"]}
    assert places["disk"]["weights"] > 64 * MIB
    assert snug.json(*question, *cap)["tokens"] == resident["tokens"]
    tests = ("--ctx", 256, "--prompt", 16, "--gen", 2)
    tiny = snug.json("bench", parrot, *tests)
    wines_own = max(tiny["peak_bytes"] - tiny["planned_bytes"], 0)
    assert 64 * MIB < snug.json("bench", model, *tests, *cap)["peak_bytes"] - wines_own <= 100 * MIB

    refusal = snug.json("plan", model, "--memory", "20M", status=3)
    assert refusal["needed"] > refusal["available"]
    assert list((snug.home / "AppData/Local/snug").glob("bandwidth-*"))


def test_the_answer_is_that_of_linux(snug, real_model, tmp_path):
    question = ("run", real_model, FRANCE, "--ctx", 256, "-n", 8, *GREEDY)
    assert snug.json(*question)["tokens"] == Snug(tmp_path).json(*question)["tokens"]


def test_arguments_and_paths_are_utf8_and_streams_are_bytes(snug, parrot):
    model = windows_path(shutil.copy(parrot, snug.home / f"{ODD}.gguf"))
    run = ("run", model, "-n", 2, *GREEDY)
    for words in (ODD, '"quoted" back\\', "*"):
        assert snug.json(*run, words)["prompt_tokens"] == prompt_tokens(words)
    assert snug(*run, "--raw", "hi").stdout.startswith("é\né\n")
    assert snug.json(*run, stdin="\ufeffone\r\ntwo\r\n")["prompt_tokens"] == prompt_tokens("one\ntwo")
    # The C library would drop the first and stop at the third.
    assert len(json.loads(snug("tokenize", model, stdin="\r\n\x1a.").stdout)) == 4
    absent = windows_path(snug.home / "absent.gguf")
    for path in (absent, absent.replace("\\", "/")):
        assert f"cannot open {path}: No such file" in snug("run", path, "hi", status=1).stderr


def test_a_modelfile_from_notepad_and_names_that_are_no_file_names(snug, parrot):
    shutil.copy(parrot, snug.home / f"{ODD}.gguf")
    modelfile = snug.home / "Modelfile"
    modelfile.write_bytes(f'FROM ".\\{ODD}.gguf"\r\nSYSTEM {ODD}\r\n'.encode("utf-16"))
    snug("create", "mine:v1", "-f", windows_path(modelfile))
    assert snug("show", "mine:v1", "--system").stdout == ODD
    assert (store_of(snug) / "manifests/registry.ollama.ai/library/mine/v1").is_file()

    names = ["mine:v1.", "nul:con", "localhost:5000/aux/mine:v1"]
    for name in names:
        snug("cp", "mine:v1", name)
    assert {model["name"] for model in snug.json("list")["models"]} == {"mine:v1", *names}
    assert snug.json("run", "nul:con", "hi", "-n", 1)["prompt_tokens"] == prompt_tokens(ODD, "hi")
    snug("rm", "mine:v1", *names)
    assert blobs_in(store_of(snug)) == {}


def test_an_image_is_named_by_a_windows_path(snug):
    model, projector = write_case(snug.home, "qwen25vl", CASES["qwen25vl"])
    (snug.home / "a b.png").write_bytes(saved(picture(64, 40)))
    run = ("run", model, "--mmproj", projector, "--ctx", 512, "-n", 1, "what is this")
    seen = snug.json(*run, f'"{windows_path(snug.home / "a b.png")}"')["prompt_tokens"]
    assert seen == snug.json(*run, snug.home / "a b.png")["prompt_tokens"]
    assert "no such file" in snug(*run, r"C:\absent.png").stderr


def test_an_answer_survives_its_worker(snug):
    model = write_reciter(snug.home / "reciter.gguf")
    fault = {"SNUG_TEST_WORKER_FAULT": f"{SIGABRT_ON_WINDOWS} 12 {windows_path(snug.home / 'once')}"}
    done = snug("run", model, "1", "--raw", "-n", 24, "--ctx", 512, *GREEDY, "--json", env=fault)
    assert "crashed (abort); restarting" in done.stderr
    assert json.loads(done.stdout)["tokens"] == recital(24)


def test_a_pull_over_https_is_resumed_after_ctrl_c(snug, real_model):
    key, certificate = snug.home / "key.pem", snug.home / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    stranger = snug.home / "stranger.pem"
    for made in (stranger, certificate):
        subprocess.run([*command.split(), "-keyout", key, "-out", made], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    name, weights = f"hf.co/{REPOSITORY}", real_model.read_bytes()

    def stall(request, reply):
        return Reply(reply.status, reply.body, reply.headers, cut=20 * MIB, stall=len(reply.body) > 20 * MIB)

    def partial_bytes():
        return sum(path.stat().st_size for path in store_of(snug).glob("blobs/partial/*"))

    with closing(MockHub(tls)) as hub:
        hub.files = {"smol-Q8_0.gguf": weights}
        snug.env |= {
            "HF_ENDPOINT": hub.url.replace("127.0.0.1", "localhost"),
            "SSL_CERT_FILE": windows_path(stranger),
            "CURL_CA_BUNDLE": "",
        }
        assert "certificate" in snug("pull", name, status=1).stderr

        snug.env["SSL_CERT_FILE"] = windows_path(certificate)
        hub.tamper = lambda request, reply: stall(request, reply) if len(reply.body) > 20 * MIB else None
        with subprocess.Popen([snug.path, "pull", name], env=snug.env) as pull:
            wait_until(lambda: partial_bytes() >= 16 * MIB or pull.poll() is not None)
            pull.send_signal(signal.SIGINT)
        assert snug.json("list")["models"] == []
        hub.tamper = lambda request, reply: None
        hub.requests.clear()
        snug("pull", name)
        assert not [asked for asked in hub.ranges(".gguf") if asked is None or re.fullmatch(r"bytes=0-\d{7,}", asked)]
    assert (store_of(snug) / f"blobs/sha256-{hashlib.sha256(weights).hexdigest()}").read_bytes() == weights
    assert "Paris" in snug("run", name, FRANCE, "--ctx", 256, "-n", 12, *GREEDY).stdout


def test_a_registry_with_a_port_is_pulled_from_with_ollamas_key(snug, parrot):
    key = snug.home / ".ollama/id_ed25519"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with closing(MockRegistry(Image(model=parrot.read_bytes()))) as registry:
        registry.token = "secret"
        name = f"{registry.url.removeprefix('http://')}/library/tiny:latest"
        snug("pull", name, "--insecure")
        snug("pull", "tiny", env={"SNUG_REGISTRY": registry.url})
    public_key = key.with_suffix(".pub").read_text().split()[1]
    assert any(request.headers.get("Authorization", "").startswith(public_key) for request in registry.requests)
    assert {model["name"] for model in snug.json("list")["models"]} == {name, "tiny:latest"}
    assert blobs_in(store_of(snug)) == registry.image.blobs


def test_the_ollama_program_is_served(snug, real_model):
    with serving(snug) as server:
        ollama = real_ollama.Ollama(snug.home, f"127.0.0.1:{server.port}", snug.env["SNUG_REGISTRY"])
        shutil.copy(real_model, snug.home / "smol.gguf")
        (snug.home / "Modelfile").write_text("FROM smol.gguf\nPARAMETER temperature 0\nPARAMETER num_predict 12")
        ollama("create", "smol", "-f", snug.home / "Modelfile")
        assert "Paris" in ollama("run", "smol", FRANCE)
        assert re.search(r"smol:latest .*100% CPU", ollama("ps"))
        assert "Paris" in snug("run", "smol", FRANCE, env={"OLLAMA_HOST": server.url}).stdout
        chat = {"model": "smol", "messages": [{"role": "user", "content": FRANCE}], "stream": True}
        assert server.stream("/v1/chat/completions", chat)[-1] == "[DONE]"
        assert "<html" in server.request("GET", "/", headers={"Accept": "text/html"}).text
        assert "is in use" in snug("serve", "--host", f"127.0.0.1:{server.port}", status=1).stderr
        ollama("rm", "smol")
        wait_until(lambda: not blobs_in(store_of(snug)).keys() & {f"sha256:{real_model.name[7:]}"})


def test_the_console(snug, parrot):
    with Terminal(snug, "run", parrot, *GREEDY, "--verbose", "-n", 2) as chat:
        chat.expect(PROMPT.strip())
        wait_until(lambda: not termios.tcgetattr(chat.keyboard)[3] & termios.ICANON, "Wine to take the keyboard")
        chat.type("Zoë 模\r")
        assert "é" in chat.expect(rf"prompt:\D+{prompt_tokens('Zoë 模')}\b")
        chat.expect(PROMPT.strip())
        chat.type("/set parameter num_predict -1\r")
        chat.expect(PROMPT.strip())
        chat.type("go on\r")
        chat.expect("é[^é]+é[^é]+é")
        chat.type(CTRL_C)
        chat.expect("answer:")
        chat.expect(PROMPT.strip())
        chat.type(CTRL_D)
        chat.finish()


def test_the_zip_runs_alone_and_loads_the_ggml_beside_it(snug):
    [archive] = WINDOWS_BUILD.glob("snug-*.zip")
    zipfile.ZipFile(archive).extractall(snug.home)
    folder = snug.home / archive.stem
    assert {"curl", "openssl", "fmt", "mingw-w64-common"} <= {path.name for path in (folder / "licences").iterdir()}
    unpacked = WindowsSnug(snug.home, folder / "snug.exe")

    def gpu_log():
        log = snug.home / "gpu.log"
        log.unlink(missing_ok=True)
        assert unpacked.json("machine", env={"SNUG_GPU_LOG": windows_path(log)})["gpus"] == []
        return log.read_text()

    assert "ggml-base is in none of these folders" in gpu_log()

    # Stand-ins, since ggml is not to be had for Windows here. The backend finds no card, and says so through the base.
    names = set(re.findall(r"X\((\w+)\)", (ROOT / "src/backends/gpu/ggml/library.h").read_text())) - {"log_set"}
    base = "".join(f"void* ggml_{name}(void) {{ return 0; }}" for name in names)
    base += """static void (*sink)(int, const char*, void*);
        void ggml_log_set(void* function) { sink = function; }
        void say(const char* text) { sink(2, text, 0); }"""
    backend = 'void say(const char*); void* ggml_backend_init(void) { say("0 cards found"); return ""; }'
    for name, code, needs in (("base", base, []), ("vulkan", backend, ["ggml-base.dll"])):
        command = ["x86_64-w64-mingw32-gcc-posix", "-shared", "-o", f"ggml-{name}.dll", *needs, "-xc", "-"]
        subprocess.run(command, input=code.encode(), cwd=folder, check=True)
    assert re.search(rf"loading .*{ODD}.*ggml-vulkan.dll\s+0 cards found", gpu_log())
