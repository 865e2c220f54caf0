"""The rate and length of clips, remembered by content so that a later run need not open them."""

from collections.abc import Sequence
from importlib.metadata import version

import msgspec

from voxrecipe.ops.corpus import audio
from voxrecipe.runner.api import Step


class Probe(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sample_rate: int
    frames: int


def probe_all(
    sources: Sequence[str], digests: Sequence[str], step: Step
) -> list[Probe | audio.AudioError]:
    """A fault is not remembered, so a bad clip is opened every time."""
    memo = step.memo(Probe)
    # Decoders disagree about the padding of a lossy file.
    decoders = memo.key(version("av"), version("soundfile"))[:8]
    keys = [decoders + digest[:24] for digest in digests]
    known = memo.find(keys)
    new = {source: key for source, key in zip(sources, keys, strict=True) if key not in known}
    found: dict[str, Probe] = {}

    def probe(source: str) -> audio.AudioError | None:
        try:
            rate, _, frames = audio.probe(source)
        except audio.AudioError as error:
            return error
        found[new[source]] = Probe(rate, frames)
        return None

    try:
        faults = dict(zip(new, step.map("checking", probe, list(new)), strict=True))
    finally:
        memo.add(found)
    known |= found
    return [faults.get(source) or known[key] for source, key in zip(sources, keys, strict=True)]
