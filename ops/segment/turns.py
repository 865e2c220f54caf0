"""Who speaks in each window of one recording, and so in each of its pieces."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.listening import voices
from voxrecipe.ops.listening.pauses import SHORTEST_WINDOW, Stretch
from voxrecipe.ops.listening.voice_activity import FRAME_SECONDS
from voxrecipe.ops.listening.voices import Vectors, Voice
from voxrecipe.ops.segment.channels import QUIET, SHARED
from voxrecipe.ops.segment.cutting import ROOM
from voxrecipe.ops.segment.pieces import Fault, Piece, Seconds

_OVERLAP = 0.2
"""A piece and a window must share this many seconds, or half of the shorter, to count."""
_LEAST_SHARE_IN_CHANNEL = 0.8
_MIXED, _MIXED_AT_A_CHANGE, _MIXED_IF_SHORT = 0.35, 0.25, 0.6
"""How far a window may lie towards another voice's mean, as a share of the way."""
_STRANGE, _STRANGE_IF_SHORT, _STRANGE_DEVIATIONS = 2.1, 3.0, 7
"""How far a window may lie from its voice's mean, in units of the usual squared distance."""
_SHORTEST_TO_TELL, _SHORTEST_GAP = 0.35, 0.06


@dataclass(eq=False)
class Talker:
    """One voice in one recording."""

    label: str | None
    channel: int | None
    voice: Voice | None = None
    """None without an encoder, or where it says too little."""


class Turn(NamedTuple):
    window: Stretch
    who: Talker | Fault | None
    """None where the window is too short to tell."""


def find_turns(
    windows: Sequence[Stretch],
    vectors: Vectors | None,
    pieces: Sequence[Piece],
    channels: NDArray[np.int8] | None,
    limit: float,
) -> list[Turn]:
    """Labels and channels are believed, and voices are told apart within each."""
    turns = [Turn(window, "two-voices") for window in windows]
    labels = _labels(windows, pieces)
    groups: dict[tuple[str | None, int | None], list[int]] = {}
    for index, (window, label) in enumerate(zip(windows, labels, strict=True)):
        if (channel := _channel(window, channels)) is None or channel >= 0:
            groups.setdefault((label, channel), []).append(index)
        elif channel == QUIET:
            turns[index] = Turn(window, None)
    for (label, channel), members in groups.items():
        own = [windows[index] for index in members]
        found = _told_apart(own, None if vectors is None else vectors[members], limit)
        # A label is for the main voice under it. Subtitles may name speakers only now and then.
        talkers = [Talker(None if n else label, channel, v) for n, v in enumerate(found.voices)]
        for index, window, who in zip(members, own, found.owners, strict=True):
            turns[index] = Turn(window, talkers[who] if isinstance(who, int) else who)
    return _with_short_ones_told(turns)


def pieces_of(turns: Sequence[Turn], runs: Iterable[Stretch], longest: Seconds) -> Iterator[Piece]:
    """For a recording without text: its runs of speech.

    Where the voice changes, or no clip could hold the run, even a moment of quiet splits it.
    """
    starts = [turn.window.start for turn in turns]
    for run in runs:
        inside = turns[bisect_left(starts, run.start) : bisect_left(starts, run.end)]
        start, is_too_long = run.start, run.end - run.start + 2 * ROOM > longest
        for before, after in pairwise(inside):
            has_gap = after.window.start - before.window.end >= _SHORTEST_GAP
            if has_gap and (is_too_long or before.who != after.who):
                yield Piece(start, before.window.end)
                start = after.window.start
        yield Piece(start, run.end)


def talkers_of(pieces: Sequence[Piece], turns: Sequence[Turn]) -> Iterator[Talker | Fault]:
    """The one who says each piece, or why that cannot be told."""
    windows = [turn.window for turn in turns]
    for piece, indices in zip(pieces, _overlapping(pieces, windows), strict=True):
        found = {turns[index].who for index in indices}
        faults = [each for each in found if isinstance(each, str)]
        if piece.fault or faults or len(found) > 1:
            yield piece.fault or min(faults, default="two-voices")
        else:
            yield found.pop() or "unknown-voice"


def _overlapping(
    spans: Sequence[Piece | Stretch], others: Sequence[Piece | Stretch]
) -> Iterator[list[int]]:
    """For each span, the indices of the others that it shares time with, or else of the nearest."""
    starts, ends = [each.start for each in others], [each.end for each in others]

    def shared(span: Piece | Stretch, index: int) -> Seconds:
        return min(span.end, ends[index]) - max(span.start, starts[index])

    for span in spans:
        first, last = bisect_right(ends, span.start), bisect_left(starts, span.end)
        near = range(max(first - 1, 0), min(last + 1, len(others)))
        half = (span.end - span.start) / 2
        found = [
            at for at in near if shared(span, at) > min(_OVERLAP, half, (ends[at] - starts[at]) / 2)
        ]
        yield found or [max(near, key=lambda at: shared(span, at))]


def _labels(windows: Sequence[Stretch], pieces: Sequence[Piece]) -> list[str | None]:
    if not any(piece.label for piece in pieces):
        return [None] * len(windows)
    return [pieces[found[len(found) // 2]].label for found in _overlapping(windows, pieces)]


def _channel(window: Stretch, channels: NDArray[np.int8] | None) -> int | None:
    if channels is None:
        return None
    frames = channels[int(window.start / FRAME_SECONDS) : int(window.end / FRAME_SECONDS) + 1]
    if not len(loud := frames[frames != QUIET]):
        return QUIET
    counts = np.bincount(loud[loud >= 0], minlength=1)
    return int(counts.argmax()) if counts.max() >= _LEAST_SHARE_IN_CHANNEL * len(loud) else SHARED


class _Found(NamedTuple):
    voices: Sequence[Voice | None]
    owners: Sequence[int | Fault | None]


def _told_apart(windows: Sequence[Stretch], vectors: Vectors | None, limit: float) -> _Found:
    is_long = np.array([window.end - window.start >= SHORTEST_WINDOW for window in windows])
    if vectors is None or is_long.sum() < voices.FEWEST_WINDOWS:
        return _Found([None], [0] * len(windows))
    found = voices.find_voices(vectors[is_long], limit)
    means = np.array([voice.mean for voice in found])
    distances = 1 - 2 * vectors @ means.T + np.square(means).sum(axis=1)
    nearest, distance = distances.argmin(axis=1), distances.min(axis=1)

    between = np.square(means[:, None] - means).sum(axis=2) + np.diag([np.inf] * len(means))
    towards = 0.5 - (distances - distance[:, None]) / (2 * between[nearest])
    towards[np.arange(len(windows)), nearest] = 0
    at_a_change = np.convolve(np.diff(nearest) != 0, [1, 1]) > 0
    allowed = np.where(is_long, np.where(at_a_change, _MIXED_AT_A_CHANGE, _MIXED), _MIXED_IF_SHORT)
    is_mixed = towards.max(axis=1) > allowed

    own = (distance[is_long & (nearest == index)] for index in range(len(found)))
    usual = np.array([np.median(each) if len(each) else np.inf for each in own])
    relative = distance / np.maximum(usual[nearest], 1e-9)
    furthest = max(_STRANGE, 1 + _STRANGE_DEVIATIONS * np.median(abs(relative[is_long] - 1)) * 1.48)
    is_strange = relative > furthest * np.where(is_long, 1, _STRANGE_IF_SHORT / _STRANGE)

    def owner(index: int) -> int | Fault | None:
        if windows[index].end - windows[index].start < _SHORTEST_TO_TELL:
            return None if len(found) > 1 else 0
        if is_mixed[index]:
            return "two-voices"
        return "unknown-voice" if is_strange[index] else int(nearest[index])

    return _Found(found, list(map(owner, range(len(windows)))))


def _with_short_ones_told(turns: Sequence[Turn]) -> list[Turn]:
    """A sound that is too short to tell belongs to the one who speaks on both sides of it."""
    runs = [(who, list(group)) for who, group in groupby(turns, key=lambda turn: turn.who)]
    told = []
    for index, (who, group) in enumerate(runs):
        if who is None:
            around = {each for each, _ in runs[max(index - 1, 0) : index + 2] if each}
            who = around.pop() if len(around) == 1 else None
        told += [Turn(turn.window, who) for turn in group]
    return told
