"""What a recipe can ask of `segment`."""

from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.kinds import CHECKPOINT, DATASET, MODEL
from voxrecipe.runner.api import NonNegativeFloat, PositiveInt, param, source

DEFAULT_ALIGNER = "facebook/wav2vec2-base-960h"


class SegmentParams(CorpusParams, kw_only=True, frozen=True):
    input: Annotated[
        str, source("A recording, or a corpus of them, each perhaps with its text.", DATASET)
    ]
    min_duration: Annotated[NonNegativeFloat, param("The shortest clip, in seconds.")] = 1.0
    max_duration: Annotated[float, Meta(ge=1, le=120), param("The longest clip, in seconds.")] = (
        12.0
    )
    aligner: Annotated[
        str | None,
        source(f"A CTC model that aligns scripts. If null, {DEFAULT_ALIGNER}.", hub=True),
    ] = None
    language: Annotated[
        str | None, param("The texts' language code. Its rules spell numbers for the aligner.")
    ] = None
    speakers: Annotated[
        PositiveInt | None,
        param("How many people speak in all. If null, it finds out. With 1, no encoder runs."),
    ] = None
    speaker_encoder: Annotated[
        str | None,
        source("Tells the voices apart. If null, CAM++ from the hub.", CHECKPOINT, MODEL, hub=True),
    ] = None
    keep_background: Annotated[
        bool, param("Also keep clips with music or noise that their speaker's others lack.")
    ] = False
    on_error: OnError = "fail"
