"""Scoring on a grid of segments (Mesaros et al., 2016): counts, ROC area and average precision.

A class is active in every segment that one of its events touches. Counting builds no grid: events become
spans of segment numbers, so its cost depends on the number of events alone.
"""

from collections.abc import Iterable

import numpy as np

from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.formats.scores import FrameScores
from synthkit.metrics.counts import DCASE, Counts, Criteria, class_mean, ratio
from synthkit.metrics.intersection import overlap
from synthkit.metrics.intervals import Json
from synthkit.metrics.spans import Flags, Floats, Integers, Spans, require_type
from synthkit.metrics.truth import GroundTruth, Scores
from synthkit.plan import Seconds

_ROUNDING = 1e-8
"""In segments. 0.3 / 0.1 is just under 3, yet an onset at 0.3 s does not touch the segment before."""


def segment_at(time: Floats, segment: Seconds) -> Floats:
    return np.floor(time / segment + _ROUNDING)


def segments_until(time: Floats, segment: Seconds) -> Floats:
    return np.ceil(time / segment - _ROUNDING)


def on_grid(spans: Spans, segment: Seconds, durations: Floats | None) -> Spans:
    """The active stretches, merged, with times in segments. As in sed_eval, a point on an edge is in neither."""
    first = segment_at(spans.onset, segment)
    end = np.maximum(segments_until(spans.offset, segment), first + ~spans.is_point)
    if durations is not None:
        end = np.minimum(end, segments_until(durations, segment)[spans.clip])
    inside = first < end
    return Spans(spans.clip[inside], spans.label[inside], first[inside], end[inside]).merged()


def count_segments(
    reference: Spans, estimate: Spans, criteria: Criteria = DCASE, durations: Floats | None = None
) -> Counts:
    """Count the segments in which each class is active.

    Args:
        reference: The true events.
        estimate: The system's, with clips and classes numbered alike.
        criteria: Its `segment` is used.
        durations: Each clip's length in seconds. With them, segments past a clip's end are not counted.

    Returns:
        The hits, misses, false alarms and substitutions.

    Raises:
        SynthkitError: If either side is not a `Spans`.

    Example:
        >>> true, found = sk.metrics.Spans([0], [0], [1.0], [4.0]), sk.metrics.Spans([0], [0], [1.1], [3.0])
        >>> sk.metrics.count_segments(true, found).f1
        0.8
    """
    require_type(Spans, reference=reference, estimate=estimate)
    reference = on_grid(reference, criteria.segment, durations)
    estimate = on_grid(estimate, criteria.segment, durations)
    hits = overlap(reference, estimate)
    misses, false_alarms = reference.duration - hits, estimate.duration - overlap(estimate, reference)
    substitutions = _substitutions(reference, estimate, hits)
    return Counts.of(reference, estimate, hits, misses, false_alarms, substitutions)


def _substitutions(reference: Spans, estimate: Spans, hits: Floats) -> Floats:
    """Each clip's substitutions, shared among its references in proportion to their misses."""
    if not len(reference) or np.ptp(np.concatenate((reference.label, estimate.label))) == 0:
        return np.zeros(len(reference))
    clip = np.concatenate((reference.clip, reference.clip, estimate.clip, estimate.clip))
    time = np.concatenate((reference.onset, reference.offset, estimate.onset, estimate.offset))
    order = np.lexsort((time, clip))
    sizes = [len(reference), len(reference), len(estimate), len(estimate)]
    active = [np.repeat(signs, sizes)[order].cumsum()[:-1] for signs in ([1, -1, 0, 0], [0, 0, 1, -1])]
    # In a segment, hits and substitutions add up to the smaller of the two numbers of active classes.
    paired = np.bincount(clip[order][:-1], np.minimum(*active) * np.diff(time[order]))
    misses = reference.duration - hits
    substituted = paired[reference.clip] - np.bincount(reference.clip, hits)[reference.clip]
    return np.nan_to_num(ratio(substituted * misses, np.bincount(reference.clip, misses)[reference.clip]))


def as_tags(spans: Spans) -> Spans:
    """Forget the times: each span fills the one segment of its clip."""
    return Spans(spans.clip, spans.label, np.zeros(len(spans)), np.ones(len(spans)))


def count_tags(reference: Spans, estimate: Spans) -> Counts:
    """Whether each class is in each clip."""
    return count_segments(as_tags(reference), as_tags(estimate))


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
    return _rank(truth, on_grid(truth.spans, segment, truth.durations), counts, values)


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
