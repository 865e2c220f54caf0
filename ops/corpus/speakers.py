"""Who speaks, judged from a clip's path."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.findings import Finding
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UsageError, count, first_few

_CONVENTIONS = {
    "VoxCeleb": re.compile(r"/(?P<speaker>id\d{5})/[^/]+/[^/]+$"),
    "TIMIT": re.compile(r"/DR\d/(?P<speaker>[FM][A-Z]{3}\d)/[^/]+$", re.IGNORECASE),
    "LibriSpeech": re.compile(r"/(?P<speaker>\d+)/(\d+)/\1[-_]\2[-_][^/]+$"),
    "VCTK": re.compile(r"/(?P<speaker>[ps]\d+)/\1_\d+[^/]+$"),
    # Several readers share each book under `mix`, and nothing says who reads which clip.
    "M-AILABS": re.compile(r"/(?:(?:fe)?male/(?P<speaker>[^/]+)|mix)/[^/]+/wavs/[^/]+$"),
}
_GROUP = re.compile(
    r"aac|flac|m4a|mp3|ogg|opus|sph|wav\d.*|(fe)?male|by_book"
    r"|.+[-_](train|dev|val|valid|validation|test|eval)([-_].*)?",
    re.IGNORECASE,
)
"""Folders that sort speakers, where they hold only folders."""
_SHARD = re.compile(r".*/shards/(?:.*?/)??([^/]*\d{3})/(?:\1/)?")
"""The folder that `fetch` gives a shard, and any of that name inside it."""
_PART = re.compile(f"[-_. ]{paths.PART}$", re.IGNORECASE)
_PERSON = re.compile(r"(user|speaker|spk|talker|reader|actor|person|voice)[-_ ]?\d+", re.IGNORECASE)
_NUMBER = re.compile(r"[\d\W_]+")
_OCCASION = re.compile(
    r"(session|ses|chapter|book|take|day|episode|ep|recording|rec)[\W_]*\d+", re.IGNORECASE
)
_PLACEHOLDER = "{speaker}"
_WILDCARDS = {_PLACEHOLDER: "(?P<speaker>[^/]+?)", "**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
_ADVICE = 'set "speaker_pattern"'


def by_convention(scan: Scan, rows: list[Row]) -> list[Row]:
    """Name the speakers in the trees of well-known corpora, and return the other rows."""
    top = "/" + paths.name_of(scan.prefix[:-1]) + "/"
    known: dict[str, tuple[str | None] | None] = {}
    rest = []
    for row in rows:
        if (folder := paths.folder_of(row.path)) not in known:
            known[folder] = _convention(scan, top + row.path) if folder else None
        if found := known[folder]:
            row.speaker = row.speaker or found[0]
        else:
            rest.append(row)
    return rest


def _convention(scan: Scan, path: str) -> tuple[str | None] | None:
    for corpus, pattern in _CONVENTIONS.items():
        if match := pattern.search(path):
            if match["speaker"]:
                scan.note("speakers", f"the folders, as {corpus} names them")
            return (match["speaker"] or None,)
    return None


def by_folder(scan: Scan, rows: list[Row], files: list[str] | None = None) -> None:
    """The top folder is the speaker, below any levels that hold only splits or the like.

    `files` are those whose folders count, if not the rows' own: their indexes.
    """
    if files is None:
        rows = by_convention(scan, rows)
        files = [row.path for row in rows]
    root = f"/{paths.name_of(scan.prefix[:-1])}/"
    places = {
        folder: (root + folder)[shard.end() :] if (shard := _SHARD.match(root + folder)) else folder
        for folder in set(map(paths.folder_of, files))
    }
    level = 1
    while True:
        # The folders in each top folder, and "" if it holds clips itself.
        inner: dict[str, set[str]] = defaultdict(set)
        for top, _, rest in (place.partition("/") for place in places.values() if place):
            inner[top].add(rest.partition("/")[0])
        has_speaker = any(_may_speak(top, names) for top, names in inner.items())
        if not inner or (has_speaker and not _are_parts_of_one(inner)):
            break
        places = {folder: place.partition("/")[2] for folder, place in places.items()}
        level += 1

    groups = {top for top, names in inner.items() if _holds_people(top, names)}
    names = {}
    for folder, place in places.items():
        top, below, *_ = f"{place}/".split("/")
        # Two apps may each have a user1.
        names[folder] = (f"{top}-{below}" if len(inner) > 1 else below) if top in groups else top
    for row, file in zip(rows, files, strict=True):
        row.speaker = names[paths.folder_of(file)] or None
    if inner:
        levels = f"levels {level} and {level + 1}" if groups else f"level {level}"
        scan.note("speakers", f'the folders at {levels}, unless "speaker_pattern" says otherwise')
        depths = {p.partition("/")[0]: f.count("/") - p.count("/") for f, p in places.items()}
        _doubt(scan, {top: inner[top] for top in inner.keys() - groups}, depths)


def _may_speak(top: str, inner: set[str]) -> bool:
    return paths.may_be_speaker(top) and ("" in inner or not _GROUP.fullmatch(top))


def _are_parts_of_one(tops: Collection[str]) -> bool:
    """`talks_part1` and `talks_part2`, but not `ann_part1` and `bob_part1`."""
    return len(tops) > 1 and len({_PART.sub("/", top) for top in tops}) == 1


def _holds_people(top: str, inner: set[str]) -> bool:
    return not _PERSON.fullmatch(top) and all(map(_PERSON.fullmatch, inner))


def _doubt(scan: Scan, inner: dict[str, set[str]], depths: dict[str, int]) -> None:
    """Name the folders whose own folders could as well be the speakers."""
    for top in sorted(inner):
        names = sorted(n for n in inner[top] if paths.may_be_speaker(n))
        names = [name for name in names if not _OCCASION.fullmatch(name)]
        if len(inner) > 1 and _may_speak(top, inner[top]):
            is_person = _PERSON.fullmatch(top)
            names = [n for n in names if not (is_person or _NUMBER.fullmatch(n) or top in n)]
        if len(names) > 1 and "" not in inner[top]:
            pattern = f"{'*/' * depths[top]}{_PLACEHOLDER}/**"
            message = (
                f"may be one speaker or several. If its folders ({', '.join(first_few(names, 3))}) "
                f'are the speakers, {_ADVICE} to "*/{pattern}", and if not, to "{pattern}"'
            )
            scan.speaker_doubts.append(Finding.of("guess", None, f"{top}/", message))


def refuse_doubts(scan: Scan, rows: list[Row]) -> None:
    """Unless the clips' own files have named other speakers since, or their split is left out."""
    speakers = {row.speaker for row in rows}
    for doubt in scan.speaker_doubts:
        if doubt.origin[:-1] in speakers:
            raise UsageError(f"{scan.prefix[:-1]}: {doubt}.")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """It matches whole names at the end of a path, and may leave out the suffix."""
    if pattern.count(_PLACEHOLDER) != 1:
        raise UsageError(
            f'the pattern "{pattern}" must hold {_PLACEHOLDER} once, with * for any part of a '
            f"name and ** for any folders: {_PLACEHOLDER}/*/*, or *_{_PLACEHOLDER}_*.wav."
        )
    pieces = re.split(f"({'|'.join(map(re.escape, _WILDCARDS))})", _composed(pattern).lstrip("/"))
    body = "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)
    return re.compile(rf"(?:^|/){body}(?:\.\w+)?$", re.IGNORECASE)


def by_pattern(scan: Scan, rows: list[Row], pattern: str) -> None:
    search = compile_pattern(pattern).search
    unmatched = []
    for row in rows:
        match = search(_composed(row.path))
        row.speaker = match["speaker"] if match else None
        if not match:
            unmatched.append(row)
    if rows and len(unmatched) == len(rows):
        raise UsageError(
            f'{scan.prefix[:-1]}: the pattern "{pattern}" fits none of '
            f"{count(len(rows), 'clip')}, such as {rows[0].path}."
        )
    for row in unmatched:
        message = f'has no speaker, as its path does not fit "{pattern}"'
        scan.report("no-speaker", row.id or paths.short_id(row.path), row.origin, message)
    scan.notes["speakers"] = {f"the paths, by the pattern {pattern}": None}


@lru_cache(maxsize=1 << 14)
def tidy_name(speaker: str | None) -> str | None:
    """One name, however its accents are stored and whatever spaces surround it."""
    return " ".join(_composed(speaker or "").split()) or None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
