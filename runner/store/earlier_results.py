"""The results that a step's later runs replaced, kept until it goes back to one."""

import contextlib
import os
import shutil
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
_MOST_COPIED_BYTES = 1 << 14


class EarlierResults(ResultStore):
    """Files come here as they leave an output. A clip that stays there is not stored twice."""

    def __init__(self, folder: StepFolder) -> None:
        self.root = folder.earlier_results
        super().__init__(FolderBackend(self.root))

    def candidates(self, identity: str, outputs: Mapping[str, Snapshot]) -> Iterator[Bundle]:
        """The whole ones that may be of `identity`, an unbroken run's first."""
        held = {digest for snapshot in outputs.values() for digest in snapshot.digest_list}
        for key in sorted(key for key in self._keys() if key.startswith((identity, RELEASED))):
            if (found := self.read(key)) and _digests_of(found) - held <= self._stored():
                yield found

    def fetch(self, file: File, target: Path) -> None:
        put_back(self.root / place_of(file.digest), file, target)

    def keep(self, path: Path, digest: str, *, may_move: bool) -> None:
        """Take a file that leaves an output. One that cannot be saved only costs an old result."""
        if self.root.exists():
            with contextlib.suppress(OSError):
                (place := self.root / place_of(digest)).parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                (os.replace if may_move else link_or_copy)(path, place)

    def unused(self, pinned: Collection[str], spare: int = 0) -> list[Path]:
        """What may go, if the results of the `pinned` identities and `spare` more are to stay."""
        keys = self._keys()
        unpinned = [key for key in keys if key.partition("+")[0] not in pinned][spare:]
        wanted: set[str] = set()
        for key in set(keys).difference(unpinned):
            with contextlib.suppress(Damaged):
                wanted |= _digests_of(found) if (found := self.read(key)) else set()
        if len(unpinned) == len(keys):
            return [self.root]
        files = map(place_of, self._stored() - wanted)
        return [self.root / name for name in (*(f"steps/{key}" for key in unpinned), *files)]

    def prune(self, current: str, pinned: Collection[str]) -> None:
        (self.root / "steps" / current).unlink(missing_ok=True)
        for path in self.unused(pinned, KEPT_RESULTS):
            remove(path)

    def _keys(self) -> list[str]:
        """The newest first."""
        entries = sorted(self.root.glob("steps/[!.]*"), key=lambda path: -path.stat().st_mtime_ns)
        return [path.name for path in entries]

    def _stored(self) -> set[str]:
        return {name for _, _, names in os.walk(self.root / "files") for name in names}


def put_back(source: Path, file: File, target: Path) -> None:
    """People edit the small files of text, and through a link that would spoil the stored one."""
    is_clip_or_weights = file.size > _MOST_COPIED_BYTES
    (link_or_copy if is_clip_or_weights else shutil.copyfile)(source, target)


def _digests_of(result: Bundle) -> set[str]:
    return {file.digest for file in result.files}
