"""A memory cgroup below the tests' own, which limits and measures a process tree as a container does."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest


class MemoryGroup:
    def __init__(self, folder: Path):
        self.folder = folder
        self.is_v1 = (folder / "memory.limit_in_bytes").exists()
        self.launcher = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs")]

    def _file(self, v1: str, v2: str) -> Path:
        return self.folder / f"memory.{v1 if self.is_v1 else v2}"

    def limit(self, size: int) -> None:
        self._file("limit_in_bytes", "max").write_text(str(size))
        if (swap := self._file("swappiness", "swap.max")).exists():
            swap.write_text("0")

    def usage(self) -> int:
        """What cannot be reclaimed."""
        stat = dict(line.split() for line in (self.folder / "memory.stat").read_text().splitlines())
        return int(stat["total_rss" if self.is_v1 else "anon"])

    def peak(self) -> int:
        """Page cache included."""
        return int(self._file("max_usage_in_bytes", "peak").read_text())

    def kills(self) -> int:
        return int(
            dict(line.split() for line in self._file("oom_control", "events").read_text().splitlines())["oom_kill"]
        )


def _own_folder() -> Path:
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return Path(f"/sys/fs/cgroup/memory{groups['memory']}" if "memory" in groups else f"/sys/fs/cgroup{groups['']}")


@contextlib.contextmanager
def memory_group() -> Iterator[MemoryGroup]:
    """Skips the test where none can be made."""
    folder = _own_folder() / f"snug-test-{uuid.uuid4().hex}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error.strerror}")
    try:
        if not (folder / "memory.stat").exists():
            pytest.skip("the memory controller is not delegated to this cgroup")
        yield MemoryGroup(folder)
    finally:
        # A worker may leave a moment after its parent.
        for _ in range(100):
            if not (folder / "cgroup.procs").read_text():
                break
            time.sleep(0.05)
        folder.rmdir()


def evict(path: Path) -> None:
    """A cached page is charged to whoever read it first, so a file must leave the cache to count in a new group."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
