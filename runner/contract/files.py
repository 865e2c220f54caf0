"""File handling that the runner and its ops must agree on."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STATE_FOLDER = ".voxrecipe"
"""Holds the runner's records, and marks the folder around it as written by voxrecipe."""


def list_files(root: str | Path) -> list[str]:
    """The sorted relative paths of the files that count as the content of the folder `root`.

    Hidden names, `__MACOSX`, `__pycache__` and voxrecipe's own output folders do not count.
    Links are followed, unless they lead back to a folder above them.
    """
    files: list[str] = []
    pending = [("", frozenset({os.path.realpath(root)}))]
    while pending:
        prefix, ancestors = pending.pop()
        with os.scandir(os.path.join(root, prefix)) as scan:
            entries = {entry.name: entry for entry in scan}
        if prefix and STATE_FOLDER in entries:
            continue
        for name, entry in entries.items():
            if name[0] == "." or name in ("__MACOSX", "__pycache__"):
                continue
            if not entry.is_dir():
                files.append(prefix + name)
            elif (target := os.path.realpath(entry.path)) not in ancestors:
                pending.append((f"{prefix}{name}/", ancestors | {target}))
    return sorted(files)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path that becomes `path`, atomically, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_sha256(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def available_cores() -> int:
    """The cores that this process may use, which under Slurm or taskset is not all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
