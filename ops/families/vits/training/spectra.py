"""Coqui's spectrograms, without its check of the peak, which would make a GPU wait."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from TTS.utils.audio.torch_transforms import spec_to_mel


def margin_of(audio: Any) -> int:
    """The samples that a clip needs on each side, to have one frame for each hop."""
    margin: int = (audio.fft_size - audio.hop_length) // 2
    return margin


def with_margins(waves: Tensor, audio: Any) -> Tensor:
    return functional.pad(waves, (margin_of(audio),) * 2, "reflect")


def magnitudes(waves: Tensor, audio: Any) -> Tensor:
    """From `[clips, 1, samples]` with their margins, to `[clips, bins, frames]`."""
    window = torch.hann_window(audio.win_length, device=waves.device)
    sizes = audio.fft_size, audio.hop_length, audio.win_length
    spectrum = torch.stft(waves[:, 0], *sizes, window, center=False, return_complex=True)
    return (spectrum.real.square() + spectrum.imag.square() + 1e-6).sqrt()


def to_mel(spectra: Tensor, audio: Any) -> Tensor:
    bands = audio.num_mels, audio.sample_rate, audio.mel_fmin, audio.mel_fmax
    with torch.autocast(spectra.device.type, enabled=False):
        mel: Tensor = spec_to_mel(spectra, audio.fft_size, *bands)
    return mel


def mel_of(waves: Tensor, audio: Any) -> Tensor:
    return to_mel(magnitudes(with_margins(waves.float(), audio), audio), audio)
