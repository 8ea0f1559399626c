"""An audit finds a source that two splits share as copies."""

import json

import soundfile

from synthkit import generate
from synthkit.datasets.audit import audit
from synthkit.recipe import Recipe
from tests.datasets.test_audit_scaper import good, written  # noqa: F401
from tests.stand_ins import write_noise


def leaks(folder):
    return [each.cause for each in audit(folder).breaches if each.check == "splits"]


def write_copy(original, copy):
    samples, rate = soundfile.read(original)
    soundfile.write(copy, samples[123:] / 2, rate)


def test_in_a_dataset_that_was_divided_without_fingerprints(tmp_path, monkeypatch):
    write_noise(tmp_path / "bank/rain/first.wav", 2)
    write_copy(tmp_path / "bank/rain/first.wav", tmp_path / "bank/rain/second.flac")
    write_noise(tmp_path / "bank/rain/third.wav", 2)
    pins = {"train": ["rain/first.wav", "rain/third.wav"], "test": "rain/second.flac"}
    document = {
        "audio": {"sample_rate": 8000, "duration": 1},
        "splits": {"train": 8, "test": 1},
        "banks": {"b": {"path": str(tmp_path / "bank"), "split": {"pin": pins}}},
        "scenes": {"yard": {"background": {"bank": "b"}}},
    }
    with monkeypatch.context() as before:
        before.setattr("synthkit.banks.splits.copies_in", lambda *_: [])
        generate(Recipe.from_document(document, "recipe", {}), tmp_path / "old", jobs=1)
    generate(Recipe.from_document(document, "recipe", {}), tmp_path / "new", jobs=1)
    (cause,) = leaks(tmp_path / "old")
    assert "first.wav" in cause and "second.flac" in cause
    assert leaks(tmp_path / "new") == []


def test_in_scapers_output(good, tmp_path):  # noqa: F811
    def background(split):
        text = (good / split / "a.jams").read_text()
        return text, json.loads(text)["annotations"][0]["data"][0]["value"]["source_file"]

    write_copy(background("train")[1], tmp_path / "copy.flac")
    text, own = background("test")
    (good / "test/a.jams").write_text(text.replace(own, str(tmp_path / "copy.flac")))
    (cause,) = leaks(good)
    assert "copy.flac" in cause
