"""Find the indexes of a corpus, which are the files that list its clips, and read one."""

from collections.abc import Callable
from typing import NamedTuple

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import kaldi, lhotse, releases
from voxrecipe.ops.corpus.layouts.json_lines import read_json_lines
from voxrecipe.ops.corpus.layouts.tables import read_table
from voxrecipe.ops.corpus.records import Layout
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UsageError

_NAMES: dict[Layout, tuple[str, ...]] = {
    "ljspeech": ("metadata.csv", "metadata.tsv", "metadata.txt"),
    "audiofolder": ("metadata.csv", "metadata.tsv", "metadata.jsonl"),
    "manifest": ("manifest.jsonl", "manifest.json"),
    "instructs2s": ("pairs.txt",),
}
"""The layouts whose index is known by its name."""
_ANY_NAME = tuple(dict.fromkeys(name for names in _NAMES.values() for name in names))
_PARQUET = "metadata.parquet"
_WENET = "data.list"
"""It comes last, since it is made from the Kaldi files beside it."""


class _Format(NamedTuple):
    """A layout whose index is known by its content."""

    needs: str
    suffixes: tuple[str, ...]
    is_index: Callable[[Scan, str], bool]
    read: Callable[[Scan, str], list[Row]]
    choose: Callable[[Scan, list[str]], list[str]] = lambda scan, indexes: indexes
    """Of several indexes that list the same clips, those to read."""


def _table_rows(scan: Scan, index: str) -> list[Row]:
    return read_table(scan, index)[1]


FORMATS: dict[Layout, _Format] = {
    "kaldi": _Format("wav.scp", ("wav.scp",), kaldi.is_index, kaldi.read, kaldi.choose),
    "lhotse": _Format(
        "cuts or supervisions", lhotse.SUFFIXES, lhotse.is_index, lhotse.read, lhotse.choose
    ),
    "commonvoice": _Format(
        "validated.tsv",
        (".tsv",),
        releases.is_common_voice,
        releases.read_common_voice,
        releases.choose_validated,
    ),
    "speechbrain": _Format(
        "a CSV file with ID, duration and wav", (".csv",), releases.is_speechbrain, _table_rows
    ),
    "fleurs": _Format("train.tsv", (".tsv",), releases.is_fleurs, releases.read_fleurs),
    "mls": _Format("transcripts.txt", ("transcripts.txt",), releases.is_mls, releases.read_mls),
    "css10": _Format("transcript.txt", ("transcript.txt",), releases.is_css10, releases.read_css10),
}


def find_indexes(scan: Scan, layout: Layout | None) -> tuple[list[str], Layout | None]:
    """The indexes, and the layout if they settle it. Empty where the folders are the layout."""
    root = scan.prefix[:-1]
    names = _ANY_NAME if layout is None else _NAMES.get(layout, ())
    indexes = _by_name(scan, names, layout)
    if not indexes and layout in (None, "audiofolder"):
        indexes = _by_name(scan, (_PARQUET,), layout)
    if indexes:
        return indexes, layout
    if names and layout not in (None, "instructs2s"):
        needed = " or ".join(names)
        raise UsageError(f'{root}: the layout "{layout}" needs {needed}, and there is none.')

    for name, form in FORMATS.items():
        if layout not in (None, name):
            continue
        named = (path for path in scan.others if path.endswith(form.suffixes))
        if indexes := [path for path in named if form.is_index(scan, path)]:
            return form.choose(scan, indexes), name
        if layout:
            raise UsageError(f'{root}: the layout "{name}" needs {form.needs}, and there is none.')
    if layout is None:
        return [path for path in _by_name(scan, (_WENET,), None) if _is_json(scan, path)], None
    return [], layout


def format_of(scan: Scan, index: str) -> Layout | None:
    """The layout of an index that was given by its path, if its content says."""
    if lhotse.kind_of(scan, index):
        return "lhotse"
    fitting = (name for name, form in FORMATS.items() if index.endswith(form.suffixes))
    return next((name for name in fitting if FORMATS[name].is_index(scan, index)), None)


def read_index(scan: Scan, index: str, layout: Layout | None) -> tuple[Layout, list[Row]]:
    if layout in FORMATS:
        assert layout
        return layout, FORMATS[layout].read(scan, index)
    name = paths.name_of(index).lower().removesuffix(".gz")
    if (
        layout == "manifest"
        or name.endswith((".json", ".jsonl", _PARQUET))
        or _is_json(scan, index)
    ):
        is_audiofolder = name in ("metadata.jsonl", _PARQUET)
        return "audiofolder" if is_audiofolder else "manifest", read_json_lines(scan, index)
    return read_table(scan, index)


def _is_json(scan: Scan, index: str) -> bool:
    return scan.head(index).startswith('{"')


def is_pairs(index: str) -> bool:
    return index.lower().endswith("pairs.txt")


def _by_name(scan: Scan, names: tuple[str, ...], layout: Layout | None) -> list[str]:
    """The one index at the root, or else one in each subfolder, as with splits or voices."""
    by_folder: dict[str, list[str]] = {}
    for path in scan.others:
        if path.lower().endswith(names) and paths.name_of(path).lower() in names:
            by_folder.setdefault(paths.folder_of(path), []).append(path)
    if "" in by_folder:
        groups = [by_folder[""]]
    else:
        groups = [group for group in by_folder.values() if not is_pairs(group[0])]
    for group in groups:
        if len(group) > 1:
            advice = "Give the one to read in place of the folder"
            raise UsageError(
                f"{scan.prefix[:-1]}: both {group[0]} and {group[1]} could list the clips. "
                + (f"{advice}." if layout else f'{advice}, or set "layout".')
            )
    return [index for [index] in groups]
