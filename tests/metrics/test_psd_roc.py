from dataclasses import replace

import numpy as np
import pytest

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.metrics import PSDS1, PSDS2, FrameScores, psds, psds_of_operating_points
from testkit.metric_cases import random_case


def perfect(classes=("dog",)):
    values = np.zeros((10, len(classes)), np.float32)
    values[1:5, 0] = 1
    return {"a": FrameScores.regular(values, 1, classes)}


@pytest.mark.parametrize("settings", [PSDS1, PSDS2])
def test_one_class_with_perfect_scores_has_psds_1(settings):
    references = {"a": [Event("dog", 1, 5)]}
    assert psds(references, perfect(), settings=settings)["value"] == 1
    assert psds_of_operating_points(references, [references], {"a": 10}, settings)["value"] == 1


def test_overlapping_references_are_merged():
    references = {"a": [Event("dog", 1, 4), Event("dog", 2, 3), Event("dog", 3.5, 5)]}
    assert psds(references, perfect())["value"] == 1
    point = {"a": [Event("dog", 1, 4)]}
    assert psds_of_operating_points(references, [point], {"a": 10})["value"] == 1
    apart = replace(PSDS1, merge_references=False)
    assert psds_of_operating_points(references, [point], {"a": 10}, apart)["value"] == pytest.approx(2 / 3)


def test_a_class_without_references_takes_no_part():
    result = psds({"a": [Event("dog", 1, 5)]}, perfect(("dog", "owl")), settings=PSDS2)
    assert (result["value"], result["per_class"]["owl"]["value"]) == (1, None)


def test_a_system_that_finds_nothing_scores_0():
    assert psds_of_operating_points({"a": [Event("dog", 1, 5)]}, [{}], {"a": 10})["value"] == 0


@pytest.mark.parametrize("seed", range(6))
def test_the_sweep_equals_trying_every_threshold(seed):
    case = random_case(seed, clips=8, levels=15)
    settings = replace((PSDS1, PSDS2)[seed % 2], max_efpr=1000)
    points = [case.detect(threshold) for threshold in (np.arange(17) - 0.5) / 15]
    slow = psds_of_operating_points(case.references, points, case.durations, settings)["value"]
    assert 0 < slow == pytest.approx(psds(case.references, case.scores, case.durations, settings)["value"])


def test_only_the_order_of_scores_matters():
    case = random_case(0)
    logits = {name: replace(clip, values=np.log(clip.values) * 3) for name, clip in case.scores.items()}
    assert psds(case.references, logits) == psds(case.references, case.scores)


def test_scores_must_cover_every_clip_and_class():
    dog = [Event("dog", 1, 5)]
    with pytest.raises(SynthkitError, match="'b', which the scores lack"):
        psds({"a": dog, "b": []}, perfect())
    with pytest.raises(SynthkitError, match="unknown class 'dog'"):
        psds({"a": dog}, perfect(["cat"]))
    with pytest.raises(SynthkitError, match="scores of 'b' are for owl, dog"):
        psds({"a": dog, "b": []}, perfect(["dog", "owl"]) | {"b": perfect(["owl", "dog"])["a"]})
    with pytest.raises(SynthkitError, match="at least one reference"):
        psds({"a": []}, perfect())
