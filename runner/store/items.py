"""Per-item increments: one changed clip costs one clip."""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from voxrecipe.runner.contract.console import Progress
from voxrecipe.runner.contract.errors import ItemError, writing
from voxrecipe.runner.contract.files import file_if_part, split_part
from voxrecipe.runner.contract.pool import map_threads
from voxrecipe.runner.contract.step import Done, Failed, Item
from voxrecipe.runner.store.file_reading import file_digest
from voxrecipe.runner.store.hashing import Snapshot
from voxrecipe.runner.store.item_index import ItemIndex, Row
from voxrecipe.runner.store.outputs import ItemFiles

R = TypeVar("R")

_KEY_DIGITS_IN_NAME = 12
_NAME_CHARACTERS = 56  # Four bytes each, with the key and a suffix, fit a 255-byte file name.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f\\:*?"<>|\ud800-\udfff]')


def item_key(recipe: bytes, source_digest: str) -> str:
    return hashlib.sha256(recipe + source_digest.encode()).hexdigest()[:32]


def keyed_name(name: str, key: str) -> str:
    """`name`, unable to leave its folder or to upset a Windows drive, with a piece of `key`."""
    folder, _, base = name.rpartition("/")
    stem, dot, suffix = _safe(base).rpartition(".")
    if not dot and "." in base.rstrip(". "):  # The stem was only dots, or spaces.
        dot = "."
    if not dot or len(suffix) > 12:
        stem, dot, suffix = stem + dot + suffix, "", ""
    stem = stem[:_NAME_CHARACTERS] or "_"
    return f"{_safe_folder(folder)}{stem}.{key[:_KEY_DIGITS_IN_NAME]}{dot}{suffix}"


@lru_cache(maxsize=1024)
def _safe_folder(folder: str) -> str:
    parts = (part[:_NAME_CHARACTERS] for part in folder.split("/") if part)
    return "".join(f"{_safe(part)}/" for part in parts)


def _safe(part: str) -> str:
    safe = _UNSAFE.sub("_", part)
    return safe.strip(". ") or "_"


class ItemStore:
    """The per-item files of one output, published and pending, and which of them are wanted."""

    def __init__(self, published: Snapshot, pending: Snapshot) -> None:
        self._published = published
        self._pending = pending
        self._added: dict[str, str] = {}
        self._by_digest: dict[str, str] | None = None
        self.files = ItemFiles()
        self.withheld: set[str] = set()

    def destination(self, name: str) -> Path:
        path = Path(self._pending.root + name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    def add(self, name: str, digest: str) -> None:
        self._added[name] = digest
        if self._by_digest is not None:
            self._by_digest[digest] = self._pending.root + name

    def claim(self, name: str, digest: str) -> bool:
        """Want `name` with this content. False if no intact file, under any name, has it."""
        if self._published.digests.get(name) == digest and name not in self._added:
            self.files.kept[name] = digest
            return True
        if not self._make_pending(name, digest):
            return False
        self.files.kept.pop(name, None)
        self.files.pending[name] = digest
        return True

    def withhold(self, name: str, digest: str) -> bool:
        """Like `claim`, for a file that is to be stored but not published."""
        self.withheld.add(name)
        return self._make_pending(name, digest)

    def _make_pending(self, name: str, digest: str) -> bool:
        if self._added.get(name, self._pending.digests.get(name)) != digest:
            if (twin := self._find(digest)) is None:
                return False
            with writing(destination := self.destination(name)):
                shutil.copyfile(twin, destination)
            self.add(name, digest)
        return True

    def _find(self, digest: str) -> str | None:
        if self._by_digest is None:
            places: list[tuple[str, Mapping[str, str]]] = [
                (self._pending.root, {**self._pending.digests, **self._added}),
                (self._published.root, self._published.digests),
            ]
            self._by_digest = {
                content: root + name for root, files in places for name, content in files.items()
            }
        return self._by_digest.get(digest)


class ItemRun(Generic[R]):
    """One call of `Step.map_items`."""

    def __init__(
        self,
        items: Sequence[Item],
        source_digests: Sequence[str | None],
        recipe: bytes,
        returns: type[R],
        index: ItemIndex,
        store: ItemStore,
        keep: Callable[[R], bool] | None,
    ) -> None:
        self._keep = keep
        self._items = items
        self._source_digests = [digest or "" for digest in source_digests]
        self._decode = msgspec.json.Decoder(returns).decode
        self._index = index
        self._store = store
        self._results: list[Done[R] | Failed | None] = [None] * len(items)
        self._waiting: dict[str, list[int]] = {}
        self.keys = [item_key(recipe, digest) for digest in self._source_digests]

    def reuse(self, *, forced: bool) -> int:
        """Settle what needs no work, and return how many items do."""
        for position, key in enumerate(self.keys):
            if not self._source_digests[position]:
                self._results[position] = Failed(_why_unreadable(self._items[position].source))
            elif forced or not self._settle(position, self._index.rows.get(key), reused=True):
                self._waiting.setdefault(key, []).append(position)
        return len(self._waiting)

    def process(
        self,
        work: Callable[[str, Path], R],
        is_unchanged: Callable[[str], bool],
        workers: int,
        stop: threading.Event,
        progress: Progress,
    ) -> list[Done[R] | Failed]:
        def attempt(position: int) -> Row | Failed:
            source = self._items[position].source
            destination = self._store.destination(self._name(position))
            try:
                result = work(source, destination)
            except ItemError as error:
                return Failed(str(error))
            if not is_unchanged(source):
                return Failed("it changed while it was being read; run again")
            return msgspec.json.encode(result), file_digest(destination) or None

        # Items with the same content are done once. A failure is not passed on, since its
        # reason may name the file, or lie in its suffix.
        jobs = [positions[0] for positions in self._waiting.values()]
        jobs.sort(key=lambda position: file_if_part(self._items[position].source))
        again: list[int] = []

        def record(done: list[tuple[int, Row | Failed]]) -> None:
            rows = [(jobs[index], row) for index, row in done]
            self._index.add({self.keys[at]: row for at, row in rows if isinstance(row, tuple)})
            for position, row in rows:
                again.extend(self._finish(position, row))
            progress.advance(len(done))

        while jobs:
            map_threads(attempt, jobs, workers, report=record, stop=stop)
            jobs, again = again, []
        return [result for result in self._results if result is not None]

    def _finish(self, position: int, row: Row | Failed) -> list[int]:
        """Record one piece of work, and return the items that now need their own."""
        twins = self._waiting.pop(self.keys[position], [position])[1:]
        if isinstance(row, Failed):
            self._results[position] = row
            return twins
        if row[1] is not None:
            self._store.add(self._name(position), row[1])
        self._settle(position, row, reused=False)
        for twin in twins:
            self._settle(twin, row, reused=True)
        return []

    def _settle(self, position: int, row: Row | None, *, reused: bool) -> bool:
        if row is None:
            return False
        encoded, digest = row
        result = self._decode(encoded)
        name = self._name(position) if digest else None
        is_kept = self._keep is None or self._keep(result)
        place = self._store.claim if is_kept else self._store.withhold
        if name and digest and not place(name, digest):
            return False
        self._results[position] = Done(result, name if is_kept else None, reused)
        return True

    def _name(self, position: int) -> str:
        return keyed_name(self._items[position].name, self.keys[position])


def _why_unreadable(source: str) -> str:
    path, _ = split_part(source)
    if os.path.exists(path) and not os.path.isfile(path):
        return "not a regular file"
    return "cannot be read; check its permissions" if os.path.exists(path) else "not found"
