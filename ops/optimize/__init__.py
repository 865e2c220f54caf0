"""The op `optimize`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from voxrecipe.ops.models.checkpoint import sibling_files, task_of
from voxrecipe.ops.optimize.params import OptimizeParams, for_task, problems, require_fit
from voxrecipe.ops.speech_codecs.token_set import INFO_FILE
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
    fitting = (task for task in _possible_tasks(params) if not any(problems(params, task)))
    named = for_task(params, task).named_files() if (task := next(fitting, None)) else ()
    return [*sibling_files(params.checkpoint), *named]


def _possible_tasks(params: Any) -> list[str]:
    """For a hub checkpoint, the data says enough: the tasks that take audio read it alike."""
    if task := _known_task(params):
        return [task]
    return ["token-lm"] if Path(params.data, INFO_FILE).is_file() else ["speaker-encoder", "vits"]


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
