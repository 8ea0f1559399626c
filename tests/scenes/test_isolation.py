"""Source isolation, judged on mixtures whose clean events are known."""

import numpy as np
import pytest
from scipy import signal

import synthkit as sk
from testkit.calls import KINDS, call, coloured
from testkit.isolation import annotated, attacks, gains, harmonics, lifted, mixture, si_sdr
from testkit.workshop import bank, foreground, hiss, recipe, rendered, tone

RATE = 16000
AS_IT_IS = {"isolate": True, "fade": 0, "pin": "start"}


@pytest.fixture(scope="module")
def ambiences():
    rng = np.random.default_rng(0)
    return [coloured(colour, 5, RATE, rng) for colour in ("white", "pink", "brown") * 2]


def first_event(sounds, pool, **settings):
    (found,) = foreground(rendered(sounds, {"events": AS_IT_IS | pool}, **settings)[0])
    return found


def whistles(seconds, onsets, rate=RATE, hertz=2000, length=0.2):
    clean = np.zeros(round(seconds * rate))
    for onset in onsets:
        own = tone(hertz, length, rate)
        clean[round(onset * rate) :][: len(own)] = own * signal.windows.tukey(len(own), 0.1)
    return clean


def test_calls_of_every_kind_and_length_gain(tmp_path, ambiences):
    rng = np.random.default_rng(1)
    sounds = [call(kind, seconds, RATE, rng)[0] for kind in KINDS for seconds in (0.03, 0.1, 0.7)]
    mixtures = [mixture(sound, ambiences[at % 6], RATE, 10, rng) for at, sound in enumerate(sounds)]
    before, after = gains(mixtures, lifted(tmp_path, RATE, mixtures)).T
    assert np.mean(after - before) > 6 and np.min(after - before) > -1


@pytest.mark.parametrize(("rate", "hertz", "seconds"), [(4000, 14, 3), (250_000, 45_000, 0.004)])
def test_the_window_suits_infrasound_and_ultrasound(tmp_path, rate, hertz, seconds):
    rng, time = np.random.default_rng(2), np.arange(round(seconds * rate)) / rate
    sweep = signal.chirp(time, hertz, seconds, 1.2 * hertz) * np.hanning(len(time))
    noise = coloured("pink", 9 * seconds + 0.2, rate, rng) + hiss(9 * seconds + 0.2, rate) / 20
    mixtures = [mixture(sweep, noise, rate, 15, rng, around=3 * seconds + 0.05)]
    ((before, after),) = gains(mixtures, lifted(tmp_path, rate, mixtures))
    assert after > max(before + 10, 12)


def test_a_faint_call_is_found_under_gusts_of_wind(tmp_path):
    rng = np.random.default_rng(3)
    wind = signal.lfilter(*signal.butter(4, 200, fs=RATE), rng.normal(size=5 * RATE))
    wind = 100 * wind * np.exp(np.sin(np.arange(5 * RATE) * 9 / RATE)) + rng.normal(size=5 * RATE)
    mixtures = [mixture(tone(4000, 0.1, RATE), wind, RATE, 5, rng) for _ in range(6)]
    before, after = gains(mixtures, lifted(tmp_path, RATE, mixtures)).T
    assert before.max() < -15 and np.median(after) > 5


def test_attacks_and_faint_harmonics_survive(tmp_path, ambiences):
    rng = np.random.default_rng(4)
    assert harmonics(tmp_path / "harmonics", ambiences, RATE, 3, rng).min() > -3
    level, early = attacks(tmp_path / "attacks", ambiences, RATE, 15, rng).T
    assert level.min() > -1.5 and early.max() < -20


def test_a_decoy_is_turned_down_evenly_and_gets_no_tones(tmp_path):
    sounds = annotated(tmp_path, RATE, [(hiss(8, RATE), [("call", RATE, 2 * RATE)])])
    event, audio, _ = first_event(sounds, {"decoys": True}, duration=2)
    start, stem = round(event.source_time * RATE), audio[0, :RATE]
    assert event.isolated and np.corrcoef(stem, hiss(8, RATE)[start : start + RATE])[0, 1] > 0.6
    cells = np.abs(signal.stft(stem, nperseg=512)[2]) ** 2
    assert cells.max() < 400 * cells.mean()


@pytest.mark.parametrize("kind", ["whole file", "region that fills its file", "phrase"])
def test_the_pauses_of_a_source_tell_its_ambience(tmp_path, kind):
    onsets = [0.6, 1.0, 1.4, 2.6]
    clean = whistles(4, onsets)
    recorded, pool = clean + hiss(4, RATE) / 3, {}
    if kind == "whole file":
        sounds = bank(tmp_path, RATE, {"call": recorded})
    elif kind == "phrase":
        labels = [("call", round(at * RATE), round((at + 0.2) * RATE)) for at in onsets[:3]]
        sounds, pool = annotated(tmp_path, RATE, [(recorded, labels)]), {"unit": "phrase"}
    else:
        sounds = annotated(tmp_path, RATE, [(recorded, [("call", 0, len(clean))])])
    event, audio, _ = first_event(sounds, pool, duration=4)
    own = slice(first := round(event.source_time * RATE), first + round(event.duration * RATE))
    assert si_sdr(audio[0, : own.stop - first], clean[own]) > si_sdr(recorded[own], clean[own]) + 10


@pytest.mark.parametrize("is_region", [False, True])
def test_a_steady_sound_that_fills_its_file_is_left_as_it_is(tmp_path, is_region):
    engine = hiss(3, RATE) / 3 + tone(120, 3, RATE)
    labelled = [(engine, [("engine", 0, len(engine))])]
    sounds = annotated(tmp_path, RATE, labelled) if is_region else bank(tmp_path, RATE, {"engine": engine})
    plain, isolated = (first_event(sounds, {"isolate": on}, duration=3)[1] for on in (False, True))
    np.testing.assert_array_equal(plain, isolated)


def test_a_long_source_has_no_seam_and_is_resampled_on_time(tmp_path):
    onsets = [*range(2, 58, 4), 59.5, 63, 67]
    sounds = bank(tmp_path, 6000, {"call": whistles(70, onsets, 6000, 300, 1) + hiss(70, 6000) / 4})
    stem, clean = first_event(sounds, {}, rate=4000, duration=70)[1][0], whistles(70, onsets, 4000, 300, 1)
    seam = slice(round(59.9 * 4000), round(60.1 * 4000))
    assert si_sdr(stem, clean) > 22 and si_sdr(stem[seam], clean[seam]) > 22


def test_a_call_that_resampling_erases_gets_no_label(tmp_path):
    recorded = whistles(3, [1], 48000, 20_000) + hiss(3, 48000) / 5
    sounds = annotated(tmp_path, 48000, [(recorded, [("bat", 48000, 57600)])])
    clip = rendered(sounds, {"events": AS_IT_IS}, duration=1)[0]
    assert clip.erased == 1 and not clip.events


@pytest.mark.parametrize("around", [0.0, np.nan])
def test_silence_or_damage_around_a_region_does_no_harm(tmp_path, around):
    recorded = whistles(2, [1])
    recorded[100:200] = around
    sounds = annotated(tmp_path, RATE, [(recorded, [("call", RATE, RATE + 3200)])])
    assert si_sdr(first_event(sounds, {}, duration=1)[1][0, :3200], recorded[RATE : RATE + 3200]) > 40


def test_the_cache_is_used_until_the_ambience_around_a_source_changes(tmp_path, monkeypatch):
    hum = tone(500, 3, RATE) * (np.abs(np.arange(3 * RATE) / RATE - 1.5) < 1.2)
    recorded, own = whistles(3, [1.4]) + hum + hiss(3, RATE) / 50, ("call", 22400, 25600)

    def hum_share(labels):
        sounds = annotated(tmp_path / str(len(labels)), RATE, [(recorded, labels)])
        stem = first_event(sounds, {"labels": ["call"]}, duration=1)[1][0, :3200]
        power = np.abs(np.fft.rfft(stem)) ** 2
        return power[95:106].sum() / power.sum()

    assert hum_share([own]) < 0.02
    assert hum_share([own, ("hum", 4000, 22000), ("hum", 26000, 44000)]) > 0.4
    sounds = annotated(tmp_path / "again", RATE, [(recorded, [own])])
    first = first_event(sounds, {}, duration=1)[1]
    monkeypatch.setattr("synthkit.banks.isolation.isolated", None)
    np.testing.assert_array_equal(first, first_event(sounds, {}, duration=1)[1])


def test_a_dataset_replays_and_passes_its_audit(tmp_path):
    onsets = [0.6, 1.0, 3.0]
    labels = [("call", round(at * RATE), round((at + 0.2) * RATE)) for at in onsets]
    sounds = annotated(tmp_path / "bank", RATE, [(whistles(5, onsets) + hiss(5, RATE), labels)])
    pool = {"isolate": True, "snr_by": "band", "pitch": {"uniform": [-2, 2]}}
    scene = {
        "background": {"noise": "pink"},
        "events": [pool, pool | {"unit": "phrase"}, pool | {"decoys": True}],
    }
    sk.generate(recipe(sounds, scene, duration=2, clips=3), tmp_path / "data", jobs=1)
    found = sk.audit(tmp_path / "data", jobs=1)
    assert not found.breaches and len(found.level_errors) == 9
    sk.replay(tmp_path / "data", tmp_path / "again", jobs=1)
    made, again = (sorted((tmp_path / name).rglob("train_*.wav")) for name in ("data", "again"))
    assert len(made) == 3 and [path.read_bytes() for path in made] == [path.read_bytes() for path in again]
    assert (
        sk.to_scaper(tmp_path / "data", tmp_path / "scaper", jobs=1).not_reproduced["an isolated source"] == 3
    )
