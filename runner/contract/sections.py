"""What an op can show in the report. The runner draws these without knowing the op."""

import math

import msgspec

Cell = bool | int | float | str | None

_MOST_POINTS = 400


class _Section(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    title: str
    caption: str = ""
    folded: bool = False
    """Whether the report shows only the title, until that is clicked."""


class Table(_Section, frozen=True, kw_only=True):
    """Put the rows that matter first: a long table is cut, and says so."""

    columns: list[str]
    rows: list[list[Cell]]


class Series(_Section, frozen=True, kw_only=True):
    """Named curves of (x, y) points. Long ones are thinned."""

    x_label: str
    y_label: str
    lines: dict[str, list[tuple[float, float]]]
    log_y: bool = False


class Bars(_Section, frozen=True, kw_only=True):
    """Named groups of bars, with one value for each label."""

    y_label: str
    labels: list[str]
    groups: dict[str, list[float]]
    log_y: bool = False


class Histogram(_Section, frozen=True, kw_only=True):
    """Named groups of counts over shared bins, as `numpy.histogram` gives them."""

    x_label: str
    edges: list[float]
    counts: dict[str, list[int]]


class Image(_Section, frozen=True, kw_only=True):
    png: bytes


class Audio(_Section, frozen=True, kw_only=True):
    """A playable clip. It is embedded in the report, so keep it short."""

    data: bytes
    media_type: str = "audio/wav"


class Timeline(_Section, frozen=True, kw_only=True):
    """Named lanes of (start, end, label), from 0 to `length`. Pointing at one shows its label."""

    length: float
    lanes: dict[str, list[tuple[float, float, str]]]
    good_lanes: int = 1
    """So many of the first are blue, and the others orange."""


Section = Table | Series | Bars | Histogram | Image | Audio | Timeline


def thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The ends, and the lowest and highest point of each stretch, so that a spike stays."""
    if len(points) <= _MOST_POINTS:
        return points
    width = math.ceil(2 * len(points) / (_MOST_POINTS - 2))
    stretches = (points[start : start + width] for start in range(0, len(points), width))
    extremes = {pick(each, key=lambda point: point[1]) for each in stretches for pick in (min, max)}
    return sorted({points[0], *extremes, points[-1]})
