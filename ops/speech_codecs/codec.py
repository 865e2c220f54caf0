"""What Mimi, EnCodec and DAC have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.tiling import tiled

_DECODED_SECONDS = 20
_DECODING_CONTEXT_SECONDS = 5


class Codec(ABC):
    """A transformers codec, run a tile at a time. Threads may share one."""

    def __init__(self, model: Any, info: TokenizerInfo) -> None:
        self.model = model
        self.info = info

    @torch.inference_mode()
    def encode(self, blocks: Iterable[Samples]) -> Tensor:
        """Turn consecutive blocks of one mono clip into int64 `[codebooks, frames]`."""
        signal = (torch.from_numpy(block).to(self.model.device)[:, None] for block in blocks)
        return torch.cat(list(self._encode(signal))).T.contiguous().cpu()

    @torch.inference_mode()
    def decode(self, tokens: Tensor) -> Samples:
        """For listening: the overlapping tiles of a long clip only approximate a single pass."""
        pieces = tiled(
            lambda codes: self._decode(codes.T[None]).flatten(),
            [tokens.T.to(self.model.device)],
            frames=round(_DECODED_SECONDS * self.info.frame_rate),
            context=round(_DECODING_CONTEXT_SECONDS * self.info.frame_rate),
            upsampling=self.info.frame_size,
        )
        with _without_onednn():
            return torch.cat(list(pieces)).cpu().numpy()

    @abstractmethod
    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        """From blocks of `[samples, 1]` to blocks of `[frames, codebooks]`."""

    @abstractmethod
    def _decode(self, codes: Tensor) -> Any:
        """From `[1, codebooks, frames]` to a tensor of samples."""


@contextmanager
def _without_onednn() -> Iterator[None]:
    """In torch 2.6 it can take minutes over one long transposed convolution."""
    backend: Any = torch.backends.mkldnn
    previous, backend.enabled = backend.enabled, False
    try:
        yield
    finally:
        backend.enabled = previous
