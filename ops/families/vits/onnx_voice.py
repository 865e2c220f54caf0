"""Running a voice's ONNX file, as Piper and sherpa-onnx do. Needs no PyTorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from voxrecipe.runner.api import UserError

NOISE_OFF = (0.0, 1.0, 0.0)
"""The three scales: noise, length and duration noise."""


class GraphError(UserError):
    """ONNX Runtime cannot load the graph, or cannot run it on these inputs."""


class OnnxVoice:
    def __init__(self, model: str | bytes, seed: int = 0) -> None:
        onnxruntime.set_seed(seed % 2**31)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors come back as exceptions.
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise GraphError(f"ONNX Runtime cannot load it: {_first_line(error)}") from error
        self._inputs = [each.name for each in self._session.get_inputs()]

    def run(self, ids: Sequence[int], scales: Sequence[float], speaker: int = 0) -> list[Any]:
        """Every output. The first is the samples, flattened."""
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
            "sid": np.array([speaker], np.int64),
            "langid": np.array([0], np.int64),
        }
        try:
            samples, *others = self._session.run(
                None, {name: inputs[name] for name in self._inputs}
            )
        except Exception as error:
            raise GraphError(f"it fails on {len(ids)} ids: {_first_line(error)}") from error
        return [samples.ravel(), *others]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
