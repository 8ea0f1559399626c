import json
import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import synthkit as sk
from synthkit.banks.manifest import locate
from synthkit.cli import banks
from synthkit.errors import SynthkitError
from synthkit.formats.labels import read_labels

app = typer.Typer()
app.command()(banks.fetch)
app.command()(banks.manifest)


def run(command):
    return CliRunner().invoke(app, command, catch_exceptions=False)


@pytest.fixture(autouse=True)
def bank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYNTHKIT_DATA", str(tmp_path / "data"))
    for name in ("dog/a.wav", "dog/b.wav", "犬/c.wav", "dog/._a.wav"):
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_bytes(name.encode())
    shutil.copytree("mine", "theirs")


def test_a_colleague_verifies_a_copy():
    assert json.loads(run("manifest mine -o m.json --json").stdout) == {"manifest": "m.json", "files": 3}
    assert run("manifest theirs --verify m.json").exit_code == 0
    Path("theirs/dog/a.wav").write_bytes(b"edited")
    Path("theirs/dog/b.wav").rename("theirs/dog/d.wav")
    result = run("manifest theirs --verify m.json --json")
    assert result.exit_code == 1
    assert json.loads(result.stdout) == {
        "same": False,
        "changed": ["dog/a.wav"],
        "missing": ["dog/b.wav"],
        "extra": ["dog/d.wav"],
        "relabelled": [],
    }
    with pytest.raises(SynthkitError, match="1 changed: dog/a"):
        run("fetch m.json --from theirs")
    with pytest.raises(SynthkitError, match="already exists"):
        run("manifest theirs -o m.json")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sk.manifest("mine"), "give either"),
        (lambda: sk.manifest("mine", "m.json", verify="m.json"), "give either"),
        (lambda: sk.manifest(5, "m.json"), "a str or a Path"),
        (lambda: sk.manifest("mine", "m.json", licence=["CC0"]), "licence"),
        (lambda: sk.fetch(None), "a str or a Path"),
        (lambda: sk.fetch("esc10", "nowhere"), "no such file or folder"),
        (lambda: sk.init("mine", columns=["path"]), "must be a mapping"),
        (lambda: sk.init("mine", backgrounds=3), "a str or a Path"),
        (lambda: sk.check(3), "a recipe is a file"),
    ],
)
def test_the_functions_refuse_bad_arguments(call, cause):
    with pytest.raises(SynthkitError, match=cause):
        call()


def test_regions_travel_with_the_manifest():
    Path("t.csv").write_text("file;species;onset;offset\na;wren;1,500;2,250\na;tit;3;4\n")
    run("manifest mine -o m.json --table t.csv --licence CC0")
    Path("u.csv").write_text("onset,offset,label,path\n3,4,tit,dog/a.wav\n1.5,2.25,wren,dog/a.wav\n")
    assert run("manifest theirs --verify m.json --table u.csv").exit_code == 0
    Path("u.csv").write_text("onset,offset,label,path\n3,4,tit,dog/a.wav\n")
    assert run("manifest theirs --verify m.json --table u.csv").stdout == "1 relabelled: dog/a.wav\n"
    with pytest.raises(SynthkitError, match="--from FOLDER"):
        run("fetch m.json")
    result = run("fetch m.json --from theirs --json")
    assert "Licence: CC0" in result.stderr
    assert json.loads(result.stdout)["folder"] == str(Path("theirs").absolute())
    regions = read_labels(locate("m.json").table)["dog/a.wav"]
    assert [(each.label, each.onset, each.offset) for each in regions] == [("wren", 1.5, 2.25), ("tit", 3, 4)]
    shutil.rmtree("theirs")
    with pytest.raises(SynthkitError, match="no longer in"):
        locate("m.json")
