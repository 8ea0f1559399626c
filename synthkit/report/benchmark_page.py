"""A benchmark's page: for each factor, curves with intervals and a table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from synthkit.report.charts import LineChart, Point
from synthkit.report.page import render

Json = Mapping[str, Any]

_F1 = ("segment_f1", "event_f1", "intersection_f1")
_PSDS = ("psds1", "psds2")


def benchmark_page(results: Json, recipe: str) -> str:
    """`recipe` is its YAML."""
    charts = {name: _charts(name, factor, results["metrics"]) for name, factor in results["factors"].items()}
    tables = [metrics for metrics in (_F1, _PSDS) if metrics[0] in results["metrics"]]
    return render("benchmark.html", results=results, charts=charts, tables=tables, recipe=recipe)


def _positions(names: Sequence[str]) -> Sequence[float | str]:
    """Numbers stand at their values, if all are numbers."""
    try:
        numbers = [float(name) for name in names]
    except ValueError:
        return names
    return numbers if all(map(math.isfinite, numbers)) else names


def _charts(name: str, factor: Json, titles: Mapping[str, str]) -> list[LineChart]:
    """Of crossed factors, the last runs across, and the others make a line each."""
    rows, crossed = factor["conditions"], factor["crosses"]
    across = _positions([row["levels"][-1] for row in rows])

    def chart(title: str, kind: str, metrics: Sequence[str], caption: str = "") -> LineChart:
        series: dict[str, list[Point]] = {}
        for metric in metrics:
            for x, row in zip(across, rows, strict=True):
                estimate: Json = row[kind][metric] if row[kind] else {"value": 0.0, "interval": None}
                line = ", ".join(row["levels"][:-1]) if crossed else titles[metric]
                series.setdefault(line, []).append(Point(x, estimate["value"], estimate["interval"]))
        y_range, joined = (0, 1) if kind == "scores" else None, not isinstance(across[0], str)
        return LineChart(title, series, crossed[-1] if crossed else name, caption, y_range, joined=joined)

    if crossed:
        return [chart(titles[metric], "scores", [metric]) for metric in (*_F1, *_PSDS) if metric in titles]
    return [
        chart("F1", "scores", _F1),
        chart(f"Paired difference from {factor['baseline']}", "differences", _F1),
        chart("Precision and recall", "scores", ("segment_precision", "segment_recall")),
        *([chart("PSDS", "scores", _PSDS)] if _PSDS[0] in titles else []),
    ]
