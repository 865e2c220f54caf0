"""The training loop. Every rank runs it, and all take each decision together."""

import math
import pkgutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from voxrecipe.ops.training.batches import Indices, Sampler, prefetched
from voxrecipe.ops.training.checkpointer import Checkpointer
from voxrecipe.ops.training.job import Advanced, Job, Published, Started, Stopped, Warned
from voxrecipe.ops.training.judging import Judge
from voxrecipe.ops.training.plan import Example, TrainingPlan
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Batch, Evaluation, Task, on_device
from voxrecipe.ops.training.updates import Stepper, diverged, schedule_factor
from voxrecipe.runner.api import UserError

_MUST_AGREE = (
    "max_steps",
    "epochs",
    "log_every",
    "eval_every",
    "eval_batch_size",
    "precision",
    "best_by",
)


def train(job: Job, ranks: Ranks) -> None:
    params, plan = job.params, job.load_plan()
    _require_agreement(job, plan, ranks)
    step_size = params.batch_size * params.accumulate * ranks.size
    sampler = Sampler(plan, params.seed, step_size)
    torch.manual_seed(params.seed)
    task: Task = pkgutil.resolve_name(job.task)(plan.setup, ranks.device)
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
        evaluation = evaluations[position.step] = _evaluate(
            task, plan.held_out, params.eval_batch_size, ranks
        )
        if params.best_by and params.best_by not in evaluation.metrics:
            measured = ", ".join(evaluation.metrics) or "nothing, since held_out is 0"
            raise UserError(
                f"best_by: this training has no {params.best_by}. It measures {measured}."
            )
        log.add_evaluation(position, evaluation, judge.describe(evaluation))
        checkpoints.save_if_best(position)

    def load(step: tuple[Position, Indices, Position]) -> tuple[list[Batch], Position]:
        """An example's seed is its place in the step, so it does not depend on who loads it."""
        before, indices, after = step
        places = np.arange(ranks.rank, len(indices), ranks.size)
        batches = []
        for batch in places.reshape(params.accumulate, -1):
            rngs = (np.random.default_rng([params.seed, before.step, 1, place]) for place in batch)
            examples = (plan.train[index] for index in indices[batch])
            batches.append(task.collate(list(map(task.load, examples, rngs))))
        return batches, after

    if checkpoints.needs_baseline:
        task.initialise(ranks.map_across_ranks)
        ranks.copy_weights(task.model, 0)  # Two devices need not compute the same bits.
        evaluate_at(Position())
    start = position = checkpoints.resume()
    task.step = start.step
    last_step = sampler.last_step(start, params.max_steps, params.epochs)
    devices = f"{ranks.size} x {ranks.device.type} in {stepper.precision}"
    ranks.tell(Started(start.step, last_step, f"{devices}, {step_size} examples a step"))

    task.model.train()
    steps = islice(sampler.steps(start), last_step - start.step)
    clock = time.perf_counter()
    for batches, after in prefetched(load, steps, params.workers or 2):
        ranks.heartbeat()
        is_late = time.monotonic() > ranks.deadline and position.step > start.step
        signalled, late = ranks.add_up(ranks.signalled(), is_late)
        if signalled:
            checkpoints.save(position)
            ranks.wait_for_all()
            ranks.tell(Stopped(position.step))
            return
        if late:
            break

        rate = stepper.set_rate(schedule_factor(params, position, last_step))
        losses, position = stepper.step(batches, position.step), after
        task.step = position.step
        timing = {"seconds_per_step": time.perf_counter() - clock}
        log.add_step(losses | timing, rate, is_skipped=stepper.skips_in_a_row > 0)
        ranks.tell(Advanced(position.step, losses["loss"]))

        if position.step == 1 or position.step % params.log_every == 0:
            log.flush(position)
        if position.step % params.eval_every == 0 or position.step == last_step:
            evaluate_at(position)
        if position.step % params.checkpoint_every == 0:
            checkpoints.save(position)
        clock = time.perf_counter()

    if position.step not in evaluations:
        evaluate_at(position)
    is_stuck = stepper.skips_in_a_row > 1 and stepper.precision != "fp16"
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
    ranks.tell(Published(position.step, metrics, description))


def _require_agreement(job: Job, plan: TrainingPlan, ranks: Ranks) -> None:
    """Each node has read its own copy of the recipe and of the data."""
    settings = job.identity | job.conditions | job.params.values(*_MUST_AGREE, "checkpoint_every")
    if names := ranks.disagreements(settings | {"eval_data": plan.benchmark}):
        raise UserError(
            f"the nodes disagree about {', '.join(names)}. "
            "Run the same recipe on the same data on every node."
        )


def _evaluate(task: Task, examples: Sequence[Example], batch_size: int, ranks: Ranks) -> Evaluation:
    """The batches and their noise are the same each time, and for any number of ranks."""
    by_length = sorted(examples, key=lambda example: example.length)

    def score(start: int) -> Mapping[str, tuple[float, float]]:
        torch.manual_seed(start)
        rng = np.random.default_rng(start)
        samples = [task.load(example, rng) for example in by_length[start : start + batch_size]]
        return task.evaluate(on_device(task.collate(samples), ranks.device))

    task.model.eval()
    with torch.no_grad():
        totals: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for scores in ranks.map_across_ranks(score, range(0, len(by_length), batch_size)):
            for name, total_and_count in scores.items():
                totals[name].append(total_and_count)
        means = {name: float(np.divide(*np.sum(pairs, axis=0))) for name, pairs in totals.items()}
        review = task.review(means, ranks.map_across_ranks)
    task.model.train()
    return replace(review, metrics={**means, **review.metrics})
