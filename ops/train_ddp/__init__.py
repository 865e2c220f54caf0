"""The op `train-ddp`."""

from functools import reduce
from operator import or_
from typing import Any

from voxrecipe.ops import families, training
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.runner.api import Op

_FAMILIES = {family.params: family for family in families.installed()}


def _variant(params: TrainingParams) -> str:
    family = _FAMILIES[type(params)]
    families.require_metric(family, params.best_by)
    if family.base_model and (base := getattr(params, family.base_model)):
        found = families.expected_family(base, asked=[family])
        families.require(found, [family], f"the task {family.name}", family.base_model)
    return family.name


def _readers(params: TrainingParams) -> dict[str, int]:
    family = _FAMILIES[type(params)]
    return {family.noun: family.version(params)}


OP: Op[Any] = Op(
    summary="Train a model with DistributedDataParallel, on one machine or many, and resume it.",
    params=reduce(or_, _FAMILIES),
    outputs=training.OUTPUTS,
    run=lambda params, step: _FAMILIES[type(params)].train(params, None, step),
    variant=_variant,
    readers=_readers,
    check=lambda params: params.problems(),
    reads=lambda params: params.named_files(),
    resume_state=training.RESUME_STATE,
    attempt=training.ATTEMPT,
    headline=training.HEADLINE,
    highlights=families.training_highlights,
    plugins=lambda params: [type(params).__module__],
    libraries=("numpy", "torch"),
)
