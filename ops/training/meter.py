"""Sums what happens between two lines of metrics."""

import time
from collections.abc import Mapping

from torch import Tensor

from voxrecipe.ops.training.ranks import Ranks


class Meter:
    def __init__(self) -> None:
        self.steps = 0
        self.skipped = 0
        self._losses: dict[str, Tensor] = {}
        self._seconds = 0.0
        self.start_clock()

    def start_clock(self) -> None:
        """Leave out the time since the last step, which went on evaluating or saving."""
        self._since = time.perf_counter()

    def add(self, losses: Mapping[str, Tensor], stepped: bool) -> None:
        self.steps += 1
        self.skipped += not stepped
        self._seconds += time.perf_counter() - self._since
        for name, loss in losses.items():
            self._losses[name] = self._losses.get(name, 0.0) + loss

    def means(self, ranks: Ranks) -> dict[str, float]:
        totals = {name: float(loss) for name, loss in self._losses.items()}
        totals["seconds_per_step"] = self._seconds
        sums = zip(totals, ranks.add_up(*totals.values()), strict=True)
        return {name: total / ranks.size / self.steps for name, total in sums}
