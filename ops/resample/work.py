"""The `resample` step. A rerun that converts nothing imports no audio library."""

from pathlib import Path

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.dataset import Entry, write_dataset
from voxrecipe.ops.corpus.findings import listed
from voxrecipe.ops.resample.audit import Audit, Report, Result, audit
from voxrecipe.ops.resample.params import AudioSettings, ResampleParams, Trim
from voxrecipe.ops.resample.sections import one_line, sections
from voxrecipe.ops.resample.transcripts import normalised
from voxrecipe.runner.api import Done, Failed, Item, Metric, Outcome, Step, count, replacing

_MOST_ERRORS = 25
_MOST_WARNINGS = 5


def resample(params: ResampleParams, step: Step) -> Outcome:
    corpus = params.read_corpus(params.input)
    corpus = normalised(corpus, params.language, params.text_rules, step)
    step.say(corpus.reading.one_line())
    outcomes = _convert_all(corpus.clips, params, step)
    results = [
        _within_limits(done.result, params) if isinstance(done, Done) else _unread(clip, done)
        for clip, done in zip(corpus.clips, outcomes, strict=True)
    ]
    audited = audit(corpus, results)
    report, summary = audited.report, audited.report.summary
    step.show(*sections(audited))

    written = [done for done in outcomes if isinstance(done, Done) and done.file]
    reused = sum(done.reused for done in written)
    metrics: dict[str, Metric] = {
        "processed": len(written) - reused,
        "reused": reused,
        "failed": summary.errors,
        "warnings": summary.warnings,
        "scaled_down": summary.scaled_down,
        "clips": summary.clips,
        "speakers": len(summary.speakers),
        "hours": summary.hours,
    }

    # A failed step publishes nothing, and that is when its audit is wanted most.
    unpublished = step.work / "audit.json"
    if not summary.clips or (summary.errors and params.on_error == "fail"):
        with replacing(unpublished) as partial:
            partial.write_bytes(report.to_json())
        return Outcome(metrics, error=_failure(report, unpublished, step))
    unpublished.unlink(missing_ok=True)

    _warn(report, step)
    step.output("audit").write_bytes(report.to_json())
    entries = _entries(audited, [done.file or "" for done in written], params.sample_rate)
    write_dataset(step.output("dataset"), entries, corpus.text_rules)
    return Outcome(metrics, summary=one_line(summary))


def _convert_all(
    clips: list[Clip], params: ResampleParams, step: Step
) -> list[Done[Result] | Failed]:
    settings = AudioSettings(
        sample_rate=params.sample_rate,
        format=params.format,
        trim=Trim() if params.trim_silence is True else params.trim_silence or None,
        peak=params.peak,
        loudness=params.loudness,
    )

    def work(source: str, destination: Path) -> Result:
        from voxrecipe.ops.resample.convert import convert

        return convert(source, destination, settings, step)

    items = [Item(clip.audio, f"audio/{clip.id}.{params.format}") for clip in clips]
    return step.map_items(
        items,
        work,
        returns=Result,
        into="dataset",
        settings=settings,
        workers=params.workers,
        keep=lambda result: not _within_limits(result, params).fault,
    )


def _within_limits(result: Result, params: ResampleParams) -> Result:
    """`result`, with a fault if the clip is too short or too long."""
    if result.fault:
        return result
    if params.min_duration is not None and result.duration < params.min_duration:
        check, limit = "too-short", f"below min_duration ({params.min_duration:g} s)"
    elif params.max_duration is not None and result.duration > params.max_duration:
        check, limit = "too-long", f"above max_duration ({params.max_duration:g} s)"
    else:
        return result
    return Result(result.source, (check, f"left out, as {result.duration:.2f} s is {limit}"))


def _unread(clip: Clip, failed: Failed) -> Result:
    check = "undecodable" if Path(clip.file).exists() else "missing-audio"
    return Result(fault=(check, failed.reason))


def _entries(audited: Audit, files: list[str], sample_rate: int) -> list[Entry]:
    return [
        Entry.of(item.clip, file, item.duration, sample_rate)
        for item, file in zip(audited.kept, files, strict=True)
    ]


def _warn(report: Report, step: Step) -> None:
    errors, warnings = report.split()
    # No absolute path: warnings are kept, and the run's folder may move.
    see = f"{step.id}/audit.json"
    for line in listed(errors, _MOST_ERRORS, see):
        step.warn(f"skipped {line}")
    for line in listed(warnings, _MOST_WARNINGS, see):
        step.warn(line)


def _failure(report: Report, audit_file: Path, step: Step) -> str:
    errors, warnings = report.split()
    for line in listed(warnings, _MOST_WARNINGS, "the audit"):
        step.warn(line)
    if report.summary.clips:
        first = f"{count(len(errors), 'error')} in the corpus:"
        last = (
            f"{one_line(report.summary)}. The good clips are finished and kept.\n"
            "Fix the others and run again, or set on_error: skip to go on without them."
        )
    else:
        first = "no clip is left:" if errors else "no clip is left."
        last = "Check the input, and any duration limits."
    lines = [f"  {line}" for line in listed(errors, _MOST_ERRORS, "the audit")]
    return "\n".join([first, *lines, last, f"The whole audit is in {audit_file}"])
