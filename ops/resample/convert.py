"""One clip, from its source to its place in the dataset, in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from voxrecipe.ops.corpus.audio import (
    AudioError,
    Samples,
    headroom,
    resample,
    with_progress,
    write_blocks,
)
from voxrecipe.ops.corpus.cutting import open_audio
from voxrecipe.ops.corpus.decoders import BLOCK_SAMPLES
from voxrecipe.ops.resample.audit import Result
from voxrecipe.ops.resample.meter import ClipMeter, loudness
from voxrecipe.ops.resample.params import AudioSettings
from voxrecipe.runner.api import Console, ItemError

_MOST_WAV_FRAMES = 2**31 - 32


class _Spool:
    """Holds a clip until its gain and trim are known: in memory if short, or else on disk."""

    def __init__(self, folder: Path) -> None:
        self.frames = 0
        self._folder = folder
        self._held: list[Samples] = []
        self._file: IO[bytes] | None = None

    def fill(self, blocks: Iterable[Samples]) -> None:
        for block in blocks:
            self._held.append(block)
            self.frames += len(block)
            if self.frames > 2 * BLOCK_SAMPLES:
                # Beside the output, since /tmp is often memory too.
                self._file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
                self._file.writelines(held.tobytes() for held in self._held)
                self._held = []

    def blocks(self, start: int, end: int) -> Iterator[Samples]:
        if self._file is None:
            for block in self._held:
                if len(part := block[max(start, 0) : max(end, 0)]):
                    yield part
                start, end = start - len(block), end - len(block)
            return
        self._file.seek(start * 4)
        for at in range(start, end, BLOCK_SAMPLES):
            yield np.frombuffer(self._file.read(min(BLOCK_SAMPLES, end - at) * 4), np.float32)

    def close(self) -> None:
        if self._file:
            self._file.close()


def convert(source: str, destination: Path, settings: AudioSettings, console: Console) -> Result:
    """Bad audio gives a `Result`, which is cached. A failed read raises, so it is retried."""
    spool = _Spool(destination.parent)
    try:
        return _convert(source, destination, settings, spool, console)
    except AudioError as error:
        if error.check in ("undecodable", "missing-audio"):
            raise ItemError(error.reason) from error
        return Result(fault=(error.check, error.reason))
    finally:
        spool.close()


def _convert(
    source: str, destination: Path, settings: AudioSettings, spool: _Spool, console: Console
) -> Result:
    rate = settings.sample_rate
    with open_audio(source) as decoder:
        meter = ClipMeter(source, decoder)
        blocks = resample(meter.mono_blocks(), decoder.sample_rate, rate)
        spool.fill(with_progress(blocks, rate, source, console))
    measurement = meter.measurement()

    start, end = 0, spool.frames
    if trim := settings.trim:
        first, last = meter.loud_span(trim.below)
        start = math.floor(max((first - trim.margin) * rate, 0))
        end = math.ceil(min((last + trim.margin) * rate, end))
    duration = (end - start) / rate
    if settings.format == "wav" and end - start > _MOST_WAV_FRAMES:
        reason = f"left out, as {duration:.2f} s is more than a WAV file holds. Set format: flac"
        return Result(measurement, ("too-long", reason))

    ranges = [(float(block.min()), float(block.max())) for block in spool.blocks(start, end)]
    lowest, highest = min(low for low, _ in ranges), max(high for _, high in ranges)
    most = headroom(lowest, highest)
    gain = 1.0
    if settings.peak is not None:
        gain = most * 10 ** (settings.peak / 20)
    elif settings.loudness is not None:
        level = loudness(spool.blocks(start, end), rate)
        gain = 1.0 if level is None else 10 ** ((settings.loudness - level) / 20)

    with destination.open("wb") as file:
        blocks = spool.blocks(start, end)
        write_blocks(file, blocks, rate, min(gain, most), flac=settings.format == "flac")
    return Result(measurement, duration=duration, scaled_down=gain > most)
