"""What a recipe can ask of `select`."""

from typing import Annotated, Literal

from msgspec import Meta

from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.kinds import CHECKPOINT, DATASET, MODEL
from voxrecipe.runner.api import NonNegativeFloat, PositiveFloat, param, source

_Names = Annotated[list[str | int], Meta(min_length=1)]


class SelectParams(CorpusParams, kw_only=True, frozen=True):
    input: Annotated[
        str | Annotated[list[str], Meta(min_length=1)],
        source("A corpus, or a list of them.", DATASET, path_matters="relative"),
    ]
    corrections: Annotated[
        str | None, source("A CSV table that replaces clips' texts or speakers, or drops clips.")
    ] = None
    speakers: Annotated[
        str | int | _Names | dict[str, _Names] | None,
        param("Keep only these speakers. `{me: [a, b]}` also makes a and b one, called me."),
    ] = None
    like: Annotated[
        str | None, source("Keep only the voice of this recording or folder.", DATASET)
    ] = None
    speaker_encoder: Annotated[
        str | None,
        source("For `like`. If null, CAM++ from the hub.", CHECKPOINT, MODEL, hub=True),
    ] = None
    min_duration: Annotated[NonNegativeFloat | None, param("The shortest clip, in seconds.")] = None
    max_duration: Annotated[PositiveFloat | None, param("The longest clip, in seconds.")] = None
    min_quality: Annotated[
        Annotated[float, Meta(ge=1, le=5)] | None,
        param(
            "The lowest overall DNSMOS to keep. 1 measures and keeps all. If null, nothing is "
            "measured."
        ),
    ] = None
    held_out: Annotated[
        float, Meta(ge=0, lt=1), param("About this share goes to the output `held_out`.")
    ] = 0.0
    held_out_by: Annotated[
        Literal["clip", "speaker"], param("With `speaker`, nobody is on both sides.")
    ] = "clip"
    on_error: OnError = "fail"

    @property
    def inputs(self) -> list[str]:
        return self.input if isinstance(self.input, list) else [self.input]

    @property
    def new_names(self) -> dict[str, str]:
        """For each speaker to keep, the name that they go on under."""
        if isinstance(self.speakers, dict):
            return {str(old): new for new, olds in self.speakers.items() for old in olds}
        names = self.speakers if isinstance(self.speakers, list) else [self.speakers]
        return {str(name): str(name) for name in names if name is not None}
