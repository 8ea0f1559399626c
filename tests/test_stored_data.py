"""What earlier versions wrote must keep opening. scripts/make_stored_fixtures.py made each folder, once."""

import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.banks.manifest import load_manifest
from synthkit.datasets.replay import replay
from synthkit.errors import SynthkitError


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").glob("[0-9]*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize(
    "name",
    [
        "augment.timeline.rearranged",
        "clip.Event",
        "datasets.audit.audit",
        "datasets.augment_files.augment_files",
        "datasets.check.check",
        "datasets.init.init",
        "datasets.leaks.check_splits",
        "datasets.recordings.load_recordings",
        "datasets.replay.replay",
        "datasets.targets.frame_targets",
        "datasets.windows.RecordingWindows",
        "experiments.benchmark.benchmark",
        "formats.labels.label_lines",
        "learn.batch_augment.NATURAL_LOG_POWER",
        "learn.recipe_datasets",
        "report.charts.LineChart",
        "report.preview.preview",
    ],
)
def test_an_inner_name_that_a_released_manual_shows_keeps_its_place(name):
    assert pkgutil.resolve_name(f"synthkit.{name}")


def load_model(folder):
    from synthkit.models.store import load_model

    return load_model(folder)


@pytest.mark.parametrize("kind", ["dataset", "tars"])
def test_a_dataset_opens(stored, kind):
    dataset = sk.Dataset(stored / kind)
    (clip,) = dataset.split("validate")
    np.testing.assert_array_equal(
        clip.audio[0], soundfile.read(stored / "dataset/audio/validate/validate_000000.wav")[0]
    )
    rows = [
        line.split("\t") for line in (stored / kind / "metadata/validate.tsv").read_text().splitlines()[1:]
    ]
    assert {event.label for event in clip.events} == {row[3] for row in rows}
    assert clip.events[0].onset == pytest.approx(float(rows[0][1]), abs=1e-3)
    assert [step.name for step in dataset.split("train").plan(0).steps] == ["time_stretch"]
    assert sk.load_recipe(dataset.recipe_path).splits == dataset.splits


def test_plans_render_again(stored, tmp_path):
    replay(stored / "dataset/annotations/train", tmp_path / "out", jobs=1)
    now, then = (
        soundfile.read(folder / "train_000000.wav")[0]
        for folder in (tmp_path / "out", stored / "dataset/audio/train")
    )
    assert np.corrcoef(now, then)[0, 1] > 0.999


def test_a_manifest_opens(stored):
    written = json.loads((stored / "manifest.json").read_text())["files"]
    files = load_manifest(str(stored / "manifest.json")).files
    assert written
    assert [(file.path, file.checksum) for file in files] == [
        (file["path"], file["checksum"]) for file in written
    ]


def test_a_model_gives_the_scores_that_it_gave(stored):
    from synthkit.models.inference import detect

    found = detect(load_model(stored / "model"), stored / "dataset/audio/validate/validate_000000.wav")
    np.testing.assert_allclose(
        found.scores.values, json.loads((stored / "scores.json").read_text()), atol=2e-3
    )


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("dataset/dataset.json", lambda path: sk.Dataset(path.parent)),
        (
            "dataset/dataset.json",
            lambda path: sk.generate(
                sk.load_recipe(path.parent / "recipe.yaml"), path.parent, overwrite=True
            ),
        ),
        ("dataset/metadata/train_plans.jsonl", lambda path: sk.Dataset(path.parents[1]).split("train")[0]),
        ("dataset/annotations/train/train_000000.jams", lambda path: replay(path, path.parents[3] / "out")),
        ("manifest.json", lambda path: load_manifest(str(path))),
        ("model/model.json", load_model),
    ],
    ids=["dataset", "overwriting", "plans", "jams", "manifest", "model"],
)
def test_a_newer_format_is_refused(stored, name, read):
    data = json.loads((stored / name).read_text())
    versioned = data["sandbox"]["synthkit"] if name.endswith(".jams") else data
    versioned["format" if "format" in versioned else "format_version"] = 999
    (stored / name).write_text(json.dumps(data) + "\n")
    with pytest.raises(SynthkitError, match=rf"{Path(name).name}.* 999.*upgrade"):
        read(stored / name)
