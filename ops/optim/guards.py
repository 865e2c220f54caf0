"""Checks of options, parameters and gradients. They run before a step changes anything."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.optim.slot import Slot


class NonFiniteGradientError(RuntimeError):
    """No weight and no state has changed, so the caller may drop the batch and go on."""


# Left on a parameter by FSDP2 and tensor parallelism, by FSDP, and by DeepSpeed ZeRO-3.
_SHARDING_MARKS = ("placements", "_fsdp_flattened", "ds_id")

_Rule = tuple[str, Callable[[Any], bool]]
_NON_NEGATIVE: _Rule = ("a number of at least 0", lambda value: 0 <= value < math.inf)
_POSITIVE: _Rule = ("a number above 0", lambda value: 0 < value < math.inf)
_FRACTION: _Rule = ("from 0 to 1", lambda value: 0 <= value <= 1)
_DECAY: _Rule = ("at least 0 and below 1", lambda value: 0 <= value < 1)
_OPTIONAL_DECAY: _Rule = (f"None, or {_DECAY[0]}", lambda value: value is None or 0 <= value < 1)
_FLAG: _Rule = ("True or False", lambda value: value in (True, False))

OPTION_RULES: dict[str, _Rule] = {
    "lr": _NON_NEGATIVE,
    "weight_decay": _NON_NEGATIVE,
    "aurora_weight_decay": _NON_NEGATIVE,
    "adafactor_weight_decay": _NON_NEGATIVE,
    "adafactor_lr_scale": _POSITIVE,
    "tail_fraction": (_FRACTION[0], lambda value: value is None or 0 <= value <= 1),
    "aurora_mu": _DECAY,
    "mu": _DECAY,
    "momentum": _OPTIONAL_DECAY,
    "nesterov": _FLAG,
    "pp_iterations": ("a whole number above 0", lambda value: type(value) is int and value > 0),
    "pp_beta": _FRACTION,
    "eps": _POSITIVE,
    "working_dtype": (
        "None, torch.bfloat16 or torch.float32",
        lambda value: value in (None, torch.bfloat16, torch.float32),
    ),
}
ADAFACTOR_RULES: dict[str, _Rule] = {
    "eps": ("two numbers above 0", lambda value: len(value) == 2 and min(value) > 0),
    "clip_threshold": _POSITIVE,
    "decay_rate": ("a number of at most 0", lambda value: value <= 0),
    "beta1": _OPTIONAL_DECAY,
    "relative_step": _FLAG,
    "scale_parameter": _FLAG,
    "warmup_init": _FLAG,
}


def check_options(options: Mapping[str, Any], rules: Mapping[str, _Rule] = OPTION_RULES) -> None:
    for name, value in options.items():
        if name not in rules:
            continue  # Schedulers and trainers keep keys of their own in a group.
        expected, holds = rules[name]
        try:
            valid = holds(value)
        except TypeError:
            valid = False
        if not valid:
            raise ValueError(f"{name} must be {expected}, not {value!r}")


def check_parameter(name: str, weight: Tensor) -> None:
    if not weight.is_floating_point():
        raise ValueError(
            f"{name} is {weight.dtype}; only real floating-point weights can be trained"
        )
    if any(hasattr(weight, mark) for mark in _SHARDING_MARKS):
        raise ValueError(
            f"{name} is sharded (FSDP, DTensor or ZeRO-3), and this optimizer needs whole "
            "matrices. Use DistributedDataParallel, or an elementwise optimizer such as AdamW."
        )


def check_gradients(slots: list[Slot]) -> None:
    """Refuse NaN, inf and a norm whose square overflows. Synchronises once for each device."""
    by_device = defaultdict(list)
    for slot in slots:
        by_device[slot.gradient.device, slot.gradient.dtype].append(slot)
    for (_, dtype), members in by_device.items():
        precise = torch.promote_types(dtype, torch.float32)
        norms = torch._foreach_norm([slot.gradient for slot in members], 2, dtype=precise)
        for slot, norm in zip(members, torch.stack(norms).float().square().tolist(), strict=True):
            if not math.isfinite(norm):
                raise NonFiniteGradientError(
                    f"the gradient of {slot.name} holds NaN or inf, or is too large to square. "
                    "No weight was changed. Lower the learning rate, or check the batch."
                )
