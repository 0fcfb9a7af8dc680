"""Line charts as inline SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_LEFT, _TOP, _WIDTH, _HEIGHT = 62, 12, 360, 250
_TICK_COUNT = 5


class Axis(NamedTuple):
    """`title` is written into the SVG unescaped."""

    title: str
    low: float = 0.0
    high: float = 1.0
    tick_format: str = ".0%"

    def to_fraction(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def list_ticks(self) -> list[float]:
        """Return the multiples of 1, 2 or 5 times a power of ten that lie on the axis."""
        min_step = (self.high - self.low) / (_TICK_COUNT + 1)
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(power * x for x in (1, 2, 5, 10) if power * x >= min_step)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [index * step for index in range(first, last + 1)]


class Series(NamedTuple):
    color: str
    points: Sequence[tuple[float, float]]
    # The tooltip of each point's marker, written unescaped. A line without them has no markers.
    tooltips: Sequence[str] = ()


def render_chart(x_axis: Axis, y_axis: Axis, lines: list[Series], has_diagonal: bool) -> str:
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT

    def locate_x(value: float) -> float:
        return round(_LEFT + _WIDTH * x_axis.to_fraction(value), 1)

    def locate_y(value: float) -> float:
        return round(bottom - _HEIGHT * y_axis.to_fraction(value), 1)

    parts = []
    for tick in x_axis.list_ticks():
        parts.append(
            f'<path class="grid" d="M{locate_x(tick)} {_TOP}V{bottom}"/>'
            f'<text x="{locate_x(tick)}" y="{bottom + 18}">{tick:{x_axis.tick_format}}</text>'
        )
    for tick in y_axis.list_ticks():
        parts.append(
            f'<path class="grid" d="M{_LEFT} {locate_y(tick)}H{right}"/><text x="{_LEFT - 6}" '
            f'y="{locate_y(tick) + 4}" text-anchor="end">{tick:{y_axis.tick_format}}</text>'
        )
    if has_diagonal:
        parts.append(f'<path class="diagonal" d="M{_LEFT} {bottom}L{right} {_TOP}"/>')
    for color, values, tooltips in lines:
        points = [(locate_x(x), locate_y(y)) for x, y in values]
        coordinates = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{coordinates}" stroke="{color}"/>')
        parts += [
            f'<circle cx="{x}" cy="{y}" r="3.5" fill="{color}"><title>{tooltip}</title></circle>'
            for (x, y), tooltip in zip(points, tooltips, strict=False)
        ]
    return (
        f'<svg viewBox="0 0 {right + 22} {bottom + 44}" role="img" text-anchor="middle" '
        f'aria-label="{y_axis.title} against {x_axis.title}">{"".join(parts)}'
        f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 38}">{x_axis.title}</text>'
        f'<text transform="translate(12 {_TOP + _HEIGHT / 2}) rotate(-90)">{y_axis.title}</text>'
        "</svg>"
    )
