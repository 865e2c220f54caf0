"""Telling voices apart by the vectors of short windows of speech, from any speaker encoder.

Cosines differ between encoders, so no cosine is a threshold here. Two sets of windows are two
voices if their means lie far apart for the spread of the windows around those means.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
"""`[windows, size]`, each of length 1."""

FEWEST_WINDOWS = 3
_LEAST_SEPARATION, _SEPARATION_IN_ONE_DIMENSION = 0.6, 20
_WINDOWS_AT_ONCE, _WINDOWS_IN_A_SEED, _MOST_SEEDS = 400, 6, 24
_LEAST_SPREAD = 0.3
_CHANCE = 1.5
"""Sampling alone parts two means by 1 in these units, and clustering picks those that part more."""


class Voice(NamedTuple):
    """All that is needed of its windows. Arrays of counts and totals stand for many voices."""

    windows: NDArray[np.float64]
    total: NDArray[np.float64]

    @classmethod
    def of(cls, vectors: Vectors) -> "Voice":
        return cls(np.array(float(len(vectors))), vectors.sum(axis=0, dtype=np.float64))

    @classmethod
    def joined(cls, voices: Sequence["Voice"]) -> "Voice":
        return cls(*(np.sum(each, axis=0) for each in zip(*voices, strict=True)))

    @property
    def mean(self) -> NDArray[np.float64]:
        return self.total / self.windows[..., None]

    @property
    def scatter(self) -> NDArray[np.float64]:
        """The sum of the windows' squared distances from the mean."""
        scatter: NDArray[np.float64] = self.windows - (self.total * self.mean).sum(axis=-1)
        return scatter

    @property
    def spread(self) -> NDArray[np.float64]:
        return self.scatter / np.maximum(self.windows - 1, 1)

    def separation(self, other: "Voice") -> NDArray[np.float64]:
        """The squared distance of the means over the spread, less what chance would give."""
        spread = (self.scatter + other.scatter) / np.maximum(self.windows + other.windows - 2, 1)
        spread = np.maximum(spread, 1e-9)
        distance = np.square(self.mean - other.mean).sum(axis=-1)
        return np.asarray(distance / spread - self._chance(spread) - other._chance(spread))

    def _chance(self, spread: NDArray[np.float64]) -> NDArray[np.float64]:
        """The mean of a few scattered windows strays further, as in Welch's test.

        Windows that hardly differ, as those of a recurring jingle do, count as one.
        """
        ratio = self.spread / spread
        return np.asarray(np.maximum(_CHANCE / self.windows * np.maximum(ratio, 1), 1 - 2 * ratio))


def separation_limit(vectors: Vectors) -> float:
    """The separation from which two sets of these windows, given in spoken order, are two voices.

    The fewer dimensions an encoder really uses, the further apart the halves of one voice lie.
    The steps between neighbours show that number, since neighbours mostly share their speaker.
    It is 60 or more for CAM++, and about 15 for a small encoder of ours.
    """
    steps = np.diff(vectors[:_WINDOWS_AT_ONCE], axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    kept = np.sort(lengths.argsort()[: len(steps) * 3 // 4])
    directions = steps[kept] / np.maximum(lengths[kept, None], 1e-9)
    cosines = (directions @ directions.T)[abs(kept[:, None] - kept) > 1]
    one_over_dimensions = float(np.square(cosines).sum()) / max(len(cosines), 1)
    return _LEAST_SEPARATION + _SEPARATION_IN_ONE_DIMENSION * one_over_dimensions


def find_voices(vectors: Vectors, limit: float) -> list[Voice]:
    """The largest first. Windows that are too few or too alike for a person are in none."""
    voices = list(_seeds(vectors))
    while len(groups := link(voices, limit)) < len(voices):
        voices = [Voice.joined([voices[index] for index in group]) for group in groups]
    main, *others = sorted(voices, key=lambda voice: -float(voice.windows))
    least = _LEAST_SPREAD * main.spread
    return [main, *(v for v in others if v.windows >= FEWEST_WINDOWS and v.spread >= least)]


def link(
    voices: Sequence[Voice],
    limit: float,
    may_join: Callable[[int, list[int]], bool] = lambda index, group: True,
) -> list[list[int]]:
    """The indices, grouped by person. Each voice, the largest first, joins the nearest group."""
    groups: list[list[int]] = []
    counts = np.zeros(len(voices))
    totals = np.zeros((len(voices), len(voices[0].total) if voices else 0))
    for index in sorted(range(len(voices)), key=lambda index: -float(voices[index].windows)):
        known = Voice(counts[: len(groups)], totals[: len(groups)])
        apart = voices[index].separation(known)
        near = sorted(np.flatnonzero(apart < limit), key=apart.__getitem__)
        place = next((at for at in near if may_join(index, groups[at])), len(groups))
        if place == len(groups):
            groups.append([])
        groups[place].append(index)
        counts[place] += voices[index].windows
        totals[place] += voices[index].total
    return groups


def _seeds(vectors: Vectors) -> Iterator[Voice]:
    """Groups that are small enough to hold one voice. In stretches, so that time stays linear."""
    from scipy.cluster.hierarchy import fcluster, linkage

    for stretch in np.array_split(vectors, len(vectors) // _WINDOWS_AT_ONCE + 1):
        if len(stretch) < 2 * FEWEST_WINDOWS:
            yield Voice.of(stretch)
            continue
        wanted = min(len(stretch) // _WINDOWS_IN_A_SEED + 1, _MOST_SEEDS)
        labels = fcluster(linkage(stretch, "ward"), wanted, "maxclust")
        yield from (Voice.of(stretch[labels == label]) for label in np.unique(labels))
