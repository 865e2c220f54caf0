"""The op `optimize`.

The checkpoint decides the family, and may not exist until an earlier step has run. So the op takes
every family's parameters, and one that is left null gets its family's default.
"""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from voxrecipe.ops import families, training
from voxrecipe.ops.families import FAMILIES, Family
from voxrecipe.ops.kinds import CHECKPOINT, DATASET, TOKENS
from voxrecipe.ops.speech_codecs.token_set import INFO_FILE
from voxrecipe.ops.training.params import LoopParams, Optimizer, TrainingParams
from voxrecipe.runner.api import (
    Op,
    Outcome,
    Pending,
    Problem,
    Step,
    UserError,
    WiringError,
    optional,
    param,
    source,
)

_INSTALLED = families.installed()
_FALLBACK = families.fallback(_INSTALLED)
_TaskName: Any = Literal[tuple(family.name for family in _INSTALLED)]


class _OwnParams(LoopParams, kw_only=True, frozen=True):
    checkpoint: Annotated[
        str, source("The model to start from, ours or foreign.", CHECKPOINT, hub=True)
    ]
    data: Annotated[str, source("Speech, or tokens for a language model.", DATASET, TOKENS)]
    task: Annotated[
        _TaskName | None,
        param("Decides which other settings apply, and their defaults. If null, the checkpoint's."),
    ] = None
    optimizer: Optimizer = "aurora-adafactor"


def _family_fields() -> Iterable[tuple[str, Any, None]]:
    found: dict[str, tuple[str, Any, None]] = {}
    for family in _INSTALLED:
        for field in msgspec.structs.fields(family.params):
            if field.name not in (*_OwnParams.__struct_fields__, *family.fixed_by_checkpoint):
                # Installing a plugin must not change the identity of any step.
                kind = optional(field.type, added=not family.is_ours)
                found.setdefault(field.name, (field.name, kind, None))
    return found.values()


OptimizeParams: Any = msgspec.defstruct(
    "OptimizeParams",
    _family_fields(),
    bases=(_OwnParams,),
    module=__name__,
    kw_only=True,
    frozen=True,
)


def _for_family(params: Any, family: Family) -> TrainingParams:
    values = msgspec.structs.asdict(params)
    del values["checkpoint"], values["task"]
    given = {name: value for name, value in values.items() if value is not None}
    for name in given:
        if name in family.fixed_by_checkpoint:
            raise WiringError(f"the checkpoint decides the {name} of the task {family.name}", name)
        if name not in family.params.__struct_fields__:
            message = f"{name} does not apply to this checkpoint, whose task is {family.name}"
            raise WiringError(message, name)
    if isinstance(params.data, Pending) and params.data.kind != family.data:
        needed = f"a {family.noun} trains on type {family.data.name}"
        raise WiringError(f'"data" has type {params.data.kind.name}, and {needed}.', "data")
    families.require_metric(family, params.best_by)
    if family.base_model:
        given[family.base_model] = params.checkpoint
    return family.params(**given)


def _choose(params: Any, found: Family | None) -> Family | None:
    if params.task:
        families.require(found, [FAMILIES[params.task]], f"the task {params.task}", "checkpoint")
    return FAMILIES[params.task] if params.task else found


def _expected(params: Any) -> Family | None:
    default = None if params.task else _FALLBACK
    return _choose(params, families.expected_family(params.checkpoint, default, _named(params)))


def _named(params: Any) -> list[Family]:
    return [FAMILIES[params.task]] if params.task else []


def _defaults(params: Any, written: Set[str]) -> Mapping[str, object]:
    with suppress(WiringError):  # `_variant` reports it.
        for family in families.possible_families(params.checkpoint, _named(params)):
            if defaults := family.tuning_defaults(params, written):
                return defaults
    return {}


def _variant(params: Any) -> str | None:
    family = _expected(params)
    if family:
        _for_family(params, family)
    for each in [family] if family else _INSTALLED:
        if trait := each.tuned_trait(params):
            return f"{each.name}:{trait}"
    return family.name if family else None


def _check(params: Any) -> Iterable[Problem]:
    family = _expected(params)
    yield from _for_family(params, family).problems() if family else LoopParams.problems(params)
    yield from families.needs_of(params.checkpoint)


def _reads(params: Any) -> list[str]:
    """A checkpoint on the hub has no family yet, so the first that takes the parameters serves."""
    kind = TOKENS if Path(params.data, INFO_FILE).is_file() else DATASET
    known = _expected(params)
    for family in [known] if known else (each for each in _INSTALLED if each.data == kind):
        with suppress(WiringError):
            return [
                *families.files_beside(params.checkpoint),
                *_for_family(params, family).named_files(),
            ]
    return families.files_beside(params.checkpoint)


def _run(params: Any, step: Step) -> Outcome:
    found = families.family_of(params.checkpoint, step, _named(params))
    family = _choose(params, found) or _FALLBACK
    own = _for_family(params, family)
    if problems := [problem.message for problem in own.problems()]:
        raise UserError("\n".join(problems))
    return family.train(own, params.checkpoint, step)


OP: Op[Any] = Op(
    summary="Continue training a checkpoint, ours or foreign, by default with Aurora + Adafactor.",
    params=OptimizeParams,
    outputs=training.OUTPUTS,
    run=_run,
    variant=_variant,
    defaults=_defaults,
    readers=lambda params: families.versions_for(params.checkpoint, _named(params)),
    check=_check,
    reads=_reads,
    resume_state=training.RESUME_STATE,
    attempt=training.ATTEMPT,
    headline=training.HEADLINE,
    highlights=families.training_highlights,
    plugins=lambda params: families.modules_of(params.checkpoint),
    libraries=("numpy", "torch"),
)
