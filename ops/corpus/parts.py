"""A clip that is a part of a file, written like a media fragment: `talk.mp3#t=1.5,3.25`.

As one string, a part goes wherever a path does: to `audio.load`, to `Step.digests`, to a worker.
"""

import math

import msgspec

from voxrecipe.runner.api import split_part


class FilePart(msgspec.Struct, frozen=True, gc=False):
    start: float = 0.0
    end: float | None = None
    """None is the end of the file."""
    in_samples: bool = False
    """Whether `start` and `end` count samples at the file's own rate, and not seconds."""
    channel: int | None = None
    """Counted from 0. None takes all."""

    @property
    def seconds(self) -> float | None:
        """The length, where it is known without opening the file."""
        return None if self.in_samples or self.end is None else round(self.end - self.start, 9)

    @property
    def span(self) -> str:
        return f"{_number(self.start)}-{'end' if self.end is None else _number(self.end)}"

    def frames(self, sample_rate: int) -> tuple[int, int | None]:
        """The first frame and the end. Start and length are each rounded, as Lhotse does."""
        scale = 1 if self.in_samples else sample_rate
        start = _rounded(self.start * scale)
        if self.end is None:
            return start, None
        return start, start + _rounded((self.end - self.start) * scale)

    def of(self, file: str) -> str:
        span = ",".join(_number(time) for time in (self.start, self.end) if time is not None)
        channel = "" if self.channel is None else f"&channel={self.channel}"
        return f"{file}#{'samples' if self.in_samples else 't'}={span}{channel}"


def parse(source: str) -> tuple[str, FilePart | None]:
    """The reverse of `FilePart.of`. Anything else is the path of a whole file."""
    file, fragment = split_part(source)
    if not fragment:
        return source, None
    try:
        fields = dict(field.split("=") for field in fragment.split("&"))
        start, _, end = (fields.get("samples") or fields["t"]).partition(",")
        channel = int(fields["channel"]) if "channel" in fields else None
        return file, FilePart(
            float(start), float(end) if end else None, "samples" in fields, channel
        )
    except (KeyError, ValueError):
        return source, None


def _number(value: float) -> str:
    return f"{value:.9f}".rstrip("0").rstrip(".")


def _rounded(frames: float) -> int:
    """Halves go up, even where floating point has left one just short."""
    return math.floor(frames + 0.5 + 1e-6)
