"""Passes the sources of a finished build, with their flags, through clang-tidy, or Clang as for macOS."""

import argparse
import hashlib
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Not parsing the templates that nothing uses saves a fifth of the time.
TIDY = ["clang-tidy-16", "--quiet", "--extra-arg=-w", "--extra-arg=-fdelayed-template-parsing"]
TIDY += [f"--config-file={ROOT / '.clang-tidy'}"]
# Of our systems it is the least like Linux: libc++, no GNU extensions, and a uint64_t that is not size_t.
MACOS_CLANG = ["zig", "c++", "-target", "x86_64-macos", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]
# Zig's baseline processor forbids wide vectors, and Debian's Boost would use what libc++ has dropped.
MACOS_CLANG += ["-mcpu=x86_64+evex512", "-DBOOST_ASIO_HAS_STD_INVOKE_RESULT"]
# The only headers of this system that it sees, so that any other shows as an error.
LIBRARY_HEADERS = (
    "boost CLI curl fmt histedit.h libexif nlohmann openssl pcre2.h png*.h turbojpeg.h utf8proc.h webp zstd*.h"
)


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: tuple[str, ...]
    target: str


def read_units(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        _compiler, *flags, _o, target, _c, source = shlex.split(entry["command"])
        units.append(Unit(Path(source), tuple(flags), target))
    return units


def succeeds(command: list[str]) -> bool:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode != 0:
        print(done.stdout, flush=True)
    return done.returncode == 0


def check_all(check: Callable[[Unit], bool], units: list[Unit], jobs: int) -> bool:
    with ThreadPoolExecutor(jobs) as pool:
        failed = [unit.source for unit, passed in zip(units, pool.map(check, units), strict=True) if not passed]
    print(f"{len(units) - len(failed)} of {len(units)} files pass", *failed, sep="\nfailed: ")
    return bool(units) and not failed


def fingerprint(unit: Unit, build: Path) -> str:
    """Changes with the linter's settings, the flags, the source, or any header that it includes."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", unit.target], text=True)
    included = [build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    if not included:
        sys.exit(f"{unit.source} is not built yet")
    digest = hashlib.sha256(shlex.join([*TIDY, *unit.flags]).encode())
    for path in [ROOT / ".clang-tidy", *included]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def tidy(build: Path, jobs: int) -> bool:
    passes = build / "tidy-passes"
    passes.mkdir(exist_ok=True)

    def check(unit: Unit) -> bool:
        record = passes / fingerprint(unit, build)
        if not record.exists() and succeeds([*TIDY, str(unit.source), "--", *unit.flags]):
            record.touch()
        return record.exists()

    return check_all(check, read_units(build), jobs)


def is_portable(unit: Unit) -> bool:
    return unit.target.startswith("src/") and not unit.target.startswith("src/os/") and "_test.dir/" not in unit.target


def libcxx(build: Path, jobs: int) -> bool:
    with tempfile.TemporaryDirectory() as headers:
        for pattern in LIBRARY_HEADERS.split():
            for folder in Path("/usr/include"), Path("/usr/include/x86_64-linux-gnu"):
                for path in folder.glob(pattern):
                    subprocess.check_call(["cp", "--recursive", "--symbolic-link", path, headers])

        def check(unit: Unit) -> bool:
            flags = [flag for flag in unit.flags if not flag.startswith("-W")]
            with tempfile.NamedTemporaryFile(suffix=".ll") as output:
                return succeeds([*MACOS_CLANG, *flags, "-w", "-isystem", headers, str(unit.source), "-o", output.name])

        return check_all(check, [unit for unit in read_units(build) if is_portable(unit)], jobs)


def main() -> int:
    checks = {"tidy": tidy, "libcxx": libcxx}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    return 0 if checks[args.check](args.build.resolve(), args.jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
