"""The part of a file that a row's times mean."""

import math
import re
from collections.abc import Mapping, Sequence

from voxrecipe.ops.corpus.layouts.columns import canonical
from voxrecipe.ops.corpus.parts import FilePart
from voxrecipe.ops.corpus.scan import Scan

ROLES = frozenset({"start", "end", "start_ms", "end_ms", "start_sample", "end_sample"})

_ENDS = ("start", "end")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,\s]\d{3})+")
_FEWEST_SAMPLES = 400
_MOST = 1e12


def has_stop(scan: Scan, names: Sequence[str], roles: Mapping[str, int]) -> bool:
    """SpeechBrain's `start` and `stop` count samples. Other people's count seconds."""
    at = roles.get("end", len(names))
    return at < len(names) and canonical(names[at]) == "stop" and "end" not in scan.columns


def part_of(values: Mapping[str, object], *, has_stop: bool = False) -> FilePart | None:
    """None for the whole file. Raises ValueError, with a message, for times that make no sense."""

    def span(unit: str, *, is_count: bool) -> tuple[float, float | None] | None:
        start, end = (number(values.get(role + unit), role + unit, is_count) for role in _ENDS)
        if values.get(f"start{unit}") == "" and end is not None:
            raise ValueError("has an end, but no start")
        return None if start is None and end is None else (start or 0.0, end)

    if found := span("_sample", is_count=True):
        return between(*found, in_samples=True)
    if found := span("_ms", is_count=True):
        return between(found[0] / 1000, None if found[1] is None else found[1] / 1000)
    if not (found := span("", is_count=False)):
        return None
    (start, end), duration = found, number(values.get("duration"), "duration")
    if end is None:
        return between(start, start + duration if duration else None)
    if has_stop and start == end:
        return None  # SpeechBrain's way to say the whole file.
    if has_stop and start.is_integer() and end.is_integer():
        # Its duration is the part's or the whole file's.
        fits_seconds = duration and (end <= duration + 1 or abs(end - start - duration) <= 1)
        if not fits_seconds and (duration or end - start >= _FEWEST_SAMPLES):
            return between(*(span("", is_count=True) or found), in_samples=True)
    return between(start, end)


def between(
    start: float, end: float | None, *, in_samples: bool = False, channel: int | None = None
) -> FilePart:
    """An `end` of -1 is the end of the file, as in Kaldi."""
    end = None if end == -1 else end
    if start < 0 or (end is not None and end <= start):
        raise ValueError(f"runs from {start:g} to {end or 0:g}, which is no part of a file")
    return FilePart(abs(start), end, in_samples, channel)


def number(value: object, role: str, is_count: bool = False) -> float | None:
    """Also takes `1,5` and `01:02.5`, and in a count the marks between thousands."""
    if is_count and isinstance(value, str) and _GROUPED.fullmatch(value):
        value = re.sub(r"\D", "", value)
    if value is None or value == "":
        return None
    try:
        total = 0.0
        for field in str(value).replace(",", ".").split(":"):
            total = total * 60 + float(field)
    except ValueError:
        total = math.nan
    if not abs(total) < _MOST:
        raise ValueError(
            f'its {role}, "{str(value)[:30]}", is not a time. '
            f"If that column holds something else, set columns: {{{role}: null}}"
        )
    return total
