"""Where a `ResultStore` keeps its files. Each appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.files import STATE_FOLDER, replacing
from voxrecipe.runner.contract.paths import absolute, without_secrets

_FORMAT_FOLDER = "voxrecipe-1"
"""A later format gets a folder of its own, so that two releases can share one location."""
_ATOMIC_UPLOADS = {"s3", "gs", "abfs"}


class Backend(Protocol):
    location: str
    """Fit to be shown."""
    is_remote: bool

    def exists(self, name: str) -> bool: ...

    def open(self, name: str) -> IO[bytes]:
        """Raises FileNotFoundError if it is not there."""

    def put(self, source: Path | bytes, name: str) -> None: ...


def open_cache(location: str) -> Backend:
    if "://" in location:
        return _UrlBackend(location)
    if os.path.isfile(folder := absolute(location, Path.cwd())):
        raise UsageError(f"the cache {folder} is a file. Name a folder, or a URL.")
    return FolderBackend(folder / _FORMAT_FOLDER)


class FolderBackend:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.location, self._root = str(root.parent), root

    def exists(self, name: str) -> bool:
        return (self._root / name).is_file()

    def open(self, name: str) -> IO[bytes]:
        if not self.exists(name):  # A FIFO would never answer.
            raise FileNotFoundError(name)
        return (self._root / name).open("rb")

    def put(self, source: Path | bytes, name: str) -> None:
        if not (marker := self._root / STATE_FOLDER).exists():
            marker.mkdir(parents=True, exist_ok=True)  # Then no step takes the cache for its input.
            with replacing(self._root / ".gitignore") as partial:
                partial.write_bytes(b"*\n")
        with replacing(self._root / name) as partial:
            if isinstance(source, bytes):
                partial.write_bytes(source)
            else:
                shutil.copyfile(source, partial)


class _UrlBackend:
    is_remote = True

    def __init__(self, url: str) -> None:
        self.location, self._url = without_secrets(url), url

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        """Made on first use, so that a run with nothing to do imports no client."""
        import fsspec

        files, root = fsspec.url_to_fs(
            self._url, skip_instance_cache=True, use_listings_cache=False
        )
        return files, f"{root.rstrip('/')}/{_FORMAT_FOLDER}"

    def exists(self, name: str) -> bool:
        files, root = self._connection
        return bool(files.isfile(f"{root}/{name}"))

    def open(self, name: str) -> IO[bytes]:
        files, root = self._connection
        file: IO[bytes] = files.open(f"{root}/{name}", "rb")
        return file

    def put(self, source: Path | bytes, name: str) -> None:
        files, root = self._connection
        target = f"{root}/{name}"

        def send(place: str) -> None:
            if isinstance(source, bytes):
                files.pipe_file(place, source)
            else:
                files.put_file(str(source), place)

        protocols = [files.protocol] if isinstance(files.protocol, str) else files.protocol
        if _ATOMIC_UPLOADS.intersection(protocols):
            send(target)
            return
        partial = f"{target}.{secrets.token_hex(6)}.partial"
        files.makedirs(target.rpartition("/")[0], exist_ok=True)
        try:
            send(partial)
            files.mv(partial, target)
        except BaseException:
            with contextlib.suppress(Exception):
                files.rm_file(partial)
            raise
