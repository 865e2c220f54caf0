"""Before a launch, leaves in the run's folder only the snapshots that it may resume from."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.snapshots import Position, TrainingSnapshot
from voxrecipe.runner.api import Step, UserError

CLIPS = "clips"
"""The key of a job's identity that `resume_from` alone may disregard."""


def choose_snapshots(job: Job, step: Step) -> None:
    if step.forced:
        _start_over(job, step, "--force was given")
        return
    offered = _offered(job, Path(job.params.resume_from)) if job.params.resume_from else []
    own = snapshots.find(job.run.checkpoints)
    if own and (changes := _changes(own[0].identity, job.identity)):
        _start_over(job, step, _listed(changes))
        offered = [snapshot for snapshot in offered if snapshot.folder.exists()]
    _adopt(job, step, offered)

    usable = []
    for snapshot in snapshots.find(job.run.checkpoints):
        if _overshoots(snapshot.record.position, job.params):
            kept = step.retire(snapshot.folder)
            step.warn(f"step {snapshot.step} lies past the new end. Its checkpoint is now {kept}")
        else:
            usable.append(snapshot.record)
    if usable and (changes := _changes(usable[0].conditions, job.conditions)):
        if is_complete(usable[0].position, job.params):
            _start_over(job, step, _listed(changes))
        else:
            step.warn(f"{_listed(changes)}, and training goes on. --force would start it over.")


def is_complete(position: Position, params: TrainingParams) -> bool:
    return position.step == params.max_steps or position.epoch == params.epochs


def _overshoots(position: Position, params: TrainingParams) -> bool:
    if params.max_steps is not None and position.step > params.max_steps:
        return True
    return params.epochs is not None and (position.epoch, position.offset) > (params.epochs, 0)


def _start_over(job: Job, step: Step, reason: str) -> None:
    if any(job.run.checkpoints.glob("*")):
        kept = step.retire(job.run.root)
        step.say(
            f"training starts over: {reason}. The earlier checkpoints are kept in {kept}, "
            "until `voxrecipe clean`."
        )


def _offered(job: Job, root: Path) -> list[TrainingSnapshot]:
    """This training's snapshots under `root`, which may also hold other steps' and retired ones."""
    found = [
        snapshot
        for snapshot in snapshots.find(root)
        if "retired" not in snapshot.folder.relative_to(root).parts
    ]
    if not found:
        raise UserError(
            f"resume_from: {root} holds no checkpoint to resume from (no {snapshots.RECORD_FILE}). "
            "Give a copy of the run's folder, or of the step's work folder. To start a new "
            "training from a published checkpoint, use the op optimize."
        )
    changes = [_changes(snapshot.identity, job.identity) for snapshot in found]
    closest = min(changes, key=lambda changed: (len(changed.keys() - {CLIPS}), len(changed)))
    if closest.keys() - {CLIPS}:
        raise UserError(
            f"resume_from: {root} holds another training: {_listed(closest)}. "
            "Undo that, or leave out resume_from to start over."
        )
    return [
        snapshot for snapshot, changed in zip(found, changes, strict=True) if changed == closest
    ]


def _adopt(job: Job, step: Step, offered: list[TrainingSnapshot]) -> None:
    """Copy the newest intact snapshot and the best, unless this run has come further itself."""
    reached = max((own.step for own in snapshots.find(job.run.checkpoints)), default=0)
    ahead = [
        snapshot
        for snapshot in offered
        if snapshot.step > reached and not _overshoots(snapshot.record.position, job.params)
    ]
    best, has_newest = snapshots.best_of(ahead), False
    for snapshot in ahead:
        if has_newest and snapshot is not best:
            continue
        if damage := snapshot.damage():
            step.warn(f"the checkpoint {snapshot.folder} is damaged ({damage}), and is not used.")
            continue
        if not has_newest and snapshot.record.identity[CLIPS] != job.identity[CLIPS]:
            step.warn(f"{snapshot.folder} was trained on other clips, and goes on with these.")
        record = msgspec.structs.replace(snapshot.record, identity=job.identity)
        snapshots.write(job.run.checkpoints, record, partial(_copy, snapshot))
        has_newest = True
    if offered and not (has_newest or reached):
        raise UserError(
            f"resume_from: every checkpoint in {job.params.resume_from} is damaged, or lies past "
            "max_steps or epochs. Raise those, or leave out resume_from to start over."
        )


def _copy(snapshot: TrainingSnapshot, folder: Path) -> None:
    """Not `copytree`, which would copy the read-only permissions too."""
    for name in snapshot.record.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(snapshot.folder / name, folder / name)


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """A setting that only one side knows came or went with an upgrade, and is no change."""
    changes: dict[str, str] = {}
    for name in sorted(old.keys() & new.keys()):
        before, after = old[name], new[name]
        if isinstance(before, dict) and isinstance(after, dict):
            changes |= {f"{name}.{key}": how for key, how in _changes(before, after).items()}
        elif before != after:
            is_digest = isinstance(after, str) and after.startswith("#")
            changes[name] = "changed" if is_digest else f"{before} -> {after}"
    return changes


def _listed(changes: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {how}" for name, how in changes.items())
