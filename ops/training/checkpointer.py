"""The ranks' side of snapshots: resuming from one, saving one, and publishing the result."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import torch

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, Warned
from voxrecipe.ops.training.judging import Judge
from voxrecipe.ops.training.metrics import MetricsLog
from voxrecipe.ops.training.snapshots import Position, SnapshotRecord
from voxrecipe.ops.training.trackers import training_id
from voxrecipe.ops.training.updates import Stepper
from voxrecipe.runner.api import changes, writing


class Checkpointer:
    def __init__(self, job: Job, stepper: Stepper, judge: Judge, benchmark: str) -> None:
        """Read the newest snapshot on any machine, so that a machine with none can join."""
        self._job, self._stepper, self._benchmark = job, stepper, benchmark
        self._task, self._ranks, self._judge = stepper.task, stepper.ranks, judge
        own = self._newest_intact() if self._ranks.writes else None
        steps = self._ranks.gather(own.step if own else 0)
        self._source = steps.index(max(steps))
        self._snapshot = own if self._source == self._ranks.rank else None
        state: dict[str, Any] = {}
        if self._snapshot:
            file = self._snapshot.folder / snapshots.STATE_FILE
            state = torch.load(file, "cpu", weights_only=True)
            state["record"] = self._snapshot.record
        self._state = self._ranks.broadcast(state, self._source)
        self._saved_step = max(steps)

        record: SnapshotRecord | None = self._state.get("record")
        self._hardware: dict[str, object] = {
            "ranks": self._ranks.size,
            "device": self._ranks.broadcast(self._ranks.device.type, 0),
            "precision": stepper.precision,
        }
        self.lineage = list(record.lineage) if record else []
        self.overrides = record.overrides if record else []
        if record and not record.position.completes(job.params):
            for change in changes(record.hardware or self._hardware, self._hardware):
                self._depart(f"{change} at step {record.position.step}")

        # Evaluations on other data cannot be compared with the ones to come.
        self.needs_baseline = self._state.get("benchmark") != benchmark
        lacks_start = job.is_tuning and self._ranks.writes and not job.run.start.exists()
        self.needs_start = self.needs_baseline or any(self._ranks.gather(lacks_start))
        if record and self.needs_baseline:
            self._depart("`best` was chosen anew, on other examples")
        rows = msgspec.json.decode(self._state.get("metrics", "[]"))
        # An unbroken run would not have evaluated where an earlier one ended.
        ended = max(steps) if max(steps) % job.params.eval_every else None
        rows = [
            r
            for r in rows
            if r["kind"] != "eval" or not (self.needs_baseline or r["step"] == ended)
        ]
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
        position: Position = state["record"].position
        return position

    def save_start(self) -> None:
        if self._job.is_tuning and self._ranks.writes:
            _write_anew(self._job.run.start, self._task.save)

    def save_if_best(self, position: Position) -> None:
        """Call it after each evaluation."""
        trained = self._judge.scores(self.log.rows).keys() - {0}
        if position.step == self._judge.best_step(self.log.rows, trained):
            self._saved_step = -1
            self.save(position)

    def save(self, position: Position) -> None:
        self.log.flush(position)
        if self._saved_step == position.step:
            return
        self._saved_step, job, rows = position.step, self._job, self.log.rows
        self._ranks.heartbeat()
        if self._ranks.writes:
            # The evaluation at the end of a run will not count if a longer one goes on from here.
            kept = {snapshot.step for snapshot in snapshots.find(job.run.checkpoints)}
            kept.discard(position.step)
            is_regular = position.step % job.params.eval_every == 0
            best_step = self._judge.best_step(rows, kept | {position.step} if is_regular else kept)
            record = SnapshotRecord(
                position=position,
                identity=job.identity,
                conditions=job.conditions,
                hardware=self._hardware,
                lineage=self.lineage,
                overrides=self.overrides,
                best_step=best_step,
                score=self._judge.scores(rows).get(position.step),
                training_id=training_id.read(job.run),
            )
            snapshots.write(job.run.checkpoints, record, self._fill)
            snapshots.prune(job.run.checkpoints, job.params.keep_checkpoints, best_step)

    def publish(self, last_step: int) -> int:
        """Write the last weights and the best, and return the best's step. The model is used up."""
        job, best_step = self._job, last_step
        if self._ranks.writes:
            _write_anew(job.output, self._task.publish)
            self._ranks.heartbeat()
            best_step, folder = self._best_kept(last_step)
            scored = self._judge.scores(self.log.rows).keys() - (set() if job.is_tuning else {0})
            if (lost := self._judge.best_step(self.log.rows, scored)) not in (None, best_step):
                self._depart(f"the checkpoint of the best step, {lost}, was lost")
            if best_step != last_step:
                self._task.restore(folder)
            _write_anew(job.best_output, self._task.publish)
        self._ranks.wait_for_all()
        return best_step

    def _best_kept(self, last_step: int) -> tuple[int, Path]:
        run = self._job.run
        kept = {snapshot.step: snapshot for snapshot in snapshots.find(run.checkpoints)}
        steps = {*kept, last_step, *[0] * run.start.exists()}
        while (step := self._judge.best_step(self.log.rows, steps)) not in (None, last_step):
            if not step:
                return 0, run.start
            if not (damage := kept[step].damage()):
                return step, kept[step].folder
            self._ranks.tell(Warned(snapshots.set_aside(kept[step].folder, damage)))
            steps.remove(step)
        return last_step, self._job.output

    def _depart(self, how: str) -> None:
        if not any(how in each for each in self.lineage):
            self.lineage.append(how)

    def _fill(self, folder: Path) -> None:
        self._task.save(folder)
        state = {
            "parts": {name: updater.state() for name, updater in self._stepper.updaters.items()},
            "metrics": msgspec.json.encode(self.log.rows).decode(),
            "benchmark": self._benchmark,
        }
        # Given a path, torch would write from C++ and lose the cause of a failure.
        with writing(path := folder / snapshots.STATE_FILE), path.open("wb") as file:
            torch.save(state, file)

    def _newest_intact(self) -> snapshots.TrainingSnapshot | None:
        def reject(folder: Path, damage: str) -> None:
            self._ranks.tell(Warned(snapshots.set_aside(folder, damage)))

        for snapshot in snapshots.find(self._job.run.checkpoints, reject):
            if not (damage := snapshot.damage()):
                return snapshot
            reject(snapshot.folder, damage)
        return None


def _write_anew(folder: Path, fill: Callable[[Path], None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with writing(folder):
        fill(folder)
    snapshots.obey_umask(folder)
