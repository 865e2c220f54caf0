"""Reading SubRip and WebVTT files down to who says what, and when."""

import html
import io
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
import pysubs2

from voxrecipe.ops.corpus.text import has_words
from voxrecipe.ops.segment.pieces import Seconds
from voxrecipe.ops.segment.spoken import split_labels, tidy, without_remarks
from voxrecipe.runner.api import ItemError

_TIMING = re.compile(r"^[ \t]*\d[\d:.,; \t]*-+ ?>.*", re.MULTILINE)
_WORD_TIME = re.compile(r"<(?:(\d{1,3}):)?(\d\d):(\d\d\.\d+)>")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]{1,100})>")
_BREAK = re.compile(r"<br ?/?>|\\N", re.IGNORECASE)
_MARKUP = re.compile(r"<rt>[^<]*</rt>|</?[a-z][^<>]{0,200}>|\{\\[^{}]{0,200}\}", re.IGNORECASE)
_TURN_MARK = re.compile(r"^(?:[-–—‐]|>>+) *")
_ASIDE = re.compile(r"[(（]([^()（）]{0,300})[)）]")
_LONGEST_SOUND_IN_WORDS = 4


class Cue(NamedTuple):
    start: Seconds
    end: Seconds
    text: str
    label: str | None = None
    is_dialogue: bool = False
    """Two people speak in it."""
    words: Sequence[tuple[Seconds, str]] = ()
    """The text in parts, each with its start, if the file has those times."""


class _Line(NamedTuple):
    cue: int
    text: str
    voice: str | None


def read_cues(file: str, encoding: str) -> list[Cue]:
    """The message of its `ItemError` follows the file's name."""
    try:
        content = Path(file).read_text(encoding).lstrip("\ufeff")
    except OSError as error:
        raise ItemError(f"cannot be read ({error.strerror})") from error
    except UnicodeError as error:
        raise ItemError(f"is not {encoding} text. Set encoding, or save it as UTF-8") from error
    shown = sorted(_parse(content), key=lambda cue: cue[:2])
    lines = list(_new_lines(shown))
    labelled = split_labels([_TURN_MARK.sub("", line.text) for line in lines])
    texts: list[list[str]] = [[] for _ in shown]
    labels: list[list[str | None]] = [[] for _ in shown]
    label = None
    for line, (found, text) in zip(lines, labelled, strict=True):
        label = line.voice or found or label
        texts[line.cue].append(text)
        if has_words(spoken(text)) and (label not in labels[line.cue] or _is_turn(line)):
            labels[line.cue].append(label)
    cues = [
        Cue(cue.start, cue.end, text, who[0], len(who) > 1, _timed_words(cue.start, timed))
        for cue, parts, who in zip(shown, texts, labels, strict=True)
        if has_words(text := spoken(timed := " ".join(parts))) and who
    ]
    if not cues:
        raise ItemError("holds no subtitle with a time and words")
    return cues


def _parse(content: str) -> list[Cue]:
    """Neither library speaks up when it passes over a subtitle, so they are counted."""
    is_webvtt = content.lstrip().startswith("WEBVTT")
    read = _webvtt if is_webvtt else _subrip
    timings = list(_TIMING.finditer(content))
    if len(cues := read(content)) >= len({(each[0], each.end()) for each in timings}):
        return cues
    for timing in timings:
        if not read(f"WEBVTT\n\n{timing[0]}\nword\n"):
            number = content.count("\n", 0, timing.start()) + 1
            raise ItemError(f'has times that cannot be read on line {number}: "{timing[0][:60]}"')
    return cues


def _subrip(content: str) -> list[Cue]:
    events = pysubs2.SSAFile.from_string(content, "srt", keep_html_tags=True)
    return [Cue(event.start / 1000, event.end / 1000, event.text) for event in events]


def _webvtt(content: str) -> list[Cue]:
    # FFmpeg stops at a time with a comma, and wants an empty line before each cue.
    content = re.sub(r"(?<=\n)[ \t]+\n(?=(?:.+\n)?.*-->|NOTE\b)", "\n", content.lstrip())
    content = re.sub(r"(?<!\n\n)(?<=\n)(?=.*-->)", "\n", _without_identifiers(content))
    content = _TIMING.sub(lambda timing: timing[0].strip().replace(",", "."), content)
    with av.open(io.BytesIO(content.encode()), "r", "webvtt") as container:
        return [
            Cue(each.pts / 1000, (each.pts + (each.duration or 0)) / 1000, bytes(each).decode())
            for each in container.demux()
            if each.pts is not None
        ]


def _without_identifiers(content: str) -> str:
    return re.sub(r"(?<=\n\n)(?!.*-->).+\n(?=.*-->)", "", content)


def _new_lines(cues: Sequence[Cue]) -> Iterator[_Line]:
    """Without markup, apart from the times of words."""
    shown = ""
    for index, cue in enumerate(cues):
        lines = []
        for line in _BREAK.sub("\n", cue.text).replace("<v", "\n<v").splitlines():
            voice = _VOICE.search(line)
            if text := tidy(html.unescape(_MARKUP.sub("", line))):
                lines.append(_Line(index, text, voice and tidy(html.unescape(voice[1]))))
        if not lines:
            continue
        # Rolling captions keep the line before on the screen.
        is_rolling = lines[0].text == shown and (len(lines) > 1 or cue.end - cue.start < 0.1)
        shown = tidy(_WORD_TIME.sub("", lines[-1].text))
        yield from lines[is_rolling:]


def _is_turn(line: _Line) -> bool:
    return bool(_TURN_MARK.match(line.text))


def spoken(text: str) -> str:
    def unless_a_sound(aside: re.Match[str]) -> str:
        is_short = len(aside[1].split()) <= _LONGEST_SOUND_IN_WORDS
        return " " if is_short or aside[1].isupper() or aside[0] == text else aside[0]

    text = without_remarks(_WORD_TIME.sub("", text))
    return re.sub(r" (?=[,.](?: |$))", "", tidy(_ASIDE.sub(unless_a_sound, text)))


def _timed_words(start: Seconds, text: str) -> list[tuple[Seconds, str]]:
    if not (times := list(_WORD_TIME.finditer(text))):
        return []
    starts = [start, *(int(t[1] or 0) * 3600 + int(t[2]) * 60 + float(t[3]) for t in times)]
    edges = pairwise([0, *(time.start() for time in times), len(text)])
    return [(at, text[first:last]) for at, (first, last) in zip(starts, edges, strict=True)]
