"""`report.html`, one file that opens offline, and `summary.md` for a CI job's page."""

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.contract.wording import count, show_value
from voxrecipe.runner.report.chart_cache import ChartCache
from voxrecipe.runner.report.freshness import mark_fresh
from voxrecipe.runner.report.graph import lay_out
from voxrecipe.runner.report.plain import headline
from voxrecipe.runner.report.status import verdict
from voxrecipe.runner.report.sweeps import sweeps_of
from voxrecipe.runner.report.templating import render
from voxrecipe.runner.report.view import view_of
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import RunResult


def write_reports(out: OutFolder, run: RunResult) -> None:
    charts = ChartCache(out.charts)
    steps = [view_of(step, out.step(step.id)) for step in run.steps]
    warnings = [(step.id, _first_line(each)) for step in run.steps for each in step.warnings]
    values = {
        "run": run,
        "verdict": verdict(out, run),
        "warnings": warnings,
        "warning_count": count(len(warnings), "warning"),
        "steps": steps,
        "sweeps": sweeps_of(steps),
        "graphs": lay_out(run.steps),
        "draw": charts.draw,
        "headline": headline,
        "show_value": show_value,
    }
    for path in (out.report, out.summary):
        with replacing(path) as partial:
            partial.write_text(render(path.name, **values), encoding="utf-8")
    charts.save()
    mark_fresh(out)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].rstrip(":")
