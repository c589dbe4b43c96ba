"""Hosts for snug to pool, on one machine: each has a network namespace, a name, a home and a memory cgroup of its own.

They hang on a switch in one more namespace, and reach nothing else. A script stands in for ssh.
"""

import contextlib
import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from cgroups import MemoryGroup, memory_group

SHAPING = "root tbf rate 1gbit burst 32kb latency 50ms"


def _run(line: str) -> str:
    return subprocess.run(line.split(), check=True, capture_output=True, text=True).stdout


@dataclass
class Host:
    name: str
    address: str
    namespace: str
    home: Path
    group: MemoryGroup

    @property
    def launcher(self) -> list[str]:
        """Runs a command there."""
        return [str(self.home / "enter")]

    def mount(self, folder: Path, over: Path) -> None:
        """From now on, the host's processes find `folder` in the place of `over`."""
        (self.home / "mounts").write_text(shlex.join(["mount", "--bind", str(folder), str(over)]))

    def processes(self, argument: str = "") -> list[int]:
        found = []
        for pid in (self.group.folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                if not argument or words[1:2] == [argument]:
                    found.append(int(pid))
        return found

    def kill(self, argument: str = "") -> None:
        """Those with this first argument, or all."""
        for pid in self.processes(argument):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def processor_seconds(self) -> float:
        """That its living processes have used."""
        threads = [path for pid in self.processes() for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def unplug(self) -> None:
        _run(f"ip -n {self.namespace} link set dev eth0 down")

    def allow_only(self, *selectors: str) -> None:
        """A firewall: it sends the other hosts only the TCP packets that one of these `ip rule` selectors matches."""
        rules = [*(f"{selector} lookup main" for selector in selectors), "to 10.77.0.0/24 prohibit"]
        for priority, rule in enumerate(rules, 1):
            _run(f"ip -n {self.namespace} rule add priority {priority} ipproto tcp {rule}")

    def received_bytes(self) -> int:
        return int(_run(f"ip netns exec {self.namespace} cat /sys/class/net/eth0/statistics/rx_bytes"))

    @contextlib.contextmanager
    def visited(self) -> Iterator[None]:
        """This thread's new sockets are the host's meanwhile."""

        def join(descriptor: int) -> None:
            assert ctypes.CDLL(None).setns(descriptor, 0) == 0

        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.namespace}") as other:
            join(other.fileno())
            try:
                yield
            finally:
                join(own.fileno())


def _write_script(path: Path, text: str) -> None:
    path.write_text(f"#!/bin/sh -e\n{text}\n")
    path.chmod(0o755)


def _write_launcher(host: Host, ssh: Path) -> None:
    host.home.mkdir(parents=True)
    (host.home / "mounts").touch()
    variables = {"HOME": host.home, "OMPI_MCA_plm_rsh_agent": ssh}
    inside = f'hostname {host.name}; . "$HOME/mounts"; exec "$@"'
    # `ip netns exec` would mount a new /sys, without the cgroups.
    words = [
        *host.group.launcher,
        "nsenter",
        f"--net=/run/netns/{host.namespace}",
        "unshare",
        "--uts",
        "--mount",
        "env",
    ]
    words += [*(f"{name}={value}" for name, value in variables.items()), "sh", "-ec", inside, "sh"]
    _write_script(Path(host.launcher[0]), f'exec {shlex.join(words)} "$@"')


def _plug_in(host: Host, switch: str) -> None:
    _run(f"ip -n {switch} link add name {host.name} type veth peer name eth0 netns {host.namespace}")
    _run(f"ip -n {switch} link set dev {host.name} master switch up")
    _run(f"ip -n {host.namespace} address add {host.address}/24 dev eth0")
    for device in ("lo", "eth0"):
        _run(f"ip -n {host.namespace} link set dev {device} up")
    _run(f"tc -n {switch} qdisc add dev {host.name} {SHAPING}")
    _run(f"tc -n {host.namespace} qdisc add dev eth0 {SHAPING}")


@contextlib.contextmanager
def _namespace() -> Iterator[str]:
    name = f"snug-{uuid.uuid4().hex[:12]}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode != 0:
        pytest.skip("cannot make a network namespace")
    try:
        yield name
    finally:
        _run(f"ip netns delete {name}")


@contextlib.contextmanager
def network(folder: Path, count: int, cap: int | None = None) -> Iterator[list[Host]]:
    """So many hosts, with links of 1 Gbit/s. Skips the test where they cannot be made."""
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(_namespace())
        _run(f"ip -n {switch} link add name switch up type bridge")
        ssh = folder / "login"
        hosts = []
        for number in range(1, count + 1):
            address = f"10.77.0.{number}"
            namespace, group = stack.enter_context(_namespace()), stack.enter_context(memory_group())
            host = Host(f"host{number}", address, namespace, folder / address, group)
            stack.callback(host.kill)
            if cap:
                group.limit(cap)
            _write_launcher(host, ssh)
            _plug_in(host, switch)
            hosts.append(host)
        _write_script(ssh, f'cd {shlex.quote(str(folder))}/"$1"; shift; exec env -i PATH="$PATH" ./enter sh -c "$*"')
        yield hosts
