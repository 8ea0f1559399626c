"""A recorder's DC offset counts for nothing, wherever its files are read."""

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.augment_files import augment_files
from synthkit.datasets.recordings import load_recordings
from synthkit.errors import SynthkitError
from synthkit.formats import audio
from synthkit.formats.audio import read_span
from testkit.data import real_data

RATE = 8000


def augmented(folder, recording, settings):
    (folder / "labels.txt").write_text("0.1\t0.5\tcall\n")
    (folder / "r.yaml").write_text(settings)
    augment_files(sk.load_recipe(folder / "r.yaml"), recording, folder / "labels.txt", folder / "out", jobs=1)
    return soundfile.read(next((folder / "out/audio").iterdir()))[0]


@pytest.mark.parametrize("time", ["000000", "170000"], ids=["quiet", "windy"])
def test_added_noise_is_relative_to_the_sound(tmp_path, time):
    path = real_data(f"backgrounds/field_recorder/S4A03895_20190522_{time}.wav")
    original = soundfile.read(path)[0]
    assert original.mean() > 0.028
    noisy = augmented(tmp_path, path, "output: {bit_depth: float}\naugment: {steps: [{noise: {snr: 20}}]}")
    assert abs(noisy.mean()) < original.mean() / 20
    assert 20 * np.log10(original.std() / (noisy - original).std()) == pytest.approx(20, abs=1)


def test_windows_of_a_long_recording_share_one_offset_that_is_measured_once(tmp_path, monkeypatch):
    sound = np.random.default_rng(0).normal(0, 0.01, (600 * RATE, 2))
    sound[100 * RATE : 101 * RATE] = -0.2, 0.05
    soundfile.write(tmp_path / "a.wav", sound + np.array([0.2, -0.05]), RATE)
    sound[100 * RATE : 101 * RATE] = 0
    (recording,), decoded, read_frames = load_recordings(tmp_path).files, [], audio.read_frames

    def counting(file, start, stop):
        decoded.append(stop - start)
        return read_frames(file, start, stop)

    monkeypatch.setattr(audio, "read_frames", counting)
    for start in 0, 99, 300, 597:
        found = recording.read(start, 3).audio.T
        np.testing.assert_allclose(found, sound[start * RATE :][: 3 * RATE], atol=2e-4)
    assert sum(decoded) <= (4 * 3 + 4) * RATE


def test_a_recording_without_an_offset_keeps_every_sample(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 70 * RATE), RATE)
    for duration in 3, 70:
        assert np.array_equal(
            read_span(path, 0, duration, RATE, 1, "measured"), read_span(path, 0, duration, RATE)
        )


def test_a_rate_that_flac_cannot_hold_is_refused_before_any_work(tmp_path):
    soundfile.write(tmp_path / "bat.wav", np.random.default_rng(0).normal(0, 0.1, 78_125), 78_125)
    with pytest.raises(SynthkitError, match=r"bat\.wav: FLAC cannot hold a rate of 78,125 Hz"):
        augmented(tmp_path, tmp_path / "bat.wav", "output: {format: flac}\naugment: {steps: [gain]}")
    assert not (tmp_path / "out").exists()
    (tmp_path / "r.yaml").write_text("audio: {sample_rate: 78125}\noutput: {format: flac}")
    with pytest.raises(SynthkitError, match=r"r\.yaml:2: output\.format: FLAC cannot hold a rate"):
        sk.load_recipe(tmp_path / "r.yaml")
