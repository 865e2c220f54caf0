"""The part of a file that a row's times mean."""

import math
from collections.abc import Mapping, Sequence

from voxrecipe.ops.corpus.layouts.columns import canonical
from voxrecipe.ops.corpus.parts import Part
from voxrecipe.ops.corpus.scan import Scan

ROLES = frozenset({"start", "end", "start_ms", "end_ms", "start_sample", "end_sample"})

_FEWEST_SAMPLES = 400
_MOST = 1e12


def has_stop(scan: Scan, names: Sequence[str], roles: Mapping[str, int]) -> bool:
    """SpeechBrain's `start` and `stop` count samples. Other people's count seconds."""
    at = roles.get("end", len(names))
    return at < len(names) and canonical(names[at]) == "stop" and "end" not in scan.columns


def part_of(values: Mapping[str, object], *, has_stop: bool = False) -> Part | None:
    """None for the whole file. Raises ValueError, with a message, for times that make no sense."""

    def times(*roles: str) -> list[float | None]:
        return [number(values.get(role), role) for role in roles]

    start, end = times("start_sample", "end_sample")
    if start is not None or end is not None:
        return between(start or 0, end, in_samples=True)
    start, end = times("start_ms", "end_ms")
    if start is not None or end is not None:
        return between((start or 0) / 1000, None if end is None else end / 1000)

    start, end = times("start", "end")
    if start is None and end is None:
        return None
    start, [duration] = start or 0.0, times("duration")
    if end is None:
        return between(start, start + duration if duration else None)
    if has_stop and start.is_integer() and end.is_integer():
        if start == end:
            return None
        length = end - start
        if length > duration + 1 if duration else length >= _FEWEST_SAMPLES:
            return between(start, end, in_samples=True)
    return between(start, end)


def between(
    start: float, end: float | None, *, in_samples: bool = False, channel: int | None = None
) -> Part:
    """An `end` of -1 is the end of the file, as in Kaldi."""
    end = None if end == -1 else end
    if start < 0 or (end is not None and end <= start):
        raise ValueError(f"runs from {start:g} to {end or 0:g}, which is no part of a file")
    return Part(abs(start), end, in_samples, channel)


def number(value: object, role: str) -> float | None:
    """Also takes `1,5` and `01:02.5`."""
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
