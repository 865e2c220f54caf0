"""What a script or a subtitle holds that nobody says: speakers' labels, sounds and footnotes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\0\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
_REMARK = re.compile(r"\s*(?:\[[^\]\[]{0,300}\]|【[^【】]{0,300}】|[♪♫][^♪♫]{0,300}[♪♫])|[♪♫]")
_FOOTNOTE = re.compile(r"(?<=[^\W\d_]{3}|.{2}[.,;:!?”\"])[⁰¹²³⁴-⁹†‡]+")
_BROKEN_WORD = re.compile(r"\b([^\W\d_]{1,40})[-‐] ([^\W\d_]{1,40})")
_AFTER_SUSPENDED_HYPHEN = frozenset({"and", "or", "to", "nor", "und", "oder", "bis", "en", "of"})

_NAME = r"[^\W\d_][\w.'’-]{0,24}(?: [\w.'’#-]{1,24}){0,2}"
_LABEL = re.compile(
    rf"\[(?P<marked>{_NAME})\] ?[:：]|\[(?P<numbered>(?i:speaker|spk)[ _]?\d+)\]"
    rf"|(?P<plain>{_NAME})(?: ?[(\[][^()\[\]]{{1,30}}[)\]])? ?(?::(?!\S)|：)"
)
_BEFORE_A_LABEL = (
    r"(?<=[.!?…\])”\"—♪])(?<!\b(?i:dr|mr|ms)\.)(?<!\b(?i:mrs)\.) |(?<=[。！？])"
    r"|(?<![A-Z.]) (?=[A-Z]{2}[A-Z_\d ]{0,20}: |\[(?i:speaker))"
)
_NUMBERED = re.compile(r"(?:speaker|spk|s|voice|person|unknown)[ _#-]?(?:\d+|[a-z])", re.IGNORECASE)
_ROLES = frozenset({"host", "guest", "narrator", "interviewer", "moderator", "announcer"})
_HEADING = re.compile(
    r"(?:chapter|part|book|section|step|lesson|episode|rule|tip|note|warning|remember|example"
    r"|first|second|third|finally|question|answer|number)\b",
    re.IGNORECASE,
)

Labelled = tuple[str | None, str]
"""A speaker's label, if one stands here, and the text that follows."""


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def without_remarks(text: str) -> str:
    """Takes out `[laughs]`, `[12]`, `♪ lyrics ♪` and the marks of footnotes."""
    spaced = _REMARK.sub(lambda found: " " * text[found.end() : found.end() + 1].isalnum(), text)
    return tidy(_FOOTNOTE.sub("", spaced))


def is_numbered(label: str) -> bool:
    """Such a label means another person in each file."""
    return bool(_NUMBERED.fullmatch(label))


def split_labels(passages: Sequence[str]) -> list[Labelled]:
    """For passages of one file. A label that may as well be speech counts only among others."""
    matches = [_LABEL.match(passage) for passage in passages]
    names = [match and _name(match) for match in matches]
    uses = Counter(filter(None, names))
    is_dialogue = uses.total() > 1 and bool(names[0])

    def is_label(name: str, match: re.Match[str]) -> bool:
        is_plain = match["plain"] and not (name.isupper() or is_numbered(name))
        # In a long text, a few sentences may well begin with the same word and a colon.
        recurs = uses[name] > max(len(passages) / 50, 1)
        return not is_plain or name.lower() in _ROLES or is_dialogue or recurs

    return [
        (name, passage[match.end() :].lstrip())
        if match and name and is_label(name, match)
        else (None, passage)
        for passage, match, name in zip(passages, matches, names, strict=True)
    ]


def turns_of(script: str) -> Iterator[Labelled]:
    """A script's spoken text, split where a label stands."""
    text = _with_whole_words(tidy(script))
    # The script's lines have been joined, so a turn may follow the last word of another directly.
    names = {re.escape(name) for name, _ in _passages(text, _BEFORE_A_LABEL) if name}
    places = "|".join([_BEFORE_A_LABEL, *(f"(?<![A-Z]) (?={name}:)" for name in names)])
    label: str | None = None
    held: list[str] = []
    for found, passage in _passages(text, places):
        if found:
            yield label, without_remarks("".join(held))
            label, held = found, []
        held.append(passage)
    yield label, without_remarks("".join(held))


def _passages(text: str, places: str) -> list[Labelled]:
    starts = sorted({0, *(place.end() for place in re.finditer(places, text))})
    return split_labels([text[start:end] for start, end in pairwise([*starts, len(text)])])


def _name(match: re.Match[str]) -> str | None:
    name = match["marked"] or match["numbered"] or match["plain"]
    is_capitalised = not any(word[0].islower() for word in name.split())
    is_name = (is_capitalised and not _HEADING.match(name)) or is_numbered(name)
    return name if is_name or not match["plain"] else None


def _with_whole_words(text: str) -> str:
    """Mends words that were broken at the end of a printed line."""
    words = Counter(re.findall(r"[\w-]+", text.lower()))

    def mend(found: re.Match[str]) -> str:
        first, rest = found[1], found[2]
        if rest in _AFTER_SUSPENDED_HYPHEN or not rest.islower():
            return found[0]
        are_words = words[first.lower()] and words[rest] > 1 and not words[(first + rest).lower()]
        return f"{first}-{rest}" if are_words or words[f"{first}-{rest}".lower()] else first + rest

    return _BROKEN_WORD.sub(mend, text)
