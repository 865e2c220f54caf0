"""Embedding through sherpa-onnx itself."""

import io
import os
import sys
import tempfile

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.models.runtimes import run_module


class Extractor:
    """A bad file may end the process, so try it with `embed_in_child` first."""

    def __init__(self, model: str, threads: int = 1) -> None:
        import sherpa_onnx

        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=model, num_threads=threads)
        self._extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)

    def embed(self, samples: NDArray[np.float32], sample_rate: int) -> NDArray[np.float32]:
        stream = self._extractor.create_stream()
        stream.accept_waveform(sample_rate, samples)
        stream.input_finished()
        return np.array(self._extractor.compute(stream), np.float32)


def embed_in_child(model: str, samples: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
    """Raises ChildProcessError with sherpa-onnx's last words."""
    arguments = os.path.abspath(model), str(rate)
    with tempfile.TemporaryDirectory(prefix="voxrecipe-") as folder:
        printed = run_module(__name__, *arguments, folder=folder, stdin=samples.tobytes())
    return np.loadtxt(io.BytesIO(printed), np.float32, ndmin=1)


if __name__ == "__main__":
    given = np.frombuffer(sys.stdin.buffer.read(), np.float32)
    print(*Extractor(sys.argv[1]).embed(given, int(sys.argv[2])))
