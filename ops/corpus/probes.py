"""The rate and length of clips, remembered by content so that a later run need not open them."""

from collections.abc import Sequence
from importlib.metadata import version

import msgspec

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.digests import clip_digests
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.runner.api import Step


class Recording(msgspec.Struct, frozen=True, gc=False):
    clip: Clip
    sample_rate: int
    frames: int
    digest: str = ""

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


def measure(clips: Sequence[Clip], rejects: Rejects, step: Step) -> list[Recording]:
    """Open each clip, since a manifest's rate and duration may be wrong or rounded.

    A fault is not remembered, so a bad clip is opened every time.
    """
    digests = [each or "" for each in clip_digests([clip.audio for clip in clips], step)]
    memo = step.memo(tuple[int, int])
    # Decoders disagree about the padding of a lossy file.
    decoders = memo.key(version("av"), version("soundfile"))[:8]
    keys = [decoders + digest[:24] for digest in digests]
    known = memo.find(keys)
    new = {clip.audio: key for clip, key in zip(clips, keys, strict=True) if key not in known}
    found: dict[str, tuple[int, int]] = {}
    faults: dict[str, audio.AudioError] = {}

    def probe(source: str) -> None:
        try:
            rate, _, frames = audio.probe(source)
            found[new[source]] = rate, frames
        except audio.AudioError as error:
            faults[source] = error

    try:
        step.map("checking", probe, list(new))
    finally:
        memo.add(found)
    known |= found
    recordings = []
    for clip, key, digest in zip(clips, keys, digests, strict=True):
        if fault := faults.get(clip.audio):
            rejects.add(clip, fault.reason, fault.check)
        else:
            recordings.append(Recording(clip, *known[key], digest))
    return recordings
