"""Awkward labels and file names, through generate, replay, to-scaper and augment."""

import csv
import shutil

import jams
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.augment_files import augment_files
from synthkit.datasets.replay import replay
from synthkit.datasets.replay.to_scaper import to_scaper
from synthkit.formats.labels import read_labels, read_weak
from testkit.workshop import recipe, tone

LABELS = {"dog/cat", "../x", "a\tb", "a,b", "=1+1", "犬", 'say "hi"', "NA", "007"}
WRITTEN = LABELS - {"=1+1"} | {"'=1+1"}
FILES = ["dog/cat", "x..", "a\tb", "a,b", "=1+1", "犬", 'say "hi"', "NA", "v1.2"]


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def table(path, delimiter="\t"):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=delimiter))


def assert_labels_survive(strong, texts):
    rows = table(strong)[1:]
    assert {len(row) for row in rows} == {4}
    assert {row[3] for row in rows} == WRITTEN
    assert {row[2] for file in texts.rglob("*.txt") for row in table(file)} == WRITTEN
    for labels in (strong, texts):
        assert {row.label for rows in read_labels(labels).values() for row in rows} == LABELS


def labels_in_jams(folder):
    layers = (jams.load(str(file)).search(namespace="tag_open")[0] for file in folder.rglob("*.jams"))
    return {each.value for layer in layers for each in layer.data}


@pytest.fixture
def sounds(tmp_path):
    folder = tmp_path / "deep/in"
    (folder / "dog").mkdir(parents=True)
    for number, name in enumerate(FILES):
        soundfile.write(folder / f"{name}.wav", tone(300 + 99 * number, 1, 8000), 8000)
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.wav"))
    return folder, list(zip(names, sorted(LABELS), strict=True))


def outside(tmp_path, *folders):
    inside = [tmp_path / "deep" / folder for folder in folders]
    return [p for p in tmp_path.rglob("*") if p.is_file() and not any(map(p.is_relative_to, inside))]


def test_through_generate_replay_and_to_scaper(sounds, tmp_path):
    (folder, rows), deep = sounds, tmp_path / "deep"
    write_table(folder / "sounds.csv", [("path", "label"), *rows])
    scene = {"background": {"noise": "pink"}, "events": {"count": 8}}
    settings = {"rate": 8000, "duration": 9, "clips": 8, "output": {"stems": True}}
    sk.generate(
        recipe({"table": folder / "sounds.csv", "split": "shared"}, scene, **settings), deep / "data", jobs=1
    )
    assert_labels_survive(deep / "data/metadata/train.tsv", deep / "data/annotations")
    assert labels_in_jams(deep / "data") == LABELS
    assert {
        label for own in read_weak(deep / "data/metadata/train_weak.tsv").values() for label in own
    } == LABELS
    assert [len(list(stems.glob("*.wav"))) for stems in deep.glob("data/stems/train/*")] == [9] * 8
    credited = [row[1] for row in table(deep / "data/CREDITS.csv", ",")]
    assert "'=1+1.wav" in credited

    replay(deep / "data/annotations", deep / "ours")
    assert (deep / "ours/train/train_000000.wav").read_bytes() == (
        deep / "data/audio/train/train_000000.wav"
    ).read_bytes()
    to_scaper(deep / "data", deep / "scenes")
    for file, name in zip(sorted(deep.glob("scenes/annotations/train/*")), FILES[1:], strict=True):
        shutil.move(file, file.with_name(f"x{name}.jams"))
    replay(deep / "scenes/annotations/train", deep / "theirs")
    assert {row[0] for row in table(deep / "theirs/labels.tsv")[1:]} == {f"x{name}.wav" for name in FILES[1:]}
    for replayed in (deep / "ours", deep / "theirs"):
        texts = shutil.copytree(replayed, replayed / "texts", ignore=shutil.ignore_patterns("*.tsv", "texts"))
        assert_labels_survive(replayed / "labels.tsv", texts)
    assert not outside(tmp_path, "in", "data", "ours", "scenes", "theirs")


def test_through_augment(sounds, tmp_path):
    (folder, rows), out = sounds, tmp_path / "deep/out"
    write_table(
        folder / "labels.csv", [("filename", "label", "onset", "offset"), *((*r, 0, 1) for r in rows)]
    )
    steps = sk.Recipe.from_document({"augment": {"steps": ["time_stretch"]}}, "recipe")
    augment_files(steps, folder, folder / "labels.csv", out)
    assert_labels_survive(out / "metadata/labels.tsv", out / "annotations")
    assert labels_in_jams(out) == LABELS
    found = read_labels(out / "metadata/labels.tsv")
    assert sorted((name, row.label) for name, own in found.items() for row in own) == rows
    assert not outside(tmp_path, "in", "out")
    again = augment_files(steps, out / "audio", out / "annotations", tmp_path / "again")
    assert again.events == len(LABELS)
