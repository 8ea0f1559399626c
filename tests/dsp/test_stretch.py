import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from synthkit.dsp.stretch import pitch_ratio, warp


def sine(frequency, rate, seconds=2):
    return np.sin(2 * np.pi * frequency * np.arange(seconds * rate) / rate)[None].astype(np.float32)


def decibels(audio):
    return 10 * np.log10(np.mean(np.square(audio, dtype=np.float64)))


@pytest.mark.parametrize("semitones", [0.3, 1, 3, 7, 12])
def test_nothing_past_nyquist_comes_back(semitones):
    ratio = pitch_ratio(semitones)
    for frequency in np.linspace(8010 / ratio, 7990, 6):
        shifted = warp(sine(frequency, 16000), 16000, 1.1, ratio)[0]
        assert decibels(shifted[:, 2000:-2000]) < -3 - 60


@pytest.mark.parametrize(("stretch", "semitones"), [(1.2, 0), (1, 3), (0.9, -3), (1, 12)])
def test_the_passband_is_flat(stretch, semitones):
    ratio = pitch_ratio(semitones)
    for share in (0.02, 0.4, 0.75):
        shifted = warp(sine(share * 8000 / max(ratio, 1), 16000), 16000, stretch, ratio)[0]
        assert decibels(shifted[:, 2000:-2000]) == pytest.approx(-3.01, abs=0.1)


@pytest.mark.parametrize("ratio", [0.87, 1.12, 1.5, 4])
def test_a_tone_that_is_only_resampled_stays_pure(ratio):
    shifted = warp(sine(400 / max(ratio, 1), 16000), 16000, 1 / ratio, ratio)[0]
    expected = sine(400 * min(ratio, 1), 16000, 3)[:, : shifted.shape[1]]
    assert decibels((shifted - expected)[:, 1000:-1000]) < -3 - 72


@pytest.mark.parametrize("stretch", [0.5, 0.8, 1.3, 2])
def test_noise_keeps_its_level_to_the_very_end(stretch):
    noise = np.random.default_rng(0).standard_normal((1, 88200)).astype(np.float32)
    stretched = warp(noise, 44100, stretch, 1.0)[0]
    assert decibels(stretched) == pytest.approx(0, abs=0.5)
    assert decibels(stretched[:, -100:]) == pytest.approx(0, abs=3)


@pytest.mark.parametrize("under", ["noise", "hum"])
def test_clicks_over_other_sound_are_neither_lost_nor_doubled(under):
    rng, rate, wrong, total = np.random.default_rng(0), 22050, 0, 0
    click = np.hanning(110) * np.sin(2 * np.pi * 3000 * np.arange(110) / rate)
    for _ in range(40):
        audio = 0.02 * rng.standard_normal(2 * rate) if under == "noise" else 0.5 * sine(120, rate)[0]
        times = np.arange(0.1, 1.9, 0.08) + rng.uniform(0, 0.02, 23)
        for time in times:
            audio[int(time * rate) : int(time * rate) + 110] += click
        stretch = rng.uniform(0.8, 1.2)
        warped = warp(audio[None].astype(np.float32), rate, stretch, pitch_ratio(rng.uniform(-3, 3)))[0][0]
        treble = scipy.signal.sosfiltfilt(scipy.signal.butter(4, 1000, "high", fs=rate, output="sos"), warped)
        peaks = scipy.signal.find_peaks(np.abs(scipy.signal.hilbert(treble)), 0.3, distance=60)[0] / rate
        for time in (times + 0.0025) * stretch:
            near = np.abs(peaks - time)[np.abs(peaks - time) < 0.025]
            wrong, total = wrong + (len(near) != 1 or near[0] > 0.01), total + 1
    assert wrong <= 0.01 * total


def test_channels_in_opposite_phase_are_spliced_as_cleanly_as_one():
    tone = sine(440, 16000)
    warped = warp(np.vstack([tone, -tone]), 16000, 1.2, 1.0)[0]
    assert np.array_equal(warped[0], -warped[1])
    assert np.abs(scipy.signal.hilbert(warped[0]))[2000:-2000].min() > 0.98


@given(
    samples=st.integers(1, 6000),
    rate=st.sampled_from([4000, 16000, 44100, 384_000]),
    stretch=st.floats(0.1, 10),
    semitones=st.floats(-36, 36),
    seed=st.integers(0, 99),
)
def test_parts_that_follow_a_warp_sum_to_it(samples, rate, stretch, semitones, seed):
    rng = np.random.default_rng(seed)
    audio = (rng.standard_normal((2, samples)) * (rng.random(samples) < rng.choice([0.01, 1]))).astype(
        np.float32
    )
    warped, mapping = warp(audio, rate, stretch, pitch_ratio(semitones))
    assert warped.shape == (2, max(int(samples * stretch + 0.5), 1))
    total, cut = np.zeros_like(warped), int(rng.integers(samples + 1))
    for start, end in ((0, cut), (cut, samples)):
        part, at = mapping.follow(audio[:, start:end], start)
        total[:, at : at + part.shape[1]] += part
    np.testing.assert_allclose(total, warped, atol=1e-5)
