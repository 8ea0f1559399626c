"""A benchmark's results for a paper: LaTeX tables, and its charts as PDF or SVG."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, cycle
from typing import Any

from synthkit.report.charts import LineChart
from synthkit.report.results import Json, factor_charts

_COLUMNS = (
    "segment_f1",
    "event_f1",
    "intersection_f1",
    "segment_macro_f1",
    "event_macro_f1",
    "psds1",
    "psds2",
)
_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_INCHES = (3.4, 2.6)
"""A column of a two-column paper."""
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "synthkit",
}


def paper_files(results: Json, figures: str | None) -> dict[str, bytes]:
    """Each file's content by its name. `figures` is "pdf", "svg" or None."""
    files: dict[str, bytes] = {}
    for name, factor in results["factors"].items():
        notes = "".join(f"% {' '.join(note.split())}\n" for note in (*factor["notes"], *results["notes"]))
        own = {
            f"{kind}.tex": (notes + text).encode() for kind, text in _tables(name, factor, results["metrics"])
        }
        for chart in factor_charts(name, factor, results["metrics"]) if figures else ():
            own[f"{_file_name(chart.title)}.{figures}"] = _figure(chart, str(figures))
        stems = (_file_name(name) + f"_{number}" * (number > 1) for number in count(1))
        stem = next(stem for stem in stems if f"{stem}-scores.tex" not in files)
        files |= {f"{stem}-{ending}": content for ending, content in own.items()}
    return files


def _file_name(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:60] or "factor"


def _text(name: str) -> str:
    return f"${name}$" if _NUMBER.fullmatch(name) else " ".join(name.split()).translate(_ESCAPES)


def _cell(estimate: Json, sign: str = "") -> str:
    """The interval's ends stand below and above. A difference is bold if its interval leaves out 0."""
    if estimate["value"] is None:
        return "--"
    value = f"{estimate['value']:{sign}.3f}"
    if not estimate["interval"]:
        return f"${value}$"
    low, high = estimate["interval"]
    value = rf"\mathbf{{{value}}}" if sign and low * high > 0 else value
    return f"${value}_{{{low:{sign}.2f}}}^{{{high:{sign}.2f}}}$"


def _tabular(about: str, names: int, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first `names` columns hold text."""
    head, *body = (" & ".join(cells) + r" \\" for cells in (header, *rows))
    lines = [
        f"% {' '.join(about.split())}, with 95% intervals. It needs \\usepackage{{booktabs}}.",
        r"{\renewcommand{\arraystretch}{1.3}%",
        rf"\begin{{tabular}}{{{'l' * names}{'c' * (len(header) - names)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


def _tables(name: str, factor: Json, titles: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    rows, metrics = factor["conditions"], [metric for metric in _COLUMNS if metric in titles]
    heads = [*(["System"] if rows[0]["system"] else []), _text(name)]

    def names_of(row: Json) -> list[str]:
        return [_text(each) for each in (row["system"], row["name"]) if each]

    for kind, about in (
        ("scores", "Scores"),
        ("differences", f"Differences from {factor['baseline']}"),
        ("system_differences", f"Paired differences from {rows[0]['system']}"),
    ):
        sign = "" if kind == "scores" else "+"
        if body := [
            names_of(row) + [_cell(row[kind][m], sign) for m in metrics] for row in rows if row[kind]
        ]:
            header = heads + [r"\shortstack{" + titles[m].replace(" ", r"\\", 1) + "}" for m in metrics]
            yield kind, _tabular(about, len(heads), header, body)
    body = [
        [_text(label), *(_cell(row["per_class"][label]["scores"]["segment_f1"]) for row in rows)]
        for label in rows[0]["per_class"]
    ]
    header = ["Class", *(r"\shortstack{" + r"\\".join(names_of(row)) + "}" for row in rows)]
    yield "classes", _tabular("Segment F1 of each class", 1, header, body)


def _figure(chart: LineChart, kind: str) -> bytes:
    """Each series has its own marker, so that the figure can be printed in grey."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(_INCHES, layout="constrained")
        axes, lines, span = figure.subplots(), [], chart.x.high - chart.x.low
        for name, marker in zip(chart.series, cycle("osD^vPX"), strict=False):
            dots = [(chart.x.low + span * across, point) for point, across in chart.dots(name, most=None)]
            dots.sort(key=lambda dot: dot[0])
            style: dict[str, Any] = {
                "marker": marker,
                "markersize": 3,
                "linewidth": 1,
                "linestyle": "-" if chart.joined else "",
            }
            lines += axes.plot(
                [x for x, _ in dots], [point.y or 0 for _, point in dots], clip_on=False, **style
            )
            if bars := [(x, *point.interval) for x, point in dots if point.interval]:
                axes.vlines(*zip(*bars, strict=True), color=lines[-1].get_color(), linewidth=0.8)
        margin = 0.03 * span * chart.joined
        axes.set(xlim=(chart.x.low - margin, chart.x.high + margin), ylim=(chart.y.low, chart.y.high))
        axes.set(xlabel=chart.x_label, ylabel=chart.title)
        axes.set_xticks(*zip(*chart.x.ticks, strict=True))
        if sum(len(text) for _, text in chart.x.ticks) > 40:
            axes.tick_params("x", labelrotation=30)
        axes.grid(axis="y", linewidth=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        legend: dict[str, Any] = {
            "loc": "outside upper center",
            "frameon": False,
            "fontsize": 7,
            "columnspacing": 1,
        }
        figure.legend(lines, list(chart.series), ncols=2 + (max(map(len, chart.series)) < 16), **legend)
        undated = {"CreationDate" if kind == "pdf" else "Date": None}
        figure.savefig(file := io.BytesIO(), format=kind, metadata=undated)
    return file.getvalue()
