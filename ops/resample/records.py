"""What is asked of each clip, and what comes of it. The runner stores both, so they stay light."""

import msgspec

from voxrecipe.ops.resample.params import Trim


class Settings(msgspec.Struct, frozen=True):
    """All that decides a clip's audio. Text has no place here: editing it must not redo audio."""

    sample_rate: int
    format: str
    trim: Trim | None
    peak: float | None
    loudness: float | None
    min_duration: float | None
    max_duration: float | None


class Measurement(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A clip as it came. Two clips with equal measurements hold the same samples."""

    sample_rate: int
    channels: int
    frames: int
    peak: float
    clipped: float
    """The share of samples that are stuck at full scale."""
    speech: float
    """Seconds from the first sound to the last."""
    checksum: int


class Result(msgspec.Struct, frozen=True, array_like=True, gc=False):
    source: Measurement | None = None
    fault: tuple[str, str] | None = None
    """The check and the message, if the clip is left out."""
    duration: float = 0.0
    scaled_down: bool = False
