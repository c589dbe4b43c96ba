"""Other programs: those that a test runs, and those under which it runs snug."""

import subprocess

NO_CORE_FILE = ["sh", "-c", 'ulimit -c 0 && exec "$@"', "sh"]


def disk_of(size: int) -> list[str]:
    """A launcher under which a write fails when a file has grown to `size`."""
    return ["sh", "-c", f'trap "" XFSZ && exec prlimit --fsize={size} "$@"', "sh"]


def run(*command, env=None, status=0, timeout=600):
    done = subprocess.run([str(word) for word in command], env=env, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == status, done.stdout + done.stderr
    return done
