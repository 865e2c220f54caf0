"""The training loop. Every rank runs it, and all take each decision together."""

import math
import pkgutil
import time
from itertools import islice

import torch
import torch.distributed as dist

from voxrecipe.ops.training.batches import Sampler
from voxrecipe.ops.training.checkpointer import Checkpointer
from voxrecipe.ops.training.evaluation import evaluate
from voxrecipe.ops.training.job import Advanced, Job, Published, Started, Stopped, Warned, Working
from voxrecipe.ops.training.judging import Judge
from voxrecipe.ops.training.loading import load_steps
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Evaluation, Task
from voxrecipe.ops.training.updates import Stepper, diverged, schedule_factor
from voxrecipe.runner.api import UserError, count

_MAY_DIFFER = ("processes", "device")


def train(job: Job, ranks: Ranks) -> None:
    params, plan = job.params, job.load_plan()
    _require_agreement(job, ranks)
    step_size = params.batch_size * params.accumulate * ranks.size
    sampler = Sampler(plan, params.seed, step_size)
    torch.manual_seed(params.seed)
    task: Task = pkgutil.resolve_name(job.task)(plan.setup, ranks.device)
    task.fix_shapes(plan.train)
    stepper = Stepper(task, params, ranks)
    judge = Judge(
        best_by=params.best_by or task.best_by,
        higher_is_better=task.higher_is_better,
        baselines=plan.baselines,
        baseline_of=task.baseline_of,
        held_out=len(plan.held_out),
    )
    checkpoints = Checkpointer(job, stepper, judge, plan.benchmark)
    log = checkpoints.log
    evaluations: dict[int, Evaluation] = {}

    def evaluate_at(position: Position) -> None:
        log.flush(position)
        evaluation = evaluations[position.step] = evaluate(
            task, plan.held_out, params.eval_batch_size, ranks
        )
        if params.best_by and params.best_by not in evaluation.metrics:
            measured = ", ".join(evaluation.metrics) or "nothing, since held_out is 0"
            raise UserError(
                f"best_by: this training has no {params.best_by}. It measures {measured}."
            )
        log.add_evaluation(position, evaluation, judge.describe(evaluation))
        checkpoints.save_if_best(position)

    def show_progress(title: str, done: int, total: int) -> None:
        ranks.heartbeat()
        ranks.tell(Working(title, done, total))

    if checkpoints.needs_start:
        task.show_progress = show_progress
        task.initialise(ranks.map_across_ranks)
        ranks.copy_weights(task.model, 0)  # Two devices need not compute the same bits.
        checkpoints.save_start()
    if checkpoints.needs_baseline:
        evaluate_at(Position())
    start = position = checkpoints.resume()
    task.step = start.step
    last_step = sampler.last_step(start, params.max_steps, params.epochs)
    devices = f"{ranks.size} x {ranks.device.type} in {stepper.precision}"
    ranks.tell(Started(start.step, last_step, f"{devices}, {count(step_size, 'example')} a step"))

    task.model.train()
    steps = islice(sampler.steps(start), last_step - start.step)
    vote, clock = _StopVote(ranks), time.perf_counter()
    for loaded in load_steps(task, plan, steps, params, ranks):
        ranks.heartbeat()
        signalled, late = vote.cast(time.monotonic() > ranks.deadline and position != start)
        if signalled:
            checkpoints.save(position)
            ranks.wait_for_all()
            ranks.tell(Stopped(position.step))
            return
        if late:
            break

        rate = stepper.set_rate(schedule_factor(params, position, last_step))
        losses, is_skipped = stepper.step(loaded.batches, loaded.counts, position.step)
        position = loaded.after
        task.step = position.step
        log.add_step(losses, is_skipped, rate, time.perf_counter() - clock, loaded.waited)

        if position.step == 1 or position.step % params.log_every == 0:
            log.flush(position)
            stepper.require_progress(position.step)
        ranks.tell(Advanced(position.step, log.loss))
        if position.step % params.eval_every == 0 or position.step == last_step:
            evaluate_at(position)
        if position.step % params.checkpoint_every == 0:
            checkpoints.save(position)
        clock = time.perf_counter()

    if position.step not in evaluations:
        evaluate_at(position)
    stepper.require_progress(position.step)
    is_stuck = int(stepper.skips_in_a_row) > 1 and stepper.precision != "fp16"
    if is_stuck or not math.isfinite(evaluations[position.step].metrics.get(task.best_by, 0)):
        raise diverged(position.step, stepper.precision)
    is_in_sync = not ranks.differing_weights(task.model)
    if is_in_sync:
        checkpoints.save(position)
    best_step = checkpoints.publish(position.step)

    for concern in judge.concerns(log.rows):
        ranks.tell(Warned(concern))
    metrics, description = judge.sum_up(log.rows, evaluations[position.step], best_step)
    state_bytes = sum(updater.state_bytes for updater in stepper.updaters.values())
    metrics |= {"ranks": ranks.size, "ranks_in_sync": is_in_sync, "optimizer_bytes": state_bytes}
    lineage = checkpoints.lineage, checkpoints.overrides
    ranks.tell(Published(position.step, metrics, description, judge.best_by, *lineage))


def _require_agreement(job: Job, ranks: Ranks) -> None:
    """Each node has read its own copy of the recipe and of the data."""
    settings = job.identity | job.conditions | job.params.values("log_every", "checkpoint_every")
    if names := [name for name in ranks.disagreements(settings) if name not in _MAY_DIFFER]:
        raise UserError(
            f"the nodes disagree about {', '.join(names)}. "
            "Run the same recipe on the same data on every node."
        )


class _StopVote:
    """Whether any rank was signalled or is out of time. It is a step late, so that none waits."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks, self._ballot = ranks, torch.tensor([0, 0])
        self._counting: dist.Work | None = None

    def cast(self, is_late: bool) -> list[int]:
        own = [int(self._ranks.signalled()), int(is_late)]
        if self._ranks.size == 1:
            return own
        if self._counting:
            self._counting.wait()
        result, self._ballot = self._ballot.tolist(), torch.tensor(own)
        self._counting = dist.all_reduce(self._ballot, async_op=True)
        return result
