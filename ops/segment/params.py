"""What a recipe can ask of `segment`."""

from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.kinds import DATASET
from voxrecipe.runner.api import NonNegativeFloat, param, source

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
    on_error: OnError = "fail"
