"""Scores that need no threshold: ROC area and average precision."""

from collections.abc import Iterable

import numpy as np

from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.formats.scores import FrameScores
from synthkit.metrics.counts import class_mean
from synthkit.metrics.intervals import Json
from synthkit.metrics.segments import as_tags, on_grid, segment_at, segments_until
from synthkit.metrics.spans import Flags, Floats, Integers, Spans
from synthkit.metrics.truth import GroundTruth, Scores
from synthkit.plan import Seconds

MAX_SEGMENT_SCORES = 200_000_000
"""Segments times classes: 100 classes in 1 s segments for 555 hours."""


def rank_segments(truth: GroundTruth, scores: Scores, segment: Seconds) -> Json:
    """A segment's score is the highest of the frames that touch it."""
    assert truth.durations is not None
    sizes = np.maximum(segments_until(truth.durations, segment), 1)
    if sizes.sum() * len(truth.classes) > MAX_SEGMENT_SCORES:
        raise SynthkitError(
            f"{sizes.sum():,.0f} segments of {len(truth.classes)} classes are more than the limit of "
            f"{MAX_SEGMENT_SCORES:,} scores; check the durations, or use longer segments"
        )
    counts = sizes.astype(np.int64)
    clips = zip(truth.names, counts, strict=True)
    values = np.concatenate([_segment_scores(scores[name], count, segment) for name, count in clips])
    active = on_grid(truth.spans, segment, truth.durations)
    return _rank(truth, active, counts, values)


def rank_clips(truth: GroundTruth, values: Iterable[Floats]) -> Json:
    """From one score per class for each clip."""
    return _rank(truth, as_tags(truth.spans), np.ones(len(truth.names), np.int64), np.array(list(values)))


def _segment_scores(scores: FrameScores, count: int, segment: Seconds) -> Floats:
    first, end = segment_at(scores.edges[:-1], segment), segments_until(scores.edges[1:], segment)
    return _highest(np.asarray(scores.values, float, order="C"), first, np.minimum(end, count), count)


@kernel
def _highest(values: Floats, first: Floats, end: Floats, count: int) -> Floats:
    highest = np.full((count, values.shape[1]), -np.inf)
    for frame in range(len(values)):
        for segment in range(int(first[frame]), int(end[frame])):
            for label in range(values.shape[1]):
                highest[segment, label] = max(highest[segment, label], values[frame, label])
    return highest


def _rank(truth: GroundTruth, active: Spans, rows_per_clip: Integers, values: Floats) -> Json:
    """`values` is (rows, classes), and `active` has its times in rows of a clip."""
    clip = np.repeat(np.arange(len(rows_per_clip)), rows_per_clip)
    first_row = (rows_per_clip.cumsum() - rows_per_clip)[active.clip]
    ranked = []
    for label, column in enumerate(values.T):
        own = active.label == label
        opened, closed = (
            np.bincount(first_row[own] + time[own].astype(np.int64), minlength=len(clip) + 1)
            for time in (active.onset, active.offset)
        )
        positive = (opened - closed).cumsum()[:-1] > 0
        order = np.argsort(-column)
        last_of_tie = np.append(column[order][1:] != column[order][:-1], True)
        ranked.append((positive[order], last_of_tie, truth.resampler.cells(clip[order], label)))
    areas = truth.resampler.replicate(lambda weights: np.array([_areas(*rows, weights) for rows in ranked]))
    return {
        name: truth.summary(class_mean(areas[:, :, index]), areas[:, :, index])
        for index, name in enumerate(("roc_area", "average_precision"))
    }


@kernel
def _areas(positive: Flags, last_of_tie: Flags, cell: Integers, weights: Floats) -> tuple[float, float]:
    """Walk from the highest score down. Tied scores are passed together, so a tie is half right."""
    hits = alarms = earlier_hits = earlier_alarms = roc = precision = 0.0
    for row in range(len(positive)):
        if positive[row]:
            hits += weights[cell[row]]
        else:
            alarms += weights[cell[row]]
        if last_of_tie[row]:
            roc += (alarms - earlier_alarms) * (hits + earlier_hits) / 2
            if hits > earlier_hits:
                precision += (hits - earlier_hits) * hits / (hits + alarms)
            earlier_hits, earlier_alarms = hits, alarms
    return roc / (hits * alarms) if hits and alarms else np.nan, precision / hits if hits else np.nan
