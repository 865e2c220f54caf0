"""The rate and length of clips, remembered by content so that a later run need not open them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus import audio, plain_wav
from voxrecipe.ops.parallel import advance
from voxrecipe.runner.api import Step, map_files, replacing

_VERSION = 2
_HEADER_BYTES = 4096


class Probe(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sample_rate: int
    frames: int


class _Stored(msgspec.Struct):
    versions: list[str]
    probes: dict[str, Probe]
    """By the clip's digest."""


def probe_all(
    sources: Sequence[str], digests: Sequence[str], memory: Path, step: Step
) -> list[Probe | audio.AudioError]:
    """`memory` forgets all other clips. It holds no faults, so a bad clip is opened every time."""
    # Decoders disagree about the padding of a lossy file.
    versions = [str(_VERSION), version("av"), version("soundfile")]
    known: dict[str, Probe] = {}
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):  # It only saves work.
        stored = msgspec.msgpack.decode(memory.read_bytes(), type=_Stored)
        if stored.versions == versions and not step.forced:
            known = stored.probes
    remembered, new = len(known), dict[str, str]()
    for source, key in zip(sources, digests, strict=True):
        if key in known:
            continue
        if (head := step.take_head(key)) and (plain := plain_wav.probe_head(source, *head)):
            known[key] = Probe(*plain)
        else:
            new[source] = key
    faults: dict[str, audio.AudioError] = {}

    def probe(source: str) -> None:
        try:
            rate, _, frames = audio.probe(source)
        except audio.AudioError as error:
            faults[source] = error
        else:
            known[new[source]] = Probe(rate, frames)

    try:
        with step.progress("checking", len(new)) as progress:
            report = partial(advance, progress, step)
            map_files(probe, list(new), report, prefetch_bytes=_HEADER_BYTES)
    finally:
        if len(known) > remembered:
            kept = {key: found for key in filter(None, digests) if (found := known.get(key))}
            with replacing(memory) as file:
                file.write_bytes(msgspec.msgpack.encode(_Stored(versions, kept)))
    return [faults.get(source) or known[key] for source, key in zip(sources, digests, strict=True)]
