"""Runs of snug whose worker a test kills, and what they leave behind."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios
from pathlib import Path

from conftest import HANG_SECONDS
from processes import worker_of
from serving import wait_until

CPU = ("--devices", "cpu")
TOKENS = 800  # more events than the socket from the worker holds


def question(model, tokens=TOKENS):
    return "run", model, "Once upon a time", "--raw", "--seed", 7, "-n", tokens


class Answering:
    """A run that is held in mid-answer by a full pipe, until `finish`."""

    def __init__(self, snug, *args, under=()):
        reader, writer = os.pipe()
        self.output = os.fdopen(reader, "rb")
        self.read = b""
        self.padding = os.write(writer, b" " * (fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096) - 64))
        self.process = subprocess.Popen(
            [str(word) for word in (*under, snug.path, *args)],
            env=snug.env,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=subprocess.PIPE,
        )
        os.close(writer)
        wait_until(self._has_begun, seconds=HANG_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process, self.output:
            self.process.kill()

    def _has_begun(self):
        assert self.process.poll() is None, self.process.stderr.read()
        return struct.unpack("i", fcntl.ioctl(self.output, termios.FIONREAD, bytes(4)))[0] > self.padding

    def worker(self):
        return worker_of(self.process.pid)

    def read_until(self, condition):
        """Lets the answer go on until the condition holds, which it must before the end."""
        while not condition():
            piece = os.read(self.output.fileno(), 4096)
            assert piece
            self.read += piece

    def finish(self):
        """The exit status, the answer and the messages."""
        answer = (self.read + self.output.read())[self.padding :].decode()
        messages = self.process.stderr.read().decode()
        return self.process.wait(), answer, messages


def under_own_name(snug):
    """Its other processes inherit the name."""
    link = snug.home / "snug"
    link.symlink_to(snug.path)
    snug.path = link
    return snug


def processes_of(snug):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if command.read_bytes().startswith(bytes(snug.path) + b"\0"):
                found.append(int(command.parent.name))
    return found


def ceilings(snug):
    return list((snug.home / ".cache/snug").glob("ceiling-*"))


def forget_ceilings(snug):
    for record in ceilings(snug):
        record.unlink()


def remarks(errors):
    """Its lines, but for the progress that a slow run shows."""
    return [line for line in errors.splitlines() if not re.search(r" \d+% ", line)]
