"""The results of finished items, in SQLite."""

import errno
import resource
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from voxrecipe.runner.contract.errors import UserError, describe_os_error
from voxrecipe.runner.contract.stored import require_version

INDEX_VERSION = 1

Row = tuple[bytes, str | None]
"""An item's encoded result, and the digest of the file that it wrote."""


class ItemIndex:
    def __init__(self, path: Path) -> None:
        self._path = path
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
        self._database = sqlite3.connect(f"{self._path.as_uri()}?nolock=1", uri=True)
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
        self._write("REPLACE INTO items VALUES (?, ?, ?)", ((key, *rows[key]) for key in rows))
        self.rows |= rows

    def keep_only(self, keys: set[str]) -> None:
        self._write("DELETE FROM items WHERE key = ?", ((key,) for key in self.rows.keys() - keys))

    def close(self) -> None:
        self._database.close()

    def _write(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        try:
            with self._database:
                self._database.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: sqlite3.Error) -> UserError:
        # That is all that SQLite says of `ulimit -f`, and it has rolled the file back by now.
        if "disk I/O error" in str(error) and resource.getrlimit(resource.RLIMIT_FSIZE)[0] >= 0:
            return UserError(describe_os_error(OSError(errno.EFBIG, "", str(self._path))))
        return UserError(f"{self._path}: {error}. Free some space there, and run again.")
