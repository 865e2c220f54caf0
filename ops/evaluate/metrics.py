"""From the judgements of single clips to a reader's scores, with their intervals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxrecipe.ops.evaluate.judges import Judgement

_RESAMPLINGS = 1000


@dataclass(frozen=True)
class Estimate:
    """A mean over clips, each with an amount and a weight: its wrong words, and all its words."""

    amounts: NDArray[np.float64]
    weights: NDArray[np.float64]
    is_count: bool = False

    @classmethod
    def mean(cls, values: ArrayLike) -> "Estimate":
        amounts = np.asarray(values, np.float64)
        return cls(amounts, np.ones_like(amounts))

    @classmethod
    def rate(cls, counts: Sequence[tuple[int, int]]) -> "Estimate":
        errors, lengths = np.array(counts, np.float64).T
        return cls(errors, lengths, is_count=True)

    @property
    def value(self) -> float:
        return float(self.amounts.sum() / self.weights.sum())

    @property
    def interval(self) -> tuple[float, float] | None:
        """At 95%. Whole clips are resampled, since the words of one fail together."""
        if (size := len(self.amounts)) < 2:
            return None
        drawn = np.random.default_rng(0).multinomial(size, [1 / size] * size, _RESAMPLINGS)
        low, high = np.percentile(drawn @ self.amounts / (drawn @ self.weights), [2.5, 97.5])
        if self.is_count:  # No error in n words still allows a rate of 3 / n.
            high = max(high, min(1, 3 / self.weights.sum()))
        return float(low), float(high)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Sentence by sentence, which cancels how hard each is."""
        return Estimate(self.amounts - other.amounts, self.weights)


Estimates = dict[str, Estimate]
"""By the metric's name. One that could not be measured is absent."""


class Results(NamedTuple):
    voice: Estimates
    baseline: Estimates
    recordings: Estimates

    def by_metric(self) -> Estimates:
        prefixes = ("", "baseline_", "recordings_")
        return {
            prefix + name: estimate
            for prefix, estimates in zip(prefixes, self, strict=True)
            for name, estimate in estimates.items()
        }


def estimate(judgements: Sequence[Judgement], recordings: Sequence[Judgement]) -> Estimates:
    found = {}
    if errors := [each.errors for each in judgements if each.errors.words]:
        found["wer"] = Estimate.rate([(each.wrong_words, each.words) for each in errors])
        found["cer"] = Estimate.rate([(each.wrong_characters, each.characters) for each in errors])
    if cosines := _likenesses(judgements, recordings):
        found["likeness"] = Estimate.mean(cosines)
    if judgements:
        found["quality"] = Estimate.mean([each.quality for each in judgements])
    return found


def _likenesses(judgements: Sequence[Judgement], recordings: Sequence[Judgement]) -> list[float]:
    """Each one's cosine to the centre of the same speaker's other recordings.

    A speaker who has no recording is compared with all of them.
    """
    by_speaker, cosines = defaultdict(list), []
    for recording in recordings:
        by_speaker[recording.sentence.speaker].append(recording)
    for judgement in judgements:
        own = by_speaker.get(judgement.sentence.speaker, recordings)
        others = [r.embedding for r in own if r is not judgement and r.embedding is not None]
        if others and judgement.embedding is not None:
            centre = np.mean(others, axis=0)
            cosines.append(float(judgement.embedding @ centre / max(np.linalg.norm(centre), 1e-12)))
    return cosines
