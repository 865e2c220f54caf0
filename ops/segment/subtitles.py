"""Subtitles, whose times are only roughly right, as pieces that begin and end at pauses."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from voxrecipe.ops.corpus.text import has_words
from voxrecipe.ops.listening.pauses import Pauses
from voxrecipe.ops.segment.pieces import Analysis, Piece, Unread
from voxrecipe.ops.segment.subtitle_files import Cue, spoken

_REACH = 0.6
"""How many seconds the border between two subtitles may move."""
_INTO_A_WORD = 0.12

_Placed = tuple[Cue, int, int]
"""A subtitle, and the indices of the pauses around it."""


def fit_cues(cues: Sequence[Cue], pauses: Pauses) -> Analysis:
    pieces: list[Piece] = []
    unread, done = [], 0

    def pass_over(until: int) -> None:
        pieces.extend(Piece(*run, fault="unscripted-speech") for run in pauses.speech(done, until))

    has_word_times = 2 * sum(bool(cue.words) for cue in cues) > len(cues)
    for cue, first, last in (_by_words if has_word_times else _by_cues)(cues, pauses):
        if (first := max(first, done)) >= last:
            unread.append(Unread(min(max(cue.start, 0), pauses.seconds), cue.text))
            continue
        pass_over(first)
        times = float(pauses.ends[first]), float(pauses.starts[last])
        pieces.append(
            Piece(*times, f" {cue.text}", cue.label, "two-voices" if cue.is_dialogue else None)
        )
        done = last
    pass_over(len(pauses.starts) - 1)
    return Analysis(pauses.seconds, pieces, unread)


def _by_cues(cues: Sequence[Cue], pauses: Pauses) -> Iterator[_Placed]:
    """Subtitles with no pause between them are joined."""

    def around(time: float) -> int:
        return pauses.nearest(time, time)[0]

    held, first = cues[0], around(cues[0].start)
    for before, after in pairwise(cues):
        if after.start - before.end > 2 * _REACH:
            last, following = around(before.end), around(after.start)
        else:
            shared, distance = pauses.nearest(*sorted((before.end, after.start)))
            if distance > _REACH or shared <= first:
                held = _joined([held, after], " ")
                continue
            last = following = shared
        yield held, first, last
        held, first = after, following
    yield held, first, around(cues[-1].end)


def _by_words(cues: Sequence[Cue], pauses: Pauses) -> Iterator[_Placed]:
    """Automatic captions break their lines anywhere, but say when each word starts."""
    words = [
        cue._replace(start=at, text=text if place else f" {text}")
        for cue in cues
        for place, (at, text) in enumerate(cue.words or [(cue.start, cue.text)])
    ]
    starts = np.array([word.start for word in words])
    within = starts + np.minimum(np.diff(starts, append=np.inf) / 2, _INTO_A_WORD)
    runs = np.maximum.accumulate(np.searchsorted(pauses.starts[1:], within))
    for run, group in groupby(zip(runs.tolist(), words, strict=True), key=lambda pair: pair[0]):
        phrase = _joined([word for _, word in group], "")
        if has_words(text := spoken(phrase.text)):
            yield phrase._replace(text=text), run, min(run + 1, len(pauses.starts) - 1)


def _joined(cues: Sequence[Cue], space: str) -> Cue:
    is_dialogue = any(cue.is_dialogue or cue.label != cues[0].label for cue in cues)
    return cues[0]._replace(text=space.join(cue.text for cue in cues), is_dialogue=is_dialogue)
