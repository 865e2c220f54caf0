"""Numbers as a person reads them."""

import re
from collections.abc import Sequence

from voxrecipe.runner.contract.sections import Cell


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
