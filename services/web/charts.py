"""Line charts, as the coordinates that `charts.html` draws in SVG. They need no script."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from threadcred.services.web.pages import format_number

LEFT, RIGHT, TOP, BOTTOM = 52, 296, 8, 92
COLOR_COUNT = 6


class Line(NamedTuple):
    name: str
    css_class: str
    path: str
    last_value: str


class Chart(NamedTuple):
    title: str
    headline: str
    lines: list[Line]
    ticks: list[tuple[float, str]]  # y coordinate and label
    x_labels: tuple[str, str]  # the first and last labels of the x axis


def build_chart(
    title: str,
    x_positions: Sequence[float],
    series: Mapping[str, Sequence[float | None]],
    x_labels: tuple[str, str],
    format_value: Callable[[float], str] = format_number,
    *,
    headline: float | None = None,
    y_max: float | None = None,
    css_classes: Mapping[str, str] | None = None,
) -> Chart:
    """Build a chart of `series` over `x_positions`, which range from 0 to 1. A value of None leaves a gap.

    `headline` defaults to the sum of the last values, and `y_max` to the largest value, rounded up.
    """
    y_max = y_max or _round_axis_limit(max((value or 0 for values in series.values() for value in values), default=0))

    def scale_y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / y_max, 1)

    def build_path(values: Sequence[float | None]) -> str:
        points = (
            value is not None and f"{LEFT + (RIGHT - LEFT) * x_position:.1f} {scale_y(value)}"
            for x_position, value in zip(x_positions, values, strict=True)
        )
        # "h0" makes an isolated point visible.
        return "".join(f"M{'L'.join(map(str, segment))}h0" for is_known, segment in groupby(points, bool) if is_known)

    last_values = {name: values[-1] for name, values in series.items() if values and values[-1] is not None}
    lines = [
        Line(
            name,
            (css_classes or {}).get(name, f"tone{index % COLOR_COUNT}"),
            build_path(values),
            format_value(last_values[name]) if name in last_values else "",
        )
        for index, (name, values) in enumerate(series.items())
    ]
    headline = sum(last_values.values()) if headline is None and last_values else headline
    ticks = [(scale_y(value), format_value(value)) for value in (0, y_max / 2, y_max)]
    return Chart(
        title,
        "" if headline is None else format_value(headline),
        [line for line in lines if line.path],
        ticks,
        x_labels,
    )


def _round_axis_limit(value: float) -> float:
    power: float = 10 ** math.floor(math.log10(value)) if value else 2
    return next(step * power for step in (1, 2, 4, 6, 10) if step * power >= value)
