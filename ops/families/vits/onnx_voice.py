"""Running a voice's ONNX file, as Piper and sherpa-onnx do. Needs no PyTorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from voxrecipe.ops.models.onnx_files import OnnxSession

NOISE_OFF = (0.0, 1.0, 0.0)
"""The three scales: noise, length and duration noise."""


class OnnxVoice:
    def __init__(self, model: str | bytes, seed: int = 0) -> None:
        onnxruntime.set_seed(seed % 2**31)
        self._session = OnnxSession(model)

    def run(self, ids: Sequence[int], scales: Sequence[float], speaker: int = 0) -> list[Any]:
        """Every output. The first is the samples, flattened."""
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
            "sid": np.array([speaker], np.int64),
            "langid": np.array([0], np.int64),
        }
        samples, *others = self._session.run(inputs, f"{len(ids)} ids")
        return [samples.ravel(), *others]
