"""The indexes that well-known corpora are released with: Common Voice, FLEURS, MLS and CSS10."""

import re
from collections.abc import Iterator

from voxrecipe.ops.corpus import paths, speakers
from voxrecipe.ops.corpus.layouts.columns import canonical
from voxrecipe.ops.corpus.layouts.tables import layout_of, read_table
from voxrecipe.ops.corpus.scan import Row, Scan

_SPLITS = ("train.tsv", "dev.tsv", "test.tsv")
_FLEURS_ROW = re.compile(r"\d+\t[^\t]+\.wav(\t[^\t]*){3}\t\d+\t\w*")
_MLS_ID = re.compile(r"(\d+)_(\d+)_\d+")
_CSS10_ROW = re.compile(r"[^|]+\.wav\|[^|]*\|[^|]*\|[\d.]+")


def is_speechbrain(scan: Scan, path: str) -> bool:
    return layout_of(path, _first_names(scan, path)) == "speechbrain"


def is_common_voice(scan: Scan, path: str) -> bool:
    return layout_of(path, _first_names(scan, path)) == "commonvoice"


def _first_names(scan: Scan, path: str) -> list[str]:
    return [canonical(cell.strip('"')) for cell in re.split("[\t,;|]", scan.first_line(path))]


def choose_validated(scan: Scan, indexes: list[str]) -> list[str]:
    """`validated.tsv` holds the three splits and more. The other lists are unchecked or wrong."""
    chosen: list[str] = []
    for folder in dict.fromkeys(map(paths.folder_of, indexes)):
        here = [index for index in indexes if paths.folder_of(index) == folder]
        validated = [index for index in here if index == f"{folder}validated.tsv"]
        chosen += validated or [index for index in here if paths.name_of(index) in _SPLITS] or here
    if len(chosen) < len(indexes):
        scan.note("notes", "to read another of Common Voice's lists, give its path")
    return chosen


def read_common_voice(scan: Scan, index: str) -> list[Row]:
    base, rows = paths.folder_of(index), read_table(scan, index)[1]
    if scan.files and index == f"{base}validated.tsv":
        by_name = {paths.name_of(row.path): row.path for row in rows}
        for held_out in filter(scan.exists, (base + name for name in _SPLITS[1:])):
            cells = (cell for line in scan.lines(held_out) for cell in line.split("\t"))
            scan.held_out_by |= {by_name[cell]: held_out for cell in cells if cell in by_name}
    return rows


def is_fleurs(scan: Scan, path: str) -> bool:
    return bool(_FLEURS_ROW.fullmatch(scan.first_line(path)))


def read_fleurs(scan: Scan, index: str) -> list[Row]:
    """FLEURS names no speakers. Its first column is the sentence, which several people read."""
    base, split = paths.folder_of(index), paths.name_of(index).removesuffix(".tsv")
    scan.note("text", f"column 4 of {split}.tsv")
    scan.note("columns", "sentence id, characters, samples, gender")
    # Google keeps the audio under the list's folder. Lhotse keeps it in a tree of its own.
    anywhere = {paths.name_of(path): path for path in scan.audio if f"/{split}/" in f"/{path}"}
    rows = []
    for origin, (_, name, raw, text, *_) in _records(scan, index, "\t", 7):
        nearby = scan.find(f"{split}/{name}", base)
        path = nearby[0] if nearby else anywhere.get(name)
        if path := path or scan.locate(f"audio/{split}/{name}", base, origin):
            rows.append(Row(path, origin, None, text, raw if raw != text else None))
    return rows


def is_mls(scan: Scan, path: str) -> bool:
    name, tab, _ = scan.first_line(path).partition("\t")
    return bool(tab and _MLS_ID.fullmatch(name))


def read_mls(scan: Scan, index: str) -> list[Row]:
    base, rows = paths.folder_of(index), []
    scan.note("text", "transcripts.txt")
    for origin, (name, text) in _records(scan, index, "\t", 2):
        match = _MLS_ID.fullmatch(name)
        place = f"audio/{match[1]}/{match[2]}/{name}" if match else name
        if path := scan.locate(place, base, origin):
            rows.append(Row(path, origin, text=text))
    speakers.by_convention(scan, rows)
    return rows


def is_css10(scan: Scan, path: str) -> bool:
    return bool(_CSS10_ROW.fullmatch(scan.first_line(path).strip()))


def read_css10(scan: Scan, index: str) -> list[Row]:
    """Each language has one reader, so the language's folder names the speaker."""
    base, rows = paths.folder_of(index), []
    speaker = paths.name_of(base[:-1]) or None
    scan.note("text", "column 3 of transcript.txt")
    scan.note("columns", "duration")
    if speaker:
        scan.note("speakers", "the folder of each transcript.txt")
    for origin, (name, raw, text, _) in _records(scan, index, "|", 4):
        if path := scan.locate(name, base, origin):
            rows.append(Row(path, origin, speaker, text, raw if raw != text else None))
    return rows


def _records(scan: Scan, index: str, delimiter: str, width: int) -> Iterator[tuple[str, list[str]]]:
    """These lists have no quoting."""
    for number, line in enumerate(scan.lines(index), 1):
        origin, cells = f"{index}:{number}", [cell.strip() for cell in line.split(delimiter)]
        if len(cells) == width and cells[0]:
            yield origin, cells
        elif any(cells):
            scan.report("bad-row", None, origin, f"expected {width} columns, found {len(cells)}")
