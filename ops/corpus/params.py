"""The parameters of every op that reads a corpus."""

from collections.abc import Iterator
from typing import Annotated, Literal

from voxrecipe.ops.corpus.records import Layout
from voxrecipe.ops.corpus.scan import require_encoding
from voxrecipe.runner.api import Params, Problem, UsageError, param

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

    def corpus_problems(self) -> Iterator[Problem]:
        """For `Op.check`."""
        try:
            require_encoding(self.encoding)
        except UsageError as error:
            yield Problem(str(error), "encoding")
