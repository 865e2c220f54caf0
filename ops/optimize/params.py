"""The parameters of `optimize`, derived from the tasks' own so that the two cannot drift apart.

The checkpoint decides the task, and may not exist until an earlier step has run. So the schema
takes every task's parameters, and one that is left null gets its task's default.
"""

from collections.abc import Iterator
from typing import Annotated, Any, get_args

import msgspec
from msgspec.structs import FieldInfo, fields

from voxrecipe.ops.kinds import CHECKPOINT, DATASET, TOKENS
from voxrecipe.ops.models.checkpoint import TaskName
from voxrecipe.ops.training.params import Optimizer, TrainingParams
from voxrecipe.ops.training.tasks import TaskParams
from voxrecipe.ops.training.tasks.vits.settings import VitsModel
from voxrecipe.runner.api import Params, Problem, UserError, param, source

_TASKS: dict[str, Any] = {task.__struct_config__.tag: task for task in get_args(TaskParams)}


class _Own(Params, kw_only=True, frozen=True):
    checkpoint: Annotated[
        str, source("The model to start from, ours or foreign.", CHECKPOINT, hub=True)
    ]
    data: Annotated[str, source("Speech, or tokens for a language model.", DATASET, TOKENS)]
    task: Annotated[TaskName | None, param("If null, it is read from the checkpoint.")] = None
    model: Annotated[
        VitsModel | None, param("For a voice: Coqui settings to change, such as `freeze_encoder`.")
    ] = None
    optimizer: Optimizer = "aurora-adafactor"


def _inherited() -> Iterator[tuple[str, Any, Any]]:
    declared: dict[str, list[FieldInfo]] = {}
    for task in _TASKS.values():
        for field in fields(task):
            if field.name not in _Own.__struct_fields__:
                declared.setdefault(field.name, []).append(field)
    for name, [first, *others] in declared.items():
        is_shared = len(others) + 1 == len(_TASKS)
        if is_shared and all(other.default == first.default for other in others):
            yield name, first.type, first.default
        else:
            kind, *annotations = get_args(first.type)
            *constraints, described = annotations
            kind = Annotated[(kind, *constraints)] if constraints else kind
            yield name, Annotated[kind | None, described], None


OptimizeParams: Any = msgspec.defstruct(
    "OptimizeParams", _inherited(), bases=(_Own,), module=__name__, kw_only=True, frozen=True
)


def problems(params: Any, task: str | None) -> Iterator[Problem]:
    """As far as they can be known: `task` is None until the checkpoint exists."""
    if task is None:
        shared = _given(params).keys() & TrainingParams.__struct_fields__
        yield from TrainingParams(**{name: getattr(params, name) for name in shared}).problems()
    elif foreign := sorted(_given(params).keys() - set(_TASKS[task].__struct_fields__)):
        for name in foreign:
            yield Problem(f"{name} does not apply to this checkpoint, whose task is {task}", name)
    elif params.model is not None and task != "vits":
        yield Problem(f"the checkpoint decides the model of the task {task}", "model")
    else:
        yield from for_task(params, task).problems()


def for_task(params: Any, task: str) -> TrainingParams:
    declared, given = _TASKS[task], _given(params)
    if any(field.name == "model" and field.required for field in fields(declared)):
        given["model"] = params.checkpoint
    converted: TrainingParams = declared(**given)
    return converted


def require_fit(params: Any, task: str) -> None:
    if messages := [problem.message for problem in problems(params, task)]:
        raise UserError("\n".join(messages))


def _given(params: Any) -> dict[str, Any]:
    values = msgspec.structs.asdict(params)
    del values["checkpoint"], values["task"]
    return {name: value for name, value in values.items() if value is not None}
