import json

import numpy as np
import pytest

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.metrics import FrameScores, evaluate, recall_at_false_alarms
from testkit.metric_cases import random_case, runs_above


def peaks(heights, seconds):
    values = np.zeros((seconds, 1))
    values[1 : 2 * len(heights) : 2, 0] = heights
    return FrameScores.regular(values, 1, ["owl"])


REFERENCES = {f"clip{index}": [Event("owl", 1, 2)] for index in range(10)}
SCORES = {name: peaks([index / 10 + 0.05], 10) for index, name in enumerate(REFERENCES)}


def test_the_threshold_stops_just_within_the_budget():
    free = {"night": peaks([0.9, 0.5], 3600), "day": peaks([0.7, 0.3], 3600)}
    result = recall_at_false_alarms(REFERENCES, SCORES, free, per_hour=1)
    owl = result["per_class"]["owl"]
    assert (result["value"], owl["threshold"], owl["false_alarms_per_hour"]) == (0.5, 0.5, 1)
    assert result["interval"][0] < 0.5 < result["interval"][1]
    # Garwood's limits for a count of 2 are 0.2422 and 7.2247.
    assert owl["false_alarms_per_hour_interval"] == pytest.approx([0.2422 / 2, 7.2247 / 2], abs=1e-4)
    json.dumps(result, allow_nan=False)


def test_the_interval_includes_doubt_about_the_threshold():
    def width(other):
        free = {"night": peaks([0.5] * 3, 3600), "day": peaks([other] * 3, 3600)}
        return np.ptp(recall_at_false_alarms(REFERENCES, SCORES, free, per_hour=1)["interval"])

    assert width(0.1) > width(0.5)


def test_a_detector_that_is_stuck_on_does_not_pass_as_one_alarm():
    free = {"night": FrameScores.regular(np.ones((3600, 1)), 1, ["owl"])}
    result = recall_at_false_alarms(REFERENCES, SCORES, free, per_hour=5)
    assert result["value"] == 0
    assert "one target-free recording" in result["notes"][0]


def test_too_little_audio_for_the_budget_is_refused():
    with pytest.raises(SynthkitError, match="at least 10 hours"):
        recall_at_false_alarms(REFERENCES, SCORES, {"night": peaks([], 3600)}, per_hour=0.1)


@pytest.mark.parametrize("per_hour", [4, 700])
def test_against_thresholding_by_hand(per_hour):
    case, rng = random_case(0), np.random.default_rng(1)
    free = {name: FrameScores.regular(rng.beta(2, 9, (7200, 3)), 0.25, case.classes) for name in "ab"}
    result = recall_at_false_alarms(case.references, case.scores, free, per_hour, resamples=5)
    for label, row in result["per_class"].items():
        alarms = [
            sum(event.label == label for clip in free.values() for event in runs_above(clip, threshold))
            for threshold in (row["threshold"], np.nextafter(row["threshold"], 0))
        ]
        assert row["false_alarms"] == alarms[0] <= per_hour < alarms[1]
        by_hand = evaluate(case.references, case.detect(row["threshold"]), resamples=0)["intersection"]
        assert 0 < row["value"] == by_hand["per_class"][label]["recall"]
