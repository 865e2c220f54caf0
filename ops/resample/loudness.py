"""Integrated loudness (ITU-R BS.1770) of a stream. pyloudnorm's meter needs all of it at once."""

import math
from collections.abc import Iterable

import numpy as np
from pyloudnorm import IIRfilter
from scipy.signal import sosfilt

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.resample.meter import Windows

_OFFSET_DB = -0.691
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET_DB) / 10)
_RELATIVE_GATE = 0.1


def loudness(blocks: Iterable[Samples], sample_rate: int) -> float | None:
    """In LUFS, or None if nothing in the clip is audible."""
    k_weighting = (
        IIRfilter(4.0, 1 / math.sqrt(2), 1500.0, sample_rate, "high_shelf"),
        IIRfilter(0.0, 0.5, 38.0, sample_rate, "high_pass"),
    )
    sections = np.array([[*stage.b, *stage.a] for stage in k_weighting])
    state = np.zeros((len(sections), 2))
    windows = Windows(sample_rate // 10)
    for block in blocks:
        weighted, state = sosfilt(sections, block, zi=state)
        windows.add(weighted.astype(np.float32))
    tenths = windows.whole() if len(windows.whole()) else windows.powers()
    # The standard's 400 ms blocks overlap by three quarters. A shorter clip is one block.
    span = min(4, len(tenths))
    powers = np.convolve(tenths, np.full(span, 1 / span), "valid")
    audible = powers[powers > _ABSOLUTE_GATE]
    if not len(audible):
        return None
    return _OFFSET_DB + 10 * math.log10(audible[audible > audible.mean() * _RELATIVE_GATE].mean())
