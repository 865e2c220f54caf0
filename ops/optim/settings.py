"""What a recipe can say under `optimizer`. Light enough for an op's declaration."""

from typing import Annotated, ClassVar, Literal

import msgspec

from voxrecipe.runner.api import Fraction, NonNegativeFloat, Params, PositiveFloat, param

_Decay = Annotated[float, msgspec.Meta(ge=0, lt=1)]
_WeightDecay = Annotated[NonNegativeFloat, param("Decoupled weight decay.")]
_Momentum = Annotated[_Decay, param("Decay of the matrices' momentum.")]
_Nesterov = Annotated[bool, param("Whether the momentum looks one step ahead.")]
_Betas = Annotated[tuple[_Decay, _Decay], param("Decay of AdamW's first and second moments.")]


class _Settings(Params, frozen=True, kw_only=True, tag_field="name"):
    default_lr: ClassVar[float]
    """The learning rate of a step that gives none."""


class AuroraAdafactorSettings(_Settings, frozen=True, kw_only=True, tag="aurora-adafactor"):
    """Aurora for matrices and convolution kernels, Adafactor for the rest."""

    default_lr: ClassVar[float] = 0.01

    aurora_weight_decay: _WeightDecay = 0.01
    adafactor_weight_decay: _WeightDecay = 0.001
    adafactor_lr_scale: Annotated[
        PositiveFloat, param("Adafactor runs at `lr` divided by this.")
    ] = 10.0
    tail_fraction: Annotated[
        Fraction, param("The share of the tensors, at the model's end, that Adafactor takes.")
    ] = 0.0
    aurora_mu: _Momentum = 0.9
    nesterov: _Nesterov = False
    pp_iterations: Annotated[
        int, msgspec.Meta(ge=1, le=16), param("Passes that balance the rows of a tall matrix.")
    ] = 2
    pp_beta: Annotated[Fraction, param("How strongly each pass balances them.")] = 0.5
    aurora_patterns: Annotated[
        tuple[str, ...], param("Names of matrices that Aurora must take, with `*` as a wildcard.")
    ] = ()
    adafactor_patterns: Annotated[
        tuple[str, ...],
        param("Names of tensors that Adafactor must take. They override `aurora_patterns`."),
    ] = ()


class AdamWSettings(_Settings, frozen=True, kw_only=True, tag="adamw"):
    """PyTorch's AdamW."""

    default_lr: ClassVar[float] = 0.001

    weight_decay: _WeightDecay = 0.01
    betas: _Betas = (0.9, 0.999)
    eps: Annotated[PositiveFloat, param("Added to the root of the second moment.")] = 1e-8


class AdafactorSettings(_Settings, frozen=True, kw_only=True, tag="adafactor"):
    """Adafactor without momentum or relative steps, which keeps the least state."""

    default_lr: ClassVar[float] = 0.0003

    weight_decay: _WeightDecay = 0.001
    clip_threshold: Annotated[
        PositiveFloat, param("The largest root mean square of an update, in units of `lr`.")
    ] = 1.0


class MuonSettings(_Settings, frozen=True, kw_only=True, tag="muon"):
    """Muon for matrices and convolution kernels, AdamW for the rest."""

    default_lr: ClassVar[float] = 0.01

    weight_decay: _WeightDecay = 0.01
    momentum: _Momentum = 0.95
    nesterov: _Nesterov = True
    adamw_lr_scale: Annotated[PositiveFloat, param("AdamW runs at `lr` divided by this.")] = 10.0
    betas: _Betas = (0.9, 0.999)


OptimizerName = Literal["aurora-adafactor", "adamw", "adafactor", "muon"]
OptimizerSettings = AuroraAdafactorSettings | AdamWSettings | AdafactorSettings | MuonSettings
OptimizerChoice = OptimizerName | OptimizerSettings
"""A recipe gives a bare name, or settings that carry a `name`."""


def settings_of(choice: OptimizerChoice) -> OptimizerSettings:
    if not isinstance(choice, str):
        return choice
    settings: OptimizerSettings = msgspec.convert({"name": choice}, OptimizerSettings)
    return settings
