"""Delimited text: LJSpeech's `metadata.csv` and an audiofolder's, however they were saved."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import columns
from voxrecipe.ops.corpus.layouts.cells import (
    DELIMITERS,
    IN_PROSE,
    NumberedRow,
    rejoin_prose,
    split_line,
    split_rows,
)
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UserError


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
    example = None if header else split_line(lines[first - 1], delimiter)[0]

    body = []
    for number, cells in split_rows(lines, delimiter, partial(scan.find, base=base)):
        if header and _is_header_again(cells, header):
            continue
        may_be_title = number < first or cells[0].startswith("#")
        if may_be_title and not _is_clip(scan, base, cells, example):
            scan.report("skipped-row", None, f"{index}:{number}", "taken for a title or a header")
        else:
            body.append((number, cells))

    layout = _named_columns(scan, f"{index}:{first}", header) if header else None
    if layout is None and delimiter not in lines[first - 1]:
        layout = _Columns(1, text=None, normalised=None)
    elif layout is None:
        body = [(number, rejoin_prose(cells, delimiter)) for number, cells in body]
        layout = _unnamed_columns(scan, index, body, delimiter)
    rows = (_row(scan, index, row, layout, delimiter) for row in body)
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
            if len(header := _header(cells)) > 1:
                return number, delimiter, header
        if lone is None and (_header([line]) or scan.find(line.strip(), base)):
            lone = number, "|", _header([line])
    if lone:
        return lone
    number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (0, ""))
    fault = f'{index}:{number}: no row starts with the name of an audio file (here: "{line[:60]}")'
    raise UserError(
        f"{fault if line else f'{index}: empty'}. "
        'Expected "id|text" with the audio at wavs/<id>.wav, or a header with "file_name". '
        'If this file does not list the clips, set "layout" to speakers or plain.'
    )


def _header(cells: list[str]) -> list[str]:
    """The canonical names if `cells` are a header, or else nothing."""
    names = [columns.canonical(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    audio = columns.pick(names, columns.AUDIO + columns.ID)
    has_text = columns.pick(names, columns.TEXT + columns.NORMALISED) is not None
    return names if audio == 0 or "file_name" in names or (audio and has_text) else []


def _is_header_again(cells: list[str], header: list[str]) -> bool:
    """Concatenated files repeat the header."""
    return all(columns.canonical(cell) == name for cell, name in zip(cells, header, strict=False))


def _is_clip(scan: Scan, base: str, cells: list[str], example: str | None) -> bool:
    """Tell a clip whose audio is missing from a title: its id is shaped like a good one."""
    name = cells[0].strip()
    if paths.is_audio(name) or scan.find(name, base):
        return True
    if example is None or len(cells) < 2 or name.startswith("#"):
        return False
    if any(map(str.isdigit, name)) != any(map(str.isdigit, example)):
        return False
    return (" " in name) == (" " in example) or len(name) == len(example)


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


def _unnamed_columns(scan: Scan, index: str, body: list[NumberedRow], delimiter: str) -> _Columns:
    """`id|text` or `id|text|normalised text`, unless the cells say that it is something else."""
    widths = Counter(len(cells) for _, cells in body if len(cells) > 1)
    width = min(widths, key=lambda count: (-widths[count], count), default=2)
    in_prose = delimiter in IN_PROSE
    if width == 2:
        # Some files give the normalised text only where it differs.
        return _Columns(2 if in_prose else 3)

    full = [(number, cells) for number, cells in body if len(cells) == width]
    second, third = ([cells[column].strip() for _, cells in full] for column in (1, 2))
    origin = f"{index}:{full[0][0]}"
    advice = "Add a first line that names the columns, such as " + delimiter.join(
        ("id", "speaker", "text") if _are_labels(second, third) else ("id", "text", "speaker")
    )
    if width > 3 or _are_labels(third, second) or (in_prose and _are_unlike(second, third)):
        if in_prose:
            advice += f', or put quotes around text that holds "{delimiter}"'
        raise UserError(f"{origin}: cannot tell which of {width} columns is the text. {advice}.")
    if _are_labels(second, third):
        message = f"the second column looks like speakers, but is not read as such. {advice}"
        scan.report("unused-transcript", None, origin, message)
    return _Columns(3)


def _are_labels(column: list[str], other: list[str]) -> bool:
    """Whether `column` holds speakers or durations beside the sentences of `other`."""
    if any(" " in cell for cell in column) or not any(" " in cell for cell in other):
        return False
    repeats = len(set(column)) < len(set(other))
    return repeats or not any(character.isalpha() for cell in column for character in cell)


def _are_unlike(texts: list[str], normalised: list[str]) -> bool:
    """Whether these are more likely the halves of a sentence than two forms of it."""
    unlike = sum(
        one[:3].lower() != two[:3].lower() and one[-3:].lower() != two[-3:].lower()
        for one, two in zip(texts, normalised, strict=True)
        if one
    )
    return unlike * 2 > len(texts)


def _row(scan: Scan, index: str, row: NumberedRow, layout: _Columns, delimiter: str) -> Row | None:
    number, cells = row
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
        advice = "Take it out" if delimiter == "|" else "Put quotes around the text"
        message = f"too many columns, perhaps from a {delimiter!r} in the text. {advice}"
        scan.report("bad-row", paths.short_id(path), origin, message)
        return None
    text, normalised = cell(layout.text), cell(layout.normalised)
    if normalised or (text is None and normalised is not None):
        return Row(
            path, origin, cell(layout.speaker), normalised, text if text != normalised else None
        )
    return Row(path, origin, cell(layout.speaker), text)
