"""The required quality, measured as docs/quality.md does it, on fewer clips."""

import numpy as np
import pytest

from testkit import truth, warping
from testkit.data import benchmark_recipe
from testkit.workshop import hiss

at_both_rates = pytest.mark.parametrize("rate", [44100, 16000])


@pytest.fixture(scope="module")
def esc10():
    return benchmark_recipe("esc10-sed")


@at_both_rates
def test_clicks_survive_pitch_and_stretch(tmp_path, rate):
    clicks = warping.clicks(tmp_path, rate, 50)
    assert clicks["faults"] <= 0.02
    assert clicks["in_place"] >= 0.95


def test_the_measure_of_clicks_notices_lost_doubled_and_moved_ones():
    audio, click = np.zeros(32000), hiss(0.005, 16000)
    for time in (0.2, 0.6, 0.61, 0.82, 1.0, 1.2, 1.4):
        audio[round(time * 16000) - 40 :][:80] = click
    faults, errors = zip(*warping.judge_clicks(audio, np.arange(1, 8) / 5, 16000), strict=True)
    assert faults == (False, True, True, False, False, False, False)
    assert errors[0] < 0.001
    assert errors[3] == pytest.approx(0.02, abs=0.001)


@at_both_rates
def test_tones_stay_pure_and_in_tune(tmp_path, rate):
    tones = warping.tones(tmp_path, rate, 50)
    assert tones["median"] >= 56
    assert tones["worst"] >= 42
    assert tones["cents"] <= 1


@at_both_rates
def test_a_tone_shifted_past_nyquist_does_not_alias(tmp_path, rate):
    assert warping.aliasing(tmp_path, rate, 40) < -60


@at_both_rates
def test_labels_are_true_to_real_recordings(esc10, rate):
    found = truth.label_truth(truth.street(esc10, rate, 100, room=None))
    assert found["events"] > 400
    assert found["silence"] < 0.005
    assert found["energy_inside"] >= 0.99
    assert found["on_zeros"] == 0
    assert found["at_end"] < 0.01


def test_the_measure_of_silence_notices_extent_labels(esc10):
    extents = esc10.with_overrides({"labels.mode": "extent"})
    assert truth.label_truth(truth.street(extents, 16000, 40, room=None))["silence"] > 0.02


@at_both_rates
def test_snr_of_real_recordings_in_a_room(esc10, rate):
    errors = [error for clip in truth.street(esc10, rate, 15) for error in truth.snr_errors(clip)]
    assert np.abs(errors).max() < 0.2


@at_both_rates
def test_snr_of_very_short_and_very_quiet_sources(tmp_path, rate):
    assert truth.hard_snr(tmp_path, rate, 15) < 0.2
