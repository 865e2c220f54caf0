"""Content digests of files, remembered for as long as the file system says nothing happened."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.store import listing
from voxrecipe.runner.store.file_reading import UNREADABLE, file_digest, stamp
from voxrecipe.runner.store.reader_processes import read_on_all_cores

_CLOCK_TICK_SECONDS = 0.02
_COARSE_CLOCK_TICK_SECONDS = 2.0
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
    def label(self) -> str:
        """For records. Only a folder's covers its names, and one file's is its own digest."""
        if self.root.endswith(os.sep):
            return f"sha256:{self.digest}"
        if len(self.digest_list) == 1:
            return f"sha256:{self.digest_list[0]}"
        return f"sha256:{hashlib.sha256(','.join(self.digest_list).encode()).hexdigest()}"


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

    def digests(self, label: str, paths: Sequence[str]) -> list[str]:
        """Of files that are about to move, and so are not worth remembering here."""
        return self._read(file_digest, f"hashing {label}", paths)

    def _read(self, read: Callable[[str], str], label: str, paths: Sequence[str]) -> list[str]:
        with self._console.progress(label, len(paths)) as bar:
            return read_on_all_cores(read, paths, lambda done: bar.advance(len(done)), self._stop)

    def snapshot(
        self, scope: str, root: str, names: Sequence[str], known: Snapshot | None = None
    ) -> Snapshot:
        """Hash those of `names` that changed since the last snapshot of `scope`.

        A caller that has just published these files gives what it knows: their digests, and the
        stamps of those that it left alone.
        """
        cache_file, taken_ns = self._cache_file(scope), time.time_ns()
        if known:
            stamps = [known.stamps[name] or stamp(root + name) for name in names]
            digests = list(known.digest_list)
        else:
            old_names, old_stamps, old_digests = listing.load(cache_file, 3)
            stamps = self._read(stamp, "looking for changes", [root + name for name in names])
            if old_stamps == stamps and old_names == list(names):
                return Snapshot(root, names, old_digests, stamps)
            old = dict(zip(zip(old_names, old_stamps, strict=True), old_digests, strict=True))
            digests = [old.get(pair, UNREADABLE) for pair in zip(names, stamps, strict=True)]
        changed = [index for index, digest in enumerate(digests) if not digest and stamps[index]]

        def save() -> None:
            if self._remember:
                # A stamp of "?" matches no file, so that one is read again next time.
                trusted = list(stamps)
                moved = (at for at, old in enumerate(known.stamp_list if known else ()) if not old)
                for index in (*changed, *moved):
                    if not digests[index] or _is_racy(stamps[index], taken_ns):
                        trusted[index] = "?"
                listing.save(cache_file, names, trusted, digests)

        unread = [root + names[index] for index in changed]
        saved_at = time.monotonic()

        def report(done: list[tuple[int, str]]) -> None:
            nonlocal saved_at
            for place, digest in done:
                digests[changed[place]] = digest
            progress.advance(len(done))
            if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                save()
                saved_at = time.monotonic()

        try:
            with self._console.progress(f"hashing {scope}", len(unread)) as progress:
                read_on_all_cores(file_digest, unread, report, self._stop)
        finally:
            save()
        return Snapshot(root, names, digests, stamps)
