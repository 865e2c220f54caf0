"""MP3 or Ogg files that were joined with `cat`, as podcasts and their adverts are.

A decoder believes the first file's header, and takes the next one's tags for damage. So each file
is found, and decoded as if it stood alone.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import soxr

from voxrecipe.ops.corpus import ffmpeg
from voxrecipe.ops.corpus.decoders import BLOCK_SAMPLES, FileDecoder, Samples, from_frame, stamp

_ID3V2 = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_ID3V1 = re.compile(rb"TAG[^\1-\x08\x0e-\x1f]{123}..", re.DOTALL)
_FRAME = re.compile(rb"\0*(\xff[\xe2-\xfd])")
_XING_FRAME = re.compile(
    rb"\xff[\xe2-\xfb].{2,4}?(?:\0{9}|\0{17}|\0{32})(?:Xing|Info)\Z", re.DOTALL
)
"""The silent frame with which LAME and FFmpeg begin a file. Its numbers follow the name."""
_HAS_COUNTS = 3
_FEWEST_BYTES, _LONGEST_FRAME = 256, 1441
_OGG_FIRST_PAGE, _OGG_LAST_PAGE_FLAG = b"OggS\0\2", 4


def members(path: str | Path, suffix: str) -> list[range]:
    """The bytes of each file that `path` was joined from. Empty unless there are several."""
    if suffix not in (".mp3", ".oga", ".ogg", ".opus"):
        return []
    return _members(str(path), suffix, stamp(path))


@lru_cache(maxsize=4096)
def _members(path: str, suffix: str, _: object) -> list[range]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        found = list(_mp3_files(data) if suffix == ".mp3" else _ogg_files(data))
    return found if len(found) > 1 else []


def _places(data: mmap.mmap, mark: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(mark, at + 1)) >= 0:
        yield at


def _mp3_files(data: mmap.mmap) -> Iterator[range]:
    """The runs of frames between tags and Xing headers."""
    tags = [range(*tag.span()) for at in _places(data, b"TAG") if (tag := _ID3V1.match(data, at))]
    for at in _places(data, b"ID3"):
        if tag := _ID3V2.match(data, at):
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
            tags.append(range(at, tag.end() + size))
    cuts = {len(data)}
    for at in (*_places(data, b"Xing"), *_places(data, b"Info")):
        frame = _XING_FRAME.search(data, max(at - 38, 0), at + 4)
        if frame and not any(at in tag for tag in tags):
            cuts.add(frame.start())
            flags, _, size = struct.unpack(">III", data[at + 4 : at + 16].ljust(12))
            # The next file may have no header at all. Some encoders count one frame too few.
            end = frame.start() + size
            has_end = flags & _HAS_COUNTS == _HAS_COUNTS and end + 2 * _LONGEST_FRAME < len(data)
            if has_end and _FRAME.match(data, end):
                cuts.add(end)
    start = 0
    for stop, resume in sorted([*((t.start, t.stop) for t in tags), *((at, at) for at in cuts)]):
        if (frame := _FRAME.match(data, start, stop)) and stop - frame.end() >= _FEWEST_BYTES:
            yield range(frame.start(1), stop)
        start = max(start, resume)


def _ogg_files(data: mmap.mmap) -> Iterator[range]:
    """A stream that begins once the one before it has ended. Others are tracks of one file."""
    starts = [
        at
        for at in _places(data, _OGG_FIRST_PAGE)
        if at and data[data.rfind(b"OggS\0", 0, at) + 5] & _OGG_LAST_PAGE_FLAG
    ]
    return (range(*span) for span in pairwise([0, *starts, len(data)]))


@contextmanager
def open_file(path: str | Path, spans: list[range]) -> Iterator[FileDecoder]:
    # A jingle must not set the rate of the talk that follows it.
    with ffmpeg.open_file(path, longest := max(spans, key=len)) as main:
        yield _Joined(path, spans, main, sum(map(len, spans)) / len(longest))


class _Joined:
    seeks = False
    frames: int | None = None

    def __init__(
        self, path: str | Path, spans: list[range], main: FileDecoder, scale: float
    ) -> None:
        self._path, self._spans, self._main = path, spans, main
        self.sample_rate, self.channels = main.sample_rate, main.channels
        self.estimated_seconds = main.estimated_seconds * scale

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        return from_frame(
            (block for span in self._spans for block in self._read(span, size)), start
        )

    def excerpts(self) -> Iterator[Samples]:
        return self._main.excerpts()

    def is_rearranged(self) -> bool:
        return True

    def _read(self, span: range, size: int) -> Iterator[Samples]:
        with ffmpeg.open_file(self._path, span) as member:
            blocks, channels = member.blocks(0, size), self.channels
            if member.channels != channels:
                blocks = (block.mean(1, keepdims=True).repeat(channels, 1) for block in blocks)
            if member.sample_rate == self.sample_rate:
                yield from blocks
                return
            resampler = soxr.ResampleStream(member.sample_rate, self.sample_rate, channels)
            yield from map(resampler.resample_chunk, blocks)
            yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)
