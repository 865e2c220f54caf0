"""Where the ranks write their metrics: JSON Lines, TensorBoard, and the report's sections."""

import math
import time
from collections.abc import Mapping

import msgspec
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from voxrecipe.ops.training.history import Row
from voxrecipe.ops.training.job import Evaluated, RunFolder
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Evaluation
from voxrecipe.runner.api import replacing, writing

_ENCODER = msgspec.json.Encoder()


class MetricsLog:
    """Every rank keeps the rows, and only one that `writes` touches the files."""

    # Since the last row.
    _sums: Tensor
    _steps: int
    _seconds: float
    _waited: float

    def __init__(self, run: RunFolder, ranks: Ranks, rows: list[Row], step: int) -> None:
        """Start from the `rows` of a snapshot at `step`, dropping what was logged after it."""
        self.rows, self._run, self._ranks = rows, run, ranks
        self._names: list[str] = []
        self._rate = 0.0
        self._start_row()
        self._board = None
        if ranks.writes:
            self._rewrite()
            self._board = SummaryWriter(str(run.tensorboard), purge_step=step + 1 if step else 0)

    @property
    def loss(self) -> float | None:
        """The last one written. None if that was not finite."""
        return next((row.get("loss") for row in reversed(self.rows) if "lr" in row), None)

    def add_step(
        self,
        losses: Mapping[str, Tensor],
        is_skipped: Tensor,
        rate: float,
        seconds: float,
        waited: float,
    ) -> None:
        """The sums stay on the device, which may not even have begun this step."""
        self._names, self._rate = list(losses), rate
        self._sums = self._sums + torch.stack([is_skipped, *losses.values()]).double()
        self._steps += 1
        self._seconds += seconds
        self._waited += waited

    def flush(self, position: Position) -> None:
        """Write the means over all ranks, and over the steps since the last row."""
        if not self._steps:
            return
        asked = time.perf_counter()
        skipped, *sums = self._sums.tolist()
        seconds = self._seconds + time.perf_counter() - asked  # Until the device has caught up.
        names = [*self._names, "seconds_per_step", "seconds_waiting_for_data"]
        totals = zip(names, self._ranks.add_up(*sums, seconds, self._waited), strict=True)
        means = {name: total / self._ranks.size / self._steps for name, total in totals}
        self._write("train", position, means | {"lr": self._rate, "skipped": int(skipped)})
        self._start_row()

    def _start_row(self) -> None:
        self._sums = torch.zeros((), dtype=torch.float64, device=self._ranks.device)
        self._steps, self._seconds, self._waited = 0, 0.0, 0.0

    def add_evaluation(self, position: Position, evaluation: Evaluation, description: str) -> None:
        # A run that resumes where it ends evaluates that step again.
        if self.rows and (self.rows[-1]["kind"], self.rows[-1]["step"]) == ("eval", position.step):
            self.rows.pop()
            if self._ranks.writes:
                self._rewrite()
        self._write("eval", position, evaluation.metrics)
        if self._ranks.writes:
            with replacing(self._run.sections) as partial:
                partial.write_bytes(_ENCODER.encode(evaluation.sections))
        self._ranks.tell(Evaluated(description and f"step {position.step}: {description}"))

    def _rewrite(self) -> None:
        with replacing(self._run.metrics) as partial:
            partial.write_bytes(_ENCODER.encode_lines(self.rows))

    def _write(self, kind: str, position: Position, values: Mapping[str, float]) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        row = {"step": position.step, "epoch": position.epoch, "kind": kind, **finite}
        self.rows.append(row)
        if self._board:
            with writing(self._run.metrics), self._run.metrics.open("ab") as file:
                file.write(_ENCODER.encode_lines([row]))
            with writing(self._run.tensorboard):
                for name, value in finite.items():
                    self._board.add_scalar(f"{kind}/{name}", value, position.step)
                self._board.flush()
