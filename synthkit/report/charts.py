"""Charts as HTML and SVG. They need no script, and their text keeps its size at any width."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np

from synthkit.report.page import Component


def round_step(span: float, most: int) -> float:
    """The least of 1, 2 or 5 times a power of ten that crosses `span` in at most so many steps."""
    power = math.pow(10, math.floor(math.log10(span / most)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * most >= span * (1 - 1e-9))


def round_edges(low: float, high: float, most: int, finest: float = 0.0) -> list[float]:
    """Evenly spaced round numbers, from `low` or below to `high` or above."""
    step = max(round_step(high - low if high - low > 1e-9 else abs(high) or 1, most), finest)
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
        ticks = [at for at in round_edges(low, high, most, finest) if low - 1e-9 <= at <= high + 1e-9]
        return cls(low, high, [(at, f"{at:,.10g}") for at in ticks])

    @classmethod
    def around(cls, values: Iterable[float], most: int = 5, finest: float = 0.0) -> Self:
        """From the tick below the values to the tick above them."""
        values = list(values) or [0]
        edges = round_edges(min(values), max(values), most, finest)
        return cls(edges[0], edges[-1], [(at, f"{at:,.10g}") for at in edges])

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        """Name number `i` stands at `i`."""
        return cls(-0.5, len(names) - 0.5, list(enumerate(names)))

    def at(self, value: float) -> float:
        """From 0 to 1 along the axis."""
        return (value - self.low) / (self.high - self.low)


_MOST_DOTS = 30
"""A series with more points is a line alone."""


class Point(NamedTuple):
    x: float | str
    """If any in a chart is text, all are names, evenly spaced in order of appearance."""
    y: float | None
    """None leaves a gap."""
    interval: Sequence[float] | None = None
    note: str = ""
    """Added to what hovering shows."""


@dataclass(frozen=True)
class LineChart(Component):
    """One line for each series, in a band of its intervals."""

    template = "line_chart.html"

    title: str
    series: Mapping[str, Sequence[Point]]
    x_label: str = ""
    caption: str = ""
    y_range: tuple[float, float] | None = None
    """By default, round numbers that hold every value and interval."""
    steps: bool = False
    """Hold each value until the next."""
    joined: bool = True
    """False draws only dots and their intervals, for names that have no order."""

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
            return Axis.of_names(self._names)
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

    def dots(self, name: str) -> list[tuple[Point, float]]:
        """Each with how far across it is. Where nothing joins them, series stand side by side."""
        rank = list(self.series).index(name) - (len(self.series) - 1) / 2
        aside = 0 if self.joined else rank * 0.5 / len(self.series) / max(len(self._names), 1)
        known = [point for point in self.series[name] if point.y is not None]
        few = len(known) <= _MOST_DOTS or not self.joined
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


@dataclass(frozen=True)
class Histogram(Component):
    template = "histogram.html"

    title: str
    edges: Sequence[float]
    shares: Sequence[float]
    """In per cent."""
    x: Axis
    x_label: str
    caption: str = ""
    whole: bool = False
    """Each column is one whole number."""

    @classmethod
    def of(cls, title: str, values: Sequence[float], x_label: str, caption: str = "") -> Self:
        low, high = min(values), max(values)
        whole = all(float(value).is_integer() for value in values) and high - low <= 30
        edges = (np.arange(low, high + 2) - 0.5).tolist() if whole else round_edges(low, high, 30)
        counts, _ = np.histogram(np.clip(values, edges[0], edges[-1]), edges)
        x = Axis.over(edges[0], edges[-1], 8 if whole else 6, finest=whole)
        return cls(title, edges, (100 * counts / len(values)).tolist(), x, x_label, caption, whole)

    @cached_property
    def y(self) -> Axis:
        return Axis.around([0, *self.shares], 4)


@dataclass(frozen=True)
class Bars(Component):
    """A named bar for each count. Many flow into columns."""

    template = "bars.html"

    title: str
    counts: Mapping[str, float]
    caption: str = ""


@dataclass(frozen=True)
class Matrix(Component):
    """Shares from 0 to 1, as shades. None is a cell with nothing to say."""

    template = "matrix.html"

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    shares: Sequence[Sequence[float | None]]
    caption: str = ""

    @cached_property
    def darkest(self) -> float:
        return max((share or 0 for row in self.shares for share in row), default=0) or 1
