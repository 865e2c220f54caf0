"""The results of finished items, in SQLite."""

import errno
import hashlib
import resource
import sqlite3
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from voxrecipe.runner.contract.errors import UserError, describe_os_error
from voxrecipe.runner.contract.stored import require_version

INDEX_VERSION = 1
R = TypeVar("R")

Row = tuple[bytes, str | None]
"""An item's encoded result, and the digest of the file that it wrote."""


class ItemIndex:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self.used: set[str] = set()
        try:
            self.rows = self._open()
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from error
        except sqlite3.DatabaseError:  # Damaged. It only saves work, so it can start again.
            self.close()
            path.unlink()
            self.rows = self._open()

    def _open(self) -> dict[str, Row]:
        # The run holds the whole output folder, and cloud drives do not honour SQLite's locks.
        self._database = sqlite3.connect(
            f"{self._path.as_uri()}?nolock=1", uri=True, check_same_thread=False
        )
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        require_version(self._path, version, INDEX_VERSION)
        if version == 0:
            self._database.executescript(
                "BEGIN;"
                "CREATE TABLE items (key TEXT PRIMARY KEY, result BLOB, file TEXT) WITHOUT ROWID;"
                f"PRAGMA user_version = {INDEX_VERSION};"
                "COMMIT;"
            )
        query = self._database.execute("SELECT key, result, file FROM items")
        return {key: (result, file) for key, result, file in query}

    def add(self, rows: dict[str, Row]) -> None:
        in_order = ((key, *rows[key]) for key in sorted(rows))  # SQLite is twice as quick then.
        self._write("REPLACE INTO items VALUES (?, ?, ?)", in_order)
        self.rows |= rows

    def forget_unused(self) -> None:
        unused = self.rows.keys() - self.used
        self._write("DELETE FROM items WHERE key = ?", ((key,) for key in unused))

    def __enter__(self) -> "ItemIndex":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def _write(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        try:
            with self._lock, self._database:
                self._database.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: sqlite3.Error) -> UserError:
        # That is all that SQLite says of `ulimit -f`, and it has rolled the file back by now.
        if "disk I/O error" in str(error) and resource.getrlimit(resource.RLIMIT_FSIZE)[0] >= 0:
            return UserError(describe_os_error(OSError(errno.EFBIG, "", str(self._path))))
        return UserError(f"{self._path}: {error}. Free some space there, and run again.")


@dataclass(frozen=True)
class IndexedMemo(Generic[R]):
    """The `Memo` that an op is given: rows of the index that name no file."""

    index: ItemIndex
    kind: type[R]
    versions: Sequence[object]
    forced: bool

    def key(self, *causes: object) -> str:
        return hashlib.sha256(msgspec.json.encode([*self.versions, *causes])).hexdigest()[:32]

    def find(self, keys: Sequence[str]) -> dict[str, R]:
        self.index.used.update(keys)
        rows, decode = (
            {} if self.forced else self.index.rows,
            msgspec.json.Decoder(self.kind).decode,
        )
        return {key: decode(rows[key][0]) for key in keys if key in rows}

    def add(self, results: Mapping[str, R]) -> None:
        self.index.used.update(results)
        self.index.add({key: (msgspec.json.encode(each), None) for key, each in results.items()})
