"""The losses that come from the discriminator."""

import torch
from torch import Tensor
from torch.nn import functional
from TTS.tts.models.vits import Vits


def discriminator_loss(vits: Vits, generated: Tensor, real: Tensor) -> Tensor:
    if vits.args.use_spectral_norm_disriminator:  # Each call moves its estimate of the norm.
        generated_scores, _, real_scores, _ = vits.disc(generated.detach(), real)
    else:
        scores, *_ = vits.disc(torch.cat([generated.detach().float(), real]))
        generated_scores, real_scores = zip(*(each.chunk(2) for each in scores), strict=True)
    errors = [*generated_scores, *(1 - each.float() for each in real_scores)]
    return torch.stack([each.float().square().mean() for each in errors]).sum()


def generator_losses(vits: Vits, generated: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """How far the scores are from real, and how far the features are."""
    vits.disc.requires_grad_(False)  # Gradients must pass through it without landing on it.
    try:
        scores, generated_features, _, real_features = vits.disc(generated, real)
    finally:
        vits.disc.requires_grad_(True)
    distances = [
        functional.l1_loss(ours.float(), theirs.float())
        for layers in zip(generated_features, real_features, strict=True)
        for ours, theirs in zip(*layers, strict=True)
    ]
    errors = [(1 - each.float()).square().mean() for each in scores]
    return torch.stack(errors).sum(), 2 * torch.stack(distances).sum()
