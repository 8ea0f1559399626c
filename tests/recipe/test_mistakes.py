import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import synthkit as sk

POOL = "scenes.park.events.0"
SNR = "snr: {uniform: [6, 30]}"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "1: sead: unknown key 'sead'; did you mean 'seed'?"),
        ("seed: 1", "extend: demo", "1: extend: unknown key 'extend'; did you mean 'extends'?"),
        ("- bank", "- bnak", f"9: {POOL}.bnak: unknown key 'bnak'; did you mean 'bank'?"),
        ("bank: sounds", "bank: sonds", f"9: {POOL}.bank: unknown bank 'sonds'; did you mean 'sounds'?"),
        ("brown", "brwn", "7: scenes.park.background.noise: unknown value 'brwn'; did you mean 'brown'?"),
        (
            "uniform",
            "unifrom",
            f"11: {POOL}.snr.unifrom: unknown distribution 'unifrom'; did you mean 'uniform'?",
        ),
        ("[6, 30]", "[30, 6]", f"11: {POOL}.snr.uniform: the range [30.0, 6.0] must go from low to high"),
        ("[6, 30]", "[6]", f"11: {POOL}.snr.uniform: the list [6] is too short"),
        ("[6, 30]", "[6,5, 30]", f"11: {POOL}.snr.uniform: takes 2 values, not 3"),
        ("[6, 30]", "[6, .inf]", f"11: {POOL}.snr.uniform.1: must be a finite number, not inf"),
        (SNR, "snr: .nan", f"11: {POOL}.snr: must be a finite number, not nan"),
        (SNR, "snr: [6, 30]", f"11: {POOL}.snr: a list is ambiguous; write {{uniform: [6, 30]}}"),
        (
            SNR,
            "snr: {normal: {mean: 1, sd: 2}}",
            f"11: {POOL}.snr.normal.sd: unknown key 'sd'; did you mean 'std'?",
        ),
        (
            SNR,
            "snr: {normal: {mean: 1, std: 2, min: 3, max: 0}}",
            f"11: {POOL}.snr.normal: the range from min 3",
        ),
        (
            SNR,
            "snr: {mixture: [3, {beta: [1, 0]}]}",
            f"11: {POOL}.snr.mixture.1.beta.1: must be greater than 0",
        ),
        (SNR, "duration: -1", f"11: {POOL}.duration: must be from 0.001 to 14400, not -1"),
        (SNR, "fade: true", f"11: {POOL}.fade: must be a number, not true"),
        (SNR, "min_gap: 1e308", f"11: {POOL}.min_gap: must be at most"),
        (SNR, "labels: [true]", f"11: {POOL}.labels: put quotes around"),
        (SNR, "whole: {a: 1}", f"11: {POOL}.whole: must be true, false or a list of labels"),
        (SNR, "snr_by: rms\n        loudness: -20", f"11: {POOL}.snr_by: has no meaning with `loudness`"),
        ("seed: 1", "audio: {channels: 9}\noutput: {format: flac}", "2: output.format: FLAC holds at most 8"),
        (SNR, "count: 2", "11: duplicate key 'count'; it is also at recipe.yaml:10"),
        ("{integers: [1, 3]}", "{uniform: [1, 3]}", f"10: {POOL}.count: must be a whole number"),
        ("{integers: [1, 3]}", "1000000", f"10: {POOL}.count: must be from 0 to 100000"),
        ("seed: 1", "seed:\xa01", "2: this line or the one before has a no-break space"),
        ("  park:", "\tpark:", "6: YAML does not allow tabs"),
        (
            "path: sounds",
            "path: sounds, split: tiem",
            "4: banks.sounds.split: unknown way to split 'tiem'; did you",
        ),
        (
            "path: sounds",
            "path: sounds, exclude: *.mp3",
            "4: not valid YAML: found undefined alias '.mp3'; put quotes",
        ),
        ("test: 2", "../x: 2", "2: splits.../x: names folders"),
        ("seed: 1", "audio: {duration: 1e9}", "1: audio.duration: must be from 0.01 to 14400"),
        (
            "seed: 1",
            "audio: {duration: 9000, sample_rate: 384000}",
            "1: audio.duration: a clip of up to 9000 s",
        ),
        ("seed: 1", "labels: {clean_up: {merge_gaps: 1}}", "1: labels.clean_up.merge_gaps: unknown key"),
        ("park", "pa\x07rk", "6: not valid YAML"),
        ("park", '"\\UFFFFFFFF"', "6: not valid YAML"),
        ("brown", '"\\ud800"', "7: contains an invalid escape"),
    ],
)
def test_a_mistake_is_one_line_with_its_place_and_cause(recipes, old, new, message):
    (line,) = recipes.mistakes(recipes.base.replace(old, new)).splitlines()
    assert line.startswith(f"recipe.yaml:{message}")


def test_mistakes_are_reported_together(recipes):
    text = recipes.base.replace("seed", "sead").replace("count", "cuont").replace("[6, 30]", "[30, 6]")
    lines = recipes.mistakes(text + "        ptich: 1\n", "splits.test=-1").splitlines()
    places = ["--set splits.test", "recipe.yaml:1", "recipe.yaml:10", "recipe.yaml:11", "recipe.yaml:12"]
    assert sorted(line.split(": ")[0] for line in lines) == places


def test_a_mistake_is_blamed_on_the_file_that_made_it(recipes):
    recipes.write(recipes.base.replace("count", "cuont"), "base/first.yaml")
    lines = recipes.mistakes("extends: base/first.yaml\nscenes:\n  park:\n    wieght: 2\n").splitlines()
    assert sorted(line.split(": ")[0] for line in lines) == ["base/first.yaml:10", "recipe.yaml:4"]
    assert "did you mean 'first.yaml'" in recipes.mistakes("extends: base/frist.yaml")
    assert recipes.mistakes("\nextends: dmeo").startswith("recipe.yaml:2: extends: no file")


def test_merge_keys_and_aliases_point_to_where_the_value_was_written(recipes):
    text = recipes.base.replace("- bank", "- &pool\n        bank").replace("[6, 30]", "[30, 6]")
    text += (
        "  yard:\n    events: [*pool]\n  barn:\n    events:\n      <<: *pool\n      snr: 3\n      pich: 1\n"
    )
    assert [line.split(": ")[:2] for line in recipes.mistakes(text).splitlines()] == [
        ["recipe.yaml:12", f"{POOL}.snr.uniform"],
        ["recipe.yaml:12", "scenes.yard.events.0.snr.uniform"],
        ["recipe.yaml:19", "scenes.barn.events.pich"],
    ]


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("splts.train=3", "did you mean 'splits'?"),
        (f"{POOL}.cuont=3", "did you mean 'count'?"),
        (f"{POOL}.cuont=null", "did you mean 'count'?"),
        ("splits.tets=null", "no such entry to remove"),
        ("banks.sonds.path=x", "did you mean 'sounds'?"),
        ("scenes.park.events.count=3", "events is a list of 1"),
        ("scenes.park.events.5.count=3", "events is a list of 1"),
        ("seed=[1", "not valid YAML"),
        ("seed", "write KEY=VALUE"),
        ("audio..duration=1", "names joined by dots"),
    ],
)
def test_a_mistake_in_an_override_names_it(recipes, assignment, cause):
    message = recipes.mistakes(recipes.base, assignment)
    assert message.startswith(f"--set {assignment.split('=')[0]}: ")
    assert cause in message


def test_lines_stay_right_when_a_list_item_is_removed(recipes):
    text = recipes.base + "      - {count: 1}\n"
    assert recipes.mistakes(text, f"{POOL}=null").startswith(f"recipe.yaml:12: {POOL}.bank: is required")


def test_loading_runs_no_code(recipes):
    marker = recipes.folder / "ran"
    assert "takes no tag" in recipes.mistakes(f"seed: !!python/object/apply:os.mkdir ['{marker}']")
    assert not marker.exists()


def test_limits(recipes):
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
    assert "over 100,000 values" in recipes.mistakes(laughs)
    assert "alias contain itself" in recipes.mistakes("a: &a [*a]")
    assert "nested over 40 deep" in recipes.mistakes("a: " + "[" * 5000)
    assert "at most 200,000 bytes" in recipes.mistakes("#" * 200_001)
    assert "in a circle" in recipes.mistakes("extends: recipe.yaml")
    for number in range(12):
        recipes.write(f"extends: {number + 1}.yaml", f"{number}.yaml")
    assert "more than 10 recipes" in recipes.mistakes("extends: 0.yaml")
    assert len(recipes.mistakes("".join(f"key{n}: 1\n" for n in range(100))).splitlines()) == 21


def test_mistakes_in_desed_json_name_that_file(recipes):
    row = {"proba": -1, "co-occurences": {"max_events": 2, "classes": ["a"], "probas": [1]}}
    text = recipes.base + "        cooccurrence: leads.json\n"
    recipes.write(json.dumps({"dog": row}), "leads.json")
    assert f"recipe.yaml:12: {POOL}.cooccurrence: leads.json: class 'dog': proba: must" in recipes.mistakes(
        text
    )
    recipes.write('{"dog":\n{,}}', "leads.json")
    assert "leads.json:2: not valid JSON" in recipes.mistakes(text)


PIECES = st.sampled_from(
    [
        *"{}[]:,-#&*!|>'\"%@?~\n\t\\\0",
        *(
            "<<: ",
            "&a ",
            "*a",
            "!!int ",
            "!!float ",
            "!!bool ",
            "!!map ",
            "null",
            "true",
            "-_",
            "0x",
            "1e999",
            "9" * 5000,
        ),
        *("---\n", "%YAML 1.3\n---\n", "extends: ", "~x/", "\n  ", ": ", "犬"),
    ]
)
SHARED_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)


@SHARED_FOLDER
@given(edits=st.lists(st.tuples(st.integers(0, 210), st.integers(0, 6), PIECES), min_size=1, max_size=3))
def test_any_text_gives_a_recipe_or_our_error(recipes, edits):
    text = recipes.base
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    with contextlib.suppress(sk.SynthkitError):
        assert isinstance(recipes.load(text), sk.Recipe)


def keys_of(data, prefix=""):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield f"{prefix}{key}"
        if isinstance(value, dict | list):
            yield from keys_of(value, f"{prefix}{key}.")


ODD = [None, True, -1, 0, 1e300, 10**400, "", "\0", "x" * 300, [], [None], [[1]], {}, {"a": None}, {1: 2}]


@pytest.mark.parametrize("value", ODD, ids=lambda value: repr(value)[:10])
def test_any_value_at_any_key_gives_a_recipe_that_loads_back_or_our_error(recipes, value):
    recipe = recipes.load(recipes.base, "scenes.park.room.rt60=0.3")
    unset = [f"{POOL}.{key}" for key in ("labels", "cooccurrence", "bout", "onset", "snr_band")]
    unset += [
        f"banks.sounds.{key}" for key in ("table", "manifest", "group.pattern", "split.fractions.train")
    ]
    for key in [*keys_of(recipe.to_data()), *unset]:
        try:
            changed = recipe.with_overrides({key: value})
        except sk.SynthkitError:
            continue
        assert sk.Recipe.from_document(changed.to_data(), "copy") == changed, key


@pytest.mark.parametrize("step", ["band_pass", {"band_pass": None}, {"band_pass": {}}])
def test_a_step_with_no_settings_is_told_which_it_needs(step):
    with pytest.raises(sk.SynthkitError, match=r"(?s)\.low: is required.*\.high: is required"):
        sk.load_recipe("demo", {"augment.steps": [step]})
