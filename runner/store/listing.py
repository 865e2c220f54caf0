"""Lists of file names with a value each, on disk.

NUL ends each field: unlike JSON, that carries any file name, and it reads back at once.
"""

import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from voxrecipe.runner.contract.files import replacing


def encode(columns: Iterable[Iterable[str]]) -> bytes:
    return os.fsencode("\0".join(chain(*columns, [""])))


def save(path: Path, *columns: Iterable[str]) -> None:
    with replacing(path) as partial:
        partial.write_bytes(encode(columns))


def load(path: Path, width: int) -> list[list[str]]:
    """The `width` columns. They are empty if the file is missing or damaged."""
    try:
        *fields, unfinished = os.fsdecode(path.read_bytes()).split("\0")
    except FileNotFoundError:
        fields, unfinished = [], ""
    if unfinished or len(fields) % width:
        fields = []
    height = len(fields) // width
    return [fields[column * height : (column + 1) * height] for column in range(width)]


def load_mapping(path: Path) -> Mapping[str, str]:
    return dict(zip(*load(path, 2), strict=True))
