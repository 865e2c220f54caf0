"""Find and delete what voxrecipe wrote and no step uses."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from voxrecipe.runner.engine import records
from voxrecipe.runner.engine.layout import OutFolder, StepFolder
from voxrecipe.runner.engine.outputs import OutputSlot, all_files, remove, slot_name
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan


@dataclass(frozen=True)
class Leftover:
    path: Path
    what: str
    size: int
    delete: Callable[[], None]


def find_leftovers(plan: Plan) -> list[Leftover]:
    """A folder that a step names by its path is in use, though the step that made it is gone."""
    named = [
        Path(str(setting.value)).resolve()
        for step in plan.steps
        for setting in step.settings
        if setting.role.is_path and setting.value
    ]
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
    record = records.load(folder.record, records.StepRecord)
    filenames = records.filenames(step.op, record) if step and not step.choice else {}
    in_use = set(map(slot_name, filenames.values()))
    for listed in sorted(folder.written.glob("[!.]*")):
        if listed.name not in in_use:
            yield _output(OutputSlot(folder, listed.name))
    if step is None:
        yield from _whole(folder.work, "work of a step that is not in the recipe")
        size = _size(folder.state, all_files(folder.state))
        what = "records of a step that is not in the recipe"
        yield Leftover(folder.state, what, size, partial(_forget, folder))
    else:
        yield from _whole(folder.retired, "work that a later change made obsolete")
        yield from _whole(folder.staging, "unfinished output")


def _output(slot: OutputSlot) -> Leftover:
    return Leftover(slot.path, "output of no step", _size(slot.path, slot.written()), slot.delete)


def _whole(path: Path, what: str) -> Iterator[Leftover]:
    if names := all_files(path):
        yield Leftover(path, what, _size(path, names), partial(remove, path))


def _size(root: Path, names: list[str]) -> int:
    return sum(path.lstat().st_size for name in names if (path := root / name).exists())


def _forget(folder: StepFolder) -> None:
    remove(folder.work)
    remove(folder.state)
    with contextlib.suppress(OSError):  # The user has put something there.
        folder.path.rmdir()
