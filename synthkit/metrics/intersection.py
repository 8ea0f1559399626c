"""Counting by overlap (Bilen et al., 2020).

A detection is relevant if a share `dtc` of it lies on references of its class, and otherwise a false alarm.
A reference is hit if relevant detections cover a share `gtc` of it. The `targets` that spans are laid over
are always sorted by clip, class and onset, as `Spans.sorted` and `Spans.merged` leave them.
"""

from typing import NamedTuple

import numpy as np

from synthkit.dsp.jit import inlined, kernel
from synthkit.metrics.counts import DCASE, Counts, Criteria
from synthkit.metrics.spans import Flags, Floats, Integers, Spans, require_type

ROUNDING = 1e-8
"""Seconds by which an overlap may fall short, so that rounding does not decide an exact tie."""

Columns = tuple[Integers, Integers, Floats, Floats]


class _Index(NamedTuple):
    starts: Integers
    """Each clip's first row."""
    label: Integers
    onset: Floats
    offset: Floats
    reach: Floats
    """The latest offset so far in the row's clip and class, which is sorted even where targets overlap."""


def count_intersections(reference: Spans, estimate: Spans, criteria: Criteria = DCASE) -> Counts:
    """Count events by how much they overlap. Overlapping spans of one class are merged first.

    Args:
        reference: The true events.
        estimate: The system's, with clips and classes numbered alike.
        criteria: Its `dtc`, `gtc` and `merge_references` are used.

    Returns:
        The hits, misses, false alarms and substitutions.

    Raises:
        SynthkitError: If either side is not a `Spans`.

    Example:
        >>> true, found = sk.metrics.Spans([0], [0], [1.0], [4.0]), sk.metrics.Spans([0], [0], [1.1], [3.0])
        >>> sk.metrics.count_intersections(true, found).f1
        1.0
    """
    require_type(Spans, reference=reference, estimate=estimate)
    reference, estimate = as_targets(reference, criteria.merge_references), as_targets(estimate, True)
    relevant = is_covered(estimate, reference, criteria.dtc)
    hit = is_covered(reference, estimate.take(relevant), criteria.gtc)
    return Counts.of(reference, estimate, hits=hit, misses=~hit, false_alarms=~relevant)


def as_targets(reference: Spans, merge: bool) -> Spans:
    """Without points, of which no share can be covered. psds_eval leaves them out too."""
    reference = reference.take(~points) if (points := reference.is_point).any() else reference
    return reference.merged() if merge else reference.sorted()


def overlap(spans: Spans, targets: Spans) -> Floats:
    """How much of each span lies on targets of its clip and class."""
    return _overlaps(_columns(spans), _index(spans, targets))


def is_covered(spans: Spans, targets: Spans, share: float) -> Flags:
    return overlap(spans, targets) >= _needed(spans, share)


def cross_trigger_cost(spans: Spans, targets: Spans, share: float, class_cost: Floats) -> Floats:
    """For each span, the summed cost of the other classes that cover `share` of it."""
    return _cross_triggers(_columns(spans), _index(spans, targets), _needed(spans, share), class_cost)


def hit_changes(spans: Spans, targets: Spans, share: float, rows: Integers, signs: Floats) -> Floats:
    """How the number of targets hit changes as spans `rows` in turn appear (+1) or vanish (-1)."""
    return _hit_changes(_columns(spans), _index(spans, targets), _needed(targets, share), rows, signs)


def _needed(spans: Spans, share: float) -> Floats:
    exact = share * spans.duration
    return np.maximum(exact - ROUNDING, exact / 2)


def _columns(spans: Spans) -> Columns:
    return spans.clip, spans.label, spans.onset, spans.offset


def _index(spans: Spans, targets: Spans) -> _Index:
    starts = np.searchsorted(targets.clip, np.arange(spans.clip.max(initial=0) + 2))
    return _Index(starts, targets.label, targets.onset, targets.offset, _reach(_columns(targets)))


@kernel
def _reach(targets: Columns) -> Floats:
    clip, label, _, offset = targets
    reach = offset.copy()
    for row in range(1, len(clip)):
        if clip[row] == clip[row - 1] and label[row] == label[row - 1]:
            reach[row] = max(reach[row], reach[row - 1])
    return reach


@inlined
def _seek(index: _Index, low: int, high: int, label: int, time: float) -> int:
    """The first row of a clip that is of a later class, or of this class and ends after `time`."""
    while low < high:
        middle = (low + high) // 2
        if index.label[middle] < label or (index.label[middle] == label and index.reach[middle] <= time):
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _shared(index: _Index, row: int, onset: float, offset: float) -> float:
    seconds: float = min(offset, index.offset[row]) - max(onset, index.onset[row])
    return max(seconds, 0.0)


@inlined
def _overlap(index: _Index, low: int, high: int, label: int, onset: float, offset: float) -> float:
    total = 0.0
    for row in range(_seek(index, low, high, label, onset), high):
        if index.label[row] != label or index.onset[row] >= offset:
            break
        total += _shared(index, row, onset, offset)
    return total


@kernel
def _overlaps(spans: Columns, index: _Index) -> Floats:
    clip, label, onset, offset = spans
    totals = np.zeros(len(clip))
    for row in range(len(clip)):
        low, high = index.starts[clip[row]], index.starts[clip[row] + 1]
        totals[row] = _overlap(index, low, high, label[row], onset[row], offset[row])
    return totals


@kernel
def _cross_triggers(spans: Columns, index: _Index, needed: Floats, cost: Floats) -> Floats:
    clip, label, onset, offset = spans
    totals = np.zeros(len(clip))
    for row in range(len(clip)):
        low, high = index.starts[clip[row]], index.starts[clip[row] + 1]
        start, end = onset[row], offset[row]
        while low < high:
            other = index.label[low]
            if other != label[row] and _overlap(index, low, high, other, start, end) >= needed[row]:
                totals[row] += cost[other]
            low = _seek(index, low, high, other, np.inf)
    return totals


@kernel
def _hit_changes(spans: Columns, index: _Index, needed: Floats, rows: Integers, signs: Floats) -> Floats:
    clip, label, onset, offset = spans
    covered = np.zeros(len(needed))
    changes = np.zeros(len(rows))
    for step, row in enumerate(rows):
        low, high = index.starts[clip[row]], index.starts[clip[row] + 1]
        for target in range(_seek(index, low, high, label[row], onset[row]), high):
            if index.label[target] != label[row] or index.onset[target] >= offset[row]:
                break
            changes[step] -= covered[target] >= needed[target]
            covered[target] += signs[step] * _shared(index, target, onset[row], offset[row])
            changes[step] += covered[target] >= needed[target]
    return changes
