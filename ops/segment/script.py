"""From a recording and its script to the times of its words."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.corpus.text import TextRules, has_words, normaliser
from voxrecipe.ops.listening import SAMPLE_RATE
from voxrecipe.ops.listening.pauses import Pauses, Stretch, samples_of
from voxrecipe.ops.segment.alignment import ANY, OFF_SCRIPT, Costs, Word, align
from voxrecipe.ops.segment.pieces import Analysis, Piece, Unread, ending_of
from voxrecipe.ops.segment.spoken import turns_of

if TYPE_CHECKING:
    from voxrecipe.ops.listening.ctc import Ctc

_SHORTEST_WINDOW, _LONGEST_WINDOW = 8, 16
_MARGIN = 0.15
"""The model hears this much of a pause on each side. The rest would cost as much as speech."""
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

    def align(self, blocks: Iterable[Samples], pauses: Pauses) -> Analysis:
        windows = list(_windows(pauses))
        waves = samples_of([part for window in windows for part in window], blocks, SAMPLE_RATE)
        costs, times = [np.zeros((0, 1 + len(self._columns)), np.float16)], [np.zeros(0)]
        for window in windows:
            parts = list(islice(waves, len(window)))
            scores, hop = self._model.letter_scores(np.concatenate(parts), roughly=True)
            costs.append(self._costs(scores))
            offsets = np.cumsum([0, *map(len, parts)])
            edges = [offset for pair in pairwise(offsets) for offset in pair]
            times.append(np.interp((np.arange(len(scores)) + 0.5) * hop, edges, np.ravel(window)))
        return self._analyse(np.concatenate(costs), np.concatenate(times), pauses)

    def _analyse(self, costs: Costs, times: NDArray[np.float64], pauses: Pauses) -> Analysis:
        found = list(align(costs, self._words))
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

    def _costs(self, scores: NDArray[np.float32]) -> NDArray[np.float16]:
        # The mark between words is as good as a blank.
        blank = np.delete(scores, list(self._model.letters.values()), axis=1).max(axis=1)
        costs = scores.max(axis=1, keepdims=True) - np.c_[blank, scores[:, self._columns]]
        return np.asarray(costs, np.float16)


def _windows(pauses: Pauses) -> Iterator[list[Stretch]]:
    """The stretches that the model hears as one. They end in a pause, so they need no overlap."""
    window: list[Stretch] = []
    speech = pauses.windows
    gaps = [after.start - before.end for before, after in pairwise(speech)]
    for (start, end), before, after in zip(speech, [np.inf, *gaps], [*gaps, np.inf], strict=False):
        start, end = start - min(before / 2, _MARGIN), end + min(after / 2, _MARGIN)
        window.append(Stretch(max(start, 0), min(end, pauses.seconds)))
        seconds = sum(part.end - part.start for part in window)
        if seconds > (_SHORTEST_WINDOW if after > _MARGIN else _LONGEST_WINDOW):
            yield window
            window = []
    if window:
        yield window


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
