"""Splitting clips by a lot that each draws from its name, so that new clips move no old one."""

import hashlib
from collections.abc import Sequence

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.select.joining import Joined
from voxrecipe.runner.api import Step, UserError


def hold_out(
    clips: Sequence[Clip], share: float, by: str, joined: Joined, step: Step
) -> tuple[list[Clip], list[Clip]]:
    """Those to keep, and those to hold out. Neither side is empty."""
    if by == "speaker" and (clip := next((c for c in clips if not c.speaker), None)):
        raise UserError(f'{clip.origin}: has no speaker to hold out by. Set "speaker_pattern".')
    names = [clip.speaker or "" for clip in clips] if by == "speaker" else _clip_names(clips, step)
    lots = [_lot(joined.own(name)) for name in names]
    lowest, highest = min(lots), max(lots)
    if lowest == highest:
        raise UserError(f"only one {by} is left, so none can be held out. Set held_out to 0.")
    sides: tuple[list[Clip], list[Clip]] = [], []
    for clip, lot in zip(clips, lots, strict=True):
        sides[lot == lowest or (lot < share and lot != highest)].append(clip)
    return sides


def _clip_names(clips: Sequence[Clip], step: Step) -> list[str]:
    """A reply stays with the clip that it answers, and a copy of a file with the first."""
    firsts: dict[str, str] = {}
    originals = {
        clip.id: firsts.setdefault(digest or clip.id, clip.reply_to or clip.id)
        for clip, digest in zip(clips, step.digests([clip.audio for clip in clips]), strict=True)
    }
    return [originals.get(name, name) for name in (clip.reply_to or clip.id for clip in clips)]


def _lot(name: str) -> float:
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest, "big") / (1 << 48)
