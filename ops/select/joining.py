"""Several corpora as one."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from voxrecipe.ops.corpus import Clip, Corpus, Reading
from voxrecipe.runner.api import UsageError


class Joined(NamedTuple):
    corpus: Corpus
    names: Sequence[str]
    """Of the corpora, if they are several. Each begins the ids of its clips."""

    def own(self, name: str) -> str:
        """A clip's id or a speaker's name, as its own corpus has it."""
        first, slash, rest = name.partition("/")
        return rest if slash and first in self.names else name


def join(paths: Sequence[str], corpora: Sequence[Corpus]) -> Joined:
    """A name that several corpora use may mean several people, so it gains its corpus's."""
    if len(corpora) == 1:
        return Joined(corpora[0], ())
    names = _names(paths)
    uses = Counter(name for corpus in corpora for name in {clip.speaker for clip in corpus.clips})

    def renamed(clip: Clip, name: str) -> Clip:
        speaker = f"{name}/{clip.speaker}" if uses[clip.speaker] > 1 else clip.speaker
        return replace(
            clip,
            id=f"{name}/{clip.id}",
            speaker=speaker if clip.speaker else name,
            origin=f"{name}/{clip.origin}",
            reply_to=clip.reply_to and f"{name}/{clip.reply_to}",
        )

    named = list(zip(names, corpora, strict=True))
    clips = [renamed(clip, name) for name, corpus in named for clip in corpus.clips]
    findings = [
        replace(each, clip=each.clip and f"{name}/{each.clip}", origin=f"{name}/{each.origin}")
        for name, corpus in named
        for each in corpus.findings
    ]
    notes = [f"{name}: {note}" for name, corpus in named for note in corpus.reading.notes]
    layout, text, speakers = (
        " and ".join(f"{getattr(corpus.reading, field)} in {name}" for name, corpus in named)
        for field in ("layout", "text", "speakers")
    )
    first = corpora[0]
    rules = first.text_rules if all(c.text_rules == first.text_rules for c in corpora) else None
    root = Path(os.path.commonpath([corpus.root for corpus in corpora]))
    reading = Reading(layout, text, speakers, notes=notes)
    return Joined(Corpus(root, first.layout, clips, findings, rules, reading), names)


def _names(paths: Sequence[str]) -> list[str]:
    """The last name of each path, with as many folders above it as tell it from the others."""
    if len(set(paths)) < len(paths):
        raise UsageError(f'"input" lists {max(paths, key=paths.count)} twice.')
    # A step's output is known by the step.
    steps = [Path(path).parts[: -1 if Path(path).name == "dataset" else None] for path in paths]
    names = []
    for own in steps:
        depth = 1
        while sum(other[-depth:] == own[-depth:] for other in steps) > 1 and depth < len(own):
            depth += 1
        names.append("-".join(own[-depth:]))
    return names
