"""Aurora for a model's matrices, Adafactor for the rest."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from voxrecipe.ops.optim import guards
from voxrecipe.ops.optim.hybrid import Group, HybridOptimizer, Parameters
from voxrecipe.ops.optim.routing import Router
from voxrecipe.ops.optim.slot import Slot

_ADAFACTOR_DEFAULTS: dict[str, Any] = {
    "eps": (1e-30, 1e-3),
    "clip_threshold": 1.0,
    "decay_rate": -0.8,
    "beta1": None,
    "relative_step": False,
    "scale_parameter": False,
    "warmup_init": False,
}


class AuroraAdafactor(HybridOptimizer):
    """Muon with balanced row norms for hidden matrices and kernels, and Adafactor for the rest.

    The first rule that fits a tensor routes it:

    1. What is no matrix, having one axis, one output or one input, goes to Adafactor.
    2. A group that sets `is_aurora` decides for its tensors.
    3. `adafactor_patterns` decide, and then `aurora_patterns`.
    4. Embeddings, output heads, gains, biases and the tail go to Adafactor, and the rest to Aurora.

    Aurora takes a kernel as a matrix of m outputs and n = inputs * width. It averages the gradient,
    scales its rows to length 1 unless m = n, and takes the polar factor. If m > n, further passes
    make the rows equally long. The step is that factor times `lr * sqrt(max(1, m / n))`. Unlike the
    published Aurora, it does not transpose a wide matrix first.

    Each of the caller's groups becomes an Aurora group and then an Adafactor group, unless one
    would be empty. Give a scheduler one value for all, or one for each of `param_groups`. The
    routing is logged to `voxrecipe.ops.optim` at INFO.

    Args:
        params: A model, named parameters, tensors, or groups of any of these. Prefer the model:
            bare tensors do not show which of them is an embedding.
        lr: Aurora's learning rate. Every group shows it undivided, so that schedulers work.
        aurora_weight_decay: Decoupled decay on Aurora's side.
        adafactor_weight_decay: Likewise for Adafactor. A group's `weight_decay` replaces both.
        adafactor_lr_scale: Adafactor runs at `lr` divided by this.
        tail_fraction: The share of the trainable tensors, at the end, that Adafactor takes.
            By default none, or 0.3 of bare tensors, since the output head is likely among those.
        aurora_mu: Decay of Aurora's momentum.
        nesterov: Whether the momentum looks one step ahead.
        pp_iterations: Passes that balance the rows of a tall matrix.
        pp_beta: How strongly each pass balances them.
        eps: The smallest row norm that is divided by.
        adafactor_kwargs: Options of transformers' Adafactor. Those left out keep our defaults.
        aurora_patterns: Shell patterns for the names of matrices that Aurora must take.
        adafactor_patterns: Likewise for Adafactor. These win where both match.
        model: Gives names and roles to the bare tensors in `params`.
        working_dtype: The type to orthogonalise in. By default, the faster one on each device.
    """

    side_names = ("Aurora", "Adafactor")
    _router_type: ClassVar[type[Router]] = Router
    _flattens_kernels: ClassVar[bool] = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.01,
        aurora_weight_decay: float = 0.01,
        adafactor_weight_decay: float = 0.001,
        adafactor_lr_scale: float = 10.0,
        tail_fraction: float | None = None,
        aurora_mu: float = 0.9,
        nesterov: bool = False,
        pp_iterations: int = 2,
        pp_beta: float = 0.5,
        eps: float = 1e-7,
        adafactor_kwargs: Mapping[str, Any] | None = None,
        *,
        aurora_patterns: Iterable[str] = (),
        adafactor_patterns: Iterable[str] = (),
        model: nn.Module | None = None,
        working_dtype: torch.dtype | None = None,
    ) -> None:
        guards.check_options(locals())
        defaults = {
            "lr": lr,
            "aurora_weight_decay": aurora_weight_decay,
            "adafactor_weight_decay": adafactor_weight_decay,
            "adafactor_lr_scale": adafactor_lr_scale,
            "mu": aurora_mu,
            "momentum": None,
            "nesterov": nesterov,
            "pp_iterations": pp_iterations,
            "pp_beta": pp_beta,
            "eps": eps,
            "adafactor_kwargs": _merged(_ADAFACTOR_DEFAULTS, adafactor_kwargs),
        }
        super().__init__(
            params,
            defaults,
            self._router_type(_patterns(aurora_patterns), _patterns(adafactor_patterns)),
            tail_fraction=tail_fraction,
            model=model,
            working_dtype=working_dtype,
        )

    def _options(self, group: Group, is_aurora: bool) -> Group:
        if "tail_fraction" in group:
            raise ValueError('tail_fraction is for the whole model; a group can set "is_aurora"')
        options = self.defaults | group
        decay = "aurora_weight_decay" if is_aurora else "adafactor_weight_decay"
        options["weight_decay"] = group.get(decay, group.get("weight_decay", options[decay]))
        options["mu"] = options.pop("aurora_mu", options["mu"])
        options["adafactor_kwargs"] = _merged(
            self.defaults["adafactor_kwargs"], group.get("adafactor_kwargs")
        )
        return options

    def _step_rest(self, slots: list[Slot], group: Group) -> None:
        _adafactor_step(slots, group, flatten=self._flattens_kernels)


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any] | None) -> dict[str, Any]:
    options = {**defaults, **(given or {})}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise ValueError(f"adafactor_kwargs takes {', '.join(defaults)}; not {', '.join(unknown)}")
    guards.check_options(options, guards.ADAFACTOR_RULES)
    if options["warmup_init"] and not options["relative_step"]:
        raise ValueError("adafactor_kwargs: warmup_init needs relative_step")
    return options


def _patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def _adafactor_step(slots: list[Slot], group: Group, *, flatten: bool) -> None:
    """Adafactor (Shazeer and Stern, 2018), with the options and state of transformers' class.

    `flatten` factors a kernel as one matrix. Otherwise it is factored over its last two axes.
    """
    options = group["adafactor_kwargs"]
    for slot in slots:
        gradient = slot.precise_gradient
        if flatten and gradient.ndim > 1:
            gradient = slot.as_matrix(gradient).squeeze()
        update = _precondition(gradient, slot, options)
        limit = options["clip_threshold"] * math.sqrt(update.numel())
        update.div_(torch.linalg.vector_norm(update).div_(limit).clamp_(min=1))

        lr = size = _learning_rate(slot, group)
        if options["beta1"] is not None:
            average = slot.moment("exp_avg", update)
            update, size = average.lerp_(update.mul_(lr), 1 - options["beta1"]), 1.0
        update = slot.as_weight(update) if flatten else update
        slot.descend(update, size, lr * group["weight_decay"])


def _precondition(gradient: Tensor, slot: Slot, options: dict[str, Any]) -> Tensor:
    """The gradient over the root of its running mean square."""
    new_share = slot.state["step"] ** options["decay_rate"]

    def running(key: str, squares: Tensor) -> Tensor:
        return slot.moment(key, squares).lerp_(squares.add_(options["eps"][0]), new_share)

    squares = gradient.square()
    if gradient.ndim < 2:
        return running("exp_avg_sq", squares).rsqrt().mul_(gradient)
    rows = running("exp_avg_sq_row", squares.mean(dim=-1))
    columns = running("exp_avg_sq_col", squares.mean(dim=-2))
    # Two roots, since the ratio underflows where a row has had no gradient at all.
    row_factor = rows.rsqrt().mul_(rows.mean(dim=-1, keepdim=True).sqrt_())
    update = torch.mul(gradient, row_factor.unsqueeze(-1), out=squares)
    return update.mul_(columns.rsqrt().unsqueeze(-2))


def _learning_rate(slot: Slot, group: Group) -> float:
    options, step = group["adafactor_kwargs"], slot.state["step"]
    lr = float(group["lr"] / group["adafactor_lr_scale"])
    if options["relative_step"]:
        lr = min(1e-6 * step if options["warmup_init"] else 1e-2, 1 / math.sqrt(step))
    if options["scale_parameter"]:
        lr *= max(options["eps"][1], float(slot.weight.float().square().mean().sqrt()))
    return lr
