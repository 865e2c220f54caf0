"""Phrases that many messages share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

from voxrecipe.runner.contract.paths import without_secrets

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


def show_value(value: object) -> str:
    if value is None:
        return "unset"
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return without_secrets(text)  # An earlier release may have recorded one.


def change(name: str, old: object, new: object) -> str:
    return f"{name} {show_value(old)} -> {show_value(new)}"


def changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for name in dict.fromkeys([*new, *old]):
        if old.get(name) != new.get(name):
            yield change(name, old.get(name), new.get(name))
