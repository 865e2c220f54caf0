"""Running an encoder's ONNX file on ONNX Runtime. Needs no PyTorch."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from voxrecipe.runner.api import UserError

_LAYER = re.compile(r"mel|blocks\.\d+|mfa|asp")
_MOST_BYTES = 1 << 30
_MOST_SAMPLES = 1 << 26
_MOST_SAMPLE_RATE = 384_000
_LOUDEST_SAMPLE = 16


class OnnxFileError(UserError):
    """The file cannot be run. The fields are those of the finding that `verify` makes of it."""

    def __init__(self, path: Path, check: str, subject: str, reason: str) -> None:
        super().__init__(f"{path}: {subject}{': ' * bool(subject)}{reason}.")
        self.check, self.subject, self.reason = check, subject, reason


class OnnxEncoder:
    """Has the interface of `cpp_check.Encoder`, and like it raises ValueError for bad audio."""

    max_samples = _MOST_SAMPLES

    def __init__(self, path: Path, *, threads: int = 1) -> None:
        self._path, self.threads = path, threads
        self.model = self._load()
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        self._session = self._open(self.model)
        self._check_interface()
        self.sample_rate = self._whole_number("sample_rate", _MOST_SAMPLE_RATE)
        self.min_samples = self._whole_number("min_samples", _MOST_SAMPLE_RATE)

    def embed(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        embedding = self._run(self._session, samples)["embedding"]
        if not np.isfinite(embedding).all():
            raise ValueError("the embedding holds inf or NaN")
        return embedding

    def trace(
        self, samples: NDArray[np.float32], *, in_f32: bool = True
    ) -> dict[str, NDArray[np.float32]]:
        """Each layer that the graph names, as `[channels, frames]`. It always runs in f32."""
        layers = self._run(self._tracing_session, samples)
        return {name: values.reshape(len(values), -1) for name, values in layers.items()}

    @cached_property
    def _tracing_session(self) -> Any:
        traced = onnx.ModelProto()
        traced.CopyFrom(self.model)
        names = [name for node in traced.graph.node for name in node.output]
        del traced.graph.output[:]
        for name in [*filter(_LAYER.fullmatch, map(str, names)), "embedding"]:
            traced.graph.output.append(onnx.ValueInfoProto(name=name))
        return self._open(traced)

    def _load(self) -> onnx.ModelProto:
        if not self._path.is_file() or self._path.stat().st_size > _MOST_BYTES:
            raise OnnxFileError(self._path, "file.read", "", "not a regular file of up to 1 GiB")
        try:
            model = onnx.load_model_from_string(self._path.read_bytes())
        except (DecodeError, OSError) as error:
            reason = f"not a readable ONNX file ({error}). If it was cut short, fetch it again"
            raise OnnxFileError(self._path, "file.format", "", reason) from error
        if any(tensor.external_data for tensor in model.graph.initializer):
            reason = "keeps its weights in other files. Save it as a single file"
            raise OnnxFileError(self._path, "file.format", "", reason)
        return model

    def _open(self, model: onnx.ModelProto) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors come back as exceptions.
        options.intra_op_num_threads = self.threads
        try:
            # A fallback would announce itself on standard output, in the midst of any JSON.
            return onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # ONNX Runtime's errors share no base class.
            reason = f"ONNX Runtime cannot load it: {_first_line(error)}"
            raise OnnxFileError(self._path, "run.error", "", reason) from error

    def _check_interface(self) -> None:
        inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        if inputs != ["samples"] or "embedding" not in outputs:
            reason = (
                f"goes from {inputs} to {outputs}; expected from 'samples' to 'embedding', with "
                "the mel inside. Export the checkpoint with format: onnx"
            )
            raise OnnxFileError(self._path, "interface.encoder", "", reason)

    def _whole_number(self, key: str, most: int) -> int:
        if (text := self.metadata.get(key)) is None:
            raise OnnxFileError(self._path, "metadata.missing", key, "absent; readers need it")
        if not re.fullmatch("[1-9][0-9]{0,9}", str(text)) or int(text) > most:
            reason = f"{text[:40]!r}, expected 1 to {most}"
            raise OnnxFileError(self._path, "metadata.value", key, reason)
        return int(text)

    def _run(self, session: Any, samples: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
        if not self.min_samples <= len(samples) <= self.max_samples:
            raise ValueError(
                f"the audio has {len(samples)} samples, and the encoder takes from "
                f"{self.min_samples} to {self.max_samples} at {self.sample_rate} Hz"
            )
        if not (peak := np.abs(samples).max()) <= _LOUDEST_SAMPLE:
            raise ValueError(f"the audio reaches {peak:g}, and must lie in [-1, 1]")
        names = [each.name for each in session.get_outputs()]
        try:
            outputs = session.run(names, {"samples": samples[None]})
            return {name: np.atleast_1d(out[0]) for name, out in zip(names, outputs, strict=True)}
        except Exception as error:
            reason = f"ONNX Runtime fails on {len(samples)} samples: {_first_line(error)}"
            raise ValueError(reason) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
