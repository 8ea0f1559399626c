"""Codecs and air."""

import io

import numpy as np
import pytest
import scipy.signal
import soundfile

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.distance import air_absorption
from tests.augment.bursts import assert_well_formed, burst_clip, level, middle, tone

FORMATS = ["mp3", "opus", "vorbis", "telephone", "gsm"]


def hiss(rng, rate, channels=1, seconds=0.6):
    band = scipy.signal.butter(4, (500, 2500), "bandpass", fs=rate, output="sos")
    return scipy.signal.sosfilt(band, rng.standard_normal((channels, int(seconds * rate) + 1)))


def lag(before, after):
    return scipy.signal.correlate(after, before).argmax() - len(before) + 1


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("rate", "channels", "scale"), [(8000, 1, 1e-4), (44100, 2, 5), (11000, 3, 0.1)])
def test_a_codec_has_no_delay_and_keeps_the_level(name, rate, channels, scale, rng):
    before = scale * hiss(rng, rate, channels)
    after = a.Codec(format=name, bitrate=24, quality=0)(before, rng, sample_rate=rate)
    for old, new in zip(before, after, strict=True):
        assert abs(lag(old, new)) <= (name == "opus") * rate / 8000
        assert level(new) == pytest.approx(level(old), abs=2)
        assert level(new - old) - level(old) > -45


@pytest.mark.parametrize(("name", "rate"), [("mp3", 8000), ("mp3", 16000), ("mp3", 32000), ("opus", 16000)])
def test_the_file_has_the_bitrate(name, rate, rng, monkeypatch):
    sizes, read = [], soundfile.read

    def watched(memory: io.BytesIO, **options):
        sizes.append(len(memory.getvalue()))
        return read(memory, **options)

    monkeypatch.setattr(soundfile, "read", watched)
    a.Codec(format=name, bitrate=40)(rng.standard_normal(3 * rate), rng, sample_rate=rate)
    assert sizes[0] * 8 / 3000 == pytest.approx(40, rel=0.2)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000])
def test_mp3_keeps_the_end_of_audio_of_any_length(rate, rng, capfd):
    for samples, bitrate in [
        (2, 6),
        (40, 320),
        *zip(rng.integers(600, 9000, 6), [32, 48, 320] * 2, strict=True),
    ]:
        before = np.sin(np.arange(samples) * (2 * np.pi * 500 / rate)) * np.ones((1 + samples % 2, 1))
        after = a.Codec(format="mp3", bitrate=bitrate)(before, rate)
        assert after.shape == before.shape
        assert samples < 600 or level((after - before)[:, -100:]) < level(before) - 10
    assert not capfd.readouterr().err


def test_a_higher_quality_is_closer(rng):
    before = hiss(rng, 16000)
    low, high = (a.Codec(format="vorbis", quality=quality)(before, 16000) - before for quality in (0, 10))
    assert level(high) < level(low) - 10


@pytest.mark.parametrize("stems", [True, False])
@pytest.mark.parametrize("name", ["telephone", "gsm"])
def test_a_telephone_erases_what_lies_outside_its_band(name, stems, rng):
    clip = burst_clip(rng, {"low": 80.0, "voice": 1000.0, "high": 6000.0}, stems=stems)
    result = a.Codec(format=name)(clip, rng)
    assert_well_formed(result)
    assert [event.label for event in result.events] == ["voice"] and result.erased == 2


def test_mp3_erases_ultrasound(rng):
    clip = burst_clip(rng, {"bird": 4000.0, "bat": 40_000.0}, duration=1, stems=False, rate=192_000)
    assert [event.label for event in a.Codec(format="mp3")(clip, rng).events] == ["bird"]


@pytest.mark.parametrize(
    ("hertz", "celsius", "humidity", "per_kilometre"),
    [
        (50.12, -20, 10, 0.589),
        (6310, 20, 15, 175),
        (1000, 20, 70, 5.0),
        (3981, 20, 70, 22.9),
        (7943, 20, 70, 76.6),
    ],
)
def test_air_absorbs_as_the_tables_of_iso_9613_say(hertz, celsius, humidity, per_kilometre, rng):
    assert 1000 * air_absorption(np.array(hertz), celsius, humidity) == pytest.approx(
        per_kilometre, rel=0.006
    )
    before = tone(hertz)
    after = a.Distance(metres=200, temperature=celsius, humidity=humidity)(before, rng)
    assert level(middle(before)) - level(middle(after)) == pytest.approx(
        per_kilometre / 5, rel=0.01, abs=0.05
    )


def test_distance_adds_no_delay_and_erases_what_does_not_carry(rng):
    click = np.zeros(8000)
    click[[0, 4000]] = 0.5, 1
    assert a.Distance()(sk.Clip(click, 16000), rng).audio.argmax() == 4000
    clip = burst_clip(rng, {"owl": 500.0, "cricket": 9000.0})
    far = a.Distance(metres=700, temperature=20, humidity=50)(clip, rng)
    assert_well_formed(far)
    assert [event.label for event in far.events] == ["owl"]
