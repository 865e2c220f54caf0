"""`functional.linear`, by the library that this CPU runs fastest."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def prefers_onednn() -> bool:
    """torch multiplies matrices with Intel's MKL, which is slower on AMD's CPUs."""
    cpu: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Older releases of torch lack it.
    return "AMD" in cpu.get("cpu_name", "") and torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN takes only a plain float32 step. Generating has too few rows to repay its copies."""
    is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    if is_plain and torch.is_grad_enabled() and x.numel() and prefers_onednn():
        return functional.linear(x.to_mkldnn(), weight.contiguous(), bias).to_dense()
    return functional.linear(x, weight, bias)
