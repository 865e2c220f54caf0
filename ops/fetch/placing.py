"""Lay the stored objects out as one folder."""

import filecmp
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from voxrecipe.ops.corpus import paths, splits
from voxrecipe.ops.corpus.layouts import columns, times
from voxrecipe.ops.fetch import archives
from voxrecipe.ops.fetch.store import Stored
from voxrecipe.ops.fetch.unpacking import safe_name
from voxrecipe.runner.api import UserError, link_or_copy

_METADATA = "metadata.jsonl"
_SHARD = re.compile(r"\d{3,}\.t(ar|gz)(\.\w+)?$")
_SHARDS = "shards/"
"""The reader knows that the folders in here are no speakers."""
_OF_THE_ORIGINAL = {name for role in ("audio", *times.ROLES) for name in columns.ROLES[role]}
"""In parquet, these columns describe the recording that a clip was cut from, not the clip."""

_Places = dict[str, str]
"""From a path in the output to the stored file that goes there."""


def place(stored: list[Stored], output: Path) -> list[str]:
    """Hard links where the file system has them, so that the corpus is on disk once."""
    places = _arrange(stored)
    tables = [each for each in stored if each.record.kind == "parquet"]
    tops = {name.partition("/")[0] + "/" for name in places}
    has_archive = any(each.record.kind == "archive" for each in stored)
    # The one folder that an archive wraps around a corpus would be taken for its speaker.
    wrapper = min(tops) if has_archive and not tables and len(tops) == 1 else ""
    wrapper = "" if wrapper == _SHARDS else wrapper
    names = [name.removeprefix(wrapper) for name in places]

    try:
        for folder in set(map(paths.folder_of, ["", *names])):
            (output / folder).mkdir(parents=True, exist_ok=True)
        for name, file in zip(names, places.values(), strict=True):
            link_or_copy(file, output / name)
        if tables:
            with (output / _METADATA).open("xb") as metadata:
                metadata.writelines(_metadata(tables))
    except (FileExistsError, NotADirectoryError) as error:
        name = os.path.relpath(error.filename2 or error.filename, output)
        raise _clash(name) from error
    return names


def _arrange(stored: list[Stored]) -> _Places:
    places: _Places = {}
    packed = [each for each in stored if each.record.kind == "archive"]
    shards = [each for each in packed if _SHARD.search(each.name) and len(packed) > 1]
    for each in stored:
        if each.record.kind != "archive":
            _add(
                places, each, _own_folder(each) if each.record.kind == "parquet" else _beside(each)
            )

    members = [_beside(each) + name for each in shards for name in each.record.files]
    # Where only the archives' names tell `train` from `test`, their folders must go on doing so.
    named = {_role(paths.name_of(each.name)) for each in packed}
    inside = {
        _beside(each) + paths.folder_of(name) for each in packed for name in each.record.files
    }
    are_splits = len(named) > 1 and named != {"train", None} and not any(map(_role, inside))
    do_clash = are_splits or len(set(members)) < len(members)
    for each in shards:
        _add(places, each, _SHARDS + _own_folder(each) if do_clash else _beside(each))
    for each in packed:
        if _SHARD.search(each.name) and shards:
            continue
        tops = {name[: name.find("/") + 1] for name in each.record.files}
        is_wrapped = len(tops) == 1 and "" not in tops
        stays = is_wrapped and not are_splits and not _first_clash(places, each, _beside(each))
        _add(places, each, _beside(each) if stays else _own_folder(each))
    return places


def _role(place: str) -> splits.Role | None:
    split = splits.split_of(place)
    return split.role if split else None


def _beside(each: Stored) -> str:
    return paths.folder_of(safe_name(each.name, each.name))


def _own_folder(each: Stored) -> str:
    name = safe_name(each.name, each.name)
    suffixes = (
        suffix for suffix in (*archives.SUFFIXES, ".parquet") if name.lower().endswith(suffix)
    )
    return name[: len(name) - len(next(suffixes, ""))] + "/"


def _add(places: _Places, each: Stored, folder: str) -> None:
    if name := _first_clash(places, each, folder):
        raise _clash(name)
    places.update((folder + name, f"{each.content}/{name}") for name in each.record.files)


def _first_clash(places: _Places, each: Stored, folder: str) -> str | None:
    """The parts of a corpus often repeat its README, which is no clash."""
    for name in each.record.files:
        if (other := places.get(folder + name)) and not filecmp.cmp(
            other, each.content / name, False
        ):
            return folder + name
    return None


def _clash(name: str) -> UserError:
    return UserError(
        f"two parts of the source would both write {name}. Fetch each in its own step."
    )


def _metadata(tables: list[Stored]) -> Iterator[bytes]:
    """Hugging Face's audiofolder layout, with every column of every table."""
    ids = [str(row["id"]) for _, row in _rows(tables) if "id" in row]
    # In FLEURS, for one, the id is the sentence's.
    renamed = _OF_THE_ORIGINAL | ({"id"} if len(set(ids)) < len(ids) else set())
    for file, row in _rows(tables):
        fields = {
            f"source_{key}" if columns.canonical(key) in renamed else key: value
            for key, value in row.items()
        }
        yield msgspec.json.encode({"file_name": file, **fields}) + b"\n"


def _rows(tables: list[Stored]) -> Iterator[tuple[str, dict[str, Any]]]:
    for table in tables:
        folder = _own_folder(table)
        with table.rows.open("rb") as lines:
            yield from ((folder + name, row) for name, row in map(msgspec.json.decode, lines))
