"""Whole 16-bit mono WAV files, as `resample` writes them, read without a decoder.

Opening one through libsndfile costs several times as much as reading a crop. Any other file, and
any fault, gives None: the decoders then read it, or say what is wrong.
"""

import os
import struct
from pathlib import Path

import numpy as np

from voxrecipe.ops.corpus.decoders import BLOCK_SAMPLES, RATES, Samples

_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_CHUNK = struct.Struct("<4sI")
_PCM = 1
_WIDTH = 2
_SCALE = np.float32(2**-15)


def probe(path: str | Path) -> tuple[int, int] | None:
    """The sample rate and the number of frames."""
    if (file := _open(path)) is None:
        return None
    try:
        found = _layout(file)
    except OSError:
        return None
    finally:
        os.close(file)
    return found and found[:2]


def read(path: str | Path, start: int, frames: int | None) -> tuple[Samples, int] | None:
    """At most `frames` samples from `start`, and their rate."""
    if start < 0 or (file := _open(path)) is None:
        return None
    try:
        if not (found := _layout(file)):
            return None
        rate, length, offset = found
        count = length - start if frames is None else min(length - start, frames)
        if not 0 < count <= BLOCK_SAMPLES:  # A long recording is resampled block by block.
            return None
        content = os.pread(file, count * _WIDTH, offset + start * _WIDTH)
    except OSError:
        return None
    finally:
        os.close(file)
    if len(content) < count * _WIDTH:
        return None
    samples = np.frombuffer(content, "<i2").astype(np.float32)
    samples *= _SCALE
    return samples, rate


def _open(path: str | Path) -> int | None:
    if str(path)[-4:].lower() != ".wav":
        return None
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:
        return None


def _layout(file: int) -> tuple[int, int, int] | None:
    """The rate, the frames and where they begin, if the header accounts for every byte."""
    size = os.lseek(file, 0, os.SEEK_END)
    if len(head := os.pread(file, _HEADER.size, 0)) < _HEADER.size:
        return None
    fields = _HEADER.unpack(head)
    rate, (chunk, length), offset = fields[6], fields[10:], _HEADER.size
    expected = (b"RIFF", size - 8, b"WAVEfmt ", 16, _PCM, 1, rate, rate * _WIDTH, _WIDTH, 16)
    if fields[:10] != expected or rate not in RATES:
        return None
    if chunk == b"LIST":  # FFmpeg signs its files here.
        if len(head := os.pread(file, _CHUNK.size, offset + length)) < _CHUNK.size:
            return None
        offset += length + _CHUNK.size
        chunk, length = _CHUNK.unpack(head)
    if chunk != b"data" or not length or length % _WIDTH or offset + length != size:
        return None
    return rate, length // _WIDTH, offset
