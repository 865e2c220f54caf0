"""Where the ranks write their metrics: JSON Lines, TensorBoard, and the report's sections."""

import math
from collections import defaultdict
from collections.abc import Mapping

import msgspec
from torch.utils.tensorboard import SummaryWriter

from voxrecipe.ops.training.history import Row
from voxrecipe.ops.training.job import Evaluated, RunFolder
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Evaluation
from voxrecipe.runner.api import replacing

_ENCODER = msgspec.json.Encoder()


class MetricsLog:
    """Every rank keeps the rows, and only one that `writes` touches the files."""

    def __init__(self, run: RunFolder, ranks: Ranks, rows: list[Row], step: int) -> None:
        """Start from the `rows` of a snapshot at `step`, dropping what was logged after it."""
        self.rows, self._run, self._ranks = rows, run, ranks
        self._sums: dict[str, float] = defaultdict(float)
        self._steps = self._skipped = 0
        self._rate = 0.0
        self._board = None
        if ranks.writes:
            with replacing(run.metrics) as partial:
                partial.write_bytes(_ENCODER.encode_lines(rows))
            self._board = SummaryWriter(str(run.tensorboard), purge_step=step + 1 if step else 0)

    def add_step(self, values: Mapping[str, float], rate: float, is_skipped: bool) -> None:
        self._steps, self._skipped, self._rate = self._steps + 1, self._skipped + is_skipped, rate
        for name, value in values.items():
            self._sums[name] += value

    def flush(self, position: Position) -> None:
        """Write the means over all ranks, and over the steps since the last row."""
        if self._steps:
            totals = zip(self._sums, self._ranks.add_up(*self._sums.values()), strict=True)
            means = {name: total / self._ranks.size / self._steps for name, total in totals}
            self._write("train", position, means | {"lr": self._rate, "skipped": self._skipped})
            self._sums.clear()
            self._steps = self._skipped = 0

    def add_evaluation(self, position: Position, evaluation: Evaluation, description: str) -> None:
        self.flush(position)
        self._write("eval", position, evaluation.metrics)
        if self._ranks.writes:
            with replacing(self._run.sections) as partial:
                partial.write_bytes(_ENCODER.encode(evaluation.sections))
        self._ranks.tell(Evaluated(description and f"step {position.step}: {description}"))

    def _write(self, kind: str, position: Position, values: Mapping[str, float]) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        row = {"step": position.step, "epoch": position.epoch, "kind": kind, **finite}
        self.rows.append(row)
        if self._board:
            with self._run.metrics.open("ab") as file:
                file.write(_ENCODER.encode_lines([row]))
            for name, value in finite.items():
                self._board.add_scalar(f"{kind}/{name}", value, position.step)
            self._board.flush()
