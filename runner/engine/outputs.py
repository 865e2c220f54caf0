"""Publishing a step's outputs, so that a kill at any moment leaves a whole one.

A file is renamed into place. A folder is swapped for the new one, unless it holds per-item files:
those have their key in their name, so they move in beside the old ones, then the manifest that
names them is replaced, and only then do the old ones go.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from voxrecipe.runner.contract.errors import writing
from voxrecipe.runner.engine import listing
from voxrecipe.runner.engine.hashing import Hasher, Snapshot
from voxrecipe.runner.engine.layout import StepFolder

WHOLE = ""
"""The one name in the listing of an output that is a file."""


@dataclass
class ItemFiles:
    """The digests of a new output's per-item files, by name."""

    kept: dict[str, str] = field(default_factory=dict)
    """Those that are in place already."""
    pending: dict[str, str] = field(default_factory=dict)
    """Those that wait in the step's pending folder."""


@dataclass(frozen=True)
class Keeper:
    """Saves the files of an old output in `folder`, each under its digest, as they are replaced.

    A file that cannot be saved only costs the earlier result, so no error leaves here.
    """

    folder: Path | None = None

    def move(self, root: Path, names: Iterable[str], old: Snapshot) -> None:
        self._each(os.replace, root, names, old)

    def copy(self, root: Path, names: Iterable[str], old: Snapshot) -> None:
        """For a file that must stay in place until a rename replaces it."""
        self._each(link_or_copy, root, names, old)

    def _each(
        self, save: Callable[[Path, Path], None], root: Path, names: Iterable[str], old: Snapshot
    ) -> None:
        if self.folder is None:
            return
        for name in names:
            if digest := old.digests.get(name):
                with contextlib.suppress(OSError):
                    (self.folder / digest).unlink(missing_ok=True)
                    save(root / name, self.folder / digest)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Cloud drives have no links.
        with writing(target):
            shutil.copyfile(source, target)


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


class OutputSlot:
    def __init__(self, folder: StepFolder, filename: str) -> None:
        filename = slot_name(filename)
        self.path = folder.path / filename
        self.staged = folder.staging / filename
        self.pending = folder.pending / filename
        self._replaced = folder.replaced / filename
        self._written = folder.written / filename

    def written(self) -> list[str]:
        """The files that we put there. Any other is the user's: never hashed, never deleted."""
        return listing.load(self._written, 1)[0]

    def snapshot(self, hasher: Hasher) -> Snapshot:
        names = self.written()
        return hasher.snapshot(str(self.path), self._root(names), names)

    def recover(self) -> None:
        """Undo a swap that was killed between its two renames."""
        if self._replaced.exists() and not self.path.exists():
            self._replaced.rename(self.path)
        remove(self._replaced)

    def publish(
        self, items: ItemFiles | None, old: Snapshot, hasher: Hasher, keeper: Keeper
    ) -> Snapshot:
        staged = all_files(self.staged)
        for name in staged:
            _flush(self.staged / name)
        new = sorted([*staged, *(items.kept if items else ()), *(items.pending if items else ())])
        stale = set(old.names).difference(new)
        listing.save(self._written, [*new, *stale])
        if items is not None:
            self.path.mkdir(exist_ok=True)
            _move_into(self.path, self.pending, items.pending)
            keeper.copy(self.path, staged, old)
            _move_into(self.path, self.staged, staged)
            keeper.move(self.path, stale, old)
            self._delete(stale)
        elif self.staged.is_dir() and self.path.is_dir():
            self._swap(foreign=set(all_files(self.path)).difference(new, stale))
            keeper.move(self._replaced, old.names, old)
            remove(self._replaced)
        else:
            keeper.copy(self.path, staged, old)
            self.staged.replace(self.path)
        listing.save(self._written, new)

        untouched = {name: old.stamps[name] for name in items.kept} if items else None
        known = items.pending if items else None
        return hasher.snapshot(str(self.path), self._root(new), new, untouched, known)

    def delete(self) -> None:
        self._delete(self.written())
        self._written.unlink()

    def _root(self, names: list[str]) -> str:
        return str(self.path) if names == [WHOLE] else f"{self.path}{os.sep}"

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


def _move_into(target: Path, source: Path, names: Iterable[str]) -> None:
    for folder in {os.path.dirname(name) for name in names}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        os.replace(f"{source}/{name}", f"{target}/{name}")


def _flush(path: Path) -> None:
    """A rename can reach the disk before the data does, and borrowed machines lose power."""
    with writing(path), path.open("rb") as file:
        os.fsync(file.fileno())
