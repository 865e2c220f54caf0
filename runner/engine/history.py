"""The records of earlier runs that did something."""

from pathlib import Path

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.store import records
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import RunResult, StepResult

KEPT_RUNS = 100


def past_runs(out: OutFolder) -> list[Path]:
    """Oldest first."""
    return sorted(out.history.glob("[0-9]*.json"))


def remember(out: OutFolder, result: RunResult) -> None:
    past = past_runs(out)
    number = int(past[-1].stem) + 1 if past else 1
    records.save(out.history / f"{number:08}.json", result)
    for old in past[: 1 - KEPT_RUNS]:
        old.unlink()


def catch_up(out: OutFolder, previous: RunResult | None) -> None:
    """Remember a run that was killed between its last step and its entry here."""
    if previous and previous.ok and _did_something(previous) and previous != _latest(out):
        remember(out, previous)


def is_worth_remembering(out: OutFolder, result: RunResult, previous: RunResult | None) -> bool:
    """False for a run that only found the results of the last one."""

    def standing(run: RunResult) -> list[tuple[str, bool]]:
        return [(step.id, step.status == "skipped") for step in run.steps]

    if _did_something(result) or (previous and not previous.ok):
        return True
    latest = _latest(out)
    return latest is None or not latest.ok or standing(result) != standing(latest)


def _did_something(run: RunResult) -> bool:
    return any(step.status in ("ran", "failed") or step.restored_from for step in run.steps)


def _latest(out: OutFolder) -> RunResult | None:
    return next((records.load(path, RunResult) for path in past_runs(out)[-1:]), None)


def last_two(folder: Path) -> list[Path]:
    past = past_runs(OutFolder(folder))
    if len(past) < 2:
        raise UsageError(f"{folder} holds fewer than two runs. Name another to compare it with.")
    return past[-2:]


def open_run(path: Path) -> RunResult:
    """The latest run in the output folder `path`, or the run that the file `path` records."""
    if (result := _load(path)) is None:
        raise UsageError(f"{path} holds no run. Give an output folder, such as runs/NAME.")
    return result


def open_steps(path: Path) -> list[StepResult]:
    """The step that `RUN/STEP` names, or its instances. Empty if `path` is not of that form."""
    run = None if path.is_file() or _load(path) else _load(path.parent)
    if run is None:
        return []
    if found := [step for step in run.steps if path.name in (step.id, step.instance_of)]:
        return found
    known = {name for step in run.steps for name in (step.id, step.instance_of) if name}
    raise UsageError(f'{path.parent} has no step "{path.name}".{did_you_mean(path.name, known)}')


def _load(path: Path) -> RunResult | None:
    return records.load(OutFolder(path).run_record if path.is_dir() else path, RunResult)
