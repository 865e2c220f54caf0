"""What libsndfile, FFmpeg and a part of a file all offer, and how they fail."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from voxrecipe.runner.api import ItemError

Samples = NDArray[np.float32]
T = TypeVar("T", bound=np.generic)

BLOCK_SAMPLES = 1 << 20
"""Samples in a block, over all channels. Most clips fit in one, and it takes only megabytes."""
RATES = range(1_000, 768_001)
EXCERPT_FRAMES = 2048
_MOST_EXCERPTS, _EXCERPTS_PER_SECOND = 128, 3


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


class FileDecoder(Decoder, Protocol):
    """Of a whole file. It serves one call of one of its methods."""

    def excerpts(self) -> Iterator[Samples]:
        """Short blocks from all over the file, for a fraction of the cost of decoding it."""

    def is_rearranged(self) -> bool:
        """Whether `blocks` gives anything but the first audio stream's samples, end to end."""


def excerpt_count(seconds: float) -> int:
    return min(int(seconds * _EXCERPTS_PER_SECOND) + 1, _MOST_EXCERPTS)


def stamp(path: str | Path) -> tuple[int, ...]:
    """It changes whenever the file does."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_ctime_ns


def undecodable(path: str | Path, cause: str | None) -> AudioError:
    reason = f"cannot be decoded ({(cause or 'unknown cause').rstrip('.')})"
    return AudioError(path, "undecodable", f"{reason}. It is damaged, or has the wrong suffix")


def truncated(path: str | Path, seconds: float, promised: float | None = None) -> AudioError:
    of = "" if promised is None else f" of the {promised:.2f} s that its header promises"
    return AudioError(path, "truncated", f"truncated: breaks off after {seconds:.2f} s{of}")


def from_frame(blocks: Iterable[NDArray[T]], start: int) -> Iterator[NDArray[T]]:
    """For a decoder that cannot seek."""
    for block in blocks:
        if start < len(block):
            yield block[start:]
        start = max(start - len(block), 0)
