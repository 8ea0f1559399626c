import numpy as np
import pytest

from synthkit.errors import SynthkitError
from testkit.workshop import bank, rendered, tone
from tests.scenes.conftest import RATE


def beeps(*spans):
    """Two seconds, with a tone from each onset to its offset, at a level in decibels."""
    time = np.arange(2 * RATE) / RATE
    return tone(1000, 2, RATE) * sum(((time >= a) & (time < b)) * 10 ** (level / 20) for a, b, level in spans)


def labels(folder, sound, onset=1, **settings):
    scene = {"events": {"onset": onset}}
    clip = rendered(bank(folder, RATE, {"beep": sound}), scene, duration=4, labels=settings)[0]
    return [(round(event.onset - onset, 6), round(event.offset - onset, 6)) for event in clip.events]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [(0.2, 0.7), (1.0, 1.2)]),
        ({"mode": "extent"}, [(0, 2)]),
        ({"threshold": 20}, [(0.2, 0.7)]),
        ({"threshold": 60}, [(0.2, 0.7), (1.0, 1.2), (1.6, 1.8)]),
        ({"min_gap": 0.05}, [(0.2, 0.4), (0.5, 0.7), (1.0, 1.2)]),
        ({"mode": "extent", "per_class": {"beep": {"mode": "activity", "min_gap": 0.5}}}, [(0.2, 1.2)]),
    ],
)
def test_labels_follow_their_settings(tmp_path, settings, wanted):
    sound = beeps((0.2, 0.4, 0), (0.5, 0.7, 0), (1.0, 1.2, -30), (1.6, 1.8, -50))
    assert labels(tmp_path, sound, **settings) == wanted


@pytest.mark.parametrize(
    ("spans", "wanted"),
    [
        ([(0.2, 0.7), (0.84, 1.2)], [(0.2, 1.2)]),
        ([(0.2, 0.7), (0.85, 1.2)], [(0.2, 0.7), (0.85, 1.2)]),
        ([(0.2, 0.25), (0.59, 0.9)], [(0.2, 0.9)]),
        ([(0.2, 0.25), (0.6, 0.9)], [(0.2, 0.45), (0.6, 0.9)]),
        ([(1.9, 1.95)], [(1.75, 2.0)]),
    ],
    ids=["short gap", "gap of 150 ms", "near onsets", "onsets 400 ms apart", "at the clip's end"],
)
def test_deseds_clean_up(tmp_path, spans, wanted):
    sound = beeps(*((*span, 0) for span in spans))
    assert labels(tmp_path, sound, onset=2, min_gap=0.01, clean_up="desed") == wanted


def test_clean_up_keeps_to_its_class(tones):
    pools = [{"labels": [label], "onset": 1, "duration": 0.1} for label in ("low", "high")]
    settings = {"per_class": {"low": {"clean_up": "desed"}}}
    clip = rendered(tones, {"events": pools}, labels=settings)[0]
    assert {event.label: event.offset for event in clip.events} == {"low": 1.25, "high": 1.1}


def test_the_order_of_classes_can_be_fixed_but_must_be_complete(tones):
    order = ["middle", "other", "low", "high"]
    assert rendered(tones, {"events": {}}, labels={"classes": order}).classes == order
    with pytest.raises(SynthkitError, match="lacks 'high'"):
        rendered(tones, {"events": {}}, labels={"classes": order[:3]})


def test_an_excerpt_of_a_mostly_silent_file_holds_its_sound(tmp_path):
    sounds = bank(tmp_path, RATE, {"beep": np.r_[np.zeros(8 * RATE), beeps((1, 1.03, 0))]})
    for clip in rendered(sounds, {"events": {"duration": 0.5}}, duration=1, clips=30):
        (event,) = clip.events
        assert np.abs(clip.audio[0, round(event.onset * RATE) : round(event.offset * RATE)]).max() > 0.01
