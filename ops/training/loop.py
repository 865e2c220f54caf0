"""The training loop. Every rank runs it, and all take each decision together."""

import math
import pkgutil
import shutil
import time
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from voxrecipe.ops.training import history, snapshots
from voxrecipe.ops.training.batches import Indices, Sampler, prefetched
from voxrecipe.ops.training.evaluation import evaluate, on_device
from voxrecipe.ops.training.job import (
    Advanced,
    Evaluated,
    Event,
    Job,
    Published,
    Said,
    Started,
    Stopped,
    Warned,
)
from voxrecipe.ops.training.journal import Journal
from voxrecipe.ops.training.meter import Meter
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position, Snapshot
from voxrecipe.ops.training.task import Batch, Task
from voxrecipe.ops.training.updates import Updater, choose_precision, schedule_factor, update
from voxrecipe.runner.api import UserError

# An fp16 scale that starts at 65,536 and halves at each overflow is down to 1 after 16 steps.
MOST_SKIPS_IN_A_ROW = 25
_DECIDE_TOGETHER = ("max_steps", "epochs", "log_every", "eval_every", "eval_batch_size")


class Loop:
    journal: Journal
    """Opened once it is known which step its history ends at."""

    def __init__(self, job: Job, ranks: Ranks) -> None:
        self.job, self.ranks, self.params = job, ranks, job.params
        self.plan = job.load_plan()
        self._require_agreement()
        self.step_size = self.params.batch_size * self.params.accumulate * ranks.size
        self.sampler = Sampler(self.plan, self.params.seed, self.step_size)
        self.precision = choose_precision(self.params.precision, ranks.device)

        torch.manual_seed(self.params.seed)
        self.task: Task = pkgutil.resolve_name(job.task)(self.plan.setup, ranks.device)
        self.updaters = {
            name: Updater(part, self.params, self.precision, ranks.device)
            for name, part in self.task.parts.items()
        }
        self.position = Position()
        self.best_score = math.inf
        self.skips_in_a_row = 0
        self.meter = Meter()
        self.rate = 0.0
        self.saved_at: int | None = None
        self.evaluated_at: int | None = None
        self.score: float | None = None

    def run(self) -> None:
        params, ranks = self.params, self.ranks
        self._begin()
        first_step = self.saved_at = self.position.step
        last_step = self.sampler.last_step(self.position, params.max_steps, params.epochs)
        self._announce(last_step)

        self.task.model.train()
        self.meter.start_clock()
        steps = islice(self.sampler.steps(self.position), last_step - first_step)
        for before, batches, after in prefetched(self._load, steps, params.workers):
            ranks.heartbeat()
            weights = [self.task.weigh(batch) for batch in batches]
            is_late = time.monotonic() > ranks.deadline and before.step > first_step
            weight, signalled, late = ranks.add_up(sum(weights), ranks.signalled(), is_late)
            if signalled:
                self._save()
                ranks.wait_for_all()
                self._tell(Stopped(before.step))
                return
            if late:
                break
            self._step(before, batches, [w * ranks.size / weight for w in weights], last_step)
            self.position = after
            if after.step == 1 or after.step % params.log_every == 0:
                self._log()
            if after.step % params.eval_every == 0 or after.step == last_step:
                self._evaluate()
            if after.step % params.checkpoint_every == 0:
                self._save()
            self.meter.start_clock()
        self._publish()

    def _announce(self, last_step: int) -> None:
        for name, updater in self.updaters.items():
            if updater.routing:
                self._tell(Said(f"{name}: {updater.routing}"))
            for warning in updater.warnings:
                self._tell(Warned(f"{name}: {warning}"))
        devices = f"{self.ranks.size} x {self.ranks.device.type} in {self.precision}"
        description = f"{devices}, {self.step_size} examples a step"
        self._tell(Started(self.position.step, last_step, description))

    def _load(
        self, step: tuple[Position, Indices, Position]
    ) -> tuple[Position, list[Batch], Position]:
        """An example's seed is its place in the step, so it does not depend on who loads it."""
        before, indices, after = step
        places = np.arange(self.ranks.rank, len(indices), self.ranks.size)
        batches = []
        for batch in places.reshape(self.params.accumulate, -1):
            rngs = (np.random.default_rng([self.params.seed, before.step, 1, p]) for p in batch)
            examples = (self.plan.train[index] for index in indices[batch])
            batches.append(self.task.collate(list(map(self.task.load, examples, rngs))))
        return before, batches, after

    def _step(
        self, position: Position, batches: list[Batch], weights: list[float], last_step: int
    ) -> None:
        # Seeding each step leaves no random state to save, and none that is tied to a rank count.
        seeds = np.random.SeedSequence([self.params.seed, position.step, 2, self.ranks.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for updater in self.updaters.values():
            self.rate = updater.set_rate(schedule_factor(self.params, position, last_step))
        batches = [on_device(batch, self.ranks.device) for batch in batches]
        losses, stepped = update(list(self.updaters.values()), batches, weights)
        self.meter.add(losses, stepped)
        self._tell(Advanced(position.step + 1, float(losses["loss"])))
        self.skips_in_a_row = 0 if stepped else self.skips_in_a_row + 1
        if self.skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise self._diverged(position.step + 1)

    def _log(self) -> None:
        if self.meter.steps:
            extras = {"lr": self.rate, "skipped": self.meter.skipped}
            self.journal.log("train", self.position, self.meter.means(self.ranks) | extras)
            self.meter = Meter()

    def _evaluate(self) -> None:
        """Also saves a checkpoint that is the best so far."""
        self._log()
        review = evaluate(self.task, self.plan.held_out, self.params.eval_batch_size, self.ranks)
        self.journal.log("eval", self.position, review.metrics)
        self.journal.show(review.sections)
        self._tell(Evaluated())
        self.evaluated_at, self.score = self.position.step, review.metrics.get(self.task.best_by)
        if self.position.step and self.score is not None and self.score < self.best_score:
            self.best_score, self.saved_at = self.score, None
            self._save()

    def _save(self) -> None:
        self._log()
        if self.saved_at == self.position.step:
            return
        self.saved_at = self.position.step
        self.ranks.heartbeat()
        if self.ranks.writes:
            record = snapshots.Record(
                position=self.position,
                identity=self.job.identity,
                conditions=self.job.conditions,
                score=self.score if self.evaluated_at == self.position.step else None,
            )
            snapshots.write(self.job.run.checkpoints, record, self._write_snapshot)
            snapshots.prune(self.job.run.checkpoints, self.params.keep_checkpoints)

    def _write_snapshot(self, folder: Path) -> None:
        self.task.save(folder)
        state = {
            "parts": {name: updater.state() for name, updater in self.updaters.items()},
            "metrics": msgspec.json.encode(self.journal.rows).decode(),
            "best_score": self.best_score,
            "benchmark": self.plan.benchmark,
        }
        torch.save(state, folder / snapshots.STATE_FILE)

    def _begin(self) -> None:
        """Resume from the newest snapshot on any machine, so that one with none can join."""
        own = self._newest_intact() if self.ranks.writes else None
        steps = self.ranks.gather(own.step if own else 0)
        source = steps.index(max(steps))
        state: dict[str, Any] = {}
        if own and source == self.ranks.rank:
            state = torch.load(own.folder / snapshots.STATE_FILE, "cpu", weights_only=True)
            state["position"] = own.record.position
        state = self.ranks.broadcast(state, source)
        rows = msgspec.json.decode(state.get("metrics", "[]"))
        needs_baseline = state.get("benchmark") != self.plan.benchmark
        if needs_baseline:
            rows = [row for row in rows if row["kind"] != "eval"]
        self.journal = Journal(self.job.run, self.ranks.writes, rows, max(steps))
        if needs_baseline:
            self.task.initialise(self.ranks.spread)
            self._evaluate()
        if state:
            if own and source == self.ranks.rank:
                self.task.restore(own.folder)
            self.ranks.copy_weights(self.task.model, source)
            for name, updater in self.updaters.items():
                updater.restore(state["parts"][name])
            self.position, self.best_score = state["position"], state["best_score"]

    def _newest_intact(self) -> Snapshot | None:
        def reject(folder: Path, damage: str) -> None:
            self._tell(Warned(snapshots.set_aside(folder, damage)))

        for snapshot in snapshots.find(self.job.run.checkpoints, reject):
            if not (damage := snapshot.damage()):
                return snapshot
            reject(snapshot.folder, damage)
        return None

    def _publish(self) -> None:
        if self.evaluated_at != self.position.step:
            self._evaluate()
        is_broken = self.score is not None and not math.isfinite(self.score)
        if is_broken or (self.skips_in_a_row > 1 and self.precision != "fp16"):
            raise self._diverged(self.position.step)
        differing = self.ranks.differing_weights(self.task.model)
        if not differing:
            self._save()
        if self.ranks.writes:
            shutil.rmtree(self.job.output, ignore_errors=True)
            self.job.output.mkdir(parents=True)
            self.task.publish(self.job.output)
            snapshots.obey_umask(self.job.output)
        self.ranks.wait_for_all()
        metrics = history.summarise(self.journal.rows) | {
            "ranks": self.ranks.size,
            "ranks_in_sync": not differing,
            "optimizer_bytes": sum(updater.state_bytes for updater in self.updaters.values()),
        }
        self._tell(Published(self.position.step, metrics))

    def _require_agreement(self) -> None:
        shared = self.params.values(
            *_DECIDE_TOGETHER, "checkpoint_every", "batch_size", "accumulate"
        )
        settings = self.job.identity | shared | {"eval_data": self.plan.benchmark}
        if names := self.ranks.disagreements(settings):
            raise UserError(
                f"the nodes disagree about {', '.join(names)}. "
                "Run the same recipe on the same data on every node."
            )

    def _diverged(self, step: int) -> UserError:
        return UserError(
            f"training has diverged: by step {step} the loss or its gradient keeps coming out "
            "non-finite. Set precision: fp32 and run again, or lower lr. That starts over, so to "
            "keep what was learnt, give a checkpoint from before this to optimize."
        )

    def _tell(self, event: Event) -> None:
        if self.ranks.writes:
            self.job.tell(event)
