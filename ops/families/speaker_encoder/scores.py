"""How well cosine scores tell same-speaker pairs from the rest."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxrecipe.runner.api import Histogram

Floats = NDArray[np.float32]


def pair_scores(vectors: Sequence[Floats], speakers: Sequence[str]) -> tuple[Floats, Floats]:
    """The cosines of all same-speaker pairs and of all other pairs, each sorted."""
    units = np.stack(vectors)
    units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-12)
    labels = np.unique(speakers, return_inverse=True)[1]
    cosines, is_same = units @ units.T, labels[:, None] == labels
    return np.sort(cosines[np.triu(is_same, 1)]), np.sort(cosines[np.triu(~is_same, 1)])


def equal_error_rate(same: Floats, different: Floats) -> float:
    """The lowest rate that misses and false accepts can both be held to, over sorted scores."""
    misses = np.searchsorted(same, same) / len(same)
    false_accepts = 1 - np.searchsorted(different, same) / len(different)
    return float(np.maximum(misses, false_accepts).min())


def distributions(title: str, same: Floats, different: Floats) -> Histogram:
    """In parts per thousand of each kind, or the few same-speaker pairs would not show."""
    ends = np.nan_to_num([same[0], same[-1], different[0], different[-1]])
    edges = np.histogram_bin_edges(ends.astype(np.float64), bins=40)
    counts = {
        name: np.rint(1000 * np.histogram(scores, edges)[0] / len(scores)).astype(int).tolist()
        for name, scores in (("same speaker", same), ("different speakers", different))
    }
    caption = f"Per thousand, of {len(same)} same-speaker and {len(different)} other pairs."
    return Histogram(
        title=title, caption=caption, x_label="cosine", edges=edges.tolist(), counts=counts
    )
