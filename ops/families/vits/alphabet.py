"""Fitting a text to the symbols that a voice knows."""

from collections.abc import Callable, Iterable, Set

import regex

from voxrecipe.runner.api import UserError

_MOST_SYMBOLS = 2000
"""The text encoder's attention grows with the square of the length."""
APOSTROPHES = "'’‘ʻʼ"
_WORD = regex.compile(rf"\p{{L}}(?:[{APOSTROPHES}]?[\p{{L}}\p{{M}}])*")


def keep_known(
    text: str, sentences: list[str], alphabet: Set[str], warn: Callable[[str], None]
) -> list[str]:
    """The symbols of `text`'s sentences that are in the alphabet. A warning names the others."""
    if (longest := max(map(len, sentences), default=0)) > _MOST_SYMBOLS:
        raise UserError(f"{longest} characters are too many. Speak {_MOST_SYMBOLS} at a time.")
    known = ["".join(symbol for symbol in each if symbol in alphabet) for each in sentences]
    if not "".join(known).strip():
        raise UserError(
            f"nothing in {text!r} is in the voice's alphabet: {''.join(sorted(alphabet))}"
        )
    if unknown := sorted(set("".join(sentences)) - alphabet):
        warn(f"{text!r}: left out, as not in the alphabet: {', '.join(map(named, unknown))}")
    return known


def named(symbol: str) -> str:
    """With its code point, since the usual culprits look alike."""
    return f"{symbol!r} ({' '.join(f'U+{ord(each):04X}' for each in symbol)})"


def words_in(texts: Iterable[str]) -> list[str]:
    """Each once, in lower case, and with a plain apostrophe."""
    found = {word for text in texts for word in _WORD.findall(text.lower())}
    return sorted({regex.sub(f"[{APOSTROPHES}]", "'", word) for word in found})
