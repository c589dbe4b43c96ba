"""`snug run` as a chat on a terminal."""

import re

from parrot import GREEDY
from terminal import Terminal

PROMPT = ">>> "
CTRL_C, CTRL_D, UP, BACKSPACE = "\x03", "\x04", "\x1b[A", "\x7f"
ANSWER = 2  # tokens, which are the same when they come back in the next prompt


class Chat(Terminal):
    def __init__(self, snug, model, *flags, tokens=ANSWER, **options):
        super().__init__(snug, "run", model, *GREEDY, "--verbose", "-n", tokens, *flags, **options)
        self.expect(PROMPT)

    def counts(self):
        """Waits for an answer, and returns its prompt's tokens and how many of them were reused."""
        shown = self.expect(r"answer: \d+ tokens")
        self.expect(PROMPT)
        return tuple(map(int, re.search(r"prompt: (\d+) tokens, (\d+) reused", shown).groups()))

    def say(self, keys):
        self.type(keys + "\r")
        return self.counts()

    def command(self, text):
        self.type(text + "\r")
        self.expect("\n")
        return self.expect(PROMPT)
