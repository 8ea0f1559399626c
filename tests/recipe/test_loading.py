import json
import pickle

import pytest

import synthkit as sk
from synthkit.recipe import built_in_recipes

POOL = "scenes.park.events.0"
NAMES = ["no", "007", "1e-3", "1.10", "2024-01-01", "0x1F", "NA", "=", "犬"]


def pool(recipe):
    return recipe.scenes["park"].events[0]


def test_names_stay_as_typed_and_numbers_are_numbers(recipes):
    recipe = recipes.load(recipes.base + f"        labels: [{', '.join(NAMES)}]\n        fade: 1e-3\n")
    assert list(pool(recipe).labels) == NAMES
    assert pool(recipe).fade == 0.001


def test_a_file_saved_on_windows_is_the_same_recipe(recipes):
    clean = recipes.load(recipes.base.replace("path: sounds", "path: a/b"))
    assert (
        recipes.load("\ufeff" + recipes.base.replace("path: sounds", "path: a\\b").replace("\n", "\r\n"))
        == clean
    )


def test_paths_are_relative_to_whatever_names_them(recipes, monkeypatch):
    recipes.write(recipes.base, "base/first.yaml")
    monkeypatch.chdir(recipes.write("", "shell/x").parent)
    recipe = recipes.load("extends: base/first.yaml\nbanks: {mine: {path: 2024}}", "banks.given.path=here")
    assert {
        name: bank.path.relative_to(recipes.folder).as_posix() for name, bank in recipe.banks.items()
    } == {
        "sounds": "base/sounds",
        "mine": "2024",
        "given": "shell/here",
    }


def test_a_linked_table_stays_beside_its_audio(recipes):
    (recipes.folder / "clips.csv").symlink_to(recipes.write("path,label", "store/0a1b"))
    assert recipes.load("banks: {a: {table: clips.csv}}").banks["a"].table == recipes.folder / "clips.csv"


def test_extends_merges_mappings_and_replaces_alternatives(recipes):
    recipes.write(recipes.base.replace("path: sounds", "path: sounds, split: time"), "first.yaml")
    recipe = recipes.load(
        "extends: first.yaml\nseed: null\nsplits: {validate: 1, test: null}\n"
        "banks: {sounds: {split: {fractions: {train: 3, validate: 1}}}}\n"
        "scenes: {park: {background: {bank: sounds}, room: null}}"
    )
    assert (recipe.seed, recipe.splits) == (0, {"train": 4, "validate": 1})
    assert recipe.banks["sounds"].split.by == "time"
    assert recipe.scenes["park"].background[0].noise is None
    assert pool(recipe).count.support == (1, 3)


def test_another_way_to_split_drops_the_old_folds(recipes):
    recipes.write("banks: {a: {path: a, split: {by: fold, train: 1, test: 2}}}", "first.yaml")
    assert not recipes.load("extends: first.yaml\nbanks: {a: {split: {by: time}}}").banks["a"].split.folds


def test_overrides(recipes):
    recipe = recipes.load(
        recipes.base,
        f"{POOL}.count.choice=[2]",
        f"{POOL}.loudness=-20",
        f"{POOL}.whole=007",
        "scenes.park.events.1={bank: sounds}",
        "scenes.park.background.0.loudness=-40",
        "scenes.park.background.1.noise=pink",
    )
    assert (pool(recipe).count.support, pool(recipe).snr, pool(recipe).whole) == ((2, 2), None, ("007",))
    assert len(recipe.scenes["park"].events) == 2
    assert [(layer.noise, layer.loudness.value) for layer in recipe.scenes["park"].background] == [
        ("brown", -40),
        ("pink", -50),
    ]


def test_an_override_keeps_what_a_default_or_a_shorthand_said(recipes):
    assert recipes.load("seed: 1", "splits.train=5").splits == {"train": 5, "validate": 200, "test": 200}
    timed = recipes.load("banks: {a.b: {path: a, split: time}}", "banks.a.b.split.fractions={train: 1}")
    assert timed.banks["a.b"].split.by == "time"
    assert "set the whole value" in recipes.mistakes(
        "labels: {clean_up: desed}", "labels.clean_up.merge_gap=1"
    )


def test_an_override_leaves_aliases_and_the_original_alone(recipes):
    recipe = recipes.load(recipes.base.replace("park:", "park: &park") + "  yard: *park\n")
    changed = recipe.with_overrides({f"{POOL}.count": 7})
    assert pool(changed).count.support == (7, 7)
    assert changed.scenes["yard"] == recipe.scenes["yard"] == recipe.with_overrides({}).scenes["park"]


def test_desed_json_is_read(recipes):
    inner = {"max_events": 4, "mean_events": 2, "classes": ["cat", "007"], "probas": [0.25, 0.75]}
    recipes.write(json.dumps({"dog": {"proba": 0.5, "co-occurences": inner}}), "leads.json")
    lead = pool(recipes.load(recipes.base + "        cooccurrence: leads.json\n")).cooccurrence["dog"]
    assert (lead.weight, lead.others, lead.count.support) == (0.5, {"cat": 0.25, "007": 0.75}, (1, 4))


def test_desed_leads_with_edge_endings_join_their_class(recipes):
    def row(proba, other):
        return {"proba": proba, "co-occurences": {"max_events": 3, "classes": [other], "probas": [1]}}

    recipes.write(
        json.dumps({"Frying": row(0.25, "Cat"), "Frying_nOn_nOff": row(0.75, "Dog_nOff")}), "leads.json"
    )
    leads = pool(recipes.load(recipes.base + "        cooccurrence: leads.json\n")).cooccurrence
    assert {label: (lead.weight, lead.others) for label, lead in leads.items()} == {
        "Frying": (1, {"Cat": 0.25, "Dog": 0.75})
    }


def test_yaml_and_pickles_load_back(recipes):
    names = [*NAMES, "null", "true", "a: b", "~", "<<", " padded "]
    recipe = recipes.load(
        recipes.base
        + f"        labels: {json.dumps(names)}\n        pitch: {{choice: {{-1.5: 1, 1e-7: 2}}}}\n",
        "banks.sounds.split={by: fold, validate: [10], train: ['01', 2], test: 3, rotate: 1}",
        f"{POOL}.stretch={{mixture: [1, {{normal: {{mean: 1, std: 0.1}}}}]}}",
        "augment.steps=[{time_stretch: {factor: {uniform: [0.9, 1.1]}, p: 0.5}}]",
        "labels.clean_up=desed",
    )
    for copy in (
        sk.load_recipe(recipes.write(recipe.to_yaml(), "far/away.yaml")),
        pickle.loads(pickle.dumps(recipe)),
    ):
        assert copy == recipe
        assert list(pool(copy).labels) == names
        folds = [("validate", ("10",)), ("train", ("01", "2")), ("test", ("3",))]
        assert list(copy.banks["sounds"].split.folds.items()) == folds


def test_a_pickled_recipe_still_knows_its_lines(recipes):
    with pytest.raises(sk.SynthkitError, match=r"recipe\.yaml:4: banks\.sounds\.path: .* does not exist"):
        sk.Soundscapes(pickle.loads(pickle.dumps(recipes.load())), "train")


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_load_back(recipes, name):
    recipe = sk.load_recipe(name)
    assert recipes.load(recipe.to_yaml()) == recipe


def test_a_mapping_is_a_recipe_and_is_left_as_it_was():
    given = {"extends": "demo", "splits": {"train": 3}}
    recipe = sk.load_recipe(given, {"splits.test": 1})
    assert recipe == sk.load_recipe("demo", {"splits.train": 3, "splits.test": 1})
    assert given == {"extends": "demo", "splits": {"train": 3}}
    assert sk.load_recipe(recipe) is recipe
    assert sk.load_recipe(recipe.to_data(), {"seed": 7}) == sk.load_recipe(recipe, {"seed": 7}) != recipe


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([3], "a recipe is a file"),
        ([{"sede": 1}], "did you mean 'seed'"),
        ([{"extends": "dmeo"}], "recipe: extends: .*did you mean 'demo'"),
        (["demo", ["seed=1"]], "overrides must map"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        sk.load_recipe(*arguments)
