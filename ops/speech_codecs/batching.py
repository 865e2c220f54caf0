"""Collects clips of about the same length until they fill a batch.

A batch's shape follows from each clip's own length, and a batch that is not full gets silent rows.
So a clip meets the same kernels whichever clips come with it, in a shard or after a kill.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from voxrecipe.ops.corpus.audio import Samples

_BATCH_SAMPLES = 1 << 21
"""87 s at 24 kHz. The published codecs' first layers have up to 64 channels, so 0.5 GB each."""
_MOST_ROWS = 32
_LENGTH_BITS = 4
"""Lengths are rounded up to this many leading bits, which adds less than an eighth."""

Deliver = Callable[[Tensor], None]


class Batch(NamedTuple):
    rows: int
    frames: int
    clips: list[tuple[Samples, Deliver]]


class Buckets:
    """Threads may share one."""

    def __init__(self, frame_size: int) -> None:
        self._frame_size = frame_size
        self._filling: dict[int, Batch] = {}
        self._lock = threading.Lock()

    def add(self, clip: Samples, frames: int, deliver: Deliver) -> Batch | None:
        """Returns the clip's batch, if that is now full."""
        frames += -frames % (1 << max(0, frames.bit_length() - _LENGTH_BITS))
        rows = max(1, min(_MOST_ROWS, _BATCH_SAMPLES // (frames * self._frame_size)))
        with self._lock:
            batch = self._filling.setdefault(frames, Batch(rows, frames, []))
            batch.clips.append((clip, deliver))
            return self._filling.pop(frames) if len(batch.clips) == rows else None

    def take_rest(self) -> list[Batch]:
        with self._lock:
            return [self._filling.pop(frames) for frames in sorted(self._filling)]
