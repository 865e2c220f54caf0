"""From a recipe's settings to an optimizer."""

import msgspec
import torch
from torch import nn

from voxrecipe.ops.optim.aurora_adafactor import AuroraAdafactor
from voxrecipe.ops.optim.muon import MuonAdamW
from voxrecipe.ops.optim.settings import (
    AdafactorSettings,
    AdamWSettings,
    AuroraAdafactorSettings,
    MuonSettings,
    OptimizerChoice,
    settings_of,
)


def build_optimizer(
    model: nn.Module, settings: OptimizerChoice, lr: float | None = None
) -> torch.optim.Optimizer:
    """One optimizer for all of `model`, at the optimizer's default rate unless `lr` is given."""
    settings = settings_of(settings)
    lr = settings.default_lr if lr is None else lr
    options = msgspec.structs.asdict(settings)
    match settings:
        case AuroraAdafactorSettings():
            return AuroraAdafactor(model, lr, **options)
        case AdamWSettings():
            return torch.optim.AdamW(model.parameters(), lr, **options, fused=True)
        case MuonSettings():
            return MuonAdamW(model, lr, **options)
        case AdafactorSettings():
            # Other Adafactors factor a kernel's last two axes, which saves nothing at width 1.
            return AuroraAdafactor(
                [{"params": model, "is_aurora": False}],
                lr,
                adafactor_weight_decay=settings.weight_decay,
                adafactor_lr_scale=1.0,
                adafactor_kwargs={"clip_threshold": settings.clip_threshold},
            )
