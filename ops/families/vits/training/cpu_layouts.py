"""The same convolutions, in the forms that a CPU computes fastest. They are most of its step."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from TTS.tts.layers.generic.wavenet import WN
from TTS.tts.layers.vits.discriminator import DiscriminatorS
from TTS.tts.layers.vits.stochastic_duration_predictor import DilatedDepthSeparableConv
from TTS.vocoder.models.hifigan_discriminator import DiscriminatorP
from TTS.vocoder.models.hifigan_generator import HifiganGenerator

from voxrecipe.ops.families.vits.training import winograd
from voxrecipe.ops.training import cpu_linear

_FEWEST_CHANNELS_FOR_A_PRODUCT = 512


def speed_up_convolutions(model: nn.Module) -> None:
    for block in model.modules():
        if isinstance(block, HifiganGenerator):
            if cpu_linear.has_avx512():  # Without it, the weights' gradients take twice as long.
                _put_channels_last(block)
            block.forward = partial(_without_masks, block.forward)
        elif isinstance(block, WN):
            for layer in _convolutions(block):
                layer.forward = partial(_convolve_signal, layer)
        elif isinstance(block, DiscriminatorP | DiscriminatorS):
            for layer in block.convs:
                if layer.groups == 1 and layer.in_channels >= _FEWEST_CHANNELS_FOR_A_PRODUCT:
                    layer.forward = partial(_as_product, layer)
        elif isinstance(block, DilatedDepthSeparableConv):
            # Dropout follows the second norm, and lays its noise out as the tensor is laid out.
            for norm in (*block.norms_1, *(() if block.dropout.p else block.norms_2)):
                norm.register_forward_hook(_contiguous)


def _convolutions(block: nn.Module) -> list[Any]:
    return [each for each in block.modules() if isinstance(each, nn.Conv1d | nn.ConvTranspose1d)]


def _put_channels_last(block: nn.Module) -> None:
    """Once for the whole block, or the compiler transposes around every activation."""
    block.forward = partial(_as_images, block.forward)
    for layer in _convolutions(block):
        layer.forward = partial(_convolve_image, layer)


def _as_images(forward: Callable[..., Tensor], x: Tensor, g: Tensor | None = None) -> Tensor:
    """Only images can have their channels last, so signals become images of one row."""
    given = (each[:, :, None] for each in (x, g) if each is not None)
    images = (each.contiguous(memory_format=torch.channels_last) for each in given)
    return forward(*images).squeeze(2)


def _convolve_signal(layer: Any, x: Tensor) -> Tensor:
    fits = (layer.kernel_size, layer.dilation) == ((winograd.TAPS,), (1,))
    if fits and not torch.is_autocast_enabled("cpu"):
        return winograd.convolve(x.mT, layer.weight, layer.bias).mT
    return _as_images(partial(_convolve_image, layer), x)


def _convolve_image(layer: Any, image: Tensor) -> Tensor:
    given = image, layer.weight[:, :, None], layer.bias, (1, *layer.stride), (0, *layer.padding)
    if layer.transposed:
        return functional.conv_transpose2d(*given, (0, *layer.output_padding))
    return functional.conv2d(*given, (1, *layer.dilation))


def _as_product(layer: Any, x: Tensor) -> Tensor:
    """With many weights and few positions, oneDNN's rearranging of the weights dominates."""
    margins = (0, 0) * (x.dim() - 3) + (layer.padding[0],) * 2
    windows = functional.pad(x, margins).unfold(2, layer.kernel_size[0], layer.stride[0])
    rows = windows.movedim(1, -2).flatten(-2)
    return cpu_linear.linear(rows, layer.weight.flatten(1), layer.bias).movedim(-1, 1)


def _contiguous(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
    """The GELU that follows takes ten times as long over a transposed tensor's gradient."""
    return output.contiguous()


def _without_masks(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with _SlopeFromResult() if torch.compiler.is_compiling() else nullcontext():
        return forward(*arguments, **options)


class _SlopeFromResult(TorchFunctionMode):
    """Inductor stores a mask for each leaky ReLU's gradient, which takes it eight times as long.

    In place, the gradient follows from the result, which the next convolution keeps anyway.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.leaky_relu:
            options = (kwargs or {}) | {"inplace": True}
            return function(args[0].clone(), *args[1:], **options)
        return function(*args, **kwargs or {})
