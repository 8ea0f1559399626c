from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthkit.clip import Event
from synthkit.formats.scores import FrameScores
from synthkit.models.postprocessing import PostProcessing, postprocess, tune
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


@pytest.mark.parametrize("f1", ["segment", "event", "intersection"])
def test_each_class_gets_the_decision_that_it_needs(f1):
    values = np.zeros((200, 4))
    values[20:50] = [0.2, 0.95, 0.9, 0]
    values[100:130, 1] = 0.7  # a confusable sound
    values[[30, 31, 32, 40], 2] = 0  # drop-outs
    values[[80, 120, 160], 2] = 0.9  # blips
    classes = ["timid", "bold", "jittery", "absent"]
    scores, truth = [FrameScores.regular(values, HOP, classes)], [Event(name, 2, 5) for name in classes[:3]]
    decisions = tune(scores, [truth], HOP, TuneSettings(f1=f1))
    found = postprocess(scores, decisions)[0][0]
    assert {event.label for event in found} == set(classes[:3])
    assert all(event.onset >= 2 and event.offset <= 5 for event in found)
    assert len(found) == 3 or f1 == "intersection"
    assert decisions["timid"].threshold < 0.2 < 0.7 <= decisions["bold"].threshold
    assert decisions["timid"].median == 1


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
