"""A drop-in for the class that is pasted from script to script under this name."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from voxrecipe.ops.optim.aurora_adafactor import AuroraAdafactor
from voxrecipe.ops.optim.hybrid import Group, Parameters
from voxrecipe.ops.optim.routing import ParameterInfo, Router


class _RouterByShape(Router):
    def route(
        self, weight: Tensor, info: ParameterInfo, in_tail: bool, forced: bool | None
    ) -> tuple[bool, str]:
        if weight.ndim != 2:
            return False, "not 2-D"
        if forced is not None:
            return forced, "set by its group"
        return (False, "tail") if in_tail else (True, "matrix")


class BabkaSotona(AuroraAdafactor):
    """The pasted class's arguments, defaults, routing and update rule, without its defects.

    Every 2-D tensor before the tail goes to Aurora, embeddings too, and no convolution does.
    Unlike the pasted class, it keeps the options of parameter groups, refuses bad arguments, fills
    a partial `adafactor_kwargs` with the defaults, and leaves `p.grad` alone under Nesterov
    momentum. Rounding moves Aurora's updates by 1 to 2%, and by more in the weakest directions of a
    low-rank gradient.

    For new work, prefer `AuroraAdafactor`, which describes the arguments.
    """

    _router_type = _RouterByShape
    _flattens_kernels = False
    _keeps_empty_groups = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-5,
        aurora_weight_decay: float = 0.01,
        adafactor_weight_decay: float = 0.001,
        adafactor_lr_scale: float = 10.0,
        tail_fraction: float = 0.3,
        aurora_mu: float = 0.9,
        nesterov: bool = False,
        pp_iterations: int = 2,
        pp_beta: float = 0.5,
        eps: float = 1e-7,
        adafactor_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            aurora_weight_decay,
            adafactor_weight_decay,
            adafactor_lr_scale,
            tail_fraction,
            aurora_mu,
            nesterov,
            pp_iterations,
            pp_beta,
            eps,
            adafactor_kwargs,
        )

    def _add(self, group: Group, members: dict[Tensor, ParameterInfo], tail: set[Tensor]) -> None:
        # The pasted class leaves out frozen tensors, and takes every matrix as it is stored.
        kept = {w: ParameterInfo(info.name) for w, info in members.items() if w.requires_grad}
        super()._add(group, kept, tail)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load our own state, or that of the pasted class."""
        groups = state_dict["param_groups"]
        if all("is_aurora" in group and "version" not in group for group in groups):
            state_dict = self._from_pasted(state_dict)
        super().load_state_dict(state_dict)

    def _from_pasted(self, pasted: dict[str, Any]) -> dict[str, Any]:
        """The pasted class has one group for each side, however many its caller gave."""
        groups, state = self.state_dict()["param_groups"], {}
        for is_aurora in (True, False):
            theirs = [g for g in pasted["param_groups"] if g["is_aurora"] == is_aurora]
            ours = [g for g in groups if g["is_aurora"] == is_aurora]
            their_keys, our_keys = (
                [k for g in side for k in g["params"]] for side in (theirs, ours)
            )
            if len(their_keys) != len(our_keys):
                raise ValueError(
                    f"the saved state gives {self.side_names[not is_aurora]} {len(their_keys)} "
                    f"tensors, and this optimizer {len(our_keys)}. Use the same trainable "
                    "parameters and tail_fraction."
                )
            for their_key, our_key in zip(their_keys, our_keys, strict=True):
                saved = pasted["state"].get(their_key, {})
                state[our_key] = {
                    # The pasted class casts its moments to 16 bits if it resumes such weights.
                    name: value.float()
                    if name.startswith("exp_avg") and value.itemsize < 4
                    else value
                    for name, value in saved.items()
                    if name != "RMS"
                }
            # With several groups, this would drop the options that the caller gave each.
            if len(ours) == len(theirs) == 1:
                ours[0] |= theirs[0] | {"params": our_keys}
        return {"state": state, "param_groups": groups}
