"""Failures that are shown as a message, never as a traceback."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

NO_ROOM = {
    errno.ENOSPC: "the disk is full. Free some space",
    errno.EDQUOT: "your disk quota is full. Free some space",
    errno.EFBIG: "File too large for `ulimit -f`, or for this file system. Raise the limit",
}
"""Why a write may fail after its file has been opened, and what to do."""


class UserError(Exception):
    """A step or a command cannot go on. The message says where, what, and what to do."""

    exit_status = 1


class UsageError(UserError):
    """The recipe or the command line is wrong, or names an input that does not exist."""

    exit_status = 2


class WiringError(UserError):
    """An input is of the right kind, but of a variant that the step cannot take."""

    def __init__(self, message: str, parameter: str) -> None:
        super().__init__(message)
        self.parameter = parameter


class Unreachable(UserError):
    """A server did not answer, so nothing is known about what it holds."""


class ItemError(UserError):
    """One item of `Step.map_items` is bad. The others go on."""


def causes(error: BaseException) -> list[BaseException]:
    """`error`, what caused that, and so on back to the first."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def error_number(error: BaseException, among: Iterable[int]) -> int | None:
    """Rust and C++ leave only the system's words: safetensors, tokenizers and torch's stores."""
    own = error.errno if isinstance(error, OSError) else None
    return own or next((code for code in among if os.strerror(code) in str(error)), None)


def describe_os_error(error: OSError) -> str:
    if error.errno in NO_ROOM:
        file = error.filename2 or error.filename  # A copy names its source first.
        where = f"{file}: " if file else ""
        return f"{where}{NO_ROOM[error.errno]} and run again: finished work is kept."
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}."


@contextmanager
def writing(file: object) -> Iterator[None]:
    """Name `file` in an OSError that names none. `write` and `close` do not know their file."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(file)
        raise
