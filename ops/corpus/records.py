"""A corpus as every op sees it, whatever its layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from voxrecipe.ops.corpus.findings import Finding
from voxrecipe.ops.corpus.text import TextRules
from voxrecipe.runner.api import Cell, Table, printable, split_part

T = TypeVar("T")
Layout = Literal[
    "ljspeech",
    "speakers",
    "plain",
    "audiofolder",
    "manifest",
    "instructs2s",
    "kaldi",
    "lhotse",
    "speechbrain",
    "commonvoice",
    "mls",
    "fleurs",
    "css10",
]
Microphone = Literal["mic1", "mic2", "both"]


class Source(msgspec.Struct, frozen=True, gc=False):
    """The recording that a clip was cut from, and the clip's place in it, in seconds."""

    file: str
    start: float
    end: float


class Clip(msgspec.Struct, frozen=True, gc=False):
    """A field is None where the corpus does not state it."""

    id: str
    """Unique in the corpus, and the same wherever the corpus lies. It may hold `/`."""
    audio: str
    """Absolute path. A string, since a million `Path` objects cost seconds.

    For a part of a file, it ends like `talk.mp3#t=1.5,3.25`, which `audio.load` understands.
    """
    speaker: str | None = None
    text: str | None = None
    original_text: str | None = None
    """The transcript before normalisation, where the corpus keeps both."""
    duration: float | None = None
    sample_rate: int | None = None
    origin: str = ""
    """Where to look: `metadata.csv:212`, or the clip's path, relative to the corpus."""
    reply_to: str | None = None
    """The id of the clip that this one answers."""
    source: Source | None = None
    text_by: str | None = None
    """The recognizer that wrote the text, unless a person did."""
    quality: float | None = None
    """DNSMOS's overall score, if `select` has measured it."""

    @property
    def file(self) -> str:
        """The file that the clip is, or is a part of."""
        return split_part(self.audio)[0]


class Reading(msgspec.Struct, frozen=True):
    """How a corpus was understood, for a person to check. It holds no absolute path."""

    layout: str = ""
    text: str = ""
    """Where the transcripts came from."""
    speakers: str = ""
    sample: str = ""
    """The first clip."""
    notes: list[str] = []
    """Choices that the reader made, and the files and columns that it had no use for."""

    def rows(self) -> list[tuple[str, str]]:
        rows = [
            ("layout", self.layout),
            ("text from", self.text),
            ("speakers from", self.speakers),
            ("first clip", self.sample),
            *(("note", note) for note in self.notes),
        ]
        return [(label, printable(value)) for label, value in rows if value]

    def table(self, title: str = "How the corpus was read") -> Table:
        rows: list[list[Cell]] = [[*row] for row in self.rows()]
        return Table(title=title, columns=["what", "how"], rows=rows, folded=not self.notes)

    def one_line(self) -> str:
        return f"read as {self.layout}; text from {self.text}; speakers from {self.speakers}"


class Corpus(msgspec.Struct, frozen=True):
    root: Path
    layout: Layout
    clips: list[Clip]
    """The clips without an error. Their files exist, but have not been opened."""
    findings: list[Finding]
    text_rules: TextRules | None = None
    """The rules that `resample` has already applied to these transcripts."""
    reading: Reading = msgspec.field(default_factory=Reading)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def spread(items: Sequence[T], most: int) -> list[T]:
    """A sample from all over, in order."""
    size = min(len(items), most)
    return [items[index * len(items) // size] for index in range(size)]
