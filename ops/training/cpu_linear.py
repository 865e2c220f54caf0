"""`functional.linear`, by the library that this CPU runs fastest."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def prefers_onednn() -> bool:
    """torch's own choice, Intel's MKL, is faster, except that it leaves AMD's AVX-512 idle."""
    cpu: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Older releases of torch lack it.
    is_amd = "AMD" in cpu.get("cpu_name", "")
    return is_amd and has_avx512() and torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN takes only a plain float32 step. Generating has too few rows to repay its copies."""
    is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    if is_plain and torch.is_grad_enabled() and x.numel() and prefers_onednn():
        return functional.linear(x.to_mkldnn(), weight.contiguous(), bias).to_dense()
    return functional.linear(x, weight, bias)
