"""Refusals that need the plan and the output folder, made before the first step."""

import os

from voxrecipe.runner.contract.encoding import spelling_fault
from voxrecipe.runner.contract.errors import UsageError, UserError
from voxrecipe.runner.contract.files import STATE_FOLDER
from voxrecipe.runner.engine.inputs import InputReader
from voxrecipe.runner.engine.lock_file import Entries, LockFile
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.store import records
from voxrecipe.runner.store.identity import Fingerprint
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import RunResult


def check_out_folder(plan: Plan) -> None:
    """Never write among a user's files, where one could be replaced, hidden or cleaned away."""
    out = OutFolder(plan.out)
    if fault := spelling_fault(plan.out):
        raise UsageError(fault)
    taken = [out.step(step.id).path for step in plan.steps if out.step(step.id).holds_foreign_files]
    copied = _recorded_run(out) if taken or not out.is_ours else None
    if copied and (bare := [each for each in taken if each.name in {s.id for s in copied.steps}]):
        raise UsageError(
            f"{bare[0]} has no {STATE_FOLDER} folder, so this run was probably copied without its "
            "hidden folders, which say what each output was made from. Copy it again with "
            "`cp -a` or `rsync -a`. Or choose another --out: a training can go on from this "
            "copy with resume_from, and a step can name its outputs by their paths."
        )
    # `cp -r RUN/* COPY` leaves out only the top hidden folder, and the steps' records are whole.
    if out.holds_foreign_files and not (copied and out.existing_steps()):
        taken += filter(os.path.lexists, (out.run_record, out.report, out.summary))
        inputs = (path.resolve() for step in plan.steps for path, _ in step.paths.values())
        if not out.path.is_dir() or any(map(out.path.resolve().is_relative_to, inputs)):
            taken.append(out.path)
    if taken:
        raise UsageError(
            f"{taken[0]} is in the way, and voxrecipe did not write it. "
            "Move it, or choose another --out."
        )


def _recorded_run(out: OutFolder) -> RunResult | None:
    try:
        return records.load(out.run_record, RunResult)
    except (OSError, UserError):  # It is another program's run.json.
        return None


def check_against_lock(plan: Plan, lock: LockFile, inputs: InputReader) -> Entries:
    """Return the entries that the run is held to."""
    if not (candidates := lock.candidates()):
        raise UsageError(f"--locked needs {plan.lock_file}. Run once without it to write one.")
    steps = [step for step in plan.steps if step.id in plan.selected]
    now = {step.id: inputs.read(step).fingerprint for step in steps}
    judged = [(_differences(plan, entries, now), entries) for entries in candidates]
    faults, closest = min(judged, key=lambda pair: len(pair[0]))
    if faults:
        heading = f"the recipe or its inputs differ from {plan.lock_file}:"
        advice = "Undo these changes, or run without --locked to accept them."
        raise UsageError("\n".join([heading, *faults, advice]))
    return closest


def _differences(plan: Plan, locked: Entries, now: dict[str, Fingerprint]) -> list[str]:
    faults = []
    excused = _never_finished(plan, locked)
    for step in plan.steps:
        if step.id not in plan.selected or step.id in excused:
            continue
        if step.id not in locked:
            faults.append(f"  {step.id}: not in the lock file")
        else:
            differences = locked[step.id].differences(step, now[step.id], locked)
            faults += [f"  {step.id}: {difference}" for difference in differences]
    known = {step.id for step in plan.steps}
    return faults + [f"  {each}: not in the recipe" for each in locked if each not in known]


def _never_finished(plan: Plan, locked: Entries) -> set[str]:
    """The branches of a sweep that a locked choice did without, and which so have no entries."""
    branches = {each for entry in locked.values() for each in entry.unfinished} - locked.keys()
    for step in reversed(plan.steps):
        if step.id in branches:
            branches |= set(step.needs) - locked.keys()
    for step in plan.steps:
        if step.id not in locked and not step.choice and branches.intersection(step.needs):
            branches.add(step.id)
    return branches
