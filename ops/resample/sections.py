"""An audit as sections of the report. They stay small, whatever the size of the corpus."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from voxrecipe.ops.corpus.findings import Finding, by_check
from voxrecipe.ops.resample.audit import Audit, Kept, Share
from voxrecipe.ops.resample.wording import figures
from voxrecipe.runner.api import Audio, Bars, Cell, Histogram, ItemError, Section, Table

_BINS = 30
_MOST_SPEAKERS = 20
_MOST_PER_CHECK = 20
_EXCERPT_SECONDS = 8
_EXCERPT_RATE = 16000


def sections(audit: Audit) -> Iterator[Section]:
    report = audit.report
    if report.findings:
        yield _findings(report.findings)
    rows: list[list[Cell]] = [[label, value] for label, value in figures(report)]
    yield Table(title="Corpus", columns=["figure", "value"], rows=rows)
    if audit.kept:
        yield _histogram("Clip durations", "seconds", [item.duration for item in audit.kept])
    if audit.speaking_rates:
        yield _histogram("Speaking rates", "characters a second", audit.speaking_rates)
    if len(report.summary.speakers) > 1:
        yield _speakers(report.summary.speakers)
    for item, finding in audit.worth_hearing:
        yield from _excerpt(item, finding)


def _findings(findings: list[Finding]) -> Table:
    rows: list[list[Cell]] = [
        [finding.severity, finding.check, finding.origin, finding.clip, finding.message]
        for same in by_check(findings).values()
        for finding in same[:_MOST_PER_CHECK]
    ]
    caption = "An error leaves its clip out."
    if len(rows) < len(findings):
        caption += f" These are {len(rows)} of the {len(findings):,} findings in audit.json."
    columns = ["severity", "check", "where", "clip", "message"]
    return Table(title="Findings", caption=caption, columns=columns, rows=rows)


def _histogram(title: str, unit: str, values: list[float]) -> Histogram:
    # Without numpy, whose import would double the cost of a rerun.
    values = sorted(values)
    # One stray hour among short clips must not squeeze them all into the first bin.
    top = min(values[-1], 3 * values[len(values) * 9 // 10])
    edges = [top * step / _BINS for step in range(_BINS + 1)]
    cuts = [*(bisect_left(values, edge) for edge in edges[:-1]), len(values)]
    return Histogram(
        title=title,
        caption=f"The last bar holds all up to {values[-1]:.1f}." if top < values[-1] else "",
        x_label=unit,
        edges=[round(edge, 4) for edge in edges],
        counts={"clips": [end - start for start, end in pairwise(cuts)]},
    )


def _speakers(speakers: dict[str, Share]) -> Bars:
    names = sorted(speakers, key=lambda name: -speakers[name].seconds)[:_MOST_SPEAKERS]
    return Bars(
        title="Speech by speaker",
        caption=f"The top {len(names)} of {len(speakers):,}." if len(names) < len(speakers) else "",
        y_label="minutes",
        labels=names,
        groups={"speech": [round(speakers[name].seconds / 60, 2) for name in names]},
    )


def _excerpt(item: Kept, finding: Finding) -> Iterator[Audio]:
    from voxrecipe.ops.corpus.audio import load, wav_bytes

    frames = _EXCERPT_SECONDS * item.source.sample_rate
    try:
        samples = load(item.clip.audio, _EXCERPT_RATE, frames=frames)
    except ItemError:
        return  # It changed since it was measured, which the next run will report.
    caption = f"{finding.origin}: {finding.message}."
    if item.clip.text:
        caption += f" Transcript: {item.clip.text[:500]}"
    title = f"Listen: {item.clip.id} ({finding.check})"
    yield Audio(title=title, caption=caption, data=wav_bytes(samples, _EXCERPT_RATE))
