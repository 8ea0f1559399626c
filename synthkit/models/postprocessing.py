"""From frame scores to events, and the choice of each class's settings for that on labelled recordings."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from pydantic import Field

from synthkit.clip import Event
from synthkit.formats.scores import FrameScores
from synthkit.metrics import Spans, count_events, count_intersections, count_segments
from synthkit.metrics.counts import FALSE_ALARMS, HITS
from synthkit.metrics.false_alarms import alarms_in
from synthkit.metrics.spans import Floats
from synthkit.plan import Seconds
from synthkit.recipe.training import TuneSettings
from synthkit.settings import Settings

_ROUNDING: Seconds = 1e-6


class PostProcessing(Settings):
    """How one class's scores become events. The keys apply in this order."""

    median: int = Field(default=1, ge=1, le=1001)
    """Frames in the median filter; odd."""
    threshold: float = Field(default=0.5, ge=0, le=1)
    """A frame is active if its score is above this."""
    gap: Seconds = Field(default=0.0, ge=0)
    """Seconds. Shorter gaps between events are filled."""
    shortest: Seconds = Field(default=0.0, ge=0)
    """Seconds. Shorter events are dropped."""


class _ClassScores:
    """One class's scores in many recordings, end to end, so that settings are tried on all at once."""

    def __init__(self, recordings: Sequence[FrameScores], label: int) -> None:
        self.label = label
        lengths = np.array([len(scores.values) for scores in recordings])
        self._values = np.concatenate([scores.values[:, label] for scores in recordings]).astype(float)
        self._onset = np.concatenate([scores.edges[:-1] for scores in recordings])
        self._offset = np.concatenate([scores.edges[1:] for scores in recordings])
        self._clip = np.repeat(np.arange(len(lengths)), lengths)
        self._ends = lengths.cumsum() - 1
        self._starts = self._ends + 1 - lengths
        self._filtered: dict[int, Floats] = {1: self._values}

    def filtered(self, median: int) -> Floats:
        """Each recording's first and last scores are held beyond its ends."""
        if median not in self._filtered:
            from scipy.ndimage import median_filter

            reach = median // 2
            repeats = np.ones(len(self._values), np.int64)
            repeats[self._starts] += reach
            repeats[self._ends] += reach
            places = np.arange(len(self._values)) + (2 * self._clip + 1) * reach
            self._filtered[median] = median_filter(np.repeat(self._values, repeats), median)[places]
        return self._filtered[median]

    def spans(self, candidate: PostProcessing) -> Spans:
        active = self.filtered(candidate.median) > candidate.threshold
        continued = np.append(False, active[:-1] & active[1:])
        continued[self._starts] = False
        first = np.flatnonzero(active & ~continued)
        last = np.flatnonzero(active & ~np.append(continued[1:], False))
        labels = np.full(len(first), self.label)
        runs = Spans(self._clip[first], labels, self._onset[first], self._offset[last])
        joined = runs.merged(candidate.gap - _ROUNDING)
        return joined.take(joined.duration >= candidate.shortest - _ROUNDING)


def postprocess(
    recordings: Sequence[FrameScores], settings: Mapping[str, PostProcessing]
) -> tuple[list[list[Event]], list[FrameScores]]:
    """Each recording's events, in order of onset, and its scores after the median filters."""
    classes = recordings[0].classes
    columns = [(_ClassScores(recordings, label), settings[name]) for label, name in enumerate(classes)]
    events = Spans.joined([column.spans(own) for column, own in columns]).events(len(recordings), classes)
    values = np.column_stack([column.filtered(own.median) for column, own in columns]).astype(np.float32)
    parts = np.split(values, np.cumsum([len(each.values) for each in recordings[:-1]], dtype=int))
    filtered = [FrameScores(part, raw.edges, classes) for part, raw in zip(parts, recordings, strict=True)]
    return [sorted(found, key=lambda event: event.onset) for found in events], filtered


Objective = Callable[[PostProcessing], float]
Grid = dict[str, Sequence[float]]

_F1_THRESHOLDS = [round(0.05 * step, 2) for step in range(1, 20)]
_BUDGET_THRESHOLDS = [1.0, *(1 / (1 + np.exp(-np.arange(16, -5, -0.25)))).tolist()]
_MEDIANS: list[Seconds] = [0, 0.25, 0.45, 0.7, 1.2]
_GAPS: list[Seconds] = [0, 0.15, 0.3, 0.6, 1.0]
_SHORTEST: list[Seconds] = [0, 0.1, 0.2, 0.35, 0.6]
_TIMING_WEIGHT = 0.2
"""Segments cannot tell where in them an event starts, so collar F1 gets a small weight too."""
_THRESHOLD_PENALTY = 0.05
"""F1 charged per unit of distance from the threshold that is best for all classes together.

A class often has only a few validation recordings, and a threshold fitted closely to those does badly on other audio.
"""


def tune(
    scores: Sequence[FrameScores], references: Sequence[Sequence[Event]], hop: Seconds, settings: TuneSettings
) -> dict[str, PostProcessing]:
    """Choose each class's post-processing. A class with no reference gets the shared threshold."""
    classes = scores[0].classes
    spans = Spans.of(references, classes).merged()
    parts = [(_ClassScores(scores, label), spans.take(spans.label == label)) for label in range(len(classes))]
    medians = sorted({min(2 * int(seconds / hop / 2) + 1, 1001) for seconds in _MEDIANS})
    grid: Grid = {"median": medians, "gap": _GAPS, "shortest": _SHORTEST}
    if settings.false_alarms_per_hour is not None:
        allowed = settings.false_alarms_per_hour * sum(each.edges[-1] for each in scores) / 3600
        return {name: _within_budget(*part, allowed, grid) for name, part in zip(classes, parts, strict=True)}

    f1s = [_f1(column, reference, settings) if len(reference) else None for column, reference in parts]
    plain = [PostProcessing(threshold=value) for value in sorted(_F1_THRESHOLDS, key=lambda t: abs(t - 0.5))]
    shared = max(plain, key=lambda candidate: sum(f1(candidate) for f1 in f1s if f1))

    def best(f1: Objective) -> PostProcessing:
        def penalised(candidate: PostProcessing) -> float:
            return f1(candidate) - _THRESHOLD_PENALTY * abs(candidate.threshold - shared.threshold)

        return _coordinate_search(penalised, shared, grid | {"threshold": _F1_THRESHOLDS})

    return {name: best(f1) if f1 else shared for name, f1 in zip(classes, f1s, strict=True)}


def _coordinate_search(objective: Objective, best: PostProcessing, grid: Grid) -> PostProcessing:
    """Vary one key at a time until nothing improves. Ties change nothing, so a filter is added only if it helps."""
    before = None
    while best != before:
        before = best
        for key, values in grid.items():
            best = max([best, *(best.model_copy(update={key: value}) for value in values)], key=objective)
    return best


def _f1(column: _ClassScores, reference: Spans, settings: TuneSettings) -> Objective:
    @cache
    def objective(candidate: PostProcessing) -> float:
        estimate = column.spans(candidate)
        if settings.f1 == "intersection":
            return count_intersections(reference, estimate).f1
        timing = count_events(reference, estimate).f1
        if settings.f1 == "event":
            return timing
        return count_segments(reference, estimate).f1 + _TIMING_WEIGHT * timing

    return objective


def _within_budget(column: _ClassScores, reference: Spans, allowed: float, grid: Grid) -> PostProcessing:
    @cache
    def lowered(filters: PostProcessing) -> tuple[float, PostProcessing]:
        """Lower the threshold until the budget breaks, and keep the highest one that finds the most."""
        best = (-1.0, filters)
        for threshold in _BUDGET_THRESHOLDS:
            candidate = filters.model_copy(update={"threshold": threshold})
            estimate = column.spans(candidate)
            counts = count_intersections(reference, estimate)
            alarms = counts.table[len(reference) :, FALSE_ALARMS] @ alarms_in(estimate)
            if alarms > allowed + 1e-9:
                break
            if counts.total[HITS] > best[0] or not len(reference):
                best = (counts.total[HITS], candidate)
        return best

    return lowered(_coordinate_search(lambda filters: lowered(filters)[0], PostProcessing(), grid))[1]
