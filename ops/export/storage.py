"""Which type each tensor is stored in, and its bytes in that type."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize, quantize
from numpy.typing import NDArray

from voxrecipe.ops.export import DType
from voxrecipe.ops.models.reference import Floats

_SMALLEST_NARROWED = 1024
_Q8_BLOCK, _ = GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0]


@dataclass(frozen=True)
class Stored:
    type: GGMLQuantizationType
    data: NDArray[Any]
    rounded: Floats
    """The values that `data` stands for, in the original shape."""


def store(values: Floats, dtype: DType) -> Stored:
    kind = _type_for(values, dtype)
    # q8_0's blocks run along the last axis, and a kernel's is only 1 to 5 long.
    rows = values.reshape(len(values), -1) if kind == GGMLQuantizationType.Q8_0 else values
    with np.errstate(over="ignore", invalid="ignore"):
        data = quantize(rows, kind)
        return Stored(kind, data, dequantize(data, kind).reshape(values.shape))


def _type_for(values: Floats, dtype: DType) -> GGMLQuantizationType:
    # ggml aborts when it adds a narrow bias to float32 activations, however long the bias is.
    if values.ndim == 1 or values.size < _SMALLEST_NARROWED:
        return GGMLQuantizationType.F32
    if dtype == "q8_0" and values[0].size % _Q8_BLOCK:
        return GGMLQuantizationType.F16
    return GGMLQuantizationType[dtype.upper()]
