"""Choosing the cuts: the cheapest way to group a recording's pieces into clips."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from voxrecipe.ops.segment.pieces import Analysis, Fault, Piece, Seconds, ending_of

ROOM = 0.15
"""Seconds of the pause that a clip keeps at each end."""
_FULL_PAUSE, _USUAL_PAUSE_IN_CLIP, _LONGEST_PAUSE_IN_CLIP = 0.4, 1.0, 3.0
_CUT_COSTS = {"sentence": -1.5, "clause": 1.5, "word": 3.5}
_COST_WITHOUT_TEXT, _COST_WITHOUT_PAUSE, _COST_OF_LOSS = 0.6, 8.0, 1000.0

Fate = Literal["clip", "too-short", "too-long"] | Fault


class Span(NamedTuple):
    start: Seconds
    end: Seconds
    text: str
    fate: Fate
    speaker: str | None
    channel: int | None


def cut(analysis: Analysis, shortest: Seconds, longest: Seconds) -> list[Span]:
    """Every piece is in one span. Speech is left out only if no clip can hold it."""
    pieces = analysis.pieces
    if not pieces:
        return []
    pauses = [after.start - before.end for before, after in pairwise(pieces)]
    rooms = [min(ROOM, pause / 2) for pause in pauses]
    starts = [max(p.start - room, 0) for p, room in zip(pieces, [ROOM, *rooms], strict=True)]
    ends = [p.end + room for p, room in zip(pieces, [*rooms, ROOM], strict=True)]
    ends[-1] = min(ends[-1], analysis.seconds)

    # best[n]: the cost of the first n pieces, where their last span begins, and if it is a clip.
    best = [(0.0, 0, False)]
    for last, piece in enumerate(pieces):
        options, inner = [(best[last][0] + _COST_OF_LOSS, last, False)], 0.0
        for first in range(last, -1, -1):
            seconds = ends[last] - starts[first]
            is_other = (pieces[first].label, pieces[first].channel) != (piece.label, piece.channel)
            if pieces[first].fault or is_other or seconds > longest or inner == math.inf:
                break
            if seconds >= shortest:
                options.append((best[first][0] + inner, first, True))
            inner += _cost_of_keeping(pauses[first - 1]) if first else 0
        cost, first, is_clip = min(options)
        cost += _cost_of_cutting(piece, pauses[last]) if last < len(pauses) else 0
        best.append((cost, first, is_clip))

    spans: list[Span] = []
    end = len(pieces)
    while end:
        _, first, is_clip = best[end]
        text = "".join(piece.text for piece in pieces[first:end]).strip()
        span = Span(
            starts[first], ends[end - 1], text, "clip", pieces[first].label, pieces[first].channel
        )
        if not is_clip:
            span = span._replace(fate=_why_left_out(pieces[first], span, longest))
        spans.append(span)
        end = first
    return list(_joined(spans[::-1]))


def _cost_of_cutting(before: Piece, pause: Seconds) -> float:
    """Negative where a cut is better than none."""
    place = _CUT_COSTS[ending_of(before.text)] if before.text else _COST_WITHOUT_TEXT
    return place - min(pause, 1) + _COST_WITHOUT_PAUSE * max(1 - pause / _FULL_PAUSE, 0) ** 3


def _cost_of_keeping(pause: Seconds) -> float:
    return math.inf if pause > _LONGEST_PAUSE_IN_CLIP else 8 * max(pause - _USUAL_PAUSE_IN_CLIP, 0)


def _why_left_out(piece: Piece, span: Span, longest: Seconds) -> Fate:
    return piece.fault or ("too-long" if span.end - span.start > longest else "too-short")


def _joined(spans: Sequence[Span]) -> Iterator[Span]:
    """Neighbours that are left out for one reason make one finding."""
    held = spans[0]
    for span in spans[1:]:
        if span.fate == held.fate != "clip" and span.start - held.end < _LONGEST_PAUSE_IN_CLIP:
            held = held._replace(end=span.end, text=f"{held.text} {span.text}".strip())
        else:
            yield held
            held = span
    yield held
