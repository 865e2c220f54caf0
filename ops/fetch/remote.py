"""List and read the objects behind a URL, through fsspec. No error from here holds a secret."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import fsspec

from voxrecipe.ops.fetch.params import scheme_of
from voxrecipe.runner.api import Unreachable, UserError, map_threads, without_secrets

BLOCK_BYTES = 8 << 20

_VERSION_KEYS = ("ETag", "generation", "blob_id", "Last-Modified", "mtime")
"""What each kind of server changes along with the content, in order of preference."""
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_MOST_IN_RANGE = 1_000_000
_NO_ANSWER = re.compile("Connect|Timeout|Offline|gaierror|Payload|IncompleteRead|Disconnected")
"""The libraries' errors share no base class, but their names agree."""
_SILENCE_SECONDS = 60
_LISTERS = 8


class Object(NamedTuple):
    name: str
    """Its path below the source."""
    location: str
    size: int | None
    version: str | None
    """Changes when the content does. None if the server gives no such thing."""

    @property
    def identity(self) -> str:
        return f"{self.name}\0{self.size}\0{self.version or self.location}"


def version_of(objects: list[Object]) -> str:
    listing = "\n".join(each.identity for each in objects).encode(errors="surrogateescape")
    return f"listing:{hashlib.sha256(listing).hexdigest()}"


class Remote:
    """A bucket, a hub repository or the like: a file system with folders."""

    def __init__(self, url: str, files: Any) -> None:
        self._url, self._files = url, files

    def objects(self) -> list[Object]:
        parts = map_threads(self._listed, _expanded(self._url), _LISTERS)
        return sorted((each for part in parts for each in part), key=lambda each: each.name)

    def blocks(self, wanted: Object, start: int) -> Iterator[tuple[int, bytes]]:
        """Each with its position. They begin at 0 if the server cannot begin at `start`."""
        with self._explained(wanted.name):
            yield from self._blocks(wanted, start)

    def is_unchanged(self, wanted: Object) -> bool:
        with self._explained(wanted.name):
            self._files.invalidate_cache()
            return _version(self._files.info(wanted.location)) in (wanted.version, None)

    def _listed(self, url: str) -> list[Object]:
        with self._explained(None if url == self._url else url):
            if not (objects := self._objects(url)):
                raise FileNotFoundError
            return objects

    def _objects(self, url: str) -> list[Object]:
        path = self._files._strip_protocol(url).rstrip("/")
        fixed = re.split(r"[*{]", self._files._strip_protocol(self._url).rstrip("/"))[0]
        if "*" in path:
            found = self._files.glob(path, detail=True)
        else:
            found = self._files.find(path, detail=True)
        is_folder = fixed == path and path not in found
        # By depth, since the hub's client may spell a revision in its own way.
        depth = fixed.count("/") + is_folder
        objects = (
            Object(location.split("/", depth)[-1], location, info["size"], _version(info))
            for location, info in found.items()
            if info["type"] == "file" and not location.endswith("/")
        )
        return [each for each in objects if not re.search(r"(^|/)\.[^./]", each.name)]

    def _blocks(self, wanted: Object, start: int) -> Iterator[tuple[int, bytes]]:
        with self._files.open(wanted.location, "rb", cache_type="none") as file:
            file.seek(start)
            while block := file.read(BLOCK_BYTES):
                yield start, block
                start += len(block)

    @contextmanager
    def _explained(self, name: str | None) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            where = without_secrets(self._url) + (f" ({without_secrets(name)})" if name else "")
            # Not chained: the cause would bring a signed URL into a traceback.
            raise _explanation(where, error, urlsplit(self._url).query) from None


class _Web(Remote):
    """A web server lists no folders, and is read in one request."""

    def _objects(self, url: str) -> list[Object]:
        info, name = self._files.info(url), unquote(urlsplit(url).path.rpartition("/")[2])
        if info.get("mimetype") == "text/html" and "." not in name:
            raise UserError(
                f"{without_secrets(url)}: a web page, not a file. Give the file's own URL, or "
                "several as shard-{000..009}.tar. A hub dataset is hf://datasets/OWNER/NAME."
            )
        return [Object(name or "download", url, info["size"], _version(info))]

    def _blocks(self, wanted: Object, start: int) -> Iterator[tuple[int, bytes]]:
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        # With a size, fsspec does not ask for it again.
        options = {"block_size": 0, "size": wanted.size, "headers": headers}
        with self._files.open(wanted.location, "rb", **options) as file:
            start = start if file.r.status == 206 else 0
            while block := file.read(BLOCK_BYTES):
                yield start, block
                start += len(block)


def open_remote(url: str, anonymous: bool) -> Remote:
    """Each library finds its credentials in its own usual places."""
    scheme, fresh = scheme_of(url), {"skip_instance_cache": True}
    if scheme in ("http", "https"):
        import aiohttp

        # aiohttp's own limit is five minutes for the whole download.
        timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        client = {"timeout": timeout, "trust_env": True}
        return _Web(
            url, fsspec.filesystem("http", client_kwargs=client, encoded="%" in url, **fresh)
        )
    if scheme == "gs":
        # Its default class also opens a gRPC channel, for features that reading does not need.
        from gcsfs.core import GCSFileSystem

        return Remote(url, GCSFileSystem(**({"token": "anon"} if anonymous else {}), **fresh))
    options = {"s3": {"anon": True}, "hf": {"token": False}}.get(scheme, {}) if anonymous else {}
    return Remote(url, fsspec.filesystem(scheme, **options, **fresh))


def _expanded(url: str) -> list[str]:
    """WebDataset's way to name many shards: `shard-{000..009}.tar`."""
    if not (match := _RANGE.search(url)):
        return [url]
    numbers = range(int(match[1]), int(match[2]) + 1)
    if not 0 < len(numbers) <= _MOST_IN_RANGE:
        raise UserError(f"{without_secrets(url)}: {match[0]} must count up, to a million at most.")
    return [url.replace(match[0], str(number).zfill(len(match[1])), 1) for number in numbers]


def _version(info: dict[str, Any]) -> str | None:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)


def _explanation(where: str, error: BaseException, query: str) -> UserError:
    causes = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    kinds = " ".join(type(each).__name__ for each in causes)
    statuses = {_status(each) for each in causes}
    # fsspec calls every failure of a web server FileNotFoundError, with the true one as its cause.
    told = causes[1] if isinstance(error, FileNotFoundError) and len(causes) > 1 else error
    reason = without_secrets(str(told)).partition("\n")[0] or type(told).__name__
    reason = reason.replace(query, "...") if query else reason

    if statuses & {401, 403} or re.search("Permission|Credential|Gated", kinds):
        return UserError(
            f"{where}: access is refused ({reason}). Log in as that service's own tools do, "
            "or for public data set anonymous: true."
        )
    if re.search("SSL|Certificate", kinds):
        return UserError(f"{where}: the server's certificate is not trusted ({reason}).")
    if _NO_ANSWER.search(kinds) or statuses & {429, 500, 502, 503, 504}:
        return Unreachable(f"{where}: the server does not answer ({reason}).")
    if isinstance(error, FileNotFoundError):
        return UserError(
            f"{where}: nothing is there. Check the URL, and your login if it is private."
        )
    return UserError(f"{where}: cannot be fetched ({reason}).")


def _status(error: BaseException) -> object:
    response = getattr(error, "response", None)
    found = getattr(error, "status", None) or getattr(response, "status_code", None)
    return found or getattr(error, "code", None)
