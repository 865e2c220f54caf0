"""Muon for a whole model. `torch.optim.Muon` takes only 2-D tensors, and so no convolution."""

import math

import torch
from torch import nn

from voxrecipe.ops.optim.hybrid import Group, HybridOptimizer
from voxrecipe.ops.optim.routing import Router
from voxrecipe.ops.optim.slot import Slot


class MuonAdamW(HybridOptimizer):
    """The recipes' `muon`: hidden matrices and kernels go to Muon, and the rest to AdamW."""

    side_names = ("Muon", "AdamW")

    def __init__(
        self,
        model: nn.Module,
        lr: float,
        *,
        weight_decay: float,
        momentum: float,
        nesterov: bool,
        adamw_lr_scale: float,
        betas: tuple[float, float],
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "pp_iterations": 0,
            "adamw_lr_scale": adamw_lr_scale,
            "adamw_betas": betas,
        }
        super().__init__(model, defaults, Router())

    def _step_rest(self, slots: list[Slot], group: Group) -> None:
        lr = float(group["lr"]) / group["adamw_lr_scale"]
        beta1, beta2 = group["adamw_betas"]
        for slot in slots:
            state, gradient = slot.state, slot.precise_gradient
            if "exp_avg" not in state:
                state["exp_avg"] = torch.zeros_like(gradient)
                state["exp_avg_sq"] = torch.zeros_like(gradient)
            mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
            square = state["exp_avg_sq"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
            spread = square.sqrt().div_(math.sqrt(1 - beta2 ** state["step"])).add_(1e-8)
            size = lr / (1 - beta1 ** state["step"])
            slot.descend(mean / spread, size, lr * group["weight_decay"])
