"""libsndfile and FFmpeg behind one interface. The file's suffix chooses between them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import soundfile
from numpy.typing import NDArray

from voxrecipe.ops.corpus.paths import suffix
from voxrecipe.ops.kinds import AUDIO_SUFFIXES, SNDFILE_SUFFIXES
from voxrecipe.runner.api import ItemError

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer

Samples = NDArray[np.float32]

BLOCK_SAMPLES = 1 << 20
"""Samples in a block, over all channels. Most clips fit in one, and it takes only megabytes."""
_FLAC_HEAD = 26
_SPHERE_HEAD = 1024
RATES = range(1_000, 768_001)


class AudioError(ItemError):
    """A file whose samples cannot be trusted."""

    def __init__(self, path: str | Path, check: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.check, self.reason = path, check, reason

    def __reduce__(self) -> tuple[object, ...]:
        return AudioError, (self.path, self.check, self.reason)


class Decoder(Protocol):
    sample_rate: int
    channels: int
    frames: int | None
    """None unless the header states it exactly."""
    estimated_seconds: float
    """From the header, for progress. 0 if it has none."""
    seeks: bool
    """Whether `blocks` can reach `start` without decoding all that lies before it."""

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        """Arrays of [frames, channels] from frame `start` on, each of about `size` samples."""


@contextmanager
def open_file(path: str | Path) -> Iterator[Decoder]:
    kind = suffix(str(path))
    if kind not in AUDIO_SUFFIXES:
        known = ", ".join(sorted(AUDIO_SUFFIXES))
        raise AudioError(path, "undecodable", f"not a kind of audio that voxrecipe reads ({known})")
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_SPHERE_HEAD)
    except OSError as error:
        raise AudioError(path, "missing-audio", f"cannot be read ({error.strerror})") from error
    if not head:
        raise AudioError(path, "undecodable", "the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise AudioError(path, "undecodable", "a Git LFS pointer, not audio. Run: git lfs pull")
    by_sndfile = kind in SNDFILE_SUFFIXES and (kind != ".flac" or _is_ordinary_flac(head))
    if head.startswith(b"NIST_1A") and b"embedded-shorten" in head:
        by_sndfile = False
    with (_open_sndfile if by_sndfile else _open_ffmpeg)(path) as decoder:
        if decoder.sample_rate not in RATES:
            reason = f"its header claims {decoder.sample_rate} Hz, which is no audio rate"
            raise AudioError(path, "undecodable", reason)
        yield decoder


def _is_ordinary_flac(head: bytes) -> bool:
    """libsndfile needs 8, 16 or 24 bits, and the length that a streaming encoder leaves out."""
    fields = int.from_bytes(head[18:_FLAC_HEAD], "big")
    bits, frames = (fields >> 36 & 31) + 1, fields % 2**36
    return head.startswith(b"fLaC") and bits in (8, 16, 24) and frames > 0


def _undecodable(path: str | Path, cause: str | None) -> AudioError:
    reason = f"cannot be decoded ({(cause or 'unknown cause').rstrip('.')})"
    return AudioError(path, "undecodable", f"{reason}. It is damaged, or has the wrong suffix")


def _truncated(path: str | Path, seconds: float, promised: float | None = None) -> AudioError:
    of = "" if promised is None else f" of the {promised:.2f} s that its header promises"
    return AudioError(path, "truncated", f"truncated: breaks off after {seconds:.2f} s{of}")


@contextmanager
def _open_sndfile(path: str | Path) -> Iterator[Decoder]:
    try:
        file = soundfile.SoundFile(os.fsencode(path))
    except soundfile.LibsndfileError as error:
        raise _undecodable(path, error.error_string) from error
    with file:
        yield _Sndfile(path, file)


class _Sndfile:
    # libsndfile reads what there is of a cut file, and mentions the rest only in its log.
    _SHORT_CHUNK = re.compile(r"^ *(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)", re.M)
    _CUT_OGG = ("lacks an end-of-stream bit", "Junk after the last page")
    _UNSTATED = 0x7FFF0000
    """A recorder that writes to a pipe claims about as many bytes as the field holds."""
    seeks = True

    def __init__(self, path: str | Path, file: soundfile.SoundFile) -> None:
        self._path, self._file = path, file
        self.sample_rate: int = file.samplerate
        self.channels: int = file.channels
        self.frames: int | None = file.frames
        log = file.extra_info
        self.estimated_seconds = seconds = file.frames / file.samplerate
        if chunk := self._SHORT_CHUNK.search(log):
            promised, present = int(chunk[1]), int(chunk[2])
            if 0 < present < promised - 1 < self._UNSTATED:
                raise _truncated(path, seconds, seconds * promised / present)
        elif file.frames >= 1 << 62 or all(sign in log for sign in self._CUT_OGG):
            raise AudioError(path, "truncated", "truncated: the end of the file is missing")

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        position, end = start, self._file.frames
        try:
            if 0 < start < end:
                self._file.seek(start)
            while position < end:
                count = min(max(size // self.channels, 1), end - position)
                block = self._file.read(count, dtype="float32", always_2d=True)
                if not len(block):
                    raise _truncated(
                        self._path, position / self.sample_rate, end / self.sample_rate
                    )
                position += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            reason = (
                f"truncated or damaged: its {end / self.sample_rate:.2f} s cannot all be decoded"
            )
            raise AudioError(self._path, "truncated", reason) from error


@contextmanager
def _open_ffmpeg(path: str | Path) -> Iterator[Decoder]:
    import av

    # Left to itself, FFmpeg would follow a playlist that is named like audio to other files.
    options = {"format_whitelist": "aac,amr,asf,flac,matroska,mov,mp3,nistsphere,ogg,wav"}
    # Before 19, PyAV refuses a file whose title is not UTF-8 unless it is told otherwise.
    tags: dict[str, Any] = {}
    if int(av.__version__.partition(".")[0]) < 19:
        tags["metadata_errors"] = "replace"
    try:
        container = av.open(os.path.abspath(path), "r", options=options, **tags)
    except av.FFmpegError as error:
        raise _undecodable(path, error.strerror) from error
    with container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise _undecodable(path, "no audio stream")
        yield _Ffmpeg(path, container)


class _Ffmpeg:
    _DTYPES: ClassVar = {
        "u8": "u1",
        "s16": "i2",
        "s32": "i4",
        "s64": "i8",
        "flt": "f4",
        "dbl": "f8",
    }
    _SLACK_SECONDS = 0.25
    """Lossy encoders pad both ends, and containers disagree about whether the padding counts."""
    seeks = False

    def __init__(self, path: str | Path, container: "InputContainer") -> None:
        self._path, self._container = path, container
        self._stream = stream = container.streams.audio[0]
        stream.codec_context.thread_count = 1
        self.sample_rate: int = stream.codec_context.sample_rate
        self.channels: int = len(stream.codec_context.layout.channels)
        if not self.sample_rate or not self.channels:
            raise _undecodable(path, "no audio stream")
        kind = container.format.name
        self.frames = (stream.duration or None) if kind == "flac" else None
        self.estimated_seconds = (container.duration or 0) / 1e6
        self._promised = None
        # Without a LAME header, which also sets the start, an MP3's length is only an estimate.
        if kind != "aac" and (kind != "mp3" or stream.start_time):
            if stream.duration and stream.time_base:
                self._promised = float(stream.duration * stream.time_base)
            elif container.duration and len(container.streams) == 1:
                self._promised = container.duration / 1e6

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        from av import FFmpegError

        pending: list[NDArray[np.generic]] = []
        position = held = 0
        try:
            # From the beginning, whatever `start` is: FFmpeg does not seek to an exact sample.
            for frame in self._container.decode(self._stream):
                skip, position = max(start - position, 0), position + frame.samples
                if position <= start:
                    continue
                pending.append(self._samples(frame)[skip:])
                held += pending[-1].size
                if held >= size:
                    yield _as_float(pending)
                    pending, held = [], 0
        except FFmpegError as error:
            if not position:
                raise _undecodable(self._path, error.strerror) from error
            if self._promised is None or self._falls_short(position):
                raise _truncated(self._path, position / self.sample_rate, self._promised) from error
        if pending:
            yield _as_float(pending)
        if self._falls_short(position):
            raise _truncated(self._path, position / self.sample_rate, self._promised)

    def _falls_short(self, position: int) -> bool:
        if self.frames:
            return position < self.frames
        return position / self.sample_rate < (self._promised or 0) - self._SLACK_SECONDS

    def _samples(self, frame: "AudioFrame") -> NDArray[np.generic]:
        if frame.sample_rate != self.sample_rate or len(frame.layout.channels) != self.channels:
            raise _undecodable(self._path, "its rate or channels change part-way")
        # `to_ndarray` would copy, and costs a third as much as decoding the frame.
        dtype = self._DTYPES[frame.format.name.removesuffix("p")]
        planes: tuple[Any, ...] = frame.planes
        if len(planes) > 1:
            return np.stack([np.frombuffer(plane, dtype, frame.samples) for plane in planes], 1)
        interleaved = np.frombuffer(planes[0], dtype, frame.samples * self.channels)
        return interleaved.reshape(-1, self.channels)


def _as_float(parts: list[NDArray[np.generic]]) -> Samples:
    converted, dtype = np.concatenate(parts, dtype=np.float32), parts[0].dtype
    if dtype.kind in "iu":
        converted *= 2.0 ** (1 - 8 * dtype.itemsize)
    if dtype.kind == "u":
        converted -= 1
    return converted
