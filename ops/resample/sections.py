"""An audit for the terminal and the report. Its size does not grow with the corpus's."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from voxrecipe.ops.corpus import Clip, Finding
from voxrecipe.ops.resample.audit import Audit, MinMedianMax, Report, Summary
from voxrecipe.runner.api import (
    Audio,
    Bars,
    Cell,
    Histogram,
    Section,
    Table,
    count,
    duration,
    first_few,
)

_MOST_RATES = 6
_BINS = 30
_MOST_SPEAKERS = 20
_EXCERPT_SECONDS = 8
_FULL_BAND = 0.8
"""Of half the sample rate. Converters and encoders filter what lies above."""


def figures(report: Report) -> list[tuple[str, str]]:
    """Labelled figures, without those that the corpus lacks."""
    summary = report.summary
    rows = [
        ("clips", f"{summary.clips:,}"),
        ("length", duration(3600 * summary.hours)),
        ("speakers", f"{len(summary.speakers):,}" if summary.speakers else "not named"),
        ("transcribed", f"{summary.transcribed:,}" if summary.transcribed else "none"),
        ("source rates", _rates(summary)),
        ("bandwidths", _range(summary.bandwidths, "kHz", 1000)),
        ("noise levels", _range(summary.noise_levels, "dBFS")),
        ("channels", ", ".join(f"{n} ({count(k, 'clip')})" for n, k in summary.channels.items())),
        ("durations", _range(summary.durations, "s")),
        ("speaking rates", _range(summary.speaking_rates, "characters a second")),
        ("scaled down", count(summary.scaled_down, "clip") if summary.scaled_down else ""),
        ("findings", _findings(summary) or "none"),
    ]
    return [(label, value) for label, value in rows if value]


def one_line(summary: Summary) -> str:
    parts = [
        count(summary.clips, "clip"),
        duration(3600 * summary.hours),
        summary.speakers and count(len(summary.speakers), "speaker"),
        summary.durations and f"{summary.durations.min:.1f} to {summary.durations.max:.1f} s each",
        summary.sample_rates and f"from {_rates(summary)}{_narrow_band(summary)}",
        summary.scaled_down and f"{summary.scaled_down:,} scaled down to avoid clipping",
        _findings(summary),
    ]
    return ", ".join(str(part) for part in parts if part)


def _findings(summary: Summary) -> str:
    numbers = {"error": summary.errors, "warning": summary.warnings}
    return ", ".join(count(number, noun) for noun, number in numbers.items() if number)


def _rates(summary: Summary) -> str:
    rates = summary.sample_rates
    if len(rates) == 1:
        return f"{min(rates)} Hz"
    return ", ".join(first_few([f"{rate} Hz ({n:,})" for rate, n in rates.items()], _MOST_RATES))


def _narrow_band(summary: Summary) -> str:
    """Where the rate alone would flatter the sound."""
    usual, band = next(iter(summary.sample_rates)), summary.bandwidths
    if band is None or band.median > _FULL_BAND * usual / 2:
        return ""
    return f" with sound up to {band.median / 1000:.1f} kHz"


def _range(values: MinMedianMax | None, unit: str, per_unit: int = 1) -> str:
    if values is None:
        return ""
    low, median, high = (each / per_unit for each in (values.min, values.median, values.max))
    return f"{low:.1f} to {high:.1f} {unit}, median {median:.1f}"


def sections(audit: Audit) -> Iterator[Section]:
    report = audit.report
    yield report.reading.table()
    rows: list[list[Cell]] = [[label, value] for label, value in figures(report)]
    yield Table(title="Corpus", columns=["figure", "value"], rows=rows)
    if audit.kept:
        yield _histogram("Clip durations", "seconds", [item.duration for item in audit.kept])
        bands = [(item.source.bandwidth or 0) / 1000 for item in audit.kept]
        yield _histogram("Bandwidths", "kHz", bands)
        noise = [max(-(item.source.noise or 0), 0) for item in audit.kept]
        yield _histogram("Noise levels", "dB below full scale", noise)
    if audit.speaking_rates:
        yield _histogram("Speaking rates", "characters a second", audit.speaking_rates)
    if len(report.summary.speakers) > 1:
        yield _speakers(report.summary)
    for item, finding in audit.worth_hearing:
        yield from _excerpt(item.clip, finding)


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


def _speakers(summary: Summary) -> Bars:
    speakers = summary.speakers
    names = sorted(speakers, key=lambda name: -speakers[name].seconds)[:_MOST_SPEAKERS]
    unit, per_unit = ("minutes", 60) if speakers[names[0]].seconds > 120 else ("seconds", 1)
    return Bars(
        title="Speech by speaker",
        caption=f"The top {len(names)} of {len(speakers):,}." if len(names) < len(speakers) else "",
        y_label=unit,
        labels=names,
        groups={"speech": [round(speakers[name].seconds / per_unit, 2) for name in names]},
    )


def _excerpt(clip: Clip, finding: Finding) -> Iterator[Audio]:
    from voxrecipe.ops.corpus.audio import excerpt

    if wav := excerpt(clip.audio, _EXCERPT_SECONDS):
        caption = f"{finding.origin}: {finding.message}."
        caption += f" Transcript: {clip.text[:500]}" if clip.text else ""
        yield Audio(title=f"Listen: {clip.id} ({finding.check})", caption=caption, data=wav)
