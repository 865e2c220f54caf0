"""Where there is speech, by Silero's voice-activity model."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any, NamedTuple

import numpy as np

from voxrecipe.ops.corpus.audio import Samples

SAMPLE_RATE = 16000
FRAME = 512
FRAME_SECONDS = FRAME / SAMPLE_RATE
_CONTEXT = 64
"""Each frame is given with this many samples of the one before."""
_FRAMES_AT_ONCE = 512
_SPEECH_PROBABILITY = 0.35


class Activity(NamedTuple):
    """One value for each frame."""

    is_speech: np.ndarray[Any, np.dtype[np.bool_]]
    decibels: Samples


def detect(blocks: Iterable[Samples]) -> Activity:
    """`blocks` are mono at `SAMPLE_RATE`, and of any length. None of them is kept."""
    state = dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
    probabilities, powers = [], []
    for frames in _frames(blocks):
        found, state["h"], state["c"] = _model().run(
            ["speech_probs", "hn", "cn"], {"input": frames, **state}
        )
        probabilities.append(found.reshape(-1))
        powers.append(frames[:, _CONTEXT:].var(axis=1))
    decibels = 10 * np.log10(np.concatenate(powers) + 1e-10)
    return Activity(np.concatenate(probabilities) >= _SPEECH_PROBABILITY, decibels)


def _frames(blocks: Iterable[Samples]) -> Iterator[Samples]:
    def overlapping(samples: Samples) -> Samples:
        windows = np.lib.stride_tricks.sliding_window_view(samples, _CONTEXT + FRAME)
        return np.ascontiguousarray(windows[::FRAME])

    held, size = np.zeros(_CONTEXT, np.float32), _FRAMES_AT_ONCE * FRAME
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > _CONTEXT + size:
            yield overlapping(held[: _CONTEXT + size])
            held = held[size:]
    yield overlapping(np.pad(held, (0, FRAME)))


@cache
def _model() -> Any:
    import onnxruntime

    # Only the file: importing the package would set PyTorch to one thread, for every step.
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
