"""The parameters of every op that reads a corpus."""

from typing import Annotated, Literal

from voxrecipe.ops.corpus.records import Layout
from voxrecipe.runner.api import Params, param

OnError = Annotated[
    Literal["fail", "skip"],
    param(
        "Whether a bad clip fails the step or is only left out. Either way the good clips are "
        "finished and every bad one is listed."
    ),
]


class CorpusParams(Params, kw_only=True, frozen=True):
    layout: Annotated[
        Layout | None, param("How the corpus is arranged. Needed only to settle a doubt.")
    ] = None
    encoding: Annotated[
        str, param("The encoding of the transcripts, such as cp1251 or utf-16. Never guessed.")
    ] = "utf-8"
