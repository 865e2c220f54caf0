"""A recording as pieces of speech, between which it may be cut. Imports no numpy."""

import re
from typing import Literal, NamedTuple

import msgspec

Seconds = float
Fault = Literal["unscripted-speech", "two-voices", "unknown-voice", "background"]
Ending = Literal["sentence", "clause", "word"]

_SENTENCE_END = re.compile(r"[.!?…。！？؟।]\W*$")
_CLAUSE_END = re.compile(r"[,;:—–、，；،]\W*$|--$")
_ABBREVIATION = re.compile(r"\W*(?:Mrs?|Ms|Dr|St|No|vs|\w|(?:\w\.)+\w)\.")


class Piece(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A word of a script, a subtitle, or with neither, the speech between two pauses."""

    start: Seconds
    end: Seconds
    text: str = ""
    """With the space before it, if there is one."""
    label: str | None = None
    """Who says it: as the text has it at first, and then as the clip's speaker."""
    fault: Fault | None = None
    """Why no clip may hold it."""
    channel: int | None = None


class Unread(NamedTuple):
    """Text that nobody speaks."""

    at: Seconds
    text: str


class Analysis(msgspec.Struct, frozen=True):
    """The pieces of one recording. The duration limits have no part in it."""

    seconds: Seconds
    pieces: list[Piece]
    unread: list[Unread] = []


def ending_of(text: str) -> Ending:
    word = text.rpartition(" ")[2]
    if _CLAUSE_END.search(word[-4:]):
        return "clause"
    is_end = _SENTENCE_END.search(text[-8:]) and not _ABBREVIATION.fullmatch(word[-20:])
    return "sentence" if is_end else "word"


def clock(seconds: Seconds) -> str:
    """`1:02:03.4`, as a player shows it."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{start}:{tenths / 10:04.1f}"
