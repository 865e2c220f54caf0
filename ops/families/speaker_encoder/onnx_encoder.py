"""Running a speaker ONNX: ours, WeSpeaker's or sherpa-onnx's. Needs no PyTorch.

Others' files for sherpa-onnx run in it. Its ONNX Runtime is not ours, and the two can differ: by a
fifth on CAM++, whose pooling one of them pads.
"""

import re
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from voxrecipe.ops.families.speaker_encoder.in_sherpa import Extractor
from voxrecipe.ops.families.speaker_encoder.onnx_inputs import Floats, filter_bank_for, whole_number
from voxrecipe.ops.models.onnx_files import OnnxError, OnnxSession, load_onnx

_LAYER = re.compile(r"mel|blocks\.\d+|mfa|asp")
_MOST_SAMPLES = 1 << 26
_LOUDEST_SAMPLE = 16
# Other networks shrink the frames before they pool them, and take far more memory for each.
_SECONDS_IN_OTHER_NETWORKS = (0.25, 300)


class OnnxEncoder:
    """Has the interface of `cpp_check.Encoder`, and like it raises ValueError for bad audio."""

    def __init__(self, path: Path, *, threads: int = 1) -> None:
        self.threads, self._path = threads, path
        self.model = load_onnx(path)
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        self._session = OnnxSession(self.model.SerializeToString(), threads)
        self.bank = bank = filter_bank_for(self._session, self.metadata)
        self._output = self._session.outputs[0] if bank else "embedding"
        self.sample_rate = bank.sample_rate if bank else whole_number(self.metadata, "sample_rate")
        self.has_our_names = bank is None or self.model.producer_name == "voxrecipe"
        self.is_for_sherpa = bank is not None and bank.maker == "sherpa-onnx"
        self.runs_in_sherpa = self.is_for_sherpa and not self.has_our_names
        if self.has_our_names:
            limits = [whole_number(self.metadata, "min_samples"), _MOST_SAMPLES]
        else:
            limits = [int(seconds * self.sample_rate) for seconds in _SECONDS_IN_OTHER_NETWORKS]
        self.min_samples, self.max_samples = limits

    def embed(self, samples: Floats) -> Floats:
        embedding = self._run(self._session, samples)["embedding"]
        if not np.isfinite(embedding).all():
            raise ValueError("the embedding holds inf or NaN")
        return embedding

    def trace(self, samples: Floats, *, in_f32: bool = True) -> dict[str, Floats]:
        """Each layer that the graph names, as `[channels, frames]`. It always runs in f32."""
        layers = self._run(self._tracing_session if self.has_our_names else self._session, samples)
        return {name: values.reshape(len(values), -1) for name, values in layers.items()}

    @cached_property
    def _sherpa(self) -> Extractor:
        return Extractor(str(self._path), self.threads)

    @cached_property
    def _tracing_session(self) -> OnnxSession:
        traced = onnx.ModelProto()
        traced.CopyFrom(self.model)
        names = [name for node in traced.graph.node for name in node.output]
        del traced.graph.output[:]
        for name in [*filter(_LAYER.fullmatch, map(str, names)), self._output]:
            traced.graph.output.append(onnx.ValueInfoProto(name=name))
        return OnnxSession(traced.SerializeToString(), self.threads)

    def _run(self, session: OnnxSession, samples: Floats) -> dict[str, Floats]:
        if not self.min_samples <= len(samples) <= self.max_samples:
            raise ValueError(
                f"the audio has {len(samples)} samples, and the encoder takes from "
                f"{self.min_samples} to {self.max_samples} at {self.sample_rate} Hz"
            )
        if not (peak := np.abs(samples).max()) <= _LOUDEST_SAMPLE:
            raise ValueError(f"the audio reaches {peak:g}, and must lie in [-1, 1]")
        layers, fed = {}, samples
        if self.bank:
            mel = self.bank.log_mel(samples)
            layers, fed = {"mel": mel.T}, mel - mel.mean(axis=0) * self.bank.removes_mean
        try:
            if self.runs_in_sherpa:
                return layers | {"embedding": self._sherpa.embed(samples, self.sample_rate)}
            outputs = session.run(
                dict.fromkeys(session.inputs, fed[None]), f"{len(samples)} samples"
            )
            for name, output in zip(session.outputs, outputs, strict=True):
                if name == self._output or _LAYER.fullmatch(name):
                    layers["embedding" if name == self._output else name] = np.atleast_1d(output[0])
        except (OnnxError, RuntimeError, IndexError) as error:  # An output may have no batch axis.
            raise ValueError(str(error)) from error
        return layers
