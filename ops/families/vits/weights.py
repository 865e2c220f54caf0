"""Putting a trained voice's weights into a model, whose symbols and speakers may be others."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

Weights = dict[str, Tensor]

SYMBOL_TABLE, SPEAKER_TABLE, LANGUAGE_TABLE = (
    "text_encoder.emb.weight",
    "emb_g.weight",
    "emb_l.weight",
)
POSTERIOR_ENCODER = ("posterior_encoder.",)
DURATION_POSTERIOR = ("duration_predictor.post_", "duration_predictor.flows.1.")
"""The duration predictor's layers that only training runs."""
_MAGNITUDE, _DIRECTION = "parametrizations.weight.original0", "parametrizations.weight.original1"
_ASCII_NAMES = dict(zip("SZNTDXAEIOUV@", "ʃʒŋθðχɑɛɪɔʊʌə", strict=True))
"""Where a language has no IPA for a phoneme, espeak-ng gives its own name: Uzbek's `ch` is `tS`."""


def with_ascii_names(rows: Mapping[str, int]) -> dict[str, int]:
    return {name: rows[ipa] for name, ipa in _ASCII_NAMES.items() if ipa in rows} | dict(rows)


def with_weight_norm(weights: Weights, wanted: Mapping[str, Tensor]) -> Weights:
    """Rename torch's older weight norm, and split the kernels that had it folded in."""
    converted = {}
    for name, tensor in weights.items():
        layer, _, leaf = name.rpartition(".")
        if f"{layer}.{_DIRECTION}" not in wanted or leaf not in ("weight", "weight_g", "weight_v"):
            converted[name] = tensor
        elif leaf == "weight":
            axes = tuple(range(1, tensor.ndim))
            converted[f"{layer}.{_MAGNITUDE}"] = tensor.float().norm(dim=axes, keepdim=True)
            converted[f"{layer}.{_DIRECTION}"] = tensor
        else:
            converted[f"{layer}.{_MAGNITUDE if leaf == 'weight_g' else _DIRECTION}"] = tensor
    return converted


def carry_rows(
    trained: Tensor, old: Mapping[str, int], fresh: Tensor, new: Sequence[str]
) -> Tensor:
    """An embedding table for the names `new`, with the trained row of each that has one."""
    if trained.shape[1:] != fresh.shape[1:] or max(old.values(), default=0) >= len(trained):
        return trained  # `misfits` then names it.
    pairs = zip(new, fresh.cpu(), strict=True)
    return torch.stack([trained[old[name]].float() if name in old else row for name, row in pairs])


def silent_conditioning(fresh: Mapping[str, Tensor]) -> Weights:
    """The layers that take a speaker's embedding, at zero, so all speakers start as the base."""
    layers = {name: fresh[name] for name in fresh if {"cond", "cond_layer"} & {*name.split(".")}}
    zeroed = {name: torch.zeros_like(layers[name]) for name in layers if _DIRECTION not in name}
    return layers | zeroed | {SPEAKER_TABLE: fresh[SPEAKER_TABLE]}


def misfits(weights: Weights, wanted: Mapping[str, Tensor]) -> Iterator[str]:
    for name, tensor in wanted.items():
        if name not in weights:
            yield f"{name} is missing"
        elif weights[name].shape != tensor.shape:
            yield f"{name} has shape {list(weights[name].shape)}, expected {list(tensor.shape)}"
        elif not weights[name].isfinite().all():
            yield f"{name} holds inf or NaN"
    yield from (f"{name} has no place in the model" for name in weights if name not in wanted)
