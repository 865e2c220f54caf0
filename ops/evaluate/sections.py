"""A voice's scores and samples, beside its baseline's and the real speaker's."""

import io
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import soundfile

from voxrecipe.ops.evaluate.judges import Judgement, Utterance
from voxrecipe.ops.evaluate.metrics import Estimate, Results
from voxrecipe.runner.api import Audio, Cell, Section, Table

READERS = ("this voice", "baseline", "real speaker")
_MEASURES = {
    "wer": ("WER", ".1%", "Words that the recognizer gets wrong. Lower is better."),
    "likeness": ("likeness", ".2f", "Cosine to the real speaker's recordings. Higher is better."),
    "quality": ("quality", ".2f", "Listeners' rating from 1 to 5, as DNSMOS P.808 predicts it."),
}
_LONGEST_PLAYED_SECONDS, _HIGHEST_PLAYED_RATE = 12, 24000
"""Nine such clips fit in the report."""


def summary(results: Results) -> str:
    parts = []
    for metric, (label, form, _) in _MEASURES.items():
        if metric not in results.voice:
            parts.append(f"{label} not measured")
            continue
        others = {"baseline": results.baseline, "recordings": results.recordings}
        beside = [f"{who} {of[metric].value:{form}}" for who, of in others.items() if metric in of]
        parts.append(f"{label} {_with_interval(results.voice[metric], form, ', '.join(beside))}")
    return ", ".join(parts)


def scores(results: Results, notes: Sequence[str]) -> Table:
    rows: list[list[Cell]] = [
        [label, *(_with_interval(each.get(metric), form) for each in results), meaning]
        for metric, (label, form, meaning) in _MEASURES.items()
    ]
    caption = " ".join(["In brackets, the 95% interval.", *notes])
    return Table(title="Scores", caption=caption, columns=["", *READERS, ""], rows=rows)


def side_by_side(
    title: str, readings: Mapping[str, tuple[Judgement, Utterance]]
) -> Iterator[Section]:
    """`readings` are by reader. The table takes a whole row, so the players start a new one."""
    rows: list[list[Cell]] = [
        [reader, each.sentence.text or None, each.heard or None, round(each.quality, 2)]
        for reader, (each, _) in readings.items()
    ]
    yield Table(title=title, columns=["", "text", "heard", "quality"], rows=rows)
    for reader, (_, utterance) in readings.items():
        yield Audio(title=f"{title}: {reader}", data=_flac(utterance), media_type="audio/flac")


def sentences(worst_first: Sequence[Judgement]) -> Table:
    rows: list[list[Cell]] = [
        [f"{each.errors.wer:.0%}", round(each.quality, 2), each.sentence.text, each.heard]
        for each in worst_first
    ]
    return Table(title="All sentences", columns=["WER", "quality", "text", "heard"], rows=rows)


def _with_interval(estimate: Estimate | None, form: str, more: str = "") -> str:
    if estimate is None:
        return "not measured"
    interval = " to ".join(format(end, form) for end in estimate.interval or ())
    inside = "; ".join(filter(None, [interval, more]))
    return format(estimate.value, form) + f" ({inside})" * bool(inside)


def _flac(utterance: Utterance) -> bytes:
    """All at one peak, since the louder of two clips sounds the better."""
    rate, file = min(utterance.sample_rate, _HIGHEST_PLAYED_RATE), io.BytesIO()
    samples = np.append(utterance.at(rate)[: _LONGEST_PLAYED_SECONDS * rate], 0)
    soundfile.write(file, 0.9 * samples / max(np.abs(samples).max(), 0.01), rate, format="FLAC")
    return file.getvalue()
