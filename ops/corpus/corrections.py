"""The table in which a person corrects clips: CSV that a spreadsheet opens and saves unharmed."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from voxrecipe.ops.corpus import parts
from voxrecipe.ops.corpus.records import Clip, Source
from voxrecipe.ops.corpus.text import has_words
from voxrecipe.runner.api import UserError, did_you_mean

_CHANGES = ("text", "speaker", "drop")
_COLUMNS = ("clip", *_CHANGES, "doubt", "place", "original")
_YES, _NO = {"yes", "y", "x", "1", "true", "drop"}, {"", "no", "n", "0", "false"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[?!]|#N/A|Err:\d+")


class Correction(NamedTuple):
    origin: str
    """`corrections.csv:12`"""
    clip: str
    place: Source | None
    original: str
    text: str | None
    speaker: str | None
    drop: bool


def place_of(source: Source) -> str:
    """In one cell, since a spreadsheet would write the times in its own language."""
    return parts.FilePart(source.start, source.end).of(source.file)


def write_table(file: Path, doubts: Iterable[tuple[Clip, float]]) -> None:
    """A row for each clip, which changes nothing until somebody edits it."""
    # Excel knows UTF-8 only by its signature.
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(_COLUMNS)
        for clip, doubt in doubts:
            id, text = _guarded(clip.id), _guarded(clip.text or "")
            place = _guarded(place_of(clip.source)) if clip.source else ""
            writer.writerow([id, text, "", "", f"{doubt:.2f}", place, text])


def read_table(file: str) -> list[Correction]:
    """The rows that change something. All faults are raised together."""
    name, corrections, faults = Path(file).name, [], []
    for line, cells in _rows(file):
        try:
            correction = _correction(f"{name}:{line}", cells)
        except ValueError as error:
            faults.append(f"{file}:{line}: {error}")
            continue
        if correction.text or correction.speaker or correction.drop:
            corrections.append(correction)
    if faults:
        raise UserError("\n".join(faults[:25]))
    return corrections


def _rows(file: str) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        content = Path(file).read_text("utf-8-sig")
    except UnicodeError as error:
        raise UserError(f'{file}: is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise UserError(f"{file}: cannot be read ({error.strerror}).") from error
    delimiter, header, above = _header(file, lines := content.split("\n"))
    body = io.StringIO("\n".join(lines[above:]))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
    line = above + 1
    try:
        for row in reader:
            cells = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in row]
            if any(cells[len(header) :]):
                advice = f'Put a text that holds "{delimiter}" in double quotes'
                raise UserError(f"{file}:{line}: has more cells than the header. {advice}.")
            if any(cells) and [cell.lower() for cell in cells] != header:
                yield line, dict(zip(header, cells, strict=False))
            line = above + reader.line_num + 1
    except csv.Error as error:
        advice = "Put a text that holds double quotes in double quotes, and double those inside"
        raise UserError(f"{file}:{line}: {error}. {advice}.") from error


def _header(file: str, lines: Sequence[str]) -> tuple[str, list[str], int]:
    """The delimiter, the columns' names, and how many lines precede the first row."""
    for number, line in enumerate(lines[:20], 1):
        for delimiter in ",;\t|":
            names = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if not {"clip", "place"}.isdisjoint(names) and len(names) > 1:
                _check_columns(f"{file}:{number}", list(filter(None, names)))
                return delimiter, names, number
    raise UserError(f'{file}: no line names the columns. Begin with "clip,text,speaker,drop".')


def _check_columns(where: str, names: Sequence[str]) -> None:
    """Columns of one's own, such as notes, are welcome."""
    for name in names:
        if names.count(name) > 1:
            raise UserError(f'{where}: two columns are called "{name}". Rename one.')
        if name not in _COLUMNS and (hint := did_you_mean(name, set(_COLUMNS) - set(names))):
            raise UserError(f'{where}: unknown column "{name}".{hint}')
    if set(_CHANGES).isdisjoint(names):
        raise UserError(f"{where}: no column changes anything. Add text, speaker or drop.")


def _correction(origin: str, cells: dict[str, str]) -> Correction:
    clip, place, original, text, speaker = (
        _unguarded(cells.get(name, "")) for name in ("clip", "place", "original", "text", "speaker")
    )
    if original != cells.get("original", "") and not original.startswith("'"):
        text = text.removeprefix("'")  # The guard has stayed before a text that needs none now.
    if (drop := cells.get("drop", "").lower()) not in _YES | _NO:
        raise ValueError(f'"drop" is "{cells["drop"]}". Write yes, or leave it empty.')
    if re.search(r"[\0-\x1f]", text + speaker):
        raise ValueError("holds a control character. Type its text again.")
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise ValueError(f"a spreadsheet took the text for a formula ({text}). Begin it with '.")
    if original and "text" in cells and not has_words(text) and drop not in _YES:
        raise ValueError(
            'the text has been deleted. To leave the clip out, write yes under "drop".'
        )
    file, part = parts.parse(place)
    if place and not (part and part.end):
        raise ValueError(f'the place "{place}" is not of the form talk.mp3#t=12.5,17.25')
    source = Source(file, part.start, part.end) if part and part.end else None
    new_text = text if text != original else None
    correction = Correction(origin, clip, source, original, new_text, speaker or None, drop in _YES)
    if not (clip or place) and (new_text or speaker or correction.drop):
        raise ValueError('names no clip. Fill in "clip" or "place".')
    return correction


def _guarded(cell: str) -> str:
    return f"'{cell}" if _needs_guard(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell


def _needs_guard(cell: str) -> bool:
    """Whether a spreadsheet might take it for a formula, a number, a date or a truth value."""
    if not cell[:1].isalpha():
        return cell[:1] not in ("", '"', "“", "«")
    has_words_only = not re.search(r"\d", cell) or "_" in cell or len(cell) > 30
    return not has_words_only or cell.lower() in ("true", "false")
