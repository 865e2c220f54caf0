"""One clip, from its source to its place in the dataset, in bounded memory."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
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
_MOST_BYTES_IN_MEMORY = 8 << 20


def convert(source: str, destination: Path, settings: AudioSettings, console: Console) -> Result:
    """Bad audio gives a `Result`, which is cached. A failed read raises, so it is retried."""
    try:
        # It holds the clip until its gain and trim are known. A long one spills beside the output,
        # since /tmp is often memory too.
        with SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=str(destination.parent)) as spool:
            return _convert(source, destination, settings, spool, console)
    except AudioError as error:
        if error.check in ("undecodable", "missing-audio"):
            raise ItemError(error.reason) from error
        return Result(fault=(error.check, error.reason))


def _blocks(spool: IO[bytes], start: int, end: int) -> Iterator[Samples]:
    spool.seek(start * 4)
    for at in range(start, end, BLOCK_SAMPLES):
        yield np.frombuffer(spool.read(min(BLOCK_SAMPLES, end - at) * 4), np.float32)


def _convert(
    source: str, destination: Path, settings: AudioSettings, spool: IO[bytes], console: Console
) -> Result:
    rate = settings.sample_rate
    with open_audio(source) as decoder:
        meter = ClipMeter(source, decoder)
        blocks = resample(meter.mono_blocks(), decoder.sample_rate, rate)
        for block in with_progress(blocks, rate, source, console):
            spool.write(np.ascontiguousarray(block).data)
    measurement = meter.measurement()

    start, end = 0, spool.tell() // 4
    if trim := settings.trim:
        first, last = meter.loud_span(trim.below)
        start = math.floor(max((first - trim.margin) * rate, 0))
        end = math.ceil(min((last + trim.margin) * rate, end))
    duration = (end - start) / rate
    if settings.format == "wav" and end - start > _MOST_WAV_FRAMES:
        reason = f"left out, as {duration:.2f} s is more than a WAV file holds. Set format: flac"
        return Result(measurement, ("too-long", reason))

    ranges = [(float(block.min()), float(block.max())) for block in _blocks(spool, start, end)]
    lowest, highest = min(low for low, _ in ranges), max(high for _, high in ranges)
    most = headroom(lowest, highest)
    gain = 1.0
    if settings.peak is not None:
        gain = most * 10 ** (settings.peak / 20)
    elif settings.loudness is not None:
        level = loudness(_blocks(spool, start, end), rate)
        gain = 1.0 if level is None else 10 ** ((settings.loudness - level) / 20)

    with destination.open("wb") as file:
        blocks = _blocks(spool, start, end)
        write_blocks(file, blocks, rate, min(gain, most), flac=settings.format == "flac")
    return Result(measurement, duration=duration, scaled_down=gain > most)
