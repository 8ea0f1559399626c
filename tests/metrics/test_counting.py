"""The array-level entry points, against slow and obvious counting."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from synthkit.errors import SynthkitError
from synthkit.metrics import Criteria, Spans, count_events, count_intersections, count_segments, evaluate
from testkit.metric_cases import crowded_events, random_case


def one_clip(onsets, offsets):
    return Spans(np.zeros(len(onsets)), np.zeros(len(onsets)), onsets, offsets)


def test_frames_count_as_their_events_do():
    case = random_case(1, ragged=False)
    result = evaluate(case.references, case.detect(0.55), resamples=0)
    reference = Spans.of(case.references.values(), case.classes)
    scores = np.stack([clip.values for clip in case.scores.values()])
    counters = {"segment": count_segments, "event": count_events, "intersection": count_intersections}
    for index, label in enumerate(case.classes):
        found = Spans.from_frames(scores[:, :, index] > 0.55, 0.064, index)
        for section, count in counters.items():
            f1 = count(reference.take(reference.label == index), found).f1
            assert 0 < f1 == result[section]["per_class"][label]["f1"]


def test_merging_fills_short_gaps_and_leaves_touching_spans_apart():
    spans = one_clip([5, 0, 1, 4, 6.25], [6, 4, 2, 5, 7])
    assert spans.merged().offset.tolist() == [4, 5, 6, 7]
    assert spans.merged(gap=0.25).offset.tolist() == [6, 7]
    assert spans.merged(gap=0.3).offset.tolist() == [7]


@pytest.mark.parametrize("seed", range(20))
def test_collar_hits_are_a_largest_matching(seed):
    onsets = np.random.default_rng(seed).uniform(0, 12, (2, 80))
    close = np.abs(onsets[0, :, None] - onsets[1]) <= 0.2
    counts = count_events(*(one_clip(side, side + 1) for side in onsets), Criteria(offset_share=None))
    assert counts.total[0] == close[linear_sum_assignment(close, maximize=True)].sum()


@pytest.mark.parametrize("seed", range(10))
def test_segments_count_as_on_a_grid(seed):
    references, estimates, classes = crowded_events(seed)
    sides = [Spans.of(side.values(), classes) for side in (references, estimates)]
    true, found = grids = np.zeros((2, len(references), 25, 3), bool)
    for grid, spans in zip(grids, sides, strict=True):
        for clip, label, onset, offset in zip(
            spans.clip, spans.label, spans.onset, spans.offset, strict=True
        ):
            grid[clip, int(onset * 8) : int(np.ceil(offset * 8)), label] = True
    misses, alarms = (true & ~found).sum(axis=2), (found & ~true).sum(axis=2)
    expected = [(true & found).sum(), misses.sum(), alarms.sum(), np.minimum(misses, alarms).sum()]
    assert count_segments(*sides, Criteria(segment=0.125)).total == pytest.approx(expected)


def test_an_overlap_of_exactly_the_share_is_enough():
    assert count_intersections(one_clip([0.1], [0.3]), one_clip([0.2], [0.4])).f1 == 1


def test_very_long_events_cost_no_memory():
    assert count_segments(one_clip([0], [1e12]), one_clip([0], [5e11])).f1 == pytest.approx(2 / 3)


def test_a_pile_of_repeated_events_is_refused():
    pile = one_clip(np.zeros(5000), np.ones(5000))
    with pytest.raises(SynthkitError, match="repeated rows"):
        count_events(pile, pile)


def test_bad_arrays_are_refused():
    with pytest.raises(SynthkitError, match="boolean"):
        Spans.from_frames(np.zeros((2, 5)), 0.1)
    with pytest.raises(SynthkitError, match="one length"):
        one_clip([0, 1], [2])
    with pytest.raises(SynthkitError, match="end after"):
        one_clip([0], [np.nan])
