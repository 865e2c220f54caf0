"""What differs between two runs."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from voxrecipe.runner.contract.wording import change
from voxrecipe.runner.report.wording import cell, differ, short_digest
from voxrecipe.runner.store.records import StepResult


class Difference(msgspec.Struct):
    step: str
    kind: Literal["op", "parameter", "input", "metric"]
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


def compare(before: Sequence[StepResult], after: Sequence[StepResult]) -> list[Difference]:
    old, new = ({step.id: step for step in run} for run in (before, after))
    differences = []
    for step_id in {**new, **old}:
        was, now = old.get(step_id), new.get(step_id)
        if was is not None and now is not None and was.op == now.op:
            differences += _within(was, now)
        else:
            ops = [None if step is None else step.op for step in (was, now)]
            differences.append(Difference(step_id, "op", "op", *ops))
    return differences


def parameter_differs(name: str, steps: Sequence[StepResult]) -> bool:
    """Only a success records the value used for null, and that alone is no difference."""
    written = [None if name in step.defaults else step.params.get(name) for step in steps]
    return differ(written) or differ([step.params[name] for step in steps if name in step.defaults])


def _within(was: StepResult, now: StepResult) -> list[Difference]:
    def differing(
        kind: Literal["parameter", "input", "metric"], old: dict[str, Any], new: dict[str, Any]
    ) -> list[Difference]:
        names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
        return [Difference(now.id, kind, name, old.get(name), new.get(name)) for name in names]

    parameters = differing("parameter", was.params, now.params)
    # A step that was skipped, or that the first release ran, has no record of its inputs.
    has_inputs = was.inputs and now.inputs
    inputs = [was.inputs, now.inputs]
    if not (was.succeeded and now.succeeded):  # Only a success records a hub model's commit.
        inputs = [{name: each[name].partition("@")[0] for name in each} for each in inputs]
    return [
        *(each for each in parameters if parameter_differs(each.name, [was, now])),
        *(differing("input", *inputs) if has_inputs else ()),
        *differing("metric", was.metrics, now.metrics),
    ]
