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


def duration(seconds: float) -> str:
    """Such as "4.2 s", "1 min 33 s" or "12 h"."""
    if seconds < 59.95:
        return f"{seconds:.1f} s" if seconds >= 0.05 else "<0.1 s"
    if round(seconds) < 3600:
        (whole, rest), units = divmod(round(seconds), 60), ("min", "s")
    else:
        (whole, rest), units = divmod(round(seconds / 60), 60), ("h", "min")
    return f"{whole:,} {units[0]}" + f" {rest} {units[1]}" * bool(rest)


def file_size(byte_count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:.3g} TB"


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
