"""What a recipe can ask of `transcribe`."""

from typing import Annotated

from msgspec import Meta

from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.listening import DEFAULT_RECOGNIZER
from voxrecipe.runner.api import param, source


class TranscribeParams(CorpusParams, kw_only=True, frozen=True):
    data: Annotated[str, source("Clips, with or without transcripts.", DATASET)]
    recognizer: Annotated[
        str | None,
        source(f"A Whisper or a CTC model. If null, {DEFAULT_RECOGNIZER}.", hub=True),
    ] = None
    language: Annotated[
        str | None, param("The speech's language code. If null, the data's, or Whisper guesses.")
    ] = None
    max_cer: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        param(
            "Leave out a clip whose character error rate is above this. If null, transcripts are"
            " not checked."
        ),
    ] = 0.3
    on_error: OnError = "fail"
