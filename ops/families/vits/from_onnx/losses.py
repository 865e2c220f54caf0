"""The losses that stand in for a discriminator, on a part of each clip."""

import librosa
import torch
from torch import Tensor
from torch.nn import functional
from TTS.tts.models.vits import Vits

from voxrecipe.ops.families.vits.training import alignment, spectra
from voxrecipe.ops.families.vits.training.generator import segments
from voxrecipe.ops.training.task import Batch

_WINDOW = 256
"""Frames. The alignment needs the whole clip, and a gradient through all of it costs too much."""
_PITCH_WEIGHT, _BUZZ_WEIGHT = 400, 100
_SILENCE = -8.0
"""A log mel value. Below it lies only the room's noise."""


def losses(vits: Vits, batch: Batch, highest_frequency: float) -> dict[str, Tensor]:
    config, audio, counts = vits.config, vits.config.audio, batch["frame_counts"]
    hop, size = audio.hop_length, vits.spec_segment_size
    speaker = vits.emb_g(batch["speakers"])[..., None] if vits.args.use_speaker_embedding else None
    spectrogram = spectra.magnitudes(batch["waves"], audio)
    prior = _aligned_prior(vits, batch, spectrogram, speaker)

    window = max(_WINDOW, size)
    first, lengths = _start_within(counts, window), counts.clamp(max=window)
    latents, _, posterior_log_deviation, mask = vits.posterior_encoder(
        segments(spectrogram, first, window), lengths, g=speaker
    )
    flowed = vits.flow(latents, mask, g=speaker).float()
    offset = _start_within(lengths, size)
    waves = vits.waveform_decoder(segments(latents, offset, size), g=speaker).float()
    real = batch["waves"][..., spectra.margin_of(audio) :]
    real = segments(real, (first + offset) * hop, size * hop)

    with torch.autocast(waves.device.type, enabled=False):
        mean, log_deviation = segments(prior, first, window).chunk(2, dim=1)
        error = (flowed - mean).square() * torch.exp(-2 * log_deviation)
        kl = (log_deviation - posterior_log_deviation + (error - 1) / 2) * mask
        # Above the recordings' band, the voice would learn to be silent.
        edges = librosa.mel_frequencies(
            audio.num_mels + 2, fmin=audio.mel_fmin, fmax=audio.mel_fmax or audio.sample_rate / 2
        )
        bands = max(int((edges[2:] <= highest_frequency).sum()), 1)
        mels = (spectra.mel_of(each, audio)[:, :bands].clamp(_SILENCE) for each in (waves, real))
        pitch = (_periodicity(waves, hop) - _periodicity(real, hop)).square().mean(dim=(1, 2))
        terms = {
            "loss_mel": config.mel_loss_alpha * torch.sub(*mels).abs().mean(),
            "loss_kl": config.kl_loss_alpha * (kl.sum(dim=(1, 2)) / lengths).mean(),
            "loss_pitch": _PITCH_WEIGHT * (pitch + 1e-8).sqrt().mean(),
            "loss_buzz": _BUZZ_WEIGHT * _buzz(waves, hop),
        }
    return {"loss": torch.stack(list(terms.values())).sum(), **terms}


def _aligned_prior(vits: Vits, batch: Batch, spectrogram: Tensor, speaker: Tensor | None) -> Tensor:
    """The mean and the log deviation of each frame's token, one above the other."""
    frames, tokens = batch["frame_counts"], batch["token_counts"]
    language = None
    if vits.args.use_language_embedding:  # A model of ours has one language.
        language = vits.emb_l(torch.zeros_like(tokens))[..., None]
    _, mean, log_deviation, _ = vits.text_encoder(batch["tokens"], tokens, lang_emb=language)
    with torch.no_grad():
        _, latents, _, mask = vits.posterior_encoder(spectrogram, frames, g=speaker)
        flowed = vits.flow(latents, mask, g=speaker).float()
    with torch.autocast(flowed.device.type, enabled=False):
        mean, log_deviation = mean.float(), log_deviation.float()
        path = alignment.align(alignment.likelihoods(flowed, mean, log_deviation), frames, tokens)
        return torch.cat([mean, log_deviation], dim=1) @ path.mT


def _start_within(lengths: Tensor, size: int) -> Tensor:
    choices = (lengths - size).clamp(min=0) + 1
    return (torch.rand(len(choices), device=lengths.device) * choices).long()


def _periodicity(waves: Tensor, hop: int) -> Tensor:
    """Each frame's autocorrelation at the lags of a voice's pitch, which mel bands blur."""
    window = torch.hann_window(4 * hop, device=waves.device)
    spectrum = torch.stft(waves[:, 0], 8 * hop, hop, 4 * hop, window, return_complex=True)
    magnitude = (torch.view_as_real(spectrum).square().sum(-1) + 1e-6).sqrt()
    # The lowest quarter of the band, without its hum. A lag is then four samples.
    lags: Tensor = torch.fft.irfft(functional.pad(magnitude[:, 4 : hop + 1], (0, 0, 4, 0)), dim=1)
    return lags[:, 10:100] / (lags[:, :1] + 0.01)


def _buzz(waves: Tensor, hop: int) -> Tensor:
    """Near 1 where every frame repeats the last one's phases, which is how this decoder fails."""
    window = torch.hann_window(2 * hop, device=waves.device)
    spectrum = torch.stft(
        waves[:, 0], 2 * hop, hop, window=window, center=False, return_complex=True
    )
    phases = (spectrum / (spectrum.abs() + 1e-3)).mean(dim=2)
    return torch.view_as_real(phases).square().sum(-1).mean()
