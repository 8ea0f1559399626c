"""The polyphonic sound detection score (Bilen et al., 2020), exact over all thresholds (Ebbers et al., 2022).

A clip of n frames has at most n distinct detections of a class over all thresholds. Each appears when the
threshold falls below its lowest score, and vanishes into a longer one below the score of a neighbouring
frame. So each is judged once, and running sums give the counts at every threshold.

Each class has a staircase: its best recall within a rate of effective false alarms. PSDS is the mean height,
up to `max_efpr`, of the classes' mean recall less `alpha_st` times its standard deviation. A class with no
references has no recall and takes no part.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Real
from typing import cast

import numpy as np

from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.formats.scores import FrameScores
from synthkit.metrics.counts import PSDS1, PsdsSettings
from synthkit.metrics.intersection import as_targets, cross_trigger_cost, hit_changes, is_covered
from synthkit.metrics.intervals import UNSTATED, Json, Provenance, Resampler
from synthkit.metrics.results import PsdsResult
from synthkit.metrics.spans import Flags, Floats, Integers, Spans, require_mapping, require_type
from synthkit.metrics.truth import Durations, GroundTruth, Labels, Scores, labels_in


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Every detection of one class. Each exists for thresholds in `[vanishes, appears)`."""

    spans: Spans
    appears: Floats
    vanishes: Floats

    @classmethod
    def from_scores(cls, clips: Sequence[FrameScores], label: int, column: int | None = None) -> "Detections":
        """`column` is where the scores have the class, if that is not its number."""
        starts = np.cumsum([0, *(len(clip.values) for clip in clips)])
        column = label if column is None else column
        values = np.concatenate([clip.values[:, column] for clip in clips], dtype=float)
        edges = np.concatenate([clip.edges for clip in clips])
        clip, onset, offset, appears, vanishes = _level_runs(values, edges, starts)
        return cls(Spans(clip, np.full(len(clip), label), onset, offset), appears, vanishes)

    @classmethod
    def from_operating_points(cls, points: Sequence[Spans], label: int) -> "Detections":
        """Each point stands for one threshold, and its detections vanish at the next."""
        own = [point.take(point.label == label) for point in points]
        appears = np.repeat(np.arange(len(own), dtype=float), [len(spans) for spans in own])
        return cls(Spans.joined(own), appears, appears - 1)


@dataclass(frozen=True, slots=True, eq=False)
class Steps:
    """Below `level`, a clip's hits and its cost in false alarms change by these amounts. Levels fall."""

    level: Floats
    clip: Integers
    hits: Floats
    cost: Floats

    def totals(self, cell: Integers, weights: Floats, limit: float = np.inf) -> tuple[Floats, Floats, Floats]:
        """The level, hits and cost after each distinct level at which the cost is within `limit`."""
        return _running_totals(self.level, self.hits, self.cost, cell, weights, limit)


def sweep(detections: Detections, cost: Floats, relevant: Flags, targets: Spans, gtc: float) -> Steps:
    """Lower the threshold past every detection. Those that are `relevant` may hit `targets`."""
    level = np.concatenate((detections.appears, detections.vanishes))
    order = np.argsort(-level)
    order = order[level[order] > -np.inf]
    rows = order % max(len(cost), 1)
    signs = np.where(order < len(cost), 1.0, -1.0)
    hits = np.zeros(len(rows))
    useful = relevant[rows]
    hits[useful] = hit_changes(detections.spans, targets, gtc, rows[useful], signs[useful])
    return Steps(*_net_changes(level[order], detections.spans.clip[rows], hits, signs * cost[rows]))


@kernel
def _level_runs(
    values: Floats, edges: Floats, starts: Integers
) -> tuple[Integers, Floats, Floats, Floats, Floats]:
    clips = np.empty(len(values), np.int64)
    onset, offset, appears, vanishes = np.empty((4, len(values)))
    # The runs that are still open: where each began, and its lowest score. Scores rise up the stack.
    began, lowest = np.empty(len(values) + 1, np.int64), np.full(len(values) + 1, -np.inf)
    found = 0
    for clip in range(len(starts) - 1):
        top = 0
        for frame in range(starts[clip], starts[clip + 1] + 1):
            value = values[frame] if frame < starts[clip + 1] else -np.inf
            first = frame
            while lowest[top] > value:
                first = began[top]
                clips[found] = clip
                # Each earlier clip has one edge more than it has frames.
                onset[found], offset[found] = edges[first + clip], edges[frame + clip]
                appears[found], vanishes[found] = lowest[top], max(lowest[top - 1], value)
                found += 1
                top -= 1
            if value > lowest[top]:
                top += 1
                began[top], lowest[top] = first, value
    return clips[:found], onset[:found], offset[:found], appears[:found], vanishes[:found]


@kernel
def _net_changes(
    level: Floats, clip: Integers, hits: Floats, cost: Floats
) -> tuple[Floats, Integers, Floats, Floats]:
    """Add up neighbours of one level and clip, in place. Most cancel: a detection just grew by a frame."""
    kept = 0
    for row in range(len(level)):
        if kept and level[row] == level[kept - 1] and clip[row] == clip[kept - 1]:
            hits[kept - 1] += hits[row]
            cost[kept - 1] += cost[row]
        else:
            level[kept], clip[kept], hits[kept], cost[kept] = level[row], clip[row], hits[row], cost[row]
            kept += 1
        if hits[kept - 1] == 0 and cost[kept - 1] == 0:
            kept -= 1
    return level[:kept].copy(), clip[:kept].copy(), hits[:kept].copy(), cost[:kept].copy()


@kernel
def _running_totals(
    level: Floats, hits: Floats, cost: Floats, cell: Integers, weights: Floats, limit: float
) -> tuple[Floats, Floats, Floats]:
    levels, hit_totals, cost_totals = np.empty((3, len(level) + 1))
    levels[0], hit_totals[0], cost_totals[0] = np.inf, 0.0, 0.0
    found, hit_total, cost_total = 1, 0.0, 0.0
    for row in range(len(level)):
        hit_total += weights[cell[row]] * hits[row]
        cost_total += weights[cell[row]] * cost[row]
        if cost_total <= limit and (row + 1 == len(level) or level[row + 1] != level[row]):
            levels[found], hit_totals[found], cost_totals[found] = level[row], hit_total, cost_total
            found += 1
    return levels[:found], hit_totals[:found], cost_totals[:found]


_CURVE_POINTS = 101


def psds(
    references: Labels,
    scores: Scores,
    durations: Durations | None = None,
    settings: PsdsSettings = PSDS1,
    *,
    provenance: Provenance = UNSTATED,
    resamples: int = 0,
) -> PsdsResult:
    """The polyphonic sound detection score, exact over all thresholds.

    Args:
        references: The true events of each clip, by the clip's name.
        scores: The frame scores of every clip.
        durations: Each clip's length in seconds. By default a clip ends where its scores end.
        settings: `PSDS1`, `PSDS2` or your own.
        provenance: Where the audio came from, which decides what the intervals resample.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.

    Returns:
        The score under `value`, with each class's own area and the curve.

    Raises:
        SynthkitError: If the two sides name different clips, or no reference has a length.

    Example:
        >>> scores = sk.metrics.FrameScores.regular(np.array([[0.1], [0.9], [0.2]]), hop=1.0, classes=["dog"])
        >>> sk.metrics.psds({"a": [sk.Event("dog", 1, 2)]}, {"a": scores})["value"]
        1.0
    """
    truth = GroundTruth.for_scores(references, scores, durations, provenance, resamples)
    return cast(PsdsResult, psds_of_scores(truth, scores, settings) | truth.describe())


def psds_of_operating_points(
    references: Labels,
    operating_points: Sequence[Labels],
    durations: Durations,
    settings: PsdsSettings = PSDS1,
    *,
    provenance: Provenance = UNSTATED,
    resamples: int = 0,
) -> PsdsResult:
    """PSDS from a system's events at several thresholds. It is at most the PSDS over all thresholds.

    Args:
        references: The true events of each clip, by the clip's name.
        operating_points: The system's events at each threshold, in any order.
        durations: Each clip's length in seconds.
        settings: `PSDS1`, `PSDS2` or your own.
        provenance: Where the audio came from, which decides what the intervals resample.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.

    Returns:
        The score under `value`, with each class's own area and the curve.

    Raises:
        SynthkitError: If there is no operating point, a duration is missing, or no reference has a length.

    Example:
        >>> references = {"a": [sk.Event("dog", 1, 2), sk.Event("dog", 5, 6)]}
        >>> points = [{"a": []}, {"a": [sk.Event("dog", 1, 2)]}]
        >>> sk.metrics.psds_of_operating_points(references, points, {"a": 10.0})["value"]
        0.5
    """
    if not operating_points:
        raise SynthkitError("PSDS needs at least one operating point")
    require_mapping(Real, durations=durations)
    for point in operating_points:
        require_mapping(Sequence, references=references, operating_point=point)
    classes = sorted(labels_in(references, *operating_points))
    truth = GroundTruth(references, durations, classes, provenance, resamples)
    points = [as_targets(truth.numbered(point), True) for point in operating_points]
    result = _score(truth, partial(Detections.from_operating_points, points), settings)
    return cast(PsdsResult, result | {"operating_points": len(points)} | truth.describe())


def psds_of_scores(truth: GroundTruth, scores: Scores, settings: PsdsSettings) -> Json:
    return _score(truth, partial(Detections.from_scores, [scores[name] for name in truth.names]), settings)


def always_on_psds(truth: GroundTruth, settings: PsdsSettings) -> float:
    """Of a system that calls every class active from end to end of every clip."""
    assert truth.durations is not None
    durations, clips = truth.durations, np.arange(len(truth.names))

    def always(label: int) -> Detections:
        whole = Spans(clips, np.full(len(clips), label), np.zeros(len(clips)), durations)
        return Detections.from_operating_points([whole], label)

    roc = PsdRoc(truth.spans, durations, len(truth.classes), truth.resampler, always, settings)
    return float(roc.areas(truth.resampler.whole)[0])


def _score(truth: GroundTruth, detections_of: Callable[[int], Detections], settings: PsdsSettings) -> Json:
    assert truth.durations is not None
    require_type(PsdsSettings, settings=settings)
    if truth.spans.is_point.all():
        raise SynthkitError("PSDS needs at least one reference event with a length")
    roc = PsdRoc(truth.spans, truth.durations, len(truth.classes), truth.resampler, detections_of, settings)
    replicates = truth.resampler.replicate(roc.areas)
    rates = np.linspace(0, settings.max_efpr, _CURVE_POINTS)
    effective, _ = _effective_recall(list(roc.staircases(truth.resampler.whole).values()), rates, settings)
    return truth.summary(replicates[:, 0], replicates[:, 1:]) | {
        "settings": asdict(settings),
        "curve": {"efpr": rates.tolist(), "etpr": effective.tolist()},
    }


class PsdRoc:
    """A system's curves, swept once, and read under any of a resampler's weights."""

    def __init__(
        self,
        reference: Spans,
        durations: Floats,
        classes: int,
        resampler: Resampler,
        detections_of: Callable[[int], Detections],
        settings: PsdsSettings,
    ) -> None:
        targets = as_targets(reference, settings.merge_references)
        class_hours = np.bincount(targets.label, targets.duration, classes) / 3600
        present: list[int] = np.flatnonzero(class_hours).tolist()
        class_cost = np.zeros(classes)
        class_cost[present] = settings.alpha_ct / max(len(present) - 1, 1) / class_hours[present]
        alarm_cost = 1 / (durations.sum() / 3600)
        self._steps: dict[int, Steps] = {}
        for label in present:
            detections = detections_of(label)
            relevant = is_covered(detections.spans, targets, settings.dtc)
            cost = np.full(len(relevant), alarm_cost)
            if settings.alpha_ct:
                cost += cross_trigger_cost(detections.spans, targets, settings.cttc, class_cost)
            cost[relevant] = 0
            self._steps[label] = sweep(detections, cost, relevant, targets, settings.gtc)
        self._cells = {label: resampler.cells(own.clip, label) for label, own in self._steps.items()}
        self._labels, self._target_cells = targets.label, resampler.cells(targets.clip, targets.label)
        self._classes, self._settings = classes, settings

    def staircases(self, weights: Floats) -> dict[int, tuple[Floats, Floats]]:
        events = np.bincount(self._labels, weights[self._target_cells], self._classes)
        limit = self._settings.max_efpr
        return {
            label: _staircase(*own.totals(self._cells[label], weights, limit)[1:], events[label])
            for label, own in self._steps.items()
            if events[label] > 0
        }

    def areas(self, weights: Floats) -> Floats:
        """PSDS, and then each class's own area."""
        values, limit = np.full(1 + self._classes, np.nan), self._settings.max_efpr
        if curves := self.staircases(weights):
            rates = np.unique(np.concatenate([rate for rate, _ in curves.values()]))
            widths = np.diff(rates, append=limit) / limit
            effective, recalls = _effective_recall(list(curves.values()), rates, self._settings)
            values[0], values[1:][list(curves)] = effective @ widths, recalls @ widths
        return values


def _staircase(hits: Floats, cost: Floats, events: float) -> tuple[Floats, Floats]:
    """The rates at which the best recall rises, from 0, and the recall from each onwards."""
    order = np.argsort(cost)
    best = np.maximum.accumulate(hits[order])
    rises = np.concatenate(([True], best[1:] > best[:-1]))
    # Running sums leave rounding dust where false alarms came and went.
    return np.maximum(cost[order][rises].round(9), 0), np.clip(best[rises] / events, 0, 1)


def _effective_recall(
    curves: Sequence[tuple[Floats, Floats]], rates: Floats, settings: PsdsSettings
) -> tuple[Floats, Floats]:
    recalls = np.array([recall[np.searchsorted(rate, rates, "right") - 1] for rate, recall in curves])
    return np.maximum(recalls.mean(axis=0) - settings.alpha_st * recalls.std(axis=0), 0), recalls
