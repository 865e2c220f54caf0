"""The `resample` step. A rerun that converts nothing imports no audio library."""

from pathlib import Path

from msgspec.structs import replace

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.dataset import Entry, write_dataset
from voxrecipe.ops.corpus.digests import clip_digests
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.resample.audit import Measurement, Result, audit
from voxrecipe.ops.resample.params import AudioSettings, ResampleParams, Trim
from voxrecipe.ops.resample.sections import one_line, sections
from voxrecipe.ops.resample.transcripts import normalised
from voxrecipe.runner.api import Done, Failed, Item, Metric, Outcome, Step


def resample(params: ResampleParams, step: Step) -> Outcome:
    corpus = params.read_corpus(params.input)
    corpus = normalised(corpus, params.language, params.text_rules, step)
    step.say(corpus.reading.one_line())
    digests = clip_digests([clip.audio for clip in corpus.clips], step)
    outcomes = _convert_all(corpus.clips, digests, params, step)
    results = [
        _within_limits(done.result, params) if isinstance(done, Done) else _unread(clip, done)
        for clip, done in zip(corpus.clips, outcomes, strict=True)
    ]
    _complete_measurements(results, corpus.clips, digests, step)
    audited = audit(corpus, results)
    report, summary = audited.report, audited.report.summary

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

    rejects, content = Rejects(corpus, report.findings), report.to_json()
    failure = rejects.conclude(step, params.on_error, "audit", content, is_empty=not summary.clips)
    step.show(*sections(audited))
    if failure:
        return Outcome(metrics, error=failure)
    entries = [
        Entry.of(item.clip, str(done.file), item.duration, params.sample_rate)
        for item, done in zip(audited.kept, written, strict=True)
    ]
    write_dataset(step.output("dataset"), entries, corpus.text_rules)
    return Outcome(metrics, summary=one_line(summary))


def _convert_all(
    clips: list[Clip], digests: list[str | None], params: ResampleParams, step: Step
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
        digests=digests,
        workers=params.workers,
        keep=lambda result: not _within_limits(result, params).fault,
    )


def _complete_measurements(
    results: list[Result], clips: list[Clip], digests: list[str | None], step: Step
) -> None:
    """A clip that c42c3ad converted is read once more, for its noise level and bandwidth."""
    memo = step.memo(Measurement)
    keys = {
        at: memo.key("measured", digests[at])
        for at, result in enumerate(results)
        if result.source and result.source.noise is None and not result.fault
    }
    known = memo.find(list(keys.values()))
    if new := {key: clips[at].audio for at, key in keys.items() if key not in known}:
        from voxrecipe.ops.resample.meter import measure

        found = zip(new, step.map("measuring", measure, list(new.values())), strict=True)
        memo.add(measured := {key: result.source for key, result in found if result.source})
        known |= measured
    for at, key in keys.items():
        results[at] = replace(results[at], source=known.get(key, results[at].source))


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
