"""The parameters of the task `vits`."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.optim.settings import AdamWSettings
from voxrecipe.ops.training.params import LearningRate, MaxGradNorm, Optimizer, Schedule
from voxrecipe.ops.training.plan import Plan
from voxrecipe.ops.training.tasks.audio_params import AudioTaskParams
from voxrecipe.ops.training.tasks.vits.settings import VitsModel
from voxrecipe.runner.api import Problem, Step, missing_extra, param


class VitsParams(AudioTaskParams, kw_only=True, frozen=True, tag="vits"):
    """Train a Coqui VITS voice on transcribed speech. The defaults are Coqui's."""

    model: Annotated[VitsModel | None, param("A `preset`, and Coqui settings on top of it.")] = None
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

    def prepare(self, checkpoint: str | None, step: Step) -> Plan:
        from voxrecipe.ops.training.tasks.vits.prepare import prepare

        return prepare(self, checkpoint, step)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from missing_extra("TTS", "vits")
