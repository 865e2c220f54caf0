"""The `Step` that an op is given."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TypeVar

import msgspec

from voxrecipe.runner.contract.console import Console, Progress, printable
from voxrecipe.runner.contract.files import available_cores, replacing, split_part
from voxrecipe.runner.contract.pool import map_threads
from voxrecipe.runner.contract.sections import Section
from voxrecipe.runner.contract.step import Attempt, Done, Failed, Item
from voxrecipe.runner.contract.wording import first_few
from voxrecipe.runner.engine.inputs import StepInputs
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.store.attempts import AttemptLog
from voxrecipe.runner.store.file_reading import stamp
from voxrecipe.runner.store.hashing import Hasher, Snapshot
from voxrecipe.runner.store.item_index import IndexedMemo, ItemIndex
from voxrecipe.runner.store.items import ItemRun, ItemStore
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.outputs import OutputSlot, all_files, remove

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class RunningStep:
    planned: PlannedStep
    folder: StepFolder
    inputs: StepInputs
    attempts: AttemptLog
    old_outputs: Mapping[str, Snapshot]
    locked_revisions: Mapping[str, str]
    forced: bool
    console: Console
    hasher: Hasher
    stop: threading.Event

    warnings: list[str] = field(default_factory=list)
    edits: list[str] = field(default_factory=list)
    revisions: dict[str, str] = field(default_factory=dict)
    filenames: dict[str, str] = field(default_factory=dict)
    tracked: set[str] = field(default_factory=set)
    item_stores: dict[str, ItemStore] = field(default_factory=dict)
    _item_index: ItemIndex | None = None
    _digest_calls: int = 0
    _sections: dict[str, Section] = field(default_factory=dict)
    _sections_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def id(self) -> str:
        return self.planned.id

    @property
    def op_version(self) -> int:
        return self.planned.op.version

    @property
    def code(self) -> str:
        return self.inputs.fingerprint.code

    @property
    def overrides(self) -> frozenset[str]:
        return frozenset(self.attempts.variant.overrides)

    @property
    def work(self) -> Path:
        self.folder.work.mkdir(exist_ok=True)
        return self.folder.work

    @property
    def stop_requested(self) -> bool:
        return self.stop.is_set()

    def slot(self, name: str) -> OutputSlot:
        return OutputSlot(self.folder, self._filename(name))

    def output(self, name: str, filename: str | None = None) -> Path:
        if filename:
            self.filenames[name] = filename
        path = self.folder.staging / self._filename(name)
        path.parent.mkdir(exist_ok=True)
        return path

    def _filename(self, name: str) -> str:
        return self.filenames.get(name, self.planned.op.outputs[name].filename)

    def say(self, message: str) -> None:
        self.console.say(f"{self.id}: {message}")

    def warn(self, message: str) -> None:
        self.warnings.append(printable(message))
        self.console.warn(f"{self.id}: {message}")

    def progress(self, label: str, total: int, done: int = 0) -> AbstractContextManager[Progress]:
        return self.console.progress(f"{self.id}: {label}", total, done)

    def digests(self, paths: Sequence[str]) -> list[str | None]:
        if "#" not in "".join(paths):
            return self._file_digests(paths)
        files, parts = zip(*map(split_part, paths), strict=True)
        return [
            hashlib.sha256(f"{digest}#{part}".encode()).hexdigest() if digest and part else digest
            for digest, part in zip(self._file_digests(files), parts, strict=True)
        ]

    def _file_digests(self, paths: Sequence[str]) -> list[str | None]:
        found: list[str | None] = [None] * len(paths)
        for snapshot in self.inputs.snapshots.values():
            root, start, known = snapshot.root, len(snapshot.root), snapshot.digests
            found = [
                digest or (known.get(path[start:]) if path.startswith(root) else None)
                for path, digest in zip(paths, found, strict=True)
            ]
        others = [path for path, digest in zip(paths, found, strict=True) if digest is None]
        if not others:
            return [digest or None for digest in found]
        self._digest_calls += 1
        scope = f"files read by {self.id} ({self._digest_calls})"
        read = self.hasher.snapshot(scope, "", list(dict.fromkeys(others))).digests
        return [digest or read.get(path) or None for path, digest in zip(paths, found, strict=True)]

    def map(
        self,
        label: str,
        work: Callable[[T], R],
        jobs: Sequence[T],
        threads: int | None = None,
        cancel: Callable[[], object] = tuple,
    ) -> list[R]:
        with self.progress(label, len(jobs)) as progress:

            def report(done: Sequence[object]) -> None:
                progress.advance(len(done))

            return map_threads(work, jobs, threads, report=report, stop=self.stop, cancel=cancel)

    def memo(self, kind: type[R]) -> IndexedMemo[R]:
        return IndexedMemo(self._index(), kind, self._versions(), self.forced)

    def _index(self) -> ItemIndex:
        self._item_index = self._item_index or ItemIndex(self.folder.item_index)
        return self._item_index

    def map_items(
        self,
        items: Sequence[Item],
        work: Callable[[str, Path], R],
        *,
        returns: type[R],
        into: str,
        settings: object,
        digests: Sequence[str | None] | None = None,
        workers: int | None = None,
        keep: Callable[[R], bool] | None = None,
    ) -> list[Done[R] | Failed]:
        digests = digests or self.digests([item.source for item in items])
        maker = [self.planned.op_name, *self._versions(), settings]
        recipe, store = msgspec.json.encode(maker, order="deterministic"), self._item_store(into)
        run = ItemRun(items, digests, recipe, returns, self._index(), store, keep)
        self._index().used.update(run.keys)
        with self.progress("processing", run.reuse(forced=self.forced)) as progress:
            workers = workers or available_cores()
            return run.process(work, self._is_unchanged, workers, self.stop, progress)

    def _versions(self) -> list[object]:
        return [self.op_version, *filter(None, [self.code])]

    def _item_store(self, output: str) -> ItemStore:
        if output not in self.item_stores:
            slot = self.slot(output)
            slot.staged.mkdir(exist_ok=True)
            scope = f"finished items of {self.id}"
            pending = self.hasher.snapshot(
                scope, f"{slot.pending}{os.sep}", all_files(slot.pending)
            )
            self.item_stores[output] = ItemStore(self.old_outputs[output], pending)
        return self.item_stores[output]

    def _is_unchanged(self, path: str) -> bool:
        """Else the result of the new content would be filed under the digest of the old."""
        path, _ = split_part(path)
        for snapshot in self.inputs.snapshots.values():
            if path.startswith(snapshot.root):
                taken = snapshot.stamps.get(path[len(snapshot.root) :])
                if taken is not None:
                    return taken == stamp(path)
        return True

    def forget_unused_items(self) -> None:
        if self._item_index is not None:
            self._item_index.forget_unused()

    def clear_pending(self) -> None:
        """After publishing, only the files that `keep` refused are worth their space."""
        withheld = {
            self.slot(output).pending / name
            for output, store in self.item_stores.items()
            for name in store.withheld
        }
        if not withheld:
            remove(self.folder.pending)
        for name in all_files(self.folder.pending):
            if (path := self.folder.pending / name) not in withheld:
                path.unlink()

    def close(self) -> None:
        if self._item_index is not None:
            self._item_index.close()

    def track(self, paths: Iterable[str]) -> None:
        self.tracked.update(paths)

    def relative(self, path: str) -> str:
        return self.inputs.relative(path)

    def begin_attempt(self) -> tuple[Path, list[Attempt]]:
        identity, earlier = self.inputs.fingerprint.identity, self.attempts.earlier()
        self.folder.attempt(identity).mkdir(parents=True, exist_ok=True)
        self.note_attempt(finished=False)
        return self.folder.attempt(identity), earlier

    def note_attempt(self, *, finished: bool) -> None:
        identity = self.inputs.fingerprint.identity
        self.attempts.note(identity, self.planned, finished=finished, forced=self.forced)
        if not (name := self.planned.op.attempt):
            return
        link, target = self.folder.work / name, self.folder.attempt(identity)
        if link.is_dir() and not link.is_symlink():  # A copy of the run has followed the link.
            self.retire(link)
        with suppress(OSError):  # Cloud drives have no links.
            if link.resolve() != target.resolve():
                link.unlink(missing_ok=True)
                link.symlink_to(target.relative_to(self.folder.work))

    def retire(self, path: Path) -> Path:
        self.folder.retired.mkdir(parents=True, exist_ok=True)
        places = (self.folder.retired / f"{path.name}-{number}" for number in count(1))
        return path.rename(next(place for place in places if not place.exists()))

    def report_edits(self, places: Sequence[Path], what: str) -> None:
        """Not kept with the result, whose next reader made no such edit."""
        if places:
            listed = "\n  ".join(first_few(places, see=self.folder.edits))
            self.edits.append(printable(f"{what}:\n  {listed}"))
            self.console.warn(f"{self.id}: {self.edits[-1]}")

    def locked_revision(self, hub_id: str) -> str | None:
        return self.locked_revisions.get(hub_id)

    def record_revision(self, hub_id: str, commit: str) -> None:
        self.revisions[hub_id] = commit

    def show(self, *sections: Section) -> None:
        with self._sections_lock, replacing(self.folder.attempt_sections) as partial:
            self._sections |= {section.title: section for section in sections}
            # Not JSON, which has no way to write the NaN that a loss can be.
            partial.write_bytes(msgspec.msgpack.encode(list(self._sections.values())))
