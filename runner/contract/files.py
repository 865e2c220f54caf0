"""File handling that the runner and its ops must agree on."""

import hashlib
import heapq
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from voxrecipe.runner.contract.errors import writing

STATE_FOLDER = ".voxrecipe"
"""Holds the runner's records, and marks the folder around it as written by voxrecipe."""
RUN_RECORD = "run.json"

Obstacle = Literal["unreadable folder", "repeated folder", "broken link", "special file"]

_PART = re.compile(r"[a-z]+=[0-9.,]+(&[a-z]+=[0-9.,]+)*")


class FolderContent(NamedTuple):
    files: list[str]
    """Sorted relative paths. Broken links and special files, such as FIFOs, are among them."""
    obstacles: dict[str, Obstacle]


def list_files(root: str | Path) -> list[str]:
    """The sorted relative paths of the files that count as the content of the folder `root`."""
    return walk_folder(root).files


def walk_folder(root: str | Path) -> FolderContent:
    """Hidden names, `__MACOSX`, `__pycache__` and voxrecipe's own output folders do not count.

    Links are followed, but each folder is listed once, under its own name where it has one.
    """
    files: list[str] = []
    obstacles: dict[str, Obstacle] = {}
    real_root = Path(os.path.realpath(root))
    seen = set(map(str, real_root.parents))
    pending = [(0, "", str(real_root))]  # By the number of links on the way.
    while pending:
        links, prefix, real = heapq.heappop(pending)
        if real in seen:
            obstacles[prefix[:-1]] = "repeated folder"
            continue
        seen.add(real)
        try:
            with os.scandir(os.path.join(root, prefix)) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            if not prefix:
                raise
            obstacles[prefix[:-1]] = "unreadable folder"
            continue
        if prefix and STATE_FOLDER in entries:
            continue
        for name, entry in entries.items():
            if name[0] == "." or name in ("__MACOSX", "__pycache__"):
                continue
            if entry.is_file(follow_symlinks=False):
                files.append(prefix + name)
            elif entry.is_dir(follow_symlinks=False):
                heapq.heappush(pending, (links, f"{prefix}{name}/", os.path.join(real, name)))
            elif os.path.isfile(entry):
                files.append(prefix + name)
            elif os.path.isdir(entry):
                heapq.heappush(pending, (links + 1, f"{prefix}{name}/", os.path.realpath(entry)))
            else:
                files.append(prefix + name)
                is_there = os.path.exists(entry)
                obstacles[prefix + name] = "special file" if is_there else "broken link"
    return FolderContent(sorted(files), dict(sorted(obstacles.items())))


def split_part(source: str) -> tuple[str, str]:
    """A file, and the part of it that `talk.mp3#t=1.5,3` names. That is empty for a whole file."""
    file, mark, part = source.rpartition("#")
    return (file, part) if mark and _PART.fullmatch(part) else (source, "")


def file_if_part(source: str) -> str:
    """A sort key that brings the parts of a file together, and leaves whole files in order."""
    file, part = split_part(source)
    return file if part else ""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path that becomes `path`, atomically, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with writing(path):
            yield partial
        partial.replace(path)
    except OSError as error:
        if str(partial) in (str(error.filename), str(error.filename2)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        with suppress(OSError):  # On a read-only disk, this error would hide the first.
            partial.unlink()


def link_or_copy(source: str | Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # Cloud drives have no links.
        with writing(target):
            shutil.copyfile(source, target)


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
