"""A label format from another package is read wherever labels are, with no `--import`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.formats import Annotation, LabelFormat, read_labels, register
from synthkit.formats.labels import read_label_files
from synthkit.formats.labels.kinds import FORMATS
from testkit.workshop import hiss, tone
from tests.extensions import run_with_package

RATE = 16000
PACKAGE = """
    import json

    from synthkit.formats import Annotation, LabelFormat


    class Regions(LabelFormat):
        name = "regions"
        suffixes = (".json",)

        def read(self, file):
            regions = json.loads(file.text)["regions"]
            return {file.recording: [Annotation(r["tag"], r["start"], r["end"]) for r in regions]}
"""
ENTRY_POINTS = {"synthkit.label_formats": {"regions": "outside:Regions"}}


@pytest.fixture
def run(tmp_path):
    (field := tmp_path / "field").mkdir()
    for take in range(4):
        audio = hiss(6, RATE, take) / 100
        audio[RATE : 2 * RATE] += tone(500 + 170 * take, 1, RATE) * np.hanning(RATE)
        soundfile.write(field / f"night{take}.wav", audio, RATE)
        (field / f"night{take}.json").write_text(
            json.dumps({"regions": [{"tag": "owl", "start": 1, "end": 2}]})
        )
    return lambda *words: run_with_package(tmp_path, PACKAGE, ENTRY_POINTS, "-m", "synthkit", *words)


def test_evaluate_reads_it(run, tmp_path):
    (tmp_path / "found.tsv").write_text("filename\tonset\toffset\tevent_label\nnight0.wav\t1\t2\towl\n")
    result = json.loads(run("evaluate", "field", "found.tsv", "--json", "--resamples", "0"))
    assert (result["event"]["hits"], result["event"]["misses"]) == (1, 3)
    assert not [note for note in result["notes"] if "Not read" in note]


def test_augment_reads_it_with_two_workers(run, tmp_path):
    (tmp_path / "steps.yaml").write_text("augment: {steps: [{gain: {}}]}")
    run("augment", "steps.yaml", "--audio", "field", "--labels", "field", "-o", "out", "--jobs", "2")
    written = [path.read_text() for path in (tmp_path / "out").rglob("night*.txt")]
    assert len(written) >= 4 and set(written) == {"1.000000\t2.000000\towl\n"}


def test_init_finds_it_and_the_bank_reads_it(run, tmp_path):
    run("init", "field", "-o", "recipe.yaml")
    run("generate", "recipe.yaml", "-o", "data", "--set", "splits={train: 2, validate: 0, test: 0}")
    assert sk.Dataset(tmp_path / "data").classes == ["owl"]


def test_installed_packages_are_searched_once_and_only_for_labels(tmp_path):
    (tmp_path / "a.txt").write_text("1\t2\tdog\n")
    program = (
        "import importlib.metadata as m; calls = []; m.entry_points = lambda **k: calls.append(k) or []\n"
        "from synthkit.formats import read_labels; assert not calls\n"
        "read_labels('.'); read_labels('a.txt'); assert len(calls) == 1"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.fixture
def pairs():
    @register
    class Pairs(LabelFormat):
        name, suffixes = "pairs", (".json", ".txt")

        def claims(self, file):
            return super().claims(file) and file.text.startswith("[")

        def read(self, file):
            return {file.recording: [Annotation("owl", *times) for times in json.loads(file.text)]}

    yield
    del FORMATS["pairs"]


def test_files_that_it_does_not_claim_are_left_to_others(pairs, tmp_path):
    for name, text in {"a.txt": "[[1, 2]]", "b.txt": "3\t4\tdog", "settings.json": "{}"}.items():
        (tmp_path / name).write_text(text)
    found = read_label_files(tmp_path)
    assert {name: rows[0].label for name, rows in found.labels.items()} == {"a": "owl", "b": "dog"}
    assert list(found.unread) == ["settings.json"]


@pytest.mark.parametrize(
    ("text", "cause"), [("[[1, 2], [4, 3]]", r"a.json:2: the offset"), ("[[1", "a.json: not a label file")]
)
def test_its_failures_name_the_file(pairs, tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(sk.SynthkitError, match=cause):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        type("Taken", (LabelFormat,), {"name": "raven"}),
        type("Bare", (LabelFormat,), {"suffixes": ".x"}),
    ],
)
def test_what_cannot_be_a_format_is_refused(kind):
    with pytest.raises(sk.SynthkitError):
        register(kind)
