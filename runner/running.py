"""Run a recipe, from Python or from the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.engine import history, records
from voxrecipe.runner.engine.claim import claimed
from voxrecipe.runner.engine.layout import OutFolder
from voxrecipe.runner.engine.preflight import check_out_folder
from voxrecipe.runner.engine.records import RunResult, StepResult
from voxrecipe.runner.engine.run import Run
from voxrecipe.runner.recipe import overrides
from voxrecipe.runner.recipe.diagnostics import RecipeError
from voxrecipe.runner.recipe.plan import Plan, load_plan
from voxrecipe.runner.report.terminal import Terminal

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
) -> RunResult:
    """Do what `voxrecipe run` does. `variables` takes the names that `--set` takes.

    A failed step is reported in the result. A bad recipe raises `RecipeError`, and an interrupt
    raises KeyboardInterrupt once finished work is saved.
    """
    changes = overrides.from_python(variables or {})
    plan = load_plan(Path(path), changes, out, until=_listed(until), force=_listed(force))
    result = run_plan(plan, Terminal(), dry_run=dry_run, locked=locked, jobs=jobs)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def run_plan(plan: Plan, console: Console, *, dry_run: bool, locked: bool, jobs: int) -> RunResult:
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")
    check_out_folder(plan)
    run = Run(plan, console, dry=dry_run, locked=locked)
    if dry_run:
        return run.execute(jobs)

    out = OutFolder(plan.out)
    with claimed(out.claim):
        out.digests.mkdir(exist_ok=True)
        previous = records.load(out.run_record, RunResult)
        result = run.execute(jobs)
        if _is_news(result, previous) or not out.report.exists():
            from voxrecipe.runner.report.writing import write_reports

            history.remember(out, result)
            write_reports(out, result)
    return result


def _is_news(result: RunResult, previous: RunResult | None) -> bool:
    """A run that only finds the results of the last one leaves its report as it is."""

    def standing(run: RunResult) -> list[tuple[str, bool]]:
        return [(step.id, step.status == "skipped") for step in run.steps]

    did_something = any(step.status in ("ran", "failed") for step in result.steps)
    if did_something or previous is None or not previous.ok:
        return True
    return standing(result) != standing(previous)
