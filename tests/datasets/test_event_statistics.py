import numpy as np
import pytest

import synthkit as sk
from synthkit.datasets.event_statistics import measure_events
from testkit.calls import coloured
from testkit.isolation import annotated, mixture
from testkit.workshop import bank, hiss, rendered, tone

RATE = 16000


def test_timing_counts_only_what_was_reviewed():
    spans = [("a", 1, 2), ("b", 1.5, 3), ("a", 3.5, 4), ("a", 4, 5), ("c", 12, 13)]
    clip = sk.Clip(np.zeros(20 * 100), 100, [sk.Event(*span) for span in spans], unreviewed=[(6, 10)])
    weak = sk.Clip(np.zeros(100), 100, [sk.Event("d", 0, 1)], supervision="weak")
    found = measure_events([weak, clip, sk.Clip(np.zeros(400), 100)], most=0)
    assert [(e.label, e.recording, e.length, e.overlaps) for e in found.events] == [
        (label, 1, offset - onset, onset < 2) for label, onset, offset in spans
    ]
    assert found.gaps == [0.5, 0] and found.duration == 20
    assert (found.events_per_second, found.labelled_share, found.overlap_share) == (0.25, 0.225, 0.4)
    assert found.together == {("a", "a"): 1, ("b", "b"): 1, ("c", "c"): 1, ("a", "b"): 1}


def test_recordings_show_the_snr_band_and_frequency_of_their_events(tmp_path):
    rng = np.random.default_rng(0)
    rumble, truths = coloured("brown", 5, RATE, rng), [(900, 5), (2500, 12), (6000, 25)]
    mixtures = [mixture(tone(hertz, 0.3, RATE), rumble, RATE, snr, rng) for hertz, snr in truths]
    annotated(tmp_path, RATE, [(audio, [("a", at, at + len(clean))]) for audio, at, clean in mixtures])
    found = measure_events(sk.datasets.load_recordings(tmp_path, tmp_path))
    for event, (hertz, snr) in zip(found.events, truths, strict=True):
        assert event.snr == pytest.approx(snr, abs=1) and event.frequency == pytest.approx(hertz, rel=0.01)
        assert hertz / 1.2 < event.band[0] < hertz < event.band[1] < hertz * 1.2


def test_it_measures_the_snr_that_a_recipe_asked_for(tmp_path):
    sounds = bank(tmp_path, RATE, {"whistle": tone(3000, 0.1, RATE), "rasp": hiss(0.5, RATE)})
    scene = {"background": {"noise": "pink"}, "events": {"snr_by": "band", "snr": 12}}
    found = measure_events(rendered(sounds, scene, duration=3, clips=10))
    assert [event.snr for event in found.events] == pytest.approx([12] * 10, abs=1.5)


def test_the_sample_is_bounded_and_holds_rare_classes():
    events = [sk.Event("rare" if at == 70 else "common", at / 2, at / 2 + 0.1) for at in range(100)]
    found = measure_events([sk.Clip(hiss(50, 4000), 4000, events)], most=6)
    assert sorted(e.label for e in found.events if e.snr is not None) == ["common"] * 5 + ["rare"]


@pytest.mark.parametrize("audio", [hiss(2, RATE), np.zeros(2 * RATE)])
def test_an_event_with_no_ambience_has_no_snr(audio):
    (event,) = measure_events([sk.Clip(audio, RATE, [sk.Event("rain", 0, 2)])]).events
    assert event.length == 2 and event.snr is event.band is event.frequency is None
