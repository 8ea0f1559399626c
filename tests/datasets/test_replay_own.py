import json
import shutil

import numpy as np
import pytest

import synthkit as sk
from synthkit.cli import app
from synthkit.datasets.augment_files import augment_files
from synthkit.datasets.replay import replay
from testkit.workshop import WARPED, bank, hiss, recipe, tone

RATE = 8000
ROOMS = {
    "statistical": {"rt60": {"uniform": [0.1, 0.4]}},
    "measured": {"bank": "rooms"},
    "shoebox": {"shoebox": {"size": [4, 3, 2.5], "rt60": 0.2, "rooms": 1}},
}
STEPS = ["time_stretch", "mixup", {"recorded_noise": {"bank": "places"}}, {"low_pass": {"cutoff": 1000}}]


def generated(folder, room="statistical", **sections):
    sounds = bank(folder / "sounds", RATE, {"low": tone(400, 1, RATE), "high": tone(3800, 1, RATE)})
    banks = {
        "places": bank(folder / "places", RATE, {"street": hiss(1.5, RATE)}),
        "rooms": bank(folder / "rooms", RATE, {"hall": np.r_[1, hiss(0.1, RATE, 1)]}),
    }
    scene = {
        "background": [{"noise": "pink"}, {"bank": "places"}],
        "events": {"count": 3, "steps": ["gain"]} | WARPED,
        "room": ROOMS[room],
    }
    sections |= {"augment": {"copies": 1, "steps": STEPS}, "labels": {"clean_up": "desed"}}
    sk.generate(
        recipe(sounds, scene, rate=RATE, duration=2, clips=4, banks=banks, **sections),
        folder / "data",
        jobs=1,
    )
    return folder / "data"


def assert_same_bytes(data, out):
    files = [*data.glob("audio/train/*"), *data.glob("annotations/train/*.txt")]
    assert len(files) == 16
    for file in files:
        assert (out / file.name).read_bytes() == file.read_bytes(), file.name
    assert (out / "labels.tsv").read_bytes() == (data / "metadata/train.tsv").read_bytes()


@pytest.mark.parametrize(("room", "form"), [("statistical", "flac"), ("measured", "wav"), ("shoebox", "wav")])
def test_the_same_bytes_with_rooms_and_augmentations(tmp_path, room, form):
    data = generated(tmp_path, room, output={"format": form, "bit_depth": 24 if form == "flac" else 16})
    assert replay(data / "annotations/train", tmp_path / "out").changed_banks == []
    assert_same_bytes(data, tmp_path / "out")


def test_moved_banks_on_two_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("synthkit.store.listed_output._LEAST_SAMPLES_PER_BATCH", 1)
    data = generated(tmp_path)
    moved = {
        role: (tmp_path / old).rename(tmp_path / role)
        for role, old in (("foreground", "sounds"), ("background", "places"))
    }
    with pytest.raises(sk.SynthkitError, match=r"banks\.places"):
        replay(data / "annotations/train", tmp_path / "out")
    replay(data / "annotations/train", tmp_path / "out", jobs=2, **moved)
    assert_same_bytes(data, tmp_path / "out")


def test_files_outside_their_dataset_need_its_recipe(tmp_path, capsys):
    data = generated(tmp_path)
    loose = shutil.copytree(data / "annotations/train", tmp_path / "loose")
    with pytest.raises(sk.SynthkitError, match="--recipe"):
        replay(loose, tmp_path / "out")
    options = ["-o", tmp_path / "out", "--recipe", data / "recipe.yaml", "--json"]
    app(["replay", *map(str, (*sorted(loose.glob("*.jams")), *options))], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["clips"] == 8
    assert_same_bytes(data, tmp_path / "out")
    with pytest.raises(sk.SynthkitError, match=r"train_000001\.jams: the step 'time_stretch'"):
        replay(loose, tmp_path / "other", recipe=data / "recipe.yaml", overrides={"augment.steps": ["gain"]})


def test_a_changed_bank_is_named(tmp_path):
    data = generated(tmp_path)
    bank(tmp_path / "sounds", RATE, {"low": tone(450, 1, RATE)})
    assert replay(data / "annotations", tmp_path / "out").changed_banks == ["sounds"]


def test_an_augmented_recording_is_not_taken_for_its_original(tmp_path):
    data = generated(tmp_path)
    steps = sk.Recipe.from_document({"augment": {"steps": ["gain"]}}, "recipe")
    augment_files(steps, data / "audio/train", data / "annotations/train", tmp_path / "more")
    with pytest.raises(sk.SynthkitError, match="synthkit augment"):
        replay(tmp_path / "more/annotations", tmp_path / "out")
