"""The Descript Audio Codec, which is convolutional throughout."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn import functional

from voxrecipe.ops.speech_codecs.codec import Codec
from voxrecipe.ops.speech_codecs.tiling import convolved, time_first

_TILE_FRAMES = 500


class Dac(Codec):
    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        steps = _TILE_FRAMES * self.info.frame_size
        return convolved(self.model.encoder, signal, steps, time_first(self._encode_tile))

    def _encode_tile(self, samples: Tensor) -> Any:
        # DAC's feature extractor fills the last frame with zeros. The model alone would drop it.
        samples = functional.pad(samples, (0, -samples.shape[-1] % self.info.frame_size))
        return self.model.encode(samples, n_quantizers=self.info.num_codebooks).audio_codes

    def _decode(self, codes: Tensor) -> Any:
        return self.model.decode(audio_codes=codes).audio_values
