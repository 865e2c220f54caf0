"""What the graph alone shows: its interface, its weights, and where its stages end."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from voxrecipe.ops.families.vits.checking.findings import Findings

_INPUTS = {
    "input": (TensorProto.INT64, 2),
    "input_lengths": (TensorProto.INT64, 1),
    "scales": (TensorProto.FLOAT, 1),
    "sid": (TensorProto.INT64, 1),
    "langid": (TensorProto.INT64, 1),
}
"""Each one's type and number of axes. Piper feeds them by name, and sherpa-onnx by position."""
_REQUIRED = 3


def input_names(graph: onnx.GraphProto) -> list[str]:
    stored = {tensor.name for tensor in graph.initializer}
    return [each.name for each in graph.input if each.name not in stored]


def check_interface(graph: onnx.GraphProto, findings: Findings) -> None:
    names, expected = input_names(graph), list(_INPUTS)
    for name in expected[:_REQUIRED]:
        if name not in names:
            findings.fail("interface.input", name, "missing. Both runtimes send it")
    for each in (each for each in graph.input if each.name in names):
        kind = each.type.tensor_type
        if each.name not in _INPUTS:
            findings.fail("interface.input", each.name, "neither runtime sends this input")
        elif (kind.elem_type, len(kind.shape.dim)) != _INPUTS[each.name]:
            found, wanted = (
                _describe(kind.elem_type, len(kind.shape.dim)),
                _describe(*_INPUTS[each.name]),
            )
            findings.fail("interface.input", each.name, f"is {found}, expected {wanted}")
        elif each.name == "input" and kind.shape.dim[1].dim_value:
            findings.fail(
                "length.frozen", "input", f"takes exactly {kind.shape.dim[1].dim_value} ids"
            )
    if not findings.has_failed("interface.input") and names != expected[: len(names)]:
        message = f"sherpa-onnx feeds {', '.join(expected[: len(names)])} by position"
        findings.fail("interface.order", "", f"the inputs are {', '.join(names)}, but {message}")
    if not graph.output or graph.output[0].type.tensor_type.elem_type != TensorProto.FLOAT:
        findings.fail("interface.output", "", "the first output must be the samples, as float32")
    findings.passed("interface.input", f"takes {', '.join(names)}")


def _describe(kind: int, axes: int) -> str:
    return f"{TensorProto.DataType.Name(kind).lower()} with {axes} axes"


def check_weights(graph: onnx.GraphProto, findings: Findings) -> None:
    for tensor in graph.initializer:
        is_float = tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
        if is_float and not np.isfinite(numpy_helper.to_array(tensor)).all():
            findings.fail("tensor.finite", tensor.name, "holds inf or NaN")
    findings.passed("tensor.finite", "every weight is finite")


def coarsest_type(graph: onnx.GraphProto) -> str:
    kinds = {tensor.data_type for tensor in graph.initializer if len(tensor.dims) > 1}
    if kinds & {TensorProto.INT8, TensorProto.UINT8}:
        return "int8"
    return "f16" if TensorProto.FLOAT16 in kinds else "f32"


def find_stages(graph: onnx.GraphProto) -> dict[str, str]:
    """The tensor that ends each stage. Exporters name them differently, so they are found by role.

    Empty if the graph is not laid out as VITS's exporters do it.
    """
    makers = {output: node for node in graph.node for output in node.output}
    try:
        split, ceil, upsampler = (
            next(node for node in graph.node if node.op_type == kind)
            for kind in ("Split", "Ceil", "ConvTranspose")
        )
        first_layer = upsampler
        while first_layer.op_type != "Conv":
            first_layer = makers[first_layer.input[0]]
    except (RuntimeError, KeyError, IndexError):
        return {}
    return {
        "text_encoder": split.input[0],
        "durations": ceil.input[0],
        "flow": first_layer.input[0],
    }


def with_outputs(model: onnx.ModelProto, names: list[str]) -> bytes:
    """The model with these tensors as its second and later outputs."""
    del model.graph.output[1:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    serialised: bytes = model.SerializeToString()
    return serialised
