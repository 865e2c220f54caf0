"""Aurora's update: momentum, orthogonalised with balanced row norms."""

import math
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.optim.polar import orthonormal_columns, polar, working_dtype
from voxrecipe.ops.optim.slot import Slot


def aurora_step(batch: list[Slot], group: dict[str, Any], dtype: torch.dtype | None) -> None:
    """Takes one of `batches_of`."""
    lr = float(group["lr"])
    # OneCycleLR and CyclicLR steer an optimizer's momentum under this name.
    mu = group["mu"] if group["momentum"] is None else group["momentum"]
    matrices = [slot.as_matrix(_direction(slot, mu, group["nesterov"])) for slot in batch]
    stack = matrices[0][None] if len(batch) == 1 else torch.stack(matrices)
    with torch.autocast(stack.device.type, enabled=False):
        updates = _balanced_polar(stack.float(), dtype or working_dtype(stack.device), group)
    rows, columns = stack.shape[1:]
    size = lr * math.sqrt(max(1, rows / columns))
    for slot, update in zip(batch, updates, strict=True):
        slot.descend(slot.as_weight(update), size, lr * group["weight_decay"])


def _direction(slot: Slot, mu: float, nesterov: bool) -> Tensor:
    if "momentum" not in slot.state:
        # float16 would flush the average of small gradients to zero.
        dtype = torch.bfloat16 if slot.weight.dtype == torch.float16 else slot.weight.dtype
        slot.state["momentum"] = torch.zeros_like(slot.weight, dtype=dtype)
    momentum: Tensor = slot.state["momentum"]
    gradient = slot.gradient.to(momentum.dtype)
    momentum.lerp_(gradient, 1 - mu)
    return gradient.lerp(momentum, mu) if nesterov else momentum


def _balanced_polar(stack: Tensor, dtype: torch.dtype, group: dict[str, Any]) -> Tensor:
    """With no balancing passes this is Muon's update."""
    rows, columns = stack.shape[1:]
    if rows != columns and group["pp_iterations"]:
        stack = stack / _row_norms(stack).clamp(min=group["eps"])
    # The rows of a wide polar factor are equally long already.
    for _ in range(group["pp_iterations"] - 1 if rows > columns else 0):
        lengths = _row_norms(orthonormal_columns(stack, dtype)).clamp(min=group["eps"])
        stack.mul_((columns / rows / lengths.square()) ** group["pp_beta"])
    return polar(stack, dtype)


def _row_norms(stack: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(stack, dim=2, keepdim=True, dtype=torch.float32)
    return norms
