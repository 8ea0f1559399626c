import numpy as np
import pytest
from scipy.signal import butter, correlate, sosfilt, welch

import synthkit as sk
from synthkit.dsp.noise import continued, noise
from tests.stand_ins import write_noise


@pytest.mark.parametrize("rate", [4000, 44100, 384_000])
def test_varied_noise_always_has_a_level_and_repeats_for_its_position(rate):
    for position in range(60):
        audio = noise("varied", rate, 1, position, 2, samples := (17, 1000, 9001)[position % 3])
        assert audio.shape == (2, samples) and audio.dtype == np.float32 and 0.2 < audio.std() < 3
    assert np.array_equal(audio, noise("varied", rate, 1, position, 2, samples))


def test_varied_noise_has_rumble_hiss_hum_and_last_bits():
    clips = [noise("varied", 16000, 0, position, 1, 16000)[0] for position in range(150)]
    hertz, powers = welch(np.array(clips), 16000, nperseg=4000)
    centres = powers @ hertz / powers.sum(axis=1)
    assert (centres < 200).sum() > 10 and (centres > 3000).sum() > 10
    assert 10 < (powers.max(axis=1) > 0.2 * powers.sum(axis=1)).sum() < 75
    assert 3 < sum(len(np.unique(clip)) < 20 for clip in clips) < 40


@pytest.mark.parametrize("place", [0, 0.4, 1])
def test_a_continued_recording_keeps_its_spectrum_and_does_not_repeat(place):
    white = np.random.default_rng(0).normal(0, 0.1, (1, 8000))
    short = (sosfilt(butter(2, (500, 1500), "band", fs=8000, output="sos"), white) + white / 30).astype(
        np.float32
    )
    long = continued(short, 64000, 8000, 3, place)
    bands = [welch(each[0], nperseg=64)[1][2:-1] for each in (short, long)]
    assert np.abs(10 * np.log10(bands[1] / bands[0])).max() < 1.5
    alike = correlate(long[0], short[0], "valid") / (short**2).sum()
    assert alike.argmax() == int(place * 56000) and (np.abs(alike) > 0.3).sum() < 12


def test_a_layer_fills_the_clip_without_a_loop(tmp_path):
    write_noise(tmp_path / "wind.wav", 1)
    for fill, repeats in ("loop", True), ("noise", False):
        scene = {"background": {"bank": "places", "fill": fill}}
        recipe = {"audio": {"sample_rate": 8000, "duration": 6}, "splits": {"train": 1}}
        audio = sk.Soundscapes(recipe | {"banks": {"places": {"path": tmp_path}}, "scenes": {"a": scene}})[
            0
        ].audio[0]
        alike = correlate(audio, audio)[len(audio) - 1 :]
        assert (alike[100:].max() > 0.3 * alike[0]) == repeats
        assert np.ptp(20 * np.log10(audio.reshape(24, -1).std(axis=1))) < 2
