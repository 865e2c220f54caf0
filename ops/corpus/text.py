"""Transcripts as they are spoken: one alphabet, with numbers and symbols spelled out."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated

import msgspec

from voxrecipe.ops.corpus.language import has_signs, load_language
from voxrecipe.runner.api import Params, param

_Table = dict[Annotated[str, msgspec.Meta(min_length=1)], str]
_Rewrite = Callable[[str], str]

# Soft hyphens, zero-width spaces and direction marks. Joiners stay: they are spelling in Persian.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_LETTER = r"[^\W\d_]"

has_words = re.compile(r"[^\W_]").search


class TextEdits(Params, kw_only=True, frozen=True, omit_defaults=True):
    """A user's additions to a language's rules."""

    replace: Annotated[
        _Table, param("Characters or strings to replace first, in the text as it was typed.")
    ] = msgspec.field(default_factory=dict)
    words: Annotated[
        _Table,
        param("Whole words to replace, in any of the language's alphabets: `{km: kilometr}`."),
    ] = msgspec.field(default_factory=dict)
    replace_last: Annotated[
        _Table, param('Characters or strings to replace after all other rules: `{"-": " "}`.')
    ] = msgspec.field(default_factory=dict)


class TextRules(TextEdits, kw_only=True, frozen=True):
    """All that decides how a transcript is normalised. Datasets and checkpoints store it."""

    language: str | None = None


def normalise(text: str, rules: TextRules | None) -> str:
    return normaliser(rules or TextRules())(text)


def normaliser(rules: TextRules) -> _Rewrite:
    """`normalise`, with the rules compiled once for many transcripts."""
    respell, replace_last = _respeller(rules), _replacer(rules.replace_last)
    spell_out = load_language(rules.language).spell_out
    return lambda text: " ".join(_composed(replace_last(spell_out(respell(text)))).split())


def doubt_finder(rules: TextRules) -> Callable[[str], list[str]]:
    """Finds what the rules cannot be sure of. A guess may be spoken, but must not be trained on."""
    respell, replace_last = _respeller(rules), _replacer(rules.replace_last)
    doubts = load_language(rules.language).doubts

    def is_settled(part: str) -> bool:
        return replace_last(part) != part and not has_signs(replace_last(part))

    return lambda text: [part for part in doubts(respell(text)) if not is_settled(part)]


def _respeller(rules: TextRules) -> _Rewrite:
    """All that comes before numbers and symbols."""
    respell = load_language(rules.language).respell
    first = _replacer({_composed(old) or old: new for old, new in rules.replace.items()})
    words = {
        respell(_composed(word)) or word: respell(_composed(spoken))
        for word, spoken in rules.words.items()
    }
    replace_words = _replacer(words, whole_words=True)
    return lambda text: replace_words(respell(first(_composed(text))))


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def _replacer(table: Mapping[str, str], *, whole_words: bool = False) -> _Rewrite:
    """Replace in one pass, the longest key first, so that the table's order does not matter."""
    if not table:
        return str
    keys = sorted(table, key=len, reverse=True)
    pattern = re.compile("|".join(map(_whole_word if whole_words else re.escape, keys)))
    return lambda text: pattern.sub(lambda match: table[match[0]], text)


def _whole_word(word: str) -> str:
    # An apostrophe between letters is part of the word: "g" is not a word of "g'alaba".
    before = (
        f"(?<!{_LETTER})(?<!{_LETTER}')" if word[0].isalpha() else r"(?<!\d)" * word[0].isdigit()
    )
    after = f"(?!'?{_LETTER})" if word[-1].isalpha() else r"(?!\d)" * word[-1].isdigit()
    return before + re.escape(word) + after
