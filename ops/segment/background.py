"""Speech with music or noise beneath it that the rest of its speaker's clips lack."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.listening.voice_activity import FRAME_SECONDS
from voxrecipe.ops.segment.cutting import ROOM, Span
from voxrecipe.ops.segment.pieces import Analysis, Seconds

_AUDIBLE_DB, _ABOVE_USUAL_DB = -24, 5
_BLOCK_FRAMES = 100
_REACH = 1.5
"""Seconds. Music that fills so little of a neighbouring clip does not show in that clip's floor."""


def mark_backgrounds(analysis: Analysis, spans: Sequence[Span], bands: Samples) -> Analysis:
    """`spans` are a first cut of it, since a word is too short to show its background."""
    clips = [span for span in spans if span.fate == "clip"]
    floors = [_floor(bands, clip.start + ROOM, clip.end - ROOM) for clip in clips]
    limits = {}
    for speaker in {clip.speaker for clip in clips}:
        own = [floor for clip, floor in zip(clips, floors, strict=True) if clip.speaker == speaker]
        limits[speaker] = max(float(np.percentile(own, 25)) + _ABOVE_USUAL_DB, _AUDIBLE_DB)

    pieces, starts = list(analysis.pieces), [piece.start for piece in analysis.pieces]
    for clip, floor in zip(clips, floors, strict=True):
        if floor <= (limit := limits[clip.speaker]):
            continue
        first, last = (bisect_left(starts, at) for at in (clip.start - _REACH, clip.end + _REACH))
        for index, piece in enumerate(pieces[first:last], first):
            is_inside = clip.start <= piece.start < clip.end
            if piece.label == clip.speaker and (
                is_inside or _floor(bands, piece.start, piece.end) > limit
            ):
                pieces[index] = replace(piece, fault=piece.fault or "background")
    return replace(analysis, pieces=pieces)


def _floor(bands: Samples, start: Seconds, end: Seconds) -> float:
    """In decibels from the stretch's level, where it is highest for three seconds.

    Even unbroken speech leaves each band empty now and then, and what remains is the background.
    """
    first = min(int(start / FRAME_SECONDS), len(bands) - 1)
    powers = 10 ** (bands[first : max(int(end / FRAME_SECONDS), first) + 1] / 10)
    blocks = np.array_split(powers, max(len(powers) // _BLOCK_FRAMES, 1))
    floor = max(np.percentile(block, 5, axis=0).sum() for block in blocks)
    return float(10 * np.log10(floor / powers.sum(axis=1).mean()))
