"""The search and the cuts, on made-up emissions whose truth is known."""

from itertools import pairwise

import numpy as np
import pytest

from voxrecipe.ops.segment.alignment import ANY, OFF_SCRIPT, Word, align
from voxrecipe.ops.segment.cutting import cut
from voxrecipe.ops.segment.pieces import Analysis, Piece, ending_of

LETTERS = 26


def sentences(rng, count):
    return [
        Word(tuple(rng.integers(1, LETTERS + 1, rng.integers(2, 8)).tolist()), at == length - 1)
        for length in rng.integers(4, 12, count).tolist()
        for at in range(length)
    ]


def speak(rng, words, wrong=0.05):
    """Costs as a CTC model gives them, with some letters misheard, and each word's frames."""
    heard, spans = [0] * 5, []
    for word in words:
        start = len(heard)
        for token in word.tokens:
            heard += [rng.integers(1, LETTERS + 1) if rng.random() < wrong else token, 0, 0]
        spans.append((start, len(heard)))
        heard += [0] * (20 if word.ends_sentence else 2)
    return 10.0 * (np.arange(LETTERS + 1) != np.array(heard)[:, None]), spans


@pytest.mark.parametrize(
    ("preface", "unread", "aside", "repeats"),
    [(0, 0, 0, 1), (4, 3, 0, 1), (0, 1, 2, 1), (3, 3, 0, 3), (0, 300, 0, 1), (60, 0, 0, 1)],
)
def test_faults_are_left_out_and_shift_nothing(preface, unread, aside, repeats):
    rng = np.random.default_rng(preface + unread)
    read = sentences(rng, 12) * repeats
    middle = next(at for at in range(len(read) // 2, len(read)) if read[at - 1].ends_sentence)
    before, skipped, added = (sentences(rng, n) for n in (preface, unread, aside))
    costs, spans = speak(rng, [*before, *read[:middle], *added, *read[middle:]])
    del spans[len(before) + middle : len(before) + middle + len(added)], spans[: len(before)]

    found = list(align(costs, [*read[:middle], *skipped, *read[middle:]]))
    words = [each for each in found if each[0] != OFF_SCRIPT]
    expected = [*range(middle), *range(middle + len(skipped), len(read) + len(skipped))]
    assert [index for index, *_ in words] == expected
    for (_, first, last), (start, end) in zip(words, spans, strict=True):
        assert first < end and last >= start
    assert len(found) - len(words) == bool(preface) + bool(aside)


def test_word_without_letters_takes_the_speech_in_its_place():
    rng = np.random.default_rng(0)
    spoken = sentences(rng, 1)
    costs, spans = speak(rng, spoken, wrong=0)
    found = list(align(costs, [spoken[0], Word((ANY,), False), *spoken[2:]]))
    assert [index for index, *_ in found] == list(range(len(spoken)))
    assert spans[1][0] <= found[1][1] <= found[1][2] < spans[1][1]


def test_script_of_another_recording_aligns_nowhere():
    rng = np.random.default_rng(0)
    costs, _ = speak(rng, sentences(rng, 8))
    assert [index for index, *_ in align(costs, sentences(rng, 8))] == [OFF_SCRIPT]


@pytest.mark.parametrize("seed", range(20))
def test_every_word_is_in_one_span_and_clips_keep_their_limits(seed):
    rng, pieces, time = np.random.default_rng(seed), [], 0.0
    for number in range(200):
        start = time + rng.choice([0, 0, 0.05, 0.5, 4], p=[0.4, 0.3, 0.15, 0.13, 0.02])
        time = start + rng.choice([0.3, 9], p=[0.99, 0.01])
        pieces.append(Piece(start, time, f" w{number}{rng.choice(['', '', '', ',', '.'])}"))
    spans = cut(Analysis(time, pieces), 2, 8)
    assert " ".join(span.text for span in spans) == "".join(piece.text for piece in pieces)[1:]
    assert all(one.end <= other.start + 1e-9 for one, other in pairwise(spans))
    assert all(2 <= span.end - span.start <= 8 for span in spans if span.fate == "clip")
    assert sum(len(span.text.split()) for span in spans if span.fate == "clip") > 170


def test_end_of_a_sentence_wins_over_a_longer_pause():
    times = [(0, 3), (3.3, 6), (6.8, 9)]
    pieces = [
        Piece(*span, text) for span, text in zip(times, [" One.", " Two", " three."], strict=True)
    ]
    assert [span.text for span in cut(Analysis(9, pieces), 1, 7)] == ["One.", "Two three."]


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ('go!"', "sentence"),
        ("好。", "sentence"),
        ("etc.,", "clause"),
        ("Mr.", "word"),
        ("i.e.", "word"),
    ],
)
def test_endings(text, ending):
    assert ending_of(text) == ending
