"""Open a file, or a part of one as if it were a file."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np

from voxrecipe.ops.corpus import parts
from voxrecipe.ops.corpus.audio_files import open_file
from voxrecipe.ops.corpus.decoders import BLOCK_SAMPLES, AudioError, Decoder, Samples, stamp
from voxrecipe.runner.api import UserError

_OVERSHOOT_SECONDS = 0.5
"""How far a part may reach past the end of its file. Kaldi allows the same."""
_MOST_DECODED_BYTES = 2 << 30
_MOST_DECODED_FILES = 64


@contextmanager
def open_audio(source: str | Path) -> Iterator[Decoder]:
    file, part = parts.parse(str(source))
    with open_file(file) as decoder:
        if part is None:
            yield decoder
        else:
            yield _PartDecoder(
                file, decoder if decoder.seeks else _CACHE.decoded(file, decoder), part
            )


class _PartDecoder:
    seeks = True

    def __init__(self, file: str, whole: Decoder, part: parts.FilePart) -> None:
        self._whole, self._channel = whole, part.channel
        self.sample_rate = rate = whole.sample_rate
        self.channels = whole.channels if part.channel is None else 1
        self._start, end = part.frames(rate)
        length = whole.frames or 0
        if isinstance(whole, _Decoded) and whole.fault and (end is None or end > length):
            raise AudioError(file, whole.fault.check, whole.fault.reason)
        end = length if end is None else end
        if self._start >= length or end > length + _OVERSHOOT_SECONDS * rate:
            reason = (
                f"runs from {self._start / rate:.2f} to {end / rate:.2f} s, but its file holds "
                f'{length / rate:.2f} s. Check the times and their unit, or set "columns"'
            )
            raise AudioError(file, "bad-segment", reason)
        if (part.channel or 0) >= whole.channels:
            reason = f"is on channel {part.channel}, but its file ends at {whole.channels - 1}"
            raise AudioError(file, "bad-segment", reason)
        self.frames: int | None = min(end, length) - self._start
        self.estimated_seconds = (min(end, length) - self._start) / rate

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        if (left := (self.frames or 0) - start) <= 0:
            return
        for block in self._whole.blocks(
            self._start + start, min(size, left * self._whole.channels)
        ):
            yield block[:left] if self._channel is None else block[:left, [self._channel]]
            if (left := left - len(block)) <= 0:
                return


class _Decoded:
    """The samples of a compressed file, in a temporary file where any of them can be reached."""

    seeks = True

    def __init__(self, decoder: Decoder) -> None:
        self.sample_rate, self.channels = decoder.sample_rate, decoder.channels
        self.frames: int | None = None
        self.estimated_seconds = decoder.estimated_seconds
        self.size = 0
        self.fault: AudioError | None = None
        """Why decoding stopped early. The parts before that point are still good."""
        self._lock = threading.Lock()
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def fill(self, decoder: Decoder) -> None:
        """The first caller decodes, and the others wait for it."""
        with self._lock:
            if self.frames is not None:
                return
            self.size = self._file.seek(0)
            try:
                for block in decoder.blocks():
                    self.size += self._file.write(block.tobytes())
                self._file.flush()
            except AudioError as error:
                self.fault = AudioError(error.path, error.check, error.reason)
            except OSError as error:
                raise UserError(
                    f"{gettempdir()}: cannot hold a decoded recording ({error.strerror}). "
                    "Set TMPDIR to a folder with more room."
                ) from error
            self.frames = self.size // (4 * self.channels)

    def blocks(self, start: int = 0, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        end, step = self.frames or 0, max(size // self.channels, 1)
        for at in range(start, end, step):
            block = np.empty((min(step, end - at), self.channels), np.float32)
            with self._lock:
                self._file.seek(at * self.channels * 4)
                self._file.readinto(block.data)
            yield block


class _DecodedFiles:
    """The files that parts were last cut from. FFmpeg would decode from the start for each."""

    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], _Decoded] = {}
        self._lock = threading.Lock()

    def decoded(self, file: str, decoder: Decoder) -> _Decoded:
        key = (file, *stamp(file))
        with self._lock:
            held = self._held
            wanted = held[key] = held.pop(key) if key in held else _Decoded(decoder)
            # Two always stay, since threads finish one file while others begin the next.
            while len(held) > _MOST_DECODED_FILES or (
                len(held) > 2 and sum(each.size for each in held.values()) > _MOST_DECODED_BYTES
            ):
                del held[next(iter(held))]
        wanted.fill(decoder)
        return wanted


_CACHE = _DecodedFiles()
