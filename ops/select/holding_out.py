"""Splitting clips by a lot that each draws from its name, so that new clips move no old one."""

import hashlib
from collections.abc import Sequence

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.select.joining import Joined
from voxrecipe.runner.api import UserError


def hold_out(
    clips: Sequence[Clip], share: float, by: str, joined: Joined
) -> tuple[list[Clip], list[Clip]]:
    """Those to keep, and those to hold out. Neither side is empty."""
    if by == "speaker" and (clip := next((c for c in clips if not c.speaker), None)):
        raise UserError(f'{clip.origin}: has no speaker to hold out by. Set "speaker_pattern".')
    # A reply stays with the clip that it answers.
    names = [clip.speaker or "" if by == "speaker" else clip.reply_to or clip.id for clip in clips]
    lots = [_lot(joined.own(name)) for name in names]
    lowest, highest = min(lots), max(lots)
    if lowest == highest:
        raise UserError(f"only one {by} is left, so none can be held out. Set held_out to 0.")
    sides: tuple[list[Clip], list[Clip]] = [], []
    for clip, lot in zip(clips, lots, strict=True):
        sides[lot == lowest or (lot < share and lot != highest)].append(clip)
    return sides


def _lot(name: str) -> float:
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest, "big") / (1 << 48)
