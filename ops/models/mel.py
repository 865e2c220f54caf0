"""The log-mel front end that the Qwen3-TTS speaker encoder was trained on."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxrecipe.ops.models.config import EcapaConfig

# Slaney's mel scale is linear up to a knee at 1 kHz, and logarithmic above it.
_HERTZ_PER_MEL = 200 / 3
_KNEE_HERTZ = 1000.0
_KNEE_MEL = _KNEE_HERTZ / _HERTZ_PER_MEL
_LOG_STEP = math.log(6.4) / 27


class MelFrontEnd(nn.Module):
    """Mono samples `[..., samples]` at `config.sample_rate` to log mels `[..., n_mels, frames]`."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: EcapaConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("window", torch.hann_window(config.win_size), persistent=False)
        self.register_buffer("filters", _slaney_filters(config), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        config, (*batch, length) = self.config, samples.shape
        if length < config.min_samples:
            raise ValueError(f"a clip needs at least {config.min_samples} samples, not {length}")
        # Half precision would flush the quiet bands to zero before the logarithm.
        with torch.autocast(samples.device.type, enabled=False):
            clips = samples.reshape(-1, length).to(self.window.dtype)
            clips = functional.pad(clips, (config.edge_samples, config.edge_samples), "reflect")
            spectrum = torch.stft(
                clips,
                config.n_fft,
                config.hop_size,
                config.win_size,
                self.window,
                center=False,
                return_complex=True,
            )
            magnitude = (spectrum.real.square() + spectrum.imag.square() + 1e-9).sqrt()
            mel = (self.filters @ magnitude).clamp(min=1e-5).log()
        return mel.reshape(*batch, config.n_mels, -1)


def _slaney_filters(config: EcapaConfig) -> Tensor:
    """Triangles of unit area, `[n_mels, n_fft / 2 + 1]`, as librosa makes by default."""
    lowest, highest = _to_mel(config.fmin), _to_mel(config.fmax)
    mels = torch.linspace(lowest, highest, config.n_mels + 2, dtype=torch.float64)[:, None]
    above_knee = _KNEE_HERTZ * torch.exp(_LOG_STEP * (mels - _KNEE_MEL))
    corners = torch.where(mels < _KNEE_MEL, mels * _HERTZ_PER_MEL, above_knee)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = torch.fft.rfftfreq(config.n_fft, 1 / config.sample_rate, dtype=torch.float64)
    triangles = torch.minimum((bins - left) / (peak - left), (right - bins) / (right - peak))
    return (triangles.clamp(min=0) * 2 / (right - left)).float()


def _to_mel(hertz: float) -> float:
    if hertz < _KNEE_HERTZ:
        return hertz / _HERTZ_PER_MEL
    return _KNEE_MEL + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP
