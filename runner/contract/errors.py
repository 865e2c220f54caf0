"""Failures that are shown as a message, never as a traceback."""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WRITE_ADVICE = {
    errno.ENOSPC: "the disk is full. Free some space",
    errno.EDQUOT: "your disk quota is full. Free some space",
    errno.EFBIG: "File too large for `ulimit -f`, or for this file system. Raise the limit",
    errno.EROFS: "the file system is read-only. Make it writable",
    errno.EACCES: "Permission denied. Make it writable",
    errno.EPERM: "Operation not permitted. Make it writable",
    errno.EIO: "the drive reports an input/output error. Check it",
}
_ALSO_FROM_READS = (errno.EACCES, errno.EPERM, errno.EIO)
_PROBE_BYTES = 1 << 16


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


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Make a failed write to `path`, a file or a folder, an OSError with its file and its cause.

    `write` and `close` name no file, and torch, numpy and safetensors have errors of their own.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            error.filename = error.filename or _culprit(error.errno, Path(path))
        elif code := _write_errno(error) or _lack_of_room(Path(path)):
            raise OSError(code, os.strerror(code), _culprit(code, Path(path))) from error
        raise


def describe_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    return describe_failed_write(error) or f"{where}{error.strerror or error}."


def describe_failed_write(error: BaseException, *folders: Path) -> str | None:
    """None if it is not one. `folders` are those being written: the first is named for no file."""
    for cause in _causes(error):
        if isinstance(cause, OSError) and cause.filename and cause.errno in _WRITE_ADVICE:
            code, file = cause.errno, cause.filename2 or cause.filename  # A copy names both.
            if code not in _ALSO_FROM_READS or any(map(Path(str(file)).is_relative_to, folders)):
                return _advise(code, file)
    if not folders:
        return _advise(code, None) if (code := _write_errno(error)) else None
    has_errno = isinstance(error, OSError) and error.errno
    if code := _write_errno(error) or (0 if has_errno else _lack_of_room(folders[0])):
        return _advise(code, _culprit(code, folders[0]))
    return None


def _advise(code: int, file: object) -> str:
    where = f"{file}: " if file else ""
    return f"{where}{_WRITE_ADVICE[code]} and run again: finished work is kept."


def _causes(error: BaseException) -> list[BaseException]:
    """The first cause first, since closing a file that could not be written fails as well."""
    chain = [error]
    while (cause := chain[0].__cause__ or chain[0].__context__) and cause not in chain:
        chain.insert(0, cause)
    return chain


def _write_errno(error: BaseException) -> int:
    """By the system's words, which are all that Rust and C++ leave. 0 if there are none."""
    words = " ".join(str(cause) for cause in _causes(error))
    codes = (code for code in _WRITE_ADVICE if code not in _ALSO_FROM_READS)
    return next((code for code in codes if os.strerror(code) in words), 0)


def _lack_of_room(path: Path) -> int:
    """The errno that a further write would meet, or 0. torch.save and numpy drop the cause."""
    import tempfile

    if _file_at_size_limit(path):
        return errno.EFBIG
    try:
        with tempfile.TemporaryFile(dir=path.parent if path.is_file() else path) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return error.errno
    return 0


def _culprit(code: int, path: Path) -> str:
    return str((code == errno.EFBIG and _file_at_size_limit(path)) or path)


def _file_at_size_limit(path: Path) -> Path | None:
    """A write that meets `ulimit -f` leaves its file at just that size."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    with suppress(OSError):
        for file in [path, *path.rglob("*")] if limit > 0 else []:
            if file.is_file() and file.stat().st_size == limit:
                return file
    return None
