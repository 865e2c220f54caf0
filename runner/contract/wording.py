"""Phrases that many messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_LISTED = 12


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the closest known name, or else a short list of them."""
    names = sorted(known)
    if close := get_close_matches(word, names, n=1):
        return f' Did you mean "{close[0]}"?'
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= _MOST_LISTED else ""


def count(number: int, noun: str) -> str:
    """Such as "1 clip" or "1,200 clips"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(lines: Sequence[object], most: int = 10, see: object = None) -> list[str]:
    """The first `most` lines, and one that counts the rest. `see` says where all are listed."""
    rest = f"and {len(lines) - most:,} more" + (f": see {see}" if see else "")
    return [*map(str, lines[:most]), *[rest] * (len(lines) > most)]
