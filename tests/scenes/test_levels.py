"""Levels, backgrounds, and events of which nothing is left."""

import numpy as np
import pytest

from testkit.truth import lufs, snr_errors
from testkit.workshop import WARPED, bank, foreground, hiss, rendered, tone
from tests.scenes.conftest import RATE


def band_power(audio, rate, band):
    hertz = np.fft.rfftfreq(len(audio), 1 / rate)
    inside = np.fft.irfft(np.fft.rfft(audio) * ((hertz >= band[0]) & (hertz <= band[1])), len(audio))
    return np.mean(inside**2)


@pytest.mark.parametrize(
    ("rate", "band"), [(4000, [15, 300]), (16000, None), (44100, [2000, 4000]), (384000, [40000, 90000])]
)
def test_snr_by_rms_within_a_band(tmp_path, rate, band):
    pool = WARPED | {"count": 2, "snr": {"uniform": [-5, 20]}, "snr_by": "rms", "snr_band": band}
    scene = {"background": {"noise": "pink"}, "events": pool, "room": {"rt60": 0.2}}
    band = band or [0, rate]
    sounds = bank(tmp_path, rate, {"call": tone(np.mean(band) * 0.9 % (rate / 3), 1, rate) + hiss(1, rate)})
    for clip in rendered(sounds, scene, rate=rate, duration=3, clips=3):
        background = band_power(clip.stems[0].audio[0], rate, band)
        assert len(clip.plan.events) == 2
        for event, (audio,), _ in foreground(clip):
            own = band_power(audio[: round(event.duration * rate)], rate, band)
            assert 10 * np.log10(own / background) == pytest.approx(event.level, abs=0.2)


@pytest.mark.parametrize("rate", [4000, 8000, 11025, 22050, 48000, 96000, 192000, 384000])
def test_every_rate_gives_true_pitch_level_and_labels(tmp_path, rate):
    sounds = bank(tmp_path, 44100, {"call": np.r_[np.zeros(8820), tone(700, 0.8, 44100), np.zeros(8820)]})
    scene = {"background": {"noise": "pink"}, "events": WARPED}
    for clip in rendered(sounds, scene, rate=rate, duration=2, clips=2):
        ((event, (audio,), (label,)),) = foreground(clip)
        assert clip.audio.shape == (1, 2 * rate)
        assert abs(snr_errors(clip)[0]) < 0.2
        strongest = np.abs(np.fft.rfft(audio, 2 * rate)).argmax() / 2
        assert strongest == pytest.approx(700 * 2 ** (event.pitch / 12), abs=1)
        heard = np.flatnonzero(np.abs(audio) > 0.1 * np.abs(audio).max())[[0, -1]] / rate + event.onset
        assert heard == pytest.approx([label.onset, label.offset], abs=0.015)


def test_each_layer_has_its_level_and_snr_is_over_their_sum(tones, places):
    layers = [{"bank": "places", "loudness": -44}, {"noise": "brown", "loudness": -47}]
    for clip in rendered(tones, {"background": layers, "events": {}}, banks=places, duration=4, clips=6):
        assert [lufs(stem.audio, RATE) for stem in clip.stems[:2]] == pytest.approx([-44, -47], abs=0.1)
        assert abs(snr_errors(clip)[0]) < 0.2


def test_without_a_background_events_have_a_loudness(tones):
    (clip,) = rendered(tones, {"events": {"loudness": -23, "onset": 1, "duration": 1}}, duration=3, clips=1)
    assert lufs(clip.audio[:, RATE : 2 * RATE], RATE) == pytest.approx(-23, abs=0.1)
    assert not clip.audio[:, :RATE].any()


def test_a_sources_scale_changes_nothing(tmp_path):
    call = hiss(2, RATE) * np.geomspace(1, 0.001, 2 * RATE)
    scene = {"background": {"noise": "pink"}, "events": WARPED}
    loud, faint = (
        rendered(bank(tmp_path / str(scale), RATE, {"call": scale * call}), scene, duration=3)[0]
        for scale in (1, 2**-17)
    )
    assert loud.events == faint.events
    np.testing.assert_allclose(loud.audio, faint.audio, atol=1e-5)


def test_one_recorded_gain_keeps_a_loud_clip_from_clipping(tones):
    scene = {"background": {"noise": "white", "loudness": -15}, "events": {"snr": 20, "count": 2}}
    clip = rendered(tones, scene, duration=4)[0]
    assert 0.9 < np.abs(clip.audio).max() < 1
    assert lufs(clip.stems[0].audio / clip.gain, RATE) == pytest.approx(-15, abs=0.1)
    assert np.abs(snr_errors(clip)).max() < 0.2


def test_snr_holds_when_scaling_takes_an_events_tail_under_the_gate_of_loudness(tmp_path):
    bark = hiss(4, RATE) * np.geomspace(1, 1e-3, 4 * RATE) ** 2 + 1e-2 * hiss(4, RATE, 1)
    sounds = bank(tmp_path, RATE, {"bark": bark, "shot": np.r_[np.zeros(400), 0.9, np.zeros(8000)]})
    pools = [{"labels": ["bark"], "snr": {"uniform": [0, 20]}}, {"labels": ["shot"], "snr": 25}]
    for clip in rendered(sounds, {"background": {"noise": "pink"}, "events": pools}, duration=5, clips=20):
        assert clip.gain < 0.5
        assert np.abs(snr_errors(clip)).max() < 0.2


def test_a_short_background_loops_without_a_dip_or_a_click(tones, tmp_path):
    swell = np.convolve(hiss(1.3, RATE), np.hanning(9), "valid")
    banks = {"places": bank(tmp_path, RATE, {"wind": swell})}
    for clip in rendered(tones, {"background": {"bank": "places"}}, banks=banks, clips=4):
        levels = 10 * np.log10(np.mean(clip.audio.reshape(-1, 1600) ** 2, axis=1))
        assert np.ptp(levels) < 3
        bends = np.diff(clip.audio[0], 2)
        assert np.abs(bends).max() < 5.5 * bends.std()


def test_backgrounds_are_cut_anywhere_but_in_silence(tones, tmp_path):
    street = np.r_[0.02 * hiss(40, RATE), np.zeros(20 * RATE)]
    street[5 * RATE :][:800] *= 100
    banks = {"places": bank(tmp_path, RATE, {"street": street})}
    clips = rendered(tones, {"background": {"bank": "places"}}, banks=banks, duration=2, clips=100)
    made = list(clips)
    assert all(lufs(clip.audio, RATE) == pytest.approx(-50, abs=0.2) for clip in made)
    with_the_bang = [3 < clip.plan.backgrounds[0].source_time < 5.05 for clip in made]
    assert np.mean(with_the_bang) < 0.12


def test_channels_without_a_room(tones, tmp_path):
    banks = {"places": bank(tmp_path, RATE, {"wide": [hiss(5, RATE, 1), hiss(5, RATE, 2)]})}
    scene = {"background": {"bank": "places"}, "events": {}}
    clip = rendered(tones, scene, banks=banks, channels=2, duration=4)[0]
    background, event = (stem.audio for stem in clip.stems)
    assert abs(np.corrcoef(background)[0, 1]) < 0.05
    np.testing.assert_array_equal(*event)
    assert abs(snr_errors(clip)[0]) < 0.2


@pytest.mark.parametrize(
    ("source_rate", "hertz", "pool"),
    [
        (RATE, 7000, {"pitch": 6}),
        (48000, 15000, {}),
        (48000, 15000, {"pin": "both"}),
        (RATE, 5000, {"snr_by": "rms", "snr_band": [200, 1000]}),
    ],
    ids=["pitch", "resampling", "resampling a loop", "band"],
)
@pytest.mark.parametrize("mode", ["activity", "extent"])
def test_erased_events_are_dropped_and_counted(tmp_path, source_rate, hertz, pool, mode):
    sounds = bank(
        tmp_path, source_rate, {"gone": tone(hertz, 1, source_rate), "kept": tone(500, 1, source_rate)}
    )
    scene = {"background": {"noise": "pink"}, "events": [pool | {"labels": [k]} for k in ("gone", "kept")]}
    clip = rendered(sounds, scene, duration=3, labels={"mode": mode})[0]
    assert clip.erased == 1
    assert [event.label for event in clip.events] == ["kept"]
    assert [stem.label for stem in clip.stems] == ["pink_noise", "kept"]
    np.testing.assert_allclose(sum(stem.padded(clip.samples) for stem in clip.stems), clip.audio, atol=1e-6)
