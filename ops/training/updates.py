"""One optimizer step: mixed precision, accumulation, averaging across ranks, and clipping."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.hybrid import HybridOptimizer, state_bytes
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Batch, Part
from voxrecipe.runner.api import UserError

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_precision(wanted: str, device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32" if wanted == "auto" else wanted
    # `torch.cuda.is_bf16_supported` also says yes to a T4, which only emulates it.
    has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
    if wanted == "bf16" and not has_bf16:
        raise UserError(f"{torch.cuda.get_device_name(device)} has no bf16. Set precision: fp16.")
    return wanted if wanted != "auto" else "bf16" if has_bf16 else "fp16"


def schedule_factor(params: TrainingParams, position: Position, last_step: int) -> float:
    """A function of the position alone, so there is no scheduler state to lose or to outgrow."""
    if position.step < params.warmup_steps:
        return (position.step + 1) / params.warmup_steps
    done = (position.step - params.warmup_steps) / (last_step - params.warmup_steps)
    return {
        "constant": 1.0,
        "linear": 1 - done,
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "exponential": params.lr_decay**position.epoch,
    }[params.schedule]


class _Objective(nn.Module):
    """DistributedDataParallel averages only the gradients of what its own `forward` returns."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.module = part.module
        self._losses = part.losses

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return dict(self._losses(batch))


class Updater:
    """Trains one part of a task."""

    def __init__(
        self, part: Part, params: TrainingParams, precision: str, device: torch.device
    ) -> None:
        self._weights = [weight for weight in part.module.parameters() if weight.requires_grad]
        # Looking for unused parameters also keeps DDP from regrouping its buckets after the first
        # step, which would make a resumed run add gradients in another order.
        self._objective = DistributedDataParallel(
            _Objective(part), find_unused_parameters=True, gradient_as_bucket_view=True
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            self._optimizer = build_optimizer(part.module, params.optimizer, params.lr)
        self.warnings = [str(each.message) for each in caught if each.category is UserWarning]
        self.routing = (
            self._optimizer.summary() if isinstance(self._optimizer, HybridOptimizer) else None
        )
        self._peak_rates = [group["lr"] for group in self._optimizer.param_groups]
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._autocast = torch.autocast(device.type, _DTYPES[precision], precision != "fp32")
        self._max_norm = params.max_grad_norm

    def set_rate(self, factor: float) -> float:
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor
        return float(self._peak_rates[0] * factor)

    def backward(self, batch: Batch, weight: float, is_last: bool) -> Mapping[str, Tensor]:
        """Add a batch's gradients. The step's last batch also averages them across the ranks."""
        with nullcontext() if is_last else self._objective.no_sync():
            with self._autocast:
                losses: dict[str, Tensor] = self._objective(batch)
            self._scaler.scale(next(iter(losses.values())) * weight).backward()
        return losses

    def step(self) -> bool:
        """Apply the gradients if they are finite. They are averaged, so all ranks decide alike."""
        self._scaler.unscale_(self._optimizer)
        is_finite = bool(nn.utils.clip_grad_norm_(self._weights, self._max_norm).isfinite())
        if is_finite:
            self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return is_finite

    @property
    def state_bytes(self) -> int:
        return state_bytes(self._optimizer)

    def state(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # Empty unless the earlier machine used fp16 too.
            self._scaler.load_state_dict(state["scaler"])


def update(
    updaters: Sequence[Updater], batches: Sequence[Batch], weights: Sequence[float]
) -> tuple[dict[str, Tensor], bool]:
    """Take one step with each part. Returns this rank's losses, and whether every part stepped."""
    totals: dict[str, Tensor] = {}
    stepped = True
    for batch, weight in zip(batches, weights, strict=True):
        is_last = batch is batches[-1]
        for updater in updaters:
            for name, loss in updater.backward(batch, weight, is_last).items():
                totals[name] = totals.get(name, 0.0) + loss.detach().float() * weight
            if is_last:
                stepped &= updater.step()
    return totals, stepped
