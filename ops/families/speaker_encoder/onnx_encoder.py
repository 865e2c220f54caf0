"""Running an encoder's ONNX file on ONNX Runtime. Needs no PyTorch."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from voxrecipe.ops.models.onnx_files import OnnxError, OnnxSession, load_onnx

_LAYER = re.compile(r"mel|blocks\.\d+|mfa|asp")
_MOST_SAMPLES = 1 << 26
_MOST_SAMPLE_RATE = 384_000
_LOUDEST_SAMPLE = 16


class OnnxEncoder:
    """Has the interface of `cpp_check.Encoder`, and like it raises ValueError for bad audio."""

    max_samples = _MOST_SAMPLES

    def __init__(self, path: Path, *, threads: int = 1) -> None:
        self.threads = threads
        self.model = load_onnx(path)
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        self._session = OnnxSession(self.model.SerializeToString(), threads)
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
    def _tracing_session(self) -> OnnxSession:
        traced = onnx.ModelProto()
        traced.CopyFrom(self.model)
        names = [name for node in traced.graph.node for name in node.output]
        del traced.graph.output[:]
        for name in [*filter(_LAYER.fullmatch, map(str, names)), "embedding"]:
            traced.graph.output.append(onnx.ValueInfoProto(name=name))
        return OnnxSession(traced.SerializeToString(), self.threads)

    def _check_interface(self) -> None:
        inputs, outputs = self._session.inputs, self._session.outputs
        if inputs != ["samples"] or "embedding" not in outputs:
            reason = (
                f"goes from {inputs} to {outputs}; expected from 'samples' to 'embedding', with "
                "the mel inside. Export the checkpoint with format: onnx"
            )
            raise OnnxError(reason, "interface.encoder")

    def _whole_number(self, key: str, most: int) -> int:
        if (text := self.metadata.get(key)) is None:
            raise OnnxError("absent; readers need it", "metadata.missing", key)
        if not re.fullmatch("[1-9][0-9]{0,9}", str(text)) or int(text) > most:
            reason = f"{text[:40]!r}, expected 1 to {most}"
            raise OnnxError(reason, "metadata.value", key)
        return int(text)

    def _run(
        self, session: OnnxSession, samples: NDArray[np.float32]
    ) -> dict[str, NDArray[np.float32]]:
        if not self.min_samples <= len(samples) <= self.max_samples:
            raise ValueError(
                f"the audio has {len(samples)} samples, and the encoder takes from "
                f"{self.min_samples} to {self.max_samples} at {self.sample_rate} Hz"
            )
        if not (peak := np.abs(samples).max()) <= _LOUDEST_SAMPLE:
            raise ValueError(f"the audio reaches {peak:g}, and must lie in [-1, 1]")
        try:
            outputs = session.run({"samples": samples[None]}, f"{len(samples)} samples")
            named = zip(session.outputs, outputs, strict=True)
            return {name: np.atleast_1d(out[0]) for name, out in named}
        except (OnnxError, IndexError) as error:  # An output may have no batch axis.
            raise ValueError(str(error)) from error
