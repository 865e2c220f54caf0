"""The `verify` op's work, and what it shows in the run's report."""

import math
from collections.abc import Iterator
from pathlib import Path

import msgspec

from voxrecipe import cpp_check
from voxrecipe.ops.verify import VerifyParams
from voxrecipe.ops.verify.formats import to_json
from voxrecipe.runner.api import Bars, Metric, Outcome, Section, Step, Table

_WORST_FIRST = ("fail", "warn", "pass")


def verify_step(params: VerifyParams, step: Step) -> Outcome:
    reference = None
    if params.checkpoint:
        from voxrecipe.ops.verify.reference import load_reference

        reference = load_reference(params.checkpoint, params.audio, step)
    report = cpp_check.verify(
        params.model, reference=reference, strict=params.strict, max_error=params.max_error
    )
    step.show(*_sections(report))

    statuses = [check.status for check in report.checks]
    error = report.layers[-1].error if report.layers else math.inf
    metrics: dict[str, Metric] = {
        "ok": report.ok,
        "failures": statuses.count("fail"),
        "warnings": statuses.count("warn"),
        "evidence": report.evidence,
        "embedding_error": error if math.isfinite(error) else None,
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


def _sections(report: cpp_check.FileReport) -> Iterator[Section]:
    checks = sorted(report.checks, key=lambda check: _WORST_FIRST.index(check.status))
    yield Table(
        title="Findings",
        caption=report.text.splitlines()[-1],
        columns=["status", "check", "subject", "message"],
        rows=[[check.status, check.id, check.subject, check.message] for check in checks],
    )
    if layers := [layer for layer in report.layers if 0 < layer.error < math.inf]:
        yield Bars(
            title="Error by layer",
            caption="ggml against PyTorch, on the probe where the error is largest.",
            y_label="relative L2",
            labels=[layer.layer for layer in layers],
            groups={
                "error": [layer.error for layer in layers],
                "tolerance": [layer.tolerance for layer in layers],
            },
            log_y=True,
        )
