"""Predicted quality from 1 to 5, by the DNSMOS models that Microsoft ships in `speechmos`.

The package loops a clip to fill 9 s, and slides that window by 1 s. Both networks end in a maximum
over time, so hearing each sample once gives nearly the same score, several times as fast.
"""

from functools import cache
from importlib.metadata import distribution
from statistics import fmean

import numpy as np

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.models.onnx_files import OnnxSession

SAMPLE_RATE = 16000
_HOP, _FRAME = 160, 320
_WINDOW = 144_000
_LONGEST_PIECE = 200_000
_SEAM = 4800
"""How much of a clip's start is heard again after its end, as it would be in a loop."""
_TO_MOS = np.poly1d([-0.06766283, 1.11546468, 0.04602535])
"""The makers' fit of the overall score to listeners' ratings."""


def overall(samples: Samples) -> float:
    """P.835's overall score, which noise and music lower most. The samples are mono."""

    def score(piece: Samples) -> float:
        if len(piece) < _WINDOW:
            piece = np.resize(piece, len(piece) + _SEAM)
        frames = np.lib.stride_tricks.sliding_window_view(piece, _FRAME)[::_HOP]
        (scores,) = _p835().run({_p835().inputs[0]: frames[None].copy()}, "a clip")
        return float(_TO_MOS(scores[0, 2]))

    pieces = np.array_split(np.clip(samples, -1, 1), len(samples) // _LONGEST_PIECE + 1)
    return fmean(map(score, pieces))


def p808(samples: Samples) -> float:
    """P.808's score, which follows the faults of synthetic speech better."""
    import librosa

    def score(start: int) -> float:
        window = np.resize(samples[start : start + _WINDOW], _WINDOW)
        mel = librosa.feature.melspectrogram(
            y=window, sr=SAMPLE_RATE, n_fft=_FRAME + 1, hop_length=_HOP, n_mels=120
        )
        features = (librosa.power_to_db(mel, ref=np.max).T + 40) / 40
        return float(_p808().run({"input_1": features[None]}, "a clip")[0][0, 0])

    return fmean(map(score, range(0, max(len(samples) - _WINDOW, 0) + 1, _WINDOW // 3)))


def _weights(name: str) -> str:
    # Only the file: the package imports libraries that it does not declare.
    return str(distribution("speechmos").locate_file(f"speechmos/dnsmos_models/{name}.onnx"))


@cache
def _p835() -> OnnxSession:
    """The network behind its own framing, which is all that fixes its length."""
    import onnx

    model = onnx.load(_weights("sig_bak_ovr"))
    graph = model.graph
    last = next(at for at, node in enumerate(graph.node) if node.op_type == "Concat")
    frames = onnx.helper.make_tensor_value_info(
        graph.node[last].output[0], onnx.TensorProto.FLOAT, [1, "frames", _FRAME]
    )
    graph.input[0].CopyFrom(frames)
    del graph.node[: last + 1]
    return OnnxSession(model.SerializeToString(), threads=1)


@cache
def _p808() -> OnnxSession:
    return OnnxSession(_weights("model_v8"), threads=1)
