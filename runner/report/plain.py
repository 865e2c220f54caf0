"""The result of a run as lines of text."""

from collections.abc import Iterator
from pathlib import Path

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.wording import duration
from voxrecipe.runner.plugins import OPS
from voxrecipe.runner.report.figures import with_unit, worth_showing
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import RunResult, StepResult


def dry_run_lines(result: RunResult) -> Iterator[str]:
    for step in result.steps:
        prefix = "skipped, as " if step.status == "skipped" else ""
        yield f"{step.id}: {step.error or prefix + '; '.join(step.reasons) or step.status}"


def step_lines(result: RunResult) -> Iterator[str]:
    width = max((len(step.id) for step in result.steps), default=0)
    label_width = max([7, *(len(step.label) for step in result.steps)])
    for step in result.steps:
        took = duration(step.seconds) if step.status in ("ran", "failed") else ""
        columns = (step.id.ljust(width), step.label.ljust(label_width), took.rjust(11))
        yield "  ".join([*columns, headline(step)]).rstrip()


def result_lines(result: RunResult) -> Iterator[str]:
    yield from step_lines(result)
    used = {need for step in result.steps for need in step.needs}
    yield ""
    for step in result.steps:
        for name, path in step.outputs.items():
            command = _command(step.op, name, _shortened(Path(path)))
            if command or step.id not in used or not result.ok:
                yield f"{step.id}.{name}: {_shortened(Path(path))}"
            if command:
                yield f"  try it: {command}"
    yield f"report: {_shortened(OutFolder(Path(result.out)).report)}"


def _command(op: str, output: str, path: str) -> str | None:
    declared = OPS[op].outputs.get(output) if op in OPS else None
    return declared.command(Path(path)) if declared else None


def headline(step: StepResult) -> str:
    """One line on how the step went."""
    if step.status == "skipped":
        return "; ".join(step.reasons)
    shown = worth_showing(step.metrics) or step.metrics
    metrics = ", ".join(f"{name} {with_unit(name, value)}" for name, value in shown.items())
    return printable(step.error or step.summary or metrics).partition("\n")[0].rstrip(":")


def _shortened(path: Path) -> str:
    return printable(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
