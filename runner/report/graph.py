"""Where each step stands in the picture of the graph."""

from dataclasses import dataclass

from voxrecipe.runner.store.records import StepResult

WIDTH, HEIGHT = 156, 58
_GAP_X, _GAP_Y = 44, 16
_ARC = 22


@dataclass(frozen=True)
class Graph:
    corners: dict[str, tuple[int, int]]
    edges: list[str]
    """SVG paths."""
    width: int
    height: int
    box_width: int = WIDTH
    box_height: int = HEIGHT


def lay_out(steps: list[StepResult]) -> Graph:
    """A column for each depth. An edge that passes a column goes over the top of it."""
    column: dict[str, int] = {}
    corners: dict[str, tuple[int, int]] = {}
    edges = []
    for step in steps:
        depth = 1 + max((column[need] for need in step.needs), default=-1)
        row = list(column.values()).count(depth)
        x, y = 2 + depth * (WIDTH + _GAP_X), _ARC + row * (HEIGHT + _GAP_Y)
        column[step.id], corners[step.id] = depth, (x, y)
        for need in step.needs:
            from_x, from_y = corners[need][0] + WIDTH, corners[need][1] + HEIGHT // 2
            to_y, bend = y + HEIGHT // 2, _GAP_X // 2
            path = f"M{from_x},{from_y}"
            if depth - column[need] > 1:
                lane = min(corners[need][1], y) - _GAP_Y // 2
                path += f" c{bend},0 0,{lane - from_y} {_GAP_X},{lane - from_y} H{x - _GAP_X}"
                from_x, from_y = x - _GAP_X, lane
            edges.append(f"{path} C{from_x + bend},{from_y} {x - bend - 8},{to_y} {x - 2},{to_y}")
    width = max((x for x, _ in corners.values()), default=0) + WIDTH + 2
    height = max((y for _, y in corners.values()), default=0) + HEIGHT + 2
    return Graph(corners, edges, width, height)
