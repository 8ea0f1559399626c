"""Over 5,000 seeded plans, the draws follow the recipe and no limit is broken."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from synthkit import Soundscapes
from testkit.workshop import WARPED, recipe

LEAST_P = 0.001


@pytest.fixture(scope="module")
def drawn(tones, places):
    pool = WARPED | {"bank": "sounds", "duration": {"uniform": [0.5, 2]}}
    free = pool | {
        "labels": {"low": 5, "middle": 3, "high": 2},
        "count": {"integers": [1, 4]},
        "snr": {"normal": {"mean": 10, "std": 8, "min": 0, "max": 20}},
    }
    late = pool | {"onset": {"normal": {"mean": 7, "std": 2}}}
    crowded = pool | {"count": {"integers": [3, 9]}, "same_class_gap": 0.2}
    background = {"bank": "places", "labels": {"long": 3, "short": 1}, "loudness": {"uniform": [-55, -45]}}
    scenes = {
        "free": {
            "weight": 3,
            "background": background,
            "events": [free, late],
            "empty": 0.1,
            "room": {"rt60": {"loguniform": [0.2, 1]}},
        },
        "crowded": {"weight": 2, "events": crowded, "max_polyphony": 2},
    }
    settings = recipe(tones, {}, banks=places, clips=5000, duration={"uniform": [8, 12]}, scenes=scenes)
    clips = Soundscapes(settings, "train")
    plans = [clips.plan(index) for index in range(5000)]
    return {name: [plan for plan in plans if plan.scene == name] for name in scenes}


def assert_shares(values, weights):
    counts = Counter(values)
    assert counts.keys() == weights.keys()
    expected = np.array(list(weights.values())) / sum(weights.values()) * counts.total()
    assert stats.chisquare([counts[key] for key in weights], expected).pvalue > LEAST_P


def assert_follows(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > LEAST_P


def of_pool(plans, pool):
    return [(plan, event) for plan in plans for event in plan.events if event.pool == pool]


def test_scenes_backgrounds_and_rooms(drawn):
    free, everything = drawn["free"], drawn["free"] + drawn["crowded"]
    assert_shares((plan.scene for plan in everything), {"free": 3, "crowded": 2})
    assert_follows([plan.duration for plan in everything], stats.uniform(8, 4))
    layers = [(plan, *plan.backgrounds) for plan in free]
    assert_shares((layer.label for _, layer in layers), {"long": 3, "short": 1})
    assert_follows([layer.loudness for _, layer in layers], stats.uniform(-55, 10))
    starts = [layer.source_time / (20 - plan.duration) for plan, layer in layers if layer.label == "long"]
    assert_follows(starts, stats.uniform())
    assert_follows([plan.room.rt60 for plan in free], stats.loguniform(0.2, 1))


def test_counts_classes_and_sources(drawn):
    counts = (len(of_pool([plan], 0)) for plan in drawn["free"])
    assert_shares(counts, {0: 0.1} | dict.fromkeys([1, 2, 3, 4], 0.9 / 4))
    weights = {"low": 5, "middle": 3, "high": 2}
    files = {f"{label}/{at}.wav": weight for label, weight in weights.items() for at in range(4)}
    assert_shares((event.source.file for _, event in of_pool(drawn["free"], 0)), files)


def test_values_follow_their_distributions_independently(drawn):
    values = np.array(
        [
            (
                e.source_duration,
                e.pitch,
                e.stretch,
                e.level,
                e.source_time / (3 - e.source_duration),
                e.onset / (plan.duration - e.duration),
            )
            for plan, e in of_pool(drawn["free"], 0)
        ]
    ).T
    uniform = stats.uniform
    wanted = [uniform(0.5, 1.5), uniform(-3, 6), uniform(0.8, 0.4), stats.truncnorm(-1.25, 1.25, 10, 8)]
    for column, distribution in zip(values, [*wanted, uniform(), uniform()], strict=True):
        assert_follows(column, distribution)
    assert np.abs(np.corrcoef(values) - np.eye(6)).max() < 0.05


def test_onsets_are_truncated_to_where_the_event_fits(drawn):
    onsets, latest = np.array([(e.onset, p.duration - e.duration) for p, e in of_pool(drawn["free"], 1)]).T
    assert_follows(stats.truncnorm(-3.5, (latest - 7) / 2, 7, 2).cdf(onsets), stats.uniform())


def test_no_limit_is_broken(drawn):
    for plan in drawn["crowded"]:
        spans = [
            (round(e.onset * 16000), round((e.onset + e.duration) * 16000), e.label) for e in plan.events
        ]
        for start, end, label in spans:
            assert 0 <= start < end <= round(plan.duration * 16000)
            assert sum(first <= start < last for first, last, _ in spans) <= 2
            own = [span for span in spans if span[2] == label]
            assert all(later[0] - earlier[1] >= 3200 for earlier, later in pairwise(own))
    counts = [len(plan.events) + plan.unplaced for plan in drawn["crowded"]]
    assert_shares(counts, dict.fromkeys(range(3, 10), 1))
    assert sum(plan.unplaced for plan in drawn["crowded"]) < 0.02 * sum(counts)
