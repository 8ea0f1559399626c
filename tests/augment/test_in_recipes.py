"""The same transforms under a recipe's `augment` and a pool's `steps`."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile

import synthkit as sk
from tests.augment.bursts import OWN, assert_labels_true, assert_well_formed, level, tone

RECIPE = """
audio: {sample_rate: 22050, duration: 4}
splits: {train: 12, test: 6}
banks:
  tones: {path: tones, split: shared}
scenes:
  lab:
    background: {noise: pink, loudness: -65}
    events: {bank: tones, count: 3, duration: 0.6, loudness: -24, same_class_gap: 0.1}
"""
OWN_TRANSFORM = """
from synthkit.augment import Transform, register
from synthkit.distributions import Value


@register
class Invert(Transform):
    linear = True
    amount: Value = 1

    def process(self, audio, sample_rate, drawn):
        return -drawn["amount"] * audio
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    for label, frequency in OWN.items():
        (folder / "tones" / label).mkdir(parents=True)
        soundfile.write(folder / f"tones/{label}/0.wav", tone(frequency).audio[0], 22050)
    (folder / "recipe.yaml").write_text(RECIPE)
    return folder / "recipe.yaml"


def clips(path, steps, split="train", stems=False, **overrides):
    return sk.Soundscapes(sk.load_recipe(path, {"augment.steps": steps} | overrides), split, stems=stems)


@pytest.mark.parametrize("factor", [0.7, 1.4])
def test_a_stretched_clip_keeps_its_duration_and_its_background(path, factor):
    steps = [{"time_stretch": {"factor": factor}}]
    for clip, bare in zip(clips(path, steps, stems=True), clips(path, steps), strict=True):
        assert clip.duration == 4
        assert_well_formed(clip)
        assert_labels_true(clip, OWN)
        assert np.array_equal(clip.audio, bare.audio)
        assert (clip.events, bare.stems) == (bare.events, ())
        background = clip.stems[0].audio
        assert level(background[:, -4000:]) == pytest.approx(level(background), abs=3)


def test_crop_sets_the_duration(path):
    assert clips(path, [{"time_stretch": None}, {"crop": {"duration": 2}}])[0].duration == 2


def test_a_crop_may_follow_one_that_its_start_cut_short(path):
    steps = [{"crop": {"start": 3, "duration": 2}}, {"crop": {"start": 0.5, "duration": 2}}]
    assert clips(path, steps)[0].duration == pytest.approx(0.5, abs=1e-3)


def test_only_train_is_augmented_and_events_stay_where_they_were(path):
    steps = [{"gain": {"db": -6}}]
    assert np.array_equal(clips(path, steps, "test")[0].audio, clips(path, [], "test")[0].audio)
    changed, plain = clips(path, steps)[3], clips(path, [])[3]
    assert changed.plan.events == plain.plan.events
    assert level(changed.audio) == pytest.approx(level(plain.audio) - 6, abs=1e-3)


def test_copies_follow_their_original(path):
    steps = [{"by_copy": [{"gain": {"db": -6}}, {"gain": {"db": -12}}]}]
    copies, plain = clips(path, steps, **{"augment.copies": 2}), clips(path, [])
    assert len(copies) == 36
    assert [round(level(clip.audio) - level(plain[2].audio)) for clip in copies[6:9]] == [0, -6, -12]


def test_partners_are_unaugmented_clips_of_the_same_split(path):
    plain = clips(path, [], "test")
    for index, mixed in enumerate(
        clips(path, [{"mixup": {"weight": 0.6}}], "test", **{"augment.splits": ["test"]})
    ):
        partner = mixed.steps[0].drawn["partner"]
        assert partner != index
        np.testing.assert_allclose(
            mixed.audio, 0.6 * plain[index].audio + 0.4 * plain[partner].audio, atol=1e-6
        )


def test_nothing_clips_and_the_gain_is_recorded(path):
    loud, plain = clips(path, [{"gain": {"db": 40}}])[0], clips(path, [])[0]
    assert np.abs(loud.audio).max() < 1
    np.testing.assert_allclose(loud.audio, plain.audio * 100 * loud.gain, atol=1e-5)


def test_a_filtered_away_event_is_dropped_and_counted_even_under_another(path):
    crowded = {"scenes.lab.events.count": 8, "scenes.lab.events.duration": 0.8}
    for clip in clips(path, [{"low_pass": {"cutoff": 2700, "slope": 96}}], **crowded):
        assert sorted(event.label for event in clip.events) == sorted(
            e.label for e in clip.plan.events if e.label != "c"
        )
        assert clip.erased == sum(event.label == "c" for event in clip.plan.events)


def test_noise_and_rooms_come_from_the_clips_own_split(path, recordings):
    steps = [{"recorded_noise": {"bank": "hum"}}, {"reverb": {"bank": "rooms"}}]
    banks = {"banks.hum.path": str(recordings / "hum"), "banks.rooms.path": str(recordings / "responses")}
    settings = banks | {"augment.splits": ["train", "test"], "splits": {"train": 60, "test": 60}}
    used = {}
    for split in ("train", "test"):
        scenes = clips(path, steps, split, **settings)
        used[split] = {
            (ref.bank, ref.file)
            for at in range(60)
            for ref in scenes.plan(at).sources()
            if ref.bank != "tones"
        }
        assert scenes[0].duration == 4
    assert len(used["train"] | used["test"]) == 12
    assert not used["train"] & used["test"]
    with pytest.raises(sk.SynthkitError, match="unknown bank"):
        clips(path, [{"recorded_noise": {"bank": str(recordings / "hum")}}])


def test_pool_steps_change_each_event_before_its_level_is_set(path):
    import pyloudnorm

    steps = [
        {"time_stretch": {"factor": 1.5}},
        {"gain": {"db": -30}},
        {"silence": {"duration": 0.2, "start": 0.3}},
    ]
    for clip in clips(path, [], stems=True, **{"scenes.lab.events.steps": steps}):
        assert_labels_true(clip, OWN)
        assert len(clip.events) == 6
        for stem in clip.stems[1:]:
            assert stem.audio.shape[1] == pytest.approx(0.9 * 22050, abs=1)
            assert pyloudnorm.Meter(22050).integrated_loudness(stem.audio[0]) == pytest.approx(-24, abs=0.2)
    for clip in clips(path, [], **{"scenes.lab.events.steps": [{"low_pass": {"cutoff": 2700, "slope": 96}}]}):
        assert len(clip.events) + clip.erased == 3
        assert_labels_true(clip, OWN)


def test_a_stored_clip_replays_from_its_plan(path, tmp_path):
    steps = [
        {"mixup": {"weight": {"uniform": [0.3, 0.7]}}},
        {"reverb": {"rt60": 0.2}},
        {"some_of": ["noise", "shift", "equalizer"]},
    ]
    scenes = clips(path, steps)
    sk.generate(scenes.recipe, tmp_path / "out", jobs=1)
    dataset = sk.Dataset(tmp_path / "out")
    again = sk.Soundscapes(sk.load_recipe(dataset.recipe_path), "train")
    for stored in dataset.split("train"):
        replayed = again.render(stored.plan)
        assert np.abs(replayed.audio - stored.audio).max() <= 0.51 / 32768
        assert replayed.events == stored.events


def test_a_users_transform_works_from_the_command_line_on_two_workers(path, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_TRANSFORM)
    command = [sys.executable, "-m", "synthkit", "--import", "mine", "generate", path, "-o", "out", "-j2"]
    subprocess.run([*command, "--set", "augment.steps=[invert: {amount: 0.5}]"], cwd=tmp_path, check=True)
    written = soundfile.read(tmp_path / "out/audio/train/train_000005.wav")[0]
    np.testing.assert_allclose(written, -0.5 * clips(path, [])[5].audio[0], atol=1 / 32768)
