"""The formats that libsndfile decodes, and can seek in."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import soundfile

from voxrecipe.ops.corpus.decoders import (
    BLOCK_SAMPLES,
    EXCERPT_FRAMES,
    AudioError,
    FileDecoder,
    Samples,
    excerpt_count,
    truncated,
    undecodable,
)


@contextmanager
def open_file(path: str | Path) -> Iterator[FileDecoder]:
    try:
        file = soundfile.SoundFile(os.fsencode(path))
    except soundfile.LibsndfileError as error:
        raise undecodable(path, error.error_string) from error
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
                raise truncated(path, seconds, seconds * promised / present)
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
                    raise truncated(self._path, position / self.sample_rate, end / self.sample_rate)
                position += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            reason = (
                f"truncated or damaged: its {end / self.sample_rate:.2f} s cannot all be decoded"
            )
            raise AudioError(self._path, "truncated", reason) from error

    def excerpts(self) -> Iterator[Samples]:
        count = excerpt_count(self.estimated_seconds)
        for start in range(0, self._file.frames, self._file.frames // count + 1):
            yield next(self.blocks(start, EXCERPT_FRAMES * self.channels))

    def is_rearranged(self) -> bool:
        return False
