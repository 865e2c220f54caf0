"""The family `speaker-encoder`: the ECAPA-TDNN of Qwen3-TTS, at any width."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from voxrecipe import cpp_check
from voxrecipe.ops.checkpoint import holds_tensor, read_foreign_config
from voxrecipe.ops.corpus import named_files
from voxrecipe.ops.families import Family, Format, VerifyOptions, lazy
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.training.params import AudioTaskParams, MaxGradNorm
from voxrecipe.runner.api import (
    Fraction,
    Params,
    PositiveFloat,
    PositiveInt,
    Problem,
    Step,
    param,
    source,
)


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


def _recognises(path: Path) -> bool:
    is_qwen = "speaker_encoder_config" in read_foreign_config(path)
    return is_qwen or holds_tensor(path, "mfa.conv.weight")


def _gguf_verifier(
    options: VerifyOptions, step: Step | None
) -> Callable[[str], cpp_check.FileReport]:
    load = lazy(f"{__name__}.reference:load_reference")  # Only a checkpoint needs PyTorch.
    reference = load(options.checkpoint, options.audio, step) if options.checkpoint else None
    return partial(
        cpp_check.verify, reference=reference, strict=options.strict, max_error=options.max_error
    )


FAMILY = Family(
    noun="speaker encoder",
    params=SpeakerEncoderParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    recognises=_recognises,
    fixed_by_checkpoint=("model",),
    formats={
        "gguf": Format(
            export=lazy(f"{__name__}.export:export"),
            dtypes=("f16", "f32", "bf16", "q8_0"),
            result="embedding",
            takes=("audio",),
            verifier=_gguf_verifier,
            verify_problems=lambda: [] if cpp_check.is_built() else [Problem(cpp_check.NOT_BUILT)],
        )
    },
    libraries=("gguf", "librosa", "safetensors"),
)
