"""The family `vits`: voices, with the model, losses and tokenizer of coqui-tts."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta

from voxrecipe.ops.checkpoint import read_foreign_config
from voxrecipe.ops.families import Family, lazy
from voxrecipe.ops.families.vits.settings import VitsModel
from voxrecipe.ops.optim.settings import AdamWSettings
from voxrecipe.ops.training.params import (
    AudioTaskParams,
    LearningRate,
    MaxGradNorm,
    Optimizer,
    Schedule,
)
from voxrecipe.runner.api import Problem, UsageError, missing_extra, param


class VitsParams(AudioTaskParams, kw_only=True, frozen=True, tag="vits"):
    """Train a Coqui VITS voice on transcribed speech. The defaults are Coqui's."""

    model: Annotated[
        VitsModel | None, param("For a voice: a `preset`, and Coqui settings to change.")
    ] = None
    alphabet: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        param("Every character that cleaned transcripts may hold. If null, those that they do."),
    ] = None
    test_sentences: Annotated[
        Annotated[list[str], Meta(max_length=10)] | None,
        param("Spoken at each evaluation. If null, two held-out transcripts."),
    ] = None
    optimizer: Optimizer = AdamWSettings(betas=(0.8, 0.99), eps=1e-9)
    lr: LearningRate = 0.0002
    schedule: Schedule = "exponential"
    max_grad_norm: MaxGradNorm = 1000.0

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from missing_extra("TTS", "vits")


def _speak(*arguments: Any, **options: Any) -> Any:
    for problem in missing_extra("TTS", "vits"):
        raise UsageError(f"speak {problem.message}")
    return lazy(f"{__name__}.speak:speak_text")(*arguments, **options)


FAMILY = Family(
    noun="VITS voice",
    params=VitsParams,
    prepare=lazy(f"{__name__}.prepare:prepare"),
    recognises=lambda path: read_foreign_config(path).get("model") == "vits",
    speak=_speak,
    libraries=("coqui-tts",),
)
