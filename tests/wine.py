"""Runs snug.exe under Wine. `./dev test windows` builds the one and installs the other."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conftest import CACHE, ROOT, Snug

WINDOWS_BUILD = ROOT / "build-windows"
# It has no window, and never offers to download its .NET or its browser.
SETTINGS = {
    "WINEPREFIX": str(CACHE.resolve() / "wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d",
    "LC_ALL": "C.UTF-8",
}


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def wine(*args: object) -> None:
    """For Wine's own programs, whose services would hold a pipe open."""
    silence = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([str(word) for word in args], env=os.environ | SETTINGS, check=True, **silence)


@contextmanager
def running() -> Iterator[None]:
    Path(SETTINGS["WINEPREFIX"]).mkdir(parents=True, exist_ok=True)
    for left_over in ("--kill", "--wait"):  # by a run that was broken off
        subprocess.run(["wineserver", left_over], env=os.environ | SETTINGS, check=False)
    wine("wineserver", "--persistent")
    try:
        wine("wine", "wineboot")
        # These would override each test's own.
        for variable in ("USERPROFILE", "LOCALAPPDATA"):
            wine("wine", "reg", "delete", r"HKCU\Volatile Environment", "/v", variable, "/f")
        yield
    finally:
        wine("wineserver", "--kill")


class WindowsSnug(Snug):
    """Its HOME stays the tester's, since only USERPROFILE counts on Windows."""

    def __init__(self, home: Path, program: Path = WINDOWS_BUILD / "snug.exe"):
        super().__init__(home)
        self.drop_proxies()
        self.env = {name: value for name, value in self.env.items() if not name.startswith("HF_")} | SETTINGS
        self.env |= {"HOME": str(Path.home()), "USERPROFILE": windows_path(home)}
        self.env |= {"LOCALAPPDATA": windows_path(home / "AppData/Local"), "HF_ENDPOINT": self.env["SNUG_REGISTRY"]}
        self.path = home / "launcher"
        self.path.write_text(f'#!/bin/sh\nexec env --default-signal=INT wine {shlex.quote(str(program))} "$@"\n')
        self.path.chmod(0o755)
