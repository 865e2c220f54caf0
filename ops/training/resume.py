"""Before a launch, puts the snapshot to resume from into the training's own folder.

Each identity of a step has such a folder. A training goes on from another's snapshot if that is
where it would have got to itself, or else with a lineage that says how it differs.
"""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.snapshots import TrainingSnapshot
from voxrecipe.runner.api import Attempt, Step, UserError, link_or_copy, list_files, show_value

CLIPS = "clips"
"""The key of a job's identity that `resume_from` alone may disregard."""
_KEPT = "{}. The earlier checkpoints are kept in {}, until `voxrecipe clean`."


def choose_snapshots(job: Job, step: Step, attempts: Sequence[Attempt]) -> None:
    if step.forced:
        _retire_own(job, step, "training starts over: --force was given")
        return
    if all(each.folder != job.run.root for each in attempts):
        attempts = [*attempts, Attempt(job.run.root, frozenset(), is_replaced=False)]
    for each in attempts:
        snapshots.upgrade(each.folder, job.conditions)
    found = {each: kept for each in attempts if (kept := snapshots.find(each.folder))}
    latest = next((each for each in found if each.overrides <= step.overrides), None)
    usable = {
        snapshot.folder: (snapshot, attempt)
        for attempt, kept in found.items()
        for snapshot in kept
        if _may_resume(job, snapshot, snapshot is kept[0], attempt is latest)
        and _overrides(job, snapshot, attempt.overrides) <= step.overrides
    }
    own = snapshots.find(job.run.checkpoints)
    reached = own[0].step if own and own[0].folder in usable else 0

    ahead = [each for each, _ in usable.values() if each.step > reached and each.has_its_best]
    ahead = [each for each in ahead if each.folder.parent != job.run.checkpoints]
    ahead.sort(key=lambda each: (-each.step, len(_lineage(job, each))))
    if source := _first_intact(ahead, step):
        reached, attempt = source.step, usable[source.folder][1]
        _adopt(source, _overrides(job, source, attempt.overrides), job, step, link_or_copy)
        if attempt.is_replaced and source is found[attempt][0]:
            snapshots.prune(source.folder.parent, 1, source.record.best_step)
    if job.params.resume_from:
        _resume_from(Path(job.params.resume_from), job, step, reached)
    elif found and not reached:
        attempt, (newest, *_) = next(iter(found.items()))
        reason = f"training starts over: {_why_not(job, newest)}"
        if own:
            _retire_own(job, step, reason)
        else:
            step.say(_KEPT.format(reason, attempt.folder))


def _may_resume(job: Job, snapshot: TrainingSnapshot, is_newest: bool, is_latest: bool) -> bool:
    position, departures = snapshot.record.position, _departures(job, snapshot)
    if _changes(snapshot.identity, job.identity) or position.overshoots(job.params):
        return False
    if not departures and snapshot.has_all_conditions:
        return True
    # Only the training that was last under way goes on in other conditions, if it has steps left.
    return is_newest and (is_latest or not departures) and not position.completes(job.params)


def _departures(job: Job, snapshot: TrainingSnapshot) -> dict[str, str]:
    """The conditions in which the snapshot's steps were not this job's."""
    changes = _changes(snapshot.record.conditions, job.conditions)
    if job.params.schedule not in ("cosine", "linear"):  # Only these look at the end.
        return {name: how for name, how in changes.items() if name not in ("max_steps", "epochs")}
    return changes


def _lineage(job: Job, snapshot: TrainingSnapshot) -> list[str]:
    """That of a training which goes on from `snapshot`."""
    changes = _changes(snapshot.identity, job.identity) | _departures(job, snapshot)
    since = [f"{_listed(changes)} at step {snapshot.step}"] if changes else []
    unknown = [] if snapshot.has_all_conditions else ["an earlier release began it"]
    return [*snapshot.record.lineage, *unknown, *since]


def _overrides(job: Job, snapshot: TrainingSnapshot, own: frozenset[str]) -> frozenset[str]:
    """The `--set` names that it depends on. `own` are those of the snapshot's run."""
    is_exact = _lineage(job, snapshot) == snapshot.record.lineage
    return frozenset(snapshot.record.overrides).union(() if is_exact else own)


def _why_not(job: Job, snapshot: TrainingSnapshot) -> str:
    changes = _changes(snapshot.identity, job.identity) or _departures(job, snapshot)
    if not changes and snapshot.record.position.overshoots(job.params):
        return "no checkpoint that is kept whole lies before the new end"
    return _listed(changes) or "the checkpoints may not be what this run would write"


def _retire_own(job: Job, step: Step, reason: str) -> None:
    if any(job.run.checkpoints.glob("*")):
        step.say(_KEPT.format(reason, step.retire(job.run.root)))


def _resume_from(root: Path, job: Job, step: Step, reached: int) -> None:
    """`root` may also hold other steps' snapshots, other settings' and retired ones."""
    found = [s for s in snapshots.find(root) if "retired" not in s.folder.relative_to(root).parts]
    if not found:
        raise UserError(
            f"resume_from: {root} holds no checkpoint to resume from (no {snapshots.RECORD_FILE}). "
            "Give a copy of the run's folder, or of the step's work folder. To start a new "
            "training from a published checkpoint, use the op optimize."
        )

    found = [each for each in found if each.folder.parent != job.run.checkpoints] or found

    def distance(snapshot: TrainingSnapshot) -> tuple[int, int, int]:
        changes = _changes(snapshot.identity, job.identity)
        return len(changes.keys() - {CLIPS}), len(changes), len(_departures(job, snapshot))

    if distance(closest := min(found, key=distance))[0]:
        raise UserError(
            f"resume_from: {root} holds another training: "
            f"{_listed(_changes(closest.identity, job.identity))}. "
            "Undo that, or leave out resume_from to start over."
        )
    alike = [each for each in found if distance(each)[:2] == distance(closest)[:2]]
    if len({each.identity[CLIPS] for each in alike}) > 1:
        folders = "\n  ".join(sorted({str(each.folder.parents[1]) for each in alike}))
        raise UserError(
            f"resume_from: {root} holds trainings on several corpora. Give one:\n  {folders}"
        )
    ahead = [each for each in alike if distance(each) == distance(closest) and each.step > reached]
    ahead = [each for each in ahead if not each.record.position.overshoots(job.params)]
    if source := _first_intact(ahead, step):
        # The user asks for this ancestor, so only the --set that asks for it counts.
        overrides = step.overrides if _overrides(job, source, step.overrides) else frozenset()
        _adopt(source, overrides, job, step, shutil.copyfile)
    elif not reached:
        raise UserError(
            f"resume_from: every checkpoint in {root} is damaged, or lies past "
            "max_steps or epochs. Raise those, or leave out resume_from to start over."
        )


def _first_intact(candidates: Iterable[TrainingSnapshot], step: Step) -> TrainingSnapshot | None:
    for snapshot in candidates:
        if not (damage := snapshot.damage()):
            return snapshot
        step.warn(f"the checkpoint {snapshot.folder} is damaged ({damage}), and is not used.")
    return None


def _adopt(
    newest: TrainingSnapshot,
    overrides: Iterable[str],
    job: Job,
    step: Step,
    put: Callable[[Path, Path], object],
) -> None:
    """Take over a snapshot, with the best that came before it."""

    def copy(source: Path, names: Sequence[str], target: Path) -> None:
        for name in names:  # Not `copytree`, which would copy read-only permissions too.
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).unlink(missing_ok=True)
            put(source / name, target / name)

    def take(snapshot: TrainingSnapshot) -> None:
        record = replace(
            snapshot.record,
            identity=job.identity,
            conditions=job.conditions,
            lineage=lineage,
            overrides=sorted(overrides),
        )
        names = list(snapshot.record.files)
        snapshots.write(job.run.checkpoints, record, lambda to: copy(snapshot.folder, names, to))

    _retire_own(job, step, f"training goes on from step {newest.step} of {newest.folder.parent}")
    lineage, source = _lineage(job, newest), RunFolder(newest.folder.parent.parent)
    if lineage != newest.record.lineage:
        step.warn(f"{lineage[-1]}, and training goes on. --force would start it over.")
    if source.tensorboard.is_dir():
        copy(source.tensorboard, list_files(source.tensorboard), job.run.tensorboard)
    if (best := newest.best()) and best.step != newest.step and _first_intact([best], step):
        take(best)
    take(newest)


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """A setting that only one side knows came or went with an upgrade, and is no change."""
    changes: dict[str, str] = {}
    for name in sorted(old.keys() & new.keys()):
        before, after = old[name], new[name]
        if isinstance(before, dict) and isinstance(after, dict):
            changes |= {f"{name}.{key}": how for key, how in _changes(before, after).items()}
        elif before != after:
            is_digest = any(str(each).startswith("#") for each in (before, after))
            changes[name] = (
                "changed" if is_digest else f"{show_value(before)} -> {show_value(after)}"
            )
    return changes


def _listed(changes: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {how}" for name, how in changes.items())
