"""The same convolutions, in the forms that a CPU computes fastest. They are most of its step."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from TTS.tts.layers.generic.wavenet import WN
from TTS.vocoder.models.hifigan_discriminator import DiscriminatorP
from TTS.vocoder.models.hifigan_generator import HifiganGenerator

_FEWEST_CHANNELS_FOR_A_PRODUCT = 512


def speed_up_convolutions(model: nn.Module) -> None:
    for block in model.modules():
        for layer in block.modules() if isinstance(block, WN | HifiganGenerator) else ():
            if isinstance(layer, nn.Conv1d):
                layer.forward = partial(_channels_last, layer)  # type: ignore[method-assign]
        for layer in block.convs if isinstance(block, DiscriminatorP) else ():
            if layer.in_channels >= _FEWEST_CHANNELS_FOR_A_PRODUCT:
                layer.forward = partial(_as_product, layer)


def _channels_last(layer: Any, x: Tensor) -> Tensor:
    """Only images have that layout. What lies between two layers keeps it, so it costs no copy."""
    image = x[:, :, None].contiguous(memory_format=torch.channels_last)
    sizes = (1, *layer.stride), (0, *layer.padding), (1, *layer.dilation)
    return functional.conv2d(image, layer.weight[:, :, None], layer.bias, *sizes).squeeze(2)


def _as_product(layer: Any, x: Tensor) -> Tensor:
    """With many weights and few positions, oneDNN's rearranging of the weights dominates."""
    padded = functional.pad(x, (0, 0, layer.padding[0], layer.padding[0]))
    windows = padded.unfold(2, layer.kernel_size[0], layer.stride[0]).permute(0, 2, 3, 1, 4)
    product = functional.linear(windows.flatten(3), layer.weight.flatten(1), layer.bias)
    return product.permute(0, 3, 1, 2)
