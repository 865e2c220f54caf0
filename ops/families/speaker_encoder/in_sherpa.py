"""Embedding through sherpa-onnx itself."""

import io
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

import numpy as np
from numpy.typing import NDArray

_MOST_SECONDS = 300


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


def installed() -> str | None:
    try:
        return f"sherpa-onnx {version('sherpa-onnx')}"
    except PackageNotFoundError:
        return None


def embed_in_child(model: str, samples: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
    """Raises ChildProcessError with sherpa-onnx's last words."""
    command = [sys.executable, "-m", __name__, model, str(rate)]
    try:
        done = subprocess.run(
            command, input=samples.tobytes(), capture_output=True, timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"no answer in {_MOST_SECONDS} s") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ChildProcessError(f"{last_line} (exit status {done.returncode})")
    return np.loadtxt(io.BytesIO(done.stdout), np.float32, ndmin=1)


if __name__ == "__main__":
    given = np.frombuffer(sys.stdin.buffer.read(), np.float32)
    print(*Extractor(sys.argv[1]).embed(given, int(sys.argv[2])))
