"""Mono is the mean of a file's channels, without any that would cancel another.

That is settled once for the whole file, so that every part and crop of it gets the same mix.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from voxrecipe.ops.corpus import parts
from voxrecipe.ops.corpus.audio_files import open_file
from voxrecipe.ops.corpus.decoders import AudioError, Decoder, Samples, stamp

_FEWEST_FRAMES = 64
_SOUNDING = 10 ** (-30 / 10)
"""Of the loudest excerpt's power. The phase of the noise between words does not matter."""
_CANCELLED = 0.25
"""The power of two channels' sum, against the sum of their powers. Unrelated ones give 1."""
_OFTEN = 0.2
"""A share of the excerpts. Spaced microphones cancel now and then, and a miswired one always."""


def mixer(source: str | Path, decoder: Decoder) -> Callable[[Samples], Samples]:
    """What turns the blocks of `source`, which `decoder` has open, into mono."""
    if decoder.channels == 1 or not (opposed := out_of_phase(parts.parse(str(source))[0])):
        return mix
    return lambda block: mix(np.delete(block, opposed, axis=1))


def mix(block: Samples) -> Samples:
    """The mean of the channels. Adding columns is ten times as fast as `mean(axis=1)`."""
    if block.shape[1] == 1:
        return block[:, 0]
    mono = block[:, 0] + block[:, 1]
    for channel in range(2, block.shape[1]):
        mono += block[:, channel]
    mono /= block.shape[1]
    return mono


def out_of_phase(file: str) -> tuple[int, ...]:
    """The channels that cancel an earlier one."""
    try:
        return _out_of_phase(file, stamp(file))
    except OSError:  # Whoever reads the file reports it.
        return ()


@lru_cache(maxsize=1 << 16)
def _out_of_phase(file: str, _: object) -> tuple[int, ...]:
    found = []
    # A fault shows when the file is read, and the parts before it are still good.
    with suppress(AudioError), np.errstate(all="ignore"), open_file(file) as decoder:
        for block in decoder.excerpts() if decoder.channels > 1 else ():
            if len(block) >= _FEWEST_FRAMES and np.isfinite(covariance := np.cov(block.T)).all():
                found.append(covariance)
    if not found:
        return ()
    covariances = np.array(found)
    powers = np.diagonal(covariances, axis1=1, axis2=2)
    is_sounding = powers.sum(1) >= _SOUNDING * powers.sum(1).max()
    apart = powers[:, :, None] + powers[:, None, :]
    is_cancelled = (apart + 2 * covariances < _CANCELLED * apart)[is_sounding]
    are_opposed = np.tril(is_cancelled.mean(0) >= _OFTEN)
    return tuple(np.flatnonzero(are_opposed.any(1)).tolist())
