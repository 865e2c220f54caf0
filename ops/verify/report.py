"""A file's checks as JSON, as JUnit XML, and as a step's outcome."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from voxrecipe.cpp_check import FileReport
from voxrecipe.ops.junit import Case
from voxrecipe.runner.api import Bars, Metric, Outcome, Section, Step, Table

REPORT_VERSION = 1
_MOST_RANKED = 20
_WORST_FIRST = ("fail", "warn", "pass")


def to_json(reports: Sequence[FileReport]) -> str:
    files = [report.to_builtins() for report in reports]
    ok = all(report.ok for report in reports)
    return json.dumps({"version": REPORT_VERSION, "ok": ok, "files": files}, indent=2) + "\n"


def to_cases(report: FileReport, *, strict: bool) -> list[Case]:
    """A JUnit case for each check. Warnings pass, unless `strict`."""
    failing = ("fail", "warn") if strict else ("fail",)
    return [
        Case(
            f"{check.id} {check.subject}".rstrip(),
            f"{check.status}: {check.message}",
            (check.id, check.message) if check.status in failing else None,
        )
        for check in report.checks
    ]


def outcome_of(reports: Sequence[FileReport], result: str, step: Step) -> Outcome:
    step.show(*(section for report in reports for section in _sections(report)))

    report = min(reports, key=lambda report: report.ok)
    statuses = [check.status for report in reports for check in report.checks]
    error = next((each.layers[-1].error for each in reports if each.layers), math.inf)
    metrics: dict[str, Metric] = {
        "ok": report.ok,
        "failures": statuses.count("fail"),
        "warnings": statuses.count("warn"),
        "evidence": report.evidence,
        f"{result}_error": error if math.isfinite(error) else None,
    }
    if not report.ok:
        # A run's summary shows the first line alone.
        worst = min((check.status for check in report.checks), key=_WORST_FIRST.index)
        faults = dict.fromkeys(check.id for check in report.checks if check.status == worst)
        headline = f"{Path(report.path).name} did not pass {', '.join(faults)}:"
        return Outcome(metrics, error=f"{headline}\n{report.text}The file is {report.path}")

    for warning in (line for each in reports for line in each.text.splitlines()[:-1]):
        step.warn(warning.removeprefix("WARN "))
    # Without its folder, the report is the same wherever the run is.
    portable = [msgspec.structs.replace(each, path=Path(each.path).name) for each in reports]
    step.output("report").write_text(to_json(portable), encoding="utf-8")
    return Outcome(metrics, summary=report.text.splitlines()[-1].removeprefix("OK: "))


def _sections(report: FileReport) -> Iterator[Section]:
    checks = sorted(report.checks, key=lambda check: _WORST_FIRST.index(check.status))
    yield Table(
        title="Findings",
        caption=report.text.splitlines()[-1],
        columns=["status", "check", "subject", "message"],
        rows=[[check.status, check.id, check.subject, check.message] for check in checks],
        folded=not any(check.status in ("fail", "warn") for check in checks),
    )
    if ranked := report.tensors[:_MOST_RANKED]:
        yield Table(
            title="Tensors with the largest error",
            columns=["tensor", "type", "relative L2", "tolerance"],
            rows=[[t.tensor, t.type, f"{t.error:.1e}", f"{t.tolerance:.1e}"] for t in ranked],
            folded=report.ok,
        )
    judged = (layer for layer in report.layers if math.isfinite(layer.tolerance))
    if layers := [layer for layer in judged if 0 < layer.error < math.inf]:
        yield Bars(
            title="Error by layer",
            caption="The file against PyTorch, on the probe where the error is largest.",
            y_label="relative L2",
            labels=[layer.layer for layer in layers],
            groups={
                "error": [layer.error for layer in layers],
                "tolerance": [layer.tolerance for layer in layers],
            },
            log_y=True,
        )
