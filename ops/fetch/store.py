"""Each object of a source, downloaded and unpacked once, in the step's work folder."""

import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

import msgspec

from voxrecipe.ops.fetch import archives
from voxrecipe.ops.fetch.params import FetchParams
from voxrecipe.ops.fetch.remote import BLOCK_BYTES, Object, Remote
from voxrecipe.ops.fetch.unpacking import Unpacking, safe_name
from voxrecipe.runner.api import (
    Step,
    Unreachable,
    UserError,
    file_sha256,
    missing_extra,
    query_digest,
    replacing,
)

Kind = Literal["file", "archive", "parquet"]

_KEY_VERSION, _VERSION = 1, 2
_RECORD = "record.json"
_ATTEMPTS = 3
_PAUSE_SECONDS = 0.5


class Record(msgspec.Struct):
    """Written last, so an object that has one is whole."""

    version: int
    kind: Kind
    sha256: str
    size: int
    files: list[str]
    stamp: str
    """Of the files' sizes and times. The output shares them, and somebody may edit that."""
    warnings: list[str]


class Stored(msgspec.Struct):
    name: str
    folder: Path
    record: Record
    reused: bool

    @property
    def content(self) -> Path:
        return self.folder / "content"

    @property
    def rows(self) -> Path:
        return self.folder / "rows.jsonl"


class Store:
    def __init__(self, params: FetchParams, remote: Remote | None, step: Step) -> None:
        """`remote` is None for local files, which are unpacked from where they are."""
        self._params, self._remote, self._step = params, remote, step
        self._root = step.work / "objects"
        # Another query may give other content of the same name, size and date.
        self._query = query_digest(params.source) if remote and not params.sha256 else ""
        # One at a time: the disk is the limit, and each parquet file takes its share of memory.
        self._unpacking = threading.Lock()

    def get(self, wanted: Object, sha256: str | None, advance: Callable[[int], None]) -> Stored:
        """`sha256` is checked before anything is unpacked. `advance` counts bytes."""
        self._stop_if_asked()
        folder = self._folder(wanted)
        if self._step.forced:
            shutil.rmtree(folder, ignore_errors=True)
        record = _intact_record(folder)
        if record and sha256 in (None, record.sha256):
            advance(wanted.size or 0)
            return Stored(wanted.name, folder, record, reused=True)

        (folder / _RECORD).unlink(missing_ok=True)
        shutil.rmtree(folder / "content", ignore_errors=True)
        (folder / "content").mkdir(parents=True)
        download = folder / "download"
        if self._remote:
            self._download(self._remote, wanted, download, advance)
        packed = download if self._remote else Path(wanted.location)
        digest = file_sha256(packed) if self._remote else str(wanted.version)
        if sha256 not in (None, digest):
            download.unlink(missing_ok=True)
            raise wrong_digest(wanted.name, digest, str(sha256))
        size = packed.stat().st_size
        try:
            kind, warnings = self._unpack(wanted.name, packed, size, folder)
        except UserError as error:
            shutil.rmtree(folder / "content")
            if isinstance(error, archives.Damaged):  # Perhaps on the way, so try afresh next time.
                download.unlink(missing_ok=True)
            raise
        advance(0 if self._remote else size)

        files = sorted(_files_in(folder / "content"))
        record = Record(_VERSION, kind, digest, size, files, _stamp(folder, files), warnings)
        with replacing(folder / _RECORD) as partial:
            # Not msgspec's encoder, which refuses a file name that is not UTF-8.
            partial.write_text(json.dumps(msgspec.structs.asdict(record)))
        download.unlink(missing_ok=True)
        return Stored(wanted.name, folder, record, reused=False)

    def keep_only(self, objects: list[Object]) -> None:
        for folder in set(self._root.iterdir()).difference(map(self._folder, objects)):
            shutil.rmtree(folder)

    def _folder(self, wanted: Object) -> Path:
        # Not by the op's version: a new arrangement of the output is worth no new download.
        key = f"{_KEY_VERSION}\0{self._params.audio_column}\0{wanted.identity}{self._query}"
        return self._root / hashlib.sha256(os.fsencode(key)).hexdigest()[:24]

    def _download(
        self, remote: Remote, wanted: Object, path: Path, advance: Callable[[int], None]
    ) -> None:
        """Continue what an earlier run or attempt left in `path`."""
        with path.open("ab") as file:
            held = file.tell() if wanted.version else file.truncate(0)
            advance(held)
            if 0 < held < (wanted.size or 0):
                self._step.say(f"{wanted.name}: continuing from byte {held:,}")
            failures = start = 0
            while held != wanted.size:
                start = held if wanted.version else 0
                try:
                    for position, block in remote.blocks(wanted, start):
                        if position != held:
                            file.truncate(position)
                        file.write(block)
                        file.flush()
                        advance(position + len(block) - held)
                        held = position + len(block)
                        self._stop_if_asked()
                    break
                except Unreachable:
                    failures = 0 if wanted.version and held > start else failures + 1
                    if failures == _ATTEMPTS:
                        raise
                    time.sleep(_PAUSE_SECONDS * failures)
        # What took several requests could be pieced together from two versions.
        is_pieced = start or held > BLOCK_BYTES
        if wanted.size not in (None, held) or (is_pieced and not remote.is_unchanged(wanted)):
            path.unlink()
            raise UserError(f"{wanted.name}: changed while it was being fetched. Run again.")

    def _unpack(self, name: str, packed: Path, size: int, folder: Path) -> tuple[Kind, list[str]]:
        most = self._params.max_unpacked_gb
        into = Unpacking(name, size, folder / "content", most, self._stop_if_asked)
        kind = _kind_of(name, packed)
        if kind == "archive":
            with self._unpacking:
                archives.unpack(packed, into)
        elif kind == "parquet":
            for problem in missing_extra("pyarrow", "fetch"):
                raise UserError(f"{name}: {problem.message}")
            from voxrecipe.ops.fetch import parquet

            with self._unpacking:
                if not parquet.unpack(
                    packed, into, folder / "rows.jsonl", self._params.audio_column
                ):
                    kind = "file"
        if kind == "file":
            place = into.folder / safe_name(name, name).rpartition("/")[2]
            (os.replace if self._remote else shutil.copyfile)(packed, place)
        return kind, into.warnings

    def _stop_if_asked(self) -> None:
        if self._step.stop_requested:
            raise KeyboardInterrupt


def wrong_digest(name: str, found: str, expected: str) -> UserError:
    return UserError(
        f"{name}: its sha256 is {found}, not {expected}. It has changed, or was damaged on the "
        "way. Run again, and if you trust the new content, put its sha256 in the recipe."
    )


def _kind_of(name: str, path: Path) -> Kind:
    """By the name, or by the content where a URL's name has no suffix."""
    if name.lower().endswith(archives.SUFFIXES):
        return "archive"
    if name.lower().endswith(".parquet"):
        return "parquet"
    if Path(name).suffix not in ("", ".php"):
        return "file"
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            return "parquet"
    return "archive" if archives.is_archive(path) else "file"


def _intact_record(folder: Path) -> Record | None:
    try:
        record = Record(**json.loads((folder / _RECORD).read_bytes()))
        # Version 1 passed a parquet file on whole if its audio was a bare list of samples.
        is_table = record.kind == "file" and record.files[0].lower().endswith(".parquet")
        # Of several audio columns, it took the first, with a warning.
        is_doubtful = is_table or (record.kind == "parquet" and record.warnings)
        is_current = record.version == _VERSION or (record.version == 1 and not is_doubtful)
        return record if is_current and record.stamp == _stamp(folder, record.files) else None
    except (OSError, TypeError, ValueError):
        return None


def _files_in(folder: Path) -> Iterable[str]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name)[len(str(folder)) + 1 :] for name in names)


def _stamp(folder: Path, files: list[str]) -> str:
    statuses = (os.stat(f"{folder}/content/{name}") for name in files)
    stamps = " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)
    return hashlib.sha256(stamps.encode()).hexdigest()
