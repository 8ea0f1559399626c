"""A model is scored against the same labels as the dataset's tables hold."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from synthkit import Clip, Event
from synthkit.datasets.recordings import Recording
from synthkit.learn.scoring import RealSet, SyntheticSet, validation_examples


class Clips(list):
    split = "test"

    def recordings(self, index):
        return []


def recording(events):
    return Recording("a", Path(), None, "strong", tuple(events))


def test_a_partner_too_faint_to_hear_is_no_reference():
    clip = Clip(np.ones(16000), 16000, [Event("dog", 0, 0.5, 0.999), Event("cat", 0.5, 1, 0.001)])
    design = SimpleNamespace(channels=1, sample_rate=16000, array=None)
    known, _ = SyntheticSet(Clips([clip]), 1.0).example(0, design)
    assert known.events == [Event("dog", 0, 0.5)]


def test_an_unlikely_soft_label_is_no_reference():
    file = recording([Event("dog", 0, 1, 0.5), Event("cat", 0, 1, 0.4)])
    known, _ = RealSet([("a", file, 0, 2)], weak=False).example(
        0, SimpleNamespace(sample_rate=8000, array=None)
    )
    assert known.events == [Event("dog", 0, 1)]


def test_each_check_hears_forty_minutes_from_all_over_a_long_recording():
    night = recording([Event("owl", hour * 3600, hour * 3600 + 5) for hour in range(10)])
    watched = validation_examples(
        RealSet([("night", night, 0, 36000)], weak=False), SimpleNamespace(sample_rate=8000, array=None)
    )
    assert sum(sound.duration for _, sound in watched) == 2400
    assert [event for known, _ in watched for event in known.events] == [Event("owl", 0, 5)] * 10
