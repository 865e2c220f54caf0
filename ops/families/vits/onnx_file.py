"""Opening an ONNX file that nobody has vouched for."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from voxrecipe.runner.api import UserError

_MOST_BYTES = 2**31
"""Protobuf's own limit. The largest published voices have 120 MB."""


def load_onnx(path: Path) -> onnx.ModelProto:
    if not path.is_file() or path.stat().st_size >= _MOST_BYTES:
        raise UserError(f"{path}: must be a regular file, of less than 2 GiB.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, OSError) as error:
        raise UserError(
            f"{path}: not a readable ONNX file ({error}). "
            "If it was cut short, or is a Git LFS pointer, fetch it again."
        ) from error
    if not model.graph.node:
        raise UserError(f"{path}: holds no graph. If it was cut short, fetch it again.")
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise UserError(f"{path}: keeps its weights in other files. Save it as a single file.")
    return model
