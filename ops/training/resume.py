"""Before a launch, leaves in the run's folder only the snapshots that it may resume from."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.snapshots import Position, TrainingSnapshot
from voxrecipe.runner.api import Step, UserError, retired_order

CLIPS = "clips"
"""The key of a job's identity that `resume_from` alone may disregard."""


def choose_snapshots(job: Job, step: Step) -> None:
    if step.forced:
        _start_over(job, step, "--force was given")
        return
    offered = _offered(job, Path(job.params.resume_from)) if job.params.resume_from else []
    if not job.params.resume_from:  # That may name a retired folder, which must then stay.
        _take_back_run(job, step)
        _take_back_later_steps(job, step)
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


def _take_back_run(job: Job, step: Step) -> None:
    """Going back to earlier settings goes back to their run, if it is still retired."""
    own = next(iter(snapshots.find(job.run.checkpoints)), None)
    for folder, earlier in _retired_runs(job, step)[:1]:
        if own and not _changes(own.identity, job.identity):
            is_further = own.step > earlier.step and not is_complete(
                own.record.position, job.params
            )
            if _is_of(job, own) or is_further:
                return
        if job.run.root.exists():
            step.retire(job.run.root)
        folder.rename(job.run.root)
        step.say(f"took back the earlier run with these settings, at step {earlier.step}")


def _take_back_later_steps(job: Job, step: Step) -> None:
    """Those that a lower `max_steps` or `epochs` had put past the end."""
    own = snapshots.find(job.run.checkpoints)
    if own and not _is_of(job, own[0]):
        return
    # A run with these settings that is still retired was given up by --force, and these with it.
    given_up = max((retired_order(folder) for folder, _ in _retired_runs(job, step)), default=-1)
    reached = own[0].step if own else 0
    for folder in sorted(step.retired.glob("step-*"), key=retired_order, reverse=True):
        for snapshot in snapshots.find(folder):
            place = job.run.checkpoints / folder.name.rpartition("-")[0]
            is_wanted = snapshot.step > reached and retired_order(folder) > given_up
            fits = _is_of(job, snapshot) and not _overshoots(snapshot.record.position, job.params)
            if is_wanted and fits and not place.exists():
                if job.params.schedule in ("cosine", "linear"):
                    _retire_written_since(snapshot, job, step)
                job.run.checkpoints.mkdir(parents=True, exist_ok=True)
                folder.rename(place)
                step.say(f"took back the checkpoint of step {snapshot.step}")


def _retire_written_since(later: TrainingSnapshot, job: Job, step: Step) -> None:
    """They followed a shorter schedule, so `later`'s evaluations are not of their weights."""

    def written(snapshot: TrainingSnapshot) -> float:
        return (snapshot.folder / snapshots.RECORD_FILE).stat().st_mtime

    for own in snapshots.find(job.run.checkpoints):
        if own.step < later.step and written(own) > written(later):
            step.retire(own.folder)


def _retired_runs(job: Job, step: Step) -> list[tuple[Path, TrainingSnapshot]]:
    """Those with the job's settings, the last retired first, each with its newest snapshot."""
    folders = sorted(step.retired.glob(f"{job.run.root.name}-*"), key=retired_order, reverse=True)
    newest = ((folder, snapshots.find(RunFolder(folder).checkpoints)[:1]) for folder in folders)
    return [(folder, each) for folder, found in newest for each in found if _is_of(job, each)]


def _is_of(job: Job, snapshot: TrainingSnapshot) -> bool:
    return not (
        _changes(snapshot.identity, job.identity)
        or _changes(snapshot.record.conditions, job.conditions)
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
