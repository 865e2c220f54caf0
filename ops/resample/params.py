"""What a recipe can ask of `resample`."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.corpus.text import TextEdits
from voxrecipe.ops.kinds import DATASET
from voxrecipe.runner.api import (
    NonNegativeFloat,
    Params,
    PositiveFloat,
    PositiveInt,
    Problem,
    param,
    source,
)


class Trim(Params, kw_only=True, frozen=True):
    below: Annotated[
        PositiveFloat, param("Silence is whatever lies this many dB below the loudest moment.")
    ] = 40.0
    margin: Annotated[NonNegativeFloat, param("Seconds of silence to keep at each end.")] = 0.1


class ResampleParams(CorpusParams, kw_only=True, frozen=True):
    input: Annotated[
        str,
        source("A corpus in any layout: its folder, or the file that lists its clips.", DATASET),
    ]
    sample_rate: Annotated[
        Annotated[int, msgspec.Meta(ge=4_000, le=192_000)], param("The output's rate, in Hz.")
    ] = 22050
    format: Annotated[Literal["wav", "flac"], param("The output's format, 16-bit in both.")] = "wav"
    trim_silence: Annotated[bool | Trim, param("Cut the silence from both ends.")] = False
    peak: Annotated[
        Annotated[float, msgspec.Meta(ge=-60, le=0)] | None,
        param("Scale each clip's peak to this level in dBFS, such as -1."),
    ] = None
    loudness: Annotated[
        Annotated[float, msgspec.Meta(ge=-60, le=0)] | None,
        param("Scale each clip to this loudness in LUFS (ITU-R BS.1770), such as -23."),
    ] = None
    min_duration: Annotated[
        NonNegativeFloat | None, param("The shortest clip to keep, in seconds after trimming.")
    ] = None
    max_duration: Annotated[
        PositiveFloat | None, param("The longest clip to keep, in seconds after trimming.")
    ] = None
    language: Annotated[
        str | None,
        param("The transcripts' language code. uz and en have their spelling and numbers tidied."),
    ] = None
    text_rules: Annotated[
        TextEdits | None, param("Replacements of your own, added to the language's rules.")
    ] = None
    on_error: OnError = "fail"
    workers: Annotated[
        PositiveInt | None,
        param("Clips converted at once. If null, one for each core.", affects_result=False),
    ] = None


class AudioSettings(msgspec.Struct, frozen=True):
    """The parameters that decide a clip's audio. With its content, they are its cache key."""

    sample_rate: int
    format: str
    trim: Trim | None
    peak: float | None
    loudness: float | None
    min_duration: None = None
    max_duration: None = None
    """The limits decide no audio. Stored clips are keyed and named with these two nulls."""


def check(params: ResampleParams) -> Iterator[Problem]:
    yield from params.corpus_problems()
    if params.peak is not None and params.loudness is not None:
        yield Problem('"peak" and "loudness" both set the level. Keep one.', "loudness")
    if params.max_duration is not None and (params.min_duration or 0) > params.max_duration:
        yield Problem('"min_duration" is above "max_duration", so no clip fits.', "min_duration")
