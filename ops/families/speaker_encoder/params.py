"""The parameters of `task: speaker-encoder`."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.corpus import named_files
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.training.params import AudioTaskParams, MaxGradNorm
from voxrecipe.runner.api import Fraction, Params, PositiveFloat, PositiveInt, param, source


class EncoderSize(Params, kw_only=True, frozen=True):
    channels: Annotated[int, Meta(ge=8, multiple_of=8), param("The width of the blocks.")] = 512
    embedding_dim: Annotated[PositiveInt, param("The length of the voice vector.")] = 1024


class SpeakerEncoderParams(AudioTaskParams, kw_only=True, frozen=True, tag="speaker-encoder"):
    """Train the Qwen3-TTS speaker encoder, at any width, to tell the corpus's speakers apart."""

    model: Annotated[EncoderSize | None, param("If null, the size in Qwen3-TTS.")] = None
    eval_data: Annotated[
        str | None, source("Other speakers, for an equal error rate at each evaluation.", DATASET)
    ] = None
    crop_seconds: Annotated[
        float, Meta(ge=0.1, le=60), param("The length of each random crop.")
    ] = 2.0
    margin: Annotated[Fraction, param("Taken off the true speaker's cosine in the loss.")] = 0.2
    scale: Annotated[PositiveFloat, param("Turns cosines into logits.")] = 30.0
    max_grad_norm: MaxGradNorm = 5.0

    def named_files(self) -> Iterable[str]:
        return [*super().named_files(), *(named_files(self.eval_data) if self.eval_data else ())]
