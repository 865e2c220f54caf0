"""Publishing a step's outputs, so that a kill at any moment leaves a whole one.

A file is renamed into place. A folder is swapped for the new one, unless it holds per-item files:
those have their key in their name, so they move in beside the old ones, then the manifest that
names them is replaced, and only then do the old ones go.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from voxrecipe.runner.contract.errors import writing
from voxrecipe.runner.contract.files import link_or_copy
from voxrecipe.runner.store import listing
from voxrecipe.runner.store.file_reading import file_digest, stamp
from voxrecipe.runner.store.hashing import Hasher, Snapshot
from voxrecipe.runner.store.layout import StepFolder

WHOLE = ""
"""The one name in the listing of an output that is a file."""


@dataclass
class ItemFiles:
    """The digests of a new output's per-item files, by name."""

    kept: dict[str, str] = field(default_factory=dict)
    """Those that are in place already."""
    pending: dict[str, str] = field(default_factory=dict)
    """Those that wait in the step's pending folder."""


class KeepFile(Protocol):
    def __call__(self, path: Path, digest: str, *, may_move: bool) -> None:
        """Is offered each file that leaves an output."""


def all_files(path: Path) -> list[str]:
    if path.is_file():
        return [WHOLE]
    start = len(str(path)) + 1
    walk = os.walk(path)
    return sorted(os.path.join(folder, name)[start:] for folder, _, names in walk for name in names)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def slot_name(filename: str) -> str:
    """An output inside a folder of its own is published with that folder."""
    return filename.partition("/")[0]


def tracked_snapshot(folder: StepFolder, hasher: Hasher) -> Snapshot:
    """The files that a step keeps outside its outputs, by the names that it gave."""
    (names,) = listing.load(folder.tracked, 1)
    paths = [os.path.join(folder.path, name) for name in names]
    return replace(hasher.snapshot(f"files kept by {folder.path.name}", "", paths), names=names)


class OutputSlot:
    def __init__(self, folder: StepFolder, filename: str) -> None:
        filename = slot_name(filename)
        self._folder = folder
        self.path = folder.path / filename
        self.staged = folder.staging / filename
        self.pending = folder.pending / filename
        self._replaced = folder.replaced / filename
        self._written = folder.written / filename
        self._written_digests = folder.written / f".{filename}.digests"

    def written(self) -> list[str]:
        """The files that we put there. Any other is the user's: never hashed, never deleted."""
        return listing.load(self._written, 1)[0]

    def snapshot(self, hasher: Hasher, published: Snapshot | None = None) -> Snapshot:
        """What `publish` returned spares reading the files again."""
        names = self.written()
        return hasher.snapshot(str(self.path), self._root(names), names, published)

    def _root(self, names: Iterable[str]) -> str:
        return str(self.path) if list(names) == [WHOLE] else f"{self.path}{os.sep}"

    def recover(self) -> None:
        """Undo a swap that was killed between its two renames."""
        if self._replaced.exists() and not self.path.exists():
            self._replaced.rename(self.path)
        remove(self._replaced)

    def rescue_edits(self, names: Collection[str], old: Snapshot) -> list[Path]:
        """Copy those of `names` whose content we did not write, and return the copies."""
        (ours,) = map(set, listing.load(self._written_digests, 1))
        edited = []
        for name in names:
            if now := stamp(path := str(self.path / name)):
                digest = old.digests[name] if old.stamps.get(name) == now else file_digest(path)
                # Format 1 kept no digests of single files, but it wrote their list after them.
                if digest not in ours and (ours or not _is_older(Path(path), self._written)):
                    edited.append(name)
        return self._set_aside(sorted(edited), link_or_copy)

    def evict_foreign(self, ours: Collection[str]) -> list[Path]:
        """Move out what a reader of this folder would take for the step's own, and say where."""
        foreign, start = [], len(str(self.path)) + 1
        for parent, folders, files in os.walk(self.path):
            folders[:] = [name for name in folders if name[0] != "."]
            links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
            prefix = f"{parent}/"[start:]
            foreign += [
                prefix + n for n in (*files, *links) if prefix + n not in ours and n[0] != "."
            ]
        moved = self._set_aside(sorted(foreign), os.replace)
        self._delete(foreign)  # Only the folders that they leave empty are still there.
        return moved

    def _set_aside(self, names: list[str], put: Callable[[Path, Path], None]) -> list[Path]:
        """Into a new numbered folder, so that an earlier edit is never replaced."""
        edits = self._folder.edits
        number = 1 + max((int(p.name) for p in edits.glob("*") if p.name.isdecimal()), default=0)
        places = [edits / str(number) / self.path.name / name for name in names]
        for name, place in zip(names, places, strict=True):
            place.parent.mkdir(parents=True, exist_ok=True)
            put(self.path / name, place)
        return places

    def publish(
        self, staged: Mapping[str, str], items: ItemFiles | None, old: Snapshot, keep: KeepFile
    ) -> Snapshot:
        """`staged` has the digests of the staged files. Call `rescue_edits` first."""

        def offer(root: Path, names: Iterable[str], may_move: bool) -> None:
            for name in names:
                if digest := old.digests.get(name):
                    keep(root / name, digest, may_move=may_move)

        for name in staged:
            _flush(self.staged / name)
        kept = items.kept if items else {}
        new = dict(sorted({**staged, **kept, **(items.pending if items else {})}.items()))
        stale = set(old.names).difference(new)
        # Until the end, a kill may leave files of either, and none of them is an edit.
        listing.save(self._written_digests, {*new.values(), *old.digest_list})
        listing.save(self._written, [*new, *stale])
        if items is not None:
            self.path.mkdir(exist_ok=True)
            _move_into(self.path, self.pending, items.pending)
            offer(self.path, staged, may_move=False)
            _move_into(self.path, self.staged, staged)
            offer(self.path, stale, may_move=True)
            self._delete(stale)
        elif self.staged.is_dir() and self.path.is_dir():
            self._swap(foreign=set(all_files(self.path)).difference(new, stale))
            offer(self._replaced, old.names, may_move=True)
            remove(self._replaced)
        else:
            offer(self.path, staged, may_move=False)
            self.staged.replace(self.path)
        listing.save(self._written, new)
        listing.save(self._written_digests, new.values())
        stamps = [old.stamps[name] if name in kept else "" for name in new]
        return Snapshot(self._root(new), list(new), list(new.values()), stamps)

    def delete(self) -> None:
        self._delete(self.written())
        self._written.unlink()
        self._written_digests.unlink(missing_ok=True)

    def _swap(self, foreign: Iterable[str]) -> None:
        for name in foreign:
            (self.staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.path / name, self.staged / name, follow_symlinks=False)
        self._replaced.parent.mkdir(exist_ok=True)
        self.path.rename(self._replaced)
        self.staged.rename(self.path)

    def _delete(self, names: Iterable[str]) -> None:
        folders = set()
        for name in names:
            path = self.path / name
            path.unlink(missing_ok=True)
            folders.add(path.parent)
        for folder in folders:
            with contextlib.suppress(OSError):  # It still holds something.
                while folder.is_relative_to(self.path):
                    folder.rmdir()
                    folder = folder.parent


def _is_older(path: Path, other: Path) -> bool:
    return other.exists() and path.stat().st_mtime_ns <= other.stat().st_mtime_ns


def _move_into(target: Path, source: Path, names: Iterable[str]) -> None:
    for folder in {os.path.dirname(name) for name in names}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        os.replace(f"{source}/{name}", f"{target}/{name}")


def _flush(path: Path) -> None:
    """A rename can reach the disk before the data does, and borrowed machines lose power."""
    with writing(path), path.open("rb") as file:
        os.fsync(file.fileno())
