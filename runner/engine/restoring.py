"""Put a stored result in place of running a step: an earlier one of its own, or a shared one."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import writing
from voxrecipe.runner.contract.files import STATE_FOLDER
from voxrecipe.runner.engine import execution
from voxrecipe.runner.engine.running_step import RunningStep
from voxrecipe.runner.store import bundle, migration, records
from voxrecipe.runner.store.bundle import Bundle, Damaged, File
from voxrecipe.runner.store.earlier_results import EarlierResults, put_back
from voxrecipe.runner.store.file_reading import file_digest
from voxrecipe.runner.store.hashing import Snapshot
from voxrecipe.runner.store.item_index import ItemIndex
from voxrecipe.runner.store.outputs import WHOLE
from voxrecipe.runner.store.records import Origin, StepRecord
from voxrecipe.runner.store.relocation import relocated, relocated_json
from voxrecipe.runner.store.results import TRANSFERS, ResultStore
from voxrecipe.runner.store.shared_cache import SharedCache

_STAGED_WORK = ".work"


class Restorer:
    """Everything is checked in the staging folder, and then published as an op's outputs are."""

    def __init__(
        self, step: RunningStep, cache: SharedCache | None, revisions: Mapping[str, str] | None
    ) -> None:
        """Under `--locked`, a result must have been made from the hub's commits in `revisions`."""
        self._step, self._cache, self._revisions = step, cache, revisions
        self._wanted = step.inputs.fingerprint

    def locate(self, *, dry: bool) -> tuple[Origin, Bundle] | None:
        """Find a result, and unless `dry`, stage it."""
        step, cache, earlier = self._step, self._cache, EarlierResults(self._step.folder)
        if not step.planned.wired.keys() <= step.inputs.snapshots.keys():
            return None
        try:
            candidates = earlier.candidates(self._wanted.identity, step.old_outputs)
            if found := next(filter(self._serves, candidates), None):
                if not dry:
                    self._stage(found, earlier)
                return "retired", found
        except Damaged as error:
            step.console.warn(f"{step.id}: its earlier result is damaged ({error}), so it runs.")
        if cache is None or step.planned.writes_outside:
            return None
        try:
            if found := next(filter(self._serves, self._shared(cache)), None):
                if not dry:
                    self._stage(found, cache)
                    self._relocate(found, cache.roots(step.folder))
                return "cache", found
        except Exception as error:  # The backends' errors share no base class.
            cache.report_failed_pull(step.id, error)
        return None

    def publish(self, found: Bundle) -> tuple[StepRecord, dict[str, Snapshot]]:
        step, folder = self._step, self._step.folder
        for file in found.work:
            (target := folder.work / file.name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(folder.staging / _STAGED_WORK / file.name, target)
            if STATE_FOLDER not in file.name.split("/"):
                step.track([str(target if found.is_work_absolute else Path("work", file.name))])
        if found.items:
            with ItemIndex(folder.item_index) as index:
                index.add(found.items)
        with writing(folder.attempt_sections):
            folder.attempt_sections.write_bytes(found.sections)
        record = replace(found.record, version=records.STEP_VERSION, ranking=None)
        staged = {name: {f.name: f.digest for f in files} for name, files in found.outputs.items()}
        return record, execution.install(step, record, staged)

    def _shared(self, cache: SharedCache) -> Iterator[Bundle]:
        if found := cache.find(self._wanted.identity):
            yield found
        step, inputs = self._step, self._step.inputs.snapshots
        if found := migration.find_shared(cache, step.folder, step.planned, self._wanted, inputs):
            yield found

    def _serves(self, found: Bundle) -> bool:
        step = self._step
        found.record = migration.upgraded(found.record, found.sections, step.planned, self._wanted)
        is_locked_out = self._revisions not in (None, found.record.revisions)
        if is_locked_out or not found.record.serves(self._wanted, step.attempts.variant.overrides):
            return False
        bundle.check_names(found, step.planned, step.folder)
        return True

    def _stage(self, found: Bundle, store: ResultStore) -> None:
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
                put_back(at_hand[digest], file, target)
            else:
                store.fetch(file, target)
            if file_digest(target) != digest:
                raise Damaged(f"{file.name or target.name} is not as it was written")
            for _, twin in twins:  # Not links: an edit of one file must not change another.
                with writing(twin):
                    shutil.copyfile(target, twin)

        step.map("restoring", place, list(by_digest), TRANSFERS)
        for name in found.outputs:
            if not step.output(name).exists():
                raise Damaged(f"its output {name} is missing")

    def _relocate(self, found: Bundle, roots: Mapping[str, str]) -> None:
        named = (
            name for name in reversed([*roots]) if name in found.roots
        )  # The first name counts.
        moves = {os.fsdecode(found.roots[name]): roots[name] for name in named}
        for name, files in found.outputs.items():
            for index, file in enumerate(files):
                if (path := self._step.slot(name).staged / file.name).suffix in (".json", ".jsonl"):
                    content = relocated_json(path.read_bytes(), moves)
                    path.unlink()  # It may be a link to a published file.
                    with writing(path):
                        path.write_bytes(content)
                    files[index] = replace(file, digest=hashlib.sha256(content).hexdigest())
        record = found.record
        record.summary = printable(relocated(record.summary, moves))
        record.warnings = [printable(relocated(each, moves)) for each in record.warnings]
