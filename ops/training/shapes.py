"""A few fixed sizes to pad batches to. A GPU plans its kernels and its memory anew for each."""

import numpy as np
from numpy.typing import ArrayLike

MOST_SHAPES = 16
_CANDIDATES = 512


def fixed_lengths(lengths: ArrayLike) -> list[int]:
    """In rising order, and chosen so that padding each of `lengths` to the next adds little."""
    ordered = np.sort(lengths)
    # Even steps alone would miss a crowd of like lengths, and quantiles alone a few long ones.
    even = np.linspace(ordered[0], ordered[-1], _CANDIDATES)
    crowded = np.quantile(ordered, np.linspace(0, 1, _CANDIDATES), method="lower")
    bounds = np.unique(ordered[np.searchsorted(ordered, [*even, *crowded], side="right") - 1])
    while len(bounds) > MOST_SHAPES:
        members = np.diff(np.searchsorted(ordered, bounds, side="right"), prepend=0)
        bounds = np.delete(bounds, np.argmin(members[:-1] * np.diff(bounds)))
    return [int(bound) for bound in bounds]
