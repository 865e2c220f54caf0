"""What a training used in place of the parameters that were left null."""

from dataclasses import replace
from typing import get_args, get_type_hints

import msgspec

from voxrecipe.ops.optim.settings import settings_of
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.plan import TrainingPlan
from voxrecipe.runner.api import Outcome, Params

_PLANNED = ("format", "num_codebooks", "max_length", "adversarial")
"""A family decides these from the data or the checkpoint, and puts them in its plan's identity."""


def with_values_used(
    outcome: Outcome, params: TrainingParams, plan: TrainingPlan, *, is_tuning: bool = False
) -> Outcome:
    """The runner takes from these the ones that the recipe left null."""
    used = params.values(*params.__struct_fields__) | {
        **{name: plan.identity[name] for name in _PLANNED if name in plan.identity},
        "task": params.__struct_config__.tag,
        "lr": params.lr or settings_of(params.optimizer).default_lr,
    }
    if not is_tuning and used.get("model", ...) is None:
        used["model"] = _default_model(params)
    return replace(outcome, chosen={**used, **outcome.chosen})


def _default_model(params: TrainingParams) -> object:
    for kind in get_args(get_type_hints(type(params))["model"]):
        is_settings = isinstance(kind, type) and issubclass(kind, Params)
        if is_settings and not any(field.required for field in msgspec.structs.fields(kind)):
            return msgspec.to_builtins(kind())
    return None
