"""A finished step, described apart from its folder: what a `ResultStore` holds.

A bundle lists files by digest, and their contents are stored beside it. One from the shared cache
was written by someone else, so every name in it is checked before it is used as a path.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Annotated

import msgspec

from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.store import records
from voxrecipe.runner.store.hashing import Snapshot
from voxrecipe.runner.store.item_index import ItemIndex, Row
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.outputs import WHOLE, slot_name
from voxrecipe.runner.store.records import StepRecord

BUNDLE_VERSION = 1
_CHECKSUM_BYTES = 32


class Damaged(Exception):
    """A stored result cannot be used. The step runs as if it were not there."""


class File(msgspec.Struct, array_like=True, frozen=True, gc=False):
    raw_name: bytes
    """A file name need not be UTF-8."""
    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: int

    @property
    def name(self) -> str:
        return os.fsdecode(self.raw_name)


class Bundle(msgspec.Struct, kw_only=True):
    version: int = BUNDLE_VERSION
    record: StepRecord
    outputs: dict[str, list[File]]
    sections: bytes
    items: dict[str, Row]
    """So that one changed clip still costs one clip."""
    work: list[File] = []
    """What the outputs need from the step's work folder."""
    is_work_absolute: bool = True
    """Whether the outputs name those files by absolute paths."""
    key: str = ""
    roots: dict[str, bytes] = {}
    """The folders that absolute paths in its files start with."""

    @property
    def files(self) -> list[File]:
        return [file for files in (*self.outputs.values(), self.work) for file in files]

    def encode(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return hashlib.sha256(body).digest() + body


def bundle_of(folder: StepFolder, record: StepRecord, outputs: Mapping[str, Snapshot]) -> Bundle:
    items, sections = {}, b""
    if folder.item_index.exists():
        with ItemIndex(folder.item_index) as index:
            items = index.rows
    with contextlib.suppress(FileNotFoundError):
        sections = folder.sections.read_bytes()
    files = {name: files_of(each.root, each.digests.items()) for name, each in outputs.items()}
    return Bundle(record=record, outputs=files, sections=sections, items=items, key=record.identity)


def files_of(root: str, digests: Iterable[tuple[str, str]]) -> list[File]:
    return [
        File(os.fsencode(name), digest, os.path.getsize(root + name)) for name, digest in digests
    ]


def decode(content: bytes | bytearray) -> Bundle:
    checksum, body = content[:_CHECKSUM_BYTES], memoryview(content)[_CHECKSUM_BYTES:]
    if hashlib.sha256(body).digest() != checksum:
        raise Damaged("its checksum is wrong")
    try:
        bundle = msgspec.msgpack.decode(body, type=Bundle)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Damaged(str(error)) from None
    if bundle.version > BUNDLE_VERSION or bundle.record.version > records.STEP_VERSION:
        raise Damaged("a newer voxrecipe wrote it")
    return bundle


def check_names(bundle: Bundle, step: PlannedStep, folder: StepFolder) -> None:
    """Raises Damaged unless it has the step's outputs, and all of it stays in the step's folder."""
    if bundle.outputs.keys() != step.op.outputs.keys():
        raise Damaged("it has other outputs than the step")
    filenames = records.filenames(step.op, bundle.record).values()
    names = [*filenames, *(file.name for file in bundle.work)]
    for files in bundle.outputs.values():
        if (inside := [file.name for file in files]) != [WHOLE]:
            names += inside
    for name in names:
        if "\0" in name or {"", ".", ".."} & {*name.split("/")}:
            raise Damaged(f"it names the file {name!r}")
    for slot in map(slot_name, filenames):
        is_the_users = os.path.lexists(folder.path / slot) and not (folder.written / slot).exists()
        is_reserved = slot.casefold() in (folder.work.name, folder.edits.name)
        if slot.startswith(".") or is_reserved or is_the_users:
            raise Damaged(f"its output would replace {folder.path / slot}")
