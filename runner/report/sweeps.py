"""The instances of each matrix step in one table, and their curves in shared charts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from voxrecipe.runner.contract.sections import Cell, Series
from voxrecipe.runner.contract.wording import show_value
from voxrecipe.runner.report.figures import with_unit
from voxrecipe.runner.report.view import MAX_ROWS, StepView
from voxrecipe.runner.report.wording import differ
from voxrecipe.runner.store.records import Ranking, StepResult

MAX_CURVES = 10
"""A chart has this many colours."""
_LEGEND_WIDTH = 26


@dataclass(frozen=True)
class Row:
    id: str
    cells: list[Cell]
    note: str
    rank: int | None = None

    @property
    def is_winner(self) -> bool:
        return self.rank == 1


@dataclass(frozen=True)
class Sweep:
    step: str
    size: int
    ranked: bool
    caption: str
    columns: list[str]
    rows: list[Row]
    curves: list[Series]


def sweeps_of(steps: Sequence[StepView]) -> list[Sweep]:
    """One for each choice, and one for each other matrix step whose instances differ."""
    families: dict[str, list[StepView]] = {}
    for step in steps:
        if step.result.instance_of:
            families.setdefault(step.result.instance_of, []).append(step)
    rankings = {step.result.id: step.result.ranking for step in steps if step.result.ranking}
    ranked = [_ranked(id, each, families[each.among]) for id, each in rankings.items()]
    chosen_among = {sweep.step for sweep in ranked}
    others = [_unranked(name, each) for name, each in families.items() if name not in chosen_among]
    return [*ranked, *filter(None, others)]


def _ranked(choice_id: str, ranking: Ranking, family: list[StepView]) -> Sweep:
    by_id = {step.result.id: step for step in family}
    ordered = [by_id[standing.id] for standing in ranking.standings]
    axes, criteria = list(family[0].result.matrix), list(ranking.standings[0].values)
    metrics = [
        name
        for name in _differing_metrics(family)
        if name not in criteria and f"{ranking.among}.{name}" not in criteria
    ]
    rows = [
        Row(
            standing.id,
            _cells(by_id[standing.id].result, [*standing.values.values()], metrics),
            note=standing.excluded or "",
            rank=None if standing.excluded else rank,
        )
        for rank, standing in enumerate(ranking.standings[:MAX_ROWS], 1)
    ]
    caption = f"Ranked by {choice_id}: {ranking.rule}.{_cut_note(family)}"
    columns = [*axes, *criteria, *metrics]
    return Sweep(ranking.among, len(family), True, caption, columns, rows, [*_overlaid(ordered)])


def _unranked(name: str, family: list[StepView]) -> Sweep | None:
    """Only a choice says whether a metric is better low or high."""
    metrics, curves = _differing_metrics(family), list(_overlaid(family))
    if not metrics and not curves:
        return None
    rows = [
        Row(each.id, _cells(each, [], metrics), note="" if each.succeeded else each.label)
        for each in (step.result for step in family[:MAX_ROWS])
    ]
    caption = f"In the order of the matrix.{_cut_note(family)}"
    columns = [*family[0].result.matrix, *metrics]
    return Sweep(name, len(family), False, caption, columns, rows, curves)


def _cells(step: StepResult, criteria: list[Cell], metrics: list[str]) -> list[Cell]:
    # As text, since rounding could make two values of an axis look alike.
    settings = [show_value(value) for value in step.matrix.values()]
    return [*settings, *criteria, *(with_unit(name, step.metrics.get(name)) for name in metrics)]


def _cut_note(family: list[StepView]) -> str:
    return f" The first {MAX_ROWS} are shown." if len(family) > MAX_ROWS else ""


def _differing_metrics(family: list[StepView]) -> list[str]:
    """An instance that failed has no metrics, which is no difference between the others."""
    reported = [step.result.metrics for step in family if step.result.metrics]
    leading = [figure.metric for step in family for figure in step.leading]
    names = dict.fromkeys([*leading, *(name for metrics in reported for name in metrics)])
    return [name for name in names if differ([metrics.get(name) for metrics in reported])]


def _overlaid(family: list[StepView]) -> Iterator[Series]:
    """One chart for each curve that several instances have, so that a colour is an instance."""
    shown = [step for step in family if any(isinstance(each, Series) for each in step.sections)]
    caption = f"The first {MAX_CURVES} of {len(shown)}." if len(shown) > MAX_CURVES else ""
    legends = _legends([step.result for step in shown[:MAX_CURVES]])
    charts: dict[tuple[str, str], dict[str, Series]] = {}
    for step, legend in zip(shown, legends, strict=False):
        for section in step.sections:
            if isinstance(section, Series):
                for line in section.lines:
                    charts.setdefault((section.title, line), {})[legend] = section

    for (title, line), sections in charts.items():
        if len(sections) < 2:
            continue
        first = next(iter(sections.values()))
        # One without the curve keeps its place, or the colours would shift between charts.
        lines = {each: sections[each].lines[line] if each in sections else [] for each in legends}
        yield Series(
            title=f"{title}: {line}" if len(first.lines) > 1 else title,
            caption=caption,
            x_label=first.x_label,
            y_label=first.y_label,
            lines=lines,
            log_y=all(each.log_y for each in sections.values()) or _one_dwarfs_another(lines),
        )


def _legends(steps: list[StepResult]) -> list[str]:
    """Such as "lr 0.001", or the ends of the ids where that would not fit."""
    named = [
        ", ".join(f"{axis} {show_value(value)}" for axis, value in step.matrix.items())
        for step in steps
    ]
    if len(set(named)) == len(named) and all(len(each) <= _LEGEND_WIDTH for each in named):
        return named
    return [step.id.removeprefix(f"{step.instance_of}-") for step in steps]


def _one_dwarfs_another(lines: dict[str, list[tuple[float, float]]]) -> bool:
    """On a linear axis, a loss that diverged would flatten all the others."""
    heights = [[y for _, y in points if math.isfinite(y)] for points in lines.values()]
    peaks = [max(each) for each in heights if each]
    is_positive = all(y > 0 for each in heights for y in each)
    return bool(peaks) and is_positive and max(peaks) > 100 * min(peaks)
