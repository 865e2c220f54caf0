"""Delimited text, however it was saved: LJSpeech, an audiofolder, SpeechBrain, Common Voice."""

import re
from collections import Counter
from functools import partial
from typing import NamedTuple

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import columns, contents, times
from voxrecipe.ops.corpus.layouts.cells import (
    DELIMITERS,
    IN_PROSE,
    NumberedRow,
    rejoin_prose,
    split_line,
    split_rows,
)
from voxrecipe.ops.corpus.records import Layout
from voxrecipe.ops.corpus.scan import ColumnMap, Row, Scan
from voxrecipe.runner.api import UsageError, UserError

_DATA_ROOT = re.compile(r"^(?:\$data_root|\{data_root\})/*")
"""SpeechBrain's stand-in for the corpus's folder."""


class _Columns(NamedTuple):
    width: int
    roles: dict[str, int]
    doubt: str | None = None
    """The check for a third cell that is not a form of the second. None takes it on trust."""


class _Table(NamedTuple):
    path: str
    layout: Layout
    delimiter: str
    columns: _Columns
    has_stop: bool


def layout_of(index: str, header: list[str]) -> Layout:
    """A table named `metadata` is somebody's own, even with a toolkit's columns among its own."""
    is_own = paths.name_of(index).lower().startswith("metadata.")
    if {"id", "duration", "wav"} <= set(header) and not (is_own and "text" in header):
        return "speechbrain"
    if {"client_id", "path"} <= set(header) and not is_own:
        return "commonvoice"
    return "audiofolder" if "file_name" in header else "ljspeech"


def read_table(scan: Scan, index: str) -> tuple[Layout, list[Row]]:
    base = scan.start_of(index)
    lines = scan.lines(index)
    first, delimiter, header = _first_row(scan, index, lines)
    layout, origin = layout_of(index, header), f"{index}:{first}"
    example = None if header else split_line(lines[first - 1], delimiter)[0]

    body = []
    is_raw = layout == "commonvoice" and delimiter == "\t" and '"' not in lines[first - 1]
    for number, cells in split_rows(lines, delimiter, partial(scan.find, base=base), raw=is_raw):
        if header and _is_header_again(cells, header):
            continue
        may_be_title = number < first or cells[0].startswith("#")
        if may_be_title and not _is_clip(scan, base, cells, example):
            scan.report("skipped-row", None, f"{index}:{number}", "taken for a title or a header")
        else:
            body.append((number, cells))

    if header:
        found = _named_columns(scan, origin, header, body, delimiter)
    elif delimiter not in lines[first - 1]:
        found = _Columns(1, {"audio": 0})
    else:
        body = [(number, rejoin_prose(cells, delimiter)) for number, cells in body]
        found = _numbered_columns(scan, body) or _unnamed_columns(scan, origin, body, delimiter)
    if found.doubt and not any(len(cells) > 2 for _, cells in body):
        del found.roles["normalised_text"]
    width = max((len(cells) for _, cells in body), default=0)
    names = header or [str(at + 1) for at in range(min(width, found.width))]
    _require_chosen(scan.columns, found.roles, names, origin)
    columns.note_roles(scan, paths.name_of(index), found.roles, names, names)

    table = _Table(index, layout, delimiter, found, times.has_stop(scan, header, found.roles))
    return layout, [row for numbered in body if (row := _row(scan, table, numbered))]


def _first_row(scan: Scan, index: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line of the header or else of the first clip, the delimiter there, and the header."""
    base = scan.start_of(index)
    chosen = scan.columns.get("audio")
    audio = chosen - 1 if isinstance(chosen, int) else 0
    lone = None
    for number, line in enumerate(lines, 1):
        for delimiter in [mark for mark in DELIMITERS if mark in line]:
            cells = split_line(line, delimiter)
            if audio < len(cells) and scan.find(cells[audio], base):
                return number, delimiter, []
            if len(header := _header(cells, scan.columns)) > 1:
                return number, delimiter, header
        if lone is None and (_header([line], {}) or scan.find(line.strip(), base)):
            lone = number, "|", _header([line], {})
    if lone:
        return lone
    number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (0, ""))
    fault = f'{index}:{number}: no row starts with the name of an audio file (here: "{line[:60]}")'
    raise UserError(
        f"{fault if line else f'{index}: empty'}. "
        'Expected "id|text" with the audio at wavs/<id>.wav, a header with "file_name", or '
        '"columns". If this file does not list the clips, set "layout" to speakers or plain.'
    )


def _header(cells: list[str], chosen: ColumnMap) -> list[str]:
    """The canonical names if `cells` are a header, or else nothing."""
    names = [columns.canonical(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    named = {role: name for role, name in chosen.items() if isinstance(name, str)}
    roles = columns.assign(names, named)
    audio = roles.get("audio", roles.get("id"))
    is_header = audio == 0 or "file_name" in names or (audio and len(roles) > 1)
    return names if is_header or roles.keys() & named.keys() else []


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


def _named_columns(
    scan: Scan, origin: str, header: list[str], body: list[NumberedRow], delimiter: str
) -> _Columns:
    roles = columns.assign(header, scan.columns)
    if "audio" not in roles:
        roles["audio"] = roles.pop("id", 0)
    others = [at for at in range(len(header)) if at not in roles.values()]
    if roles.keys() & {"text", "normalised_text"} or "text" in scan.columns or len(header) == 1:
        return _Columns(len(header), roles)

    # The columns may have their names in another language.
    rows = [rejoin_prose(cells, delimiter) for _, cells in body]
    spoken = [
        at
        for at in others
        if header[at] not in columns.NOT_TEXT
        and contents.are_sentences([cells[at] for cells in rows if at < len(cells)])
    ]
    is_pair = len(spoken) == 2 and contents.are_forms(_pairs(rows, *spoken))
    if (len(spoken) == 1 or is_pair) and "file_name" not in header:
        roles |= dict(zip(("text", "normalised_text"), spoken, strict=False))
        message = f'"{header[spoken[-1]]}" is taken for the transcript. {columns.ADVICE}'
        scan.report("guess", None, origin, message)
    elif unread := [name for at, name in enumerate(header) if at in others or name == "duration"]:
        columns.report_no_text(scan, origin, unread)
    return _Columns(len(header), roles)


def _numbered_columns(scan: Scan, body: list[NumberedRow]) -> _Columns | None:
    if not scan.columns:
        return None
    roles = {role: at - 1 for role, at in scan.columns.items() if isinstance(at, int)}
    width = _usual_width(body)
    roles.setdefault("audio", 0)
    free = [at for at in range(width) if at not in roles.values()]
    if len(free) == 1 and not scan.columns.keys() & {"text", "normalised_text"}:
        roles["text"] = free[0]
    return _Columns(width, roles)


def _require_chosen(
    chosen: ColumnMap, roles: dict[str, int], names: list[str], origin: str
) -> None:
    for role, column in chosen.items():
        if column is not None and roles.get(role, len(names)) >= len(names):
            raise UsageError(
                f'{origin}: "columns" takes the {role} from {column}, but the columns here are '
                f"{', '.join(names)}."
            )


def _usual_width(body: list[NumberedRow]) -> int:
    widths = Counter(len(cells) for _, cells in body if len(cells) > 1)
    return min(widths, key=lambda count: (-widths[count], count), default=2)


def _pairs(rows: list[list[str]], one: int, two: int) -> list[tuple[str, str]]:
    return [(cells[one].strip(), cells[two].strip()) for cells in rows if len(cells) > two]


def _unnamed_columns(scan: Scan, origin: str, body: list[NumberedRow], delimiter: str) -> _Columns:
    """`id|text` or `id|text|normalised text`, unless the cells say that it is something else."""
    width, in_prose = _usual_width(body), delimiter in IN_PROSE
    both = {"audio": 0, "text": 1, "normalised_text": 2}
    if width == 2:
        if contents.are_attributes([cells[1].strip() for _, cells in body if len(cells) > 1]):
            columns.report_no_text(scan, origin, ["2"])
            return _Columns(2, {"audio": 0})
        # Some files give the normalised text only where it differs.
        return _Columns(2, {"audio": 0, "text": 1}) if in_prose else _Columns(3, both, "bad-row")

    full = [(number, cells) for number, cells in body if len(cells) == width]
    pairs = _pairs([cells for _, cells in full], 1, 2)
    second, third = ([pair[column] for pair in pairs] for column in (0, 1))
    origin = f"{origin.rpartition(':')[0]}:{full[0][0]}"
    has_labels_first = contents.are_labels(second, third)
    names = ("id", "speaker", "text") if has_labels_first else ("id", "text", "speaker")
    advice = f'Set "columns", or add a first line that names them, such as {delimiter.join(names)}'
    if width == 3 and not contents.are_labels(third, second):
        are_ids = all(cell.isdecimal() for cell in second if cell)
        if has_labels_first and are_ids and any(second) and paths.is_audio(full[0][1][0].strip()):
            return _Columns(3, {"audio": 0, "speaker": 1, "text": 2})  # As VITS lists them.
        if has_labels_first and not in_prose:
            message = f"the second column looks like speakers, but is not read as such. {advice}"
            scan.report("unused-transcript", None, origin, message)
            return _Columns(3, {"audio": 0, "text": 2})
        if contents.are_forms(pairs):
            return _Columns(3, both, "bad-row" if in_prose else "guess")
        if len(set(second)) == 1 and len(set(third)) > 2 and contents.are_sentences(third):
            return _Columns(3, both)  # The second is a filler.
        if not in_prose and contents.are_transliterated(pairs):
            message = f"the third column is taken for the second in another script. {advice}"
            scan.report("guess", None, origin, message)
            return _Columns(3, both)
    if in_prose:
        advice += f', or put quotes around text that holds "{delimiter}"'
    raise UserError(f"{origin}: cannot tell which of {width} columns is the text. {advice}.")


def _row(scan: Scan, table: _Table, numbered: NumberedRow) -> Row | None:
    number, cells = numbered
    origin, base = f"{table.path}:{number}", scan.start_of(table.path)
    delimiter, (width, roles, doubt) = table.delimiter, table.columns
    if len(cells) > width:
        cells = rejoin_prose(cells, delimiter)
    values = {role: cells[at].strip() if at < len(cells) else "" for role, at in roles.items()}

    if split := values.get("split"):
        scan.split_cells[origin] = split
    name = values["audio"]
    if not name or (len(cells) == 1 < width and not scan.find(name, base)):
        message = f'"{delimiter.join(cells)[:40]}" is not an audio file followed by its transcript'
        scan.report("bad-row", None, origin, message)
        return None
    if table.layout == "speechbrain":
        path = scan.locate_above(_DATA_ROOT.sub("", name), paths.folder_of(table.path), origin)
    else:
        path = scan.locate(name, base, origin)
    if path is None:
        return None

    row = Row(path, origin, values.get("speaker"), values.get("text"))
    normalised = values.get("normalised_text")
    is_doubtful = doubt and normalised and not contents.is_form(row.text or "", normalised)
    if len(cells) > width or (is_doubtful and doubt == "bad-row"):
        advice = "Take it out" if delimiter == "|" else "Put quotes around the text"
        message = f"too many columns, perhaps from a {delimiter!r} in the text. {advice}"
        scan.report("bad-row", paths.short_id(path), origin, message)
        return None
    if is_doubtful:
        message = "the third column is taken for the normalised text, but is unlike the second"
        scan.report("guess", paths.short_id(path), origin, message)
    if normalised or (row.text is None and normalised is not None):
        row.text, row.original_text = normalised, row.text if row.text != normalised else None

    if not times.ROLES.isdisjoint(roles):
        try:
            row.part = times.part_of(values, has_stop=table.has_stop)
        except ValueError as error:
            scan.report("bad-segment", paths.short_id(path), origin, str(error))
            return None
    if values.get("id") and (row.part or table.layout == "speechbrain" or "id" in scan.columns):
        row.id = paths.folder_of(table.path) + values["id"]
    elif path[:5].lower() == "wavs/" != path[:5] and not name.startswith(path[:5]):
        row.id = paths.stem(path[5:])
    return row
