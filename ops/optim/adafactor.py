"""Adafactor's update (Shazeer and Stern, 2018), with the options and state of transformers'."""

import math
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.optim.slot import Slot

ADAFACTOR_DEFAULTS: dict[str, Any] = {
    "eps": (1e-30, 1e-3),
    "clip_threshold": 1.0,
    "decay_rate": -0.8,
    "beta1": None,
    "relative_step": False,
    "scale_parameter": False,
    "warmup_init": False,
}


def adafactor_step(slots: list[Slot], group: dict[str, Any], *, flatten: bool) -> None:
    """`flatten` factors a kernel as one matrix. Otherwise it is factored over its last two axes."""
    options = group["adafactor_kwargs"]
    for slot in slots:
        gradient = slot.precise_gradient
        if flatten and gradient.ndim > 1:
            gradient = slot.as_matrix(gradient).squeeze()
        update = _precondition(gradient, slot.state, options)
        limit = options["clip_threshold"] * math.sqrt(update.numel())
        update.div_(torch.linalg.vector_norm(update).div_(limit).clamp_(min=1))

        lr = size = _learning_rate(slot, group)
        if options["beta1"] is not None:
            average = _moment(slot.state, "exp_avg", update)
            update, size = average.lerp_(update.mul_(lr), 1 - options["beta1"]), 1.0
        update = slot.as_weight(update) if flatten else update
        slot.descend(update, size, lr * group["weight_decay"])


def _precondition(gradient: Tensor, state: dict[str, Any], options: dict[str, Any]) -> Tensor:
    """The gradient over the root of its running mean square."""
    novelty = state["step"] ** options["decay_rate"]

    def running(key: str, squares: Tensor) -> Tensor:
        return _moment(state, key, squares).lerp_(squares.add_(options["eps"][0]), novelty)

    squares = gradient.square()
    if gradient.ndim < 2:
        return running("exp_avg_sq", squares).rsqrt().mul_(gradient)
    rows = running("exp_avg_sq_row", squares.mean(dim=-1))
    columns = running("exp_avg_sq_col", squares.mean(dim=-2))
    # Two roots, since the ratio underflows where a row has had no gradient at all.
    row_factor = rows.rsqrt().mul_(rows.mean(dim=-1, keepdim=True).sqrt_())
    update = torch.mul(gradient, row_factor.unsqueeze(-1), out=squares)
    return update.mul_(columns.rsqrt().unsqueeze(-2))


def _moment(state: dict[str, Any], key: str, like: Tensor) -> Tensor:
    if key not in state:
        state[key] = torch.zeros_like(like)
    moment: Tensor = state[key]
    return moment


def _learning_rate(slot: Slot, group: dict[str, Any]) -> float:
    options, step = group["adafactor_kwargs"], slot.state["step"]
    lr = float(group["lr"] / group["adafactor_lr_scale"])
    if options["relative_step"]:
        lr = min(1e-6 * step if options["warmup_init"] else 1e-2, 1 / math.sqrt(step))
    if options["scale_parameter"]:
        lr *= max(options["eps"][1], float(slot.weight.float().square().mean().sqrt()))
    return lr
