"""Reading a corpus for training, and reporting the clips that cannot be trained on."""

from collections.abc import Iterable, Sequence

import msgspec

from voxrecipe.ops.corpus import Clip, Corpus, audio
from voxrecipe.ops.corpus.listings import write_listing
from voxrecipe.ops.corpus.probes import probe_all
from voxrecipe.ops.training.plan import digest
from voxrecipe.runner.api import Step, Table, UserError, first_few, printable


class Recording(msgspec.Struct, frozen=True, gc=False):
    clip: Clip
    sample_rate: int
    frames: int
    digest: str = ""


class Rejects:
    """Collects a corpus's bad clips, so that all of them are reported at once."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._root = corpus, corpus.root
        self._rows = [(f.origin, f.clip or "", f.message) for f in corpus.errors]

    def add(self, clip: Clip, reason: str) -> None:
        self._rows.append((clip.origin, clip.id, reason))

    def report(self, step: Step, title: str, on_error: str, notes: Sequence[str] = ()) -> None:
        """Fail or warn, as `on_error` says. `notes` sum up faults that many clips share."""
        self._corpus.announce(step)
        step.show(self._corpus.reading.table(f"How {printable(self._root.name)} was read"))
        if not self._rows:
            return
        columns = ["where", "clip", "reason"]
        step.show(Table(title=title, columns=columns, rows=[list(row) for row in self._rows]))
        lines = [printable(": ".join(filter(None, row))) for row in self._rows]
        listing = step.work / f"{title.lower().replace(' ', '-')}.txt"
        write_listing(listing, lines)
        listed = [*notes, *first_few(lines, see=listing)]
        count = f"{self._root}: {len(lines)} of its clips"
        if on_error == "fail":
            heading = f"{count} cannot be used. Fix them, or set on_error: skip."
            raise UserError("\n  ".join([heading, *listed]))
        step.warn("\n  ".join([f"{count} are left out.", *listed]))


def measure(clips: Sequence[Clip], rejects: Rejects, step: Step) -> list[Recording]:
    """Open each clip, since a manifest's rate and duration may be wrong or rounded."""
    sources = [clip.audio for clip in clips]
    digests = [each or "" for each in step.digests(sources)]
    probed = probe_all(sources, digests, step)
    recordings = []
    for clip, found, content in zip(clips, probed, digests, strict=True):
        if isinstance(found, audio.AudioError):
            rejects.add(clip, found.reason)
        else:
            recordings.append(Recording(clip, found.sample_rate, found.frames, content))
    return recordings


def content_of(files: Iterable[str], step: Step) -> str:
    return digest(step.digests(list(files)))
