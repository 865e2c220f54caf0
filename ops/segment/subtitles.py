"""Subtitles, whose times are only roughly right, as pieces that begin and end at pauses."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pysubs2
from msgspec.structs import replace

from voxrecipe.ops.corpus.text import has_words
from voxrecipe.ops.segment.pauses import Pauses
from voxrecipe.ops.segment.pieces import Analysis, Piece, Unread
from voxrecipe.runner.api import ItemError

_REACH = 0.6
"""How many seconds the border between two subtitles may move."""
_NOT_SPOKEN = re.compile(r"\[[^\]\[]*\]|♪[^♪]*♪|^\([^()]*\)$|^(?:-|>>) *")


def read_cues(file: str, encoding: str) -> list[Piece]:
    """The message of its `ItemError` follows the file's name."""
    try:
        content = Path(file).read_text(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise ItemError(f"cannot be read ({error.strerror})") from error
    except UnicodeError as error:
        raise ItemError(f"is not {encoding} text. Set encoding, or save it as UTF-8") from error
    events = sorted(pysubs2.SSAFile.from_string(content, Path(file).suffix[1:].lower()))
    cues, shown = [], ""
    for event in events:
        lines = [
            line.strip() for line in html.unescape(event.plaintext).splitlines() if line.strip()
        ]
        # Rolling captions keep the line before on the screen.
        is_rolling = lines[:1] == [shown] and (len(lines) > 1 or event.duration < 100)
        spoken = " ".join(_NOT_SPOKEN.sub("", line) for line in lines[is_rolling:])
        shown = lines[-1] if lines else shown
        if has_words(text := " ".join(unicodedata.normalize("NFC", spoken).split())):
            cues.append(Piece(event.start / 1000, event.end / 1000, text))
    if not cues:
        raise ItemError("holds no subtitle with a time and words")
    return cues


def fit_cues(cues: Sequence[Piece], pauses: Pauses) -> Analysis:
    pieces: list[Piece] = []
    unread, done = [], 0

    def pass_over(until: int) -> None:
        pieces.extend(replace(each, is_unscripted=True) for each in pauses.speech(done, until))

    for text, at, first, last in _between_pauses(cues, pauses):
        if (first := max(first, done)) >= last:
            unread.append(Unread(min(at, pauses.seconds), text))
            continue
        pass_over(first)
        pieces.append(Piece(float(pauses.ends[first]), float(pauses.starts[last]), text))
        done = last
    pass_over(len(pauses.starts) - 1)
    return Analysis(pauses.seconds, pieces, unread)


def _between_pauses(cues: Sequence[Piece], pauses: Pauses) -> Iterator[tuple[str, float, int, int]]:
    """Each text with its time, and the indices of the pauses around it.

    Subtitles with no pause between them are joined.
    """

    def around(time: float) -> int:
        return pauses.nearest(time, time)[0]

    held, first = cues[0], around(cues[0].start)
    for before, after in pairwise(cues):
        if after.start - before.end > 2 * _REACH:
            last, following = around(before.end), around(after.start)
        else:
            shared, distance = pauses.nearest(*sorted((before.end, after.start)))
            if distance > _REACH or shared <= first:
                held = replace(held, text=f"{held.text} {after.text}")
                continue
            last = following = shared
        yield held.text, held.start, first, last
        held, first = after, following
    yield held.text, held.start, first, around(cues[-1].end)
