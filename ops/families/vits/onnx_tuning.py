"""Tuning a voice that came from an ONNX file, which has lost the layers that only training runs.

Trained in the usual way, with those layers new, it forgets how to speak within a hundred steps.
So a new posterior encoder first learns from the voice's own speech. Then two losses take the place
of the discriminator, which would need thousands of steps to be of use.
"""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional
from TTS.utils.audio.torch_transforms import wav_to_spec

from voxrecipe.ops.families.vits import voice
from voxrecipe.ops.families.vits.task import VitsTask
from voxrecipe.ops.families.vits.training.generator import generate
from voxrecipe.ops.families.vits.training.spectra import mel_of
from voxrecipe.ops.training.task import Batch, MapAcrossRanks, Part

_TEACHING_BATCH, _TEACHING_FRAMES, _TEACHING_RATE = 12, 64, 2e-3
_PITCH_WEIGHT, _BUZZ_WEIGHT = 400, 100
_POSTERIOR_RATE = 5
"""Times AdamW's `lr`. It has still to learn real speech, and the rest has much to lose."""


class OnnxTuningTask(VitsTask):
    def make_parts(self) -> Mapping[str, Part]:
        rates = {self.vits.posterior_encoder: _POSTERIOR_RATE} if self.setup.uses_adamw else {}
        return {"generator": Part(self.vits, self.generator_losses, rates, uses_all_weights=True)}

    def initialise(self, map_across_ranks: MapAcrossRanks) -> None:
        if self.setup.teaching_texts:
            # A copy, since DistributedDataParallel is watching the original's gradients.
            student = deepcopy(self.vits.posterior_encoder).requires_grad_(True)
            self._teach(student, *self._own_speech())
            self.vits.posterior_encoder.load_state_dict(student.state_dict())

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        config, generated = self.vits.config, generate(self.vits, batch, with_durations=False)
        with torch.autocast(self.device.type, enabled=False):
            waves, real = generated.waves.float(), generated.real_waves
            mel = functional.l1_loss(mel_of(waves, config.audio), mel_of(real, config.audio))
            hop = config.audio.hop_length
            pitch = (_periodicity(waves, hop) - _periodicity(real, hop)).square().mean(dim=(1, 2))
            terms = {
                "loss_mel": config.mel_loss_alpha * mel,
                "loss_kl": config.kl_loss_alpha * generated.kl * batch.get("frames_weight", 1),
                "loss_pitch": _PITCH_WEIGHT * (pitch + 1e-8).sqrt().mean(),
                "loss_buzz": _BUZZ_WEIGHT * _buzz(waves, hop),
            }
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}

    def _own_speech(self) -> tuple[Tensor, Tensor, Tensor]:
        """The spectra of what the voice says, with the latents and the speaker of each frame."""
        vits, audio, spoken = self.vits.eval(), self.vits.config.audio, []
        usual = vits.inference_noise_scale, vits.length_scale
        for tokens in self.setup.teaching_texts:
            vits.inference_noise_scale, vits.length_scale = 0.667 + 0.333 * float(torch.rand(())), 1
            speaker = torch.randint(max(vits.num_speakers, 1), (1,), device=self.device)
            generated = vits.inference(
                torch.tensor([tokens], device=self.device), voice.conditions(vits, speaker)
            )
            spectra = wav_to_spec(
                generated["model_outputs"], audio.fft_size, audio.hop_length, audio.win_length
            )
            spoken.append((spectra[0], generated["z"][0], speaker.expand(spectra.shape[2])))
        vits.inference_noise_scale, vits.length_scale = usual
        spectra, latents, speakers = (
            torch.cat(parts, dim=-1) for parts in zip(*spoken, strict=True)
        )
        return spectra, latents, speakers

    def _teach(
        self, student: nn.Module, spectra: Tensor, latents: Tensor, speakers: Tensor
    ) -> None:
        steps, frames = self.setup.teach_steps, min(_TEACHING_FRAMES, len(speakers))
        optimizer = torch.optim.AdamW(student.parameters(), fused=True)
        lengths = torch.full((_TEACHING_BATCH,), frames, device=self.device)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _TEACHING_RATE * min(
                10 * (step + 1) / steps, 1 - step / steps
            )
            starts = torch.randint(len(speakers) - frames + 1, (_TEACHING_BATCH, 1))
            window = (starts + torch.arange(frames)).to(self.device)
            degraded = _as_recorded(spectra[:, window].transpose(0, 1))
            speaker_condition = (
                self.vits.emb_g(speakers[window[:, 0]]).detach()[..., None]
                if self.vits.args.use_speaker_embedding
                else None
            )
            _, mean, log_deviation, _ = student(degraded, lengths, g=speaker_condition)
            error = (latents[:, window].transpose(0, 1) - mean) / log_deviation.exp()
            (log_deviation + error.square() / 2).mean().backward()
            nn.utils.clip_grad_norm_(student.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()


def _as_recorded(spectra: Tensor) -> Tensor:
    """At another level and tone, without the highest band, and in noise, as real clips will be."""

    def draw() -> Tensor:
        return torch.rand(len(spectra), 1, 1, device=spectra.device)

    band = torch.linspace(0, 1, spectra.shape[1], device=spectra.device)[:, None]
    tone = torch.stack([(draw() - 0.5) * torch.cos(torch.pi * k * band) for k in range(5)]).sum(0)
    kept = spectra * tone.exp() * (band < 0.65 + 0.5 * draw())
    return torch.hypot(kept, 0.05 * draw().square() * torch.randn_like(spectra))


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
