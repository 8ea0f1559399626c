"""The polyphonic sound detection score (Bilen et al., 2020).

Each class has a staircase: its best recall within a rate of effective false alarms. PSDS is the mean height,
up to `max_efpr`, of the classes' mean recall less `alpha_st` times its standard deviation. A class with no
references has no recall and takes no part.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from numbers import Real
from typing import cast

import numpy as np

from synthkit.errors import SynthkitError
from synthkit.metrics.counts import PSDS1, PsdsSettings
from synthkit.metrics.intersection import as_targets, cross_trigger_cost, is_covered
from synthkit.metrics.intervals import UNSTATED, Json, Provenance, Resampler
from synthkit.metrics.results import PsdsResult
from synthkit.metrics.spans import Floats, Spans, require_type
from synthkit.metrics.sweep import Detections, Steps, sweep
from synthkit.metrics.truth import Durations, GroundTruth, Labels, Scores, labels_in, require_mapping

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
        self._steps = {
            label: _steps(detections_of(label), targets, alarm_cost, class_cost, settings)
            for label in present
        }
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


def _steps(
    detections: Detections, targets: Spans, alarm_cost: float, class_cost: Floats, settings: PsdsSettings
) -> Steps:
    relevant = is_covered(detections.spans, targets, settings.dtc)
    cost = np.full(len(relevant), alarm_cost)
    if settings.alpha_ct:
        cost += cross_trigger_cost(detections.spans, targets, settings.cttc, class_cost)
    cost[relevant] = 0
    return sweep(detections, cost, relevant, targets, settings.gtc)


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
