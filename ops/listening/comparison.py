"""Compares a text with what a recognizer heard, so that two spellings of one sound are equal."""

import unicodedata
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jiwer
import regex

from voxrecipe.ops.corpus.language import base_code, closest_language
from voxrecipe.ops.corpus.text import TextRules, normalise

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_WORD = regex.compile(rf"(?={_UNSPACED})\X|(?:(?!{_UNSPACED})\S)+")
_NEEDLESS_SPACE = regex.compile(rf"(?<={_UNSPACED}) | (?={_UNSPACED})")
_NOT_A_WORD = regex.compile(r"(?!')[\p{P}\p{S}]|(?<!\w)'|'(?!\w)")
# Arabic and Hebrew vowels, the Arabic stretch, joiners, Cyrillic stress, and the dot of a folded İ.
_OPTIONAL = regex.compile(
    r"(?<=[\p{Arabic}\p{Hebrew}\u0640]\p{Mn}*)\p{Mn}|[\u0640\p{Cf}]"
    r"|(?<=\p{Cyrillic})[\u0300\u0301]|(?<=i)\u0307"
)
_VARIANTS = str.maketrans(
    dict.fromkeys("’‘ʼʻ", "'")
    | {"ё": "е", "ş": "ș", "ţ": "ț"}
    | dict.fromkeys("\u0622\u0623\u0625\u0671", "\u0627")  # The alefs,
    | {"\u0649": "\u064a", "\u06cc": "\u064a", "\u06a9": "\u0643"}  # the yehs and the kafs.
)
_DOTLESS_I = str.maketrans("I", "ı")
_SHORT_NUMBER = regex.compile(r"(?<!\d)\d{1,4}(?!\d)")


class Errors(NamedTuple):
    """Edits, and the text's length. In a script without spaces, each character is a word."""

    wrong_words: int
    words: int
    wrong_characters: int
    characters: int

    @property
    def wer(self) -> float:
        return self.wrong_words / max(self.words, 1)

    @property
    def cer(self) -> float:
        return self.wrong_characters / max(self.characters, 1)


def compare(text: str, heard: str, language: str | None) -> Errors:
    text, heard = (_standard(side, language) for side in (text, heard))
    words, heard_words = _WORD.findall(text), _WORD.findall(heard)
    by_word = jiwer.process_words(" ".join(words), " ".join(heard_words))
    return Errors(
        _edits(by_word), len(words), _edits(jiwer.process_characters(text, heard)), len(text)
    )


def comparable(text: str, language: str | None) -> str:
    """Lower-case words without punctuation or optional marks, with numbers spelled out."""
    code = base_code(language or "")
    text = unicodedata.normalize("NFKC", normalise(text, TextRules(language=language)))
    text = _SHORT_NUMBER.sub(lambda digits: _in_words(digits[0], code), text)
    if code in ("tr", "az"):
        text = text.translate(_DOTLESS_I)
    if code != "ja" and regex.search(r"\p{Han}", text):
        text = _simplifier()(text)
    text = _OPTIONAL.sub("", text.casefold()).translate(_VARIANTS)
    return str(_NEEDLESS_SPACE.sub("", " ".join(_NOT_A_WORD.sub(" ", text).split())))


def _standard(text: str, language: str | None) -> str:
    words = comparable(text, language)
    if base_code(language or "") != "en":
        return words
    return " ".join(_english()(words).split()) or words  # It drops fillers, which may be all.


def _edits(alignment: jiwer.WordOutput | jiwer.CharacterOutput) -> int:
    return alignment.substitutions + alignment.deletions + alignment.insertions


@cache
def _in_words(digits: str, code: str) -> str:
    """For a language without text rules. A wrong inflection here costs only a letter or two."""
    from num2words import CONVERTER_CLASSES, num2words

    # Its Amharic fails on most numbers.
    known = closest_language(code, CONVERTER_CLASSES.keys() - {"am"})
    return str(num2words(int(digits), lang=known)) if known else digits


@cache
def _english() -> Callable[[str], str]:
    from breame.data.spelling_constants import BRITISH_ENGLISH_SPELLINGS
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer(BRITISH_ENGLISH_SPELLINGS)


@cache
def _simplifier() -> Callable[[str], str]:
    from opencc import OpenCC

    convert: Callable[[str], str] = OpenCC("t2s").convert
    return convert
