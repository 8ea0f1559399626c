"""The pages of results: the report of a run, and that of a benchmark."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from synthkit.clip import Clip, Event
from synthkit.datasets import Dataset
from synthkit.metrics.seld import titles as seld_titles
from synthkit.plan import Plan
from synthkit.report.charts import LineChart, Point
from synthkit.report.clips import LabelBox, Player, facts_about, setting_of
from synthkit.report.page import render
from synthkit.report.statistics import Statistics

Json = Mapping[str, Any]

_MOST_PLANS = 10_000
"""Of a larger split, an evenly spread sample is counted."""
_F1 = ("segment_f1", "event_f1", "intersection_f1")
_MACRO = ("segment_macro_f1", "event_macro_f1", "intersection_macro_f1")
_PSDS = ("psds1", "psds2")


class RunDetails(NamedTuple):
    """What the page shows beyond `results.json`."""

    dataset: Dataset
    classes: Sequence[str]
    log: Sequence[Mapping[str, float]]
    outcomes: Mapping[str, Json]
    """For each set with strong labels."""
    excerpts: Mapping[str, Sequence[Clip]]
    """For some of those sets, the audio of each of the `worst`."""


def in_reading_order(scores: Json) -> list[str]:
    """Real audio first, and within each kind, the split that was tuned on last."""
    return sorted(scores, key=lambda name: (scores[name]["audio"] != "real", scores[name]["tuned_here"]))


def run_page(scores: Json, about: Json, details: RunDetails) -> str:
    """The scores, where the model fails, its training curves, and its dataset."""
    scores = {name: scores[name] for name in in_reading_order(scores)}
    outcomes = {name: details.outcomes[name] for name in scores if name in details.outcomes}
    worst = {
        name: list(map(partial(_worst_player, details.classes), outcomes[name]["worst"], clips))
        for name, clips in details.excerpts.items()
    }
    return render(
        "run.html",
        scores=scores,
        seld_titles=seld_titles,
        curves=[*_recall_charts(outcomes), *_psd_rocs(scores)],
        worst=worst,
        learning=list(_learning_curves(details.log)),
        split_statistics=dict(_statistics(details.dataset)),
        **about,
    )


def _recall_point(row: Json) -> Point:
    return Point(row["at"], row["value"], row["interval"], f"{row['events']:,} events")


def _recall_charts(outcomes: Mapping[str, Json]) -> Iterator[LineChart]:
    for key, title, unit in (
        ("recall_by_snr", "Recall by SNR", "SNR as placed (dB)"),
        ("recall_by_polyphony", "Recall by polyphony", "most classes at once during the event"),
    ):
        series = {name: list(map(_recall_point, own[key])) for name, own in outcomes.items()}
        if any(series.values()):
            caption = "Events found, by intersection. 95% intervals need two recordings of a class."
            yield LineChart(title, series, unit, caption, (0, 1))


def _psd_rocs(scores: Json) -> Iterator[LineChart]:
    for key in _PSDS:
        curves = {name: result[key]["curve"] for name, result in scores.items() if key in result}
        series = {name: list(map(Point, curve["efpr"], curve["etpr"])) for name, curve in curves.items()}
        if series:
            caption = "The classes' mean recall less its standard deviation. The score is the mean height."
            unit = "effective false alarms an hour"
            yield LineChart(f"PSD-ROC of {key.upper()}", series, unit, caption, (0, 1), steps=True)


def _learning_curves(log: Sequence[Mapping[str, float]]) -> Iterator[LineChart]:
    def column(name: str) -> list[Point]:
        return [Point(row["step"], row[name]) for row in log]

    used = [name for name in log[0] if name.endswith("_loss") and any(row[name] for row in log)]
    losses = {name.removesuffix("_loss"): column(name) for name in used}
    yield LineChart("Training loss", losses, "step", "The mean since the last check.")
    caption = "Segment mAP, scene accuracy or their mean. The best checkpoint is kept."
    if any(row["validation"] for row in log):
        yield LineChart("Validation score", {"validate": column("validation")}, "step", caption, (0, 1))


def _statistics(dataset: Dataset) -> Iterator[tuple[str, Statistics]]:
    for split in sorted(dataset.splits, key=lambda split: split != "train"):
        if count := min(dataset.splits[split], _MOST_PLANS):
            clips = dataset.split(split)
            plans = [clips.plan(number * len(clips) // count) for number in range(count)]
            yield split, Statistics(plans, dataset.classes, len(clips))


def _worst_player(classes: Sequence[str], worst: Json, clip: Clip) -> Player:
    references = _boxes(worst["references"], "missed", clip.plan)
    detections = _boxes(worst["detections"], "false alarm", None)
    missed, false = (sum(bool(box.flaw) for box in boxes) for boxes in (references, detections))
    tags = [f"{missed} missed, {false} false", *setting_of(clip)]
    groups = {"Reference": references, "Prediction": detections}
    return Player(worst["name"], clip, clip.duration, tags, classes, groups, worst["start"]).encode()


def _boxes(judged: Sequence[tuple[Json, bool]], flaw: str, plan: Plan | None) -> list[LabelBox]:
    events = ((Event(**fields), wrong) for fields, wrong in judged)
    return [LabelBox(event, facts_about(event, plan), flaw if wrong else "") for event, wrong in events]


def benchmark_page(results: Json, recipe: str) -> str:
    """For each factor, curves with intervals and a table. `recipe` is its YAML."""
    titles = results["metrics"]
    charts = {name: factor_charts(name, factor, titles) for name, factor in results["factors"].items()}
    tables = [metrics for metrics in (_F1, _MACRO, _PSDS) if metrics[0] in titles]
    return render("benchmark.html", results=results, charts=charts, tables=tables, recipe=recipe)


def _positions(names: Sequence[str]) -> Sequence[float | str]:
    """Numbers stand at their values, if all are numbers."""
    try:
        numbers = [float(name) for name in names]
    except ValueError:
        return names
    return numbers if all(map(math.isfinite, numbers)) else names


def factor_charts(name: str, factor: Json, titles: Mapping[str, str]) -> list[LineChart]:
    """Of crossed factors, the last runs across, and the others and the systems make a line each."""
    rows, crossed = factor["conditions"], factor["crosses"]
    first_system = rows[0]["system"]
    across = _positions([row["levels"][-1] for row in rows])

    def chart(title: str, kind: str, metrics: Sequence[str], caption: str = "") -> LineChart:
        series: dict[str, list[Point]] = {}
        for metric in metrics:
            for x, row in zip(across, rows, strict=True):
                estimate: Json = row[kind][metric] if row[kind] else {"value": 0.0, "interval": None}
                line = ", ".join(filter(None, (row["system"], *row["levels"][:-1]))) or titles[metric]
                series.setdefault(line, []).append(Point(x, estimate["value"], estimate["interval"]))
        y_range, joined = (0, 1) if kind == "scores" else None, not isinstance(across[0], str)
        return LineChart(title, series, crossed[-1] if crossed else name, caption, y_range, joined=joined)

    if crossed or first_system:
        shown = [metric for metric in (*_F1, _MACRO[0], *_PSDS) if metric in titles]
        charts = [chart(titles[metric], "scores", [metric]) for metric in shown]
        if rows[-1]["system_differences"]:
            charts.append(
                chart(f"{titles[_F1[0]]}: difference from {first_system}", "system_differences", _F1[:1])
            )
        return charts
    paired = all(row["audio"] == "synthetic" for row in rows)
    return [
        chart("F1", "scores", _F1),
        chart(
            f"{'Paired difference' if paired else 'Difference'} from {factor['baseline']}", "differences", _F1
        ),
        chart("Macro F1", "scores", _MACRO),
        chart("Precision and recall", "scores", ("segment_precision", "segment_recall")),
        *([chart("PSDS", "scores", _PSDS)] if _PSDS[0] in titles else []),
    ]
