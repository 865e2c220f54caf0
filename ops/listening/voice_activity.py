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
OCTAVES = (3, 8, 16, 32, 64, 128)
"""The first bin of each, from 94 Hz to 4 kHz."""


class Activity(NamedTuple):
    """The arrays have a value for each frame."""

    is_speech: np.ndarray[Any, np.dtype[np.bool_]]
    decibels: Samples
    bands: Samples
    """`[frames, octaves]`, in decibels."""
    seconds: float


def detect(blocks: Iterable[Samples]) -> Activity:
    """`blocks` are mono at `SAMPLE_RATE`, and of any length. None of them is kept."""
    state = dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
    probabilities, powers, spectra, samples = [], [], [], 0
    for frames, length in _frames(blocks):
        samples += length
        found, state["h"], state["c"] = _model().run(
            ["speech_probs", "hn", "cn"], {"input": frames, **state}
        )
        probabilities.append(found.reshape(-1))
        powers.append(frames[:, _CONTEXT:].var(axis=1))
        spectrum = abs(np.fft.rfft(frames[:, _CONTEXT:] * np.hanning(FRAME))) ** 2
        spectra.append(np.add.reduceat(spectrum, OCTAVES, axis=1).astype(np.float32))
    decibels, bands = (10 * np.log10(np.concatenate(each) + 1e-10) for each in (powers, spectra))
    is_speech = np.concatenate(probabilities) >= _SPEECH_PROBABILITY
    return Activity(is_speech, decibels, bands, samples / SAMPLE_RATE)


def _frames(blocks: Iterable[Samples]) -> Iterator[tuple[Samples, int]]:
    """Many frames at a time, and how many new samples they hold."""

    def overlapping(samples: Samples) -> Samples:
        windows = np.lib.stride_tricks.sliding_window_view(samples, _CONTEXT + FRAME)
        return np.ascontiguousarray(windows[::FRAME])

    held, size = np.zeros(_CONTEXT, np.float32), _FRAMES_AT_ONCE * FRAME
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > _CONTEXT + size:
            yield overlapping(held[: _CONTEXT + size]), size
            held = held[size:]
    yield overlapping(np.pad(held, (0, FRAME))), len(held) - _CONTEXT


@cache
def _model() -> Any:
    import onnxruntime

    # Only the file: importing the package would set PyTorch to one thread, for every step.
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
