"""A convolution of five taps by Winograd's F(4, 5): eight products for four outputs, not twenty.

The method is in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). It is
off by about 1e-6 in float32, and by far too much in half precision.
"""

import torch
from torch import Tensor
from torch.nn import functional

TAPS = 5
_TILE = 4
_POINTS = torch.tensor([0, 1, -1, 2, -2, 0.5, -0.5], dtype=torch.float64)


def _evaluation(terms: int) -> Tensor:
    """Takes a polynomial's coefficients to its values at the points, and at infinity."""
    return torch.cat([torch.vander(_POINTS, terms, increasing=True), torch.eye(terms)[-1:]])


_OF_KERNEL = _evaluation(TAPS).float()
_OF_INPUT = _evaluation(_TILE + TAPS - 1).inverse().T.float()
_TO_OUTPUT = _evaluation(_TILE).T.float()


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`conv1d` with `padding="same"`, on `x` of (batch, time, channels)."""
    batch, length, channels = x.shape
    padded = functional.pad(x, (0, 0, TAPS // 2, TAPS // 2 + -length % _TILE))
    tiles = padded.view(batch, -1, _TILE, channels)
    windows = torch.cat([tiles[:, :-1], tiles[:, 1:]], dim=2).flatten(0, 1)
    inputs = _OF_INPUT.expand(len(windows), -1, -1).bmm(windows)
    kernels = (_OF_KERNEL @ weight.reshape(-1, TAPS).T).unflatten(1, (-1, channels))
    products = inputs.transpose(0, 1).bmm(kernels.mT).transpose(0, 1)
    outputs = bias.baddbmm(_TO_OUTPUT.expand(len(windows), -1, -1), products)
    return outputs.view(batch, -1, len(bias))[:, :length]
