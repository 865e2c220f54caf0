"""Cheaper forms of a language model's layers. They compute the same, on the same weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from voxrecipe.ops.training import cpu_linear


def speed_up_layers(model: Any, device: torch.device) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # Eight operators, where torch has one.
            model.set_submodule(name, nn.GELU(approximate="tanh"))
    if device.type != "cpu":
        return
    table = model.get_input_embeddings()
    if type(table) is nn.Embedding and table.weight is model.get_output_embeddings().weight:
        table.forward = partial(_look_up_sparsely, table)  # type: ignore[method-assign]
    if cpu_linear.prefers_onednn():
        for layer in model.modules():
            if type(layer) in (nn.Linear, Conv1D):
                layer.forward = partial(_multiply, layer)


def _look_up_sparsely(table: nn.Embedding, ids: Tensor) -> Tensor:
    """Its few rows are added into the output layer's gradient, so the table's own stays dense."""
    is_sparse = not torch.compiler.is_compiling()
    return functional.embedding(ids, table.weight, table.padding_idx, sparse=is_sparse)


def _multiply(layer: Any, states: Tensor) -> Tensor:
    weight = layer.weight.T if type(layer) is Conv1D else layer.weight
    return cpu_linear.linear(states, weight, layer.bias)
