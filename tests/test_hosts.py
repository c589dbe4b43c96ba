"""A model that is spread over several hosts gives what one process gives, whatever happens to the hosts."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import gguf
import pytest

from accuracy_cases import FAMILIES, POSITIONS
from cgroups import evict
from conftest import HANG_SECONDS, ROOT, Snug
from hybrid_cases import HYBRIDS
from logits import logits_command
from model_writer import LLAMA_405B, Model, write_model
from namespaces import network
from parrot import GREEDY, write_parrot
from reciter import recital, write_reciter
from serving import serve, wait_until
from sizes import MIB

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-x", "ASAN_OPTIONS=detect_leaks=0")  # Open MPI leaks
EVEN = {"SNUG_TEST_EVEN_SHARES": 1}  # a tiny model is otherwise best left whole
TWINS = "localhost,localhost"
DESKTOP = ("--machine", ROOT / "tests/machines/desktop-64g.json")
SMALL = Model(weight_type="Q8_0", layers=6, vocabulary=20000)  # its answers do not happen on the end token
LARGE = Model(weight_type="Q8_0", layers=18, width=1024, ffn=3584, heads=16)  # 238 MiB
QUESTION = ("Once upon a time", "--raw", "--seed", 7, "-n", 40, "--ctx", 256)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "a model é.gguf", SMALL)


@pytest.fixture
def snug(snug):
    """Another host's processes do not inherit the variables that hide its cards."""
    snug.env["SNUG_DEVICES"] = "cpu"
    return snug


def addresses(hosts) -> str:
    return ",".join(host.address for host in hosts)


def in_memory(plan) -> list[dict]:
    return [device for device in plan["devices"] if device.get("kind_there", device["kind"]) != "disk"]


def logits(snug, model, *settings, env=None, under=(), positions=POSITIONS):
    command = [*under, *logits_command(model, *settings, positions=positions, threads=1)]
    done = subprocess.run(command, env=snug.environment(env), capture_output=True, timeout=HANG_SECONDS)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout, done.stderr.decode()


# Plans


def test_four_desktops_hold_the_405b(snug, tmp_path):
    path = write_model(tmp_path / "405b.gguf", LLAMA_405B, sparse=True)
    plan = snug.json("plan", path, *DESKTOP * 4, "--link", "1Gbit/s", "--ctx", 4096)
    memories = in_memory(plan)
    assert [device["kind"] for device in memories] == ["cpu", "remote", "remote", "remote"]
    assert all(device["total"] <= device["budget"] < 61e9 for device in memories)
    assert sum(device["layers"] for device in plan["devices"]) == LLAMA_405B.layers
    assert sum(device["weights"] for device in memories) == pytest.approx(path.stat().st_size, rel=0.02)
    assert plan["tokens_per_second"] > 0.1
    refusal = snug.json("plan", path, *DESKTOP * 2, "--ctx", 4096, status=3)
    assert refusal["needed"] > 230e9 > 122e9 > refusal["available"]


def test_a_plan_says_who_is_left_out(snug, model):
    assert "== desktop-64g (2) is left out: it would slow the run down" in snug("plan", model, *DESKTOP * 2).stdout


def test_under_mpirun_memory_is_each_ranks(snug, tmp_path):
    path = write_model(tmp_path / "large.gguf", LARGE, sparse=True)
    plan = snug.json("plan", path, "--ctx", 256, "--memory", "210M", under=(*MPIRUN, "-n", 2), env=EVEN)
    assert [(device["kind"], device["limited_by"]) for device in in_memory(plan)] == [
        ("cpu", "--memory"),
        ("remote", "--memory"),
    ]
    assert all(190 * MIB < device["budget"] <= 210 * MIB for device in in_memory(plan))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--hosts", "a,-oProxyCommand=b"), "is not a host's name"),
        (("--hosts", "me@a"), "ssh's configuration"),
        (("--hosts", ",".join(["localhost"] * 33)), "the limit is 32 hosts"),
        (("--link", "1G"), "such as 1Gbit/s"),
        (("--link", "1Gbit", *DESKTOP), "needs several hosts"),
    ],
)
def test_wrong_flags_name_the_cause(flags, words, snug, model):
    assert words in snug("plan", model, *flags, status=2).stderr


def test_snug_runs_without_open_mpi_and_says_when_it_is_needed(snug, model, tmp_path):
    assert "libmpi" not in subprocess.check_output(["ldd", snug.path], text=True)
    assert "openmpi-bin" in snug("run", model, *QUESTION, "--hosts", TWINS, env={"PATH": tmp_path}, status=1).stderr


# Ranks on this host


def test_ssh_gets_a_hosts_whole_name(snug, model, tmp_path):
    ssh = tmp_path / "agent"
    ssh.write_text('#!/bin/sh\necho "$1" >>"$0.log"\nexit 1\n')
    ssh.chmod(0o755)
    snug("plan", model, "--hosts", "b.invalid", env={"OMPI_MCA_plm_rsh_agent": ssh})
    assert set((tmp_path / "agent.log").read_text().split()) == {"b.invalid"}


def test_mpirun_gives_the_same_answer_once(snug, model):
    piped = "A story. " * 9
    spread = snug("run", model, *QUESTION, "--json", stdin=piped, under=(*MPIRUN, "-n", 3), env=EVEN)
    assert json.loads(spread.stdout)["tokens"] == snug.json("run", model, *QUESTION, stdin=piped)["tokens"]
    assert re.search(
        r"layers 1 to 2 on .* \(rank 1\), layers 3 to 4 on .* \(rank 2\), and layers 5 to 6", spread.stderr
    )


@pytest.mark.full
def test_mpiruns_terminal_does_not_break_lines(snug, tmp_path):
    run = snug("run", write_parrot(tmp_path / "parrot.gguf"), "hi", "-n", 40, *GREEDY, under=(*MPIRUN, "-n", 2))
    assert run.stdout.rstrip() == " ".join(["polly"] * 40)


@pytest.mark.full
def test_a_server_refuses_to_be_a_rank(snug):
    assert "give it --hosts" in snug("serve", under=(*MPIRUN, "-n", 2), status=2).stderr


@pytest.mark.full
@pytest.mark.parametrize("name", [*FAMILIES, *HYBRIDS])
def test_every_family_gives_the_same_logits(name, snug, tmp_path):
    shape = (FAMILIES | HYBRIDS)[name]
    path = write_model(tmp_path / "model.gguf", shape if name in HYBRIDS else replace(shape, layers=shape.layers + 6))
    spread, notes = logits(snug, path, f"hosts={TWINS}", env=EVEN)
    assert "the model is spread" in notes
    assert spread == logits(snug, path)[0]


@pytest.mark.full
def test_a_card_on_another_host_takes_layers(snug, cards, tmp_path):
    path = write_reciter(tmp_path / "reciter.gguf", layers=4)
    flags, env = ("--hosts", TWINS, "--ctx", 256), EVEN | cards.env() | {"SNUG_DEVICES": None}
    plan = snug.json("plan", path, *flags, env=env)
    assert any(device.get("kind_there", device["kind"]) == "gpu" for device in plan["devices"])
    assert snug.json("run", path, "1", "--raw", "-n", 8, *GREEDY, *flags, env=env)["tokens"] == recital(8)


# Hosts in network namespaces


@pytest.mark.measures_memory
def test_a_model_that_fits_no_host_gives_the_same_logits(snug, tmp_path):
    path, cap = write_model(tmp_path / "large.gguf", LARGE), 220 * MIB
    assert path.stat().st_size > cap
    whole, _ = logits(snug, path, positions=[0, 40, 41])
    evict(path)
    with network(tmp_path, 3, cap) as hosts:
        spread, notes = logits(snug, path, f"hosts={addresses(hosts)}", under=hosts[0].launcher, positions=[0, 40, 41])
        assert spread == whole
        assert all(f"on {host.address}" in notes for host in hosts[1:])
        assert [host.group.kills() for host in hosts] == [0, 0, 0]
        assert all(host.received_bytes() < 5 * MIB for host in hosts), "3 MiB of that time the link"


def test_a_host_without_the_same_file_is_sent_its_share_once(snug, model, tmp_path):
    expected = snug("run", model, *QUESTION).stdout
    copies = tmp_path / "copies"
    copies.mkdir()
    with network(tmp_path, 2) as (leader, other):
        other.mount(copies, over=model.parent)

        def sent() -> tuple[float, str]:
            run = snug("run", model, *QUESTION, "--hosts", other.address, under=leader.launcher, env=EVEN)
            assert run.stdout == expected
            found = re.search(r"it was sent ([\d.]+) ([KM])iB", run.stderr)
            return float(found[1]) * {"K": 1024, "M": MIB}[found[2]] if found else 0, run.stderr

        layer = 9 * 256 * 256 * 34 / 32
        copy = Path(shutil.copy(model, copies))
        offsets = {tensor.name: tensor.data_offset for tensor in gguf.GGUFReader(model).tensors}
        with copy.open("r+b") as file:
            file.seek(offsets["blk.1.ffn_up.weight"])
            file.write(b"another model")
        size, notes = sent()
        assert size == pytest.approx(layer, rel=0.1) and "is not the same model" in notes
        copy.unlink()
        assert sent()[0] > 2 * layer
        assert sent()[0] == 0


BODY = {"model": "m", "prompt": "Once upon a time", "raw": True, "options": {"seed": 7, "num_predict": 1500}}
MISHAPS = {
    "rank killed": (lambda host: host.kill("--internal-rank"), "the MPI job has ended"),
    "link down": (lambda host: host.unplug(), "restarting without it"),
    "share killed": (lambda host: host.kill("--internal-share"), "its process was killed"),
    "host gone": (lambda host: (host.unplug(), host.kill()), "10.77.0.2 is left out"),
    "rank frozen": (lambda host: os.kill(*host.processes("--internal-rank"), signal.SIGSTOP), "restarting without it"),
}


def answer_of(server, body=BODY) -> str:
    return server.post("/api/generate", body | {"stream": False})["response"]


@pytest.fixture(scope="module")
def long_answer(model, tmp_path_factory):
    with serve(Snug(tmp_path_factory.mktemp("home")), model, "--alias", "m", "--ctx", 2048) as server:
        return answer_of(server)


@pytest.mark.parametrize(
    "mishap", [name if index < 2 else pytest.param(name, marks=pytest.mark.full) for index, name in enumerate(MISHAPS)]
)
@pytest.mark.measures_memory
def test_a_mishap_in_mid_answer_loses_no_token(mishap, long_answer, snug, model, tmp_path):
    cause, words = MISHAPS[mishap]
    with network(tmp_path, 3, 300 * MIB) as hosts, hosts[0].visited():
        flags = (model, "--alias", "m", "--ctx", 2048, "--threads", 1, "--hosts", addresses(hosts), "--host-timeout", 3)
        with serve(snug, *flags, under=hosts[0].launcher, env=EVEN) as server:
            with server.http.stream("POST", "/api/generate", json=BODY) as response:
                frames = map(json.loads, response.iter_lines())
                start = [next(frames) for _ in range(10)]
                cause(hosts[1])
                rest = list(frames)
            assert "".join(frame["response"] for frame in start + rest) == long_answer
            _, found, afterwards = server.log().partition("restarting")
            assert found and words in server.log()
            assert re.search(r"the model is spread:.* on 10\.77\.0\.3", afterwards)
        wait_until(lambda: not hosts[0].processes() and not hosts[2].processes(), "the ranks to end")


@pytest.mark.full
def test_parallel_answers_are_those_of_one_process_and_idle_ranks_rest(snug, model, tmp_path):
    bodies = [
        BODY | {"prompt": "Once " * count, "options": {"seed": count, "num_predict": 60}} for count in range(1, 9)
    ]
    flags = (model, "--alias", "m", "--ctx", 512, "--parallel", 4)
    with serve(snug, *flags) as server:
        expected = [answer_of(server, body) for body in bodies]
    with network(tmp_path, 3) as hosts, hosts[0].visited():
        flags += ("--hosts", addresses(hosts))
        with serve(snug, *flags, under=hosts[0].launcher, env=EVEN) as server:
            with ThreadPoolExecutor(8) as pool:
                assert list(pool.map(lambda body: answer_of(server, body), bodies)) == expected
            time.sleep(1)
            before = [host.processor_seconds() for host in hosts]
            time.sleep(2)
            assert all(host.processor_seconds() - start < 0.1 for host, start in zip(hosts, before, strict=True))


@pytest.mark.full
def test_hosts_that_cannot_be_reached_are_left_out(snug, model, tmp_path):
    with network(tmp_path, 3) as hosts:
        hosts[1].unplug()
        flags = ("--hosts", f"{addresses(hosts)},10.77.0.9", "--host-timeout", 2)
        plan = snug.json("plan", model, *flags, under=hosts[0].launcher, env=EVEN)
    assert [host["name"] for host in plan["hosts"]] == ["10.77.0.3"]
    assert [host["name"] for host in plan["hosts_left_out"]] == ["10.77.0.2", "10.77.0.9"]


@pytest.mark.full
def test_the_manuals_ports_are_enough_behind_a_firewall(snug, model, tmp_path):
    settings = re.findall(r"^btl_tcp_port_.*\n", (ROOT / "docs/hosts.md").read_text(), re.MULTILINE)
    with network(tmp_path, 3) as hosts:
        leader = hosts[0]
        for host in hosts:
            (host.home / ".openmpi").mkdir()
            (host.home / ".openmpi/mca-params.conf").write_text("".join(settings))
            leaders = (f"to {leader.address} dport 32768-60999", f"from {leader.address} sport 32768-60999")
            host.allow_only("dport 5000-5099", "sport 5000-5099", *leaders)
        spread = snug("run", model, *QUESTION, "--hosts", addresses(hosts), under=leader.launcher, env=EVEN)
    assert spread.stdout == snug("run", model, *QUESTION).stdout
    assert "left out" not in spread.stderr and "restarting" not in spread.stderr
    assert all(f"on {host.address}" in spread.stderr for host in hosts[1:])


@pytest.mark.full
def test_mpirun_spreads_over_hosts(snug, model, tmp_path):
    with network(tmp_path, 3) as hosts:
        mpirun = (*hosts[0].launcher, *MPIRUN, "-H", addresses(hosts))
        spread = snug("run", model, *QUESTION, "--json", under=mpirun, env=EVEN)
    assert json.loads(spread.stdout)["tokens"] == snug.json("run", model, *QUESTION)["tokens"]
    assert "on host2 (rank 1)" in spread.stderr and "on host3 (rank 2)" in spread.stderr
