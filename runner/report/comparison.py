"""What differs among runs, steps or lock files: a before and an after, or a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.wording import change, show_value
from voxrecipe.runner.engine import history
from voxrecipe.runner.report import locks
from voxrecipe.runner.report.wording import cell, differ, short_digest
from voxrecipe.runner.store.records import StepResult


class Row(msgspec.Struct):
    step: str | None
    """None where the columns are steps."""
    kind: Literal["op", "status", "parameter", "input", "metric"]
    name: str
    values: list[Any]

    def cells(self) -> list[str]:
        label = f"{self.kind} {self.name}" if self.kind in ("input", "metric") else self.name
        show = (
            cell if self.kind == "metric" else short_digest if self.kind == "input" else show_value
        )
        return [f"{self.step}: {label}" if self.step else label, *map(show, self.values)]


class Difference(msgspec.Struct):
    """A row of two runs."""

    step: str | None
    kind: str
    name: str
    before: Any
    after: Any

    def __str__(self) -> str:
        if self.kind == "input":
            digests = f"{short_digest(self.before)} -> {short_digest(self.after)}"
            return f"{self.step}: the content of {self.name} changed ({digests})"
        if self.kind != "metric":
            return f"{self.step}: {change(self.name, self.before, self.after)}"
        line = f"{self.step}: metric {self.name} {cell(self.before)} -> {cell(self.after)}"
        if {type(self.before), type(self.after)} <= {int, float}:
            return f"{line} ({self.after - self.before:+.4g})"
        return line


class SideBySide(msgspec.Struct):
    columns: list[str]
    rows: list[Row]

    def lines(self) -> list[str]:
        if not self.rows:
            return []
        table = [["", *self.columns], *(row.cells() for row in self.rows)]
        table = [[printable(text).replace("\n", "\\n") for text in row] for row in table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def compare_paths(paths: Sequence[Path]) -> list[Difference] | SideBySide:
    """Two runs are a before and an after. Anything else is a table."""
    if len(paths) == 1 and paths[0].suffix in locks.SUFFIXES:
        paths = [Path(f"HEAD:{paths[0]}"), paths[0]]
    is_lock = [path.suffix in locks.SUFFIXES for path in paths]
    if any(is_lock) and not all(is_lock):
        raise UsageError(
            "a lock file holds less than a run does. Compare it with another lock file."
        )
    named = [(path, history.open_steps(path)) for path in paths if not any(is_lock)]
    if any(steps for _, steps in named):
        return _of_steps(named)
    opened = history.last_two(paths[0]) if len(paths) == 1 else paths
    runs = [locks.locked_steps(p) if any(is_lock) else history.open_run(p).steps for p in opened]
    rows = list(_of_runs(runs))
    if len(runs) == 2:
        return [Difference(r.step, r.kind, r.name, *r.values) for r in rows if r.kind != "status"]
    return SideBySide([printable(str(path)) for path in paths], rows)


def _of_runs(runs: Sequence[Sequence[StepResult]]) -> Iterator[Row]:
    by_id = [{step.id: step for step in run} for run in runs]
    for step_id in dict.fromkeys(step_id for steps in by_id for step_id in steps):
        yield from _rows(step_id, [steps.get(step_id) for steps in by_id])


def _of_steps(named: Sequence[tuple[Path, list[StepResult]]]) -> SideBySide:
    for path, found in named:
        if not found:
            history.open_run(path)  # It may be no run either, which is the better message.
            raise UsageError(f"{path} is a whole run. To compare it with steps, name {path}/STEP.")
    steps = [(path.parent, step) for path, found in named for step in found]
    if len(steps) < 2:
        raise UsageError(f"{named[0][0]} is one step. Name another to compare it with.")
    is_one_run = len({run for run, _ in steps}) == 1
    columns = [step.id if is_one_run else printable(str(run / step.id)) for run, step in steps]
    return SideBySide(columns, list(_rows(None, [step for _, step in steps])))


def _rows(step_id: str | None, steps: Sequence[StepResult | None]) -> Iterator[Row]:
    """What a step lacks since it is absent or failed is one row, not one for each name."""
    present = [step for step in steps if step]
    if differ(ops := [step.op if step else None for step in steps]):
        yield Row(step_id, "op", "op", ops)
    if differ(["ran" if step.succeeded else step.label for step in present]):
        statuses = [step and (step.label if step.interrupted else step.status) for step in steps]
        yield Row(step_id, "status", "status", statuses)
    for name, values in _differing([step.params if step else {} for step in steps]):
        if _parameter_differs(name, present):
            yield Row(step_id, "parameter", name, values)
    inputs = [step.inputs if step else {} for step in steps]
    if not all(step.succeeded for step in present):  # Only a success records a hub model's commit.
        inputs = [{name: each[name].partition("@")[0] for name in each} for each in inputs]
    for name, values in _differing(inputs):
        yield Row(step_id, "input", name, values)
    for name, values in _differing([step.metrics if step else {} for step in steps]):
        yield Row(step_id, "metric", name, values)


def _parameter_differs(name: str, steps: Sequence[StepResult]) -> bool:
    """Only a success records the value used for null, and that alone is no difference."""
    written = [None if name in step.defaults else step.params.get(name) for step in steps]
    return differ(written) or differ([step.params[name] for step in steps if name in step.defaults])


def _differing(columns: Sequence[dict[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    filled = [column for column in columns if column]
    for name in dict.fromkeys(name for column in filled for name in column):
        if differ([column.get(name) for column in filled]):
            yield name, [column.get(name) for column in columns]
