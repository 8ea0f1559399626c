import json

import numpy as np
import pytest

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.metrics import Criteria, FrameScores, evaluate, evaluate_scenes, evaluate_tags
from testkit.metric_cases import random_case

DOG, CAT = Event("dog", 1, 3), Event("cat", 4, 6)
SECTIONS = ("segment", "event", "intersection", "tagging")


@pytest.mark.parametrize("section", SECTIONS)
def test_a_class_that_is_never_predicted_stays_in_the_mean(section):
    result = evaluate({"a": [DOG, CAT]}, {"a": [DOG]})[section]
    assert result["per_class"]["cat"]["f1"] == 0
    assert result["macro_f1"] == result["macro_precision"] == 0.5


@pytest.mark.parametrize("section", SECTIONS)
def test_false_alarms_in_clips_without_events_count(section):
    estimates = {"a": [DOG], "quiet": [DOG]}
    assert evaluate({"a": [DOG], "quiet": []}, estimates)[section]["precision"] == 0.5
    assert evaluate({"a": [DOG]}, estimates, {"a": 10, "quiet": 10})[section]["precision"] == 0.5


def test_a_class_only_in_the_estimates_lowers_the_mean_and_is_pointed_out():
    result = evaluate({"a": [DOG]}, {"a": [DOG, Event("Dog", 5, 6)]})
    assert result["event"]["macro_f1"] == 0.5
    assert "'Dog'" in result["notes"][0] and "'dog'" in result["notes"][0]


def test_a_class_on_neither_side_has_no_score():
    result = evaluate({"a": [DOG]}, {"a": [DOG]}, classes=["owl", "dog"])["event"]
    assert list(result["per_class"]) == ["owl", "dog"]
    assert result["per_class"]["owl"]["f1"] is None
    assert result["macro_f1"] == 1


@pytest.mark.parametrize(
    ("references", "estimates", "f1", "error_rate"),
    [([DOG], [], 0, 1), ([], [DOG], 0, None), ([], [], None, None)],
)
def test_empty_sides_give_valid_json(references, estimates, f1, error_rate):
    result = evaluate({"a": references, "b": []}, {"a": estimates}, {"a": 10, "b": 10})
    json.dumps(result, allow_nan=False)
    for section in "segment", "event":
        assert (result[section]["f1"], result[section]["error_rate"]) == (f1, error_rate)


def test_unknown_clips_show_both_spellings():
    with pytest.raises(SynthkitError, match=r"'audio/a\.wav'.*'a\.wav'"):
        evaluate({"a.wav": [DOG], "zz.wav": []}, {"audio/a.wav": [DOG]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"durations": {"b": 10}}, "'a', which the durations lack"),
        ({"durations": {"a": float("nan")}}, "duration of 'a'"),
        ({"classes": ["dogs"]}, "did you mean 'dogs'"),
        ({"classes": ["dog", "dog"]}, "repeat"),
        ({"resamples": -1}, "resamples"),
        ({"scores": {}}, "which the scores lack"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(SynthkitError, match=message):
        evaluate({"a": [DOG]}, {}, **arguments)


@pytest.mark.parametrize("setting", [{"segment": 0}, {"collar": np.nan}, {"offset_share": 2}, {"dtc": 0}])
def test_bad_criteria_are_refused(setting):
    with pytest.raises(SynthkitError, match=next(iter(setting))):
        Criteria(**setting)


def test_rounding_does_not_reach_into_a_neighbouring_segment():
    events = {"a": [Event("dog", 0.3, 0.5)]}
    assert evaluate(events, events, criteria=Criteria(segment=0.1))["segment"]["hits"] == 2
    events = {"a": [Event("dog", 9, 10.000000000000002)]}
    assert evaluate(events, events)["segment"]["hits"] == 1


def test_events_after_the_end_are_pointed_out():
    result = evaluate({"a": [DOG]}, {"a": [Event("dog", 1000, 3000)]}, {"a": 10})
    assert result["notes"] == [
        "1 of the estimates start after their clip's end; check the durations.",
        "The segment F1 is no better than that of a system that detects every class all the time.",
    ]
    assert result["intersection"]["false_alarms_per_hour"] == 360


def test_the_order_of_clips_changes_nothing():
    case = random_case(0)
    sides = case.references, case.detect(0.5), case.durations
    backwards = [dict(reversed(side.items())) for side in sides]
    assert evaluate(*sides, scores=case.scores, resamples=20) == evaluate(
        *backwards, scores=case.scores, resamples=20
    )


def test_roc_area_is_the_share_of_pairs_in_the_right_order_with_ties_as_half():
    rng = np.random.default_rng(0)
    positive = rng.random(60) < 0.4
    values = (rng.integers(0, 5, 60) + positive).astype(np.float32)
    references = {"a": [Event("dog", second, second + 1) for second in np.flatnonzero(positive)]}
    result = evaluate(references, {}, scores={"a": FrameScores.regular(values[:, None], 1, ["dog"])})
    right = (np.sign(values[positive, None] - values[~positive]) + 1) / 2
    assert result["segment"]["roc_area"]["value"] == pytest.approx(right.mean())


def test_tagging():
    references = {"a": ["dog"], "b": [], "c": ["dog", "cat"], "d": []}
    dog, cat = [0.9, 0.8, 0.4, 0.1], [0.1, 0.2, 0.3, 0.2]
    scores = {name: {"dog": dog[index], "cat": cat[index]} for index, name in enumerate(references)}
    result = evaluate_tags(references, scores)["tagging"]
    assert (result["f1"], result["macro_f1"]) == (0.4, 0.25)
    assert result["average_precision"]["value"] == pytest.approx(((1 + 2 / 3) / 2 + 1) / 2)
    del scores["d"]["cat"]
    with pytest.raises(SynthkitError, match="'d' for 'cat'"):
        evaluate_tags(references, scores)


def test_a_tied_or_missing_scene_is_wrong():
    references = {"a": "bus", "b": "bus", "c": "bus", "d": "bus", "e": "park"}
    result = evaluate_scenes(references, {"a": "bus", "b": "park", "c": None, "e": "park"})
    assert result["accuracy"]["value"] == 0.4
    assert result["macro_accuracy"]["value"] == (0.25 + 1) / 2
    assert result["confusion"] == {"bus": {"bus": 1, "park": 1}, "park": {"bus": 0, "park": 1}}
    assert result["undecided"] == {"bus": 2, "park": 0}
    json.dumps(result, allow_nan=False)


def test_no_events_at_all():
    assert evaluate({"a": [], "b": []}, {})["event"]["f1"] is None


@pytest.mark.parametrize("section", ["segment", "tagging"])
def test_the_always_on_figures_are_the_scores_of_such_a_system(section):
    case, criteria = random_case(3), Criteria(segment=0.7)
    durations = {name: 10.0 + at for at, name in enumerate(case.references)}
    stuck = {name: [Event(label, 0, end) for label in case.classes] for name, end in durations.items()}
    scored = evaluate(case.references, stuck, durations, criteria=criteria, resamples=0)
    other = evaluate(case.references, {}, durations, classes=[*case.classes, "absent"], criteria=criteria)
    assert 0 < scored[section]["f1"] == pytest.approx(other[section]["always_on_f1"])
    assert scored[section]["macro_f1"] == pytest.approx(other[section]["always_on_macro_f1"])
    for label, row in scored[section]["per_class"].items():
        assert row["f1"] == pytest.approx(other[section]["per_class"][label]["always_on_f1"])
    assert "no better" in scored["notes"][-1]
    assert evaluate(case.references, case.references, durations)["notes"] == []


@pytest.mark.parametrize("twin", ["DOG", "dog.", "\uff44\uff4f\uff47"])
def test_one_class_spelled_in_two_ways_is_pointed_out(twin):
    (note,) = evaluate({"a": [DOG, CAT], "b": [Event(twin, 1, 2)]}, {})["notes"]
    assert repr(twin) in note and "'dog'" in note


def test_always_on_has_full_psds2_where_a_class_fills_a_tenth_of_every_clip():
    scores = {"a": FrameScores.regular(np.zeros((10, 1)), 1, ["dog"])}
    dense, sparse = (evaluate({"a": [Event("dog", 1, end)]}, {}, scores=scores) for end in (2, 1.9))
    assert [dense["psds1"]["always_on"], dense["psds2"]["always_on"], sparse["psds2"]["always_on"]] == [
        0,
        1,
        0,
    ]
