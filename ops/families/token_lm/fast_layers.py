"""Cheaper forms of a language model's layers. They compute the same, on the same weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation


def speed_up_layers(model: Any, device: torch.device) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # Eight operators, where torch has one.
            model.set_submodule(name, nn.GELU(approximate="tanh"))
    table = model.get_input_embeddings()
    is_tied = table.weight is model.get_output_embeddings().weight
    if device.type == "cpu" and is_tied and type(table) is nn.Embedding:
        table.forward = partial(_look_up_sparsely, table)  # type: ignore[method-assign]


def _look_up_sparsely(table: nn.Embedding, ids: Tensor) -> Tensor:
    """Its few rows are added into the output layer's gradient, so the table's own stays dense."""
    is_sparse = not torch.compiler.is_compiling()
    return functional.embedding(ids, table.weight, table.padding_idx, sparse=is_sparse)
