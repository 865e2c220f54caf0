"""An audit in words, for the terminal and the report."""

from voxrecipe.ops.resample.audit import Report, Spread, Summary
from voxrecipe.runner.api import count

_MOST_RATES = 6


def length(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} h"
    return f"{hours * 60:.1f} min" if hours >= 1 / 60 else f"{hours * 3600:.1f} s"


def figures(report: Report) -> list[tuple[str, str]]:
    """Labelled figures, without those that the corpus lacks."""
    summary = report.summary
    rows = [
        ("layout", report.layout),
        ("clips", f"{summary.clips:,}"),
        ("length", length(summary.hours)),
        ("speakers", f"{len(summary.speakers):,}" if summary.speakers else "not named"),
        ("transcribed", f"{summary.transcribed:,}"),
        ("source rates", _rates(summary)),
        ("channels", ", ".join(f"{n} ({count(k, 'clip')})" for n, k in summary.channels.items())),
        ("durations", _spread(summary.durations, "s")),
        ("speaking rates", _spread(summary.speaking_rates, "characters a second")),
        ("scaled down", count(summary.scaled_down, "clip") if summary.scaled_down else ""),
        ("findings", f"{count(summary.errors, 'error')}, {count(summary.warnings, 'warning')}"),
    ]
    return [(label, value) for label, value in rows if value]


def one_line(summary: Summary) -> str:
    parts = [
        count(summary.clips, "clip"),
        length(summary.hours),
        summary.speakers and count(len(summary.speakers), "speaker"),
        summary.durations and f"{summary.durations.min:.1f} to {summary.durations.max:.1f} s each",
        summary.sample_rates and f"from {_rates(summary)}",
        summary.scaled_down and f"{summary.scaled_down:,} scaled down to avoid clipping",
        summary.errors and count(summary.errors, "error"),
        summary.warnings and count(summary.warnings, "warning"),
    ]
    return ", ".join(str(part) for part in parts if part)


def _rates(summary: Summary) -> str:
    rates = list(summary.sample_rates.items())
    if len(rates) == 1:
        return f"{rates[0][0]} Hz"
    shown = [f"{rate} Hz ({clips:,})" for rate, clips in rates[:_MOST_RATES]]
    return ", ".join(shown + ["others"] * (len(rates) > _MOST_RATES))


def _spread(spread: Spread | None, unit: str) -> str:
    return (
        f"{spread.min:.1f} to {spread.max:.1f} {unit}, median {spread.median:.1f}" if spread else ""
    )
