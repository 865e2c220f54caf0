"""Which files list a corpus's clips."""

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.records import Layout
from voxrecipe.runner.api import UsageError

_TABLES = ("metadata.csv", "metadata.tsv", "metadata.txt")
_INDEX_NAMES: dict[Layout, tuple[str, ...]] = {
    "ljspeech": _TABLES,
    "audiofolder": ("metadata.csv", "metadata.tsv", "metadata.jsonl"),
    "manifest": ("manifest.jsonl", "manifest.json"),
    "instructs2s": ("pairs.txt",),
}
_ANY_INDEX = tuple(dict.fromkeys(name for names in _INDEX_NAMES.values() for name in names))


def find_indexes(files: list[str], layout: Layout | None) -> list[str]:
    """The one index at the root, or else one in each subfolder, as with splits or several voices.

    Empty where the folders themselves are the layout.
    """
    names = _ANY_INDEX if layout is None else _INDEX_NAMES.get(layout, ())
    by_folder: dict[str, list[str]] = {}
    for path in files:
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
                f"both {group[0]} and {group[1]} could list the clips. "
                + (f"{advice}." if layout else f'{advice}, or set "layout".')
            )
    if not groups and names and layout not in (None, "instructs2s"):
        raise UsageError(f'the layout "{layout}" needs {" or ".join(names)}, and there is none.')
    return [index for [index] in groups]


def is_pairs(index: str) -> bool:
    return index.lower().endswith("pairs.txt")
