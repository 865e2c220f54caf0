"""EnCodec: tiled convolutions around an LSTM that carries its state from tile to tile."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from transformers.models.encodec.modeling_encodec import EncodecLSTM

from voxrecipe.ops.speech_codecs.codec import Codec
from voxrecipe.ops.speech_codecs.tiling import convolved, time_first

_TILE_FRAMES = 500


class Encodec(Codec):
    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        layers = list(self.model.encoder.layers)
        middle = [isinstance(layer, EncodecLSTM) for layer in layers].index(True)
        before, after = nn.Sequential(*layers[:middle]), nn.Sequential(*layers[middle + 1 :])
        signal = convolved(before, signal, _TILE_FRAMES * self.info.frame_size)
        signal = _recurrent(layers[middle].lstm, signal)
        signal = convolved(after, signal, _TILE_FRAMES)
        return map(time_first(self._quantize), signal)

    def _quantize(self, latents: Tensor) -> Any:
        # The quantizer takes kilobits a second and rounds down, so aim half a codebook higher.
        bits_per_frame = (self.info.num_codebooks + 0.5) * self.model.bits_per_codebook
        bandwidth = bits_per_frame * self.model.config.frame_rate / 1000
        return self.model.quantizer.encode(latents, bandwidth).transpose(0, 1)

    def _decode(self, codes: Tensor) -> Any:
        return self.model.decode(codes[None], audio_scales=[None]).audio_values


def _recurrent(lstm: nn.LSTM, signal: Iterator[Tensor]) -> Iterator[Tensor]:
    state = None
    for frames in signal:
        output, state = lstm(frames[:, None], state)
        yield output[:, 0] + frames
