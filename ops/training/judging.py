"""Which evaluation was the best, and whether a training ended well."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from voxrecipe.ops.training.history import COORDINATES, Row, short, summarise
from voxrecipe.ops.training.task import Evaluation
from voxrecipe.runner.api import Metric, count

_FAR_BEHIND = 0.1
"""As a share of the best value, and also of all that the training gained."""


@dataclass(frozen=True, kw_only=True)
class Judge:
    best_by: str
    higher_is_better: Sequence[str]
    baselines: Mapping[str, float]
    baseline_of: Mapping[str, str]
    held_out: int

    def scores(self, rows: Sequence[Row]) -> dict[int, float]:
        """By step, and the lower the better. A score that was not finite is absent."""
        evaluated = (row for row in rows if row["kind"] == "eval" and self.best_by in row)
        return {row["step"]: self._cost(self.best_by, row[self.best_by]) for row in evaluated}

    def best_step(self, rows: Sequence[Row], among: Iterable[int]) -> int | None:
        """Of equals, the latest."""
        scores = self.scores(rows)
        return min(
            sorted(scores.keys() & among, reverse=True), key=scores.__getitem__, default=None
        )

    def describe(self, evaluation: Evaluation, before: Row | None = None) -> str:
        """Each metric with its baseline and its sample size, and its change since `before`."""
        groups: dict[str, list[str]] = {}
        for name, value in evaluation.metrics.items():
            if name in self.baseline_of.values():
                continue
            text = f"{name} {short(value)}"
            if before and (first := before.get(name)) is not None:
                change = "stays" if first == value else f"{short(first)} ->"
                text = f"{name} {change} {short(value)}"
            baseline = self._baseline(name, evaluation.metrics)
            notes = [
                f"{baseline[0]} {short(baseline[1])}" if baseline else "",
                evaluation.notes.get(name),
            ]
            text += f" ({'; '.join(filter(None, notes))})" if any(notes) else ""
            size = evaluation.sizes.get(name, count(self.held_out, "held-out example"))
            groups.setdefault(size, []).append(text)
        return "; ".join(f"{', '.join(texts)} on {size}" for size, texts in groups.items())

    def concerns(self, rows: Sequence[Row]) -> Iterator[str]:
        first, *_, last = evaluations = [row for row in rows if row["kind"] == "eval"]
        judged = dict.fromkeys([self.best_by, *self.baselines, *self.baseline_of])
        for name in (name for name in judged if name in last):
            value, cost = f"{name} {short(last[name])}", self._cost(name, last[name])
            if (baseline := self._baseline(name, last)) and cost >= self._bar(name, baseline[1]):
                method, bar = baseline
                text = f"the model ends no better than {method}: {value}, against {short(bar)}"
                is_within_luck = cost < self._cost(name, bar)
                examples = count(self.held_out, "held-out example")
                yield f"{text}. On {examples}, that gap may be luck" if is_within_luck else text
            # Only the deciding metric must move: an accuracy of 1 cannot.
            start = self._cost(name, first[name]) if name in first else math.inf
            if cost > start or (cost == start and name == self.best_by):
                yield f"training has not improved the model: {value}, from {short(first[name])}"

        scores = self.scores(evaluations)
        best = self.best_step(evaluations, scores)
        if best and last["step"] in scores:
            behind = scores[last["step"]] - scores[best]
            gained = scores.get(0, scores[best]) - scores[best]
            if behind > _FAR_BEHIND * max(abs(scores[best]), gained):
                yield (
                    f"the last step is far behind step {best}: {self.best_by} "
                    f"{short(last[self.best_by])}, against {short(abs(scores[best]))}. "
                    "Use the output `best`, and consider a lower lr"
                )

    def sum_up(
        self, rows: Sequence[Row], last: Evaluation, best_step: int
    ) -> tuple[dict[str, Metric], str]:
        """The step's metrics, and a line for the terminal."""
        evaluations = {row["step"]: row for row in rows if row["kind"] == "eval"}
        metrics = summarise(rows) | {"best_step": best_step, "held_out_examples": self.held_out}
        best = evaluations[best_step]
        metrics |= {f"{name}_best": best[name] for name in best if name not in COORDINATES}
        ends = (metrics["loss_first"], metrics["loss_last"])
        parts = [
            "" if None in ends else "loss {} -> {}".format(*map(short, ends)),
            self.describe(last, evaluations[0]),
            "" if best_step == max(evaluations) else f"the best is step {best_step}",
        ]
        return metrics, "; ".join(filter(None, parts))

    def _cost(self, name: str, value: float) -> float:
        return -value if name in self.higher_is_better else value

    def _baseline(self, name: str, metrics: Mapping[str, float]) -> tuple[str, float] | None:
        if (other := self.baseline_of.get(name)) in metrics:
            return str(other), metrics[str(other)]
        return ("guessing", self.baselines[name]) if name in self.baselines else None

    def _bar(self, name: str, baseline: float) -> float:
        """Luck alone lifts an accuracy up to two standard errors above chance."""
        if name in self.higher_is_better and 0 < baseline < 1:
            luck = 2 * math.sqrt(baseline * (1 - baseline) / max(self.held_out, 1))
            return -(baseline + luck)
        return self._cost(name, baseline)
