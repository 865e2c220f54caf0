"""The folder of token files that existing training code reads, and that other jobs share."""

import hashlib
import os
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from voxrecipe.ops.tokenize.journal import Journal, Origin, Record
from voxrecipe.runner.api import ItemError, replacing

FAILURE_LOG = "failed_paths.log"


def resolve_all(paths: Iterable[str]) -> list[str]:
    """`realpath` of each, with one look at a folder however many clips it holds."""
    real_folder = lru_cache(maxsize=4096)(os.path.realpath)
    resolved = []
    for path in paths:
        folder, name = os.path.split(path)
        is_link = os.path.islink(path)
        resolved.append(
            os.path.realpath(path) if is_link else os.path.join(real_folder(folder), name)
        )
    return resolved


def token_name(resolved_audio: str) -> str:
    return hashlib.sha1(_utf8(resolved_audio), usedforsecurity=False).hexdigest()


def digest_file(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Cache:
    def __init__(self, root: Path, origin: Origin) -> None:
        self.root = root
        self.origin = origin
        self.journal = Journal(root, origin)

    def path(self, name: str) -> str:
        return f"{self.root}/{name[:2]}/{name[2:4]}/{name}.pt"

    def read(self, record: Record) -> bytes | None:
        """The file that `record` describes, if it is still there as described."""
        content = self._content(record.name)
        return content if content and digest_file(content) == record.file else None

    def write(self, name: str, content: bytes, like: Record, *, replaces: bool) -> Record:
        if not replaces and self._content(name) not in (None, content):
            raise ItemError(f"another job has just written other tokens to {self.path(name)}")
        record = replace(like, name=name)
        # The record goes first: a file without one would be taken for a stranger's after a kill.
        self.journal.append(record)
        with replacing(Path(self.path(name))) as partial:
            partial.write_bytes(content)
        return record

    def update_failure_log(self, failed: Collection[str], succeeded: Collection[str]) -> None:
        """Lines about other jobs' clips stay."""
        log = self.root / FAILURE_LOG
        text = log.read_text("utf-8", "surrogateescape") if log.exists() else ""
        listed = dict.fromkeys(filter(None, text.split("\n")))
        kept = [path for path in listed if path not in succeeded]
        new = [path for path in failed if path not in listed]
        if _lines(kept) != _utf8(text):
            with replacing(log) as partial:
                partial.write_bytes(_lines(kept + new))
        elif new:
            # Shards that end together would undo each other's rewrites, but not their appends.
            self.root.mkdir(parents=True, exist_ok=True)
            with log.open("ab", buffering=0) as file:
                file.write(_lines(new))

    def _content(self, name: str) -> bytes | None:
        try:
            return Path(self.path(name)).read_bytes()
        except FileNotFoundError:
            return None


def _lines(paths: Iterable[str]) -> bytes:
    return _utf8("".join(f"{path}\n" for path in paths))


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
