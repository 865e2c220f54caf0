"""Low-rank adaptation through PEFT, and snapshots that hold only what trains.

A task calls `add_lora` in its constructor, `save_trained` and `restore_trained` for its snapshots,
and publishes `merged_weights`. All weights stay float32, so no update rounds away under autocast.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from voxrecipe.ops.training.params import LoraParams

TRAINED_FILE = "trained.safetensors"


class TrainedRows(nn.Module):
    """Stands in for some rows of a frozen table.

    PEFT's trainable tokens are a bare matrix, which Aurora and Muon would orthogonalise.
    """

    ids: Tensor

    def __init__(self, table: Tensor, ids: Tensor) -> None:
        super().__init__()
        self.register_buffer("ids", ids.sort().values.to(table.device), persistent=False)
        self.rows = nn.Embedding.from_pretrained(table.detach()[self.ids], freeze=False)

    def forward(self, table: Tensor) -> Tensor:
        return table.index_put((self.ids,), self.rows.weight)


def add_lora(
    model: nn.Module,
    lora: LoraParams,
    *,
    within: Iterable[nn.Module],
    whole: Iterable[nn.Module] = (),
    rows: Mapping[nn.Module, Tensor] | None = None,
) -> None:
    """Freeze `model`, and give an adapter to each linear layer `within` those modules.

    The modules `whole` train as they are. Of each embedding or output layer in `rows`, the rows
    with those ids train. Every transformers model in `model` gets gradient checkpointing, so call
    it with `use_cache=False` while it trains.
    """
    from peft import LoraConfig, inject_adapter_in_model

    inside = {layer for module in within for layer in module.modules()}
    targets = {
        name: layer
        for name, layer in model.named_modules()
        if layer in inside and isinstance(layer, nn.Linear | Conv1D)
    }
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=list(targets),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in targets.values()),
    )
    inject_adapter_in_model(config, model)
    for module in whole:
        module.requires_grad_()
    shared: dict[Tensor, Tensor] = {}  # Tied layers stay tied.
    for layer, ids in (rows or {}).items():
        table = layer.get_parameter("weight")
        trained = TrainedRows(table, ids)
        trained.rows.weight = shared.setdefault(table, trained.rows.weight)
        parametrize.register_parametrization(layer, "weight", trained)
    _checkpoint_gradients(model)


def _checkpoint_gradients(module: Any) -> None:
    if not isinstance(module, PreTrainedModel):
        for child in module.children():
            _checkpoint_gradients(child)
    elif module.supports_gradient_checkpointing:
        # transformers 5 renamed it. The reentrant kind fails under DistributedDataParallel.
        renamed = getattr(module, "activation_checkpointing_enable", None)
        (renamed or module.gradient_checkpointing_enable)({"use_reentrant": False})


def trained_rows(layer: Any) -> TrainedRows | None:
    rows = (
        layer.parametrizations.weight[0] if parametrize.is_parametrized(layer, "weight") else None
    )
    return rows if isinstance(rows, TrainedRows) else None


def save_trained(model: nn.Module, folder: Path) -> None:
    weights = {name: each.detach().contiguous() for name, each in _trained(model).items()}
    save_file(weights, folder / TRAINED_FILE)


@torch.no_grad()
def restore_trained(model: nn.Module, folder: Path) -> None:
    saved = load_file(folder / TRAINED_FILE)
    for name, weight in _trained(model).items():
        weight.copy_(saved[name])


def _trained(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


@torch.no_grad()
def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state of a model without adapters that computes the same. What is merged is on the CPU.

    PEFT merges in place, and undoing that rounds, so the next checkpoint would not be exact.
    """
    from peft.tuners.lora import Linear

    tables: dict[Tensor, Tensor] = {}  # Tied layers must get one tensor.
    state = model.state_dict()
    modules: Iterable[tuple[str, Any]] = model.named_modules()
    for name, layer in modules:
        if isinstance(layer, Linear):
            weight = (layer.weight + layer.get_delta_weight("default")).cpu()
        elif (rows := trained_rows(layer)) is not None:
            weight = tables.setdefault(rows.rows.weight, layer.weight.cpu())
        else:
            continue
        state = {key: each for key, each in state.items() if not key.startswith(f"{name}.")}
        state[f"{name}.weight"] = weight
        if (bias := getattr(layer, "bias", None)) is not None:
            state[f"{name}.bias"] = bias.detach()
    return state
