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
_REACH = {6: 1.4e-3, 7: 5e-4}
# Rounding can push a singular value past its range, where the next quintic would blow it up.
_HEADROOM = 1.02
# A quintic fitted to a wider range than this dips so near zero that rounding flips signs there.
_WIDEST_RANGE = 50
# Below this width, the work that a band saves is lost to copying.
_NARROWEST_BAND = 192
# A share of the trace, well above float32's rounding, that keeps a Gram matrix positive definite.
_RIDGE = 1e-5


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


def polar(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Orthogonalise `[batch, rows, columns]`, in `dtype`. A zero matrix stays zero."""
    tall = matrices.shape[1] > matrices.shape[2]
    iterations = 7 if min(matrices.shape[1:]) < _LARGE else 6
    # A CPU multiplies plain matrices without the copies that it makes of a batch.
    x = (matrices / (_norms(matrices) + 1e-7)).to(dtype).squeeze(0)
    for turn, quintic in enumerate(_schedule(iterations)):
        gram = _symmetric_product(x.mT, x) if tall else _symmetric_product(x, x.mT)
        if turn == 0:
            factor = _rescale(x, gram, quintic)
        else:
            factor = _symmetric_product(gram, gram, beta=quintic.b, alpha=quintic.c)
        x = _add_product(x, *((x, factor) if tall else (factor, x)), beta=quintic.a)
    return x.view(matrices.shape)


def orthonormal_columns(tall: Tensor, dtype: torch.dtype) -> Tensor:
    """Any orthonormal basis of the columns. Its rows are as long as the polar factor's."""
    columns = tall.shape[2]
    if columns < _LARGE:
        return polar(tall, dtype)
    # A Cholesky factor costs half as much as the iteration, even though it needs float32.
    x = (tall / (_norms(tall) + 1e-7)).squeeze(0)
    identity = torch.eye(columns, dtype=x.dtype, device=x.device)
    gram = _symmetric_product(x.mT, x).add_(identity, alpha=_RIDGE)
    lower, failed = torch.linalg.cholesky_ex(gram)
    inverse = torch.linalg.solve_triangular(lower.mT, identity, upper=True)
    # Raising would make a GPU wait. The identity merely costs that matrix one balancing pass.
    inverse = torch.where(failed[..., None, None] != 0, identity, inverse)
    return torch.matmul(x.to(dtype), inverse.to(dtype)).view(tall.shape)


def _add_product(
    base: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float = 1
) -> Tensor:
    """Fused, the sum is rounded once. In bfloat16 that is four times as accurate."""
    fused = torch.addmm if base.ndim == 2 else torch.baddbmm
    return fused(base, left, right, beta=beta, alpha=alpha)


def _rescale(x: Tensor, gram: Tensor, quintic: _Quintic) -> Tensor:
    """Scale `x` in place to a largest singular value just under 1, and return its b G + c G².

    The Frobenius norm overstates that value up to sqrt(rows) times. The Schatten 8-norm is far
    closer, and comes free with the square of the Gram matrix G.
    """
    square = _symmetric_product(gram, gram).float()
    scale = _norms(square).clamp(min=1e-12).pow(-0.25).to(x.dtype)
    x.mul_(scale)
    gram_scale = scale.float().square()
    square.mul_(quintic.c * gram_scale**2).addcmul_(gram, gram_scale, value=quintic.b)
    return square.to(x.dtype)


def _symmetric_product(left: Tensor, right: Tensor, beta: float = 0, alpha: float = 1) -> Tensor:
    """`beta left + alpha left @ right`, given that the result is symmetric.

    A CPU computes only the bands below the diagonal, and mirrors them.
    """

    def block(rows: slice, columns: slice) -> Tensor:
        factors = left[..., rows, :], right[..., columns]
        if beta:
            return _add_product(left[..., rows, columns], *factors, beta=beta, alpha=alpha)
        return torch.matmul(*factors)

    size = left.shape[-2]
    bands = min(4, size // _NARROWEST_BAND) if left.is_cpu else 1
    if bands < 2:
        return block(slice(None), slice(None))
    product, width = left.new_empty(*left.shape[:-1], size), math.ceil(size / bands)
    for start in range(0, size, width):
        band = slice(start, start + width)
        product[..., start:, band] = lower = block(slice(start, None), band)
        product[..., band, start + width :] = lower[..., width:, :].mT
    return product


def _norms(matrices: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(-2, -1), keepdim=True)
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
