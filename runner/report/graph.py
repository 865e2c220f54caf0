"""Where each step stands in the picture of the graph, which wraps to fit its screen."""

from collections import Counter
from dataclasses import dataclass

from voxrecipe.runner.store.records import StepResult

WIDTH, HEIGHT = 144, 54
_GAP_X, _GAP_Y = 36, 24
_PITCH_X, _PITCH_Y = WIDTH + _GAP_X, HEIGHT + _GAP_Y
_COLUMNS = {"wide": 7, "medium": 4, "narrow": 2}
"""By the class of screen, which the style sheet tells apart."""

Point = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    screens: list[str]
    corners: dict[str, Point]
    edges: list[str]
    """SVG paths."""
    box: tuple[int, int, int, int]
    """The SVG's `viewBox`."""
    box_width: int = WIDTH
    box_height: int = HEIGHT


def lay_out(steps: list[StepResult]) -> list[Graph]:
    """One for each class of screen, or fewer if a short recipe looks the same on several."""
    depths: dict[str, int] = {}
    for step in steps:
        depths[step.id] = 1 + max((depths[need] for need in step.needs), default=-1)
    screens: dict[int, list[str]] = {}
    for screen, columns in _COLUMNS.items():
        screens.setdefault(min(columns, 1 + max(depths.values(), default=0)), []).append(screen)
    links = _direct_links(steps)
    return [_graph(each, _corners(depths, columns), links) for columns, each in screens.items()]


def _direct_links(steps: list[StepResult]) -> list[tuple[str, str]]:
    """Without those that a longer path implies, which would bury the others."""
    ancestors: dict[str, set[str]] = {}
    links = []
    for step in steps:
        implied = set().union(*(ancestors[need] for need in step.needs))
        ancestors[step.id] = implied.union(step.needs)
        links += [(need, step.id) for need in step.needs if need not in implied]
    return links


def _corners(depths: dict[str, int], columns: int) -> dict[str, Point]:
    """A column for each depth. After `columns` of them, a new band starts below."""
    heights: dict[int, int] = {}
    for depth, number in Counter(depths.values()).items():
        heights[depth // columns] = max(number, heights.get(depth // columns, 0))
    placed: Counter[int] = Counter()
    corners = {}
    for step, depth in depths.items():
        band, column = divmod(depth, columns)
        row = sum(heights[above] for above in range(band)) + placed[depth]
        placed[depth] += 1
        corners[step] = column * _PITCH_X, row * _PITCH_Y
    return corners


def _graph(screens: list[str], corners: dict[str, Point], links: list[tuple[str, str]]) -> Graph:
    routes = [_route(corners[need], corners[step]) for need, step in links]
    points = [
        *(point for route in routes for point in route),
        *((x + WIDTH, y + HEIGHT) for x, y in corners.values()),
    ]
    xs, ys = zip((0, 0), *points, strict=True)
    box = (min(xs) - 2, min(ys) - 2, max(xs) - min(xs) + 4, max(ys) - min(ys) + 4)
    edges = ["M" + " ".join(f"{x},{y}" for x, y in route) for route in routes]
    return Graph(screens, corners, edges, box)


def _route(source: Point, target: Point) -> list[Point]:
    """Along the gaps between boxes, so that no edge passes behind one."""
    start, end = (source[0] + WIDTH, source[1] + HEIGHT // 2), (target[0], target[1] + HEIGHT // 2)
    track = 5 * (source[1] // _PITCH_Y % 3)  # Keeps the edges of neighbouring rows apart.
    out, into = start[0] + 6 + track, end[0] - 14
    if target[0] - source[0] == _PITCH_X:
        return [start, (out, start[1]), (out, end[1]), end]
    lane = target[1] - _GAP_Y // 2
    return [start, (out, start[1]), (out, lane), (into, lane), (into, end[1]), end]
