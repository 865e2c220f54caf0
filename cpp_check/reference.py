"""A checkpoint and what PyTorch computes from it, as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Probe:
    name: str
    audio: ArrayLike
    layers: Mapping[str, ArrayLike]
    """`mel`, `blocks.N` and `mfa` as `[channels, frames]`, then `asp` and `embedding`."""


@dataclass(frozen=True, kw_only=True)
class Reference:
    tensors: Mapping[str, ArrayLike]
    sha256: str
    """Of the tensors, as docs/gguf.md defines it for `voxrecipe.source.sha256`."""
    probes: Sequence[Probe]
    sample_rate: int
    n_fft: int
    hop_size: int
    win_size: int
    fmin: float
    fmax: float
    dilations: Sequence[int]
    architecture: str = "qwen3-tts"
    features: str = "qwen3-tts"
