"""The polar factor of a batch of matrices: the same singular vectors, with singular values of 1.

Each iteration applies the odd quintic that brings the singular values closest to 1, given the
range that the one before left them in. This is the Polar Express of Amsel et al. (2025).
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

# With this many rows and columns, products dominate the cost, and the tighter bound on the largest
# singular value saves as much as an iteration gains.
_LARGE = 128
# For each count of iterations, the smallest singular value, relative to that bound, that reaches 1.
_REACH = {4: 1e-2, 6: 1.4e-3, 7: 5e-4}
# Rounding can push a singular value past its range, where the next quintic would blow it up.
_HEADROOM = 1.02
# A quintic fitted to a wider range than this dips so near zero that rounding flips signs there.
_WIDEST_RANGE = 50


class _Quintic(NamedTuple):
    """x -> a x + b x³ + c x⁵"""

    a: float
    b: float
    c: float

    def __call__(self, x: float) -> float:
        return self.a * x + self.b * x**3 + self.c * x**5


def working_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def polar(matrices: Tensor, dtype: torch.dtype, *, rough: bool = False) -> Tensor:
    """Orthogonalise `[batch, rows, columns]`, in `dtype`. A zero matrix stays zero.

    `rough` allows errors of a few percent in the singular values, which row norms average out.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    short, long = sorted(matrices.shape[1:])
    iterations = 7 if short < _LARGE else 4 if rough else 6
    quintics = list(_schedule(iterations))
    # Pairs round more coarsely, so the last two iterations run singly and clean up after them.
    pairs = 2 if short >= _LARGE and long >= 2 * short else 0

    x = (matrices / (_norms(matrices) + 1e-7)).to(dtype)
    for turn in range(iterations - pairs):
        gram = x.mT @ x if tall else x @ x.mT
        quintic = quintics.pop(0)
        factor = _rescaled_factor(x, gram, quintic) if turn == 0 else _factor(gram, quintic)
        slope = quintic.a
        if turn < pairs:
            slope, factor = _followed_by(quintics.pop(0), slope, factor, gram)
        # Fused, the sum is rounded once. In bfloat16 that is four times as accurate.
        x = torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=slope)
    return x


def _factor(gram: Tensor, quintic: _Quintic) -> Tensor:
    """The P for which an iteration is X -> (a I + P) X."""
    return torch.baddbmm(gram, gram, gram, beta=quintic.b, alpha=quintic.c)


def _rescaled_factor(x: Tensor, gram: Tensor, quintic: _Quintic) -> Tensor:
    """`_factor`, after scaling `x` and `gram` in place to a largest singular value just under 1.

    The Frobenius norm overstates that value up to sqrt(rows) times. The Schatten 8-norm is far
    closer, and comes free with the square of the Gram matrix.
    """
    square = (gram @ gram).float()
    scale = _norms(square).clamp(min=1e-12).pow(-0.25).to(x.dtype)
    x.mul_(scale)
    gram_scale = scale.float().square()
    scaled = gram * gram_scale
    gram.copy_(scaled)
    return square.mul_(quintic.c * gram_scale**2).add_(scaled, alpha=quintic.b).to(x.dtype)


def _followed_by(
    quintic: _Quintic, slope: float, factor: Tensor, gram: Tensor
) -> tuple[float, Tensor]:
    """Fold the next iteration into `slope I + factor`: three small products for two long ones."""
    gram = torch.baddbmm(gram, factor, gram, beta=slope)
    gram = torch.baddbmm(gram, gram, factor, beta=slope)
    second = _factor(gram, quintic)
    terms = torch.add(factor, second, alpha=slope / quintic.a)
    return slope * quintic.a, terms.baddbmm_(second, factor, beta=quintic.a)


def _norms(matrices: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return norms


@cache
def _schedule(iterations: int) -> tuple[_Quintic, ...]:
    low, high, quintics = _REACH[iterations], 1.0, []
    for _ in range(iterations):
        high *= _HEADROOM
        quintic = _closest_to_one(max(low, high / _WIDEST_RANGE), high)
        quintics.append(quintic)
        low, high = quintic(low), quintic(high)
    return tuple(quintics)


def _closest_to_one(low: float, high: float) -> _Quintic:
    """Remez exchange: the best quintic errs equally at both ends and at its two turning points."""
    peak, dip = low + (high - low) / 4, high - (high - low) / 4
    for _ in range(20):
        rows = [[x, x**3, x**5, (-1) ** i] for i, x in enumerate((low, peak, dip, high))]
        system = torch.tensor(rows, dtype=torch.float64, device="cpu")
        a, b, c, _ = torch.linalg.solve(system, system.new_ones(4)).tolist()
        root = math.sqrt(9 * b * b - 20 * a * c)
        peak, dip = (math.sqrt((-3 * b + sign * root) / (10 * c)) for sign in (-1, 1))
    return _Quintic(a, b, c)
