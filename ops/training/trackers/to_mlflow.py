"""One training as one MLflow run, found again by a tag."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from voxrecipe.ops.training.history import Row
from voxrecipe.ops.training.trackers.messages import Closing, Opening, points_of

_TAG = "voxrecipe.training_id"
_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_PARAM = 6000


class MlflowTracker:
    def __init__(self, opening: Opening) -> None:
        client = self._client = MlflowClient()
        found = client.get_experiment_by_name(opening.project)
        experiment = found.experiment_id if found else client.create_experiment(opening.project)
        earlier = client.search_runs([experiment], f"tags.`{_TAG}` = '{opening.training_id}'")
        tags = {_TAG: opening.training_id}
        run = earlier[0] if earlier else client.create_run(experiment, None, tags, opening.run_name)
        self._id = run.info.run_id
        client.update_run(self._id, status="RUNNING")

        params, first = dict(_flattened(opening.params)), run.data.params
        # A run's parameters cannot change, so one that a resume changes becomes a tag.
        changed = [
            RunTag(f"now.{name}", value)
            for name, value in params.items()
            if first.get(name, value) != value or f"now.{name}" in run.data.tags
        ]
        new = [Param(name, value) for name, value in params.items() if name not in first]
        client.log_batch(self._id, params=new, tags=changed)
        self._logged = {
            (point.key, point.step)
            for name in run.data.metrics
            for point in client.get_metric_history(self._id, name)
        }
        self._last_step = 0

    def send(self, rows: Sequence[Row]) -> None:
        self._last_step = rows[-1]["step"] if rows else 0
        self._log((*point, row["step"]) for row in rows for point in points_of(row).items())

    def close(self, closing: Closing) -> None:
        self._log(
            (f"final/{name}", float(value), self._last_step)
            for name, value in closing.metrics.items()
            if isinstance(value, int | float)
        )
        self._client.set_terminated(self._id, _STATUS[closing.status])

    def _log(self, points: Iterable[tuple[str, float, int]]) -> None:
        now = round(time.time() * 1000)
        values = {(_legal(name), step): value for name, value, step in points}
        new = [key for key in values if key not in self._logged]
        if new:
            metrics = [Metric(name, values[name, step], now, step) for name, step in new]
            self._client.log_batch(self._id, metrics, synchronous=True)
            self._logged.update(new)


def _flattened(params: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in params.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield _legal(f"{prefix}{name}"), str(value)[:_LONGEST_PARAM]


def _legal(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)
