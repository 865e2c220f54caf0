"""What a speaker ONNX is fed: samples, or the filter banks that its own runtime would make."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import kaldi_native_fbank as kaldi
import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.models.onnx_files import OnnxError, OnnxSession

Floats = NDArray[np.float32]

_MOST_SAMPLE_RATE = 384_000
_SHERPAS_NORMALISATIONS = {
    "3d-speaker": "global-mean",
    "wespeaker": "global-mean",
    "nemo": "per_feature",
}


@dataclass(frozen=True)
class FilterBank:
    maker: str
    """`sherpa-onnx` or `WeSpeaker`: whose features these are."""
    options: kaldi.FbankOptions
    sample_scale: int
    removes_mean: bool

    @property
    def sample_rate(self) -> int:
        return int(self.options.frame_opts.samp_freq)

    def log_mel(self, samples: Floats) -> Floats:
        """`[frames, bands]`"""
        bank = kaldi.OnlineFbank(self.options)
        bank.accept_waveform(self.sample_rate, (samples * self.sample_scale).tolist())
        bank.input_finished()
        return np.stack([bank.get_frame(index) for index in range(bank.num_frames_ready)])


def filter_bank_for(session: OnnxSession, metadata: Mapping[str, str]) -> FilterBank | None:
    """None for a graph that takes samples."""
    inputs, outputs = session.inputs, session.outputs
    if inputs == ["samples"] and "embedding" in outputs:
        return None
    if "framework" in metadata:
        return _sherpas(metadata)
    if (inputs, outputs) == (["feats"], ["embs"]):
        return FilterBank("WeSpeaker", _options(16000, window_type="hamming"), 32768, True)
    reason = (
        f"goes from {inputs} to {outputs}, and does not say how to make its input. Expected from "
        "'samples' to 'embedding', from WeSpeaker's 'feats' to 'embs', or sherpa-onnx's metadata"
    )
    raise OnnxError(reason, "interface.encoder")


def _sherpas(metadata: Mapping[str, str]) -> FilterBank:
    framework = _one_of(metadata, "framework", *_SHERPAS_NORMALISATIONS)
    known = _SHERPAS_NORMALISATIONS[framework]
    normalisation = _one_of(metadata, "feature_normalize_type", known, "", default="")
    whole_number(metadata, "output_dim", 1 << 16)
    _stated(metadata, "language")
    rate = whole_number(metadata, "sample_rate", least=4000)
    # NeMo's models get other features there. Ours then serve only as `evaluate`'s baseline.
    is_unscaled = framework == "nemo" or _one_of(metadata, "normalize_samples", "0", "1") == "1"
    options = _options(rate, snip_edges=False)
    options.mel_opts.high_freq = -400  # Below the Nyquist frequency.
    return FilterBank("sherpa-onnx", options, 1 if is_unscaled else 32768, bool(normalisation))


def _options(sample_rate: int, **framing: Any) -> kaldi.FbankOptions:
    frames = kaldi.FrameExtractionOptions(samp_freq=sample_rate, dither=0, **framing)
    return kaldi.FbankOptions(frame_opts=frames, mel_opts=kaldi.MelBanksOptions(num_bins=80))


def whole_number(
    metadata: Mapping[str, str], key: str, most: int = _MOST_SAMPLE_RATE, least: int = 1
) -> int:
    text = _stated(metadata, key)
    if not re.fullmatch("[1-9][0-9]{0,9}", text) or not least <= int(text) <= most:
        raise OnnxError(f"{text[:40]!r}, expected {least} to {most}", "metadata.value", key)
    return int(text)


def _one_of(metadata: Mapping[str, str], key: str, *known: str, default: str | None = None) -> str:
    if (text := _stated(metadata, key, default)) not in known:
        raise OnnxError(f"{text[:40]!r}, expected one of {list(known)}", "metadata.value", key)
    return text


def _stated(metadata: Mapping[str, str], key: str, default: str | None = None) -> str:
    if (text := metadata.get(key, default)) is None:
        raise OnnxError("absent; readers need it", "metadata.missing", key)
    return str(text)
