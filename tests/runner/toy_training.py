"""An op that chooses its snapshots as a training does, and then only counts."""

from typing import Annotated

from tests.runner.toy_ops import MODEL
from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.resume import choose_snapshots
from voxrecipe.runner import api


class CountParams(api.Params, kw_only=True, frozen=True):
    lr: Annotated[float, api.param("Part of the identity.")] = 1.0
    batch_size: Annotated[int, api.param("A condition.")] = 2
    max_steps: Annotated[int, api.param("An even number.")] = 10
    dies_at: Annotated[int | None, api.param("The last step to save.", affects_result=False)] = None


def count(params, step):
    job = Job(
        params=TrainingParams(max_steps=params.max_steps),
        task="",
        identity={"lr": params.lr},
        conditions={"batch_size": params.batch_size},
        folder=step.work,
        run=RunFolder(step.work / "training"),
        output=step.work,
        best_output=step.work,
    )
    choose_snapshots(job, step)
    job.run.logs.mkdir(parents=True, exist_ok=True)
    start = max((each.step for each in snapshots.find(job.run.checkpoints)), default=0)
    end = params.max_steps if params.dies_at is None else params.dies_at
    for number in range(start + 2, end + 1, 2):
        record = snapshots.SnapshotRecord(
            position=snapshots.Position(number), identity=job.identity, conditions=job.conditions
        )
        snapshots.write(job.run.checkpoints, record, lambda folder: None)
    step.output("model").write_text(f"{params.lr} {end}")
    return api.Outcome({"from": start}, error=None if params.dies_at is None else "it died")


OP = api.Op("Count.", CountParams, {"model": api.Output(MODEL, "model.txt", "Its end.")}, count)
