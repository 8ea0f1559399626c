"""Recall within a budget of false alarms: the figure that matters for monitoring."""

from dataclasses import asdict
from typing import cast

import numpy as np

from synthkit.errors import SynthkitError, some_of
from synthkit.formats.scores import FrameScores
from synthkit.metrics.counts import DCASE, Criteria, class_mean, ratio, require_within
from synthkit.metrics.intersection import ROUNDING, as_targets, is_covered
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, Json, Provenance, Resampler, number
from synthkit.metrics.psd_roc import Detections, Steps, sweep
from synthkit.metrics.results import RecallResult
from synthkit.metrics.spans import Floats, Spans, require_mapping, require_type
from synthkit.metrics.truth import GroundTruth, Labels, Scores, score_classes
from synthkit.plan import Seconds

LONGEST_ALARM: Seconds = 10.0
"""An alarm counts again each time this much of it has passed, or a detector stuck on would raise just one."""


def recall_at_false_alarms(
    references: Labels,
    scores: Scores,
    target_free: Scores,
    per_hour: float,
    *,
    criteria: Criteria = DCASE,
    provenance: Provenance = UNSTATED,
    resamples: int = RESAMPLES,
) -> RecallResult:
    """The mean recall over classes, when each may raise `per_hour` false alarms on recordings without targets.

    Each class's threshold falls until one more step would break the budget. The interval resamples both sets
    and finds the thresholds anew each time.

    Recall is counted by intersection. An alarm counts once for every 10 s that it has begun, so a detector that is
    always on cannot pass as one alarm. Each class's rate of alarms has an exact Poisson interval.

    The thresholds come from the given recordings, so the result is one point of a curve. To judge thresholds that
    were chosen beforehand, pass their events to `evaluate` with durations.

    Args:
        references: The true events of each clip, by the clip's name.
        scores: The frame scores of those clips.
        target_free: The frame scores of long recordings in which no target sounds.
        per_hour: The false alarms that each class may raise in an hour.
        criteria: Its `dtc`, `gtc` and `merge_references` decide what counts as found.
        provenance: Where the audio came from, which decides what the intervals resample.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.

    Returns:
        The recall under `value`, and under `per_class` each class's recall, threshold and false alarms.

    Raises:
        SynthkitError: If the target-free audio is too short for one allowed alarm, or has other classes.

    Example:
        >>> frames = sk.metrics.FrameScores.regular
        >>> scores = {"a": frames(np.array([[0.1], [0.9], [0.1]]), 1.0, ["dog"])}
        >>> night = {"night": frames(np.full((3600, 1), 0.2), 1.0, ["dog"])}
        >>> result = sk.metrics.recall_at_false_alarms({"a": [sk.Event("dog", 1, 2)]}, scores, night, per_hour=1)
        >>> result["value"], result["per_class"]["dog"]["threshold"]
        (1.0, 0.2)
    """
    require_within(0, above=True, per_hour=per_hour)
    require_type(Criteria, criteria=criteria)
    require_mapping(FrameScores, target_free=target_free)
    truth = GroundTruth.for_scores(references, scores, None, provenance, resamples)
    free_names = sorted(target_free)
    free = [target_free[name] for name in free_names]
    free_hours = np.array([clip.edges[-1] - clip.edges[0] for clip in free]) / 3600
    hours = float(free_hours.sum())
    if per_hour * hours < 1 - 1e-9:
        raise SynthkitError(
            f"{hours:.3g} hours without targets are too few to measure a rate of {per_hour:g} false alarms an hour; "
            f"give at least {1 / per_hour:.3g} hours, or allow more false alarms"
        )
    if score_classes(target_free) != truth.classes:
        raise SynthkitError(f"the target-free scores must be for the same classes: {some_of(truth.classes)}")

    targets = as_targets(truth.spans, criteria.merge_references)
    clips = [scores[name] for name in truth.names]
    free_resampler = Resampler(free_names, truth.classes, UNSTATED, resamples, seed=1)
    free_weights = free_resampler.replicate(lambda weights: weights)
    if len(free) == 1:
        truth.notes.append(
            "With one target-free recording, the intervals do not include the uncertainty of the thresholds."
        )
    recalls, operating_points = [], []
    for label in range(len(truth.classes)):
        raised = Detections.from_scores(free, label)
        alarms = sweep(raised, alarms_in(raised.spans), np.zeros(len(raised.spans), bool), targets, 1.0)
        found = np.array([_threshold(alarms, each, per_hour * (each @ free_hours)) for each in free_weights])
        detections = Detections.from_scores(clips, label)
        relevant = is_covered(detections.spans, targets, criteria.dtc)
        steps = sweep(detections, np.zeros(len(relevant)), relevant, targets, criteria.gtc)
        recalls.append(_recalls(truth.resampler, steps, targets, label, found[:, 0]))
        operating_points.append({"threshold": number(found[0, 0])} | _alarm_rate(round(found[0, 1]), hours))
    per_class = np.stack(recalls, axis=1)
    result = truth.summary(class_mean(per_class), per_class)
    for row, operating_point in zip(result["per_class"].values(), operating_points, strict=True):
        row |= operating_point
    result["target_free"] = {"recordings": len(free), "hours": hours}
    result["settings"] = asdict(criteria) | {"per_hour": per_hour, "longest_alarm": LONGEST_ALARM}
    return cast(RecallResult, result | truth.describe())


def alarms_in(spans: Spans) -> Floats:
    """How many alarms each detection counts as, if it is false."""
    return np.maximum(np.ceil(spans.duration / LONGEST_ALARM - ROUNDING), 1)


def _threshold(alarms: Steps, weights: Floats, budget: float) -> tuple[float, float]:
    """The first level that breaks the budget, and the false alarms with scores above it."""
    rows = 256
    while True:  # The answer lies among the highest few of what may be millions of levels.
        top = Steps(alarms.level[:rows], alarms.clip[:rows], alarms.hits[:rows], alarms.cost[:rows])
        level, _, cost = top.totals(top.clip, weights)
        complete = rows >= len(alarms.level)
        over = np.flatnonzero((cost if complete else cost[:-1]) > budget + 1e-9)
        if len(over):
            return level[over[0]], cost[over[0] - 1]
        if complete:
            return -np.inf, cost[-1]
        rows *= 4


def _recalls(resampler: Resampler, steps: Steps, targets: Spans, label: int, thresholds: Floats) -> Floats:
    """The recall of the whole set at the first threshold, then of each resample at the next."""
    cells = resampler.cells(steps.clip, label)
    reference_cells = resampler.cells(targets.clip[targets.label == label], label)
    turns = iter(np.resize(thresholds, resampler.resamples + 1))

    def recall(weights: Floats) -> Floats:
        passed = steps.level > next(turns)
        return ratio(steps.hits[passed] @ weights[cells[passed]], weights[reference_cells].sum()).clip(0, 1)

    return resampler.replicate(recall)


def _alarm_rate(count: int, hours: float) -> Json:
    """With the exact 95% interval of a Poisson rate."""
    from scipy.special import gammaincinv

    low, high = gammaincinv(count, 0.025) if count else 0.0, gammaincinv(count + 1, 0.975)
    return {
        "false_alarms": count,
        "false_alarms_per_hour": count / hours,
        "false_alarms_per_hour_interval": [float(low / hours), float(high / hours)],
    }
