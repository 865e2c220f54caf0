"""Opening and running an ONNX file that nobody has vouched for."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxrecipe.runner.api import UserError

if TYPE_CHECKING:
    import onnx

_MOST_BYTES = 2**31
"""Protobuf's own limit. The largest published voices have 120 MB."""


class OnnxError(UserError):
    """The file cannot be read or run. `verify` makes a finding of it, and others add the path."""

    def __init__(self, reason: str, check: str = "run.error", subject: str = "") -> None:
        super().__init__(reason)
        self.check, self.subject = check, subject


def load_onnx(path: Path) -> "onnx.ModelProto":
    import onnx
    from google.protobuf.message import DecodeError

    if not path.is_file() or path.stat().st_size >= _MOST_BYTES:
        raise OnnxError("not a regular file of less than 2 GiB", "file.read")
    advice = "If it was cut short, or is a Git LFS pointer, fetch it again"
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, OSError) as error:
        raise OnnxError(f"not a readable ONNX file ({error}). {advice}", "file.format") from error
    if not model.graph.node:
        raise OnnxError(f"holds no graph. {advice}", "file.format")
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise OnnxError("keeps its weights in other files. Save it as a single file", "file.format")
    return model


class OnnxSession:
    """On the CPU. With `threads` at 0, ONNX Runtime chooses."""

    def __init__(self, model: str | bytes, threads: int = 0) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors come back as exceptions.
        options.intra_op_num_threads = threads
        try:
            # A fallback would announce itself on standard output, in the midst of any JSON.
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise OnnxError(f"ONNX Runtime cannot load it: {_first_line(error)}") from error
        self.inputs = [each.name for each in self._session.get_inputs()]
        self.outputs = [each.name for each in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Any], described: str) -> list[Any]:
        """Every output, from those of `inputs` that the graph takes."""
        try:
            return list(self._session.run(None, {name: inputs[name] for name in self.inputs}))
        except Exception as error:
            raise OnnxError(f"ONNX Runtime fails on {described}: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
