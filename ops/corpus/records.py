"""A corpus as every op sees it, whatever its layout."""

from pathlib import Path
from typing import Literal

import msgspec

from voxrecipe.ops.corpus.findings import Finding
from voxrecipe.ops.corpus.text import TextRules

Layout = Literal["ljspeech", "speakers", "plain", "audiofolder", "manifest", "instructs2s"]


class Clip(msgspec.Struct, frozen=True, gc=False):
    """A field is None where the corpus does not state it."""

    id: str
    """Unique in the corpus, and the same wherever the corpus lies. It may hold `/`."""
    audio: str
    """Absolute path. A string, since a million `Path` objects cost seconds."""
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


class Corpus(msgspec.Struct, frozen=True):
    root: Path
    layout: Layout
    clips: list[Clip]
    """The clips without an error. Their files exist, but have not been opened."""
    findings: list[Finding]
    text_rules: TextRules | None = None
    """The rules that `resample` has already applied to these transcripts."""

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]
