"""How ops and commands talk to the person who runs them."""

import re
from contextlib import AbstractContextManager
from typing import Protocol

# Control characters, bidirectional overrides, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey or an encoder refuse."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class Progress(Protocol):
    def advance(self, amount: int = 1, note: str = "") -> None:
        """Count finished work, from any thread. `note` stands beside the bar: "loss 2.31"."""


class Console(Protocol):
    """Writes to standard error: bars on a terminal, plain lines in a log. Text stays text."""

    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, label: str, total: int, done: int = 0) -> AbstractContextManager[Progress]:
        """Show progress and time left, starting from `done` of `total`."""
