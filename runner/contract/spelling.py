"""Help with a mistyped name."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the closest known name, or else a short list of them."""
    names = sorted(known)
    if close := get_close_matches(word, names, n=1):
        return f' Did you mean "{close[0]}"?'
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= _MOST_LISTED else ""
