"""What the runner asks of each file. It is also the program of a `read_on_all_cores` process.

That starts in milliseconds only as long as this file imports nothing but the standard library.
"""

import hashlib
import os
import pickle
import stat
import sys
from contextlib import suppress

UNREADABLE = ""
"""The digest of a file that is missing or cannot be read."""


def stamp(path: str) -> str:
    """Changes whenever the file does: unlike mtime, ctime and inode cannot be put back."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    return f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size} {status.st_ino}"


def file_digest(path: str | os.PathLike[str]) -> str:
    digest = hashlib.sha256()
    try:
        with open(path, "rb", buffering=0) as file:
            while block := file.read(1 << 17):
                digest.update(block)
    except OSError:
        return UNREADABLE
    return digest.hexdigest()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):  # The runner has ended.
        while True:
            name, paths = pickle.load(sys.stdin.buffer)
            pickle.dump(list(map(globals()[name], paths)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
