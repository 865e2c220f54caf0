"""An optimizer that orthogonalises the updates of matrices, and has a second rule for the rest."""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from voxrecipe.ops.optim import guards
from voxrecipe.ops.optim.aurora import aurora_step
from voxrecipe.ops.optim.routing import ParameterInfo, Route, Router, inspect_parameters, tail_of
from voxrecipe.ops.optim.slot import Slot, batches_of, undone_if

logger = logging.getLogger(__package__)

STATE_VERSION = 1
_SMALLEST_USEFUL_SHARE = 0.05
_TAIL_OF_BARE_TENSORS = 0.3

Group = dict[str, Any]
Parameters = nn.Module | Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


class HybridOptimizer(torch.optim.Optimizer):
    """Each of the caller's groups becomes up to two, marked by `is_aurora`, with Aurora's first."""

    side_names: ClassVar[tuple[str, str]]
    """What to call the rule for matrices, and the rule for the rest."""
    _keeps_empty_groups: ClassVar[bool] = False
    found_inf: Tensor | None = None
    """Set it before `step`, as for torch's fused optimizers, and the host need not check the
    gradients. Where it is not zero, the step is counted, and changes no weight and no moment."""

    def __init__(
        self,
        params: Parameters,
        defaults: Group,
        router: Router,
        *,
        tail_fraction: float | None = None,
        model: nn.Module | None = None,
        working_dtype: torch.dtype | None = None,
    ) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be a model, or an iterable of tensors or of groups")
        self.router, self.working_dtype = router, working_dtype
        given: list[Any] = [{"params": params}] if isinstance(params, nn.Module) else list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        members = [inspect_parameters(group["params"]) for group in groups]
        infos = {weight: info for group in members for weight, info in group.items()}
        if not any(weight.requires_grad for weight in infos):
            raise ValueError("the optimizer was given no trainable parameter")
        if model is not None:  # The tail follows the model's order, not the groups'.
            in_model = {w: info for w, info in inspect_parameters(model).items() if w in infos}
            infos = in_model | infos | in_model
        named = any(info.name for info in infos.values())
        if tail_fraction is None:
            tail_fraction = 0.0 if named else _TAIL_OF_BARE_TENSORS
        tail = tail_of(list(infos), tail_fraction)

        # The base class needs a group, and ours do not exist until `_add` has routed them.
        super().__init__([{"params": []}], defaults)
        self.param_groups.clear()
        for group, weights in zip(groups, members, strict=True):
            self._add(group, {weight: infos[weight] for weight in weights}, tail)
        self._log_routing(named)

    def add_param_group(self, param_group: Group) -> None:
        """Route further parameters. `params` may be a module. The tail stays where it was."""
        self._add(param_group, inspect_parameters(param_group["params"]), set())

    def _add(self, group: Group, members: dict[Tensor, ParameterInfo], tail: set[Tensor]) -> None:
        guards.check_options(group)
        earlier = [weight for added in self.param_groups for weight in added["params"]]
        if not members.keys().isdisjoint(earlier):
            raise ValueError("some parameters appear in more than one parameter group")
        sides = {is_aurora: self._options(group, is_aurora) for is_aurora in (True, False)}
        for is_aurora, side in sides.items():
            side.update(is_aurora=is_aurora, params=[], param_names=[], reasons=[], transposed=[])
        for index, (weight, info) in enumerate(members.items(), start=len(earlier)):
            name = info.name or f"parameter {index} {list(weight.shape)}"
            guards.check_parameter(name, weight)
            is_aurora, reason = self.router.route(
                weight, info, weight in tail, group.get("is_aurora")
            )
            sides[is_aurora]["params"].append(weight)
            sides[is_aurora]["param_names"].append(name)
            sides[is_aurora]["reasons"].append(reason)
            sides[is_aurora]["transposed"].append(info.transposed)
        for side in sides.values():
            if side["params"] or self._keeps_empty_groups:
                super().add_param_group(side)

    def _options(self, group: Group, is_aurora: bool) -> Group:
        """The options of one side of the caller's `group`."""
        return self.defaults | group

    def _step_rest(self, slots: list[Slot], group: Group) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        work = list(self._slots())
        if self.found_inf is None:
            guards.check_gradients([slot for _, slots in work for slot in slots])
        had_state = bool(self.state)
        for group, slots in work:
            for slot in slots:
                slot.state = self.state[slot.weight]
                slot.state["step"] = int(slot.state.get("step", 0)) + 1
            for batch in batches_of(slots):
                with undone_if(self.found_inf, batch):
                    if group["is_aurora"]:
                        aurora_step(batch, group, self.working_dtype)
                    else:
                        self._step_rest(batch, group)
        if self.state and not had_state:
            logger.info("the optimizer's state takes %.3g MB", self.state_bytes / 1e6)
        return loss

    def _slots(self) -> Iterator[tuple[Group, list[Slot]]]:
        """The parameters that have a gradient, with their state still empty."""
        first = 0
        for group in self.param_groups:
            slots = []
            members = zip(group["param_names"], group["params"], group["transposed"], strict=True)
            for index, (name, weight, transposed) in enumerate(members, start=first):
                # A trainer may shard the model after the optimizer was made.
                guards.check_parameter(name, weight)
                if weight.grad is not None and weight.numel():
                    slots.append(Slot(name, index, weight, weight.grad.to_dense(), transposed, {}))
            first += len(group["params"])
            yield group, slots

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"router": self.router, "working_dtype": self.working_dtype}

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        for group in saved["param_groups"]:  # Trainers that repack a state keep only its groups.
            group["version"] = STATE_VERSION
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups = state_dict["param_groups"]
        version = max(group.get("version", 0) for group in groups)
        if version > STATE_VERSION:
            raise ValueError(f"optimizer state version {version} is too new. Upgrade voxrecipe.")
        if not version or _layout(groups) != _layout(self.param_groups):
            raise ValueError(
                "the saved state is another optimizer's, or routes its parameters differently. "
                "Build the optimizer as it was when saved. The pasted BabkaSotona's state loads "
                "into voxrecipe.ops.optim.BabkaSotona."
            )
        super().load_state_dict(state_dict)
        # The base class has cast the state to each weight's type, which spoils float32 moments.
        for saved, group in zip(groups, self.param_groups, strict=True):
            for key, weight in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor):
                        self.state[weight][name] = value.to(weight.device, copy=True)

    @property
    def routing(self) -> list[Route]:
        """Where each trainable parameter went, and why."""
        return [
            Route(name, tuple(weight.shape), group["is_aurora"], reason)
            for group in self.param_groups
            for name, weight, reason in zip(
                group["param_names"], group["params"], group["reasons"], strict=True
            )
            if weight.requires_grad
        ]

    @property
    def aurora_share(self) -> float:
        """The fraction of the trainable weights whose updates are orthogonalised."""
        sizes = [(route.is_aurora, math.prod(route.shape)) for route in self.routing]
        return sum(size for taken, size in sizes if taken) / max(1, sum(size for _, size in sizes))

    @property
    def state_bytes(self) -> int:
        """The memory of the state, which the first step allocates."""
        return state_bytes(self)

    def summary(self) -> str:
        """The routing in one line, with the state's memory once there is any."""
        sides = []
        for name, is_aurora in zip(self.side_names, (True, False), strict=True):
            reasons = Counter(r.reason for r in self.routing if r.is_aurora == is_aurora)
            share = self.aurora_share if is_aurora else 1 - self.aurora_share
            if counts := ", ".join(f"{reason}: {count}" for reason, count in reasons.items()):
                sides.append(f"{name} takes {share:.1%} of the weights ({counts})")
        memory = [f"state {self.state_bytes / 1e6:.3g} MB"] if self.state_bytes else []
        return "; ".join(sides + memory)

    def _log_routing(self, named: bool) -> None:
        routing = self.routing
        logger.info("%s", self.summary())
        if not named:
            logger.info("Bare tensors do not show embeddings or heads. Pass the model instead.")
        for route in routing:
            logger.debug("%s", route)
        for pattern in self.router.unmatched([route.name for route in routing] if named else []):
            hint = "" if named else " Pass the model, so that the parameters have names."
            warnings.warn(f'the pattern "{pattern}" matches no parameter.{hint}', stacklevel=4)
        chosen = any(route.reason == "set by its group" for route in routing)
        if self.aurora_share < _SMALLEST_USEFUL_SHARE and not chosen:
            warnings.warn(
                f"{self.side_names[0]} gets almost nothing: {self.summary()}", stacklevel=4
            )


def state_bytes(optimizer: torch.optim.Optimizer) -> int:
    """The memory that any optimizer's state takes at the moment."""
    values = (value for state in optimizer.state.values() for value in state.values())
    return sum(value.nbytes for value in values if isinstance(value, Tensor))


def _layout(groups: list[Group]) -> list[tuple[Any, ...]]:
    return [(g.get("is_aurora"), len(g["params"]), g.get("transposed")) for g in groups]
