"""The formats that FFmpeg decodes: the track that a player takes, on a player's timeline."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.corpus.decoders import (
    BLOCK_SAMPLES,
    AudioError,
    FileDecoder,
    Samples,
    excerpt_count,
    from_frame,
    truncated,
    undecodable,
)

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer

_FORMATS = (
    "aac,ac3,amr,asf,avi,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,wav,wv"
)
"""Left to itself, FFmpeg would follow a playlist that is named like audio to other files."""
_ESTIMATED = ("aac", "ac3", "avi", "eac3", "mpeg", "mpegts")
"""The formats whose length is FFmpeg's guess, or counts what is no sound."""
_EXACT_TIMES = ("flv", "matroska", "mov")
"""The formats in which a jump of the timestamps is a pause. In a broadcast it is a new clock."""
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.1, 3600
"""Less is an encoder's delay or jitter, and more is a damaged timestamp."""
_SLACK_SECONDS = 0.25
"""Lossy encoders pad both ends, and containers disagree about whether the padding counts."""
_PACKETS_PER_EXCERPT = 3
"""A packet's samples depend on the packets before it."""
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

_Raw = NDArray[np.generic]


@contextmanager
def open_file(path: str | Path, span: range | None = None) -> Iterator[FileDecoder]:
    """The file, or only the bytes in `span`."""
    import av

    url = os.path.abspath(path)
    if span:
        url = f"subfile,,start,{span.start},end,{span.stop},,:{url}"
    # Before 19, PyAV refuses a file whose title is not UTF-8 unless it is told otherwise.
    tags: dict[str, Any] = {}
    if int(av.__version__.partition(".")[0]) < 19:
        tags["metadata_errors"] = "replace"
    try:
        container = av.open(url, "r", options={"format_whitelist": _FORMATS}, **tags)
    except av.FFmpegError as error:
        raise undecodable(path, error.strerror) from error
    with container:
        yield _Ffmpeg(path, container)


class _Ffmpeg:
    seeks = False

    def __init__(self, path: str | Path, container: "InputContainer") -> None:
        from av.stream import Disposition

        self._path, self._container = path, container
        tracks = [
            track
            for track in container.streams.audio
            if (codec := track.codec_context) and codec.sample_rate and codec.layout.channels
        ]
        if not tracks:
            raise undecodable(path, "no audio stream")
        stream = next((t for t in tracks if t.disposition & Disposition.default), tracks[0])
        self._stream, stream.codec_context.thread_count = stream, 1
        self.sample_rate: int = stream.codec_context.sample_rate
        self.channels: int = len(stream.codec_context.layout.channels)
        self._kind = kind = container.format.name.partition(",")[0]
        self.frames = (stream.duration or None) if kind == "flac" else None
        self.estimated_seconds = (container.duration or 0) / 1e6
        self._origin = (container.start_time or 0) / 1e6
        self._promised = None
        # Without a LAME header, which also sets the start, an MP3's length is only an estimate.
        if kind not in _ESTIMATED and (kind != "mp3" or stream.start_time):
            if stream.duration and stream.time_base and (kind != "asf" or self._is_alone):
                self._promised = float(stream.duration * stream.time_base)
            elif container.duration and self._is_alone:
                self._promised = container.duration / 1e6 - self._origin * (kind == "matroska")

    @property
    def _is_alone(self) -> bool:
        """Or else the container's length may be that of the picture."""
        return len(self._container.streams) == 1

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        pending: list[_Raw] = []
        held = 0
        try:
            # From the beginning, whatever `start` is: FFmpeg does not seek to an exact sample.
            for samples in from_frame(self._timeline(), start):
                pending.append(samples)
                if (held := held + samples.size) >= size:
                    yield _as_float(pending)
                    pending, held = [], 0
        except AudioError:
            if pending:  # The parts of the file before the fault are good.
                yield _as_float(pending)
            raise
        if pending:
            yield _as_float(pending)

    def excerpts(self) -> Iterator[Samples]:
        from av import FFmpegError

        step = max(self.estimated_seconds / excerpt_count(self.estimated_seconds), 0.25)
        due, burst = self._origin, 0
        with suppress(FFmpegError):
            for packet in self._container.demux(self._stream):
                if not burst and (time := _seconds(packet)) is not None and time >= due:
                    due, burst = time + step, _PACKETS_PER_EXCERPT
                if burst:
                    burst -= 1
                    with suppress(FFmpegError):
                        if (frames := self._stream.codec_context.decode(packet)) and not burst:
                            yield _as_float([self._samples(frames[-1])])

    def is_rearranged(self) -> bool:
        from av import FFmpegError

        if self._stream.index != self._container.streams.audio[0].index:
            return True
        with suppress(FFmpegError):
            for _, is_late in self._packets():
                if is_late or self._kind not in _EXACT_TIMES:
                    return is_late
        return False

    def _packets(self) -> Iterator[tuple[Any, bool]]:
        """Each packet, and whether a gap comes before it: a late start, or a dropout."""
        previous, usual = None, math.inf
        for packet in self._container.demux(self._stream):
            if (time := _seconds(packet)) is None:
                yield packet, False
                continue
            if previous is None:
                gap = time - self._origin
            else:
                usual = min(usual, time - previous if time > previous else usual)
                gap = time - previous - usual if self._kind in _EXACT_TIMES else 0
            previous = time
            yield packet, gap > _SHORTEST_GAP_SECONDS

    def _timeline(self) -> Iterator[_Raw]:
        """The samples from the container's time 0, with silence where it has none."""
        from av import FFmpegError

        position, rate, is_late = 0, self.sample_rate, False
        try:
            for packet, follows_gap in self._packets():
                is_late |= follows_gap
                for frame in packet.decode():
                    samples = self._samples(frame)
                    if is_late and frame.time is not None:
                        gap = round((frame.time - self._origin) * rate) - position
                        if 0 < gap < _LONGEST_GAP_SECONDS * rate:
                            yield from _silence(gap, like=samples)
                            position += gap
                    is_late = False
                    position += len(samples)
                    yield samples
        except FFmpegError as error:
            if not position:
                raise undecodable(self._path, error.strerror) from error
            if self._promised is None or self._falls_short(position):
                raise truncated(self._path, position / rate, self._promised) from error
        if self._falls_short(position):
            raise truncated(self._path, position / rate, self._promised)

    def _falls_short(self, position: int) -> bool:
        if self.frames:
            return position < self.frames
        return position / self.sample_rate < (self._promised or 0) - _SLACK_SECONDS

    def _samples(self, frame: "AudioFrame") -> _Raw:
        if frame.sample_rate != self.sample_rate or len(frame.layout.channels) != self.channels:
            raise undecodable(self._path, "its rate or channels change part-way")
        # `to_ndarray` would copy, and costs a third as much as decoding the frame.
        dtype = _DTYPES[frame.format.name.removesuffix("p")]
        planes: tuple[Any, ...] = frame.planes
        if len(planes) > 1:
            return np.stack([np.frombuffer(plane, dtype, frame.samples) for plane in planes], 1)
        interleaved = np.frombuffer(planes[0], dtype, frame.samples * self.channels)
        return interleaved.reshape(-1, self.channels)


def _seconds(packet: Any) -> float | None:
    base = packet.time_base
    return None if packet.pts is None else float(packet.pts * base.numerator / base.denominator)


def _silence(frames: int, like: _Raw) -> Iterator[_Raw]:
    zero, step = 128 if like.dtype.kind == "u" else 0, BLOCK_SAMPLES // like.shape[1]
    for at in range(0, frames, step):
        yield np.full((min(step, frames - at), like.shape[1]), zero, like.dtype)


def _as_float(parts: list[_Raw]) -> Samples:
    converted, dtype = np.concatenate(parts, dtype=np.float32), parts[0].dtype
    if dtype.kind in "iu":
        converted *= 2.0 ** (1 - 8 * dtype.itemsize)
    if dtype.kind == "u":
        converted -= 1
    return converted
