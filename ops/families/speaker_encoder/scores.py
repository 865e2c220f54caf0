"""How well cosine scores tell same-speaker pairs from the rest."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxrecipe.runner.api import Histogram

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

_RESAMPLINGS = 200
_MOST_RESAMPLED_TRIALS = 300_000
"""Of each class. More would cost time, and hardly move an interval that speakers decide."""
_MOST_CLIPS_IN_TRAINING_INTERVAL = 2000
_TRIALS_AT_ONCE = 2000


class Trials(NamedTuple):
    """Pairs of clips, by index."""

    first: Indices
    second: Indices
    is_target: NDArray[np.bool_]

    def select(self, chosen: NDArray[Any]) -> "Trials":
        return Trials(self.first[chosen], self.second[chosen], self.is_target[chosen])


def all_pairs(speakers: Sequence[str]) -> Trials:
    labels = np.unique(speakers, return_inverse=True)[1].astype(np.int32)
    clips = np.arange(len(labels), dtype=np.int32)  # `triu_indices` would take four times the room.
    first = np.repeat(clips, clips[::-1])
    second = np.concatenate([clips[start:] for start in range(1, len(clips) + 2)])
    return Trials(first, second, labels[first] == labels[second])


def cosines(vectors: Floats, trials: Trials) -> Floats:
    """`vectors` are scaled to unit length in place, since they may fill a gigabyte."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)[:, None]
    if len(vectors) ** 2 < 4 * len(trials.first):
        every: Floats = vectors @ vectors.T
        return every[trials.first, trials.second]
    found = np.empty(len(trials.first), np.float32)
    for start in range(0, len(found), _TRIALS_AT_ONCE):
        part = slice(start, start + _TRIALS_AT_ONCE)
        first, second = vectors[trials.first[part]], vectors[trials.second[part]]
        found[part] = np.einsum("ij,ij->i", first, second)
    return found


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def as_norm(scores: Floats, trials: Trials, vectors: Floats, cohort: Floats, size: int) -> Floats:
    """Adaptive symmetric normalisation, by each side's `size` nearest among the unit `cohort`."""
    means, deviations = np.empty((2, len(vectors)), np.float32)
    for start in range(0, len(vectors), _TRIALS_AT_ONCE):
        part = slice(start, start + _TRIALS_AT_ONCE)
        nearest = np.sort(unit(vectors[part]) @ cohort.T, axis=1)[:, -size:]
        means[part], deviations[part] = nearest.mean(axis=1), np.maximum(nearest.std(axis=1), 1e-6)
    first, second = ((scores - means[side]) / deviations[side] for side in trials[:2])
    return (first + second) / 2  # type: ignore[no-any-return]


def by_class(scores: Floats, trials: Trials) -> tuple[Floats, Floats]:
    """The scores of same-speaker trials and of the others, each sorted."""
    return np.sort(scores[trials.is_target]), np.sort(scores[~trials.is_target])


def pair_scores(vectors: Sequence[Floats], speakers: Sequence[str]) -> tuple[Floats, Floats]:
    """`by_class` of all pairs of clips."""
    trials = all_pairs(speakers)
    return by_class(cosines(np.stack(vectors), trials), trials)


def error_rates(same: Floats, different: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Misses and false accepts, with each of the sorted scores `same` as the lowest accepted.

    No threshold between two of them is better than the higher one.
    """
    misses = np.searchsorted(same, same) / len(same)
    return misses, 1 - np.searchsorted(different, same) / len(different)


def equal_error_rate(same: Floats, different: Floats) -> float:
    """The lowest rate that misses and false accepts can both be held to, over sorted scores."""
    return float(np.maximum(*error_rates(same, different)).min())


def detection_costs(same: Floats, different: Floats, prior: float) -> NDArray[np.float64]:
    """NIST's, with equal costs, where deciding without listening costs 1. As in `error_rates`."""
    misses, false_accepts = error_rates(same, different)
    return (prior * misses + (1 - prior) * false_accepts) / min(prior, 1 - prior)


def min_dcf(costs: NDArray[np.float64]) -> float:
    return min(float(costs.min()), 1.0)  # Refusing everyone, or no one, costs 1.


def interval(scores: Floats, trials: Trials, speakers: Sequence[str]) -> tuple[float, float]:
    """The EER's 95% interval. Speakers are resampled, since one's trials fail together."""
    rng = np.random.default_rng(0)
    names, labels = np.unique(speakers, return_inverse=True)
    sides = []
    for side in (np.flatnonzero(trials.is_target), np.flatnonzero(~trials.is_target)):
        kept = rng.choice(side, min(len(side), _MOST_RESAMPLED_TRIALS), replace=False)
        sides.append(kept[np.argsort(scores[kept])])
    same, different = sides
    below_same, below_different = (np.searchsorted(scores[side], scores[same]) for side in sides)
    owner = labels[trials.first[same]]
    one, other = labels[trials.first[different]], labels[trials.second[different]]
    rates = []
    for _ in range(_RESAMPLINGS):
        drawn = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        # A trial counts as often as its speakers were drawn.
        targets = np.append(0, np.cumsum(drawn[owner]))
        others = np.append(0, np.cumsum(drawn[one] * drawn[other]))
        if targets[-1] and others[-1]:
            errors = (targets[below_same] / targets[-1], 1 - others[below_different] / others[-1])
            rates.append(np.maximum(*errors).min())
    low, high = np.percentile(rates or [0, 1], [2.5, 97.5])
    # No error in n trials still allows a rate of 3 / n.
    return float(low), max(float(high), min(1, 3 / min(len(same), len(different))))


def eer_interval(vectors: Sequence[Floats], speakers: Sequence[str]) -> tuple[float, float]:
    """`interval` over all pairs of clips, of which a large set gives an even sample."""
    stride = math.ceil(len(speakers) / _MOST_CLIPS_IN_TRAINING_INTERVAL)
    trials = all_pairs(speakers[::stride])
    return interval(cosines(np.stack(vectors[::stride]), trials), trials, speakers[::stride])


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
