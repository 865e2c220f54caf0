"""From a path to its layout, and from that to rows."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from voxrecipe.ops.corpus import leftovers, paths, speakers
from voxrecipe.ops.corpus.dataset import MANIFEST, read_header
from voxrecipe.ops.corpus.indexes import FORMATS, find_indexes, format_of, is_pairs, read_index
from voxrecipe.ops.corpus.layouts.folders import BESIDE, add_transcripts, one_microphone
from voxrecipe.ops.corpus.layouts.pairs import named_as_turns, read_pairs, read_turns
from voxrecipe.ops.corpus.records import Layout, Microphone
from voxrecipe.ops.corpus.scan import ColumnMap, Row, Scan
from voxrecipe.runner.api import (
    Obstacle,
    UsageError,
    walk_folder,
)

_UNREAD = {
    **dict.fromkeys(leftovers.PACKED, 'Unpack it with the op "fetch"'),
    **dict.fromkeys((".7z", ".rar"), "Unpack it"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "Save it as CSV in UTF-8"),
    ".arrow": 'Save it as parquet, and unpack that with the op "fetch"',
}
_PACKED_INDEXES = (".jsonl.gz", ".json.gz", "metadata.parquet")


class Opened(NamedTuple):
    scan: Scan
    indexes: list[str]
    layout: Layout | None
    """None until the rows are read, unless it was given or the indexes settle it."""
    obstacles: Mapping[str, Obstacle] = {}


def open_corpus(
    path: str,
    layout: Layout | None,
    encoding: str,
    pairs_file: str | None,
    columns: ColumnMap | None,
) -> Opened:
    root, name = os.path.split(path)
    if os.path.isfile(path):
        if not name.endswith(_PACKED_INDEXES) and (advice := _UNREAD.get(paths.suffix(name))):
            raise UsageError(
                f"{path}: not a folder of clips or a text file that lists them. {advice}."
            )
        if not paths.is_audio(name):
            scan = Scan(root, [], encoding, columns)
            return Opened(scan, [name], layout or format_of(scan, name))
        beside = (paths.stem(name) + ending for ending in BESIDE[1:])
        files = [name, *(file for file in beside if os.path.isfile(os.path.join(root, file)))]
        return Opened(Scan(root, files, encoding), [], "plain")
    try:
        files, obstacles = walk_folder(path)
    except OSError as error:
        raise UsageError(f"{error.filename.rstrip('/')}: {error.strerror}.") from error
    if read_header(Path(path)):
        return Opened(Scan(path, files, "utf-8"), [MANIFEST], "manifest", obstacles)
    scan = Scan(path, files, encoding, columns)
    if pairs_file:
        index = os.path.join(path, pairs_file).removeprefix(scan.prefix)
        return Opened(scan, [index], "instructs2s", obstacles)
    return Opened(scan, *find_indexes(scan, layout), obstacles)


def read_rows(
    scan: Scan, indexes: list[str], layout: Layout | None, microphone: Microphone
) -> tuple[Layout, list[Row]]:
    if not indexes:
        if layout == "instructs2s" or (layout is None and named_as_turns(scan.audio)):
            return "instructs2s", add_transcripts(scan, read_turns(scan), scan.others)
        rows = [Row(path, path) for path in one_microphone(scan, scan.audio, microphone)]
        if layout != "plain":
            speakers.by_folder(scan, rows)
        rows = add_transcripts(scan, rows, scan.others)
        return layout or ("speakers" if any(row.speaker for row in rows) else "plain"), rows
    if layout == "instructs2s" or (layout is None and is_pairs(indexes[0])):
        return "instructs2s", add_transcripts(scan, read_pairs(scan, indexes[0]), scan.others)

    listed = {}
    for index in indexes:
        found, listed[index] = read_index(scan, index, layout)
    rows = [row for part in listed.values() for row in part]
    if layout in FORMATS or "/" not in indexes[0]:
        return found, rows
    loose = _read_beside_indexes(scan, indexes, rows)
    nameless = {
        index: speakers.by_convention(scan, [row for row in part if not row.speaker])
        for index, part in listed.items()
    }
    if len(indexes) > 1 or loose:
        unnamed = [row for part in nameless.values() for row in part]
        speakers.by_folder(scan, unnamed, [index for index, part in nameless.items() for _ in part])
        for row in unnamed:
            row.speaker = row.speaker if paths.may_be_speaker(row.speaker or "") else None
    return found, rows + loose


def _read_beside_indexes(scan: Scan, indexes: list[str], rows: list[Row]) -> list[Row]:
    """Where only some speakers' folders have an index, the others are still speakers."""
    indexed, listed = tuple(map(paths.folder_of, indexes)), {row.path for row in rows}
    loose = [
        Row(path, path)
        for path in scan.audio
        if not path.startswith(indexed) and path not in listed
    ]
    if not loose:
        return []
    speakers.by_folder(scan, loose)
    return add_transcripts(scan, loose, [p for p in scan.others if not p.startswith(indexed)])


def is_stray(scan: Scan, indexes: list[str], layout: Layout, rows: list[Row]) -> bool:
    """Whether these are a toolkit's lists from another machine, left in a folder of clips."""
    return not rows and layout in FORMATS and bool(scan.audio) and "/" in indexes[0]
