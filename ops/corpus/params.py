"""The parameters of every op that reads a corpus."""

from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar, Literal

import msgspec

from voxrecipe.ops.corpus.layouts.columns import require_roles
from voxrecipe.ops.corpus.reader import named_files, read_corpus
from voxrecipe.ops.corpus.records import Corpus, Layout, Microphone
from voxrecipe.ops.corpus.scan import require_encoding
from voxrecipe.ops.corpus.speakers import compile_pattern
from voxrecipe.runner.api import Params, PositiveInt, Problem, UsageError, param

OnError = Annotated[
    Literal["fail", "skip"],
    param(
        "Whether a bad clip fails the step or is left out. Either way, good clips are "
        "finished and bad ones listed."
    ),
]
LayoutChoice = Annotated[
    Layout | None, param("How the corpus is arranged. If null, it is detected.")
]
Encoding = Annotated[
    str, param("The transcripts' encoding, such as cp1251 or utf-16. Never guessed.")
]
SpeakerPattern = Annotated[
    str | None,
    param("Where a clip's path names its speaker: `{speaker}/*/*`, or `*_{speaker}_*.wav`."),
]
Columns = Annotated[
    dict[str, str | PositiveInt | None],
    param("The column for a role, by name or number: `{text: caption, speaker: 3}`."),
]
MicrophoneChoice = Annotated[
    Microphone, param("Which of VCTK's two recordings of an utterance to take.")
]
SplitChoice = Annotated[
    str | None,
    param(
        "Which of the corpus's own splits to read: `test`, `en/train` or `all`. If null, "
        "`evaluate` takes the test split, and other ops leave it and the validation split out.",
        added=True,
    ),
]


class CorpusParams(Params, kw_only=True, frozen=True):
    reference_title: ClassVar[str] = "Corpus parameters"

    layout: LayoutChoice = None
    encoding: Encoding = "utf-8"
    speaker_pattern: SpeakerPattern = None
    columns: Columns = msgspec.field(default_factory=dict)
    microphone: MicrophoneChoice = "mic1"
    split: SplitChoice = None

    def read_corpus(
        self, path: str, pairs_file: str | None = None, *, held_out: bool = False
    ) -> Corpus:
        return read_corpus(
            path,
            layout=self.layout,
            encoding=self.encoding,
            pairs_file=pairs_file,
            speaker_pattern=self.speaker_pattern,
            columns=self.columns,
            microphone=self.microphone,
            split=self.split,
            held_out=held_out,
            guess_speakers=False,
        )

    def files_named_by(self, path: str, pairs_file: str | None = None) -> list[str]:
        """For `Op.reads`."""
        return named_files(
            path,
            layout=self.layout,
            encoding=self.encoding,
            pairs_file=pairs_file,
            columns=self.columns,
        )

    def corpus_problems(self) -> Iterator[Problem]:
        """For `Op.check`."""
        checks: dict[str, Callable[[], object]] = {
            "encoding": lambda: require_encoding(self.encoding),
            "speaker_pattern": lambda: compile_pattern(self.speaker_pattern or "{speaker}"),
            "columns": lambda: require_roles(self.columns),
        }
        for parameter, check in checks.items():
            try:
                check()
            except UsageError as error:
                yield Problem(str(error), parameter)
