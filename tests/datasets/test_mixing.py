"""What a mixed clip is said to rest on, against the labels and the scene that rendering gives it."""

from types import SimpleNamespace

import pytest

import synthkit as sk
from synthkit.clip import table_events
from synthkit.datasets.audit import audit
from synthkit.experiments.benchmark.systems import fill_cell, read_cell
from synthkit.learn.scoring import SyntheticSet
from tests.learn.tones import write_recipe, write_recording

MIXES = {
    "mixup": {"steps": ["mixup"]},
    "block_mix with copies": {"copies": 2, "steps": ["block_mix"]},
    "several": {"copies": 1, "steps": ["mixup", {"block_mix": {"p": 0.5}}, "mixup"]},
}


@pytest.fixture(scope="module", params=MIXES)
def splits(request, tmp_path_factory):
    """Made and stored. Each class has one recording, and so has each scene."""
    folder = tmp_path_factory.mktemp("mixed")
    changes = {"splits": {"train": 16}, "augment": MIXES[request.param]}
    changes["banks.places"] = {"path": str(folder / "places"), "split": "shared"}
    for seed, scene in enumerate(["hiss", "rumble"]):
        write_recording(folder / f"places/{scene}/take.wav", 4, [], seed=seed)
        changes[f"scenes.{scene}.background"] = {"bank": "places", "labels": [scene]}
    recipe = sk.load_recipe(write_recipe(folder), changes)
    sk.generate(recipe, folder / "out", jobs=1)
    return sk.Soundscapes(recipe, "train"), sk.Dataset(folder / "out").split("train")


def test_just_the_classes_that_are_heard_have_recordings(splits, tmp_path):
    made, stored = splits
    fill_cell(tmp_path / "cell", SimpleNamespace(clips=made), lambda _, clips: [([], None) for _ in clips])
    truth, brought = read_cell(tmp_path / "cell").truth, 0
    for index, clip in enumerate(made):
        heard = {event.label for event in table_events(clip.events)}
        assert made.recordings(index) == stored.recordings(index) == truth[index].recordings
        assert {label for label, _ in made.recordings(index)} == heard
        brought += bool(heard - {event.label for event in clip.plan.events})
    assert brought and len({pair for known in truth for pair in known.recordings}) == 2


def test_the_scene_and_its_background_are_the_heavier_clips(splits):
    design, scenes = (
        SimpleNamespace(channels=1, sample_rate=8000, array=None),
        [clip.scene for clip in splits[0]],
    )
    for clips in splits:
        known = [SyntheticSet(clips, 2).example(index, design)[0] for index in range(len(clips))]
        assert [(each.scene, each.recording) for each in known] == [
            (scene, f"places/{scene}/take.wav") for scene in scenes
        ]


def test_the_table_has_that_scene_and_the_audit_holds_it_to_that(splits, tmp_path):
    sk.generate(splits[0].recipe, tmp_path, jobs=1)
    table = tmp_path / "metadata/train_scenes.tsv"
    header, *rows = table.read_text().splitlines()
    assert [row.split("\t")[1] for row in rows] == [clip.scene for clip in splits[0]]
    assert [each for each in audit(tmp_path, sample=0).breaches if table.name in each.cause] == []
    table.write_text("\n".join([header, *(f"{clip.plan.id}.wav\t{clip.plan.scene}" for clip in splits[0])]))
    wrong = {clip.plan.id for clip in splits[0] if clip.scene != clip.plan.scene}
    assert bool(wrong) == any(step.name == "mixup" for step in splits[0].recipe.augment.steps)
    assert {each.clip for each in audit(tmp_path, sample=0).breaches if table.name in each.cause} == wrong


def test_an_index_that_lacks_keys_is_named(tmp_path):
    (tmp_path / "dataset.json").write_text('{"generator": "synthkit", "format_version": 1, "complete": true}')
    with pytest.raises(sk.SynthkitError, match=r"dataset.json: not a whole index: it lacks"):
        sk.Dataset(tmp_path)
