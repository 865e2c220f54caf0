"""The work of `voxrecipe speak`."""

from collections.abc import Sequence
from pathlib import Path

import torch

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.vits.voice import Voice, build_model, speak, spell
from voxrecipe.runner.api import Console, UsageError, did_you_mean


def speak_text(
    checkpoint: Path, text: str, *, speaker: str | None, seed: int, console: Console
) -> tuple[audio.Samples, int]:
    voice = Voice.at(checkpoint)
    config = voice.config()
    index = _speaker_index(
        speaker, config.speakers if config.model_args.use_speaker_embedding else []
    )
    model = build_model(config)
    tokens = spell(text, voice.text_rules, model, console.warn)
    voice.load_into(model, note=lambda only_of_the_discriminator: None)
    torch.manual_seed(seed % 2**64)
    samples, _ = speak(model.eval(), tokens, index)
    return samples.numpy(), config.audio.sample_rate


def _speaker_index(name: str | None, speakers: Sequence[str]) -> int:
    if name in speakers:
        return speakers.index(name)
    if name is not None:
        raise UsageError(f'this voice has no speaker "{name}".{did_you_mean(name, speakers)}')
    if len(speakers) > 1:
        raise UsageError(
            f"this voice has several speakers, so give --speaker: {', '.join(speakers)}"
        )
    return 0
