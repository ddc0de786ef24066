"""A finding's plot as SVG: the loss as it is, and the loss with the change that an experiment made."""

from __future__ import annotations

import html
import math

from ..drawing.dot import INK, QUIET, WARM
from ..record.measurements import Plot

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 330, 130, 60, 28, 40  # of the axes, and the margins around them
BLUE = "#24599a"


def as_svg(plot: Plot) -> str:
    xs, ys = zip(*(point for curve in plot.curves.values() for point in curve), strict=True)
    peaks = [max(y for _, y in curve) for curve in plot.curves.values() if curve]
    explodes = min(ys) > 0 and max(peaks) > 30 * min(*peaks, ys[0])  # the rest would lie flat on the axis
    across, up = _Axis(xs, plot.is_logarithmic), _Axis(ys, explodes)
    parts = [_text(LEFT, 14, plot.title, "start")]
    parts.append(f'<path d="M{LEFT} {TOP}v{HEIGHT}h{WIDTH}" fill="none" stroke="{QUIET}"/>')
    for share, x, y in ((0, min(xs), min(ys)), (1, max(xs), max(ys))):
        parts.append(_text(LEFT + share * WIDTH, TOP + HEIGHT + 15, f"{x:g}", "middle"))
        parts.append(_text(LEFT - 5, TOP + (1 - share) * HEIGHT + 4, f"{y:.3g}", "end"))
    parts.append(_text(LEFT + WIDTH / 2, TOP + HEIGHT + 30, plot.x_label, "middle"))
    if up.is_logarithmic:
        parts.append(_text(LEFT - 5, TOP + HEIGHT / 2, "log scale", "end"))
    for index, (label, curve) in enumerate(reversed(plot.curves.items())):
        points = [f"{LEFT + across(x) * WIDTH:.1f},{TOP + (1 - up(y)) * HEIGHT:.1f}" for x, y in curve]
        parts.append(_curve(points, label, index))
    size = f'width="{LEFT + WIDTH + 200}" height="{TOP + HEIGHT + BOTTOM}"'
    font = 'font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(parts)}</svg>'


def _curve(points: list[str], label: str, index: int) -> str:
    """With its entry in the legend. Curve 0 is the one with the change, and is drawn solid."""
    colour, dashes = (BLUE, "") if index == 0 else (WARM, ' stroke-dasharray="5 3"')
    dots = "".join(f"M{point}h0" for point in points) if len(points) < 20 else ""
    x, y = LEFT + WIDTH + 12, TOP + 8 + 18 * index  # of the entry
    return (
        f'<path d="{dots}" stroke-width="6" stroke-linecap="round" stroke="{colour}"/>'
        f'<g fill="none" stroke-width="2" stroke="{colour}"{dashes}>'
        f'<polyline points="{" ".join(points)}"/><path d="M{x} {y}h20"/></g>'
        f"{_text(x + 26, y + 4, label, 'start')}"
    )


class _Axis:
    """Maps a value to its share of the way along."""

    def __init__(self, values: tuple[float, ...], is_logarithmic: bool) -> None:
        self.is_logarithmic = is_logarithmic
        self.low, self.high = self._scaled(min(values)), self._scaled(max(values))

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.is_logarithmic else value

    def __call__(self, value: float) -> float:
        return (self._scaled(value) - self.low) / ((self.high - self.low) or 1)


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{INK}">{html.escape(words)}</text>'
