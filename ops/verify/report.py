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
_WORST_FIRST = ("fail", "warn", "pass")


def to_json(reports: Sequence[FileReport]) -> str:
    files = [
        {
            "path": report.path,
            "ok": report.ok,
            "checks": msgspec.to_builtins(report.checks),
            "evidence": report.evidence,
            # JSON has no infinity. msgspec writes null for it, where `json` would write no JSON.
            "layers": json.loads(msgspec.json.encode(report.layers)),
            "layout": report.layout,
        }
        for report in reports
    ]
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


def outcome_of(report: FileReport, result: str, step: Step) -> Outcome:
    step.show(*_sections(report))

    statuses = [check.status for check in report.checks]
    error = report.layers[-1].error if report.layers else math.inf
    metrics: dict[str, Metric] = {
        "ok": report.ok,
        "failures": statuses.count("fail"),
        "warnings": statuses.count("warn"),
        "evidence": report.evidence,
        f"{result}_error": error if math.isfinite(error) else None,
    }
    if not report.ok:
        # A run's summary shows the first line alone.
        worst = min(statuses, key=_WORST_FIRST.index)
        faults = dict.fromkeys(check.id for check in report.checks if check.status == worst)
        headline = f"{Path(report.path).name} did not pass {', '.join(faults)}:"
        return Outcome(metrics, error=f"{headline}\n{report.text}The file is {report.path}")

    *warnings, verdict = report.text.splitlines()
    for warning in warnings:
        step.warn(warning.removeprefix("WARN "))
    # Without its folder, the report is the same wherever the run is.
    portable = msgspec.structs.replace(report, path=Path(report.path).name)
    step.output("report").write_text(to_json([portable]), encoding="utf-8")
    return Outcome(metrics, summary=verdict.removeprefix("OK: "))


def _sections(report: FileReport) -> Iterator[Section]:
    checks = sorted(report.checks, key=lambda check: _WORST_FIRST.index(check.status))
    yield Table(
        title="Findings",
        caption=report.text.splitlines()[-1],
        columns=["status", "check", "subject", "message"],
        rows=[[check.status, check.id, check.subject, check.message] for check in checks],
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
