"""Scenes from Python calls, and recipes that name a file and a time in it, checked on the waveform."""

import pickle
import shutil
import warnings
from pathlib import Path

import jams
import numpy as np
import pyloudnorm
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import synthkit as sk
from testkit.workshop import bank, hiss, rendered, tone

RATE = 16000
DOG, PARK = hiss(4, RATE, 1), hiss(12, RATE, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builder")
    sounds = {"dog/a[1]": DOG, "dog/short": hiss(1, RATE, 3), "siren/b": tone(700, 2, RATE)}
    bank(folder / "sounds", RATE, sounds)
    bank(folder / "places", RATE, {"park": PARK})
    return folder


def is_cut_from(stem, source, start, fade=0.01):
    audio, skip = stem.audio[0], round(fade * RATE)
    own = source[round(start * RATE) :][: len(audio)]
    return np.corrcoef(audio[skip:-skip], own[skip:-skip])[0, 1] > 0.9999


def test_an_event_is_this_file_from_this_time_at_this_onset_and_level(folder):
    scene = sk.SceneBuilder(duration=10, sample_rate=RATE)
    scene.add_background(folder / "places/park/0.wav", loudness=-40, source_time=1.25)
    scene.add_event(
        folder / "sounds/dog/a[1].wav", label="bark", source_time=1.5, duration=2, onset=3, snr=(6, 20)
    )
    clip, meter = scene.render(seed=0, stems=True), pyloudnorm.Meter(RATE)
    park, dog = clip.stems
    assert clip.events == [sk.Event("bark", 3, 5)] and (dog.start, dog.end) == (3 * RATE, 5 * RATE)
    assert is_cut_from(dog, DOG, 1.5) and is_cut_from(park, PARK, 1.25)
    assert meter.integrated_loudness(park.audio[0]) == pytest.approx(-40, abs=0.1)
    assert meter.integrated_loudness(dog.audio[0]) == pytest.approx(clip.plan.events[0].level - 40, abs=0.1)
    assert len({scene.render(seed).plan.events[0].level for seed in (0, 1, 2**70, None, None)}) == 5
    assert np.array_equal(pickle.loads(pickle.dumps(scene)).render(0).audio, clip.audio)


@pytest.mark.parametrize(
    "sound",
    [DOG, torch.from_numpy(DOG).requires_grad_(), np.stack([DOG, DOG]), sk.Clip(DOG, RATE)],
    ids=range(4),
)
def test_an_array_sounds_as_its_file_does(folder, sound):
    def clip(sound):
        scene = sk.SceneBuilder(3, 8000).add_background(noise="pink")
        rate = {} if isinstance(sound, Path | sk.Clip) else {"sample_rate": RATE}
        return scene.add_event(sound, "dog", duration=(0.5, 1), pitch=(-2, 2), **rate).render(5)

    ours, expected = clip(sound), clip(folder / "sounds/dog/a[1].wav")
    assert ours.events == expected.events
    np.testing.assert_allclose(ours.audio, expected.audio, atol=1e-6)


@pytest.mark.parametrize("when", ["before it is opened", "once it is open", "and another scene writes it"])
def test_a_scene_keeps_its_array_if_the_cache_is_emptied(tmp_path, monkeypatch, when):
    def scene():
        return sk.SceneBuilder(3, RATE).add_event(DOG, "dog", duration=1, onset=1)

    monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path / "roomy"))
    expected = scene().render(0)
    monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path / "emptied"))
    ours = scene()
    if when != "before it is opened":
        ours._open(False)
    shutil.rmtree(Path(sk.cache().folder, "audio"))
    if when == "and another scene writes it":
        scene()
    np.testing.assert_array_equal(ours.render(0).audio, expected.audio)


def test_new_arrays_may_fill_the_cache_many_times(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path))
    monkeypatch.setenv("SYNTHKIT_CACHE_GB", "0.002")
    scene = sk.SceneBuilder(2, RATE).add_background(PARK[: 3 * RATE])
    for seed in range(50):
        scene.clear_events().add_event(hiss(1, RATE, seed), "dog", onset=0.5, snr=20)
        assert [event.label for event in scene.render(seed).events] == ["dog"]
    assert len(scene._arrays) == 2


def test_a_label_chooses_in_a_folder_or_names_a_single_kind(folder):
    def drawn(path, label=None):
        clip = sk.SceneBuilder(5, RATE).add_event(folder / path, label, count=30).render(0)
        return {(event.label, Path(event.source.file).stem) for event in clip.plan.events}

    assert (
        drawn("sounds")
        == {("dog", "a[1]"), ("dog", "short"), ("siren", "b")}
        == drawn("sounds", ["dog", "siren"])
    )
    assert drawn("sounds", "siren") == {("siren", "b")} == drawn("sounds/siren/b.wav")
    assert drawn("sounds/dog", "bark") == {("bark", "a[1]"), ("bark", "short")}


def test_a_new_scene_shares_an_open_folder_until_a_file_in_it_changes(tmp_path):
    def drawn(path, label=None):
        scene = sk.SceneBuilder(5, RATE).add_event(path, label, count=20)
        events = scene.render(0).plan.events
        return scene._open(False).catalog, {(event.label, event.duration) for event in events}

    bank(tmp_path / "sounds", RATE, {"dog": DOG[:RATE]})
    (link := tmp_path / "link").symlink_to(tmp_path / "sounds")
    (first, before), (second, _) = drawn(link), drawn(link)
    assert first is second and before == {("dog", 1)} and drawn(link, "bark")[1] == {("bark", 1)}
    soundfile.write(link / "dog/0.wav", DOG[: 2 * RATE], RATE)
    assert drawn(link)[1] == {("dog", 2)}
    bank(tmp_path / "sounds", RATE, {"cat": PARK[:RATE]})
    assert drawn(link)[1] == {("dog", 2), ("cat", 1)}
    scene = sk.SceneBuilder(5, RATE)
    for seconds in 1, 3:
        soundfile.write(tmp_path / "one.wav", DOG[: seconds * RATE], RATE)
        assert (
            scene.clear_events().add_event(tmp_path / "one.wav", onset=0).render().events[0].offset == seconds
        )


def test_scapers_tuples_are_distributions(folder):
    def plans(**values):
        scene = sk.SceneBuilder(10, RATE).add_background(noise="pink").add_event(folder / "sounds", **values)
        return [scene.render(seed).plan for seed in range(3)]

    theirs = {"onset": ("uniform", 0, 9), "duration": ("truncnorm", 3, 1, 0.5, 5), "snr": ("normal", 10, 3)}
    ours = {"duration": {"normal": {"mean": 3, "std": 1, "min": 0.5, "max": 5}}, "onset": (0, 9)}
    ours |= {"snr": {"normal": {"mean": 10, "std": 3}}, "source_time": 0, "pitch": {"choice": [1, 2]}}
    assert plans(**theirs, source_time=("const", 0), pitch=("choose", [1, 2]), stretch=None) == plans(**ours)


def test_its_files_are_those_of_its_recipe_and_replay(folder, tmp_path):
    scene = sk.SceneBuilder(3, RATE, room=DOG[:800] * np.geomspace(1, 1e-3, 800)).add_background(PARK)
    scene.add_event(folder / "sounds", count=2).clear_events().add_event(folder / "sounds", "dog", duration=1)
    clip = scene.generate(tmp_path / "new/one.wav", seed=2)
    sk.generate(scene.recipe(3), tmp_path / "data", jobs=1)
    for ours, theirs in ("one.wav", "audio"), ("one.txt", "annotations"), ("one.jams", "annotations"):
        stored = tmp_path / "data" / theirs / f"train/train_000002{Path(ours).suffix}"
        assert (tmp_path / "new" / ours).read_bytes() == stored.read_bytes()
    assert len(jams.load(str(tmp_path / "new/one.jams")).annotations[1].data) == len(clip.events) == 1
    scene.generate(tmp_path / "new/far.wav", seed=123456)
    sk.replay([tmp_path / "new/far.jams"], tmp_path / "again", recipe=tmp_path / "data/recipe.yaml", jobs=1)
    assert (tmp_path / "again/far.wav").read_bytes() == (tmp_path / "new/far.wav").read_bytes()
    with pytest.raises(sk.SynthkitError, match="already exists"):
        scene.generate(tmp_path / "new/one.flac")
    with pytest.raises(sk.SynthkitError, match="is an input"):
        scene.generate(folder / "sounds/dog/short.wav", overwrite=True)


def test_written_stems_sum_to_the_file_and_replace_earlier_ones(folder, tmp_path):
    scene = sk.SceneBuilder(3, RATE, room={"rt60": 0.2}).add_background(noise="pink")
    scene.add_event(folder / "sounds", count=3).generate(tmp_path / "a.wav", stems=True)
    scene.clear_events().add_event(DOG, "dog").generate(tmp_path / "a.wav", stems=True, overwrite=True)
    stems = {path.name: soundfile.read(path)[0] for path in (tmp_path / "a_events").iterdir()}
    assert set(stems) == {"background0_pink_noise.wav", "foreground0_dog.wav"}
    np.testing.assert_allclose(sum(stems.values()), soundfile.read(tmp_path / "a.wav")[0], atol=2**-15)


def test_an_event_that_is_left_out_is_never_lost_in_silence(tmp_path):
    soundfile.write(tmp_path / "late.wav", np.r_[np.zeros(2 * RATE), DOG[:RATE]], RATE)
    scene = sk.SceneBuilder(3, RATE).add_event(tmp_path / "late.wav", "dog", source_time=0, duration=1)
    with pytest.warns(UserWarning, match="1 event.* no sound"):
        assert scene.render(0).events == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda scene, dog: scene.add_event("nowhere.wav"), "nowhere.wav does not exist"),
        (lambda scene, dog: scene.add_event(dog, event_time=1), "add_event.*event_time"),
        (lambda scene, dog: scene.add_event(dog, snr=[6, 20]), "snr: a list is ambiguous"),
        (lambda scene, dog: scene.add_event(dog, snr=("normal", 1)), "snr: .*'normal' takes"),
        (lambda scene, dog: scene.add_event(dog.parent.parent, "dgo"), "did you mean 'dog'"),
        (lambda scene, dog: scene.add_event(dog, sample_rate=8000), "its own sample rate"),
        (lambda scene, dog: scene.add_event(DOG), "needs a `label`"),
        (lambda scene, dog: scene.add_event(None, "dog"), "floating point"),
        (lambda scene, dog: scene.add_event(np.ones((900, 2)), "dog"), "shaped"),
        (lambda scene, dog: scene.add_event(DOG * np.nan, "dog"), "NaN"),
        (lambda scene, dog: scene.add_event(DOG * 0, "dog").render(), "silen"),
        (
            lambda scene, dog: scene.add_event(dog, source_time=5).render(),
            r"source_time.*a\[1\].wav.* to 4 s",
        ),
        (lambda scene, dog: scene.add_event(dog, onset=4, duration=2).render(), "does not fit"),
        (lambda scene, dog: scene.add_event(dog, snr=3).render(), "needs a background"),
        (lambda scene, dog: scene.add_event(dog).render(-1), "seed"),
        (lambda scene, dog: scene.render(), "needs a `background`, `events` or both"),
        (lambda scene, dog: sk.SceneBuilder(duration=-1), "duration"),
        (lambda scene, dog: sk.SceneBuilder(reverb=0.1), "reverb"),
    ],
)
def test_a_mistake_is_named(folder, call, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        call(sk.SceneBuilder(5, RATE), folder / "sounds/dog/a[1].wav")


@settings(max_examples=25)
@given(st.floats(0, 3.9), st.floats(0, 2), st.none() | st.floats(0.1, 3), st.floats(1, 5))
def test_a_recipes_excerpt_starts_at_its_source_time(folder, earliest, spread, duration, length):
    pool = {"files": "dog/a*", "source_time": {"uniform": [earliest, earliest + spread + 1e-3]}}
    pool |= {"duration": min(duration, length)} if duration else {}
    sounds = {"path": str(folder / "sounds"), "split": "shared"}
    with warnings.catch_warnings(action="error"):
        clip = rendered(sounds, {"events": pool}, duration=length)[3]
    (event,) = clip.plan.events
    assert (
        event.source.file == "dog/a[1].wav"
        and earliest - 1e-4 <= event.source_time <= earliest + spread + 2e-3
    )
    assert event.duration == pytest.approx(min(duration or 4, length, 4 - event.source_time), abs=2e-4)
    assert event.duration < 0.05 or is_cut_from(clip.stems[0], DOG, event.source_time)


def test_sources_that_end_before_the_source_time_are_not_drawn_and_a_background_loops_from_it(folder):
    sounds = {"path": str(folder / "sounds"), "split": "shared"}
    pool, layer = {"labels": ["dog"], "source_time": 2, "count": 9}, {"bank": "sounds", "labels": ["dog"]}
    clip = rendered(sounds, {"events": pool, "background": layer | {"source_time": 1.5}})[0]
    assert {(e.source.file, e.source_time, e.duration) for e in clip.plan.events} == {("dog/a[1].wav", 2, 2)}
    assert (
        np.corrcoef(clip.stems[0].audio[0, RATE : 2 * RATE], DOG[round(2.5 * RATE) :][:RATE])[0, 1] > 0.9999
    )
    with pytest.raises(sk.SynthkitError, match=r"files.*did you mean 'dog/short.wav'"):
        rendered(sounds, {"events": {"files": "dog/shrt.wav"}})
