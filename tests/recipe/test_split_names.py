import pytest

import synthkit as sk
from tests.learn.tones import write_recipe, write_recording

FOLDS = {"path": "sounds", "split": {"by": "fold", "train": [1], "validate": [2], "test": [3]}}


@pytest.mark.parametrize(
    "recipe",
    [
        lambda: sk.load_recipe("demo", {"splits.validation": 7}),
        lambda: sk.load_recipe({"extends": "demo", "splits": {"validation": 7}}),
        lambda: sk.load_recipe("demo", {"splits": {"train": 600, "validation": 7, "test": 150}}),
    ],
)
def test_validation_takes_the_place_and_the_recordings_of_validate(recipe):
    def recordings(clips):
        return {file.file for file, unit in clips.catalog.units.items() if unit.split == clips.split}

    recipe = recipe()
    assert list(recipe.splits.items()) == [("train", 600), ("validation", 7), ("test", 150)]
    assert sk.load_recipe(recipe.to_data()) == recipe
    clips = sk.Soundscapes(recipe, "validate")
    assert clips.plan(0).id == "validation_000000"
    assert recordings(clips) == recordings(sk.Soundscapes("demo", "validation")) != set()


def test_every_section_follows_the_spelling_of_splits():
    recipe = sk.load_recipe(
        {
            "splits": {"train": 1, "validation": 1},
            "banks": {
                "a": FOLDS,
                "b": {
                    "path": "b",
                    "split": {"fractions": {"train": 1, "validate": 1}, "pin": {"validate": "x"}},
                },
            },
            "augment": {"splits": ["validate"], "steps": ["gain"]},
            "recordings": {"mine": {"audio": "field", "split": "validate"}},
            "benchmark": {"split": "validate", "factors": {"seed": {"key": "seed", "values": [1]}}},
        }
    )
    assert "validate" not in recipe.to_yaml()
    assert list(recipe.banks["a"].split.folds) == ["train", "validation", "test"]
    assert recipe.augment.covers("validation")


def test_a_recipe_that_has_both_names_has_two_splits():
    both = {"splits": {"validate": 1, "validation": 2}, "banks": {"a": FOLDS}}
    recipe = sk.load_recipe(both, {"splits.validation": 3})
    assert recipe.splits == {"validate": 1, "validation": 3}
    assert "validate" in recipe.banks["a"].split.folds


def test_training_tunes_on_the_validation_split(tmp_path):
    write_recording(tmp_path / "night.wav", 4, [("low", 1, 2)])
    (tmp_path / "night.txt").write_text("1\t2\tlow\n")
    real = {"audio": tmp_path / "night.wav", "labels": tmp_path / "night.txt", "split": "validate"}
    small = {"splits": {"train": 4, "validation": 4}, "train.steps": 1, "recordings.night": real}
    scores = sk.train(sk.load_recipe(write_recipe(tmp_path), small), tmp_path / "model", jobs=1).scores
    tuned = {name: (each["audio"], each["tuned_here"]) for name, each in scores.items()}
    assert tuned == {"validation": ("real", True), "validation_synthetic": ("synthetic", False)}
