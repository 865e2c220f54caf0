"""Mimi, with its convolutions tiled in time and laid out channels-last.

A whole clip's first activations take 6 MB a second, so a plain pass waits on memory. Tiles stay in
the CPU's cache.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache
from transformers.models.mimi.modeling_mimi import MimiConv1d, MimiResnetBlock

from voxrecipe.ops.speech_codecs.codec import Codec
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.tiling import convolved, tiled, time_first

# A stage counts steps at its own rate, so the late ones, whose weights are large, get long tiles.
_CPU_TILE_STEPS = 2048
_GPU_TILE_STEPS = 65536
_TRANSFORMER_TILE_FRAMES = 500


class Mimi(Codec):
    def __init__(self, model: Any, info: TokenizerInfo) -> None:
        super().__init__(model, info)
        seanet, self._transformer, self._downsample = _encoder_parts(model)
        self._stages = [nn.Sequential()]
        for layer in seanet.layers:
            self._stages[-1].append(_channels_last(layer))
            if isinstance(layer, MimiConv1d) and layer.conv.stride[0] > 1:
                self._stages.append(nn.Sequential())

    def _encode(self, signal: Iterator[Tensor]) -> Iterator[Tensor]:
        steps = _CPU_TILE_STEPS if self.model.device.type == "cpu" else _GPU_TILE_STEPS
        for stage in self._stages:
            signal = convolved(stage, signal, steps, transform=stage)
        cache = DynamicCache(config=self._transformer.config)  # Keeps only the attention window.
        signal = tiled(partial(self._attend, cache), signal, frames=_TRANSFORMER_TILE_FRAMES)
        signal = convolved(self._downsample, signal, steps=2 * _TRANSFORMER_TILE_FRAMES)
        return map(time_first(self._quantize), signal)

    def _attend(self, cache: DynamicCache, frames: Tensor) -> Any:
        # transformers 4 ignores the window that Mimi was trained with, unless it is given a mask.
        window = self._transformer.config.sliding_window
        past = min(cache.get_seq_length(), window - 1)
        visible = frames.new_ones(len(frames), past + len(frames), dtype=torch.bool)
        mask = visible.tril(past).triu(past - window + 1)[None, None]
        # The cache goes by position, because its keyword differs between releases.
        return self._transformer(frames[None], mask, None, cache, True).last_hidden_state[0]

    def _quantize(self, latents: Tensor) -> Any:
        return self.model.quantizer.encode(latents, self.info.num_codebooks).transpose(0, 1)

    def _decode(self, codes: Tensor) -> Any:
        return self.model.decode(codes).audio_values


def _encoder_parts(model: Any) -> tuple[Any, Any, Any]:
    """Newer releases of transformers gather all three under `encoder`."""
    if hasattr(encoder := model.encoder, "encoder_seanet"):
        return encoder.encoder_seanet, encoder.encoder_transformer, encoder.downsample
    return encoder, model.encoder_transformer, model.downsample


class _CausalConvolution(nn.Module):
    """A `MimiConv1d` on `[time, channels]`. Only the 2-D kernels have a channels-last form."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.conv = conv
        self._weight = conv.weight.detach()[:, :, None].contiguous(
            memory_format=torch.channels_last
        )
        self._stride, self._dilation = conv.stride[0], conv.dilation[0]
        self._history = (conv.kernel_size[0] - 1) * self._dilation + 1 - self._stride

    def forward(self, signal: Tensor) -> Tensor:
        if self._history:
            signal = functional.pad(signal, (0, 0, self._history, -len(signal) % self._stride))
        image = signal[None, None].permute(0, 3, 1, 2)
        output = functional.conv2d(
            image, self._weight, self.conv.bias, (1, self._stride), dilation=(1, self._dilation)
        )
        return output[0, :, 0].T


class _Residual(nn.Module):
    def __init__(self, block: MimiResnetBlock) -> None:
        super().__init__()
        self.branch = nn.Sequential(*map(_channels_last, block.block))
        self.shortcut = _channels_last(block.shortcut)

    def forward(self, signal: Tensor) -> Any:
        return self.branch(signal).add_(self.shortcut(signal))


def _channels_last(layer: nn.Module) -> nn.Module:
    if isinstance(layer, MimiConv1d):
        return _CausalConvolution(layer.conv)
    return _Residual(layer) if isinstance(layer, MimiResnetBlock) else layer
