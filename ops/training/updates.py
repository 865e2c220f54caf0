"""One optimizer step: mixed precision, accumulation, averaging across ranks, and clipping."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.hybrid import HybridOptimizer, state_bytes
from voxrecipe.ops.optim.polar import working_dtype
from voxrecipe.ops.training.job import Said, Warned
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Batch, Part, Task, on_device
from voxrecipe.runner.api import UserError

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
"""From the most widely supported to the least."""
# An fp16 scale that starts at 65,536 and halves at each overflow is down to 1 after 16 steps.
_MOST_SKIPS_IN_A_ROW = 25


def choose_precision(wanted: str, ranks: Ranks) -> str:
    """The same on every rank, or scaled fp16 gradients would be added to unscaled ones."""
    native = "fp32"
    if ranks.device.type == "cuda":
        # `torch.cuda.is_bf16_supported` also says yes to a T4, which only emulates it.
        native = "bf16" if torch.cuda.get_device_capability(ranks.device)[0] >= 8 else "fp16"
    natives = ranks.gather(native)
    if wanted == "bf16" and "fp16" in natives:
        raise UserError(
            f"the GPU of rank {natives.index('fp16')} has no bf16. Set precision: fp16."
        )
    return min(natives, key=list(_DTYPES).index) if wanted == "auto" else wanted


def schedule_factor(params: TrainingParams, position: Position, last_step: int) -> float:
    """It depends on the position alone, so a snapshot needs no scheduler state."""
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
        self, name: str, part: Part, params: TrainingParams, precision: str, ranks: Ranks
    ) -> None:
        device = ranks.device
        self._weights = [weight for weight in part.module.parameters() if weight.requires_grad]
        # Looking for unused parameters also keeps DDP from regrouping its buckets after the first
        # step, which would make a resumed run add gradients in another order.
        self._objective = DistributedDataParallel(
            _Objective(part), find_unused_parameters=True, gradient_as_bucket_view=True
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            self._optimizer = build_optimizer(part.module, params.optimizer, params.lr)
        if isinstance(self._optimizer, HybridOptimizer):
            ranks.tell(Said(f"{name}: {self._optimizer.summary()}"))
            if len(set(ranks.gather(working_dtype(device)))) > 1:  # Ranks must round alike.
                self._optimizer.working_dtype = torch.float32
        for warning in (each.message for each in caught if each.category is UserWarning):
            ranks.tell(Warned(f"{name}: {warning}"))
        for layers, factor in part.rate_factors.items():
            _set_apart(self._optimizer, layers, factor)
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


def _set_apart(optimizer: torch.optim.Optimizer, layers: nn.Module, factor: float) -> None:
    """Split each group, whose other settings, such as the hybrid's routing, must stay."""
    chosen = set(layers.parameters())
    for group in list(optimizer.param_groups):
        moves = [weight in chosen for weight in group["params"]]
        new = {**group, "lr": group["lr"] * factor}
        for key in group.keys() & {"params", "param_names", "reasons", "transposed"}:
            new[key] = list(compress(group[key], moves))
            group[key] = list(compress(group[key], (not each for each in moves)))
        optimizer.param_groups.append(new)


class Stepper:
    """Takes one training step, with each part of a task in turn."""

    def __init__(self, task: Task, params: TrainingParams, ranks: Ranks) -> None:
        self.task, self.ranks, self._seed = task, ranks, params.seed
        self.precision = choose_precision(params.precision, ranks)
        self.updaters = {
            name: Updater(name, part, params, self.precision, ranks)
            for name, part in task.parts.items()
        }
        self.skips_in_a_row = 0

    def set_rate(self, factor: float) -> float:
        return [updater.set_rate(factor) for updater in self.updaters.values()][-1]

    def step(self, batches: Sequence[Batch], step: int) -> dict[str, float]:
        """Returns this rank's losses."""
        batches = [on_device(batch, self.ranks.device) for batch in self._weighted(batches)]
        # Seeding each step leaves no random state to save. Every part sees a batch's same noise.
        seeds = np.random.SeedSequence([self._seed, step, 2, self.ranks.rank])
        totals: dict[str, Tensor] = {}
        stepped, share = True, 1 / len(batches)
        for updater in self.updaters.values():
            for batch, seed in zip(batches, seeds.generate_state(len(batches)), strict=True):
                torch.manual_seed(int(seed))
                for name, loss in updater.backward(batch, share, batch is batches[-1]).items():
                    totals[name] = totals.get(name, 0.0) + loss.detach().float() * share
            stepped &= updater.step()
        self.skips_in_a_row = 0 if stepped else self.skips_in_a_row + 1
        if self.skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise diverged(step + 1, self.precision)
        return {name: float(total) for name, total in totals.items()}

    def _weighted(self, batches: Sequence[Batch]) -> Sequence[Batch]:
        counts = [self.task.counts(batch) for batch in batches]
        for name in counts[0]:
            (total,) = self.ranks.add_up(sum(each[name] for each in counts))
            mean = total / (len(batches) * self.ranks.size)
            for batch, each in zip(batches, counts, strict=True):
                batch[f"{name}_weight"] = torch.tensor(each[name] / mean)
        return batches


def diverged(step: int, precision: str) -> UserError:
    advice = "Lower lr" if precision == "fp32" else "Set precision: fp32 and run again, or lower lr"
    return UserError(
        f"training has diverged: by step {step} the loss or its gradient keeps coming out "
        f"non-finite. {advice}. Another lr starts over, so to keep what was learnt, give a "
        "checkpoint from before this to optimize."
    )
