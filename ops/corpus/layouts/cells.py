"""Lines of a table to cells, whether a spreadsheet quoted them or a person typed them."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise

DELIMITERS = "|\t;,"
IN_PROSE = ",;"
NumberedRow = tuple[int, list[str]]
"""A row's first line number, and its cells."""

_CONTINUES = re.compile(r"""["')”’»]*(?:\s|$)(?<=.)""")
_BARE_QUOTE = re.compile(r'\|[^"|]+"')


def split_line(line: str, delimiter: str) -> list[str]:
    """The trimmed cells of one line, for a first look at a table."""
    return [cell.strip().strip('"') for cell in line.split(delimiter)]


def split_rows(
    lines: list[str], delimiter: str, names_audio: Callable[[str], object], *, raw: bool = False
) -> list[NumberedRow]:
    """Each row that is not blank, without the empty cells at its end.

    A `raw` table has no quoting, except in the lines that a CSV writer has evidently quoted.
    """
    rows = [row for row in _split(lines, delimiter, names_audio, raw) if "".join(row[1]).strip()]
    if delimiter in IN_PROSE and _is_typed([cells for _, cells in rows]):
        rows = [(number, _keep_final_marks(cells, delimiter)) for number, cells in rows]
    for _, cells in rows:
        while not cells[-1].strip():
            cells.pop()
    return rows


def _split(
    lines: list[str], delimiter: str, names_audio: Callable[[str], object], raw: bool
) -> Iterator[NumberedRow]:
    """A `"` is quoting only where it is well formed.

    Transcripts often open a quotation that a later clip closes, and a plain CSV reader would
    swallow every row between the two.
    """
    quoted = delimiter != "|" or _written_as_csv(lines)

    def record_from(start: int) -> Iterator[str]:
        yield lines[start] + "\n"
        for position in range(start + 1, len(lines)):
            if any(map(names_audio, split_line(lines[position], delimiter))):
                return
            yield lines[position] + "\n"

    position = 0
    while position < len(lines):
        cells, length = lines[position].split(delimiter), 1
        if quoted and ('""' if raw else '"') in lines[position]:
            reader = csv.reader(record_from(position), delimiter=delimiter, strict=True)
            with suppress(csv.Error):
                cells, length = next(reader), reader.line_num
        yield position + 1, cells
        position += length


def _written_as_csv(lines: list[str]) -> bool:
    """LJSpeech has no quoting, so with `|` only the marks of a CSV writer prove otherwise."""
    quoted = [line for line in lines if '"' in line]
    if any(line.startswith('"') for line in quoted):
        return True
    return any('""' in line for line in quoted) and not any(map(_BARE_QUOTE.search, quoted))


def _is_typed(rows: list[list[str]]) -> bool:
    """Whether delimiters occur as punctuation. A program writes rows of one width."""
    if all(not cells[-1].strip() for cells in rows):
        return False
    widths = {len(cells) for cells in rows if len(cells) > 1}
    return len(widths) > 1 or any(cell.startswith(" ") for cells in rows for cell in cells[2:])


def _keep_final_marks(cells: list[str], delimiter: str) -> list[str]:
    """One empty cell after some text is the comma that ends the text."""
    kept = cells[:2]
    for before, cell in pairwise(cells[1:]):
        if not cell and before.strip():
            kept[-1] += delimiter
        else:
            kept.append(cell)
    return kept


def rejoin_prose(cells: list[str], delimiter: str) -> list[str]:
    """Undo the splits at unquoted commas or semicolons in a sentence: a space follows those."""
    if delimiter not in IN_PROSE or len(cells) < 3 or cells[1].startswith(" "):
        return cells
    joined = cells[:2]
    for cell in cells[2:]:
        if _CONTINUES.match(cell):
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined
