import contextlib

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.io import wavfile

from synthkit.clip import Stem
from synthkit.formats.audio import (
    UnusableAudioError,
    audio_info,
    read_span,
    with_channels,
    write_audio,
    write_stem,
)
from testkit.data import real_data

RATE = 48000
CONTAINERS = [
    *(("WAV", None), ("FLAC", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)),
    *(("AIFF", None), ("AU", None), ("W64", None), ("RF64", None)),
]


def sweep(seconds):
    time = np.arange(round(seconds * RATE)) / RATE
    noise = np.random.default_rng(0).normal(0, 0.02, len(time))
    return (0.3 * np.sin(2 * np.pi * (300 + 100 * time) * time) + noise).astype(np.float32)


@pytest.mark.parametrize(("kind", "subtype"), CONTAINERS)
def test_a_span_is_that_part_of_the_whole_and_a_cut_file_is_noticed(tmp_path, kind, subtype):
    path = tmp_path / "sound"
    soundfile.write(path, sweep(4), RATE, subtype, format=kind)
    assert audio_info(path).duration == 4
    for rate in (RATE, 22050):
        whole = soxr.resample(soundfile.read(path, dtype="float32")[0], RATE, rate)
        for first in (0, 7, rate + 1, round(3.85 * rate)):
            span = read_span(path, first / rate, 0.1, rate)[0]
            np.testing.assert_allclose(span, whole[first : first + len(span)], atol=1e-4)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(UnusableAudioError, match=r"truncated|damaged"):
        read_span(path, 0, audio_info(path).duration, RATE)


def test_seeking_in_real_recordings_is_exact():
    names = ["beach/jtg_waves.mp3", "boat/blanket_boat.ogg", "farm/farm.ogg", "wind/muges_wind.ogg"]
    for path in (real_data("backgrounds") / name for name in names):
        whole, rate = soundfile.read(path, dtype="float32", always_2d=True)
        for first in [
            *range(1, len(whole) - 2000, len(whole) // 9),
            *range(len(whole) - rate, len(whole) - 2000, 5001),
        ]:
            span = read_span(path, first / rate, 2000 / rate, rate)
            np.testing.assert_allclose(
                span, whole[first : first + 2000].T, atol=1e-5, err_msg=f"{path} {first}"
            )


def test_a_wav_written_to_a_pipe_is_whole(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sweep(1), RATE)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert audio_info(path).frames == RATE


def test_past_the_end_is_silence(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sweep(1), RATE)
    assert not read_span(path, 0.5, 1, RATE)[0, RATE // 2 :].any()
    assert np.array_equal(read_span(path, 5, 1, 8000, channels=2), np.zeros((2, 8000)))


def test_channels_are_mixed_unless_they_cancel():
    one = sweep(0.1)
    np.testing.assert_allclose(with_channels(np.stack([one, 0 * one]), 1)[0], one / 2)
    np.testing.assert_allclose(with_channels(np.stack([-0.9 * one, one]), 3), [one] * 3)


@pytest.mark.parametrize(
    ("name", "depth", "error"), [("a.wav", 16, 2**-15), ("a.flac", 16, 2**-15), ("a.wav", "float", 0)]
)
def test_written_audio_reads_back(tmp_path, name, depth, error):
    audio = np.stack([sweep(0.1), -sweep(0.1)])
    write_audio(tmp_path / name, audio, RATE, depth)
    found, rate = soundfile.read(tmp_path / name, dtype="float32")
    assert rate == RATE
    assert np.abs(found.T - audio).max() <= error


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kind=st.sampled_from(["WAV", "FLAC", "AIFF"]),
    at=st.integers(0, 60),
    junk=st.binary(min_size=1, max_size=4),
)
def test_a_damaged_header_gives_audio_or_our_error(tmp_path, kind, at, junk):
    soundfile.write(path := tmp_path / "a", sweep(0.05), RATE, format=kind)
    data = path.read_bytes()
    path.write_bytes(data[:at] + junk + data[at + len(junk) :])
    with contextlib.suppress(UnusableAudioError):
        audio_info(path)
        assert read_span(path, 0, 0.01, 8000, channels=1).shape == (1, 80)


@pytest.mark.parametrize(("start", "samples"), [(0, 0), (0, 9), (40_000, 1000), (65_535, 1), (65_536, 0)])
def test_a_stem_has_the_same_bytes_as_its_padded_audio_in_less_space(tmp_path, start, samples):
    stem = Stem("foreground", "dog", start, np.full((2, samples), 0.3, np.float32))
    write_audio(tmp_path / "full.wav", stem.padded(65_536), RATE, "float")
    write_stem(tmp_path / "sparse.wav", stem, 65_536, RATE)
    assert (tmp_path / "sparse.wav").read_bytes() == (tmp_path / "full.wav").read_bytes()
    assert (tmp_path / "sparse.wav").stat().st_blocks < (tmp_path / "full.wav").stat().st_blocks / 2


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize("depth", [16, "float"])
def test_wav_files_are_those_of_scipy_and_read_back_the_same(tmp_path, channels, depth):
    pcm = np.random.default_rng(0).integers(-32768, 32768, (1001, channels), np.int16)
    audio = np.ascontiguousarray(pcm.T / np.float32(32768))
    write_audio(tmp_path / "ours.wav", audio, RATE, depth)
    wavfile.write(tmp_path / "theirs.wav", RATE, pcm if depth == 16 else audio.T)
    assert (tmp_path / "ours.wav").read_bytes() == (tmp_path / "theirs.wav").read_bytes()
    assert np.array_equal(read_span(tmp_path / "ours.wav", 0, 1001 / RATE, RATE), audio)


@pytest.mark.parametrize("depth", [16, 24, "float"])
def test_audio_that_is_too_long_for_wav_becomes_rf64(tmp_path, monkeypatch, depth):
    monkeypatch.setattr("synthkit.formats.audio.MOST_BYTES", 100)
    write_audio(tmp_path / "a.wav", np.full((2, 100), 0.25, np.float32), RATE, depth)
    assert soundfile.info(tmp_path / "a.wav").format == "RF64"
    assert np.array_equal(soundfile.read(tmp_path / "a.wav")[0], np.full((100, 2), 0.25))


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_channels_are_interleaved(tmp_path, channels):
    audio = np.random.default_rng(0).uniform(-1, 1, (channels, 1001)).astype(np.float32)
    write_audio(tmp_path / "a.wav", audio, RATE)
    assert np.abs(soundfile.read(tmp_path / "a.wav", always_2d=True)[0].T - audio).max() <= 2**-15
