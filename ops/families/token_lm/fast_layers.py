"""Cheaper forms of a language model's layers. They compute the same, on the same weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from voxrecipe.ops.models.torch_settings import cpu_capabilities


def speed_up_layers(model: Any, device: torch.device) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # Eight operators, where torch has one.
            model.set_submodule(name, nn.GELU(approximate="tanh"))
    if device.type != "cpu":
        return
    table = model.get_input_embeddings()
    if type(table) is nn.Embedding and table.weight is model.get_output_embeddings().weight:
        table.__class__ = _TiedEmbedding
    if _prefers_onednn():
        for layer in model.modules():
            layer.__class__ = _WITH_ONEDNN.get(type(layer), type(layer))


class _TiedEmbedding(nn.Embedding):
    """Its few rows are added into the output layer's gradient, so the table's own stays dense."""

    def forward(self, ids: Tensor) -> Tensor:
        is_sparse = not torch.compiler.is_compiling()
        return functional.embedding(ids, self.weight, self.padding_idx, sparse=is_sparse)


class _OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight, self.bias)


class _OneDnnConv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight.T, self.bias)


_WITH_ONEDNN = {nn.Linear: _OneDnnLinear, Conv1D: _OneDnnConv1D}


def _prefers_onednn() -> bool:
    """torch's own choice, Intel's MKL, is faster, except that it leaves AMD's AVX-512 idle."""
    is_amd = "AMD" in cpu_capabilities().get("cpu_name", "")
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_amd and has_avx512 and torch.backends.mkldnn.is_available()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN takes only a plain float32 step. Generating has too few rows to repay its copies."""
    is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    if is_plain and torch.is_grad_enabled() and x.numel():
        return functional.linear(x.to_mkldnn(), weight.contiguous(), bias).to_dense()
    return functional.linear(x, weight, bias)
