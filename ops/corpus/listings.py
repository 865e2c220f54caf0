"""Files with one item on each line, whatever characters the items' names hold."""

import re
from collections.abc import Iterable
from pathlib import Path

from voxrecipe.runner.api import printable, replacing

LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
"""All that `str.splitlines` splits at."""


def write_listing(path: Path, items: Iterable[object]) -> None:
    """For people to read: a line break is spelled out, as `\\n`."""
    lines = (LINE_BREAK.sub(lambda m: ascii(m[0])[1:-1], printable(str(item))) for item in items)
    with replacing(path) as partial:
        partial.write_text("".join(f"{line}\n" for line in lines), "utf-8")
