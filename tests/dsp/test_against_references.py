"""Each tuned routine beside a library's, or a plain one."""

import numpy as np
import pyloudnorm
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from synthkit.dsp.activity import active_spans, envelope
from synthkit.dsp.biquads import butterworth, filter_causal, filter_zero_phase
from synthkit.dsp.convolve import Response
from synthkit.dsp.loudness import Meter, loudness, rms
from synthkit.dsp.mix import looped, peak, to_pcm16
from synthkit.dsp.noise import noise


def gaussian(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@given(
    samples=st.sampled_from([1, 5, 127, 128, 129, 5000, 66_000, 600_000]),
    taps=st.integers(1, 3000) | st.sampled_from([17, 13_230, 70_000]),
    channels=st.sampled_from([(1, 1), (1, 3), (2, 1), (2, 2)]),
    limit=st.sampled_from([1, 100, 65_001, 300_000, 10**9]),
)
def test_convolution(samples, taps, channels, limit):
    audio, response = (
        gaussian((channels[0], samples)),
        gaussian((channels[1], taps), 1) / np.float32(taps**0.5),
    )
    audio[:, : samples * (taps % 3) // 4] = audio[:, samples - samples * (taps % 5) // 4 :] = 0
    expected = scipy.signal.oaconvolve(audio.astype(float), response.astype(float), axes=1)[:, :limit]
    result = Response(response).convolve(audio, limit)
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() < 1e-5


@pytest.mark.parametrize(
    ("rate", "band"), [(384_000, (30, 190_000)), (44100, (1000, 1200)), (4000, (15, 30))]
)
@pytest.mark.parametrize("samples", [1, 12, 25, 40_000])
def test_filters(rate, band, samples):
    audio = gaussian((2, samples))
    sections = [
        scipy.signal.butter(6, edge, kind, fs=rate, output="sos")
        for edge, kind in zip(band, ("high", "low"), strict=True)
    ]
    forwards = scipy.signal.sosfilt(np.vstack(sections), audio.astype(float))
    np.testing.assert_allclose(filter_causal(audio, butterworth(band, rate, 6)), forwards, atol=2e-5)
    both = scipy.signal.sosfilt(np.vstack(sections), forwards[:, ::-1])[:, ::-1]
    np.testing.assert_allclose(filter_zero_phase(audio, butterworth(band, rate, 6)), both, atol=2e-5)


def test_the_standards_reference_tone():
    tone = np.sin(2 * np.pi * 997 * np.arange(5 * 48000) / 48000)[None].astype(np.float32)
    assert loudness(tone, 48000) == pytest.approx(-3.01, abs=0.1)


@given(
    rate=st.sampled_from([4000, 16000, 22050, 44100, 96000]),
    seconds=st.floats(0.02, 3),
    channels=st.integers(1, 2),
    scale=st.sampled_from([1e-7, 1e-3, 1]),
    target=st.floats(-68, -10),
    seed=st.integers(0, 99),
)
def test_loudness_after_gain(rate, seconds, channels, scale, target, seed):
    samples = int(rate * seconds)
    swell = 10 ** np.interp(
        np.arange(samples), np.linspace(0, samples, 6), np.random.default_rng(seed).uniform(-2, 0, 6)
    )
    audio = (gaussian((channels, samples), seed) * swell * scale).astype(np.float32)
    scaled = np.tile(
        audio.astype(float) * Meter(audio, rate).gain_to(target), int(np.ceil(0.5 * rate / samples))
    )
    assert pyloudnorm.Meter(rate).integrated_loudness(scaled.T) == pytest.approx(target, abs=0.02)


@pytest.mark.parametrize("rate", [4000, 11025, 44100, 192_000])
@pytest.mark.parametrize("under", ["rumble", "offset"])
def test_loudness_has_no_seams_over_strong_low_frequencies(rate, under):
    """Parts of the audio are filtered side by side, and each must have settled before it counts."""
    hiss = gaussian((2, int(rate * 1.4) + 1))
    audio = np.cumsum(hiss, axis=1) / np.float32(1000) if under == "rumble" else hiss / 100 + np.float32(0.5)
    expected = pyloudnorm.Meter(rate).integrated_loudness(audio.T.astype(float))
    assert loudness(audio, rate) == pytest.approx(expected, abs=0.005)


def test_silence_has_no_loudness_and_no_activity():
    silence = np.zeros((1, 8000), np.float32)
    assert (loudness(silence, 8000), Meter(silence, 8000).gain_to(-20)) == (-np.inf, 0)
    assert active_spans(envelope(silence, 8000), 40, 0.15) == []


def test_rms_within_a_band():
    times = np.arange(48000) / 48000
    audio = (np.sin(2 * np.pi * 50 * times) + 0.01 * np.sin(2 * np.pi * 9000 * times))[None].astype(
        np.float32
    )
    assert rms(audio, 48000, (8000, 10000)) == pytest.approx(0.01 / np.sqrt(2), rel=1e-3)
    assert rms(audio, 48000) == pytest.approx(np.sqrt(np.mean(audio**2)), rel=1e-5)


def test_gaps_under_the_limit_are_closed():
    levels = np.repeat([0, 1, 0, 0.02, 0, 1, 0.005], [10, 20, 14, 5, 15, 5, 30])
    audio = np.repeat(levels, 160)[None].astype(np.float32)
    assert active_spans(envelope(audio, 16000), 40, 0.15) == [(0.1, 0.49), (0.64, 0.69)]


def test_peak_and_rounding():
    audio = gaussian((2, 1001)) / 2
    assert peak(audio) == np.abs(audio).max()
    assert np.array_equal(to_pcm16(audio), np.clip(np.rint(audio * 32768), -32768, 32767).T)


@pytest.mark.parametrize("phase", [0, 0.4])
def test_a_loop_has_no_click_and_no_dip(phase):
    tone = np.sin(2 * np.pi * 50.3 * np.arange(8000) / 8000)[None].astype(np.float32)
    assert np.abs(np.diff(looped(tone, 40000, 2000, phase))).max() < 1.5 * np.abs(np.diff(tone)).max()
    powers = np.square(looped(gaussian((1, 8000)), 40000, 2000, phase)).reshape(-1, 1000).mean(axis=1)
    assert np.abs(10 * np.log10(powers)).max() < 0.8


def test_noise_differs_by_position_and_channel_and_does_not_repeat():
    first, second = (
        noise("white", 8000, 1, 5, 2, 2_000_000),
        noise("white", 8000, 1, 987_654_321, 1, 2_000_000),
    )
    assert np.abs(np.corrcoef([*first, *second]) - np.eye(3)).max() < 0.01
    likeness = scipy.signal.correlate(first[0], first[0, :20000], "valid") / 20000
    assert likeness[1:].max() < 0.6
