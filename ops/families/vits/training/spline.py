"""The duration predictor's spline flow (Durkan et al., 2019), with no selection by a mask."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from TTS.tts.layers.vits.stochastic_duration_predictor import ConvFlow

_LEAST = 1e-3
"""The floor of a bin's share of the width and of the height, and of a knot's slope."""


class SplineFlow(ConvFlow):  # type: ignore[misc]
    """Our forward direction. The inverse, for speaking, stays Coqui's."""

    def forward(
        self, x: Tensor, mask: Tensor, g: Tensor | None = None, reverse: bool = False
    ) -> Any:
        if reverse:
            return super().forward(x, mask, g, reverse)
        kept, changed = x.chunk(2, dim=1)
        knots = self.proj(self.convs(self.pre(kept), mask, g=g)) * mask
        sizes, slopes = knots.split([2 * self.num_bins, self.num_bins - 1], dim=1)
        sizes = sizes.unflatten(1, (2, -1)) / math.sqrt(self.hidden_channels)
        changed, log_slope = _spline(changed, sizes, slopes, self.tail_bound)
        return torch.cat([kept, changed], dim=1) * mask, (log_slope * mask).sum(dim=(1, 2))


def _spline(x: Tensor, sizes: Tensor, slopes: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """Rational-quadratic within the bound, and the identity beyond it.

    `x` is `[clips, 1, tokens]`, `sizes` is `[clips, 2, bins, tokens]` for widths and heights, and
    `slopes` has one row for each inner knot.
    """
    shares = _LEAST + (1 - _LEAST * sizes.shape[2]) * sizes.softmax(dim=2)
    inner = 2 * bound * shares[:, :, :-1].cumsum(dim=2) - bound
    corners = functional.pad(
        functional.pad(inner, (0, 0, 1, 0), value=-bound), (0, 0, 0, 1), value=bound
    )
    slopes = functional.pad(_LEAST + functional.softplus(slopes), (0, 0, 1, 1), value=1)
    knots = torch.cat([corners, slopes[:, None]], dim=1)

    within = x.clamp(-bound, bound)
    index = (within >= inner[:, 0]).sum(dim=1)[:, None, None].expand(-1, 3, -1, -1)
    left, bottom, first_slope = knots.gather(2, index).unbind(dim=1)
    right, top, last_slope = knots.gather(2, index + 1).unbind(dim=1)
    width, height = right - left, top - bottom
    chord, along = height / width, (within - left) / width
    rest = 1 - along
    both, squared = along * rest, along.square()
    denominator = chord + (first_slope + last_slope - 2 * chord) * both
    y = bottom + height * (chord * squared + first_slope * both) / denominator
    steepness = last_slope * squared + 2 * chord * both + first_slope * rest.square()
    log_slope = ((chord / denominator).square() * steepness).log()
    is_within = within == x
    return torch.where(is_within, y, x), log_slope * is_within
