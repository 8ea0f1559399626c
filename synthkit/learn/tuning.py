"""Choosing each class's `PostProcessing` on labelled recordings."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from synthkit.clip import Event
from synthkit.formats.scores import FrameScores
from synthkit.metrics import Spans, count_events, count_intersections, count_segments
from synthkit.metrics.counts import FALSE_ALARMS, HITS
from synthkit.metrics.false_alarms import alarms_in
from synthkit.models.postprocessing import PostProcessing, Track
from synthkit.plan import Seconds
from synthkit.recipe.training import TuneSettings

Objective = Callable[[PostProcessing], float]

_F1_THRESHOLDS = [round(0.05 * step, 2) for step in range(1, 20)]
_BUDGET_THRESHOLDS = [1.0, *(1 / (1 + np.exp(-np.arange(16, -5, -0.25)))).tolist()]
_MEDIANS: list[Seconds] = [0, 0.25, 0.45, 0.7, 1.2]
_GAPS: list[Seconds] = [0, 0.15, 0.3, 0.6, 1.0]
_SHORTEST: list[Seconds] = [0, 0.1, 0.2, 0.35, 0.6]
_TIMING_WEIGHT = 0.2
"""Segments cannot tell where in them an event starts, so collar F1 has a small say too."""
_STRAYING_COST = 0.05
"""F1 charged per unit of distance from the threshold that is best for all classes together.

A class often has only a few validation recordings, and a threshold fitted closely to those travels badly.
"""


def tune(
    scores: Sequence[FrameScores], references: Sequence[Sequence[Event]], hop: Seconds, settings: TuneSettings
) -> dict[str, PostProcessing]:
    """Search one part of a decision at a time. A class with no reference gets the shared threshold."""
    classes = scores[0].classes
    truth = Spans.of(references, classes).merged()
    parts = [(Track(scores, label), truth.take(truth.label == label)) for label in range(len(classes))]
    medians = sorted({min(2 * int(seconds / hop / 2) + 1, 1001) for seconds in _MEDIANS})
    grid: dict[str, Sequence[float]] = {"median": medians, "gap": _GAPS, "shortest": _SHORTEST}
    if settings.false_alarms_per_hour is not None:
        allowed = settings.false_alarms_per_hour * sum(each.edges[-1] for each in scores) / 3600
        found = [_within_budget(track, reference, allowed, grid) for track, reference in parts]
        return dict(zip(classes, found, strict=True))

    objectives = [_f1(track, reference, settings) if len(reference) else None for track, reference in parts]
    plain = [PostProcessing(threshold=value) for value in sorted(_F1_THRESHOLDS, key=lambda t: abs(t - 0.5))]
    shared = max(
        plain, key=lambda decision: sum(objective(decision) for objective in objectives if objective)
    )

    def best(objective: Objective) -> PostProcessing:
        return _climb(
            lambda decision: (
                objective(decision) - _STRAYING_COST * abs(decision.threshold - shared.threshold)
            ),
            shared,
            grid | {"threshold": _F1_THRESHOLDS},
        )

    return {
        name: best(objective) if objective else shared
        for name, objective in zip(classes, objectives, strict=True)
    }


def _climb(
    objective: Objective, decision: PostProcessing, grid: dict[str, Sequence[float]]
) -> PostProcessing:
    """Ties keep the decision as it is, so a filter is added only where it helps."""
    while True:
        before = decision
        for part, values in grid.items():
            decision = max(
                [decision, *(decision.model_copy(update={part: v}) for v in values)], key=objective
            )
        if decision == before:
            return decision


def _f1(track: Track, reference: Spans, settings: TuneSettings) -> Objective:
    @cache
    def objective(decision: PostProcessing) -> float:
        estimate = track.spans(decision)
        if settings.f1 == "intersection":
            return count_intersections(reference, estimate).f1
        timing = count_events(reference, estimate).f1
        if settings.f1 == "event":
            return timing
        return count_segments(reference, estimate).f1 + _TIMING_WEIGHT * timing

    return objective


def _within_budget(
    track: Track, reference: Spans, allowed: float, grid: dict[str, Sequence[float]]
) -> PostProcessing:
    @cache
    def lowered(filters: PostProcessing) -> tuple[float, PostProcessing]:
        """Lower the threshold until the budget breaks, and keep the highest one that finds the most."""
        best = (-1.0, filters)
        for threshold in _BUDGET_THRESHOLDS:
            decision = filters.model_copy(update={"threshold": threshold})
            estimate = track.spans(decision)
            counts = count_intersections(reference, estimate)
            alarms = counts.table[len(reference) :, FALSE_ALARMS] @ alarms_in(estimate)
            if alarms > allowed + 1e-9:
                break
            if counts.total[HITS] > best[0] or not len(reference):
                best = (counts.total[HITS], decision)
        return best

    return lowered(_climb(lambda filters: lowered(filters)[0], PostProcessing(), grid))[1]
