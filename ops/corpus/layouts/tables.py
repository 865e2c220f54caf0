"""Delimited text: LJSpeech's `metadata.csv` and an audiofolder's, however they were saved."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import columns
from voxrecipe.ops.corpus.layouts.cells import DELIMITERS, records, rejoin_prose, split_line
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UserError

_Record = tuple[int, list[str]]


class _Columns(NamedTuple):
    width: int
    audio: int = 0
    text: int | None = 1
    normalised: int | None = 2
    speaker: int | None = None


def read_table(scan: Scan, index: str) -> tuple[list[Row], bool]:
    """The rows, and whether the table is an audiofolder's."""
    base = paths.folder_of(index)
    lines = scan.lines(index)
    first, delimiter, header = _first_row(scan, index, lines)
    table = list(records(lines, delimiter, partial(scan.find, base=base)))
    example = None if header else split_line(lines[first - 1], delimiter)[0]

    body = []
    for number, cells in table:
        if header and _header(cells) == header:
            continue
        if (number < first or cells[0].startswith("#")) and not _is_clip(
            scan, base, cells, example
        ):
            scan.report("skipped-row", None, f"{index}:{number}", "taken for a title or a header")
        else:
            body.append((number, cells))

    layout = _named_columns(scan, f"{index}:{first}", header) if header else None
    if layout is None:
        body = [(number, rejoin_prose(cells, delimiter)) for number, cells in body]
        layout = _unnamed_columns(index, body, delimiter, len(header))
    rows = (_row(scan, index, record, layout, delimiter) for record in body)
    return [row for row in rows if row], "file_name" in header


def _first_row(scan: Scan, index: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line of the header or else of the first clip, the delimiter there, and the header."""
    base = paths.folder_of(index)
    lone = None
    for number, line in enumerate(lines, 1):
        for delimiter in [mark for mark in DELIMITERS if mark in line]:
            cells = split_line(line, delimiter)
            if scan.find(cells[0], base):
                return number, delimiter, []
            if header := _header(cells):
                return number, delimiter, header
        if lone is None and (_header([line]) or scan.find(line.strip(), base)):
            lone = number, "|", _header([line])
    if lone:
        return lone
    number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (1, ""))
    raise UserError(
        f"{index}:{number}: no row starts with the name of an audio file "
        f'(this one is "{line[:60]}"). '
        'Expected "id|text" with the audio at wavs/<id>.wav, or a header with "file_name". '
        'If this file does not list the clips, set "layout" to speakers or plain.'
    )


def _header(cells: list[str]) -> list[str]:
    """The canonical names if `cells` are a header, or else nothing."""
    if len(cells[0]) > 40:
        return []
    names = [columns.canonical(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    is_header = (
        columns.pick(names[:1], columns.AUDIO + columns.ID) is not None
        or "file_name" in names
        or all(
            columns.pick(names, kind) is not None
            for kind in (columns.AUDIO + columns.ID, columns.TEXT)
        )
    )
    return names if is_header else []


def _is_clip(scan: Scan, base: str, cells: list[str], example: str | None) -> bool:
    """Tell a clip whose audio is missing from a title: its id is shaped like a good one."""

    def shape(name: str) -> tuple[bool, bool, bool]:
        return any(map(str.isdigit, name)), " " in name, name.startswith("#")

    name = cells[0].strip()
    if paths.is_audio(name) or scan.find(name, base):
        return True
    return example is not None and len(cells) > 1 and shape(name) == shape(example)


def _named_columns(scan: Scan, origin: str, header: list[str]) -> _Columns | None:
    """None if the header says no more than that the ids come first."""
    audio = columns.pick(header, columns.AUDIO + columns.ID) or 0
    text, normalised, speaker = (
        columns.pick(header, kind) for kind in (columns.TEXT, columns.NORMALISED, columns.SPEAKER)
    )
    if text is None and normalised is None:
        others = [name for at, name in enumerate(header) if at not in (audio, speaker)]
        if others and speaker is None and "file_name" not in header:
            return None
        if others:
            message = f'no column is read as the transcript. If one of {others} is, name it "text"'
            scan.report("unused-transcript", None, origin, message)
    return _Columns(len(header), audio, text, normalised, speaker)


def _unnamed_columns(index: str, body: list[_Record], delimiter: str, width: int) -> _Columns:
    """`id|text` or `id|text|normalised text`, unless the cells say that it is something else."""
    widths = Counter(len(cells) for _, cells in body if len(cells) > 1)
    if not widths:
        return _Columns(1, text=None, normalised=None)
    usual = width or min(widths, key=lambda count: (-widths[count], count))
    number, cells = next((record for record in body if len(record[1]) == usual), body[0])
    name_them = "Add a first line that names the columns, such as " + delimiter.join(
        ("id", "speaker", "text")
    )
    if usual > 3 and delimiter not in ",;":
        raise UserError(f"{index}:{number}: {usual} columns, expected 2 or 3. {name_them}.")
    if usual > 2 and not _third_is_normalised(body):
        if delimiter in ",;":
            name_them = f'Put quotes around text that holds "{delimiter}". Or: {name_them}'
        raise UserError(
            f'{index}:{number}: cannot tell which column is the transcript: "{cells[-1][:40]}" '
            f'is no normalised form of "{cells[min(1, len(cells) - 1)][:40]}". {name_them}.'
        )
    # With `|`, a file may give the normalised text only where it differs.
    return _Columns(usual if delimiter in ",;" else 3)


def _third_is_normalised(body: list[_Record]) -> bool:
    """False if one of the two columns after the id is a label, such as a speaker or a duration."""
    pairs = [(cells[1].strip(), cells[2].strip()) for _, cells in body if len(cells) > 2]
    pairs = [pair for pair in pairs if all(pair)]
    lopsided = sum(
        max(len(text), len(other)) > 2 * min(len(text), len(other)) for text, other in pairs
    )
    return lopsided * 2 <= len(pairs) and all(len(cells) <= 3 for _, cells in body[:1])


def _row(scan: Scan, index: str, record: _Record, layout: _Columns, delimiter: str) -> Row | None:
    number, cells = record
    origin = f"{index}:{number}"
    if len(cells) > layout.width:
        cells = rejoin_prose(cells, delimiter)

    def cell(column: int | None) -> str | None:
        if column is None:
            return None
        return cells[column].strip() if column < len(cells) else ""

    name = cell(layout.audio) or ""
    base = paths.folder_of(index)
    if not name or (len(cells) == 1 < layout.width and not scan.find(name, base)):
        message = f'"{delimiter.join(cells)[:40]}" is not an audio file followed by its transcript'
        scan.report("bad-row", None, origin, message)
        return None
    if (path := scan.locate(name, base, origin)) is None:
        return None
    if len(cells) > layout.width:
        message = (
            f"{len(cells)} columns, expected {layout.width}. "
            f"Put quotes around text that holds {delimiter!r}"
        )
        scan.report("bad-row", paths.short_id(path), origin, message)
        return None
    text, normalised = cell(layout.text), cell(layout.normalised)
    if normalised or (text is None and normalised is not None):
        return Row(path, origin, cell(layout.speaker), normalised, text or None)
    return Row(path, origin, cell(layout.speaker), text)
