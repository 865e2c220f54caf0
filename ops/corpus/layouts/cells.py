"""Lines of a table to cells, whether a spreadsheet quoted them or a person typed them."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress

DELIMITERS = "|\t;,"


def split_line(line: str, delimiter: str) -> list[str]:
    """The trimmed cells of one line, for a first look at a table."""
    return [cell.strip().strip('"') for cell in line.split(delimiter)]


def records(
    lines: list[str], delimiter: str, names_audio: Callable[[str], object]
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its first line.

    A `"` is quoting only where it is well formed. Transcripts often open a quotation that a later
    clip closes, and a plain CSV reader would swallow every row between the two.
    """
    # LJSpeech has no quoting, so with `|` it takes the marks of a CSV writer to prove otherwise.
    quoted = delimiter != "|" or any(line.startswith('"') or '"""' in line for line in lines)

    def record_from(start: int) -> Iterator[str]:
        yield lines[start] + "\n"
        for position in range(start + 1, len(lines)):
            if any(map(names_audio, split_line(lines[position], delimiter))):
                return
            yield lines[position] + "\n"

    position = 0
    while position < len(lines):
        cells, length = lines[position].split(delimiter), 1
        if quoted and '"' in lines[position]:
            reader = csv.reader(record_from(position), delimiter=delimiter, strict=True)
            with suppress(csv.Error):
                cells, length = next(reader), reader.line_num
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield position + 1, cells
        position += length


def rejoin_prose(cells: list[str], delimiter: str) -> list[str]:
    """Undo the splits at unquoted commas or semicolons in a sentence: a space follows those."""
    if delimiter not in ",;" or len(cells) < 3 or cells[1].startswith(" "):
        return cells
    joined = cells[:2]
    for cell in cells[2:]:
        if cell.startswith((" ", '" ')):
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined
