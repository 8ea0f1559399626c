"""Counting on a grid of segments (Mesaros et al., 2016).

A class is active in every segment that one of its events touches. No grid is built: events become spans of
segment numbers, so the cost depends on the number of events alone.
"""

import numpy as np

from synthkit.metrics.counts import DCASE, Counts, Criteria, ratio
from synthkit.metrics.intersection import overlap
from synthkit.metrics.spans import Floats, Spans, require_type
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
    return Counts.of(
        reference, estimate, hits, misses, false_alarms, _substitutions(reference, estimate, hits)
    )


def always_on_f1(active: Floats, segments: float) -> Floats:
    """The F1 of calling a class active in all `segments`, for each count of those in which it truly is.

    Over several classes it is that of their mean count. A class that is never active has none.
    """
    return np.where(active > 0, ratio(2 * active, active + segments), np.nan)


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
