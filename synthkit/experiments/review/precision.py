"""Precision at each threshold, from answers on a sample that is spread over the scores.

The chance that a detection is right is taken to be a logistic curve of its score's logit. The posterior of that
curve is computed on a grid, and each curve is averaged over the scores of all detections, also the unreviewed.

A model is right more often near audio that it was trained on, so no detection there is sampled. Those that remain
are no fair sample either, since a review takes the clearest first. So the interval allows that the model is always
right, or always wrong, on new audio that is like the part left out.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, logit

Floats = NDArray[np.float64]

THRESHOLDS: Floats = np.append(0, expit(np.linspace(-6, 10, 161)))
"""Those that can be given. Scores are counted between them."""
FEWEST_ANSWERS = 5
_LOGITS = np.append(-6.05, logit(THRESHOLDS[1:]) + 0.05)
_INTERCEPTS, _SLOPES = (
    each.ravel() for each in np.meshgrid(np.linspace(-10, 10, 101), np.linspace(0, 4, 41))
)
_LOG_PRIOR = -0.5 * ((_INTERCEPTS / 2.5) ** 2 + (_SLOPES / 1.25) ** 2)
"""Weak. It allows that scores say nothing, but not that higher ones are worse."""
_CURVES = expit(_INTERCEPTS[:, None] + _SLOPES[:, None] * _LOGITS)
_DRAWS = 2000


class Estimate(TypedDict):
    """What is known of the detections above a threshold.

    Attributes:
        answers: The answers of the sample that it rests on.
        threshold: None if no threshold reaches the precision, if there are too few answers, or for all classes.
        detections: How many the searched audio has above the threshold, away from what the model was trained on.
        near_training: How many more lie within 30 seconds of a sound or an answer that it was trained on.
        precision: The share of `detections` that is expected to be right.
        interval: The 95% interval of the precision on new audio of this kind. `near_training` widens it.
    """

    answers: int
    threshold: float | None
    detections: int
    near_training: int
    precision: float | None
    interval: list[float] | None


class Sample(NamedTuple):
    """Of one class."""

    scores: Floats
    right: NDArray[np.bool_]
    places: NDArray[np.int64]
    counts: NDArray[np.int64]
    """Of all the detections that could have been sampled, by `score_bins`."""
    near_training: NDArray[np.int64]
    """Of all the others."""


def score_bins(scores: Floats) -> NDArray[np.int64]:
    return np.maximum(THRESHOLDS.searchsorted(scores) - 1, 0)


def _precisions(sample: Sample, rng: np.random.Generator) -> Floats:
    """Draws from the posterior, shaped (draws, thresholds)."""
    logits = _INTERCEPTS[:, None] + _SLOPES[:, None] * _LOGITS
    bins, size = score_bins(sample.scores), len(THRESHOLDS)
    # The detections of one place are mostly right or wrong together, so they share the weight of one answer.
    _, place, answers = np.unique(sample.places, return_inverse=True, return_counts=True)
    yes, no = (np.bincount(bins, (sample.right == kind) / answers[place], size) for kind in (True, False))
    used = yes + no > 0
    posterior = _LOG_PRIOR + log_expit(logits[:, used]) @ yes[used] + log_expit(-logits[:, used]) @ no[used]
    weights = np.exp(posterior - posterior.max())
    right = _CURVES[rng.choice(len(weights), _DRAWS, p=weights / weights.sum())] * sample.counts
    above: Floats = right[:, ::-1].cumsum(axis=1) / np.maximum(sample.counts[::-1].cumsum(), 1)
    return above[:, ::-1]


def _summary(answers: int, threshold: float | None, count: int, near: int, right: Floats) -> Estimate:
    """`right` has draws of how many of the `count` detections are right."""
    found = Estimate(
        answers=answers,
        threshold=threshold,
        detections=count,
        near_training=near,
        precision=None,
        interval=None,
    )
    if count:
        low, middle, high = np.quantile(right, [0.025, 0.5, 0.975]).tolist()
        found["precision"] = round(middle / count, 4)
        found["interval"] = [round(each / (count + near), 4) for each in (low, high + near)]
    return found


def estimate(samples: Sequence[Sample], wanted: float) -> tuple[list[Estimate], Estimate]:
    """For each class, at the lowest threshold that reaches the `wanted` precision; and for all of them together."""
    rng, estimates, right = np.random.default_rng(0), [], np.zeros(_DRAWS)
    for sample in samples:
        found = _summary(len(sample.scores), None, 0, 0, right)
        if len(sample.scores) >= FEWEST_ANSWERS and sample.right.any():
            draws = _precisions(sample, rng)
            # No threshold rests on the curve alone: a confirmed detection must lie above it.
            supported = sample.scores[sample.right].max() > THRESHOLDS
            reached = (np.median(draws, axis=0) >= wanted) & supported & (sample.counts > 0)
            if reached[at := int(reached.argmax())]:
                count, near = int(sample.counts[at:].sum()), int(sample.near_training[at:].sum())
                found = _summary(len(sample.scores), float(THRESHOLDS[at]), count, near, count * draws[:, at])
                right += count * draws[:, at]
        estimates.append(found)
    totals = [(each["answers"], each["detections"], each["near_training"]) for each in estimates]
    answers, count, near = map(sum, zip(*totals, strict=True))
    return estimates, _summary(answers, None, count, near, right)
