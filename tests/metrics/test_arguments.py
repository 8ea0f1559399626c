"""A new user's mistakes raise our error, and results have just the keys that their types declare."""

from typing import get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pytest

import synthkit as sk
from synthkit import metrics

EVENTS = {"a": [sk.Event("dog", 1, 2)], "b": []}
DURATIONS = {"a": 3.0, "b": 3.0}
FRAMES = metrics.FrameScores.regular(np.array([[0.1], [0.9], [0.2]]), 1.0, ["dog"])
SCORES = {"a": FRAMES, "b": FRAMES}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.evaluate(EVENTS["a"], EVENTS["a"]), "references must be a mapping"),
        (lambda: metrics.evaluate(EVENTS, "found.tsv"), "estimates must be a mapping"),
        (lambda: metrics.evaluate(EVENTS, {"a": EVENTS["a"][0]}), "for each clip"),
        (lambda: metrics.evaluate(EVENTS, {"a": [("dog", 1, 2)]}), "must be an Event"),
        (lambda: metrics.evaluate(EVENTS, EVENTS, 10.0), "durations must be a mapping"),
        (lambda: metrics.evaluate(EVENTS, EVENTS, {"a": "3", "b": "3"}), "durations must give"),
        (lambda: metrics.evaluate(EVENTS, EVENTS, scores={"a": np.zeros((3, 1))}), "FrameScores"),
        (lambda: metrics.evaluate(EVENTS, EVENTS, criteria={"collar": 1}), "Criteria"),
        (lambda: metrics.evaluate(EVENTS, EVENTS, provenance="real"), "Provenance"),
        (lambda: metrics.evaluate(EVENTS, EVENTS, resamples=0.5), "resamples is"),
        (lambda: metrics.Criteria(collar="0.2"), "collar is"),
        (lambda: metrics.psds(EVENTS, SCORES, settings="psds1"), "PsdsSettings"),
        (lambda: metrics.psds(EVENTS, SCORES, 10), "durations must be a mapping"),
        (lambda: metrics.psds_of_operating_points(EVENTS, EVENTS, DURATIONS), "operating_point"),
        (lambda: metrics.psds_of_operating_points(EVENTS, [EVENTS], None), "durations"),
        (lambda: metrics.recall_at_false_alarms(EVENTS, SCORES, [FRAMES], 1), "target_free"),
        (lambda: metrics.evaluate_tags({"a": "dog"}, {"a": {"dog": 1}}), "references must give"),
        (lambda: metrics.evaluate_tags({"a": ["dog"]}, {"a": [0.5]}), "scores must give"),
        (lambda: metrics.evaluate_scenes(["park"], ["park"]), "must be a mapping"),
        (lambda: metrics.count_events(EVENTS, EVENTS), "Spans"),
        (lambda: sk.evaluate(EVENTS, EVENTS), "synthkit.metrics.evaluate"),
        (lambda: sk.evaluate("a.tsv", "b.tsv", threshold="high"), "threshold is"),
        (lambda: sk.evaluate("a.tsv", "b.tsv", operating_points="c.tsv"), "list of paths"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        call()


def assert_keys(value, kind):
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= hints.keys()
        for key, each in value.items():
            assert_keys(each, hints[key])
    elif get_origin(kind) is dict:
        for each in value.values():
            assert_keys(each, get_args(kind)[1])


@pytest.mark.parametrize(
    ("function", "arguments", "options"),
    [
        (metrics.evaluate, (EVENTS, EVENTS), {}),
        (metrics.evaluate, (EVENTS, EVENTS, DURATIONS), {"scores": SCORES}),
        (metrics.evaluate_tags, ({"a": ["dog"]}, {"a": {"dog": 0.9}}), {}),
        (metrics.evaluate_scenes, ({"a": "park"}, {"a": None}), {}),
        (metrics.psds, (EVENTS, SCORES), {}),
        (metrics.psds_of_operating_points, (EVENTS, [EVENTS], DURATIONS), {}),
        (metrics.recall_at_false_alarms, (EVENTS, SCORES, SCORES, 1000), {}),
    ],
)
def test_a_result_has_the_keys_of_its_type(function, arguments, options):
    assert_keys(function(*arguments, **options, resamples=2), get_type_hints(function)["return"])
