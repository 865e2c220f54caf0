"""Samples to log mels, exactly as each kind of published encoder makes them."""

import math

import kaldi_native_fbank as kaldi
import numpy as np
import torch
from librosa.filters import mel as slaney_filters
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig

DECIBELS = 10 / math.log(10)
"""In a power ratio whose natural logarithm is 1."""
SPEECHBRAIN_RANGE = 80
"""How many decibels under a clip's loudest band its floor lies."""
_PRE_EMPHASIS = 0.97


class MelFrontEnd(nn.Module):
    """Mono samples `[..., samples]` to the network's input, `[..., n_mels, frames]`."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: EcapaConfig, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("window", _window(config, dtype), persistent=False)
        self.register_buffer("filters", torch.tensor(_filters(config), dtype=dtype), False)
        self.floor = {"qwen3-tts": 1e-5, "speechbrain": 1e-10}.get(config.features, 2.0**-23)

    def forward(self, samples: Tensor) -> Tensor:
        return self.normalise(self.log_mel(samples))

    def log_mel(self, samples: Tensor) -> Tensor:
        """The layer `mel`, in which each frame depends on its own samples alone."""
        config, (*batch, length) = self.config, samples.shape
        if length < config.min_samples:
            raise ValueError(f"a clip needs at least {config.min_samples} samples, not {length}")
        # Half precision would flush the quiet bands to zero before the logarithm.
        with torch.autocast(samples.device.type, enabled=False):
            spectrum = self._spectrum(self._pad(samples.reshape(-1, length).to(self.window.dtype)))
            energy = spectrum.real.square() + spectrum.imag.square()
            if config.features == "qwen3-tts":
                energy = (energy + 1e-9).sqrt()
            mel = (self.filters @ energy).clamp(min=self.floor).log()
            if config.features == "speechbrain":
                mel = mel * DECIBELS
        return mel.reshape(*batch, *mel.shape[1:])

    def normalise(self, mel: Tensor) -> Tensor:
        if self.config.features == "qwen3-tts":
            return mel
        if self.config.features == "speechbrain":
            mel = mel.maximum(mel.amax(dim=(-2, -1), keepdim=True) - SPEECHBRAIN_RANGE)
        return mel - mel.mean(dim=-1, keepdim=True)

    def taper(self, frames: Tensor) -> Tensor:
        """All that is done to `[..., frame_size]` before the FFT. It is linear."""
        config = self.config
        if not config.is_kaldi:
            before = (config.n_fft - config.win_size) // 2
            padding = (before, config.n_fft - config.win_size - before)
            return frames * functional.pad(self.window, padding)
        frames = (frames - frames.mean(dim=-1, keepdim=True)) * config.sample_scale
        previous = torch.cat([frames[..., :1], frames[..., :-1]], dim=-1)
        return (frames - _PRE_EMPHASIS * previous) * self.window

    def _pad(self, clips: Tensor) -> Tensor:
        before, after = self.config.edges
        if self.config.features == "sherpa-onnx":  # Unlike reflection, it repeats the last sample.
            return torch.cat([clips[:, :before].flip(1), clips, clips[:, -after:].flip(1)], dim=1)
        mode = "reflect" if self.config.features == "qwen3-tts" else "constant"
        return functional.pad(clips, (before, after), mode)

    def _spectrum(self, clips: Tensor) -> Tensor:
        config = self.config
        frames = self.taper(clips.unfold(1, config.frame_size, config.hop_size))
        spectrum: Tensor = torch.fft.rfft(frames, config.n_fft)
        return spectrum.transpose(1, 2)


def _window(config: EcapaConfig, dtype: torch.dtype) -> Tensor:
    size, is_periodic = config.win_size, not config.is_kaldi
    if config.features in ("speechbrain", "wespeaker"):
        return torch.hamming_window(size, is_periodic, dtype=dtype)
    hann = torch.hann_window(size, is_periodic, dtype=dtype)
    return hann.pow(0.85) if config.is_kaldi else hann  # Povey's


def _filters(config: EcapaConfig) -> NDArray[np.floating]:
    """`[n_mels, n_fft / 2 + 1]`"""
    rate, bands, lowest, highest = config.sample_rate, config.n_mels, config.fmin, config.fmax
    if config.features == "qwen3-tts":
        return slaney_filters(sr=rate, n_fft=config.n_fft, n_mels=bands, fmin=lowest, fmax=highest)
    if config.is_kaldi:
        bank = kaldi.MelBanksOptions(num_bins=bands, low_freq=lowest, high_freq=highest)
        framing = kaldi.FrameExtractionOptions(
            samp_freq=rate, frame_length_ms=1000 * config.win_size / rate
        )
        return np.asarray(kaldi.MelBanks(bank, framing).get_matrix())
    # SpeechBrain's triangles are symmetric in hertz, and reach down to the centre below.
    points = np.geomspace(700 + lowest, 700 + highest, bands + 2)[:, None] - 700
    distances = np.abs(np.fft.rfftfreq(config.n_fft, 1 / rate) - points[1:-1])
    return np.maximum(0.0, 1 - distances / (points[1:-1] - points[:-2]))
