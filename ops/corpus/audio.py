"""Audio files as mono float32, with the samples that `librosa.load` gives.

A path may name a part of a file, as `Clip.audio` does. The part then behaves as a whole file.
"""

import io
import math
import wave
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import ArrayLike, NDArray

from voxrecipe.ops.corpus import plain_wav
from voxrecipe.ops.corpus.cutting import open_audio
from voxrecipe.ops.corpus.decoders import BLOCK_SAMPLES, AudioError, Decoder, Samples
from voxrecipe.ops.corpus.mixing import mixer
from voxrecipe.runner.api import Console

__all__ = ["AudioError", "AudioInfo", "Samples", "load", "probe", "stream", "wav_bytes", "write"]

_FULL_SCALE = 32768
_LONG_SECONDS = 30
_EXCERPT_RATE = 16000
_PIECE = 1 << 16
"""Samples for soxr at a time. More would only grow its buffers, and runs a fifth slower."""
_WILD = 1e12
"""Above any real sample, even a 32-bit integer stored as a float. Its square is still finite."""


class AudioInfo(NamedTuple):
    sample_rate: int
    channels: int
    frames: int

    @property
    def duration(self) -> float:
        return self.frames / self.sample_rate


def probe(path: str | Path) -> AudioInfo:
    """From the header where it is exact (WAV, Ogg, most FLAC), or else by decoding."""
    if plain := plain_wav.probe(path):
        return AudioInfo(plain[0], 1, plain[1])
    with open_audio(path) as decoder:
        frames = decoder.frames or sum(map(len, decoder.blocks()))
        if not frames:
            raise _no_samples(path)
        return AudioInfo(decoder.sample_rate, decoder.channels, frames)


def load(
    path: str | Path, sample_rate: int | None = None, *, start: int = 0, frames: int | None = None
) -> Samples:
    """The whole file, or at most `frames` from `start`, both counted at the file's own rate."""
    if plain := plain_wav.read(path, start, frames):
        samples, own_rate = plain
        blocks = list(resample([samples], own_rate, sample_rate or own_rate))
    else:
        blocks = list(stream(path, sample_rate, start=start, frames=frames))
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks) if blocks else np.zeros(0, np.float32)


def stream(
    path: str | Path, sample_rate: int | None = None, *, start: int = 0, frames: int | None = None
) -> Iterator[Samples]:
    """`load` in blocks of any length, in bounded memory. Truncation may show only at the end."""
    with open_audio(path) as decoder:
        blocks = map(mixer(path, decoder), finite_blocks(path, decoder, start, frames))
        yield from resample(blocks, decoder.sample_rate, sample_rate or decoder.sample_rate)


def estimate_seconds(path: str | Path) -> float:
    """For progress, without decoding. A bad file gives 0, and its fault shows when it is read."""
    try:
        with open_audio(path) as decoder:
            return decoder.estimated_seconds
    except AudioError:
        return 0.0


def with_progress(
    blocks: Iterable[Samples], sample_rate: int, path: str, console: Console
) -> Iterator[Samples]:
    """Passes the blocks on. A file that proves long gets a progress bar of its own."""
    rest, done = iter(blocks), 0
    for block in rest:
        yield block
        if (done := done + len(block)) > _LONG_SECONDS * sample_rate:
            label, total = f"seconds of {Path(path).name}", int(estimate_seconds(path))
            with console.progress(label, total, done // sample_rate) as progress:
                for later in rest:
                    yield later
                    progress.advance((done % sample_rate + len(later)) // sample_rate)
                    done += len(later)


def finite_blocks(
    path: str | Path, decoder: Decoder, start: int = 0, frames: int | None = None
) -> Iterator[Samples]:
    """The decoder's blocks, refusing a file with no samples, or with NaN among them."""
    size = BLOCK_SAMPLES if frames is None else min(frames * decoder.channels, BLOCK_SAMPLES)
    done = 0
    for block in decoder.blocks(start, size):
        block = block if frames is None else block[: frames - done]
        if not (block.min(initial=0) > -_WILD and block.max(initial=0) < _WILD):
            sane = (np.abs(block) < _WILD).all(axis=1)
            seconds = (start + done + sane.argmin()) / decoder.sample_rate
            raise AudioError(path, "not-finite", f"NaN or infinite samples, from {seconds:.2f} s")
        yield block
        done += len(block)
        if done == frames:
            return
    if not done and not start:
        raise _no_samples(path)


def resample(blocks: Iterable[Samples], source_rate: int, rate: int) -> Iterator[Samples]:
    """soxr at high quality, with the length rounded up: librosa's defaults."""
    if source_rate == rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(source_rate, rate, 1, dtype="float32", quality="HQ")
    taken = given = 0
    for piece in (b[at : at + _PIECE] for b in blocks for at in range(0, len(b), _PIECE)):
        taken += len(piece)
        if len(converted := resampler.resample_chunk(np.ascontiguousarray(piece))):
            given += len(converted)
            yield converted
    rest = resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    tail = np.zeros(max(math.ceil(taken * (rate / source_rate)) - given, 0), np.float32)
    tail[: len(rest)] = rest[: len(tail)]
    if len(tail):
        yield tail


def headroom(lowest: float, highest: float) -> float:
    """The largest gain at which samples in this range fit 16 bits."""
    return 1 / max(-lowest, highest * _FULL_SCALE / (_FULL_SCALE - 1), 1e-9)


def write(path: str | Path, samples: ArrayLike, sample_rate: int) -> None:
    """16-bit mono: FLAC if the suffix says so, or else WAV. Overshoot is scaled down."""
    with open(path, "wb") as file:
        _write_scaled(file, samples, sample_rate, flac=Path(path).suffix.lower() == ".flac")


def wav_bytes(samples: ArrayLike, sample_rate: int) -> bytes:
    buffer = io.BytesIO()
    _write_scaled(buffer, samples, sample_rate, flac=False)
    return buffer.getvalue()


def excerpt(path: str, seconds: int) -> bytes | None:
    """The start of a clip, for a report. None if it has gone bad, which the next run reports."""
    try:
        start = load(path, _EXCERPT_RATE, frames=seconds * probe(path).sample_rate)
    except AudioError:
        return None
    return wav_bytes(start, _EXCERPT_RATE)


def write_blocks(
    file: BinaryIO, blocks: Iterable[Samples], sample_rate: int, gain: float, *, flac: bool
) -> None:
    """`gain` must be within the samples' `headroom`."""
    quantised = (_quantise(block, gain) for block in blocks)
    if flac:
        with (
            _Sink(file) as sink,
            soundfile.SoundFile(sink, "w", sample_rate, 1, "PCM_16", format="FLAC") as sound,
        ):
            for block in quantised:
                sound.write(block)
        return
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, sample_rate, 0, "NONE", ""))
        for block in quantised:
            wav.writeframesraw(block.data)


class _Sink:
    """Keeps a write error, such as a full disk, that libsndfile's callbacks would swallow."""

    def __init__(self, file: BinaryIO) -> None:
        self._error: OSError | None = None
        self.write = self._guarded(file.write)
        self.seek = self._guarded(file.seek)
        self.tell = self._guarded(file.tell)

    def _guarded(self, method: Callable[..., int]) -> Callable[..., int]:
        def call(*arguments: object) -> int:
            try:
                return method(*arguments)
            except OSError as error:
                self._error = error
                return 0

        return call

    def __enter__(self) -> "_Sink":
        return self

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error


def _write_scaled(file: BinaryIO, samples: ArrayLike, sample_rate: int, *, flac: bool) -> None:
    mono = np.nan_to_num(np.asarray(samples, np.float32).reshape(-1))
    gain = min(1.0, headroom(float(mono.min(initial=0)), float(mono.max(initial=0))))
    write_blocks(file, [mono] if len(mono) else [], sample_rate, gain, flac=flac)


def _quantise(block: Samples, gain: float) -> NDArray[np.int16]:
    scaled = block * np.float32(gain * _FULL_SCALE)
    np.rint(scaled, out=scaled)
    return scaled.astype(np.int16)


def _no_samples(path: str | Path) -> AudioError:
    return AudioError(path, "undecodable", "holds no samples")
