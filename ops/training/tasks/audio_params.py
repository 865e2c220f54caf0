"""What the tasks that read audio have in common."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from voxrecipe.ops.corpus import Corpus, CorpusParams, Layout, OnError, named_files, read_corpus
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.runner.api import Problem, param, source


class AudioTaskParams(TrainingParams, kw_only=True, frozen=True):
    data: Annotated[str, source("The speech to train on: a dataset, or any corpus.", DATASET)]
    layout: Annotated[Layout | None, param("As for `resample`, if `data` is a corpus.")] = None
    encoding: Annotated[str, param("As for `resample`, if `data` is a corpus.")] = "utf-8"
    on_error: OnError = "fail"

    def read_data(self) -> Corpus:
        return read_corpus(self.data, layout=self.layout, encoding=self.encoding)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from CorpusParams(encoding=self.encoding).corpus_problems()

    def named_files(self) -> Iterable[str]:
        return named_files(self.data, layout=self.layout, encoding=self.encoding)
