"""Facts about clips, remembered by content so that a later run need not open them."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import TypeVar

import msgspec

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.digests import clip_digests
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.runner.api import Step

R = TypeVar("R")


class Recording(msgspec.Struct, frozen=True, gc=False):
    clip: Clip
    sample_rate: int
    frames: int
    digest: str = ""

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


def measure(clips: Sequence[Clip], rejects: Rejects, step: Step) -> list[Recording]:
    """Open each clip, since a manifest's rate and duration may be wrong or rounded."""

    def probe(source: str) -> tuple[int, int]:
        rate, _, frames = audio.probe(source)
        return rate, frames

    # Decoders disagree about the padding of a lossy file.
    decoders = version("av"), version("soundfile")
    found = map_clips("checking", probe, tuple[int, int], decoders, clips, rejects, step)
    return [Recording(clip, *size, digest) for clip, size, digest in found]


def map_clips(
    label: str,
    work: Callable[[str], R],
    kind: type[R],
    method: object,
    clips: Sequence[Clip],
    rejects: Rejects,
    step: Step,
    threads: int | None = None,
) -> list[tuple[Clip, R, str]]:
    """Each good clip, with what `work` makes of its audio by this `method`, and with its digest.

    A fault is not remembered, so a bad clip is opened every time.
    """
    digests = [each or "" for each in clip_digests([clip.audio for clip in clips], step)]
    memo = step.memo(kind)
    prefix = memo.key(label, method)[:8]
    keys = [prefix + digest[:24] for digest in digests]
    known = memo.find(keys)
    new = {clip.audio: key for clip, key in zip(clips, keys, strict=True) if key not in known}
    found: dict[str, R] = {}
    faults: dict[str, audio.AudioError] = {}

    def attempt(source: str) -> None:
        try:
            found[new[source]] = result = work(source)
        except audio.AudioError as error:
            faults[source] = error
            return
        if threads:  # Such work is slow enough to save from a kill.
            memo.add({new[source]: result})

    try:
        step.map(label, attempt, list(new), threads)
    finally:
        memo.add({} if threads else found)
    known |= found
    good = []
    for clip, key, digest in zip(clips, keys, digests, strict=True):
        if fault := faults.get(clip.audio):
            rejects.add(clip, fault.reason, fault.check)
        else:
            good.append((clip, known[key], digest))
    return good
