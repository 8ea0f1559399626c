from fractions import Fraction
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as limits
from hypothesis import strategies as st

from synthkit.clip import Event
from synthkit.formats.scores import FrameScores
from synthkit.metrics import Criteria, evaluate
from synthkit.postprocessing import PostProcessing, postprocess, tune
from synthkit.postprocessing.live import EventTracker
from synthkit.recipe.training import TuneSettings

HOP = 0.1


def slowly(values, median, threshold, gap, shortest):
    """In whole frames."""
    held = [values[0]] * (median // 2) + values + [values[-1]] * (median // 2)
    active = [np.median(held[frame : frame + median]) > threshold for frame in range(len(values))]
    runs = []
    for is_active, group in groupby(range(len(values)), active.__getitem__):
        frames = list(group)
        if is_active and runs and frames[0] - runs[-1][1] < gap:
            runs[-1][1] = frames[-1] + 1
        elif is_active:
            runs.append([frames[0], frames[-1] + 1])
    return [run for run in runs if run[1] - run[0] >= shortest]


@given(
    st.lists(
        st.lists(st.sampled_from([0, 0.25, 0.5, 0.75, 1]), min_size=1, max_size=25), min_size=1, max_size=4
    ),
    st.sampled_from([1, 3, 7]),
    st.integers(0, 4),
    st.integers(0, 4),
)
def test_decisions_match_a_slow_reference(clips, median, gap, shortest):
    scores = [FrameScores.regular(np.array(clip, float)[:, None], HOP, ["a"]) for clip in clips]
    decision = PostProcessing(median=median, threshold=0.5, gap=gap * HOP, shortest=shortest * HOP)
    for clip, events in zip(clips, postprocess(scores, {"a": decision})[0], strict=True):
        found = [[round(event.onset / HOP), round(event.offset / HOP)] for event in events]
        assert found == slowly(clip, median, 0.5, gap, shortest)


def slow_boxes(values, step, difference, ratio):
    """As published: from each maximum of the step filter to its next minimum, then across the shallow gaps."""
    padded = [0] * step + list(map(Fraction, values)) + [0] * step
    rise = [sum(padded[at + step :][:step]) - sum(padded[at:][:step]) for at in range(len(values) + 1)]
    boxes = []
    for falls, group in groupby(range(len(values)), lambda at: rise[at + 1] < rise[at]):
        if falls:
            first, end = min(frames := list(group)), frames[-1] + 1
            if boxes:
                low = min(values[boxes[-1][1] : first])
                peak = max(values[boxes[-1][0] : boxes[-1][1]] + values[first:end])
                if peak <= low or peak - low < difference or peak < ratio * low:
                    first = boxes.pop()[0]
            boxes.append((first, end))
    return [(first, end, np.mean(values[first:end])) for first, end in boxes]


@given(
    st.lists(
        st.lists(st.integers(0, 8).map(lambda n: n / 8), min_size=1, max_size=30), min_size=1, max_size=3
    ),
    st.integers(1, 5),
    st.sampled_from([(0, 1), (0.3, 1), (0, 2)]),
    st.sampled_from([0, 0.37, 0.61]),
)
def test_boxes_match_the_published_method(clips, step, merging, threshold):
    scores = [FrameScores.regular(np.array(clip)[:, None], 1, ["a"]) for clip in clips]
    settings = PostProcessing(
        step=step, merge_difference=merging[0], merge_ratio=merging[1], threshold=threshold
    )
    for clip, events, painted in zip(clips, *postprocess(scores, {"a": settings}), strict=True):
        boxes, expected = slow_boxes(clip, step, *merging), np.zeros(len(clip))
        found = [(event.onset, event.offset, event.attributes["score"]) for event in events]
        assert found == [box for box in boxes if box[2] > threshold]
        for first, end, score in boxes:
            expected[first:end] = score
        np.testing.assert_allclose(painted.values[:, 0], expected, atol=1e-7)


@limits(max_examples=200, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(0, 8).map(lambda n: n / 8)] * 2), min_size=1, max_size=40),
    st.lists(st.integers(0, 40), max_size=30),
    st.lists(
        st.builds(
            PostProcessing,
            median=st.sampled_from([1, 3, 5]),
            step=st.sampled_from([0, 0, 1, 3]),
            merge_difference=st.sampled_from([0, 0.3]),
            merge_ratio=st.sampled_from([1, 2]),
            threshold=st.sampled_from([0.3, 0.5]),
            interpolate=st.booleans(),
            gap=st.sampled_from([0, 1, 2.5]),
            shortest=st.sampled_from([0, 2]),
        ),
        min_size=2,
        max_size=2,
    ),
)
def test_scores_in_any_pieces_give_the_events_of_the_whole(rows, cuts, both):
    values, settings = np.array(rows), dict(zip("ab", both, strict=True))
    tracker, ended, begun = EventTracker(settings), [], set()
    for first, end in pairwise([0, *sorted(cuts), len(values)]):
        ended += tracker.push(values[first:end], np.arange(1.0, len(values) + 1)[first:end], False)
        begun |= {(event.label, event.onset) for event in tracker.active()}
    ended += tracker.push(values[:0], np.empty(0), True)
    (whole,), _ = postprocess([FrameScores.regular(values, 1, "ab")], settings)
    assert sorted((e.label, e.onset, e.offset, e.attributes["score"]) for e in ended) == sorted(
        (e.label, e.onset, e.offset, e.attributes["score"]) for e in whole
    )
    assert begun <= {(event.label, event.onset) for event in whole}


def blurred(events, seconds, hop, classes, rng, levels=(0.9, 0.9)):
    """Each frame scores the share of it that an event covers, at a level of the event's own, and some noise."""
    edges = np.arange(round(seconds / hop) + 1) * hop
    values = rng.uniform(0, 0.04, (len(edges) - 1, len(classes)))
    for event in events:
        covered = np.diff(edges.clip(event.onset, event.offset)) / hop
        values[:, classes.index(event.label)] += covered * rng.uniform(*levels)
    return FrameScores(values, edges, classes)


def series(rng, count, lengths, gaps, label="a"):
    ends = np.column_stack((rng.uniform(*gaps, count), rng.uniform(*lengths, count))).cumsum().reshape(-1, 2)
    return [Event(label, *span) for span in ends.tolist()]


@pytest.mark.parametrize("step", [0, 2])
def test_interpolated_edges_are_finer_than_the_frames(step):
    rng = np.random.default_rng(0)
    truth = series(rng, 50, (0.5, 1), (0.5, 1))
    scores, errors = blurred(truth, 100, HOP, ["a"], rng), []
    for interpolate in False, True:
        (found,), _ = postprocess(
            [scores], {"a": PostProcessing(step=step, merge_ratio=2, interpolate=interpolate)}
        )
        errors.append(
            np.mean(
                [abs(a.onset - b.onset) + abs(a.offset - b.offset) for a, b in zip(truth, found, strict=True)]
            )
        )
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("scale", [1, 10, 100])
def test_tuning_follows_the_length_of_the_events(scale):
    """Syllables of 20 to 100 ms with gaps of 10 to 30 ms, whose scores drop out now and then; and the same slower."""
    rng = np.random.default_rng(0)
    truths = [series(rng, 80, (0.02 * scale, 0.1 * scale), (0.012 * scale, 0.03 * scale)) for _ in range(2)]
    scores = [blurred(truth, 11 * scale, 0.004 * scale, ["a"], rng) for truth in truths]
    for each in scores:
        each.values[::23] = 0
    (found,), _ = postprocess(scores[1:], tune(scores[:1], truths[:1], settings=TuneSettings(f1="event")))
    result = evaluate({"a": truths[1]}, {"a": found}, criteria=Criteria(collar=0.02 * scale), resamples=0)
    assert result["event"]["f1"] > 0.9


def test_boxes_are_chosen_where_no_threshold_parts_both_loud_and_faint_events():
    rng = np.random.default_rng(0)
    truth, values = series(rng, 60, (0.4, 0.6), (0.15, 0.2)), []
    for number in range(6):  # in a bout, the scores only fall to half between the events
        level, own = [0.95, 0.3][number % 2], blurred(truth, 50, 0.05, ["a"], rng).values
        own[: round(truth[-1].offset / 0.05)] += 0.9
        values.append(FrameScores.regular(own * level / 2, 0.05, ["a"]))
    f1s = {}
    for method in None, "threshold":
        settings = tune(values, [truth] * 6, settings=TuneSettings(f1="event", method=method))
        found = dict(enumerate(postprocess(values, settings)[0]))
        f1s[settings["a"].step > 0] = evaluate(dict.fromkeys(found, truth), found, resamples=0)["event"]["f1"]
    assert f1s[True] > 0.95 and f1s[False] < 0.7


@pytest.mark.parametrize(("examples", "departs"), [(0, False), (1, False), (30, True)])
def test_a_class_departs_from_the_common_setting_only_with_enough_examples(examples, departs):
    rng = np.random.default_rng(0)
    usual, rare = series(rng, 100, (1, 2), (2, 3)), series(rng, examples, (1, 2), (2, 3), "b")
    scores = blurred(usual + rare, 500, HOP, ["a", "b"], rng)
    scores.values[:, 0] += 0.6 * (scores.values[:, 0] < 0.1)
    scores.values[:, 1] *= 0.3
    tuned = tune([scores], [usual + rare], settings=TuneSettings(f1="event", method="threshold"))
    assert tuned["a"].threshold > 0.6
    assert (tuned["b"] != tuned["a"]) == departs


@pytest.mark.parametrize("f1", ["segment", "event", "intersection"])
def test_each_class_gets_the_decision_that_it_needs(f1):
    values = np.zeros((200, 4))
    values[20:50] = [0.2, 0.95, 0.9, 0]
    values[100:130, 1] = 0.7  # a confusable sound
    values[[30, 31, 32, 40], 2] = 0  # drop-outs
    values[[80, 120, 160], 2] = 0.9  # blips
    classes = ["timid", "bold", "jittery", "absent"]
    scores, truth = [FrameScores.regular(values, HOP, classes)], [Event(name, 2, 5) for name in classes[:3]]
    decisions = tune(scores * 30, [truth] * 30, HOP, TuneSettings(f1=f1, method="threshold"))
    found = postprocess(scores, decisions)[0][0]
    assert {event.label for event in found} == set(classes[:3])
    assert all(event.onset >= 2 - HOP / 2 and event.offset <= 5 + HOP / 2 for event in found)
    assert len(found) == 3 or f1 == "intersection"
    assert decisions["timid"].threshold < 0.2 < 0.7 <= decisions["bold"].threshold
    alone = [FrameScores.regular(values[:, :1], HOP, ["timid"])]
    assert tune(alone * 30, [truth[:1]] * 30, HOP, TuneSettings(f1=f1))["timid"].median == 1


@pytest.mark.parametrize(("per_hour", "hits", "alarms"), [(1, 2, 1), (2, 3, 2), (100, 4, 3)])
def test_a_budget_is_kept_and_used(per_hour, hits, alarms):
    values = np.zeros((36000, 1))
    for number, level in enumerate([0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3]):  # events and impostors in turn
        values[100 * number : 100 * number + 20] = level
    truth = [Event("a", 10 * number, 10 * number + 2) for number in (0, 2, 4, 6)]
    scores = [FrameScores.regular(values, HOP, ["a"])]
    found = postprocess(scores, tune(scores, [truth], HOP, TuneSettings(false_alarms_per_hour=per_hour)))[0][
        0
    ]
    assert [round(event.onset / 10) for event in found] == list(range(hits + alarms))


def test_a_detector_that_is_stuck_on_does_not_pass_for_one_alarm():
    scores = [FrameScores.regular(np.full((36000, 1), 0.6), HOP, ["a"])]
    assert postprocess(scores, tune(scores, [[]], HOP, TuneSettings(false_alarms_per_hour=5)))[0] == [[]]
