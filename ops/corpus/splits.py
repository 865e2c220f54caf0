"""A corpus's own splits, such as `train` and `test`, as its folders, lists or rows name them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import takewhile
from typing import Literal, NamedTuple

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.findings import Finding
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UsageError, first_few

ALL = "all"
Role = Literal["train", "dev", "test"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_WORD = re.compile(r"[^\W\d_]+|\d+")
_FILE_PART = re.compile(r"([-_]\d{4,}(-of-\d+)?(-[0-9a-f]{16})?|(\.(csv|tsv|jsonl?|list|gz))+)$")
"""What a shard's number or a list's suffix adds to the name of its split."""


class Split(NamedTuple):
    name: str
    """With the folders above it: `en/train`."""
    role: Role
    config: tuple[str, ...]
    """The words before the role's."""


def split_of(place: str, shared: int = 0) -> Split | None:
    """The outermost name that says so. The first `shared` names count only if no other does."""
    names = place.split("/")
    for at in (*range(shared, len(names)), *range(shared)):
        name = "/".join([*names[:at], _FILE_PART.sub("", names[at])])
        words = _canonical(names[at])
        if role := next((_ROLES[word] for word in words if word in _ROLES), None):
            return Split(name, role, _canonical("/".join(names[:at])) + words[: words.index(role)])
    return None


def choose(
    scan: Scan,
    rows: list[Row],
    indexes: Sequence[str],
    wanted: str | None,
    *,
    held_out: bool,
    has_configs: bool,
) -> list[Row]:
    """The rows of the split that is `wanted`, without the findings about any other.

    None takes what may be trained on, or with `held_out`, what may not.
    """
    is_chosen_already = wanted is None and (scan.is_ours or not scan.files)
    if wanted == ALL or (is_chosen_already and not scan.split_cells):
        return rows
    by_place = _finder(scan, rows, indexes)
    by_cell = {cell: split_of(cell) for cell in set(scan.split_cells.values())}
    if unknown := sorted(cell for cell, split in by_cell.items() if not split):
        cells = ", ".join(first_few(unknown, 6))
        scan.note("notes", f"splits that say neither train, validation nor test: {cells}")

    def find(origin: str, file: str) -> Split | None:
        """A clip is held out if either its row or its place says so."""
        stated = by_cell.get(scan.split_cells.get(origin, ""))
        placed = None if is_chosen_already else by_place(origin, file)
        if not (stated and placed):
            return stated or placed
        return placed if stated.role in ("train", placed.role) else stated

    splits = [find(row.origin, row.path) for row in rows]
    sizes = Counter(splits)
    names = ", ".join(first_few(sorted({split.name for split in sizes if split}), 12))
    words = _canonical(wanted or "")
    role = next((word for word in reversed(words) if word in _ROLES), None)
    kept = {
        each
        for each in sizes
        if not wanted or (each and role in (None, each.role) and _holds(each.name, words))
    }
    if wanted and rows and not kept:
        advice = f"It has {names}." if names else 'It has none, so leave out "split".'
        raise UsageError(f'{scan.prefix[:-1]}: has no split "{wanted}". {advice}')
    if not role:
        kept = _for_testing(kept) if held_out else _for_training(kept)
        if has_configs and len({split.config for split in kept if split}) > 1:
            example = min(split for split in kept if split)
            raise UsageError(
                f"{scan.prefix[:-1]}: holds several configs, which may share clips ({names}). "
                f'Set "split" to one, such as {example.name}, or to {example.role} for all of them.'
            )
    if not (left_out := sizes.keys() - kept):
        return rows

    for name in sorted({split.name for split in kept if split}):
        scan.note("splits", name)
    totals = Counter(s.name if s else "no split" for s in splits if s in left_out)
    listed = first_few([f"{name} ({size:,})" for name, size in sorted(totals.items())], 6)
    scan.note("notes", f'clips left out for their split: {", ".join(listed)}. See "split"')

    def is_relevant(finding: Finding) -> bool:
        split = find(finding.origin, (finding.path or finding.origin).removeprefix(scan.prefix))
        return split is None or split not in left_out

    scan.findings = list(filter(is_relevant, scan.findings))
    return [row for row, split in zip(rows, splits, strict=True) if split in kept]


def _finder(
    scan: Scan, rows: list[Row], indexes: Sequence[str]
) -> Callable[[str, str], Split | None]:
    """From an origin and a file to their split: by the list that names the file, or its folder."""
    shared = _shared_depth({paths.folder_of(row.path) for row in rows})
    by_folder = cache(lambda folder: None if folder[:1] == "/" else split_of(folder, shared))
    shared_by_lists = _shared_depth(set(map(paths.folder_of, indexes)))
    by_list = cache(lambda index: split_of(index, shared_by_lists))
    has_lists = len(indexes) > 1

    def find(origin: str, file: str) -> Split | None:
        index = scan.held_out_by.get(file) or (origin.rpartition(":")[0] if has_lists else "")
        return (by_list(index) if index else None) or by_folder(paths.folder_of(file))

    return find


def _shared_depth(folders: set[str]) -> int:
    """A wrapper such as `my-test-corpus` names no split of what it holds."""
    levels = zip(*(folder.split("/")[:-1] for folder in folders), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _for_training(splits: Collection[Split | None]) -> set[Split | None]:
    """Where nothing is called `train`, `dev` may be all there is to train on, as in VoxCeleb."""
    roles = {split.role for split in splits if split}

    def is_held_out(split: Split) -> bool:
        if "train" in roles:
            return split.role != "train"
        if paths.name_of(split.name) in ("dev", "test") and None in splits and "test" in roles:
            return True
        return split.role == "test" and "dev" in roles

    return {split for split in splits if not (split and is_held_out(split))}


def _for_testing(splits: Collection[Split | None]) -> set[Split | None]:
    held_out = set(splits) - _for_training(splits)
    return {split for split in held_out if split and split.role == "test"} or held_out or {*splits}


def _canonical(name: str) -> tuple[str, ...]:
    return tuple(_ROLES.get(word, word) for word in _WORD.findall(name.lower()))


def _holds(name: str, part: tuple[str, ...]) -> bool:
    words = _canonical(name)
    return bool(part) and any(words[at : at + len(part)] == part for at in range(len(words)))
