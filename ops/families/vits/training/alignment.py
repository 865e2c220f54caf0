"""Monotonic alignment search: the likeliest way to share a clip's frames among its tokens."""

import logging
import math
from functools import cache

import torch
from monotonic_alignment_search import maximum_path
from torch import Tensor

logger = logging.getLogger(__name__)


@torch.no_grad()
def likelihoods(latents: Tensor, mean: Tensor, log_deviation: Tensor) -> Tensor:
    """Of each frame's latent under each token's Gaussian, as logs: `[clips, frames, tokens]`."""
    precision = torch.exp(-2 * log_deviation)
    constant = -(math.log(2 * math.pi) / 2 + log_deviation + mean.square() * precision / 2)
    of_frames = torch.cat([latents.square() / -2, latents], dim=1)
    of_tokens = torch.cat([precision, mean * precision], dim=1)
    return torch.baddbmm(constant.sum(dim=1, keepdim=True), of_frames.mT, of_tokens)


def align(scores: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    """Like `scores`, with a 1 at each frame's token. `frames` and `tokens` are the lengths."""
    if scores.is_cuda and _kernel_runs(scores.device):
        from voxrecipe.ops.families.vits.training.alignment_kernel import search

        return search(scores, frames, tokens)
    return search_on_host(scores, frames, tokens)


def search_on_host(scores: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    has_frame = torch.arange(scores.shape[1], device=scores.device) < frames[:, None]
    has_token = torch.arange(scores.shape[2], device=scores.device) < tokens[:, None]
    mask = has_token[:, :, None] & has_frame[:, None]
    return maximum_path(scores.mT.contiguous(), mask.to(scores.dtype)).mT


@cache
def _kernel_runs(device: torch.device) -> bool:
    """Triton may be absent, lack the C compiler that it needs, or not know this GPU."""
    try:
        from voxrecipe.ops.families.vits.training.alignment_kernel import search

        scores = torch.arange(2 * 70 * 40, device=device).view(2, 70, 40).sin()
        lengths = torch.tensor([[70, 50], [40, 9]], device=device)
        if torch.equal(search(scores, *lengths), search_on_host(scores, *lengths)):
            return True
        cause = "its kernel gives other paths"
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    logger.warning("The alignment search runs on the CPU, which slows each step: %s", cause)
    return False
