"""The results that a step's later runs replaced, kept in `retired/` until it goes back to one."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.engine import bundle
from voxrecipe.runner.engine.bundle import Bundle, Damaged
from voxrecipe.runner.engine.hashing import Snapshot
from voxrecipe.runner.engine.inputs import digest_of
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.outputs import ItemFiles, Keeper, remove
from voxrecipe.runner.engine.records import Fingerprint, StepRecord
from voxrecipe.runner.engine.staleness import is_same, parameter_changes
from voxrecipe.runner.recipe.binding import PlannedStep

KEPT_RESULTS = 5


class EarlierResults:
    """A file that the step's current outputs hold too is not stored a second time."""

    def __init__(self, step: PlannedStep, folder: StepFolder) -> None:
        self._step, self._folder = step, folder
        self._root = folder.earlier_results
        self.files = self._root / "files"

    def find(self, wanted: Fingerprint, outputs: Mapping[str, Snapshot]) -> Bundle | None:
        for _, found in self._bundles():
            if found and is_same(self._step, found.record.fingerprint, wanted):
                missing = {file.digest for file in found.files} - _digests(outputs) - self._stored()
                return None if missing else found
        return None

    def retire(
        self,
        old: StepRecord | None,
        outputs: Mapping[str, Snapshot],
        new: Fingerprint,
        items: list[ItemFiles],
    ) -> Keeper:
        """Describe the result that is about to be replaced. The keeper then saves its files."""
        if old is None or not self._is_worth_keeping(old, outputs, new, items):
            return Keeper()
        number = 1 + max((int(path.stem) for path in self._paths()), default=0)
        try:
            self.files.mkdir(parents=True, exist_ok=True)
            with replacing(self._root / f"{number:08}.result") as partial:
                partial.write_bytes(bundle.bundle_of(self._folder, old, outputs).encode())
        except OSError:  # The new result matters more than the old.
            return Keeper()
        return Keeper(self.files)

    def prune(self, current: Fingerprint, outputs: Mapping[str, Snapshot]) -> None:
        kept: list[Bundle] = []
        for path, found in self._bundles():
            taken = [current, *(each.record.fingerprint for each in kept)]
            if (
                found
                and len(kept) < KEPT_RESULTS
                and not any(is_same(self._step, found.record.fingerprint, each) for each in taken)
            ):
                kept.append(found)
            else:
                path.unlink()
        if not kept:
            remove(self._root)
        wanted = {file.digest for each in kept for file in each.files} - _digests(outputs)
        for digest in self._stored() - wanted:
            (self.files / digest).unlink()

    def _is_worth_keeping(
        self,
        old: StepRecord,
        outputs: Mapping[str, Snapshot],
        new: Fingerprint,
        items: list[ItemFiles],
    ) -> bool:
        is_whole = {name: digest_of(each) for name, each in outputs.items()} == old.outputs
        is_current = (old.fingerprint.op, old.fingerprint.op_version) == (new.op, new.op_version)
        if not (is_whole and is_current and old.finished) or old.tracked:
            return False
        if items and not any(parameter_changes(self._step, old.fingerprint.params, new.params)):
            # An edit of the corpus costs only its clips, and a removed clip should really go.
            return bool(self._step.wired) and not any(each.kept for each in items)
        return not is_same(self._step, old.fingerprint, new)

    def _paths(self) -> list[Path]:
        """The newest first."""
        return sorted(self._root.glob("[0-9]" * 8 + ".result"), reverse=True)

    def _bundles(self) -> Iterator[tuple[Path, Bundle | None]]:
        for path in self._paths():
            found = None
            with contextlib.suppress(Damaged):
                found = bundle.decode(path.read_bytes())
            yield path, found

    def _stored(self) -> set[str]:
        return set(os.listdir(self.files)) if self.files.is_dir() else set()


def _digests(outputs: Mapping[str, Snapshot]) -> set[str]:
    return {digest for snapshot in outputs.values() for digest in snapshot.digest_list}
