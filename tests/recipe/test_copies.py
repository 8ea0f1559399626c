"""A recipe that was changed in Python stays changed, and its numbers stay within what can be stored."""

import numpy as np
import pytest

import synthkit as sk
from synthkit.augment import Wrap
from synthkit.recipe.schema import AudioSettings
from tests.small_runs import tiny_recipe


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    settings = {"splits": {"train": 2}, "augment.steps": ["gain"]}
    (folder / "recipe.yaml").write_text(tiny_recipe(folder / "bank").with_overrides(settings).to_yaml())
    return folder / "recipe.yaml"


UPDATES = {
    "seed": lambda _: 99,
    "splits": lambda _: {"test": 1, "train": 3},
    "audio": lambda recipe: recipe.audio.model_copy(update={"sample_rate": 16000}),
    "augment": lambda recipe: recipe.augment.model_copy(update={"steps": ()}),
    "scenes": lambda recipe: {"other": recipe.scenes["place"].model_copy(update={"empty": 0.5})},
    "train": lambda recipe: recipe.train.model_copy(update={"steps": 7}),
}


@pytest.mark.parametrize("key", UPDATES)
@pytest.mark.parametrize("deep", [False, True])
def test_a_copy_keeps_its_changes(path, tmp_path, key, deep):
    recipe = sk.load_recipe(path)
    sk.Soundscapes(recipe, "train")[0]  # fills the cached properties
    copy = recipe.model_copy(update={key: UPDATES[key](recipe)}, deep=deep)
    assert copy.with_overrides({}) == copy != recipe
    assert getattr(copy.with_overrides({"name": "x"}), key) == UPDATES[key](recipe)
    assert recipe.with_overrides({}) == sk.load_recipe(path)
    sk.generate(copy, tmp_path, jobs=1)
    stored = sk.load_recipe(tmp_path / "recipe.yaml")
    assert stored == copy
    assert sk.Soundscapes(stored, "train").plan(0) == sk.Soundscapes(copy, "train").plan(0)


def test_other_ways_to_change_a_recipe(path):
    recipe = sk.load_recipe(path, {"audio": AudioSettings(sample_rate=16000)})
    recipe.splits["train"] = 5
    changed = recipe.with_overrides({"audio.channels": 2})
    assert (changed.splits, changed.audio.sample_rate, changed.audio.channels) == ({"train": 5}, 16000, 2)
    with pytest.raises(sk.SynthkitError, match="did you mean 'seed'"):
        recipe.model_copy(update={"sead": 1})


def test_a_copy_keeps_a_step_that_only_python_can_hold(path):
    recipe = sk.load_recipe(path)
    for function in (np.multiply, np.divide):
        augment = recipe.augment.model_copy(update={"steps": (Wrap(function),)})
        recipe = recipe.model_copy(update={"augment": augment}).with_overrides({"seed": 4})
        assert recipe.augment.steps[0].function is function


def test_a_copy_still_names_the_lines_of_what_it_did_not_change(path):
    copy = sk.load_recipe(path).model_copy(update={"seed": 1})
    with pytest.raises(sk.SynthkitError, match=r"recipe\.yaml:\d+: scenes\.place\.events\.0\.bank"):
        copy.with_overrides({"banks.sounds": None})


@pytest.mark.parametrize("key", ["seed", "train.seed", "train.patience", "scenes.place.max_polyphony"])
@pytest.mark.parametrize("value", [2**64, str(10**30)])
def test_a_huge_whole_number_is_refused(path, key, value):
    with pytest.raises(sk.SynthkitError, match=f"^--set {key}: must fit in 64 bits"):
        sk.load_recipe(path, {key: value})


@pytest.mark.parametrize("seed", [2**64 - 1, -(2**63)])
def test_any_seed_of_64_bits_works(path, tmp_path, seed):
    assert sk.generate(sk.load_recipe(path, {"seed": seed}), tmp_path, jobs=1).clips == 2


def test_a_seed_that_a_copy_was_given_is_checked_too(path, tmp_path):
    with pytest.raises(sk.SynthkitError, match="seed: must fit in 64 bits"):
        sk.generate(sk.load_recipe(path).model_copy(update={"seed": 2**64}), tmp_path, jobs=1)


def test_numbers_are_among_the_choices(path):
    with pytest.raises(sk.SynthkitError, match=r"choose from 16, 24, float$"):
        sk.load_recipe(path, {"output.bit_depth": 32})


def test_the_torch_dataset_agrees_with_soundscapes(path):
    from synthkit.learn import SoundscapeDataset

    copy = sk.load_recipe(path).model_copy(update={"seed": 99})
    assert np.array_equal(
        SoundscapeDataset(copy, "train")[0]["audio"], sk.Soundscapes(copy, "train")[0].audio
    )
