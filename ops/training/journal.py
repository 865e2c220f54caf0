"""Where the ranks write their metrics: JSON Lines, TensorBoard, and the report's sections."""

import math
from collections.abc import Mapping, Sequence

import msgspec
from torch.utils.tensorboard import SummaryWriter

from voxrecipe.ops.training.history import Row
from voxrecipe.ops.training.job import RunFolder
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.runner.api import Section, replacing

_ENCODER = msgspec.json.Encoder()


class Journal:
    """Every rank keeps the rows, and only one that `writes` touches the files."""

    def __init__(self, run: RunFolder, writes: bool, rows: list[Row], step: int) -> None:
        """Start from the `rows` of a snapshot at `step`, dropping what was logged after it."""
        self.rows = rows
        self._run = run
        self._board = None
        if writes:
            with replacing(run.metrics) as partial:
                partial.write_bytes(_ENCODER.encode_lines(rows))
            self._board = SummaryWriter(str(run.tensorboard), purge_step=step + 1 if step else 0)

    def log(self, kind: str, position: Position, values: Mapping[str, float]) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        row = {"step": position.step, "epoch": position.epoch, "kind": kind, **finite}
        self.rows.append(row)
        if self._board:
            with self._run.metrics.open("ab") as file:
                file.write(_ENCODER.encode_lines([row]))
            for name, value in finite.items():
                self._board.add_scalar(f"{kind}/{name}", value, position.step)
            self._board.flush()

    def show(self, sections: Sequence[Section]) -> None:
        if self._board:
            with replacing(self._run.sections) as partial:
                partial.write_bytes(_ENCODER.encode(sections))
