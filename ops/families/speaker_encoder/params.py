"""The parameters of `task: speaker-encoder`."""

import os
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from voxrecipe.ops.corpus import named_files
from voxrecipe.ops.families.speaker_encoder.config import Architecture, EcapaConfig
from voxrecipe.ops.kinds import AUDIO_SUFFIXES, DATASET
from voxrecipe.ops.training.params import AudioTaskParams, MaxGradNorm
from voxrecipe.runner.api import (
    Fraction,
    NonNegativeInt,
    Params,
    PositiveFloat,
    PositiveInt,
    Problem,
    list_files,
    param,
    source,
)

MarginType = Literal["cosine", "angular"]
_Decibels = Annotated[float, Meta(ge=-60, le=60)]
_Speed = Annotated[float, Meta(ge=0.5, le=2)]


_PUBLISHED_SIZES = {
    "qwen3-tts": {"channels": 512, "embedding_dim": 1024, "sample_rate": 24000},
    "speechbrain": {"channels": 1024, "embedding_dim": 192, "sample_rate": 16000},
    "wespeaker": {"channels": 512, "embedding_dim": 192, "sample_rate": 16000},
}


class EncoderSize(Params, kw_only=True, frozen=True):
    architecture: Annotated[
        Architecture,
        param(
            "Whose ECAPA-TDNN and features. A size that is null is its published one.", added=True
        ),
    ] = "qwen3-tts"
    channels: Annotated[
        Annotated[int, Meta(ge=8, multiple_of=8)] | None, param("The width of the blocks.")
    ] = None
    embedding_dim: Annotated[PositiveInt | None, param("The length of the voice vector.")] = None
    sample_rate: Annotated[
        Annotated[int, Meta(ge=8000, le=48000)] | None,
        param("For qwen3-tts: the rate that it hears, in Hz. The mel sizes follow."),
    ] = None

    def __post_init__(self) -> None:
        for name, size in _PUBLISHED_SIZES[self.architecture].items():
            force_setattr(self, name, getattr(self, name) or size)

    def config(self) -> EcapaConfig:
        assert self.channels and self.embedding_dim and self.sample_rate
        config = EcapaConfig.of_width(self.channels, self.embedding_dim, self.architecture)
        return config.at_rate(self.sample_rate)


class Augment(Params, kw_only=True, frozen=True):
    gain_db: Annotated[
        tuple[_Decibels, _Decibels], param("The lowest and highest gain. Every crop gets one.")
    ] = (-15.0, 5.0)
    noise: Annotated[
        str | None, source("A folder of noise, such as MUSAN. If null, synthetic noise.", DATASET)
    ] = None
    noise_probability: Annotated[Fraction, param("The share of crops that get noise.")] = 0.3
    snr_db: Annotated[
        tuple[_Decibels, _Decibels], param("The lowest and highest signal-to-noise ratio.")
    ] = (5.0, 20.0)
    impulse_responses: Annotated[
        str | None, source("A folder of room impulse responses. If null, synthetic ones.", DATASET)
    ] = None
    reverb_probability: Annotated[Fraction, param("The share of crops that get a room.")] = 0.3
    speeds: Annotated[
        tuple[_Speed, ...],
        Meta(min_length=1),
        param("Each crop is played at one of these speeds, which moves its pitch too."),
    ] = (0.9, 1.0, 1.1)
    speeds_as_speakers: Annotated[
        bool, param("Whether a speaker at another speed counts as another speaker.")
    ] = False
    mask_probability: Annotated[
        Fraction, param("The share of crops whose mel gets a time mask and a frequency mask.")
    ] = 0.3
    mask_frames: Annotated[NonNegativeInt, param("The widest time mask, in frames.")] = 10
    mask_bands: Annotated[NonNegativeInt, param("The widest frequency mask, in mel bands.")] = 8

    def problems(self) -> Iterator[Problem]:
        for name in ("gain_db", "snr_db"):
            low, high = getattr(self, name)
            if low > high:
                yield Problem(f"give the lowest first: [{high:g}, {low:g}]", f"augment.{name}")
        if self.speeds_as_speakers and 1 not in self.speeds:
            yield Problem(
                "without the speed 1, the real speakers are never trained on. "
                "Add it, or set speeds_as_speakers: false",
                "augment.speeds",
            )
        for name, share in (
            ("noise", "noise_probability"),
            ("impulse_responses", "reverb_probability"),
        ):
            path = getattr(self, name)
            if path and not getattr(self, share):
                yield Problem(f"is not used while {share} is 0. Leave it out", f"augment.{name}")
            # The runner reports a missing path, and another step's output does not exist yet.
            elif path and os.access(path, os.R_OK) and not audio_files(path):
                yield Problem(no_audio_in(path), f"augment.{name}")


class SpeakerEncoderParams(AudioTaskParams, kw_only=True, frozen=True, tag="speaker-encoder"):
    """Train an ECAPA-TDNN, at any width, to tell the corpus's speakers apart."""

    model: Annotated[
        EncoderSize | None, param("The encoder's architecture and size. If null, Qwen3-TTS's.")
    ] = None
    features: Annotated[
        Literal["sherpa-onnx"] | None,
        param(
            "Learn on the features that this runtime makes, and not the model's own.", added=True
        ),
    ] = None
    eval_data: Annotated[
        str | None, source("Other speakers, for an equal error rate at each evaluation.", DATASET)
    ] = None
    crop_seconds: Annotated[
        float, Meta(ge=0.1, le=60), param("The length of each random crop.")
    ] = 2.0
    augment: Annotated[
        bool | Augment,
        param("Vary the crops' level, noise, room and speed."),
    ] = False
    margin: Annotated[Fraction, param("The margin of the AM-softmax or AAM-softmax loss.")] = 0.2
    margin_type: Annotated[
        MarginType,
        param("`cosine` takes the margin off the cosine. `angular` adds it to the angle."),
    ] = "cosine"
    margin_warmup_steps: Annotated[
        NonNegativeInt, param("Steps over which the margin rises from 0.")
    ] = 0
    scale: Annotated[PositiveFloat, param("The factor from cosines to logits.")] = 30.0
    max_grad_norm: MaxGradNorm = 5.0

    @property
    def augment_settings(self) -> Augment | None:
        return Augment() if self.augment is True else self.augment or None

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if settings := self.augment_settings:
            yield from settings.problems()
        if self.model and self.model.architecture != "qwen3-tts":
            if self.model.sample_rate != 16000:
                message = f"{self.model.architecture} hears 16,000 Hz. Leave it out"
                yield Problem(message, "model.sample_rate")
        elif self.model and self.features:
            yield Problem("needs model.architecture: speechbrain or wespeaker", "features")

    def named_files(self) -> Iterable[str]:
        return [*super().named_files(), *(named_files(self.eval_data) if self.eval_data else ())]


def audio_files(path: str) -> list[str]:
    """Those under a folder, or the file itself. MUSAN's notes and licences are passed over."""
    is_folder = os.path.isdir(path)
    files = [os.path.join(path, name) for name in list_files(path)] if is_folder else [path]
    return [file for file in files if os.path.splitext(file)[1].lower() in AUDIO_SUFFIXES]


def no_audio_in(path: str) -> str:
    suffixes = ", ".join(sorted(AUDIO_SUFFIXES))
    return f"{path} holds no audio ({suffixes}). Give a folder of recordings, or leave this out"
