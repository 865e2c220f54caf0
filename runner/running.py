"""Run a recipe, from Python or from the command line."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.engine import history
from voxrecipe.runner.engine.claim import claimed
from voxrecipe.runner.engine.git_state import ignore_in_git
from voxrecipe.runner.engine.preflight import check_out_folder
from voxrecipe.runner.engine.run import Run
from voxrecipe.runner.recipe import overrides
from voxrecipe.runner.recipe.diagnostics import RecipeError
from voxrecipe.runner.recipe.plan import Plan, load_plan
from voxrecipe.runner.report.freshness import is_fresh
from voxrecipe.runner.report.status import sharing_progress
from voxrecipe.runner.report.terminal import Terminal
from voxrecipe.runner.store import records
from voxrecipe.runner.store.backends import open_cache
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import RunResult, StepResult

__all__ = ["RecipeError", "RunResult", "StepResult", "run_plan", "run_recipe"]


def run_recipe(
    path: str | Path,
    *,
    variables: Mapping[str, object] | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    force: Sequence[str] = (),
    until: Sequence[str] = (),
    locked: bool = False,
    jobs: int = 1,
    cache: str | Path | None = None,
) -> RunResult:
    """Do what `voxrecipe run` does. `variables` takes the names that `--set` takes.

    A failed step is reported in the result. A bad recipe raises `RecipeError`, and an interrupt
    raises KeyboardInterrupt once finished work is saved.
    """
    changes = overrides.from_python(variables or {})
    plan = load_plan(Path(path), changes, out, until=_listed(until), force=_listed(force))
    result = run_plan(plan, dry_run=dry_run, locked=locked, jobs=jobs, cache=cache)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def run_plan(
    plan: Plan,
    *,
    dry_run: bool,
    locked: bool,
    jobs: int,
    cache: str | Path | None = None,
) -> RunResult:
    """`cache` defaults to the environment's `VOXRECIPE_CACHE`, and an empty one is none."""
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")
    check_out_folder(plan)
    location = os.environ.get("VOXRECIPE_CACHE") if cache is None else str(cache)
    store = open_cache(location) if location else None
    console = Terminal()
    run = Run(plan, console, dry=dry_run, locked=locked, cache=store)
    if dry_run:
        return run.execute(jobs)

    out = OutFolder(plan.out)
    with claimed(out.claim, console), sharing_progress(out, console):
        out.digests.mkdir(exist_ok=True)
        ignore_in_git(out)
        previous = records.load(out.run_record, RunResult)
        history.catch_up(out, previous)
        result = run.execute(jobs)
        if history.is_worth_remembering(out, result, previous):
            history.remember(out, result)
        if not is_fresh(out):
            from voxrecipe.runner.report.writing import write_reports

            write_reports(out, result)
    return result
