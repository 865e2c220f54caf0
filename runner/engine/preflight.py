"""Refusals that need the plan and the output folder, made before the first step."""

import os

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.engine.inputs import InputReader
from voxrecipe.runner.engine.layout import OutFolder
from voxrecipe.runner.engine.lock_file import LockedStep
from voxrecipe.runner.recipe.plan import Plan


def check_out_folder(plan: Plan) -> None:
    """Never write among a user's files, where one could be replaced, hidden or cleaned away."""
    out = OutFolder(plan.out)
    taken = [out.step(step.id).path for step in plan.steps if out.step(step.id).holds_foreign_files]
    if out.holds_foreign_files:
        taken += filter(os.path.lexists, (out.run_record, out.report, out.summary))
        inputs = (path.resolve() for step in plan.steps for path, _ in step.paths.values())
        if not out.path.is_dir() or any(map(out.path.resolve().is_relative_to, inputs)):
            taken.append(out.path)
    if taken:
        raise UsageError(
            f"{taken[0]} is in the way, and voxrecipe did not write it. "
            "Move it, or choose another --out."
        )


def check_against_lock(plan: Plan, locked: dict[str, LockedStep], inputs: InputReader) -> None:
    if not locked:
        raise UsageError(f"--locked needs {plan.lock_file}. Run once without it to write one.")
    faults = []
    excused = _never_finished(plan, locked)
    for step in plan.steps:
        if step.id not in plan.selected or step.id in excused:
            continue
        if step.id not in locked:
            faults.append(f"  {step.id}: not in the lock file")
        else:
            differences = locked[step.id].differences(step, inputs.read(step).fingerprint)
            faults += [f"  {step.id}: {difference}" for difference in differences]
    known = {step.id for step in plan.steps}
    faults += [f"  {step_id}: not in the recipe" for step_id in locked if step_id not in known]
    if faults:
        heading = f"the recipe or its inputs differ from {plan.lock_file}:"
        advice = "Undo these changes, or run without --locked to accept them."
        raise UsageError("\n".join([heading, *faults, advice]))


def _never_finished(plan: Plan, locked: dict[str, LockedStep]) -> set[str]:
    """The branches of a sweep that a locked choice did without, and which so have no entries."""
    branches = {each for entry in locked.values() for each in entry.unfinished} - locked.keys()
    for step in reversed(plan.steps):
        if step.id in branches:
            branches |= set(step.needs) - locked.keys()
    for step in plan.steps:
        if step.id not in locked and not step.choice and branches.intersection(step.needs):
            branches.add(step.id)
    return branches
