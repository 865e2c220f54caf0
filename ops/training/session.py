"""A training step from the runner's side: choose what to resume from, launch, and watch."""

import tempfile
from pathlib import Path

import msgspec

from voxrecipe.ops.optim.settings import settings_of
from voxrecipe.ops.training import resume
from voxrecipe.ops.training.batches import Sampler
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.launch import faults, slurm
from voxrecipe.ops.training.launch.local import LocalLaunch
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.plan import TrainingPlan
from voxrecipe.ops.training.snapshots import OP_VERSION
from voxrecipe.ops.training.trackers.process import tracked
from voxrecipe.ops.training.watch import Watch
from voxrecipe.runner.api import Outcome, Step

_CONDITIONS = (
    *("max_steps", "epochs", "batch_size", "accumulate"),
    *("processes", "nodes", "device", "precision", "compile"),
    *("eval_every", "eval_batch_size", "best_by"),
)
"""They decide the result too, but a training with steps left can go on when they change."""


def train(
    params: TrainingParams, plan: TrainingPlan, step: Step, *, is_tuning: bool = False
) -> Outcome:
    # Only the ranks can count the GPUs. Data that is too little even for the fewest fails now.
    fewest_ranks = params.nodes * (params.processes or 1)
    Sampler(plan, params.seed, params.batch_size * params.accumulate * fewest_ranks)

    if (cap := params.eval_examples) and cap < len(plan.held_out):
        step.say(f"evaluating on {cap:,} of {len(plan.held_out):,} held-out examples")
    identity, plan = _identity(params, plan, step), plan.evaluating_at_most(cap)
    data = {"data": plan.content, "evaluation data": plan.benchmark}

    slurm.end_earlier_job(step)
    own, attempts = step.begin_attempt()
    shared = slurm.folder_of(step) if params.slurm else None
    with tempfile.TemporaryDirectory(prefix="voxrecipe-", dir=shared) as folder:
        job = Job(
            params=params,
            task=plan.task,
            identity=identity,
            conditions=params.values(*_CONDITIONS) | data,
            folder=Path(folder),
            run=RunFolder(own),
            output=step.output("checkpoint"),
            best_output=step.output("best"),
            is_tuning=is_tuning,
        )
        with faults.reported(job):
            resume.choose_snapshots(job, step, attempts)
            job.run.logs.mkdir(parents=True, exist_ok=True)
            job.save(plan)
            return tracked(job, step, lambda: _launch(job, plan, step))


def _launch(job: Job, plan: TrainingPlan, step: Step) -> Outcome:
    launch = slurm.SlurmLaunch(job, step) if job.params.slurm else LocalLaunch(job)
    try:
        return Watch(job, step, plan.metrics).follow(launch)
    finally:
        launch.close()


def _identity(params: TrainingParams, plan: TrainingPlan, step: Step) -> dict[str, object]:
    identity = {
        OP_VERSION: step.op_version,
        **({"the plugin's code": f"#{step.code}"} if step.code else {}),
        "task": params.__struct_config__.tag,
        "optimizer": settings_of(params.optimizer),
        "lr": params.peak_lr,
        **params.values("schedule", "lr_decay", "warmup_steps", "max_grad_norm", "seed"),
        **plan.identity,
        resume.CLIPS: plan.clips_digest(),
    }
    # As a snapshot will give it back, with lists for tuples.
    return msgspec.json.decode(msgspec.json.encode(identity), type=dict[str, object])
