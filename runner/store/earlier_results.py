"""The results that a step's later runs replaced, kept until it goes back to one."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from voxrecipe.runner.contract.files import link_or_copy
from voxrecipe.runner.store.backends import FolderBackend
from voxrecipe.runner.store.bundle import Bundle, Damaged, File
from voxrecipe.runner.store.hashing import Snapshot
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.outputs import remove
from voxrecipe.runner.store.records import RELEASED
from voxrecipe.runner.store.results import ResultStore, place_of

KEPT_RESULTS = 5
"""Beside the latest of each variant."""


class EarlierResults(ResultStore):
    """A file that the step's current outputs hold too is not stored a second time."""

    def __init__(self, folder: StepFolder) -> None:
        self.root = folder.earlier_results
        super().__init__(FolderBackend(self.root))

    def candidates(self, identity: str, outputs: Mapping[str, Snapshot]) -> Iterator[Bundle]:
        """The whole ones that may be of `identity`, an unbroken run's first."""
        for key in sorted(key for key in self._keys() if key.startswith((identity, RELEASED))):
            if (found := self.read(key)) and _digests_of(found) - _held(outputs) <= self._stored():
                yield found

    def fetch(self, file: File, target: Path) -> None:
        link_or_copy(self.root / place_of(file.digest), target)

    def keep(self, path: Path, digest: str, *, may_move: bool) -> None:
        """Take a file that leaves an output. One that cannot be saved only costs an old result."""
        if self.root.exists():
            with contextlib.suppress(OSError):
                (place := self.root / place_of(digest)).parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                (os.replace if may_move else link_or_copy)(path, place)

    def unused(
        self, pinned: Collection[str], outputs: Mapping[str, Snapshot], spare: int = 0
    ) -> list[Path]:
        """What may go, if the results of the `pinned` identities and `spare` more are to stay."""
        keys = self._keys()
        unpinned = [key for key in keys if key.partition("+")[0] not in pinned][spare:]
        wanted: set[str] = set()
        for key in set(keys).difference(unpinned):
            with contextlib.suppress(Damaged):
                wanted |= _digests_of(found) if (found := self.read(key)) else set()
        if len(unpinned) == len(keys):
            return [self.root]
        files = map(place_of, self._stored() - (wanted - _held(outputs)))
        return [self.root / name for name in (*(f"steps/{key}" for key in unpinned), *files)]

    def prune(self, current: str, pinned: Collection[str], outputs: Mapping[str, Snapshot]) -> None:
        (self.root / "steps" / current).unlink(missing_ok=True)
        for path in self.unused(pinned, outputs, KEPT_RESULTS):
            remove(path)

    def _keys(self) -> list[str]:
        """The newest first."""
        entries = sorted(self.root.glob("steps/[!.]*"), key=lambda path: -path.stat().st_mtime_ns)
        return [path.name for path in entries]

    def _stored(self) -> set[str]:
        return {name for _, _, names in os.walk(self.root / "files") for name in names}


def _digests_of(result: Bundle) -> set[str]:
    return {file.digest for file in result.files}


def _held(outputs: Mapping[str, Snapshot]) -> set[str]:
    return {digest for snapshot in outputs.values() for digest in snapshot.digest_list}
