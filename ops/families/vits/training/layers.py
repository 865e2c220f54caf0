"""Puts our subclasses in place of Coqui's layers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from TTS.tts.layers.generic.wavenet import WN
from TTS.tts.layers.vits.discriminator import DiscriminatorS
from TTS.tts.layers.vits.stochastic_duration_predictor import ConvFlow
from TTS.vocoder.models.hifigan_discriminator import DiscriminatorP

from voxrecipe.ops.families.vits.training.spline import SplineFlow
from voxrecipe.ops.families.vits.training.wavenet import WaveNet

_SUBCLASSES: dict[type, type[nn.Module]] = {ConvFlow: SplineFlow, WN: WaveNet}
_FEWEST_CHANNELS_FOR_A_PRODUCT = 512


def use_own_layers(vits: nn.Module, device: torch.device) -> None:
    """Only the classes change. The weights keep their names and order, which snapshots rely on."""
    for block in vits.modules():
        block.__class__ = _SUBCLASSES.get(type(block), type(block))
        if device.type == "cpu" and isinstance(block, DiscriminatorP | DiscriminatorS):
            for layer in block.convs:
                if layer.groups == 1 and layer.in_channels >= _FEWEST_CHANNELS_FOR_A_PRODUCT:
                    # Weight normalisation has given each layer a class of its own.
                    layer.__class__ = type("ProductConv", (_AsProduct, type(layer)), {})


class _AsProduct:
    """With many weights and few positions, oneDNN's rearranging of the weights dominates."""

    def forward(self: Any, x: Tensor) -> Tensor:
        margins = (0, 0) * (x.dim() - 3) + (self.padding[0],) * 2
        windows = functional.pad(x, margins).unfold(2, self.kernel_size[0], self.stride[0])
        rows = windows.movedim(1, -2).flatten(-2)
        return functional.linear(rows, self.weight.flatten(1), self.bias).movedim(-1, 1)
