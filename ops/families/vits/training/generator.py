"""The generator's pass over a batch: encode, align, and decode one segment of each clip."""

from dataclasses import dataclass

import torch
from torch import Tensor
from TTS.tts.models.vits import Vits

from voxrecipe.ops.families.vits.training import alignment, spectra
from voxrecipe.ops.training.task import Batch


@dataclass(frozen=True)
class Generated:
    waves: Tensor
    real_waves: Tensor
    """The segment that `waves` should equal."""
    real_mel: Tensor
    kl: Tensor
    """For each frame."""
    duration: Tensor
    """The duration predictor's loss, for each token."""


def generate(vits: Vits, batch: Batch) -> Generated:
    args, audio, speakers = vits.args, vits.config.audio, batch["speakers"]
    speaker = vits.emb_g(speakers)[..., None] if args.use_speaker_embedding else None
    language = None
    if args.use_language_embedding:  # A model of ours has one language.
        language = vits.emb_l(torch.zeros_like(speakers))[..., None]

    text, mean, log_deviation, token_mask = vits.text_encoder(
        batch["tokens"], batch["token_counts"], lang_emb=language
    )
    spectrogram = spectra.magnitudes(batch["waves"], audio)
    latents, _, posterior_log_deviation, frame_mask = vits.posterior_encoder(
        spectrogram, batch["frame_counts"], g=speaker
    )
    flowed = vits.flow(latents, frame_mask, g=speaker).float()

    # Half precision cannot tell the paths' likelihoods apart.
    with torch.autocast(text.device.type, enabled=False):
        mean, log_deviation = mean.float(), log_deviation.float()
        scores = alignment.likelihoods(flowed, mean, log_deviation)
        path = alignment.align(scores, batch["frame_counts"], batch["token_counts"])
        durations = path.sum(dim=1, keepdim=True)
        duration = _duration_loss(vits, text, token_mask.float(), durations, speaker, language)
        mean, log_deviation = (torch.cat([mean, log_deviation], dim=1) @ path.mT).chunk(2, dim=1)
        error = (flowed - mean).square() * torch.exp(-2 * log_deviation)
        kl = log_deviation - posterior_log_deviation + (error - 1) / 2
        kl = (kl * frame_mask).sum() / batch["frame_counts"].sum()

    size, hop = vits.spec_segment_size, audio.hop_length
    choices = (batch["frame_counts"] - size).clamp(min=0) + 1
    first = (torch.rand(len(choices), device=text.device) * choices).long()
    waves = batch["waves"][..., spectra.margin_of(audio) :]
    real_mel = spectra.to_mel(segments(spectrogram, first, size), audio)
    return Generated(
        waves=vits.waveform_decoder(segments(latents, first, size), g=speaker),
        real_waves=segments(waves, first * hop, size * hop),
        real_mel=real_mel * segments(frame_mask, first, size),
        kl=kl,
        duration=duration,
    )


def _duration_loss(
    vits: Vits,
    text: Tensor,
    mask: Tensor,
    durations: Tensor,
    speaker: Tensor | None,
    language: Tensor | None,
) -> Tensor:
    def as_input(tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        return (tensor.detach() if vits.args.detach_dp_input else tensor).float()

    speaker_condition = speaker if vits.args.condition_dp_on_speaker else None
    given = {"g": as_input(speaker_condition), "lang_emb": as_input(language)}
    losses: Tensor
    if vits.args.use_sdp:
        with text.device:  # It would draw its noise on the CPU.
            losses = vits.duration_predictor(as_input(text), mask, durations, **given)
    else:
        predicted = vits.duration_predictor(as_input(text), mask, **given)
        losses = (predicted - torch.log(durations + 1e-6) * mask).square()
    return losses.sum() / mask.sum()


def segments(values: Tensor, first: Tensor, size: int) -> Tensor:
    """`size` steps of each clip, from its `first`."""
    index = first[:, None, None] + torch.arange(size, device=values.device)
    return values.gather(2, index.clamp(max=values.shape[2] - 1).expand(-1, values.shape[1], -1))
