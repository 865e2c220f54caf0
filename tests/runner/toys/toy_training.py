"""An op that chooses its snapshots as a training does, and then only counts."""

from functools import partial
from typing import Annotated

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.resume import choose_snapshots
from voxrecipe.runner import api


class CountParams(api.Params, kw_only=True, frozen=True):
    lr: Annotated[float, api.param("Part of the identity.")] = 1.0
    batch_size: Annotated[int, api.param("A condition.")] = 2
    max_steps: Annotated[int, api.param("An even number.")] = 10
    schedule: Annotated[str, api.param("Or cosine, which looks at the end.")] = "constant"
    clips: Annotated[str, api.param("Stands for the data.")] = "a"
    resume_from: Annotated[str | None, api.location("A run.", affects_result=False)] = None
    dies_at: Annotated[int | None, api.param("The last step to save.", affects_result=False)] = None


def count(params, step):
    own, attempts = step.begin_attempt()
    job = Job(
        params=TrainingParams(
            max_steps=params.max_steps, schedule=params.schedule, resume_from=params.resume_from
        ),
        task="",
        identity={"lr": params.lr, "schedule": params.schedule, "clips": f"#{params.clips}"},
        conditions={
            "batch_size": params.batch_size,
            "max_steps": params.max_steps,
            "precision": "",
        },
        folder=step.work,
        run=RunFolder(own),
        output=step.work,
        best_output=step.work,
    )
    choose_snapshots(job, step, attempts)
    job.run.logs.mkdir(parents=True, exist_ok=True)
    kept = snapshots.find(job.run.checkpoints)
    start, lineage = (kept[0].step, kept[0].record.lineage) if kept else (0, [])
    overrides = kept[0].record.overrides if kept else []
    history = (kept[0].folder / "history").read_text() if kept else ""
    end = params.max_steps if params.dies_at is None else params.dies_at
    for number in range(start + 2, end + 1, 2):
        rate = params.lr * (1 - number / params.max_steps if params.schedule == "cosine" else 1)
        history += f"{number} {rate} {params.batch_size} {params.clips}\n"
        record = snapshots.SnapshotRecord(
            position=snapshots.Position(number),
            identity=job.identity,
            conditions=job.conditions,
            lineage=lineage,
            overrides=overrides,
        )
        snapshots.write(job.run.checkpoints, record, partial(write_history, history))
    step.output("model").write_text(history)
    error = None if params.dies_at is None else "it died"
    return api.Outcome({"from": start}, error=error, lineage=lineage, overrides=overrides)


def write_history(history, folder):
    (folder / "history").write_text(history)


OP = api.Op(
    "Count.",
    CountParams,
    {"model": api.Output(api.Kind("model"), "model.txt", "Each step's settings.")},
    count,
    attempt="training",
    resume_state=("checkpoints",),
)
