"""What /proc tells of a process."""

import contextlib
from pathlib import Path


def is_running(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


def status_of(process: int) -> dict[str, str]:
    """Empty once it is dead."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{process}/status").read_text(errors="replace").splitlines()
        fields = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        return fields if "VmRSS" in fields else {}
    return {}


def resident(*processes: int, kind: str = "VmRSS") -> int:
    return sum(int(status_of(process).get(kind, "0").split()[0]) * 1024 for process in processes)


def children(pid: int) -> set[int]:
    found: set[int] = set()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            found.update(map(int, (thread / "children").read_text().split()))
    return found


def worker_of(parent: int) -> int:
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text(errors="replace"):
                return int(status.parent.name)
    raise AssertionError("there is no worker")
