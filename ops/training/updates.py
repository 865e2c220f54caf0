"""One optimizer step: mixed precision, accumulation, averaging across ranks, and clipping.

Nothing in a step reads a value back from the device, so the host can queue work ahead of it.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import compress
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.hybrid import HybridOptimizer, state_bytes
from voxrecipe.ops.optim.polar import working_dtype
from voxrecipe.ops.training.compiling import Compiler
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

    def forward(self, batch: Batch | None) -> dict[str, Tensor]:
        if batch is None:
            return {"loss": torch.stack([each.sum() for each in _trainable(self.module)]).sum()}
        return dict(self._losses(batch))


def _trainable(module: nn.Module) -> list[Tensor]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _across_ranks(part: Part) -> DistributedDataParallel:
    objective = DistributedDataParallel(
        _Objective(part),
        find_unused_parameters=not part.uses_all_weights,
        gradient_as_bucket_view=True,
    )
    if part.uses_all_weights:
        # DDP then regroups its buckets after its first step. Were that a real step, a resumed run
        # would add its gradients in another order than an unbroken one.
        objective(None)["loss"].backward()
        objective.zero_grad()
    return objective


class Updater:
    """Trains one part of a task."""

    def __init__(
        self, name: str, part: Part, params: TrainingParams, precision: str, ranks: Ranks
    ) -> None:
        device = ranks.device
        self._part, self._weights = part, _trainable(part.module)
        self._objective = _across_ranks(part) if ranks.size > 1 else _Objective(part)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            self._optimizer = build_optimizer(part.module, params.optimizer, params.peak_lr)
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
        waits = not is_last and isinstance(self._objective, DistributedDataParallel)
        with self._objective.no_sync() if waits else nullcontext():  # type: ignore[operator]
            with self._autocast:
                losses: dict[str, Tensor] = self._objective(batch)
            self._scaler.scale(next(iter(losses.values())) * weight).backward()
        return losses

    def warm_up(self, batch: Batch) -> None:
        """Compute the gradients, where neither DDP nor the optimizer sees them."""
        with self._autocast:
            loss = next(iter(self._part.losses(batch).values()))
        torch.autograd.grad(loss, self._weights, allow_unused=True)

    def step(self) -> Tensor:
        """Apply the gradients unless they are non-finite, and return whether they were.

        They are averaged, so all ranks decide alike.
        """
        self._scaler.unscale_(self._optimizer)
        is_skipped = ~nn.utils.clip_grad_norm_(self._weights, self._max_norm).isfinite()
        # Fused optimizers and ours take this flag on the device, as GradScaler would give it.
        self._optimizer.found_inf = is_skipped.float()  # type: ignore[attr-defined]
        self._optimizer.step()
        self._scaler.update()
        self._optimizer.zero_grad()
        return is_skipped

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


class _RunningStatistics:
    """Those of the batch norms. Each rank has seen other clips, and saves or scores with them."""

    def __init__(self, model: nn.Module, ranks: Ranks) -> None:
        kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
        norms = (each for each in model.modules() if isinstance(each, kinds))
        self._buffers = [b for norm in norms for b in norm.buffers() if b.is_floating_point()]
        self._ranks = ranks.size

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Over the ranks, after a step. What an overflow has spoilt stays as it was."""
        if not self._buffers:
            yield
            return
        before = torch.cat(self._buffers)
        yield
        after = torch.cat(self._buffers)
        if self._ranks > 1:
            dist.all_reduce(after)
        after = torch.where(after.isfinite().all(), after / self._ranks, before)
        parts = after.split([len(buffer) for buffer in self._buffers])
        for buffer, values in zip(self._buffers, parts, strict=True):
            buffer.copy_(values)


class Stepper:
    """Takes one training step, with each part of a task in turn."""

    def __init__(self, task: Task, params: TrainingParams, ranks: Ranks) -> None:
        self.task, self.ranks, self._seed = task, ranks, params.seed
        self.precision = choose_precision(params.precision, ranks)
        self.updaters = {
            name: Updater(name, part, params, self.precision, ranks)
            for name, part in task.parts.items()
        }
        self.skips_in_a_row = torch.zeros((), dtype=torch.long, device=ranks.device)
        self._statistics = _RunningStatistics(task.model, ranks)
        self._compiler, self._is_warm = None, False
        if params.compile:
            self._compiler = Compiler(task.to_compile(), ranks, accumulates=params.accumulate > 1)

    def set_rate(self, factor: float) -> float:
        return [updater.set_rate(factor) for updater in self.updaters.values()][-1]

    def step(
        self, batches: Sequence[Batch], counts: Batch, step: int
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Returns this rank's losses, and whether an update was skipped."""
        batches = [on_device(batch, self.ranks.device) for batch in batches]
        self._add_weights(batches, on_device(counts, self.ranks.device))
        if self._compiler:
            if not self._is_warm:
                self._warm_up(self._compiler, batches[0])
                self._is_warm = True
            self._compiler.begin_step()
        # Seeding each step leaves no random state to save. Every part sees a batch's same noise.
        seeds = np.random.SeedSequence([self._seed, step, 2, self.ranks.rank])
        totals: dict[str, Tensor] = {}
        skips, share = [], 1 / len(batches)
        with self._statistics.averaged():
            for updater in self.updaters.values():
                for batch, seed in zip(batches, seeds.generate_state(len(batches)), strict=True):
                    torch.manual_seed(int(seed))
                    for name, loss in updater.backward(batch, share, batch is batches[-1]).items():
                        totals[name] = totals.get(name, 0.0) + loss.detach().float() * share
                skips.append(updater.step())
        is_skipped = torch.stack(skips).any()
        self.skips_in_a_row = (self.skips_in_a_row + 1) * is_skipped
        return totals, is_skipped

    def require_progress(self, step: int) -> None:
        """This waits for the device, so call it only where a line is logged."""
        if self.skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise diverged(step, self.precision)

    def _add_weights(self, batches: Sequence[Batch], counts: Batch) -> None:
        for unit, own in counts.items():
            total = own.sum()
            if self.ranks.size > 1:
                dist.all_reduce(total)
            weights = own / (total / (len(batches) * self.ranks.size))
            for batch, weight in zip(batches, weights.float(), strict=True):
                batch[f"{unit}_weight"] = weight

    def _warm_up(self, compiler: Compiler, batch: Batch) -> None:
        def gradients() -> None:
            copy = dict(batch)  # A task may keep what it made of a batch for its next part.
            for updater in self.updaters.values():
                updater.warm_up(copy)

        # A resumed run warms up at another step, so running statistics must not remember it.
        buffers = [(buffer, buffer.clone()) for buffer in self.task.model.buffers()]
        compiler.warm_up(gradients)
        for buffer, before in buffers:
            buffer.copy_(before)


def diverged(step: int, precision: str) -> UserError:
    advice = "Lower lr" if precision == "fp32" else "Set precision: fp32 and run again, or lower lr"
    return UserError(
        f"training has diverged: by step {step} the loss or its gradient keeps coming out "
        f"non-finite. {advice}. Another lr starts over, so to keep what was learnt, give a "
        "checkpoint from before this to optimize."
    )
