"""Let a convolutional network pad each clip of a batch as it would pad that clip alone.

Zeros behind a short clip are not enough. After one layer they are biases, which the next layer
would read in place of its own padding, and the clip's last frames would get other tokens.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

# Threads share a model, and each has a batch of its own or none.
_batch: ContextVar[tuple[Tensor, int] | None] = ContextVar("batch", default=None)


def pad_each_clip(network: nn.Module, kind: type[nn.Module]) -> None:
    """Prepare the layers of `kind`, which pad their input. Only `clips_ending_at` changes them."""
    for layer in network.modules():
        if isinstance(layer, kind):
            layer.register_forward_pre_hook(_pad)


@contextmanager
def clips_ending_at(ends: Tensor, samples: int) -> Iterator[None]:
    """`ends` has each row's length. Rows have `samples`, a multiple of the network's stride."""
    token = _batch.set((ends, samples))
    try:
        yield
    finally:
        _batch.reset(token)


def _pad(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    if (batch := _batch.get()) is None:
        return None
    (ends, samples), (signal, *rest) = batch, inputs
    convolution = getattr(layer, "conv", layer)
    if convolution.kernel_size == (1,):
        return None
    steps = torch.arange(signal.shape[-1], device=signal.device)
    last = (ends[:, None, None] - 1) // (samples // len(steps))
    mode = getattr(layer, "pad_mode", "constant")
    if mode == "constant":
        return signal.masked_fill(steps > last, 0), *rest
    source = steps.minimum(last if mode == "replicate" else 2 * last - steps).clamp(min=0)
    return signal.gather(-1, source.expand_as(signal)), *rest
