"""Content digests of files, remembered for as long as the file system says nothing happened."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.files import file_sha256
from voxrecipe.runner.contract.pool import in_batches
from voxrecipe.runner.engine import listing

UNREADABLE = ""
"""The digest of a file that is missing or cannot be read."""

_CLOCK_TICK_SECONDS = 0.02
_COARSE_CLOCK_TICK_SECONDS = 2.0

_THREADS = 32  # A network drive keeps each of them waiting for most of the time.
_STAT_CHUNK = 16
_SLOW_STAT_SECONDS = 0.0002
_SLOW_CHUNKS_IN_A_ROW = 3
_FEW_FILES = 1000
_SAVE_EVERY_SECONDS = 30


@dataclass(frozen=True)
class Snapshot:
    """The files that make up an input or an output, by their path from `root`."""

    root: str
    """Ends with a separator, or is empty where the names are absolute."""
    names: Sequence[str]
    digest_list: Sequence[str]
    stamp_list: Sequence[str]

    @cached_property
    def digests(self) -> dict[str, str]:
        return dict(zip(self.names, self.digest_list, strict=True))

    @cached_property
    def stamps(self) -> dict[str, str]:
        return dict(zip(self.names, self.stamp_list, strict=True))

    @cached_property
    def digest(self) -> str:
        """Of the names and contents. It stays the same when the whole is moved."""
        return hashlib.sha256(listing.encode([self.names, self.digest_list])).hexdigest()

    @cached_property
    def content_digest(self) -> str:
        """Of the contents alone, in order. For one file, that is the file's own digest."""
        if len(self.digest_list) == 1:
            return self.digest_list[0]
        return hashlib.sha256(",".join(self.digest_list).encode()).hexdigest()


def file_digest(path: str | Path) -> str:
    try:
        return file_sha256(path)
    except OSError:
        return UNREADABLE


def stamp(path: str) -> str:
    """Changes whenever the file does: unlike mtime, ctime and inode cannot be put back."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    return f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size} {status.st_ino}"


def _is_racy(file_stamp: str, taken_ns: int) -> bool:
    """Whether the file could change again within the same tick of its file system's clock."""
    changed_ns = int(file_stamp.partition(" ")[0] or 0)
    tick = _CLOCK_TICK_SECONDS if changed_ns % 10**7 else _COARSE_CLOCK_TICK_SECONDS
    return abs(taken_ns - changed_ns) < tick * 1e9


class Hasher:
    def __init__(
        self, cache: Path, console: Console, stop: threading.Event, *, remember: bool = True
    ) -> None:
        self._cache = cache
        self._console = console
        self._stop = stop
        self._remember = remember

    def _cache_file(self, scope: str) -> Path:
        return self._cache / hashlib.sha256(os.fsencode(scope)).hexdigest()[:32]

    def snapshot(
        self,
        scope: str,
        root: str,
        names: Sequence[str],
        untouched: Mapping[str, str] | None = None,
        known: Mapping[str, str] | None = None,
    ) -> Snapshot:
        """Hash those of `names` that changed since the last snapshot of `scope`.

        A caller that has just written some of the files can give their digests as `known`, and
        the earlier stamps of those that it left alone as `untouched`.
        """
        cache_file = self._cache_file(scope)
        old_names, old_stamps, old_digests = listing.load(cache_file, 3)
        taken_ns = time.time_ns()
        if untouched:
            stamps = [untouched.get(name) or stamp(root + name) for name in names]
        else:
            stamps = self._stamps([root + name for name in names])
        if old_stamps == stamps and old_names == list(names) and not known:
            return Snapshot(root, names, old_digests, stamps)

        old = dict(zip(zip(old_names, old_stamps, strict=True), old_digests, strict=True))
        digests = [old.get(pair, UNREADABLE) for pair in zip(names, stamps, strict=True)]
        if known:
            digests = [known.get(name, digest) for name, digest in zip(names, digests, strict=True)]
        changed = [index for index, digest in enumerate(digests) if not digest and stamps[index]]

        def save() -> None:
            if self._remember:
                # A stamp of "?" matches no file, so that one is read again next time.
                trusted = list(stamps)
                for index in changed:
                    if not digests[index] or _is_racy(stamps[index], taken_ns):
                        trusted[index] = "?"
                listing.save(cache_file, names, trusted, digests)

        def read(index: int) -> None:
            digests[index] = file_digest(root + names[index])

        try:
            saved_at = time.monotonic()
            with self._console.progress(f"hashing {scope}", len(changed)) as progress:
                for count in self._read_all(read, changed):
                    progress.advance(count)
                    if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                        save()
                        saved_at = time.monotonic()
        finally:
            save()
        return Snapshot(root, names, digests, stamps)

    def _read_all(self, read: Callable[[int], None], jobs: list[int]) -> Iterator[int]:
        """Yields how many more are done. Many small files on a local disk are quickest unshared."""
        done = slow_chunks = 0
        while len(jobs) - done > _FEW_FILES and slow_chunks < _SLOW_CHUNKS_IN_A_ROW:
            if self._stop.is_set():
                raise KeyboardInterrupt
            started = time.perf_counter()
            for job in jobs[done : done + _STAT_CHUNK]:
                read(job)
            is_slow = time.perf_counter() - started > _STAT_CHUNK * _SLOW_STAT_SECONDS
            slow_chunks, done = slow_chunks + 1 if is_slow else 0, done + _STAT_CHUNK
            yield _STAT_CHUNK
        yield from map(len, in_batches(read, jobs[done:], _THREADS, self._stop))

    def _stamps(self, paths: list[str]) -> list[str]:
        """Threads would only slow a local disk, so they join in once the disk proves slow."""
        stamps: list[str] = []
        slow_chunks = 0
        while len(stamps) < len(paths) and slow_chunks < _SLOW_CHUNKS_IN_A_ROW:
            started = time.perf_counter()
            stamps += map(stamp, paths[len(stamps) : len(stamps) + _STAT_CHUNK])
            is_slow = time.perf_counter() - started > _STAT_CHUNK * _SLOW_STAT_SECONDS
            slow_chunks = slow_chunks + 1 if is_slow else 0
        rest = paths[len(stamps) :]
        found: dict[str, str] = {}
        with self._console.progress("looking for changes", len(rest)) as progress:
            for batch in in_batches(stamp, rest, _THREADS, self._stop):
                found.update(batch)
                progress.advance(len(batch))
        return stamps + [found[path] for path in rest]
