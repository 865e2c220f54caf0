"""Find and delete what voxrecipe wrote and no step uses."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from voxrecipe.runner.engine import listing, records
from voxrecipe.runner.engine.layout import OutFolder, StepFolder
from voxrecipe.runner.engine.outputs import OutputSlot, all_files, remove, slot_name
from voxrecipe.runner.engine.staleness import to_backfill
from voxrecipe.runner.engine.work_folder import WorkFolder
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan


@dataclass(frozen=True)
class Leftover:
    path: Path
    what: str
    size: int
    delete: Callable[[], None]


@dataclass(frozen=True)
class Usage:
    """What a step of the recipe keeps."""

    step: str
    outputs: int
    work: int
    resume_state: list[Leftover]
    """The part of its work that only redoing or continuing the finished step would use."""


def find_usage(plan: Plan) -> list[Usage]:
    # A corpus may hold the output folder, and names nothing in it by that.
    named = [path for path in _named_paths(plan) if path.is_relative_to(plan.out.resolve())]
    found = []
    for step in plan.steps:
        if (folder := OutFolder(plan.out).step(step.id)).is_ours and not step.choice:
            slots = [OutputSlot(folder, name) for name in _slots_in_use(folder, step)]
            spare = list(_resume_state(folder, step, named))
            work = _whole_size(folder.work) + _whole_size(folder.pending)
            outputs = sum(_size(slot.path, slot.written()) for slot in slots)
            found.append(Usage(step.id, outputs, work, spare))
    return found


def _resume_state(folder: StepFolder, step: PlannedStep, named: list[Path]) -> Iterator[Leftover]:
    record = records.load(folder.record, records.StepRecord)
    if record is None or to_backfill(step, record) or not WorkFolder(folder).is_finished:
        return
    (tracked,) = listing.load(folder.tracked, 1)
    for path in sorted({path for each in step.op.resume_state for path in folder.work.glob(each)}):
        # The run may have spelled the output folder otherwise, or had it in another place.
        real, tail = path.resolve(), f"{os.sep}{path.relative_to(folder.path)}{os.sep}"
        is_named = any(each.is_relative_to(real) or real.is_relative_to(each) for each in named)
        is_tracked = any(tail in file + os.sep for file in tracked)
        if path != folder.retired and not is_named and not is_tracked:
            yield from _whole(path, "work of a finished step")


def _named_paths(plan: Plan) -> list[Path]:
    return [
        Path(str(setting.value)).resolve()
        for step in plan.steps
        for setting in step.settings
        if setting.role.is_path and setting.value
    ]


def _slots_in_use(folder: StepFolder, step: PlannedStep | None) -> set[str]:
    record = records.load(folder.record, records.StepRecord)
    filenames = records.filenames(step.op, record) if step and not step.choice else {}
    return set(map(slot_name, filenames.values()))


def find_leftovers(plan: Plan) -> list[Leftover]:
    """A folder that a step names by its path is in use, though the step that made it is gone."""
    named = _named_paths(plan)
    found: list[Leftover] = []
    steps = {step.id: step for step in plan.steps}
    for folder in OutFolder(plan.out).existing_steps():
        leftovers = list(_leftovers(folder, steps.get(folder.path.name)))
        if not any(
            path.is_relative_to(each.path.resolve()) for each in leftovers for path in named
        ):
            found += leftovers
    return found


def _leftovers(folder: StepFolder, step: PlannedStep | None) -> Iterator[Leftover]:
    """Finished clips and checkpoints of a step in the recipe are in use: a rerun resumes them."""
    in_use = _slots_in_use(folder, step)
    for listed in sorted(folder.written.glob("[!.]*")):
        if listed.name not in in_use:
            yield _output(OutputSlot(folder, listed.name))
    if step is None:
        yield from _whole(folder.work, "work of a step that is not in the recipe")
        size = _size(folder.state, all_files(folder.state))
        what = "records of a step that is not in the recipe"
        yield Leftover(folder.state, what, size, partial(_forget, folder))
    else:
        yield from _whole(folder.retired, "results and work of earlier settings")
        yield from _whole(folder.staging, "unfinished output")


def _output(slot: OutputSlot) -> Leftover:
    return Leftover(slot.path, "output of no step", _size(slot.path, slot.written()), slot.delete)


def _whole(path: Path, what: str) -> Iterator[Leftover]:
    if all_files(path):
        yield Leftover(path, what, _whole_size(path), partial(remove, path))


def _whole_size(path: Path) -> int:
    """Without hard links, such as a download's to its output, whose deletion frees nothing."""
    found = ((path / name).lstat() for name in all_files(path))
    return sum(status.st_size for status in found if status.st_nlink == 1)


def _size(root: Path, names: list[str]) -> int:
    return sum(path.lstat().st_size for name in names if (path := root / name).exists())


def _forget(folder: StepFolder) -> None:
    remove(folder.work)
    remove(folder.state)
    with contextlib.suppress(OSError):  # The user has put something there.
        folder.path.rmdir()
