"""Every command that writes a folder takes the same care of it."""

import shutil

import pytest
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.runtime.output import OutputDir
from tests.small_runs import contents, tiny_recipe

MARKERS = {
    "generate": "dataset.json",
    "train": "training.json",
    "augment": "augment.json",
    "replay": "replay.json",
    "benchmark": "benchmark.json",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    settings = {
        "audio.duration": 1,
        "splits": {"train": 4, "validate": 4, "test": 4},
        "augment.steps": [{"gain": {"db": -3}}],
        "train": {"steps": 1, "batch_size": 2, "network": {"blocks": [{"filters": 2}], "units": 2}},
        "benchmark": {"seeds": [0], "factors": {"snr": {"key": "scenes.*.events.*.snr", "values": [10, 0]}}},
    }
    sk.generate(tiny_recipe(folder / "bank").with_overrides(settings), folder / "data", jobs=1)
    return folder / "data"


@pytest.fixture(params=MARKERS)
def command(request):
    return request.param


@pytest.fixture
def run(command, inputs, tmp_path):
    arguments = {
        "augment": [
            inputs / "recipe.yaml",
            "--audio",
            inputs / "audio/test",
            "--labels",
            inputs / "metadata/test.tsv",
        ],
        "replay": [inputs / "annotations/test"],
    }.get(command, [inputs / "recipe.yaml"])

    def mistake(*options):
        words = [command, *arguments, "-o", tmp_path, "-j1", *options]
        try:
            assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0
        except sk.SynthkitError as error:
            return str(error)
        return None

    return mistake


@pytest.mark.parametrize("as_marker", [False, True], ids=["other files", "a file named like ours"])
def test_the_users_files_are_refused(run, command, tmp_path, as_marker):
    for name in ("model.json", MARKERS[command] if as_marker else "notes.txt"):
        (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    assert ("not written by synthkit" if as_marker else "notes.txt") in run("--overwrite")
    assert contents(tmp_path) == before


def test_a_folder_in_use_is_refused(run, tmp_path):
    with OutputDir(tmp_path, "dataset.json").lock():
        assert "another synthkit process is writing" in run()
    assert contents(tmp_path) == {}


def test_overwriting_keeps_what_the_user_added(run, tmp_path):
    assert run() is None
    theirs = [folder / "notes.txt" for folder in tmp_path.glob("**/")]
    for path in theirs:
        path.write_text("mine")
    names = set(contents(tmp_path))
    assert run("--overwrite") is None
    assert set(contents(tmp_path)) == names
    assert {path.read_text() for path in theirs} == {"mine"}


def invoke(*words):
    assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0


def test_export_does_not_replace_its_model(inputs, tmp_path):
    invoke("train", inputs / "recipe.yaml", "-o", tmp_path, "-j1")
    before = contents(tmp_path)
    for name in ("model.safetensors", "model"):  # the second writes model.json beside it
        with pytest.raises(sk.SynthkitError, match="is an input of this command"):
            invoke("export", tmp_path, "-o", tmp_path / name, "--overwrite")
    assert contents(tmp_path) == before


def test_run_does_not_cover_a_report_of_the_users(inputs, tmp_path):
    invoke("generate", inputs / "recipe.yaml", "-o", tmp_path / "data", "-j1")
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(sk.SynthkitError, match=r"did not write.*report\.html"):
        invoke("run", inputs / "recipe.yaml", "-o", tmp_path, "-j1", "--overwrite")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_training_refuses_too_many_clips(inputs, tmp_path):
    with pytest.raises(sk.SynthkitError, match="at most 100,000,000 clips"):
        invoke("train", inputs / "recipe.yaml", "-o", tmp_path, "--set", "splits.train=1000000000")


def test_a_benchmark_does_not_replace_its_recipe(inputs, tmp_path):
    shutil.copy(inputs / "recipe.yaml", tmp_path)
    (tmp_path / "benchmark.json").write_text('{"generator": "synthkit"}')
    with pytest.raises(sk.SynthkitError, match="is an input of this command"):
        invoke("benchmark", tmp_path / "recipe.yaml", "-o", tmp_path, "--overwrite", "--set", "seed=8")
