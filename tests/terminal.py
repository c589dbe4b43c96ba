"""Runs the program on a terminal of its own, and waits for what it shows."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import termios

from processes import worker_of

PATIENCE_SECONDS = 120


class Terminal:
    def __init__(self, snug, *args, env=None, stdout=None):
        self.keyboard, device = pty.openpty()
        termios.tcsetwinsize(device, (50, 100))
        inherited = {name: value for name, value in snug.env.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            [str(word) for word in (snug.path, *args)],
            stdin=device,
            stdout=stdout or device,
            stderr=device,
            env=inherited | {"TERM": "xterm"} | (env or {}),
            start_new_session=True,
            preexec_fn=self._take_control,
        )
        os.close(device)
        self.unread = b""

    @staticmethod
    def _take_control():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def type(self, keys: str) -> None:
        os.write(self.keyboard, keys.encode())

    def _read(self) -> bool:
        assert select.select([self.keyboard], [], [], PATIENCE_SECONDS)[0], f"stuck after {self.unread[-500:]!r}"
        with contextlib.suppress(OSError):  # how a terminal says that the program has gone
            self.unread += os.read(self.keyboard, 65536)
            return True
        return False

    def expect(self, pattern: str) -> str:
        """Returns all that was shown, from the last match to the end of this one."""
        while not (match := re.search(pattern.encode(), self.unread)):
            assert self._read(), f"ended without {pattern!r}, after {self.unread[-500:]!r}"
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode()

    def finish(self, status: int = 0) -> str:
        while self._read():
            pass
        assert self.process.wait(PATIENCE_SECONDS) == status, self.unread
        return self.unread.decode()

    def worker(self) -> int:
        return worker_of(self.process.pid)
