"""Interval and line charts as self-contained SVG. Importing a plotting library takes longer than a small run."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Self

from recmodels.evaluation.significance import Estimate

# Sizes in pixels.
WIDTH, NARROW_WIDTH, HEIGHT = 800, 310, 260
LEFT_MARGIN, RIGHT_MARGIN, BOTTOM_MARGIN = 58, 16, 48
ROW_HEIGHT, LINE_HEIGHT, CHARACTER_WIDTH = 28, 18, 8
MIN_TICK_SPACING = 60
MAX_NAME_LENGTH = 36
MAX_MARKED_POINTS = 60
"""A line with more points than this has no circles by default."""

# Each colour is legible on both the light and the dark background of a page.
SERIES_COLOURS = ("#2b7fd1", "#dd5540", "#808a99", "#1f9d66", "#8f6fdb", "#c98a0d", "#2aa0b8", "#c9539f")
DASH_PATTERNS = ("none", "6 3", "2 3")
GRID_COLOUR, TEXT_COLOUR = "#e3e6ea", "#39424e"

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """A linear scale from the value range [0, `ticks[-1]`] to the pixel range [`start`, `end`]."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def from_maximum(cls, maximum: float, start: float, end: float, min_step: float = 0) -> Self:
        """Create an axis that covers `maximum`, with a tick step of 1, 2 or 5 times a power of 10."""
        max_step_count = min(abs(end - start) / MIN_TICK_SPACING + 1, 6)
        target_step = max(maximum / max_step_count, min_step) or 0.2
        magnitude = 10 ** math.floor(math.log10(target_step))
        step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= target_step)
        step_count = max(math.ceil(maximum / step), 1)
        return cls([step * index for index in range(step_count + 1)], start, end)

    @property
    def midpoint(self) -> float:
        return (self.start + self.end) / 2

    def to_pixels(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / self.ticks[-1], 1)


def render_interval_chart(
    estimates: Mapping[str, Estimate], label: str, style_order: Sequence[str], width: int = WIDTH
) -> str:
    """Render each of `estimates` as a mean with an interval. A name's index in `style_order` sets its colour."""
    bottom = ROW_HEIGHT * len(estimates) + 8
    name_length = min(max(map(len, estimates)), width // 3 // CHARACTER_WIDTH)
    maximum = max(estimate.high for estimate in estimates.values())
    axis = Axis.from_maximum(maximum, CHARACTER_WIDTH * name_length + 16, width - RIGHT_MARGIN)
    elements = [_render_text(axis.midpoint, bottom + 38, label)]
    for tick in axis.ticks:
        x = axis.to_pixels(tick)
        elements.append(_render_grid_line((x, 4), (x, bottom)))
        elements.append(_render_text(x, bottom + 16, _format_tick(tick)))
    for index, (name, estimate) in enumerate(estimates.items()):
        y = ROW_HEIGHT * index + 20
        colour, _ = _get_series_style(name, style_order)
        low, mean, high = map(axis.to_pixels, (estimate.low, estimate.mean, estimate.high))
        elements.append(_render_text(axis.start - 10, y + 4, _shorten_name(name, name_length), "end"))
        elements.append(_render_circle((mean, y), colour, 5))
        elements.append(_render_line([(low, y), (high, y)], colour))
    return _render_image(elements, width, bottom + BOTTOM_MARGIN, label)


def render_line_chart(
    series: Mapping[str, Sequence[Point]],
    axis_labels: tuple[str, str],
    style_order: Sequence[str],
    categories: Sequence[str] = (),
    markers: Mapping[str, Point] | None = None,
    width: int = WIDTH,
    unconnected: Collection[str] = (),
) -> str:
    """Render one line per entry of `series`, with a circle at its point in `markers` (default: at every point).

    If `categories` is given, x values are indices into `categories`. A series in `unconnected` has only circles.
    """
    x_label, y_label = axis_labels
    all_points = [point for points in series.values() for point in points]
    bottom, right = HEIGHT - BOTTOM_MARGIN, width - RIGHT_MARGIN
    if categories:
        x_axis, tick_labels = _build_category_axis(categories, right)
    else:
        x_axis = Axis.from_maximum(max(x for x, _ in all_points), LEFT_MARGIN, right, min_step=1)
        tick_labels = {tick: _format_tick(tick) for tick in x_axis.ticks}
    y_axis = Axis.from_maximum(max(y for _, y in all_points), bottom, 12)

    def to_pixels(points: Sequence[Point]) -> list[Point]:
        return [(x_axis.to_pixels(x), y_axis.to_pixels(y)) for x, y in points]

    elements = [_render_text(x_axis.to_pixels(tick), bottom + 18, text) for tick, text in tick_labels.items()]
    elements.append(_render_text(x_axis.midpoint, bottom + 38, x_label))
    elements.append(f'<g transform="rotate(-90)">{_render_text(-bottom / 2, 12, y_label)}</g>')
    for tick in y_axis.ticks:
        y = y_axis.to_pixels(tick)
        elements.append(_render_grid_line((LEFT_MARGIN, y), (right, y)))
        elements.append(_render_text(LEFT_MARGIN - 6, y + 4, _format_tick(tick), "end"))
    for name, points in series.items():
        colour, dash_pattern = _get_series_style(name, style_order)
        if name in unconnected:
            elements += [_render_circle(point, colour, 5) for point in to_pixels(points)]
            continue
        marked_points = [markers[name]] if markers else points if len(points) <= MAX_MARKED_POINTS else []
        elements.append(_render_line(to_pixels(points), colour, dash_pattern))
        elements += [_render_circle(point, colour, 3.5) for point in to_pixels(marked_points)]
    legend, height = _render_legend(list(series), style_order, unconnected, width)
    return _render_image([*elements, *legend], width, height, f"{y_label} by {x_label}")


def _build_category_axis(categories: Sequence[str], right: int) -> tuple[Axis, dict[float, str]]:
    """Return the axis, and the labels of as many evenly spaced categories as fit, including the last."""
    label_width = CHARACTER_WIDTH * max(map(len, categories))
    last_index = len(categories) - 1
    axis = Axis([max(last_index, 1)], LEFT_MARGIN + 16, right + RIGHT_MARGIN - label_width / 2 - 4)
    step = math.ceil((label_width + 12) * axis.ticks[-1] / (axis.end - axis.start))
    return axis, {index: categories[index] for index in range(last_index, -1, -max(step, 1))}


def _render_legend(
    names: Sequence[str], style_order: Sequence[str], unconnected: Collection[str], width: int
) -> tuple[list[str], int]:
    """Return the elements of a legend that wraps under the chart, and the height of the image with it."""
    elements, x, y = [], 4, HEIGHT + 4
    for name in names:
        label = _shorten_name(name, MAX_NAME_LENGTH)
        entry_width = CHARACTER_WIDTH * len(label) + 40
        if x + entry_width > width:
            x, y = 4, y + LINE_HEIGHT
        colour, dash_pattern = _get_series_style(name, style_order)
        line = _render_line([(x, y), (x + 20, y)], colour, dash_pattern)
        elements.append(_render_circle((x + 14, y), colour, 5) if name in unconnected else line)
        elements.append(_render_text(x + 26, y + 4, label, "start"))
        x += entry_width
    return elements, y + LINE_HEIGHT


def _shorten_name(name: str, length: int) -> str:
    """Keep the end of `name`, which is the class in `package.module:Class`."""
    return name if len(name) <= length else f"…{name[1 - length :]}"


def _format_tick(value: float) -> str:
    for factor, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= factor:
            return f"{value / factor:g}{suffix}"
    return f"{value:g}"


def _get_series_style(name: str, style_order: Sequence[str]) -> tuple[str, str]:
    """Return the colour and dash pattern for the index of `name` in `style_order`."""
    cycle, colour_index = divmod(style_order.index(name), len(SERIES_COLOURS))
    return SERIES_COLOURS[colour_index], DASH_PATTERNS[cycle % len(DASH_PATTERNS)]


def _render_line(points: Iterable[Point], colour: str, dash_pattern: str = "none") -> str:
    coordinates = " ".join(f"{x},{y}" for x, y in points)
    stroke = f'stroke="{colour}" stroke-width="2" stroke-dasharray="{dash_pattern}"'
    return f'<polyline points="{coordinates}" fill="none" {stroke}/>'


def _render_grid_line(start: Point, end: Point) -> str:
    return f'<line x1="{start[0]}" y1="{start[1]}" x2="{end[0]}" y2="{end[1]}" stroke="{GRID_COLOUR}"/>'


def _render_circle(centre: Point, colour: str, radius: float) -> str:
    return f'<circle cx="{centre[0]}" cy="{centre[1]}" r="{radius}" fill="{colour}"/>'


def _render_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _render_image(elements: Iterable[str], width: int, height: int, label: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(label)}" fill="{TEXT_COLOUR}" '
        f'font-family="system-ui, sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(elements)}</svg>'
    )
