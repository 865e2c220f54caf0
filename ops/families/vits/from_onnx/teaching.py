"""A new posterior encoder, taught on the voice's own speech, whose latents are known."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from TTS.tts.models.vits import Vits
from TTS.utils.audio.torch_transforms import wav_to_spec

from voxrecipe.ops.families.vits import voice

_BATCH, _FRAMES, _RATE = 16, 32, 2e-3
_Progress = Callable[[str, int, int], None]


def teach(vits: Vits, texts: Sequence[list[int]], steps: int, progress: _Progress) -> None:
    spectra, latents, speakers = _own_speech(vits, texts, progress)
    # A copy, since DistributedDataParallel is watching the original's gradients.
    student = deepcopy(vits.posterior_encoder).requires_grad_(True)
    optimizer = torch.optim.AdamW(student.parameters(), betas=(0.9, 0.98), fused=True)
    frames, device = min(_FRAMES, len(speakers)), spectra.device
    lengths = torch.full((_BATCH,), frames, device=device)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _RATE * min(10 * (step + 1) / steps, 1 - step / steps)
        starts = torch.randint(len(speakers) - frames + 1, (_BATCH, 1))
        window = (starts + torch.arange(frames)).to(device)
        degraded = _as_recorded(spectra[:, window].transpose(0, 1))
        speaker_condition = (
            vits.emb_g(speakers[window[:, 0]]).detach()[..., None]
            if vits.args.use_speaker_embedding
            else None
        )
        _, mean, log_deviation, _ = student(degraded, lengths, g=speaker_condition)
        error = (latents[:, window].transpose(0, 1) - mean) / log_deviation.exp()
        (log_deviation + error.square() / 2).mean().backward()
        nn.utils.clip_grad_norm_(student.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        progress("teaching the posterior encoder", step + 1, steps)
    vits.posterior_encoder.load_state_dict(student.state_dict())


def _own_speech(
    vits: Vits, texts: Sequence[list[int]], progress: _Progress
) -> tuple[Tensor, Tensor, Tensor]:
    """The spectra of what the voice says, with the latents and the speaker of each frame."""
    audio, device, spoken = vits.eval().config.audio, next(vits.parameters()).device, []
    usual = vits.inference_noise_scale, vits.length_scale
    for tokens in texts:
        vits.inference_noise_scale, vits.length_scale = 0.667 + 0.333 * float(torch.rand(())), 1
        speaker = torch.randint(max(vits.num_speakers, 1), (1,), device=device)
        generated = vits.inference(
            torch.tensor([tokens], device=device), voice.conditions(vits, speaker)
        )
        spectra = wav_to_spec(
            generated["model_outputs"], audio.fft_size, audio.hop_length, audio.win_length
        )
        spoken.append((spectra[0], generated["z"][0], speaker.expand(spectra.shape[2])))
        progress("listening to the base", len(spoken), len(texts))
    vits.inference_noise_scale, vits.length_scale = usual
    spectra, latents, speakers = (torch.cat(parts, dim=-1) for parts in zip(*spoken, strict=True))
    return spectra, latents, speakers


def _as_recorded(spectra: Tensor) -> Tensor:
    """At another level and tone, without the highest band, and in noise, as real clips will be."""

    def draw() -> Tensor:
        return torch.rand(len(spectra), 1, 1, device=spectra.device)

    band = torch.linspace(0, 1, spectra.shape[1], device=spectra.device)[:, None]
    tone = torch.stack([(draw() - 0.5) * torch.cos(torch.pi * k * band) for k in range(5)]).sum(0)
    kept = spectra * tone.exp() * (band < 0.65 + 0.5 * draw())
    return torch.hypot(kept, 0.05 * draw().square() * torch.randn_like(spectra))
