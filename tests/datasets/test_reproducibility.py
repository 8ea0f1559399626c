"""The same recipe, banks and version give the same data, and splits share no recording."""

import os
import pickle
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import synthkit as sk
from testkit.data import benchmark_recipe
from testkit.files import differing_files, digests, leaks, stems_against_mix
from testkit.workshop import WARPED, bank, hiss, recipe, tone

RATE = 8000
SCENE = {"background": {"noise": "pink"}, "events": WARPED | {"count": 3}, "max_polyphony": 2}
STEPS = [{"pitch_shift": {"semitones": {"uniform": [-6, 6]}}}, {"time_stretch": {"factor": 0.9, "p": 0.5}}]


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    return bank(tmp_path_factory.mktemp("bank"), RATE, {"hiss": hiss(1, RATE), "beep": tone(3000, 0.7, RATE)})


def made(sounds, scene=SCENE, stems=None, **sections):
    return sk.Soundscapes(
        recipe(sounds, scene, rate=RATE, duration=3, clips=10, **sections), "train", stems=stems
    )


@pytest.mark.parametrize("rate", [44100, 16000])
def test_workers_and_order_do_not_change_a_byte(tmp_path, rate):
    changes = {"audio.sample_rate": rate, "audio.duration": 4, "splits": {"train": 210}, "output.stems": True}
    changes["scenes.street.events.0.count"] = {"integers": [1, 2]}
    found = differing_files(benchmark_recipe("esc10-sed", changes), tmp_path)
    assert found["files_of_clip"] >= 5
    assert (found["by_workers"], found["alone"]) == (0, 0)
    assert stems_against_mix(tmp_path / "one") <= 1
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("augment", [{}, {"steps": STEPS}], ids=["plain", "augmented"])
def test_keeping_stems_changes_neither_mix_nor_labels(sounds, augment):
    scene = SCENE | {"room": {"rt60": 0.2}}
    for bare, kept in zip(
        *(made(sounds, scene, stems, augment=augment) for stems in (False, True)), strict=True
    ):
        assert bare.audio.tobytes() == kept.audio.tobytes()
        assert (bare.events, list(bare.stems)) == (kept.events, [])
        np.testing.assert_allclose(
            sum(stem.padded(kept.samples) for stem in kept.stems), kept.audio, atol=1e-5
        )


def test_a_moved_bank_and_an_empty_cache_give_the_same_data(sounds, tmp_path, monkeypatch):
    scene = SCENE | {"room": {"shoebox": {"size": [4, 3, 3], "rt60": 0.3, "rooms": 1, "positions": 2}}}
    sk.generate(made(sounds, scene).recipe, tmp_path / "first", jobs=1)
    moved = sounds | {"path": str(shutil.copytree(sounds["path"], tmp_path / "moved"))}
    monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path / "cache"))
    sk.generate(made(moved, scene).recipe, tmp_path / "second", jobs=1)
    assert dict(digests(tmp_path / "first").items() ^ digests(tmp_path / "second").items()).keys() == {
        "recipe.yaml"
    }


def test_code_compiled_for_another_cpu_gives_the_same_plans_and_labels(tmp_path):
    changes = {"audio.sample_rate": 16000, "splits": {"train": 60}}
    sk.generate(benchmark_recipe("esc10-sed", changes), tmp_path / "own", jobs=1)
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path / "code"),
    }
    command = [sys.executable, "-m", "synthkit", "generate", "own/recipe.yaml", "-o", "generic", "-j1"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | generic, check=True, capture_output=True)
    assert list((tmp_path / "code").rglob("*.nbc"))
    assert digests(tmp_path / "generic/metadata") == digests(tmp_path / "own/metadata")


def test_no_global_random_state_is_read_or_changed(sounds):
    scene = SCENE | {"room": {"rt60": {"uniform": [0.2, 0.4]}}}
    results = []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        before = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
        results.append([clip.audio.tobytes() for clip in made(sounds, scene, augment={"steps": STEPS})])
        assert pickle.dumps((random.getstate(), np.random.get_state())) == before  # noqa: NPY002
    assert results[0] == results[1]


def test_a_room_a_background_or_an_augmentation_leaves_the_events_where_they_were(sounds):
    box = {"shoebox": {"size": [4, 3, 3], "rt60": 0.3, "rooms": 1, "positions": 2}}
    plain = made(sounds)
    for other in (
        made(sounds, SCENE | {"room": {"rt60": 0.3}}),
        made(sounds, SCENE | {"room": box}),
        made(sounds, SCENE | {"background": [{"noise": "pink"}, {"noise": "white"}]}),
        made(sounds, augment={"steps": [{"pitch_shift": {"semitones": {"uniform": [-2, -1]}}}]}),
    ):
        for before, after in zip(plain, other, strict=True):
            assert before.audio.tobytes() != after.audio.tobytes()
            assert before.events == after.events
            assert list(before.plan.events) == [replace(event, position=None) for event in after.plan.events]


def test_copies_follow_their_unchanged_original(sounds):
    plain, copied = made(sounds), made(sounds, augment={"copies": 2, "steps": STEPS})
    assert len(copied) == 30
    assert copied[12].audio.tobytes() == plain[4].audio.tobytes()
    assert len({clip.audio.tobytes() for clip in copied[12:15]}) == 3


def test_seeds_and_epochs_give_other_clips_and_a_pickle_the_same(sounds):
    clips = made(sounds, SCENE | {"events": SCENE["events"] | {"coverage": "even"}})
    first = clips[3]
    assert first.events not in (clips.clip(3, epoch=1).events, made(sounds, seed=1)[3].events)
    assert pickle.loads(pickle.dumps(clips))[3].audio.tobytes() == first.audio.tobytes()
    with pytest.raises(IndexError):
        clips[10]


def test_real_scenes_share_no_background_or_recording_between_splits(tmp_path):
    changes = {"splits": {"train": 20, "validate": 20, "test": 20}, "audio.sample_rate": 4000, "augment": {}}
    sk.generate(benchmark_recipe("esc10-scenes", changes), tmp_path, jobs=1)
    found = leaks(tmp_path)
    assert found["recordings"] > 100
    assert found["shared_recordings"] == 0
    assert found["least_gap"] > 0
