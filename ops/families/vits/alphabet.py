"""Fitting a text to the symbols that a voice knows."""

from collections.abc import Callable, Set

from voxrecipe.runner.api import UserError

_MOST_SYMBOLS = 2000
"""The text encoder's attention grows with the square of the length."""


def keep_known(text: str, symbols: str, alphabet: Set[str], warn: Callable[[str], None]) -> str:
    """The `symbols` of `text` that are in the alphabet. A warning names the others."""
    if len(symbols) > _MOST_SYMBOLS:
        raise UserError(f"{len(symbols)} characters are too many. Speak {_MOST_SYMBOLS} at a time.")
    known = "".join(symbol for symbol in symbols if symbol in alphabet)
    if not known.strip():
        raise UserError(
            f"nothing in {text!r} is in the voice's alphabet: {''.join(sorted(alphabet))}"
        )
    if unknown := sorted(set(symbols) - alphabet):
        warn(f"{text!r}: left out, as not in the alphabet: {', '.join(map(named, unknown))}")
    return known


def named(symbol: str) -> str:
    """With its code point, since the usual culprits look alike."""
    return f"{symbol!r} ({' '.join(f'U+{ord(each):04X}' for each in symbol)})"
