"""Writing a dataset that names its clips' audio where it lies."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from voxrecipe.ops.corpus import Clip, parts
from voxrecipe.ops.corpus.dataset import Entry, write_dataset
from voxrecipe.ops.corpus.text import TextRules
from voxrecipe.runner.api import Step


def write_references(
    output: Path, clips: Sequence[Clip], rules: TextRules | None, step: Step
) -> None:
    @cache
    def from_output(folder: str) -> str:
        path = step.relative(os.path.join(os.path.realpath(folder), ""))
        return path if os.path.isabs(path) else f"../{path}"

    entries = []
    for clip in clips:
        file, part = parts.parse(clip.audio) if "#" in clip.audio else (clip.audio, None)
        folder, _, name = file.rpartition("/")
        entry = Entry.of(clip, from_output(folder) + name, clip.duration or 0, clip.sample_rate)
        if part and part.in_samples:
            entry.start_sample, entry.end_sample = part.start, part.end
        elif part:
            entry.start, entry.end = part.start, part.end
        entry.channel = part.channel if part else None
        entries.append(entry)
    # Later steps see only this folder change, so it must change when the audio does.
    digests = "".join(filter(None, step.digests([clip.audio for clip in clips])))
    write_dataset(output, entries, rules, hashlib.sha256(digests.encode()).hexdigest())
