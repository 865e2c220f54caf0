"""Find and delete what voxrecipe wrote and no step uses."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from voxrecipe.runner.engine.staleness import to_backfill
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.store import listing, records
from voxrecipe.runner.store.attempts import AttemptLog, Entry, Variant
from voxrecipe.runner.store.earlier_results import EarlierResults
from voxrecipe.runner.store.hashing import Hasher
from voxrecipe.runner.store.layout import OutFolder, StepFolder
from voxrecipe.runner.store.outputs import OutputSlot, all_files, remove, slot_name
from voxrecipe.runner.store.records import StepRecord


@dataclass(frozen=True)
class Leftover:
    path: Path
    what: str
    size: int
    delete: Callable[[], list[Path] | None] = field(compare=False)
    """Returns where it has put the files that the user had edited."""


@dataclass(frozen=True)
class Cleaner:
    plan: Plan
    hasher: Hasher
    experiments: bool
    """Whether the latest results of other `--set` may go."""
    work: bool
    """Whether the work that only redoing or continuing a finished step would use may go."""

    def usage(self) -> Iterator[tuple[str, int, int]]:
        """Each step's id, with the bytes of its outputs and of its work."""
        for step in self.plan.steps:
            if (folder := OutFolder(self.plan.out).step(step.id)).is_ours and not step.choice:
                outputs = sum(map(_slot_size, _slots_in_use(folder, step).values()))
                yield step.id, outputs, _size([folder.work, folder.pending])

    def leftovers(self) -> Iterator[Leftover]:
        """What a step names by its path is in use, though the step that made it is gone."""
        plan, variant = self.plan, Variant.of(self.plan)
        settings = (each for step in plan.steps for each in step.settings if each.role.is_path)
        paths = (Path(str(each.value)).resolve() for each in settings if each.value)
        # A corpus may hold the output folder, and names nothing in it by that.
        named = [path for path in paths if path.is_relative_to(plan.out.resolve())]
        steps = {step.id: step for step in plan.steps}
        for folder in OutFolder(plan.out).existing_steps():
            log, step = AttemptLog(folder, variant), steps.get(folder.path.name)
            found = list(self._of_step(folder, step, log) if step else self._of_absent(folder, log))
            free = [each for each in found if not _overlaps(each.path.resolve(), named)]
            yield from free if step or free == found else ()

    def _kept(self, log: AttemptLog) -> list[Entry]:
        def is_kept(variant: Variant) -> bool:
            is_spare = variant.is_experiment and variant.recipe == log.variant.recipe
            return variant == log.variant or not (is_spare and self.experiments)

        return [each for each in log.latest() if is_kept(each.variant)]

    def _of_absent(self, folder: StepFolder, log: AttemptLog) -> Iterator[Leftover]:
        """It may be another recipe's, or an instance that only another `--set` brings about."""
        is_instance = folder.path.name.startswith(
            tuple(f"{s.written_id}-" for s in self.plan.steps)
        )
        others = {each.variant for each in self._kept(log)} - {log.variant}
        record = records.load(folder.record, StepRecord)
        if record and record.identity == records.RELEASED and not self.experiments:
            return  # An earlier release did not record whose it is.
        if not any(is_instance or each.recipe != log.variant.recipe for each in others):
            yield from self._outputs(folder, ())
            yield from _whole(folder.work, "work of a step that is not in the recipe")
            what = "records of a step that is not in the recipe"
            yield Leftover(folder.state, what, _size([folder.state]), partial(_forget, folder))

    def _of_step(
        self, folder: StepFolder, step: PlannedStep, log: AttemptLog
    ) -> Iterator[Leftover]:
        """Its finished clips and its checkpoints are in use: a rerun resumes them."""
        slots, record = _slots_in_use(folder, step), records.load(folder.record, StepRecord)
        yield from self._outputs(folder, slots)
        yield from _whole(folder.staging, "unfinished output")
        kept = {each.identity for each in (*self._kept(log), *log.last_like(step))}
        kept |= {record.fingerprint.identity} if record else set()
        # An earlier release did not record which results were experiments.
        for path in sorted(folder.retired.glob("*")) if log.entries or self.experiments else ():
            if path != folder.earlier_results:
                yield from _whole(path, "work that was set aside")
            elif unused := EarlierResults(folder).unused(kept):
                what = "results of earlier settings"
                yield Leftover(path, what, _size(unused), partial(_remove_all, unused))
        attempts = set(map(folder.attempt, kept))
        for path in sorted(set(folder.attempts.glob("*")) - attempts):
            yield from _whole(path, "work of earlier settings")
        if self.work and record and not to_backfill(step, record):
            for root in self._finished_work(folder, step, log, record):
                yield from _resume_state(folder, step, root)

    def _finished_work(
        self, folder: StepFolder, step: PlannedStep, log: AttemptLog, record: StepRecord
    ) -> list[Path]:
        if not log.entries:
            is_finished = record.finished and not folder.attempt_sections.exists()
            return [folder.work / (step.op.attempt or "")] * is_finished
        finished = {each.identity: each.finished for each in self._kept(log)}
        if step.op.attempt:
            return [folder.attempt(identity) for identity in finished if finished[identity]]
        return [folder.work] * all(finished.values())

    def _outputs(self, folder: StepFolder, in_use: Iterable[str]) -> Iterator[Leftover]:
        for listed in sorted(folder.written.glob("[!.]*")):
            if listed.name not in in_use:
                slot = OutputSlot(folder, listed.name)
                delete = partial(self._delete, slot)
                yield Leftover(slot.path, "output of no step", _slot_size(slot), delete)

    def _delete(self, slot: OutputSlot) -> list[Path]:
        old = slot.snapshot(self.hasher)
        edits = slot.rescue_edits(old.names, old)
        slot.delete()
        return edits


def _resume_state(folder: StepFolder, step: PlannedStep, root: Path) -> Iterator[Leftover]:
    (tracked,) = listing.load(folder.tracked, 1)
    for path in sorted({path for each in step.op.resume_state for path in root.glob(each)}):
        # The run may have spelled the output folder otherwise, or had it in another place.
        tail = f"/{path.relative_to(folder.path)}/"
        if path != folder.retired and not any(tail in f"/{file}/" for file in tracked):
            yield from _whole(path, "work of a finished step")


def _overlaps(path: Path, others: Iterable[Path]) -> bool:
    return any(each.is_relative_to(path) or path.is_relative_to(each) for each in others)


def _slots_in_use(folder: StepFolder, step: PlannedStep) -> dict[str, OutputSlot]:
    record = records.load(folder.record, StepRecord)
    names = () if step.choice else map(slot_name, records.filenames(step.op, record).values())
    return {name: OutputSlot(folder, name) for name in names}


def _whole(path: Path, what: str) -> Iterator[Leftover]:
    if all_files(path):
        yield Leftover(path, what, _size([path]), partial(remove, path))


def _size(paths: Iterable[Path]) -> int:
    """Without hard links, such as a download's to its output, whose deletion frees nothing."""
    found = ((path / name).lstat() for path in paths for name in all_files(path))
    return sum(status.st_size for status in found if status.st_nlink == 1)


def _slot_size(slot: OutputSlot) -> int:
    paths = (slot.path / name for name in slot.written())
    return sum(map(os.path.getsize, filter(os.path.exists, paths)))


def _remove_all(paths: Iterable[Path]) -> None:
    for path in paths:
        remove(path)


def _forget(folder: StepFolder) -> None:
    _remove_all([folder.work, folder.state])
    with contextlib.suppress(OSError):  # The user has put something there.
        folder.path.rmdir()
