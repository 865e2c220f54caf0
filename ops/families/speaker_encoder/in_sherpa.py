"""Embeds a clip through sherpa-onnx, in a process of its own, since a bad file ends it."""

import io
import subprocess
import sys

import numpy as np
from numpy.typing import NDArray

_MOST_SECONDS = 300


def embed(model: str, samples: NDArray[np.float32], sample_rate: int) -> NDArray[np.float32]:
    """Raises ChildProcessError with sherpa-onnx's last words."""
    command = [sys.executable, "-m", __name__, model, str(sample_rate)]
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


def _main(model: str, sample_rate: str) -> None:
    import sherpa_onnx

    config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=model)
    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)
    stream = extractor.create_stream()
    stream.accept_waveform(int(sample_rate), np.frombuffer(sys.stdin.buffer.read(), np.float32))
    stream.input_finished()
    print(*extractor.compute(stream))


if __name__ == "__main__":
    _main(*sys.argv[1:])
