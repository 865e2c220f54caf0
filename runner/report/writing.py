"""`report.html`, one file that opens offline, and `summary.md` for a CI job's page."""

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.engine.claim import holder
from voxrecipe.runner.engine.layout import OutFolder
from voxrecipe.runner.engine.records import RunResult
from voxrecipe.runner.engine.staleness import show_value
from voxrecipe.runner.report.chart_cache import ChartCache
from voxrecipe.runner.report.graph import lay_out
from voxrecipe.runner.report.plain import headline
from voxrecipe.runner.report.templating import render
from voxrecipe.runner.report.view import view_of


def write_reports(out: OutFolder, run: RunResult) -> None:
    charts = ChartCache(out.charts)
    values = {
        "run": run,
        "verdict": _verdict(out, run),
        "steps": [view_of(step, out.step(step.id)) for step in run.steps],
        "graph": lay_out(run.steps),
        "draw": charts.draw,
        "headline": headline,
        "show_value": show_value,
    }
    for path in (out.report, out.summary):
        with replacing(path) as partial:
            partial.write_text(render(path.name, **values), encoding="utf-8")
    charts.save()


def _verdict(out: OutFolder, run: RunResult) -> str:
    if run.ok:
        return "passed"
    if any(step.status in ("running", "pending") for step in run.steps):
        return "running" if holder(out.claim) else "killed"
    return "interrupted" if run.interrupted else "failed"
