"""Forced alignment of a script that the speaker may leave and come back to.

Long runs of letters that the model heard just as the script has them are anchors. They split the
work into short windows, so its cost grows with the recording, and a fault cannot shift the rest.
Each window gets a Viterbi search, over the states of CTC and one state for being off the script.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLANK = 0
ANY = -1
"""Stands for a word that the model has no letters for, such as a number that no rule spells."""
OFF_SCRIPT = -1

Costs = NDArray[np.floating[Any]]
"""`[frames, tokens]`: how much less likely each token is than the frame's best, in nats."""
Indices = NDArray[np.int64]

# A model is too sure of itself, so no frame may cost more than a wrong letter does.
_WRONG_LETTER, _UNSCRIPTED_LETTER, _UNREAD_LETTER, _ANY_LETTER = 5.0, 2.0, 0.5, 2.3
_LEAVING_BETWEEN_SENTENCES, _LEAVING_IN_A_SENTENCE = 5.0, 20.0
_ANCHOR_LETTERS = 8
"""On each side of the start of a word."""
_MOST_REPEATS, _MOST_DRIFT = 100, 10
_WINDOW_FRAMES = 500
_MOST_FRAMES, _MOST_WORDS = 6000, 400
"""In a window. One that is larger holds a long fault, so only its two ends are searched."""


class Word(NamedTuple):
    tokens: tuple[int, ...]
    ends_sentence: bool


def align(costs: Costs, words: Sequence[Word]) -> Iterator[tuple[int, int, int]]:
    """The index, first frame and last frame of each word that is spoken, in order.

    Speech that the script lacks is among them, with the index `OFF_SCRIPT`.
    """
    best = costs.argmin(axis=1)
    is_edge = [True, *(word.ends_sentence for word in words[:-1]), True]
    leaving = np.where(is_edge, _LEAVING_BETWEEN_SENTENCES, _LEAVING_IN_A_SENTENCE)
    owners, is_letter = np.full(len(costs), OFF_SCRIPT), best != BLANK
    corners = [(0, 0), *_anchors(best, words), (len(costs), len(words))]
    for (frame, word), (next_frame, next_word) in pairwise(corners):
        frames = _both_ends(frame, next_frame, _MOST_FRAMES)
        chosen = _both_ends(word, next_word, _MOST_WORDS)
        tokens = [words[index].tokens for index in chosen]
        found, is_off = _search(costs[frames], tokens, leaving[[*chosen, next_word]])
        owners[frames[found >= 0]] = chosen[found[found >= 0]]
        is_letter[frames] = (found >= 0) | (is_off & is_letter[frames])

    frames = np.flatnonzero(is_letter)
    for run in np.split(frames, np.flatnonzero(np.diff(owners[frames])) + 1) if len(frames) else ():
        yield int(owners[run[0]]), int(run[0]), int(run[-1])


def _both_ends(start: int, end: int, most: int) -> Indices:
    every = np.arange(start, end)
    return every if len(every) <= most else np.r_[every[: most // 2], every[-most // 2 :]]


def _anchors(best: Indices, words: Sequence[Word]) -> Iterator[tuple[int, int]]:
    """Frames at which a word surely starts, with that word's index."""
    frames = np.flatnonzero((best != BLANK) & (best != np.r_[BLANK, best[:-1]]))
    recognised = "".join(map(chr, best[frames]))
    script = "".join(chr(max(token, 0)) for word in words for token in word.tokens)
    starts = np.cumsum([0, *(len(word.tokens) for word in words)]).tolist()

    def around(letters: str, at: int) -> str:
        return letters[max(at - _ANCHOR_LETTERS, 0) : at + _ANCHOR_LETTERS]

    places = defaultdict(list)
    for index in reversed(range(1, len(words))):
        places[around(script, starts[index])].append(index)
    matches = (
        (at, index)
        for at in range(_ANCHOR_LETTERS, len(recognised) - _ANCHOR_LETTERS)
        if len(found := places.get(around(recognised, at), ())) <= _MOST_REPEATS
        for index in found
    )
    chain = _longest_rising(matches)
    offsets = [at - starts[index] for at, index in chain]
    previous = 0
    for place, (at, index) in enumerate(chain[2:-2], 2):
        # A phrase that an unread passage also holds disagrees with its neighbours.
        is_steady = np.ptp(offsets[place - 2 : place + 3]) <= _MOST_DRIFT
        if is_steady and frames[at] - previous >= _WINDOW_FRAMES:
            yield (previous := int(frames[at])), index


def _longest_rising(pairs: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest chain that rises in both. The pairs rise in the first, and then fall."""
    ends: list[int] = []
    links: list[Any] = [None]
    for pair in pairs:
        length = bisect_left(ends, pair[1])
        if ends[length : length + 1] != [pair[1]]:
            ends[length : length + 1] = [pair[1]]
            links[length + 1 : length + 2] = [(pair, links[length])]
    chain, link = [], links[-1]
    while link:
        pair, link = link
        chain.append(pair)
    return chain[::-1]


def _search(
    costs: Costs, words: Sequence[tuple[int, ...]], leaving: Costs
) -> tuple[Indices, NDArray[np.bool_]]:
    """For each frame, the word whose letter it holds or else -1, and whether it is off the script.

    The states are CTC's, a blank around every token. After them comes one for each gap between
    words, in which speech costs little and words may be passed over. Entering and leaving it cost
    `leaving`.
    """
    labels = np.zeros(2 * sum(map(len, words)) + 1, int)
    labels[1::2] = [token for word in words for token in word]
    gaps = 2 * np.cumsum([0, *map(len, words)])
    on, off = np.arange(len(labels)), np.arange(len(gaps))
    without_blank = np.where(labels[2:] != labels[:-2], 0, np.inf)
    unread = _UNREAD_LETTER * gaps / 2

    capped = np.minimum(costs, _WRONG_LETTER, dtype=np.float32)
    unscripted = np.minimum(capped[:, BLANK], _UNSCRIPTED_LETTER)
    capped = np.c_[capped, np.full(len(capped), _ANY_LETTER)]  # The last column is ANY's.

    on_script, off_script = np.where(on == 0, 0, np.inf), np.full(len(gaps), np.inf)
    moves = np.full((3, len(on)), np.inf)
    sources = np.empty((len(costs), len(on) + len(off)), np.int32)
    for frame, source in enumerate(sources):
        moves[0], moves[1, 1:] = on_script, on_script[:-1]
        moves[2, 2:] = on_script[:-2] + without_blank
        on_script, source[: len(on)] = moves.min(axis=0), on - moves.argmin(axis=0)

        left, returned = on_script[gaps] + leaving, off_script + leaving
        came_from = np.where(left < off_script, source[gaps], len(on) + off)
        level = np.minimum(left, off_script) - unread
        lowest = np.minimum.accumulate(level)
        source[len(on) :] = came_from[np.maximum.accumulate(np.where(level == lowest, off, 0))]
        off_script = lowest + unread + unscripted[frame]

        returns = returned < on_script[gaps]
        on_script[gaps[returns]], source[gaps[returns]] = returned[returns], len(on) + off[returns]
        on_script += capped[frame, labels]

    endings = {int(state): on_script[state] for state in on[-2:]}
    endings[len(on) + len(off) - 1] = off_script[-1] + leaving[-1]
    state, states = min(endings, key=endings.__getitem__), np.empty(len(costs), int)
    for frame in reversed(range(len(costs))):
        states[frame], state = state, sources[frame, state]
    is_off = states >= len(on)
    return np.where(is_off | (states % 2 == 0), -1, np.searchsorted(gaps, states) - 1), is_off
