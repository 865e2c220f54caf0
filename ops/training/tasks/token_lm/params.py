"""The parameters of the task `token-lm`."""

from typing import Annotated, Literal

from msgspec import Meta

from voxrecipe.ops.kinds import CHECKPOINT, TOKENS
from voxrecipe.ops.training.params import BatchSize, TrainingParams
from voxrecipe.ops.training.plan import Plan
from voxrecipe.runner.api import PositiveInt, Step, param, source

Format = Literal["dialogue", "text-to-speech", "speech"]


class TokenLmParams(TrainingParams, kw_only=True, frozen=True, tag="token-lm"):
    data: Annotated[str, source("The output of a `tokenize` step.", TOKENS)]
    model: Annotated[
        str, source("A causal language model: a hub id or a folder.", CHECKPOINT, hub=True)
    ]
    trust_remote_code: Annotated[
        bool, param("Allow the code that comes with the model to run.")
    ] = False
    format: Annotated[
        Format | None,
        param(
            "What precedes the speech to learn: a user's turn, its transcript, or nothing. "
            "If null, the first of these that the data has."
        ),
    ] = None
    num_codebooks: Annotated[
        PositiveInt | None, param("Train on this many of the first codebooks. If null, on all.")
    ] = None
    max_length: Annotated[
        Annotated[int, Meta(ge=16)] | None,
        param("Longer examples are cut. If null, the model's own limit, but at most 2048 tokens."),
    ] = None
    batch_size: BatchSize = 4

    def prepare(self, checkpoint: str | None, step: Step) -> Plan:
        from voxrecipe.ops.training.tasks.token_lm.prepare import prepare

        return prepare(self, checkpoint or self.model, step)
