"""From a recording and its script to the times of its words."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.corpus.text import TextRules, has_words, normaliser
from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.pauses import Pauses
from voxrecipe.ops.segment.alignment import ANY, OFF_SCRIPT, Costs, Word, align
from voxrecipe.ops.segment.pieces import Analysis, Piece, Unread, ending_of
from voxrecipe.ops.segment.spoken import turns_of

if TYPE_CHECKING:
    from voxrecipe.ops.listening.ctc import Ctc

_WINDOW, _CONTEXT = 15 * SAMPLE_RATE, SAMPLE_RATE
_NO_PAUSE, _LONGEST_TAIL = 0.1, 0.7
# Chinese and Japanese have no spaces, so there a word is all up to the next punctuation.
_WORD = re.compile(r"\s*(?:[^\s。！？、，]+[。！？、，]*|[。！？、，]+)")
"""With the space before it, so that words are put together again as they were typed."""
_ASIDE = re.compile(r"\([^()]*\)\W*")
_OPENING = tuple("([«“‘„¿¡")


class ScriptAligner:
    """For one recording."""

    def __init__(self, model: "Ctc", script: str, language: str | None) -> None:
        words = [(label, word) for label, text in turns_of(script) for word in _words(text)]
        self._model, self._texts = model, [word for _, word in words]
        self._labels = [label for label, _ in words]
        spell = _speller(model.letters, language)
        spelt = [spell(text) for text in self._texts]
        # Only the letters of this script are kept, since a model may have thousands.
        self._columns = sorted({token for word in spelt for token in word})
        places = {token: place for place, token in enumerate(self._columns, 1)}
        # An aside in brackets may be read out, or be a direction such as "(laughs)".
        self._words = [
            Word(
                tuple(map(places.__getitem__, word)) or (ANY,),
                ending_of(text) == "sentence" or ")" in text or after.lstrip().startswith("("),
            )
            for word, text, after in zip(spelt, self._texts, [*self._texts[1:], ""], strict=False)
        ]
        self._costs: list[Costs] = []
        self._times: list[NDArray[np.float64]] = []

    def align(self, blocks: Iterable[Samples], pauses: Pauses) -> Analysis:
        self._listen(blocks)
        return self._analyse(pauses)

    def _listen(self, blocks: Iterable[Samples]) -> None:
        held, start, done = np.zeros(0, np.float32), 0, 0
        for block in blocks:
            held = np.concatenate([held, block])
            while start + len(held) >= done + _WINDOW + _CONTEXT:
                self._score(held[: done + _WINDOW + _CONTEXT - start], start, done, done + _WINDOW)
                done += _WINDOW
                held, start = held[done - _CONTEXT - start :], done - _CONTEXT
        self._score(held, start, done, start + len(held))

    def _analyse(self, pauses: Pauses) -> Analysis:
        times = np.concatenate(self._times)
        found = list(align(np.concatenate(self._costs), self._words))
        # A model marks a letter in one frame, so a word's real edges are found by its pauses.
        bounds = [0, *(float(times[at]) for _, *ends in found for at in ends), pauses.seconds]
        gaps = [pauses.gap(*bounds[at : at + 2]) for at in range(0, len(bounds), 2)]
        pieces: list[Piece] = []
        unread: list[Unread] = []
        expected = 0
        for (index, *_), ((_, start), (end, _)) in zip(found, pairwise(gaps), strict=True):
            if index == OFF_SCRIPT:
                # It may be the rest of a word that is said longer than it is written, as "etc." is.
                if pieces and start - pieces[-1].end < _NO_PAUSE and end - start < _LONGEST_TAIL:
                    pieces[-1] = replace(pieces[-1], end=end)
                else:
                    pieces.append(Piece(start, end, fault="unscripted-speech"))
                continue
            unread += _unread(start, self._texts[expected:index])
            pieces.append(Piece(start, end, self._texts[index], self._labels[index]))
            expected = index + 1
        unread += _unread(pauses.seconds, self._texts[expected:])
        return Analysis(pauses.seconds, pieces, unread)

    def _score(self, samples: Samples, start: int, first: int, last: int) -> None:
        """`samples` begin at `start`. What lies outside `first` to `last` is only context."""
        scores, hop = self._model.letter_scores(samples)
        centres = start + (np.arange(len(scores)) + 0.5) * hop
        is_kept = (first <= centres) & (centres < last)
        scores = scores[is_kept]
        # The mark between words is as good as a blank.
        blank = np.delete(scores, list(self._model.letters.values()), axis=1).max(axis=1)
        costs = scores.max(axis=1, keepdims=True) - np.c_[blank, scores[:, self._columns]]
        self._costs.append(costs.astype(np.float16))
        self._times.append(centres[is_kept] / SAMPLE_RATE)


def _words(text: str) -> Iterator[str]:
    """Punctuation that stands alone joins the word that it belongs to."""
    held = ""
    for word in _WORD.findall(f" {text}"):
        if has_words(held) and (has_words(word) or word.lstrip().startswith(_OPENING)):
            yield held
            held = ""
        held += word
    if has_words(held):
        yield held


def _unread(at: float, words: Sequence[str]) -> list[Unread]:
    text = "".join(words).strip()
    return [Unread(at, text)] if text and not _ASIDE.fullmatch(text) else []


def _speller(letters: Mapping[str, int], language: str | None) -> Callable[[str], Sequence[int]]:
    normalise = normaliser(TextRules(language=language))

    @cache
    def spell(word: str) -> Sequence[int]:
        spoken = normalise(word).lower()
        # A letter that the model lacks is tried without its accent.
        known = "".join(c if c in letters else unicodedata.normalize("NFKD", c) for c in spoken)
        return [letters[letter] for letter in known if letter in letters]

    return spell
