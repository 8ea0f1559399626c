"""Whatever the settings, a scene is either refused with a message or keeps the promises."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synthkit.errors import SynthkitError
from testkit.workshop import bank, foreground, hiss, rendered, tone

RATE = 8000
CHOICES = {
    "count": [0, 3, {"integers": [0, 12]}],
    "duration": [0.001, 0.3, {"uniform": [0.01, 9]}],
    "whole": [True, ["tick"]],
    "onset": [0, 0.33333, {"normal": {"mean": 1, "std": 2}}, {"choice": [0, 0.5, 5]}],
    "pin": ["start", "end", "both"],
    "pitch": [-12, {"uniform": [-5, 5]}],
    "stretch": [0.5, 1.9, {"uniform": [0.7, 1.4]}],
    "fade": [0, 5],
    "bout": [
        {"repeats": 4, "interval": 0.05},
        {"repeats": 3, "interval": {"uniform": [0.001, 1]}, "vary": True},
    ],
    "steps": [[{"time_stretch": {"factor": {"uniform": [0.6, 1.5]}}}]],
    "same_class_gap": [0.05],
    "min_gap": [0],
    "repeat_sources": [False],
    "coverage": ["even"],
}
pools = st.lists(st.sampled_from(sorted(CHOICES)), max_size=6, unique=True).flatmap(
    lambda keys: st.fixed_dictionaries({key: st.sampled_from(CHOICES[key]) for key in keys})
)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    signals = {
        "tick/0": hiss(0.002, 11025),
        "tick/1": hiss(0.04, 11025),
        "hum/0": tone(300, 0.31, 11025),
        "hum/1": tone(400, 4, 11025),
        "hum_nOff/0": tone(500, 0.2, 11025),
        "hum_nOn_nOff/0": tone(600, 0.2, 11025),
    }
    return bank(tmp_path_factory.mktemp("any"), 11025, signals)


@settings(max_examples=300)
@given(
    st.lists(pools, min_size=1, max_size=2), st.sampled_from([None, 1, 2]), st.sampled_from([0.05, 1, 2.7])
)
def test_any_scene(sounds, events, polyphony, duration):
    scene = {"background": {"noise": "white"}, "events": events, "max_polyphony": polyphony}
    try:
        clips = rendered(sounds, scene, rate=RATE, duration=duration, clips=4)
    except SynthkitError as error:
        assert "scenes.place" in str(error)
        return
    for clip in clips:
        assert clip.samples == round(duration * RATE)
        assert np.abs(clip.audio).max() < 1
        stems = [stem.padded(clip.samples) for stem in clip.stems]
        np.testing.assert_allclose(sum(stems), clip.audio, atol=1e-5)
        assert np.count_nonzero(stems[1:] or [0], axis=0).max() <= (polyphony or np.inf)
        for event, (audio,), labels in foreground(clip):
            assert labels
            for label in labels:
                assert event.onset <= label.onset < label.offset <= event.onset + event.duration + 1e-9
                assert audio[round((label.onset - event.onset) * RATE) :][: RATE // 50].any()
