"""The report of a run: its scores, where the model fails, its training curves, and its dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from synthkit.clip import Clip, Event
from synthkit.datasets import Dataset
from synthkit.plan import Plan
from synthkit.report.charts import LineChart, Point
from synthkit.report.page import render
from synthkit.report.player import LabelBox, Player, facts_about, setting_of
from synthkit.report.statistics import Statistics

Json = Mapping[str, Any]

_MOST_PLANS = 10_000
"""Of a larger split, an evenly spread sample is counted."""


@dataclass(frozen=True)
class RunDetails:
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
    scores = {name: scores[name] for name in in_reading_order(scores)}
    outcomes = {name: details.outcomes[name] for name in scores if name in details.outcomes}
    worst = {
        name: list(map(partial(_worst_player, details.classes), outcomes[name]["worst"], clips))
        for name, clips in details.excerpts.items()
    }
    return render(
        "run.html",
        scores=scores,
        curves=[*_recall_charts(outcomes), *_psd_rocs(scores)],
        worst=worst,
        learning=list(_learning_curves(details.log)),
        split_statistics=dict(_statistics(details.dataset)),
        **about,
    )


def _recall_charts(outcomes: Mapping[str, Json]) -> Iterator[LineChart]:
    for key, title, unit in (
        ("recall_by_snr", "Recall by SNR", "SNR as placed (dB)"),
        ("recall_by_polyphony", "Recall by polyphony", "most classes at once during the event"),
    ):
        series = {
            name: [
                Point(row["at"], row["value"], row["interval"], f"{row['events']:,} events")
                for row in own[key]
            ]
            for name, own in outcomes.items()
        }
        if any(series.values()):
            caption = "Events found, by intersection. 95% intervals need two recordings of a class."
            yield LineChart(title, series, unit, caption, (0, 1))


def _psd_rocs(scores: Json) -> Iterator[LineChart]:
    for key in "psds1", "psds2":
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
