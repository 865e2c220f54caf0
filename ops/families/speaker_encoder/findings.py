"""What the checks that are written in Python share: their measure, and their report."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from voxrecipe.cpp_check import Check
from voxrecipe.runner.api import printable

_MOST_OF_ONE_ID = 8


def finding(status: Literal["pass", "warn", "fail"], id: str, subject: str, message: str) -> Check:
    subject, message = (printable(text).replace("\n", "\\n") for text in (subject, message))
    return Check(id, status, subject, message)


def relative_l2(found: ArrayLike, expected: ArrayLike) -> float:
    """Infinite where the sizes differ, or the result is no number."""
    ours, theirs = (np.asarray(each, np.float64).ravel() for each in (found, expected))
    if ours.size != theirs.size:
        return math.inf
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(ours - theirs)
        error = float(distance / np.linalg.norm(theirs)) if distance else 0.0
    return math.inf if math.isnan(error) else error


def conclude(checks: Sequence[Check], scope: str, strict: bool) -> tuple[bool, list[Check], str]:
    """A report's `ok`, `checks` and `text`, worded as the C++ words them."""
    faults = [check for check in checks if check.status != "pass"]
    ok = not any(strict or check.status == "fail" for check in faults)
    lines, seen = [], Counter[str]()
    for check in faults:
        seen[check.id] += 1
        if seen[check.id] <= _MOST_OF_ONE_ID:
            heading = f"{check.status.upper()} {check.id} {check.subject}".rstrip()
            lines.append(f"{heading}: {check.message}")
    for id, count in sorted(seen.items()):
        if count > _MOST_OF_ONE_ID:
            lines.append(f"and {count - _MOST_OF_ONE_ID} more of {id}")
    text = "\n".join([*lines, f"{'OK' if ok else 'FAILED'}: {scope}", ""])
    return ok, [*checks, finding("pass", "scope", "", scope)], text
