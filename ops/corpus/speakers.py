"""Who speaks, judged from a clip's path."""

import re
import unicodedata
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
    "WebDataset": re.compile(r"/shards/(?:.*/)?[^/]*\d{3}/(?P<speaker>)"),
}
_GROUP = re.compile(
    r"aac|flac|m4a|mp3|ogg|opus|sph|wav\d.*|(fe)?male|by_book|.+[-_](train|dev|test)([-_].*)?",
    re.IGNORECASE,
)
"""Folders that sort speakers, where they hold only folders."""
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


def by_folder(scan: Scan, rows: list[Row]) -> None:
    """The top folder is the speaker, below any levels that hold only splits or the like."""
    rows = by_convention(scan, rows)
    places, level = [row.path for row in rows], 1
    while True:
        split = [place.partition("/") for place in places]
        tops = {top for top, slash, _ in split if slash}
        with_clips = {top for top, slash, rest in split if slash and "/" not in rest}
        groups = {top for top in tops - with_clips if _GROUP.fullmatch(top)}
        speakers = set(filter(paths.may_be_speaker, tops - groups))
        if speakers or not tops:
            break
        places, level = [rest if slash else top for top, slash, rest in split], level + 1
    for row, (top, slash, _) in zip(rows, split, strict=True):
        row.speaker = top if slash else None
    if not tops:
        return

    scan.note("speakers", f'the folders at level {level}, unless "speaker_pattern" says otherwise')
    for top in sorted(tops - with_clips - (speakers if len(tops) > 1 else set())):
        inner = {rest.partition("/")[0] for each, _, rest in split if each == top}
        if len(names := sorted(filter(paths.may_be_speaker, inner))) > 1:
            message = (
                f"taken for one speaker. If its folders ({', '.join(first_few(names, 3))}) are "
                f'the speakers, {_ADVICE} to "{"*/" * level}{_PLACEHOLDER}/**"'
            )
            scan.speaker_doubts.append(Finding.of("guess", None, f"{top}/", message))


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
