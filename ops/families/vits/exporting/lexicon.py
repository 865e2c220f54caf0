"""The lexicon through which sherpa-onnx 2, which has no espeak-ng, reads for a phoneme voice."""

from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from voxrecipe.ops.families.vits import espeak
from voxrecipe.ops.families.vits.alphabet import APOSTROPHES, words_in
from voxrecipe.runner.api import Step, UserError

COMMON_WORDS = 50_000
_NUMBERS = range(2101)
_AT_ONCE = 200
_NEXT_WORD = "7"
"""Alone, "a" and "the" are read as their names. Every language can read this after them."""


def read_words(file: str) -> list[str]:
    try:
        return words_in([Path(file).read_text("utf-8-sig")])
    except (OSError, UnicodeError) as error:
        raise UserError(f"words: {file} must be a text file in UTF-8 ({error}).") from error


def lexicon(words: Iterable[str], voice: str, symbols: Set[str], step: Step) -> str:
    listed = sorted({*words, *map(str, _NUMBERS)})
    lines = []
    with step.progress("writing the lexicon", len(listed)) as progress:
        for start in range(0, len(listed), _AT_ONCE):
            batch = listed[start : start + _AT_ONCE]
            for word, phonemes in zip(batch, _pronounce(batch, voice), strict=True):
                if known := " ".join(each for each in phonemes if each in symbols and each != " "):
                    spellings = dict.fromkeys(word.replace("'", mark) for mark in APOSTROPHES)
                    lines += [f"{spelling} || {known}\n" for spelling in spellings]
            progress.advance(len(batch))
    return "".join(lines)


def _pronounce(words: list[str], voice: str) -> Iterator[str]:
    """As in the middle of a sentence. One request serves many words, each in a clause."""
    text = ", ".join(f"{word} {_NEXT_WORD}" for word in words)
    clauses = " ".join(espeak.sentences(text, voice)).split(",")
    if len(clauses) == len(words):
        yield from (clause.strip().rpartition(" ")[0] for clause in clauses)
    elif len(words) == 1:
        yield "".join(espeak.sentences(words[0], voice))
    else:
        yield from _pronounce(words[: len(words) // 2], voice)
        yield from _pronounce(words[len(words) // 2 :], voice)
