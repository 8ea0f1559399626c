"""Labels and excerpts follow a source's calls, and steady sounds stay labelled."""

import numpy as np
import pytest
import soundfile
import soxr

import synthkit as sk
from synthkit.datasets.audit import audit
from synthkit.datasets.replay import replay
from testkit.calls import call_truth, coloured
from testkit.data import real_data
from testkit.workshop import bank, hiss, recipe, rendered, tone

RATE = 16000


def noisy(seconds, *calls, down=30, frequency=1500, rate=RATE, seed=0):
    """Tones from each onset to its offset, over hiss that is `down` decibels weaker."""
    time = np.arange(seconds * rate) / rate
    sounding = sum((time >= onset) & (time < offset) for onset, offset in calls)
    return tone(frequency, seconds, rate) * sounding + hiss(seconds, rate, seed) * 2.12 * 10 ** (-down / 20)


def spans(folder, sounds, rate=RATE, pool=(), **settings):
    scene = {"events": {"onset": 0} | dict(pool)}
    clip = rendered(bank(folder, rate, sounds), scene, duration=20, **settings)[0]
    return [(event.onset, event.offset) for event in clip.events]


def close_to(wanted):
    return [pytest.approx(span, abs=0.025) for span in wanted]


@pytest.mark.parametrize("down", [15, 30, 45])
@pytest.mark.parametrize(
    "calls", [[(2, 2.3)], [(0, 0.4), (4.5, 5)], [(0.5, 4.4)]], ids=["short", "ends", "long"]
)
def test_a_call_over_hiss_is_labelled_alone(tmp_path, calls, down):
    assert spans(tmp_path, {"call": noisy(5, *calls, down=down)}) == close_to(calls)


@pytest.mark.parametrize(
    "change",
    [
        lambda sound: np.r_[sound, np.zeros(3 * RATE)],
        lambda sound: sound + 0.2,
        lambda sound: [sound, -sound],
        lambda sound: (
            sound * np.minimum(np.minimum(np.arange(5 * RATE), np.arange(5 * RATE)[::-1]) / 8000, 1)
        ),
        lambda sound: sound * (abs(np.arange(5 * RATE) - RATE) > 800),
        lambda sound: sound * (abs(np.arange(5 * RATE) - RATE) > 0.5 * RATE),
        lambda sound: np.r_[sound, hiss(7, RATE, 1) / 2000],
    ],
    ids=["padded", "offset", "channels that cancel", "faded", "dropout", "long dropout", "dithered tail"],
)
def test_the_noise_floor_is_found_in_files_as_people_have_them(tmp_path, change):
    assert spans(tmp_path, {"call": change(noisy(5, (2, 2.3)))}) == close_to([(2, 2.3)])


def test_a_call_with_a_slow_attack_is_found(tmp_path):
    sound = hiss(8, RATE) / 30
    sound[3 * RATE : 6 * RATE] += tone(700, 3, RATE) * np.hanning(3 * RATE)
    ((onset, offset),) = spans(tmp_path, {"howl": sound})
    assert 3 < onset < 3.15 and 5.85 < offset < 6


def test_calls_are_found_past_the_first_minutes(tmp_path):
    sounds = bank(tmp_path, RATE, {"call": noisy(140, (59.7, 60.4), (130, 131))})
    for clip in rendered(sounds, {"events": {"duration": 2, "onset": 0}}, clips=10):
        start, (label,) = clip.plan.events[0].source_time, clip.events
        assert min(abs(start + label.onset - onset) for onset in (59.7, 130)) < 0.11


@pytest.mark.parametrize("in_band", [False, True])
def test_edges_and_excerpts_over_coloured_noise(tmp_path, in_band):
    noises = [coloured(colour, 20, RATE, np.random.default_rng(5)) for colour in ("white", "pink", "brown")]
    found = call_truth(tmp_path, noises, RATE, 21, in_band)
    assert found["near"] >= 0.95 * found["edges"]
    assert found["false"] == found["empty"] == 0


@pytest.mark.parametrize("in_band", [False, True])
def test_edges_and_excerpts_over_real_rain(tmp_path, in_band):
    rain, rate = soundfile.read(real_data("backgrounds/rain/muges_heavy-rain.ogg"), always_2d=True)
    found = call_truth(tmp_path, [soxr.resample(rain[:, 0], rate, RATE)], RATE, 12, in_band)
    assert found["near"] >= 0.95 * found["edges"]
    assert found["false"] == found["empty"] == 0


def test_a_soft_part_between_silences_is_no_ambience(tmp_path):
    sound = np.r_[
        tone(900, 0.5, RATE), np.zeros(RATE), hiss(2, RATE) / 10, np.zeros(RATE), hiss(0.2, RATE) / 10
    ]
    assert spans(tmp_path, {"machine": sound}) == close_to([(0, 0.5), (1.5, 3.5), (4.5, 4.7)])


def steady_sounds():
    time = np.arange(6 * RATE) / RATE
    wail = 2 * np.pi * np.cumsum(1000 + 400 * np.sin(2 * np.pi * time / 3)) / RATE
    two_tones = 2 * np.pi * np.cumsum(np.where(time % 1 < 0.5, 660, 880)) / RATE
    engine = sum(np.sin(2 * np.pi * 31 * n * time + n) / n for n in range(1, 30))
    return {
        "rain": hiss(6, RATE),
        "hum": tone(100, 6, RATE),
        "wail": 0.3 * np.sin(wail) + 0.1 * np.sin(3 * wail) + hiss(6, RATE) / 10,
        "two_tones": 0.3 * np.sin(two_tones) + hiss(6, RATE) / 10,
        "engine": 0.1 * engine * (1 + 0.5 * np.sin(2 * np.pi * 7 * time)) + hiss(6, RATE) / 10,
        "passing": hiss(6, RATE) * 10 ** (-abs(time - 3) * 8 / 20),
        "bell": tone(900, 6, RATE) * 10 ** (-time * 6 / 20),
    }


@pytest.mark.parametrize("name", steady_sounds())
def test_a_sound_that_fills_its_file_is_labelled_throughout(tmp_path, name):
    assert spans(tmp_path, {name: steady_sounds()[name]}) == close_to([(0, 6)])


def test_the_label_tells_rain_with_a_knock_from_a_knock_over_rain(tmp_path):
    rain = {"rain/0": noisy(5, (2, 2.3), down=20), "rain/1": hiss(5, RATE, 1), "rain/2": hiss(5, RATE, 2)}
    scene = {"events": {"onset": 0, "coverage": "even"}}

    def lengths(**labels):
        clips = rendered(bank(tmp_path, RATE, rain), scene, clips=3, labels=labels)
        return sorted(round(clip.events[0].offset - clip.events[0].onset, 1) for clip in clips)

    assert lengths() == [5, 5, 5]
    assert lengths(per_class={"rain": {"ambience": "unlabelled"}}) == [0.3, 5, 5]


def test_the_ambience_can_be_labelled_too(tmp_path):
    assert spans(tmp_path, {"call": noisy(5, (2, 2.3))}, labels={"ambience": "labelled"}) == [(0, 5)]


def test_a_loop_repeats_the_labels_of_its_calls(tmp_path):
    sounds = bank(tmp_path, RATE, {"call": noisy(3, (1, 1.3))})
    clip = rendered(sounds, {"events": {"pin": "both"}})[0]
    loud = np.abs(clip.audio[0]).reshape(-1, RATE // 100).max(axis=1) > np.abs(clip.audio).max() / 2
    edges = np.flatnonzero(np.diff(np.r_[0, loud, 0])).reshape(-1, 2) / 100
    assert len(edges) >= 3
    assert [(event.onset, event.offset) for event in clip.events] == close_to(edges.tolist())


@pytest.mark.parametrize(("frequency", "pitch"), [(12000, 0), (6500, 6)])
def test_a_call_past_nyquist_leaves_no_label_on_its_ambience(tmp_path, frequency, pitch):
    sounds = bank(tmp_path, 44100, {"call": noisy(4, (1, 3), down=15, frequency=frequency, rate=44100)})
    clip = rendered(sounds, {"events": {"pitch": pitch}, "background": {"noise": "pink"}})[0]
    assert (clip.events, clip.erased) == ([], 1)


def test_a_split_by_time_uses_only_the_parts_that_have_a_call(tmp_path):
    sounds = {"call/0": noisy(20, (3, 4)), "call/1": noisy(20, (5, 6), (18, 19), seed=1)}
    timed = bank(tmp_path, RATE, sounds) | {"split": "time"}
    both = recipe(timed, {"events": {"duration": 2}}, splits={"train": 10, "test": 10})
    assert {plan.events[0].source.file for plan in map(sk.Soundscapes(both, "test").plan, range(10))} == {
        "call/1.wav"
    }
    with pytest.raises(sk.SynthkitError, match="'test' has hold only ambience"):
        sk.Soundscapes(both.with_overrides({"banks.sounds.exclude": "call/1.wav"}), "test")


def generated(folder, **sections):
    sounds = bank(folder / "bank", RATE, {f"call/{at}": noisy(5, (at, at + 0.5), seed=at) for at in (1, 3)})
    scene = {"background": {"noise": "pink"}, "events": {"duration": 3, "stretch": 1.1}}
    sk.generate(recipe(sounds, scene, duration=4, clips=4, **sections), folder / "out", jobs=1)
    return folder / "out"


@pytest.mark.parametrize("sections", [{"output": {"stems": True}}, {"augment": {"steps": ["gain"]}}])
def test_the_audit_finds_labels_on_ambience(tmp_path, monkeypatch, sections):
    assert audit(generated(tmp_path / "right", **sections), jobs=1).passed
    with monkeypatch.context() as patch:
        patch.setattr("synthkit.scenes.classes.Ambiences.left_out", lambda *_: False)
        wrong = generated(tmp_path / "wrong", **sections)
    breaches = audit(wrong, jobs=1).breaches
    assert {(each.check, "only its ambience" in each.cause) for each in breaches} == {("labels", True)}
    assert len(breaches) == 4


def test_a_stored_plan_is_mixed_with_its_stored_partner(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("synthkit.scenes.classes.Ambiences.left_out", lambda *_: False)
        old = generated(tmp_path, augment={"steps": ["block_mix"], "copies": 1})
    replay(old / "annotations/train", tmp_path / "again", jobs=1)
    for path in sorted((old / "audio/train").iterdir()):
        assert path.read_bytes() == (tmp_path / "again" / path.name).read_bytes()
