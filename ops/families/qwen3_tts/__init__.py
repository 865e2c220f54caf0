"""The family `qwen3-tts`: the talker and the code predictor of a Qwen3-TTS Base model."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.corpus import OnError
from voxrecipe.ops.families import Family, any_gguf, lazy
from voxrecipe.ops.families.formats import Format
from voxrecipe.ops.families.qwen3_tts import exported
from voxrecipe.ops.families.qwen3_tts.config import is_qwen3_tts
from voxrecipe.ops.kinds import CHECKPOINT, TOKENS
from voxrecipe.ops.training.params import BatchSize, Lora, MaxDuration, TrainingParams
from voxrecipe.runner.api import Problem, param, source


class Qwen3TtsParams(TrainingParams, kw_only=True, frozen=True, tag="qwen3-tts"):
    data: Annotated[str, source("The output of a `tokenize` step.", TOKENS)]
    model: Annotated[str, source("A Qwen3-TTS Base model.", CHECKPOINT, hub=True)]
    language: Annotated[
        Annotated[str, Meta(pattern=r"^[A-Za-z]{2,}([-_][A-Za-z0-9]+)*$")] | None,
        param(
            "The clips' language, such as `en`. One that Qwen3-TTS lacks gets a new token.",
            added=True,
        ),
    ] = None
    max_duration: MaxDuration = 30.0
    on_error: OnError = "fail"
    lora: Lora = True
    batch_size: BatchSize = 4

    @property
    def peak_lr(self) -> float:
        """With AdamW, LoRA's usual 1e-4, or else the 1e-5 that ms-swift tunes this model at."""
        return self.lr or round((0.1 if self.lora else 0.01) * super().peak_lr, 12)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if not self.language or self.language.lower() == "auto":
            yield Problem("give the clips' language, such as language: en. llama.cpp needs one")


FAMILY = Family(
    noun="Qwen3-TTS voice",
    params=Qwen3TtsParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    data=TOKENS,
    recognises=exported.is_ours,
    takes_if_asked=is_qwen3_tts,
    side_files=exported.side_files,
    fixed_by_checkpoint=("model",),
    base_model="model",
    formats={
        "gguf": Format(
            export=lazy(f"{__name__}.export:export_gguf"),
            dtypes=("f16", "f32", "q8_0"),
            result="samples",
            command=exported.command,
            verify_options=any_gguf.TensorOptions,
            verifier=lazy(f"{__name__}.verifier:verifier"),
            verify_problems=any_gguf.ggml_problems,
        )
    },
    best_by=("held_out_loss", "held_out_talker_loss", "held_out_predictor_loss"),
    speaker=lazy(f"{__name__}.speak:load_speaker"),
    libraries=("gguf", "peft", "transformers"),
)
