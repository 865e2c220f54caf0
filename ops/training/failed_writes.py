"""Finds the file and the cause behind a failed write, which few libraries' errors give."""

import errno
import io
import os
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from voxrecipe.runner.api import causes, error_number

_ADVICE = {
    errno.ENOSPC: "the disk is full. Make room",
    errno.EDQUOT: "the disk quota is used up. Make room",
    errno.EFBIG: "the file is too large. Raise `ulimit -f`, or use a file system that allows it",
    errno.EROFS: "the file system is read-only. Make it writable",
}
# Reading a clip can fail with these too, so they count only in a folder that the training writes.
_ADVICE_FOR_OWN_FILES = {
    errno.EACCES: "permission is denied. Make it writable",
    errno.EPERM: "the operation is not permitted. Make it writable",
    errno.EIO: "the drive reports an input/output error. Check it",
}
_PROBE_BYTES = 1 << 20


def explain(error: BaseException, folders: Sequence[Path]) -> str | None:
    """A message, if `error` comes from a failed write. `folders` are the ones being written."""
    # The first cause first, since closing a file that could not be written fails as well.
    for each in reversed(causes(error)):
        file = _file_of(each, folders)
        advice = _ADVICE | (_ADVICE_FOR_OWN_FILES if file and _is_in(file, folders) else {})
        code = error_number(each, advice)
        if not code and file and _is_from_torch_save(each):
            code = _probe(file)
        if code in advice:
            what = file or f"a file in {folders[0]} or in the temporary folder"
            return f"{what} cannot be written: {advice[code]}, and run again to resume."
    return None


def _file_of(error: BaseException, folders: Sequence[Path]) -> Path | None:
    """An error of `write` names no file, but the innermost call that holds a path does."""
    if isinstance(error, OSError) and isinstance(error.filename, str | Path):
        return Path(error.filename)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        files = [
            path
            for path in _paths(list(frame.f_locals.values()))
            if _is_in(path, folders) and not os.path.isdir(path)
        ]
        if files:
            return max(files, key=lambda file: file.stat().st_mtime_ns if file.exists() else 0)
    return None


def _paths(values: Sequence[object]) -> Iterator[Path]:
    for value in values:
        name = getattr(value, "name", None) if issubclass(type(value), io.IOBase) else value
        if isinstance(name, str | bytes | Path):
            text = os.fsdecode(name[:4096] if isinstance(name, str | bytes) else name)
            if os.path.isabs(text):
                yield Path(text)


def _is_in(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _is_from_torch_save(error: BaseException) -> bool:
    """Its words vary with the place of the failure: "unexpected pos", "iostream error" and more."""
    return any(
        (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("torch.serialization", "save")
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _probe(file: Path) -> int | None:
    """torch.save drops the cause, so make a write like the one that failed."""
    try:
        with tempfile.TemporaryFile(dir=file.parent) as probe:
            probe.seek(file.stat().st_size if file.exists() else 0)
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return error.errno
    return None
