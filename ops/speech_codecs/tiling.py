"""Run a convolutional network over a signal of any length, in bounded memory.

Signals are streams of `[time, channels]` blocks. Tiles are cut by position alone, so the result
does not depend on how the input was divided into blocks.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

Transform = Callable[[Tensor], Tensor]


def tiled(
    transform: Transform,
    blocks: Iterable[Tensor],
    *,
    frames: int,
    context: int = 0,
    stride: int = 1,
    upsampling: int = 1,
) -> Iterator[Tensor]:
    """Apply `transform` to `frames` frames at a time, with `context` more on either side.

    A frame is `stride` input steps and `upsampling` output steps. The context is cut off again,
    so where it covers the receptive field, the result is that of one call on the whole signal.
    """
    pending: Tensor | None = None
    start = 0
    for block in blocks:
        pending = block if pending is None else torch.cat([pending, block])
        while len(pending) > (needed := (start + frames + context) * stride):
            end = start + frames
            yield transform(pending[:needed])[start * upsampling : end * upsampling]
            start = min(context, end)
            pending = pending[(end - start) * stride :]
    if pending is not None:
        yield transform(pending)[start * upsampling :]


def convolved(
    network: nn.Module, blocks: Iterable[Tensor], steps: int, transform: Transform | None = None
) -> Iterator[Tensor]:
    """Run `network` exactly, on about `steps` input steps at a time.

    Its convolutions must be registered in the order in which they run. `transform` stands in for
    the network where there is a faster way to compute it.
    """
    reach, stride = 0, 1
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d):
            reach += (layer.kernel_size[0] - 1) * layer.dilation[0] * stride
            stride *= layer.stride[0]
    return tiled(
        transform or time_first(network),
        blocks,
        frames=math.ceil(steps / stride),
        context=math.ceil(reach / stride),
        stride=stride,
    )


def time_first(function: Transform) -> Transform:
    """Adapt a function of `[batch, channels, time]` to `[time, channels]`."""
    return lambda signal: function(signal.T[None].contiguous())[0].T
