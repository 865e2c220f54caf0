"""The pauses of a recording, and the speech between them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.listening.voice_activity import FRAME_SECONDS, Activity

Seconds = float

SHORTEST_WINDOW = 0.9
"""In less speech than this, a speaker encoder hears the sounds more than the voice."""
_LONGEST_WINDOW = 2.2
_SHORTEST_PAUSE_FRAMES = 5
"""160 ms. A shorter silence may be the closure of a stop, inside a word."""
_BELOW_SPEECH_DB = (12, 25)
_ABOVE_NOISE_DB = 4
_NEARBY_FRAMES = 125
_LONG_PAUSE, _NEIGHBOURS = 0.6, 3


class Stretch(NamedTuple):
    start: Seconds
    end: Seconds


class Pauses:
    """`starts` and `ends` include a pause at each end of the recording, perhaps of no length."""

    def __init__(self, activity: Activity) -> None:
        self.seconds = seconds = activity.seconds
        self._decibels = activity.decibels
        # The model hears speech through a short pause, so the level has a say too.
        self._is_quiet = ~activity.is_speech | (activity.decibels < _quiet_levels(activity))
        edges = np.flatnonzero(np.diff(np.r_[False, True, self._is_quiet, True, False]))
        starts, ends = edges.reshape(-1, 2).T - 1
        is_pause = ends - starts >= _SHORTEST_PAUSE_FRAMES
        is_pause[[0, -1]] = True
        self.starts = np.clip(starts[is_pause] * FRAME_SECONDS, 0, seconds)
        self.ends = np.clip(ends[is_pause] * FRAME_SECONDS, 0, seconds)

    def speech(self, first: int = 0, last: int | None = None) -> Iterator[Stretch]:
        """What lies between the pauses, from the one at index `first` to that at `last`."""
        last = len(self.starts) - 1 if last is None else last
        for index in range(first, last):
            yield Stretch(float(self.ends[index]), float(self.starts[index + 1]))

    @cached_property
    def windows(self) -> list[Stretch]:
        """The speech in short parts, split where it is quietest: a new voice would start there."""
        levels = np.convolve(self._decibels, np.ones(3), "same")
        windows, waiting = [], list(self.speech())[::-1]
        while waiting:
            start, end = stretch = waiting.pop()
            if end - start <= _LONGEST_WINDOW:
                windows.append(stretch)
                continue
            edges = start + SHORTEST_WINDOW, end - SHORTEST_WINDOW
            first, last = (int(edge / FRAME_SECONDS) for edge in edges)
            dip = (first + 1 + int(levels[first + 1 : last].argmin()) + 0.5) * FRAME_SECONDS
            before, after = self.gap(dip - 2.5 * FRAME_SECONDS, dip + 2 * FRAME_SECONDS)
            waiting += [Stretch(after, end), Stretch(start, before)]
        return windows

    def gap(self, earliest: Seconds, latest: Seconds) -> tuple[Seconds, Seconds]:
        """Where sound stops and starts again between two times. With no pause, both are its dip."""
        first = min(int(earliest / FRAME_SECONDS), len(self._is_quiet) - 1)
        frames = slice(first, max(int(latest / FRAME_SECONDS), first) + 1)
        if len(quiet := np.flatnonzero(self._is_quiet[frames])):
            stop, start = first + int(quiet[0]), first + int(quiet[-1]) + 1
            return max(stop * FRAME_SECONDS, earliest), min(start * FRAME_SECONDS, latest)
        dip = (first + int(self._decibels[frames].argmin()) + 0.5) * FRAME_SECONDS
        return (dip := min(max(dip, earliest), latest)), dip

    def nearest(self, earliest: Seconds, latest: Seconds) -> tuple[int, Seconds]:
        """The index of the likeliest pause for a span, and how far off it is.

        A long pause wins over a slightly nearer short one.
        """
        first = max(int(np.searchsorted(self.ends, earliest)) - _NEIGHBOURS, 0)
        near = slice(first, int(np.searchsorted(self.starts, latest)) + _NEIGHBOURS)
        starts, ends = self.starts[near], self.ends[near]
        distances = np.maximum(np.maximum(starts - latest, earliest - ends), 0)
        best = int((distances - np.minimum(ends - starts, _LONG_PAUSE)).argmin())
        return first + best, float(distances[best])


def samples_of(
    stretches: Sequence[Stretch], blocks: Iterable[Samples], rate: int
) -> Iterator[Samples]:
    """The stretches are in order, so only the one in hand is held."""
    rest, held, offset = iter(blocks), np.zeros(0, np.float32), 0
    for start, end in ((round(rate * time) for time in stretch) for stretch in stretches):
        while offset + len(held) < end and (block := next(rest, None)) is not None:
            passed = min(start - offset, len(held))
            held, offset = np.concatenate([held[passed:], block]), offset + passed
        yield held[start - offset : end - offset]


def _quiet_levels(activity: Activity) -> Samples:
    """For each frame: just above the noise around it, but always well below the speech."""
    from scipy.ndimage import minimum_filter1d, uniform_filter1d

    decibels = activity.decibels
    speech = np.median(decibels[activity.is_speech]) if activity.is_speech.any() else 0
    # Each speaker of a podcast brings their own room, and the editor adds true silence.
    nearby = minimum_filter1d(uniform_filter1d(decibels, _SHORTEST_PAUSE_FRAMES), _NEARBY_FRAMES)
    noise = np.maximum(nearby, np.percentile(decibels, 5))
    least, most = _BELOW_SPEECH_DB
    return np.asarray(np.clip(noise + _ABOVE_NOISE_DB, speech - most, speech - least))
