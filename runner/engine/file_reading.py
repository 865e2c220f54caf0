"""What the runner asks of each file. It is also the program of a `read_on_all_cores` process.

That starts in milliseconds only as long as this file imports nothing but the standard library.
"""

import hashlib
import os
import pickle
import stat
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

_HEAD_BYTES = 96
_BLOCK_BYTES = 1 << 17
_FILES_AHEAD = 16

Content = tuple[str, tuple[bytes, int]]
"""A file's digest, with its first bytes and its size."""


def stamp(path: str) -> str:
    """Changes whenever the file does: unlike mtime, ctime and inode cannot be put back."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    return f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size} {status.st_ino}"


def stamps(paths: Sequence[str]) -> Iterator[str]:
    return map(stamp, paths)


def contents(paths: Sequence[str]) -> Iterator[Content | None]:
    """Files are opened a few ahead, so that the disk fetches them while others are hashed."""
    opened = deque(map(_open, paths[:_FILES_AHEAD]))
    for path in paths[_FILES_AHEAD:]:
        opened.append(_open(path))
        yield _read(opened.popleft())
    yield from map(_read, opened)


def _open(path: str) -> int | None:
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    with suppress(OSError, AttributeError):  # macOS has no such advice.
        os.posix_fadvise(file, 0, _BLOCK_BYTES, os.POSIX_FADV_WILLNEED)
    return file


def _read(file: int | None) -> Content | None:
    if file is None:
        return None
    try:
        first = os.read(file, _BLOCK_BYTES)
        digest, size = hashlib.sha256(first), len(first)
        while block := os.read(file, _BLOCK_BYTES):
            digest.update(block)
            size += len(block)
    except OSError:
        return None
    finally:
        os.close(file)
    return digest.hexdigest(), (first[:_HEAD_BYTES], size)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):  # The runner has ended.
        while True:
            name, paths = pickle.load(sys.stdin.buffer)
            pickle.dump(list(globals()[name](paths)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
