"""The op `optimize`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from voxrecipe.ops.models.checkpoint import sibling_files, task_of
from voxrecipe.ops.optimize.params import OptimizeParams, for_task, problems, require_fit
from voxrecipe.ops.training.declaration import LIBRARIES, OUTPUTS
from voxrecipe.runner.api import Op, Outcome, Problem, Step, UserError


def _known_task(params: Any) -> str | None:
    """Without asking the hub, or a step that has yet to run."""
    try:
        return params.task or (
            task_of(params.checkpoint) if Path(params.checkpoint).exists() else None
        )
    except UserError:
        return None  # The step reports it.


def _check(params: Any) -> Iterable[Problem]:
    return problems(params, _known_task(params))


def _reads(params: Any) -> list[str]:
    task = _known_task(params)
    is_usable = task is not None and not any(problems(params, task))
    named = for_task(params, str(task)).named_files() if is_usable else ()
    return [*sibling_files(params.checkpoint), *named]


def _run(params: Any, step: Step) -> Outcome:
    from voxrecipe.ops.training.session import train

    task = params.task or task_of(params.checkpoint, step)
    require_fit(params, task)
    return train(for_task(params, task), params.checkpoint, step)


OP: Op[Any] = Op(
    summary="Continue training a checkpoint, ours or foreign, by default with Aurora + Adafactor.",
    params=OptimizeParams,
    outputs=OUTPUTS,
    run=_run,
    check=_check,
    reads=_reads,
    libraries=LIBRARIES,
)
