"""Runs libFuzzer on each target in turn, at the lowest priority, until it has had its share of the processor.

What it learns, the faults that it finds, and the seconds of all runs are kept in .cache/fuzz.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from conftest import CACHE, ROOT, Snug
from fuzz.seeds import TARGETS, write_seeds, write_served_model

KEPT = CACHE / "fuzz"
HANG_SECONDS = 60  # of the processor, since an input may wait for it much longer on a busy machine


def write_dictionary(name: str, path: Path) -> Path:
    files = [file for pattern in TARGETS[name].sources.split() for file in (ROOT / "src").glob(pattern)]
    text = b"".join(file.read_bytes() for file in files if not file.stem.endswith("_test"))
    words = set(re.findall(rb'(?<!include )"([^"\\\s]{2,48})"', text)) | {b"\n~~~~\n"}
    path.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words)))
    return path


def lowest_priority() -> None:
    os.setsid()
    os.nice(19)
    with contextlib.suppress(OSError):  # the scheduler may share the processor by session first
        Path("/proc/self/autogroup").write_text("19")


def seconds_used(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_for(process: subprocess.Popen, seconds: float) -> float:
    """Returns the processor's seconds that it had, without those of a worker."""
    used, stops = 0.0, [(seconds, signal.SIGUSR1), (seconds + HANG_SECONDS, signal.SIGABRT)]
    try:
        while process.poll() is None:
            used = seconds_used(process.pid)
            if stops and used >= stops[0][0]:
                process.send_signal(stops.pop(0)[1])
            time.sleep(0.5)
    finally:
        process.kill()
    return used


def search(program: Path, name: str, seconds: float) -> bool:
    """Returns whether it found no fault."""
    kept = KEPT / name
    (kept / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, (kept / "log").open("wb") as log:
        folder = Path(scratch)
        command = [program, kept / "corpus", write_seeds(name, folder), f"-artifact_prefix={kept}/"]
        command += [f"-dict={write_dictionary(name, folder / 'words')}", "-print_final_stats=1", "-malloc_limit_mb=512"]
        env = Snug(folder).environment({"FUZZ_TARGET": name, "FUZZ_MODEL": write_served_model(folder)})
        process = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log, preexec_fn=lowest_priority)
        used = wait_for(process, seconds)

    output = (kept / "log").read_text(errors="replace")
    counts = re.findall(r"number_of_executed_units: (\d+)", output)
    record = kept / "totals.json"
    totals = json.loads(record.read_text()) if record.exists() else {"seconds": 0, "inputs": 0}
    totals = {"seconds": round(totals["seconds"] + used), "inputs": totals["inputs"] + sum(map(int, counts))}
    record.write_text(json.dumps(totals))
    outcome = "no fault" if process.returncode == 0 else f"A FAULT, see {kept / 'log'}"
    print(f"{name}: {outcome}, in {used:.0f} s. All runs: {totals['seconds']} s, {totals['inputs']} inputs", flush=True)
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("seconds", type=float, help="of the processor, for each target")
    parser.add_argument("targets", nargs="*", help=f"by default all: {' '.join(TARGETS)}")
    args = parser.parse_args()
    if unknown := set(args.targets) - TARGETS.keys():
        parser.error(f"there is no target named {', '.join(unknown)}")
    results = [search(args.program.resolve(), name, args.seconds) for name in args.targets or TARGETS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
