"""What the runner hands to the tracker's process, and what that asks of each tracker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from voxrecipe.ops.training.history import COORDINATES, Row
from voxrecipe.ops.training.job import RunFolder
from voxrecipe.runner.api import Metric


@dataclass(frozen=True, kw_only=True)
class Opening:
    tracker: str
    project: str
    run_name: str
    training_id: str
    params: dict[str, object]
    run: RunFolder
    working_folder: Path
    timeout: float


@dataclass(frozen=True)
class Closing:
    status: Literal["finished", "stopped", "failed"]
    metrics: dict[str, Metric] = field(default_factory=dict)


class Tracker(Protocol):
    def send(self, rows: Sequence[Row]) -> None:
        """Given all rows so far, log those that the tracker's run does not have."""

    def close(self, closing: Closing) -> None: ...


def points_of(row: Row) -> dict[str, float]:
    """By the names that TensorBoard shows."""
    return {f"{row['kind']}/{name}": row[name] for name in row if name not in COORDINATES}
