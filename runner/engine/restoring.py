"""Put a stored result in place of running a step: an earlier one of its own, or a shared one."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import writing
from voxrecipe.runner.contract.files import STATE_FOLDER
from voxrecipe.runner.engine import bundle, execution
from voxrecipe.runner.engine.bundle import Bundle, Damaged, File
from voxrecipe.runner.engine.earlier_results import EarlierResults
from voxrecipe.runner.engine.file_reading import file_digest
from voxrecipe.runner.engine.hashing import Snapshot
from voxrecipe.runner.engine.inputs import StepInputs
from voxrecipe.runner.engine.item_index import ItemIndex
from voxrecipe.runner.engine.outputs import WHOLE, link_or_copy
from voxrecipe.runner.engine.records import Origin, StepRecord
from voxrecipe.runner.engine.relocation import Relocation
from voxrecipe.runner.engine.running_step import RunningStep
from voxrecipe.runner.engine.shared_cache import TRANSFERS, SharedCache

_STAGED_WORK = ".work"


class Restorer:
    """Everything is checked in the staging folder, and then published as an op's outputs are."""

    def __init__(
        self,
        step: RunningStep,
        inputs: StepInputs,
        cache: SharedCache | None,
        revisions: Mapping[str, str] | None,
    ) -> None:
        """Under `--locked`, a result must have been made from the hub's commits in `revisions`."""
        self._step, self._inputs, self._cache, self._revisions = step, inputs, cache, revisions
        self._earlier = EarlierResults(step.planned, step.folder)

    def locate(self, *, dry: bool) -> tuple[Origin, Bundle] | None:
        """Find a result, and unless `dry`, stage it."""
        step, cache = self._step, self._cache
        try:
            if found := self._usable(
                self._earlier.find(self._inputs.fingerprint, step.old_outputs)
            ):
                if not dry:
                    self._stage(found, self._from_retired)
                return "retired", found
        except Damaged as error:
            step.console.warn(
                f"{step.id}: its earlier result is damaged ({error}), and is not used."
            )
        if cache is None:
            return None
        try:
            if found := self._usable(cache.find(step.planned, self._inputs)):
                if not dry:
                    self._stage(found, cache.download)
                    self._relocate(found, cache.relocation(found, step.folder))
                return "cache", found
        except Exception as error:  # The backends' errors share no base class.
            cache.excuse(step.planned, error)
        return None

    def publish(self, origin: Origin, found: Bundle) -> tuple[StepRecord, dict[str, Snapshot]]:
        step, folder, now = self._step, self._step.folder, self._inputs.fingerprint
        for file in found.work:
            (target := folder.work / file.name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(folder.staging / _STAGED_WORK / file.name, target)
            if STATE_FOLDER not in file.name.split("/"):
                step.track([str(target)])
        if found.items:
            index = ItemIndex(folder.item_index)
            try:
                index.add(found.items)
            finally:
                index.close()
        if origin == "retired":
            step.work_folder.take_back(found.record.fingerprint, now)
        with writing(folder.attempt_sections):
            folder.attempt_sections.write_bytes(found.sections)
        record = msgspec.structs.replace(found.record, fingerprint=now, ranking=None)
        # Dropping a file's link in `retired` has changed its stamp, as an edit would.
        return record, {
            name: step.hasher.snapshot(
                str(step.slot(name).path), each.root, each.names, known=each.digests
            )
            for name, each in execution.install(step, self._inputs, record).items()
        }

    def _usable(self, found: Bundle | None) -> Bundle | None:
        if found is None or self._revisions not in (None, found.record.revisions):
            return None
        bundle.check_names(found, self._step.planned, self._step.folder)
        return found

    def _from_retired(self, file: File, target: Path) -> None:
        try:
            link_or_copy(self._earlier.files / file.digest, target)
        except FileNotFoundError:
            raise Damaged(f"{target.name} is missing") from None

    def _stage(self, found: Bundle, fetch: Callable[[File, Path], None]) -> None:
        step, staging = self._step, self._step.folder.staging
        execution.clear_staging(step.folder)
        step.filenames = dict(found.record.filenames)
        targets = [(file, staging / _STAGED_WORK / file.name) for file in found.work]
        try:
            for name, files in found.outputs.items():
                targets += [(file, step.slot(name).staged / file.name) for file in files]
                if [file.name for file in files] != [WHOLE]:
                    step.slot(name).staged.mkdir()
            for parent in {target.parent for _, target in targets}:
                parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise Damaged("its names clash") from None
        if len({target for _, target in targets if not target.exists()}) < len(targets):
            raise Damaged("its names clash")

        by_digest: dict[str, list[tuple[File, Path]]] = {}
        for file, target in targets:
            by_digest.setdefault(file.digest, []).append((file, target))
        at_hand = {
            digest: Path(each.root + name)
            for each in step.old_outputs.values()
            for name, digest in each.digests.items()
        }

        def place(digest: str) -> None:
            (file, target), *twins = by_digest[digest]
            if digest in at_hand:
                link_or_copy(at_hand[digest], target)
            else:
                fetch(file, target)
            if file_digest(target) != digest:
                raise Damaged(f"{file.name or target.name} is not as it was written")
            for _, twin in twins:  # Not links: an edit of one file must not change another.
                with writing(twin):
                    shutil.copyfile(target, twin)

        step.map("restoring", place, list(by_digest), TRANSFERS)
        for name in found.outputs:
            if not step.output(name).exists():
                raise Damaged(f"its output {name} is missing")

    def _relocate(self, found: Bundle, relocation: Relocation) -> None:
        for path in self._step.folder.staging.rglob("*.json*"):
            if path.is_file() and (content := relocation.of_file(path)):
                path.unlink()  # It may be a link to a published file.
                with writing(path):
                    path.write_bytes(content)
        record = found.record
        record.summary = printable(relocation.of_text(record.summary))
        record.warnings = [printable(relocation.of_text(each)) for each in record.warnings]
