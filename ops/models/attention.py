"""Attention whose memory on a GPU grows with a sequence's length, and not with its square.

Where there is no mask, transformers gives torch fewer key heads than query heads. Flash attention
takes those, but runs neither on a T4 nor in float32. The memory-efficient kernel does, but in
torch 2.10 it wants equal heads, and torch silently falls back to the whole matrix of scores.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

_NAME = "sdpa_with_repeated_heads"
_SDPA = AttentionInterface()["sdpa"]


class _UngroupedLayer(NamedTuple):
    """Stands in for an attention layer, whose heads transformers would repeat once more."""

    is_causal: bool


def keep_attention_fused(model: nn.Module, device: torch.device) -> None:
    """On a GPU, each transformers model in `model` repeats its grouped heads for the kernel."""
    if device.type == "cpu":
        return
    AttentionInterface.register(_NAME, _with_repeated_heads)
    AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and _has_grouped_sdpa(module.config):
            module.set_attn_implementation({"": _NAME})  # Not the vision or audio models in it.


def _has_grouped_sdpa(config: Any) -> bool:
    key_heads = getattr(config, "num_key_value_heads", None)
    is_grouped = key_heads and key_heads != config.num_attention_heads
    return bool(is_grouped) and config._attn_implementation == "sdpa"


def _with_repeated_heads(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *arguments: Any, **options: Any
) -> Any:
    groups = query.shape[1] // key.shape[1]
    key, value = (each.repeat_interleave(groups, dim=1) for each in (key, value))
    ungrouped = _UngroupedLayer(getattr(module, "is_causal", True))
    return _SDPA(ungrouped, query, key, value, *arguments, **options)
