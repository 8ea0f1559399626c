"""Charts as HTML and SVG. They need no script, and their text keeps its size at any width."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np

from synthkit.report.page import Component


def _round_edges(low: float, high: float, most: int, finest: float = 0.0) -> list[float]:
    """Evenly spaced round numbers, from `low` or below to `high` or above."""
    span = high - low if high - low > 1e-9 else abs(high) or 1
    # The least of 1, 2 or 5 times a power of ten that crosses the span in at most so many steps.
    power = math.pow(10, math.floor(math.log10(span / most)))
    step = max(next(power * by for by in (1, 2, 5, 10) if power * by * most >= span * (1 - 1e-9)), finest)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(number * step, 12) for number in range(first, max(last, first + 1) + 1)]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def over(cls, low: float, high: float, most: int = 6, finest: float = 0.0) -> Self:
        """Just this range, with the round ticks that fall inside it."""
        ticks = [at for at in _round_edges(low, high, most, finest) if low - 1e-9 <= at <= high + 1e-9]
        return cls(low, high, [(at, f"{at:,.10g}") for at in ticks])

    @classmethod
    def around(cls, values: Iterable[float], most: int = 5, finest: float = 0.0) -> Self:
        """From the tick below the values to the tick above them."""
        values = list(values) or [0]
        edges = _round_edges(min(values), max(values), most, finest)
        return cls(edges[0], edges[-1], [(at, f"{at:,.10g}") for at in edges])

    def at(self, value: float) -> float:
        """From 0 to 1 along the axis."""
        return (value - self.low) / (self.high - self.low)


_MOST_DOTS = 30
"""A series with more points is a line alone."""


class Point(NamedTuple):
    """One value of a `LineChart`.

    Args:
        x: A number or a name. If any in a chart is text, all are names, evenly spaced in order of appearance.
        y: The value. None leaves a gap.
        interval: The low and the high end of its confidence interval.
        note: Text that is added to what hovering shows.
    """

    x: float | str
    y: float | None
    interval: Sequence[float] | None = None
    note: str = ""


@dataclass(frozen=True)
class LineChart(Component):
    """One line for each series, in a band of its intervals.

    Args:
        title: The heading.
        series: The points of each line, by its name.
        x_label: The text under the axis.
        caption: A sentence under the chart.
        y_range: By default, round numbers that hold every value and interval.
        steps: Whether to hold each value until the next.
        joined: False draws only dots and their intervals, for names that have no order.

    Example:
        >>> from synthkit.report.charts import LineChart, Point
        >>> "<svg" in LineChart("F1", {"crnn": [Point(0, 0.4), Point(10, 0.7)]}).__html__()
        True
    """

    template = "line_chart.html"

    title: str
    series: Mapping[str, Sequence[Point]]
    x_label: str = ""
    caption: str = ""
    y_range: tuple[float, float] | None = None
    steps: bool = False
    joined: bool = True

    @cached_property
    def _points(self) -> list[Point]:
        return [point for points in self.series.values() for point in points]

    @cached_property
    def _names(self) -> list[str]:
        named = any(isinstance(point.x, str) for point in self._points)
        return list(dict.fromkeys(str(point.x) for point in self._points)) if named else []

    @cached_property
    def x(self) -> Axis:
        if self._names:
            return Axis(-0.5, len(self._names) - 0.5, list(enumerate(self._names)))
        values = [float(point.x) for point in self._points]
        return Axis.around(values, 6, finest=all(value.is_integer() for value in values))

    @cached_property
    def y(self) -> Axis:
        if self.y_range:
            return Axis.over(*self.y_range, most=5)
        known = (point for point in self._points if point.y is not None)
        return Axis.around(value for point in known for value in (point.y or 0, *(point.interval or ())))

    def across(self, point: Point) -> float:
        return self.x.at(self._names.index(str(point.x)) if self._names else float(point.x))

    def dots(self, name: str, most: int | None = _MOST_DOTS) -> list[tuple[Point, float]]:
        """Each with how far across it is. Where nothing joins them, series stand side by side."""
        rank = list(self.series).index(name) - (len(self.series) - 1) / 2
        aside = 0 if self.joined else rank * 0.5 / len(self.series) / max(len(self._names), 1)
        known = [point for point in self.series[name] if point.y is not None]
        few = most is None or len(known) <= most or not self.joined
        return [(point, self.across(point) + aside) for point in known if few]

    def paths(self, name: str) -> Iterator[tuple[str, str]]:
        """The band and the line of each unbroken stretch, in a square of side 1."""
        ordered = sorted(self.series[name], key=self.across) if self.joined else []
        for missing, stretch in groupby(ordered, key=lambda point: point.y is None):
            if not missing:
                rows = [(self.across(p), p.y or 0, *(p.interval or [p.y or 0] * 2)) for p in stretch]
                line, low, high = (self._corners([(row[0], row[at]) for row in rows]) for at in (1, 2, 3))
                yield " ".join(low + high[::-1]) if low != high else "", " ".join(line)

    def _corners(self, points: list[tuple[float, float]]) -> list[str]:
        if self.steps:
            points = [points[0], *(at for (_, y), new in pairwise(points) for at in ((new[0], y), new))]
        return [f"{x:.4f},{1 - self.y.at(y):.4f}" for x, y in points]


class Histogram(Component):
    """The per cent of the values in each of up to 30 bins.

    Args:
        title: The heading.
        values: At least one number. If all are whole numbers close together, each has its own column.
        x_label: The text under the axis, such as the unit.
        caption: A sentence under the chart.
    """

    template = "histogram.html"

    def __init__(self, title: str, values: Sequence[float], x_label: str, caption: str = "") -> None:
        self.title, self.x_label, self.caption = title, x_label, caption
        low, high = min(values), max(values)
        self.whole = whole = all(float(value).is_integer() for value in values) and high - low <= 30
        self.edges = edges = (
            (np.arange(low, high + 2) - 0.5).tolist() if whole else _round_edges(low, high, 30)
        )
        counts, _ = np.histogram(np.clip(values, edges[0], edges[-1]), edges)
        self.shares = (100 * counts / len(values)).tolist()
        self.x = Axis.over(edges[0], edges[-1], 8 if whole else 6, finest=whole)
        self.y = Axis.around([0, *self.shares], 4)


@dataclass(frozen=True)
class Bars(Component):
    """A named bar for each count. Many bars flow into columns.

    Args:
        title: The heading.
        counts: The length of each bar, by its name.
        caption: A sentence under the chart.
    """

    template = "bars.html"

    title: str
    counts: Mapping[str, float]
    caption: str = ""


@dataclass(frozen=True)
class Matrix(Component):
    """Shares from 0 to 1, as shades.

    Args:
        title: The heading.
        rows, columns: Their names.
        shares: A list for each row. None leaves a cell empty.
        caption: A sentence under the chart.
    """

    template = "matrix.html"

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    shares: Sequence[Sequence[float | None]]
    caption: str = ""

    @cached_property
    def darkest(self) -> float:
        return max((share or 0 for row in self.shares for share in row), default=0) or 1
