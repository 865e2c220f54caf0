"""Numbers as a person reads them."""

import re
from collections.abc import Sequence

from voxrecipe.runner.contract.sections import Cell


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(byte_count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:.3g} TB"


def cell(value: Cell) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) and abs(value) >= 100_000 else str(value)


def differ(values: Sequence[object]) -> bool:
    return any(value != values[0] for value in values[1:])


def short_digest(value: object) -> str:
    return re.sub(r"^\w+:|(?<=[0-9a-f]{12})[0-9a-f]{20,}$", "", str(value or "unset"))
