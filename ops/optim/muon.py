"""Muon for a whole model. `torch.optim.Muon` takes only 2-D tensors, and so no convolution."""

from contextlib import ExitStack

import torch
from torch import nn
from torch.optim.adamw import adamw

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
        # The function, since the class keeps moments in the weights' type, which may be 16 bits.
        gradients = [slot.precise_gradient for slot in slots]
        pairs = list(zip(slots, gradients, strict=True))
        with ExitStack() as weights:
            adamw(
                params=[weights.enter_context(slot.precise_weight()) for slot in slots],
                grads=gradients,
                exp_avgs=[slot.moment("exp_avg", like) for slot, like in pairs],
                exp_avg_sqs=[slot.moment("exp_avg_sq", like) for slot, like in pairs],
                max_exp_avg_sqs=[],
                # The step is counted already, and `adamw` adds one to these copies.
                state_steps=[torch.DoubleTensor([slot.state["step"] - 1]) for slot in slots],
                beta1=group["adamw_betas"][0],
                beta2=group["adamw_betas"][1],
                lr=float(group["lr"]) / group["adamw_lr_scale"],
                weight_decay=group["weight_decay"],
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
