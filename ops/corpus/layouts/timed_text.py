"""Transcripts with times on each line: TIMIT's `.TXT`, HTK's `.lab`, and Audacity's labels."""

import re
from itertools import pairwise

from voxrecipe.runner.api import UserError

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_LINE = re.compile(rf"({_NUMBER})(\s+)({_NUMBER})\s+(\S.*)")
_SCORE = re.compile(r"\s+-?\d+\.\d+(?:\s.*)?$")
_SILENCES = frozenset({"sil", "sp", "pau", "h#", "<s>", "</s>", "!enter", "!exit", "<sil>"})
_FULL_CONTEXT = re.compile(r"\^.*-.*\+.*=")


def without_times(path: str, content: str) -> str | None:
    """The words alone, or None where the file has no times, as in "1914 1918 were the years"."""
    if not content.lstrip()[:1].isdigit():
        return None
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    matches = [match for line in lines if (match := _LINE.fullmatch(line))]
    if len(matches) < len(lines):
        return None
    spans = [(float(match[1]), float(match[3])) for match in matches]
    in_order = all(start <= end for start, end in spans) and all(
        one[0] <= two[0] for one, two in pairwise(spans)
    )
    first = matches[0]
    in_seconds = "." in first[3] and (not spans[0][0] or first[2] == "\t" or len(lines) > 1)
    # Samples, or HTK's tenths of a microsecond.
    in_ticks = spans[-1][1] >= (10_000 if spans[0][0] else 1_000)
    if not in_order or not (in_seconds or in_ticks):
        return None
    labels = [_SCORE.sub("", match[4]) if len(lines) > 1 else match[4] for match in matches]
    if any(_FULL_CONTEXT.search(label[:60]) for label in labels):
        raise UserError(f"{path}: holds HTS labels, not words. Put the text in a .txt file")
    return " ".join(label for label in labels if label.lower() not in _SILENCES)
