"""The WaveNet of the posterior encoder and the flow, with fewer operators."""

from typing import Any

import torch
from torch import Tensor
from TTS.tts.layers.generic.wavenet import WN

from voxrecipe.ops.families.vits.training import winograd


class WaveNet(WN):  # type: ignore[misc]
    """Coqui takes each half by a slice, whose gradient is a whole tensor of mostly zeros."""

    def forward(self, x: Tensor, mask: Tensor, g: Tensor | None = None) -> Tensor:
        speaker = None if g is None else self.cond_layer(g).chunk(self.num_layers, dim=1)
        layers, skips = zip(self.in_layers, self.res_skip_layers, strict=True), []
        for number, (first, second) in enumerate(layers):
            hidden = self.dropout(_convolve(first, x))
            signal, gate = (hidden if speaker is None else hidden + speaker[number]).chunk(2, dim=1)
            skip = second(signal.tanh() * gate.sigmoid())
            if number < self.num_layers - 1:
                residual, skip = skip.chunk(2, dim=1)
                x = (residual + x) * mask
            skips.append(skip)
        total: Tensor = sum(skips[1:], skips[0])
        return total * mask


def _convolve(layer: Any, x: Tensor) -> Any:
    fits = (layer.kernel_size, layer.dilation) == ((winograd.TAPS,), (1,))
    if fits and x.is_cpu and not torch.is_autocast_enabled("cpu"):
        return winograd.convolve(x.mT, layer.weight, layer.bias).mT
    return layer(x)
