"""The WaveNet of the posterior encoder and the flow, with fewer operators."""

from functools import partial
from typing import Any

from torch import Tensor, nn
from TTS.tts.layers.generic.wavenet import WN


def stop_slicing(model: nn.Module) -> None:
    """Coqui takes each half by a slice, whose gradient is a whole tensor of mostly zeros."""
    for block in model.modules():
        if isinstance(block, WN):
            block.forward = partial(_forward, block)


def _forward(block: Any, x: Tensor, mask: Tensor, g: Tensor | None = None) -> Tensor:
    speaker = None if g is None else block.cond_layer(g).chunk(block.num_layers, dim=1)
    layers, skips = zip(block.in_layers, block.res_skip_layers, strict=True), []
    for number, (first, second) in enumerate(layers):
        hidden = block.dropout(first(x))
        signal, gate = (hidden if speaker is None else hidden + speaker[number]).chunk(2, dim=1)
        skip = second(signal.tanh() * gate.sigmoid())
        if number < block.num_layers - 1:
            residual, skip = skip.chunk(2, dim=1)
            x = (residual + x) * mask
        skips.append(skip)
    total: Tensor = sum(skips[1:], skips[0])
    return total * mask
