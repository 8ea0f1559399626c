import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from typer.testing import CliRunner

from synthkit import SynthkitError, load_recipe
from synthkit.augment import TRANSFORMS, Transform
from synthkit.cli import app
from synthkit.distributions import DISTRIBUTIONS
from synthkit.recipe import built_in_recipes
from synthkit.recipe.json_schema import schema, schema_file

ROOT = Path(__file__).parents[2]
POOL = "extends: demo\nscenes: {anywhere: {events: [{bank: sounds, %s}]}}"
STEP = "extends: demo\naugment: {steps: [%s]}"


@pytest.fixture(scope="module")
def validator():
    printed = json.loads(CliRunner().invoke(app, "schema").stdout)
    Draft202012Validator.check_schema(printed)
    return Draft202012Validator(printed)


def complaints(validator, text):
    return [error.message for error in validator.iter_errors(YAML(typ="safe").load(text))]


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_validate_as_written_and_as_resolved(validator, name):
    assert not complaints(validator, built_in_recipes()[name].read_text())
    assert not complaints(validator, load_recipe(name).to_yaml())


def test_the_benchmarks_recipes_validate(validator):
    found = [complaints(validator, path.read_text()) for path in (ROOT / "benchmarks").glob("*.yaml")]
    assert found and not any(found)


@pytest.mark.parametrize(
    "text",
    [
        "extends: demo\nname: 2024\nsplits: {test: null}\nscenes: {anywhere: {room: null}}",
        "extends: demo\nbanks: {007: {path: 2024, split: time, group: site, exclude: a.wav, where: {fold: 1}}}",
        "extends: demo\nlabels: {clean_up: desed, classes: [1, 2]}",
        "extends: demo\nscenes: {1: {background: {noise: pink}, events: {bank: sounds, labels: 7}}}",
        POOL
        % "labels: {1: 2, dog: 1}, snr: {mixture: [3, {choice: {6: 1, 9: 2}}, {normal: {mean: 0, std: 1}}]}",
        STEP
        % "pitch_shift, {time_stretch: null}, {one_of: [pitch_shift, {time_stretch: {factor: 2, p: 0.5}}]}",
    ],
)
def test_what_the_loader_takes_validates(validator, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    load_recipe(tmp_path / "r.yaml")
    assert not complaints(validator, text)


@pytest.mark.parametrize(
    "text",
    [
        "extend: demo",
        "audio: {sample_rat: 16000}",
        "audio: {sample_rate: 16}",
        "banks: {a: {path: x, split: tiem}}",
        "labels: {mode: extend}",
        "train: {features: {band: 3}}",
        POOL % "snrr: 3",
        POOL % "snr: 300",
        POOL % "count: 1.5",
        POOL % "snr: [6, 30]",
        POOL % "snr: {unifrom: [6, 30]}",
        POOL % "snr: {uniform: [6]}",
        POOL % "snr: {normal: {mean: 0, sd: 1}}",
        STEP % "pitch_shfit",
        STEP % "{pitch_shift: {semitone: 2}}",
        STEP % "{one_of: [{time_strech: {}}]}",
    ],
)
def test_what_the_loader_refuses_as_a_typo_does_not_validate(validator, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(SynthkitError):
        load_recipe(tmp_path / "r.yaml")
    assert complaints(validator, text)


def test_a_new_transform_needs_no_edit(validator, monkeypatch):
    class Wobble(Transform):
        depth: float

    assert complaints(validator, STEP % "{wobble: {depth: 1}}")
    monkeypatch.setitem(TRANSFORMS, "wobble", Wobble)
    aware = Draft202012Validator(schema())
    assert not complaints(aware, STEP % "{wobble: {depth: 1}}")
    assert complaints(aware, STEP % "wobble") and complaints(aware, STEP % "{wobble: {}}")


def test_the_committed_schema_and_references_are_current(tmp_path):
    # In a process of its own, since other tests register transforms.
    subprocess.run([sys.executable, ROOT / "scripts/update_reference.py", tmp_path], check=True)
    pages = (ROOT / f"docs/{name}.md" for name in ("reference", "commands", "api", "gallery"))
    for path in (schema_file(), *pages):
        current = path.read_bytes() == (tmp_path / path.name).read_bytes()
        assert current, "run: python scripts/update_reference.py"


def test_the_reference_gives_every_key_a_range_a_default_a_meaning_and_any_unit():
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    rows = [line[2:-2].split(" | ") for line in page.splitlines() if line.startswith("| `")]
    keys = [row for row in rows if len(row) == 5]
    assert len(keys) > 200 and len(rows) - len(keys) == len(DISTRIBUTIONS)
    assert [key for key, takes, _, default, meaning in keys if not (takes and default and meaning)] == []
    assert ["`snr`", "value from -100 to 100", "dB", "uniform from 6 to 30"] in [row[:4] for row in keys]
    units = {
        "s": "duration|onset|interval|fade|.*gap|rt60|window|hop|attack|release|start|block|seconds",
        "Hz": "sample_rate|low|high|cutoff|frequency|.*_cut|snr_band|span",
        "dB": "snr|drr|db|threshold|gain|level|ripple",
        "LUFS": "loudness",
        "semitones": "pitch|semitones",
        "m": "size|microphones",
    }
    for unit, names in units.items():
        assert {row[2] for row in keys if re.fullmatch(f"`({names})`", row[0])} == {unit}


def test_every_link_of_the_reference_leads_somewhere():
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    headings = [heading.lower() for heading in re.findall(r"^#+ `?(\w+)", page, re.MULTILINE)]
    assert all(headings.count(link) == 1 for link in re.findall(r"\]\(#(\w+)\)", page))
