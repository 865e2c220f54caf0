"""Moving subtitles that are late, early or drifting onto the speech.

A subtitle fits where speech starts as it appears, goes on while it is read, and stops as it goes.
A Viterbi search gives each one a shift. Changing the shift costs, so only many subtitles together
can move away from their neighbours.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.listening.pauses import Pauses
from voxrecipe.ops.segment.pieces import Seconds
from voxrecipe.ops.segment.subtitle_files import Cue
from voxrecipe.runner.api import ItemError

Floats = NDArray[np.float64]

_STEP, _FURTHEST = 0.1, 120
_SHIFTS = np.arange(-_FURTHEST / _STEP, _FURTHEST / _STEP + 1) * _STEP
_COST_OF_MOVING, _COST_OF_A_SECOND, _COST_OF_A_STEP, _COST_OF_A_JUMP = 2.5, 0.03, 0.25, 8.0
"""A subtitle that fits gains up to 1.5, and one that lies in silence loses as much."""
_MOST_SILENCE, _NEAR, _CLEAR_PAUSE = 1.5, 0.5, 0.3
_FRAME_RATES = (25 / 23.976, 23.976 / 25)
_USUAL_LETTERS_A_SECOND, _MOST_LETTERS_A_SECOND = 16, 30
_FEWEST_TO_MOVE = 3
_MOST_SILENT_SHARE = 0.4
_ADVICE = "Correct their times, or save their text as a script, which is aligned word by word"


class _Fit(NamedTuple):
    score: float
    scale: float
    shifts: Floats


def synchronise(cues: Sequence[Cue], pauses: Pauses) -> list[Cue]:
    """Raises `ItemError`, whose message follows the file's name, where no shift helps."""
    starts, ends = np.array([cue[:2] for cue in cues]).T
    letters = np.array([sum(map(str.isalnum, cue.text)) for cue in cues])
    if len(cues) > 1 and letters.sum() > _MOST_LETTERS_A_SECOND * (ends.max() - starts[0]):
        fault = f"it has {letters.sum():,} letters in {ends.max() - starts[0]:.1f} s"
        raise ItemError(f"is out of step with the speech: {fault}. {_ADVICE}")
    if len(pauses.starts) < 2:
        return list(cues)
    speech = _Speech(pauses)
    # A subtitle may linger, so only the time that it takes to say must hold speech.
    lengths = np.clip(ends - starts, 0, letters / _USUAL_LETTERS_A_SECOND)
    fit = _Fit(0, 1, np.zeros(len(cues)))
    if len(cues) >= _FEWEST_TO_MOVE:
        fits = (speech.fit(starts, ends, lengths, *each) for each in _clocks(starts, ends, pauses))
        fit = max(fits, key=lambda each: each.score)

    moved = starts * fit.scale + fit.shifts
    is_inside = moved < pauses.seconds  # A recording may be an excerpt.
    silent = speech.silence(moved, moved + lengths)[is_inside].sum()
    if silent >= _MOST_SILENT_SHARE * lengths[is_inside].sum():
        raise ItemError(f"is out of step with the speech: much of it lies in silence. {_ADVICE}")
    return [_moved(cue, fit.scale, shift) for cue, shift in zip(cues, fit.shifts, strict=True)]


def _clocks(starts: Floats, ends: Floats, pauses: Pauses) -> Iterator[tuple[float, Seconds]]:
    """Scales and shifts to start from: none, another frame rate, and end to end."""
    yield from ((scale, 0) for scale in (1, *_FRAME_RATES))
    scale = float((pauses.starts[-1] - pauses.ends[0]) / max(ends[-1] - starts[0], _STEP))
    if 0.7 < scale < 1.4:
        yield scale, float(pauses.ends[0] - scale * starts[0])


def _moved(cue: Cue, scale: float, shift: Seconds) -> Cue:
    def move(time: Seconds) -> Seconds:
        return float(time * scale + shift)

    words = [(move(at), text) for at, text in cue.words]
    return cue._replace(start=move(cue.start), end=move(cue.end), words=words)


class _Speech:
    def __init__(self, pauses: Pauses) -> None:
        is_clear = pauses.ends - pauses.starts >= _CLEAR_PAUSE
        is_clear[[0, -1]] = True
        self._stops, self._starts = pauses.starts[is_clear][1:], pauses.ends[is_clear][:-1]
        self._edges = np.c_[self._starts, self._stops].ravel()
        totals = np.cumsum(self._stops - self._starts)
        self._spoken = np.c_[np.r_[0, totals[:-1]], totals].ravel()

    def silence(self, starts: Floats, ends: Floats) -> Floats:
        spoken = np.diff(np.interp([starts, ends], self._edges, self._spoken), axis=0)[0]
        return np.asarray(ends - starts - spoken)

    def fit(
        self, starts: Floats, ends: Floats, lengths: Floats, scale: float, shift: Seconds
    ) -> _Fit:
        places = np.arange(len(_SHIFTS))
        is_moved = (scale != 1) | (abs(_SHIFTS) > _STEP / 2)
        best = -_COST_OF_MOVING * is_moved - _COST_OF_A_SECOND * abs(_SHIFTS)
        rows = np.empty((len(starts), len(places)), np.float32)
        for row, start, end, length in zip(rows, starts, ends, lengths, strict=True):
            appears, goes = (time * scale + shift + _SHIFTS for time in (start, end))
            silence = np.minimum(self.silence(appears, appears + length), _MOST_SILENCE)
            row[:] = best + _nearness(appears, self._starts) + _nearness(goes, self._stops) / 2
            row -= silence
            slope = _COST_OF_A_STEP * places
            rising = np.maximum.accumulate(row + slope) - slope
            falling = np.maximum.accumulate((row - slope)[::-1])[::-1] + slope
            best = np.maximum(np.maximum(rising, falling), row.max() - _COST_OF_A_JUMP)
        path = [int(rows[-1].argmax())]
        for row in rows[-2::-1]:
            costs = np.minimum(_COST_OF_A_STEP * abs(places - path[-1]), _COST_OF_A_JUMP)
            path.append(int((row - costs).argmax()))
        return _Fit(float(rows[-1].max()), scale, shift + _SHIFTS[path[::-1]])


def _nearness(times: Floats, marks: Floats) -> Floats:
    """1 on a mark, falling to 0 at `_NEAR` seconds from the nearest."""
    after = np.searchsorted(marks, times)
    around = marks[np.clip([after - 1, after], 0, len(marks) - 1)]
    return np.asarray(np.maximum(1 - abs(around - times).min(axis=0) / _NEAR, 0))
