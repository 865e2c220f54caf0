"""The ranks' side of snapshots: resuming from one, saving one, and publishing the result."""

import math
import shutil
from pathlib import Path
from typing import Any

import msgspec
import torch

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, Warned
from voxrecipe.ops.training.metrics import MetricsLog
from voxrecipe.ops.training.snapshots import Position, SnapshotRecord
from voxrecipe.ops.training.updates import Stepper


class Checkpointer:
    def __init__(self, job: Job, stepper: Stepper, benchmark: str) -> None:
        """Read the newest snapshot on any machine, so that a machine with none can join."""
        self._job, self._stepper, self._benchmark = job, stepper, benchmark
        self._task, self._ranks = stepper.task, stepper.ranks
        own = self._newest_intact() if self._ranks.writes else None
        steps = self._ranks.gather(own.step if own else 0)
        self._source = steps.index(max(steps))
        self._snapshot = own if self._source == self._ranks.rank else None
        state: dict[str, Any] = {}
        if self._snapshot:
            file = self._snapshot.folder / snapshots.STATE_FILE
            state = torch.load(file, "cpu", weights_only=True)
            state["position"] = self._snapshot.record.position
        self._state = self._ranks.broadcast(state, self._source)
        self._saved_step, self._best_score = max(steps), math.inf

        # Evaluations on other data cannot be compared with the ones to come.
        self.needs_baseline = self._state.get("benchmark") != benchmark
        rows = msgspec.json.decode(self._state.get("metrics", "[]"))
        rows = [row for row in rows if not (self.needs_baseline and row["kind"] == "eval")]
        self.log = MetricsLog(job.run, self._ranks, rows, max(steps))

    def resume(self) -> Position:
        """Give every rank the snapshot's weights and optimizers, if there is a snapshot."""
        state, self._state = self._state, {}
        if not state:
            return Position()
        if self._snapshot:
            self._task.restore(self._snapshot.folder)
        self._ranks.copy_weights(self._task.model, self._source)
        for name, updater in self._stepper.updaters.items():
            updater.restore(state["parts"][name])
        self._best_score = state["best_score"]
        position: Position = state["position"]
        return position

    def save_if_best(self, position: Position, score: float | None) -> None:
        if position.step and score is not None and score < self._best_score:
            self._best_score, self._saved_step = score, -1
            self.save(position, score)

    def save(self, position: Position, score: float | None) -> None:
        """`score` is that of this step's evaluation, if it had one."""
        self.log.flush(position)
        if self._saved_step == position.step:
            return
        self._saved_step, job = position.step, self._job
        self._ranks.heartbeat()
        if self._ranks.writes:
            record = SnapshotRecord(
                position=position, identity=job.identity, conditions=job.conditions, score=score
            )
            snapshots.write(job.run.checkpoints, record, self._fill)
            snapshots.prune(job.run.checkpoints, job.params.keep_checkpoints)

    def publish(self) -> None:
        if self._ranks.writes:
            shutil.rmtree(self._job.output, ignore_errors=True)
            self._job.output.mkdir(parents=True)
            self._task.publish(self._job.output)
            snapshots.obey_umask(self._job.output)
        self._ranks.wait_for_all()

    def _fill(self, folder: Path) -> None:
        self._task.save(folder)
        state = {
            "parts": {name: updater.state() for name, updater in self._stepper.updaters.items()},
            "metrics": msgspec.json.encode(self.log.rows).decode(),
            "best_score": self._best_score,
            "benchmark": self._benchmark,
        }
        torch.save(state, folder / snapshots.STATE_FILE)

    def _newest_intact(self) -> snapshots.TrainingSnapshot | None:
        def reject(folder: Path, damage: str) -> None:
            self._ranks.tell(Warned(snapshots.set_aside(folder, damage)))

        for snapshot in snapshots.find(self._job.run.checkpoints, reject):
            if not (damage := snapshot.damage()):
                return snapshot
            reject(snapshot.folder, damage)
        return None
