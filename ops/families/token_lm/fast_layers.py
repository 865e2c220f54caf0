"""Cheaper forms of a language model's layers. They compute the same, on the same weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D


def speed_up_layers(model: Any, device: torch.device) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # Eight operators, where torch has one.
            model.set_submodule(name, nn.GELU(approximate="tanh"))
    if device.type != "cpu":
        return
    table = model.get_input_embeddings()
    if type(table) is nn.Embedding and table.weight is model.get_output_embeddings().weight:
        table.forward = partial(_look_up_sparsely, table)  # type: ignore[method-assign]
    if _onednn_multiplies_faster():
        for layer in model.modules():
            if type(layer) in (nn.Linear, Conv1D):
                layer.forward = partial(_multiply_with_onednn, layer)


def _look_up_sparsely(table: nn.Embedding, ids: Tensor) -> Tensor:
    """Its few rows are added into the output layer's gradient, so the table's own stays dense."""
    is_sparse = not torch.compiler.is_compiling()
    return functional.embedding(ids, table.weight, table.padding_idx, sparse=is_sparse)


def _onednn_multiplies_faster() -> bool:
    """torch multiplies matrices with Intel's MKL, which is slower on AMD's CPUs."""
    cpu: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Older releases of torch lack it.
    return "AMD" in cpu.get("cpu_name", "") and torch.backends.mkldnn.is_available()


def _multiply_with_onednn(layer: Any, states: Tensor) -> Any:
    """Only in a plain float32 step. Generating has too few rows to repay the copies."""
    is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    if not (is_plain and torch.is_grad_enabled() and states.numel()):
        return type(layer).forward(layer, states)
    weight = layer.weight.T.contiguous() if type(layer) is Conv1D else layer.weight
    return functional.linear(states.to_mkldnn(), weight, layer.bias).to_dense()
