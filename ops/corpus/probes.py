"""The rate and length of clips, remembered so that a later run need not open them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.records import Clip
from voxrecipe.runner.api import replacing

_VERSION = 1
_CLOCK_TICK_NS = 2 * 10**9
"""Of the coarsest file system. A file that is younger could change again and keep its stamp."""


class Probe(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sample_rate: int
    frames: int
    stamp: tuple[int, int, int, int] | None
    """Changes whenever the file does. None if it cannot be relied on."""


class _Stored(msgspec.Struct):
    versions: list[str]
    probes: dict[str, Probe]


class Probes:
    """Faults are not remembered, so a bad clip is opened and reported in every run."""

    def __init__(self, file: Path, *, afresh: bool) -> None:
        self._file = file
        # Decoders disagree about the padding of a lossy file.
        self._versions = [str(_VERSION), version("av"), version("soundfile")]
        self._earlier: dict[str, Probe] = {}
        self._new: dict[str, Probe] = {}
        self._settled_ns = time.time_ns() - _CLOCK_TICK_NS
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):  # It only saves work.
            stored = msgspec.msgpack.decode(file.read_bytes(), type=_Stored)
            if stored.versions == self._versions and not afresh:
                self._earlier = stored.probes

    def of(self, clip: Clip) -> Probe:
        stamp = self._stamp(clip.file if "#" in clip.audio else clip.audio)
        if stamp and (earlier := self._earlier.get(clip.audio)) and earlier.stamp == stamp:
            return earlier
        rate, _, frames = audio.probe(clip.audio)
        found = self._new[clip.audio] = Probe(rate, frames, stamp)
        return found

    def save(self, clips: Iterable[Clip]) -> None:
        """Forgets all but `clips`."""
        if self._new:
            earlier = self._earlier
            kept = {clip.audio: earlier[clip.audio] for clip in clips if clip.audio in earlier}
            stored = _Stored(self._versions, kept | self._new)
            with suppress(UnicodeEncodeError), replacing(self._file) as partial:
                partial.write_bytes(msgspec.msgpack.encode(stored))

    def _stamp(self, file: str) -> tuple[int, int, int, int] | None:
        try:
            status = os.stat(file)
        except OSError:
            return None
        if status.st_ctime_ns > self._settled_ns:
            return None
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
