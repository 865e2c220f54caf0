"""Sections as static SVG, drawn by pygal: it loads in a tenth of matplotlib's time."""

import math
import sys
from typing import Any

import pygal
from pygal.style import Style

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.sections import Bars, Histogram, Series, thinned

# pygal adds an import hook for its maps that lacks `find_spec`, which breaks other libraries.
sys.meta_path[:] = [hook for hook in sys.meta_path if type(hook).__module__ != "pygal"]

MAX_BARS = 200
_FEW_POINTS = 25
_LARGEST = 1e100
_MOST_SLANTED_LABELS = 10
_MOST_LABELS = 20
_FEWEST_FOR_OWN_TICKS = 6
"""Below this count, pygal would put ticks at fractions."""

_STYLE = Style(
    background="white",
    plot_background="white",
    foreground="#475569",
    foreground_strong="#1e293b",
    foreground_subtle="#e2e8f0",
    guide_stroke_color="#e2e8f0",
    major_guide_stroke_color="#cbd5e1",
    colors=(
        *("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777"),
        *("#64748b", "#ca8a04", "#06b6d4", "#7f1d1d", "#84cc16"),
    ),
    opacity=".7",
    stroke_opacity="1",
    stroke_width=1.5,
    font_family="system-ui, sans-serif",
    label_font_size=12,
    major_label_font_size=12,
    title_font_size=13,
    legend_font_size=12,
    no_data_font_size=16,
)


def draw(section: Series | Bars | Histogram) -> str:
    if isinstance(section, Series):
        chart = _series(section)
    elif isinstance(section, Bars):
        chart = _bars(section)
    else:
        chart = _histogram(section)
    svg: str = chart.render(is_unicode=True)
    return svg


def _chart(kind: Any, groups: int, **options: Any) -> Any:
    return kind(
        style=_STYLE,
        dots_size=2,
        js=[],  # The default fetches a script for tooltips.
        width=400,
        height=300,
        margin=6,
        margin_bottom=36 if groups > 1 and groups % 2 else 18,  # pygal forgets a legend's half row.
        margin_right=22,
        min_scale=4,
        max_scale=6,
        show_legend=groups > 1,
        legend_at_bottom=True,
        legend_at_bottom_columns=min(max(groups, 1), 2),
        truncate_legend=-1,
        truncate_label=16,
        value_formatter=_number,
        **options,
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _drawable(value: float | None, log: bool) -> float | None:
    """pygal's scale overflows on huge values, and never ends if values differ in the last bit."""
    if value is None or not abs(value) < _LARGEST or (log and value < 1 / _LARGEST):
        return None
    return round(float(f"{value:.8g}"), 100)


def _series(section: Series) -> Any:
    chart = _chart(
        pygal.XY,
        len(section.lines),
        x_title=printable(section.x_label),
        y_title=printable(section.y_label),
        x_value_formatter=_number,
    )
    heights = []
    for name, line in section.lines.items():
        drawn = ((x, _drawable(y, section.log_y)) for x, y in line)
        points = thinned([(x, y) for x, y in drawn if y is not None])
        if section.log_y:
            points = [(x, math.log10(y)) for x, y in points]
        heights += [y for _, y in points]
        chart.add(printable(name), points, show_dots=len(points) <= _FEW_POINTS)
    if section.log_y and heights:
        _label_decades(chart, math.floor(min(heights)), math.ceil(max(heights)), shift=0)
    return chart


def _label_decades(chart: Any, lowest: int, highest: int, shift: int) -> None:
    """A log axis over values that are logarithms already. pygal's own also bends the x axis."""
    decades = range(lowest, max(highest, lowest + 1) + 1, 1 + (highest - lowest) // 10)
    chart.y_labels = [{"value": each - shift, "label": f"{10.0**each:g}"} for each in decades]


def _label_angle(labels: list[str]) -> int:
    if sum(map(len, labels)) <= 32:
        return 0
    return 35 if len(labels) <= _MOST_SLANTED_LABELS else 90


def _bars(section: Bars) -> Any:
    labels = [printable(label) for label in section.labels[:MAX_BARS]]
    chart = _chart(
        pygal.Bar,
        len(section.groups),
        y_title=printable(section.y_label),
        x_labels=labels,
        x_label_rotation=_label_angle(labels),
        x_labels_major_count=_MOST_LABELS if len(labels) > _MOST_LABELS else None,
        show_minor_x_labels=len(labels) <= _MOST_LABELS,
    )
    groups = {
        name: [_drawable(value, section.log_y) for value in values[:MAX_BARS]]
        for name, values in section.groups.items()
    }
    drawn = [value for values in groups.values() for value in values if value is not None]
    if section.log_y and drawn:
        floor = math.ceil(math.log10(min(drawn))) - 1
        _label_decades(chart, floor, math.ceil(math.log10(max(drawn))), shift=floor)
        groups = {
            name: [None if value is None else math.log10(value) - floor for value in values]
            for name, values in groups.items()
        }
    for name, values in groups.items():
        chart.add(printable(name), values)
    return chart


def _histogram(section: Histogram) -> Any:
    chart = _chart(
        pygal.Histogram,
        len(section.counts),
        x_title=printable(section.x_label),
        y_title="count",
        x_value_formatter=_number,
    )
    highest = max((each for counts in section.counts.values() for each in counts), default=0)
    if 0 < highest < _FEWEST_FOR_OWN_TICKS:
        chart.y_labels = list(range(math.ceil(highest) + 1))
    for name, counts in section.counts.items():
        bins = zip(counts, section.edges, section.edges[1:], strict=False)
        chart.add(printable(name), [each for each in bins if each[0]])
    return chart
