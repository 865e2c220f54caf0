"""A step's metrics as a person reads them: the few that its op leads with, and then all."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.op import Highlight, Metric
from voxrecipe.runner.contract.wording import duration, file_size
from voxrecipe.runner.plugins import OPS
from voxrecipe.runner.report.wording import cell
from voxrecipe.runner.store.records import StepResult

_MOST_UNDECLARED = 4
_UNITS = {"hours": lambda hours: duration(3600 * hours), "seconds": duration, "bytes": file_size}
"""By the last word of a metric's name."""


@dataclass(frozen=True)
class Figure:
    metric: str
    label: str
    value: str
    notes: list[str]


def leading(step: StepResult) -> list[Figure]:
    """Read off the record, so that a result of an earlier release gets them too."""
    metrics = worth_showing(step.metrics)
    highlights = _highlights(step)
    if highlights is None:
        chosen = [(name, Highlight(name)) for name in metrics][:_MOST_UNDECLARED]
    else:
        chosen = [(n, each) for each in highlights for n in metrics if fnmatchcase(n, each.metric)]
    return [
        Figure(
            name,
            each.label or name.replace("_", " "),
            _formatted(name, metrics[name], each.form),
            list(_notes(each, step.metrics)),
        )
        for name, each in chosen
    ]


def listed(step: StepResult) -> list[tuple[str, str]]:
    """Each metric that was measured, by its stored name. Counts of nothing share the last row."""
    shown = worth_showing(step.metrics)
    rows = [(name, with_unit(name, value)) for name, value in shown.items()]
    zeros = [name for name, value in step.metrics.items() if _is_nothing(name, value)]
    return rows + [("(zero)", ", ".join(zeros))] * bool(zeros)


def worth_showing(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    return {k: v for k, v in metrics.items() if v is not None and not _is_nothing(k, v)}


def with_unit(name: str, value: Metric) -> str:
    say = _UNITS.get(name.rpartition("_")[2])
    if say and isinstance(value, int | float) and 0 < value < 1e15:
        return say(value)
    return cell(value)


def _is_nothing(name: str, value: Metric) -> bool:
    """A count or an amount of 0. A rate of 0.0 is a result, and so is false."""
    return value == 0 and (type(value) is int or name.rpartition("_")[2] in _UNITS)


def _highlights(step: StepResult) -> list[Highlight] | None:
    with suppress(KeyError, UsageError):  # A run outlives the plugin that made it.
        if declared := OPS[step.op].highlights:
            return list(declared(step.params, step.metrics))
    return None


def _formatted(name: str, value: Metric, form: str) -> str:
    return (
        format(value, form) if form and isinstance(value, int | float) else with_unit(name, value)
    )


def _notes(highlight: Highlight, metrics: Mapping[str, Metric]) -> Iterator[str]:
    measured = {name: value for name, value in metrics.items() if value is not None}
    for note in highlight.notes:
        with suppress(KeyError):
            yield note.format_map(measured)
