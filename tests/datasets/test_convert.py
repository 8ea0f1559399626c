"""Converted datasets in the hands of the real Hugging Face `datasets`, lhotse and pandas."""

import errno
import json
import os
import shutil
from dataclasses import astuple
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.clip import table_events
from synthkit.datasets.convert import huggingface
from testkit.workshop import bank, hiss, recipe, tone

RATE = 16000
STORED = Path(__file__).parent.parent / "stored"
AUTHOR = "A | B <script>"
SPARSE = {
    "background": {"noise": "pink"},
    "events": {"count": {"integers": [0, 2]}, "duration": 0.3, "labels": ["low", "Speech, child", "7"]},
}
KINDS = {
    "files": {},
    "tars": {"output": {"format": "flac", "clips_per_tar": 4}, "channels": 2, "rate": 22050},
    "mixup": {"augment": {"steps": ["mixup", {"crop": {"duration": 0.8}}]}},
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("convert")
    sounds = {"low": tone(400, 1, RATE), "Speech, child": hiss(1, RATE), "7": tone(900, 1, RATE)}
    sounds = bank(work / "sounds", RATE, sounds) | {"table": str(work / "sounds.csv")}
    rows = f'low/0.wav,{AUTHOR},CC-BY-4.0\n"Speech, child/0.wav",Bo,CC0\n7/0.wav,,\n'
    (work / "sounds.csv").write_text("path,author,licence\n" + rows)
    for name, settings in KINDS.items():
        splits = {"train": 10, "validate": 3, "test-b": 1, "unused": 0}
        sk.generate(recipe(sounds, SPARSE, duration=1, splits=splits, **settings), work / name, jobs=1)
    return work


@pytest.fixture(scope="module")
def load_dataset(tmp_path_factory):
    import datasets

    with pytest.MonkeyPatch.context() as patch:
        for name in "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE":
            patch.setattr(datasets.config, name, True)
        cache = str(tmp_path_factory.mktemp("hub"))
        yield lambda path, **options: datasets.load_dataset(str(path), cache_dir=cache, **options)


@pytest.mark.parametrize(("kind", "streaming"), [("files", False), ("tars", False), ("mixup", True)])
def test_hugging_face_loads_every_split_with_its_events(work, tmp_path, load_dataset, kind, streaming):
    done = sk.convert(work / kind, tmp_path, to="huggingface", jobs=1)
    assert done.splits == {"train": 10, "validation": 3, "test_b": 1}
    assert done.copied == 14 * (kind == "tars")
    loaded, data = load_dataset(tmp_path, streaming=streaming), sk.Dataset(work / kind)
    assert list(loaded) == list(done.splits)
    for rows, split in zip(loaded.values(), data.splits, strict=False):
        for row, clip in zip(rows, data.split(split), strict=True):
            samples = row["audio"].get_all_samples()
            np.testing.assert_allclose(samples.data.numpy(), clip.audio, atol=1e-6)
            assert (samples.sample_rate, row["duration"]) == (clip.sample_rate, clip.duration)
            assert [sk.Event(**event) for event in row["events"]] == clip.events
            assert (row["id"], row["scene"]) == (clip.plan.id, "place")


def test_hugging_face_loads_a_split_with_no_event_and_one_in_several_folders(
    work, tmp_path, load_dataset, monkeypatch
):
    monkeypatch.setattr(huggingface, "_FILES_PER_FOLDER", 4)
    splits = {"splits": {"train": 10, "test": 1}, "scenes.place.empty": 0.8}
    sk.generate(sk.load_recipe(work / "files/recipe.yaml", splits), tmp_path / "data", jobs=1)
    sk.convert(tmp_path / "data", tmp_path / "out", to="huggingface", jobs=1)
    loaded = load_dataset(tmp_path / "out")
    assert list(loaded["test"]["events"]) == [[]] and any(loaded["train"]["events"])
    assert loaded["train"][9]["audio"].metadata.path.endswith("0002/train_000009.wav")


def test_the_card_holds_the_credits_as_text(work, tmp_path):
    from huggingface_hub import DatasetCard

    sk.convert(work / "files", tmp_path, to="huggingface", jobs=1)
    card = DatasetCard.load(tmp_path / "README.md")
    assert card.data.license == "other"
    assert "| A \\| B \\<script\\> | CC-BY-4.0 |" in card.text and "| Bo | CC0 |" in card.text
    assert "No licence is on record for 1 of them" in card.text
    assert pd.read_csv(tmp_path / "CREDITS.csv").equals(pd.read_csv(work / "files/CREDITS.csv"))
    assert not any(str(work).encode() in file.read_bytes() for file in tmp_path.glob("*.*"))


@pytest.mark.parametrize(
    ("builder", "kind", "folder"), [("audiofolder", "files", "audio"), ("webdataset", "tars", "shards")]
)
def test_hugging_face_finds_a_validation_split_without_conversion(
    work, tmp_path, load_dataset, builder, kind, folder
):
    splits = {"splits": {"train": 2, "validation": 3, "test": 1}}
    sk.generate(sk.load_recipe(work / kind / "recipe.yaml", splits), tmp_path, jobs=1)
    loaded = load_dataset(builder, data_dir=str(tmp_path / folder), streaming=True)
    assert {split: len(list(rows)) for split, rows in loaded.items()} == splits["splits"]


@pytest.mark.parametrize("kind", KINDS)
def test_lhotse_validates_and_loads_the_manifests(work, tmp_path, kind):
    import lhotse

    assert sk.convert(work / kind, tmp_path, to="lhotse", jobs=1).copied == 14 * (kind == "tars")
    cuts, recordings, supervisions = (
        lhotse.load_manifest(tmp_path / f"{name}_train.jsonl")
        for name in ("cuts", "recordings", "supervisions")
    )
    lhotse.validate(cuts, read_data=True)
    lhotse.validate_recordings_and_supervisions(recordings, supervisions)
    assert list(supervisions) == [each for cut in cuts for each in cut.supervisions]
    back = sk.datasets.load_recordings(tmp_path / "cuts_train.jsonl")
    for cut, clip, file in zip(cuts, sk.Dataset(work / kind).split("train"), back.files, strict=True):
        np.testing.assert_allclose(cut.load_audio(), clip.audio, atol=1e-6)
        theirs = [sk.Event(s.label, s.start, s.end, s.weight) for s in cut.supervisions]
        for events in theirs, file.events:
            pairs = zip(
                *(sorted(each, key=attrgetter("label", "onset")) for each in (events, clip.events)),
                strict=True,
            )
            for one, other in pairs:
                assert astuple(one)[:4] == pytest.approx(astuple(other)[:4], abs=2e-6)
        assert cut.scene == clip.scene


@pytest.mark.parametrize("kind", ["files", "tars"])
def test_desed_tasks_tables_survive_pandas(work, tmp_path, kind):
    done = sk.convert(work / kind, tmp_path, to="desed-task", jobs=1)
    names = {"7": "class_7", "Speech, child": "Speech_child", "low": "low"}
    assert list(json.loads((tmp_path / "classes.json").read_text())) == list(names.values())
    assert done.copied == 14 * (kind == "tars") and "'7' is now 'class_7'" in " ".join(done.notes)
    truth = {
        f"{clip.plan.id}.wav": table_events(clip.events) for clip in sk.Dataset(work / kind).split("train")
    }
    assert [] in truth.values()
    strong, padded, weak, durations = (
        pd.read_csv(tmp_path / f"metadata/train{ending}.tsv", sep="\t")
        for ending in ("", "_with_negatives", "_weak", "_durations")
    )
    rows = [(file, e.onset, e.offset, names[e.label]) for file, events in truth.items() for e in events]
    pd.testing.assert_frame_equal(
        strong.dropna().reset_index(drop=True), pd.DataFrame(rows, columns=strong.columns), atol=1e-6
    )
    assert set(padded.dropna().filename) == set(strong.filename) == set(durations.filename) == set(truth)
    assert padded[padded.onset < padded.offset].equals(strong.dropna())
    tags = {file: {names[e.label] for e in events} for file, events in truth.items() if events}
    assert {row.filename: set(row.event_labels.split(",")) for row in weak.itertuples()} == tags
    for row in durations.itertuples():
        info = soundfile.info(tmp_path / "audio/train" / row.filename)
        assert (info.samplerate, info.duration) == (16000, row.duration)


def test_audio_is_linked_or_else_copied(work, tmp_path, monkeypatch):
    def other_disk(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    original, name = work / "files/audio/train/train_000003.wav", "data/train/train_000003.wav"
    sk.convert(work / "files", tmp_path / "linked", to="huggingface", jobs=1)
    assert (tmp_path / "linked" / name).samefile(original)
    monkeypatch.setattr(os, "link", other_disk)
    assert sk.convert(work / "files", tmp_path / "copied", to="huggingface", jobs=1).copied == 14
    assert (tmp_path / "copied" / name).read_bytes() == original.read_bytes()


@pytest.mark.parametrize("to", ["huggingface", "lhotse", "desed-task"])
def test_stored_datasets_convert_and_damage_is_named(tmp_path, to):
    for number, folder in enumerate(sorted(STORED.glob("*/*/dataset.json"))):
        done = sk.convert(folder.parent, tmp_path / str(number), to=to, jobs=1)
        assert sum(done.splits.values()) == sum(sk.Dataset(folder.parent).splits.values())
    shutil.copytree(STORED / "2/dataset", tmp_path / "data")
    (audio := next(tmp_path.glob("data/audio/train/*"))).write_bytes(audio.read_bytes()[:500])
    with pytest.raises(sk.SynthkitError, match=audio.name):
        sk.convert(tmp_path / "data", tmp_path / "out", to=to, jobs=1)


def test_the_command_repeats_and_guards_its_folder(work, tmp_path):
    command = ["convert", str(work / "files"), "--to", "huggingface", "-o", str(tmp_path), "-j1"]
    first, again = (CliRunner().invoke(app, command).stdout for _ in range(2))
    assert first == again and "validation: 3" in first
    with pytest.raises(sk.SynthkitError, match="to was huggingface"):
        sk.convert(work / "files", tmp_path, to="lhotse")
    with pytest.raises(sk.SynthkitError, match="dataset was"):
        sk.convert(work / "mixup", tmp_path, to="huggingface")
    with pytest.raises(sk.SynthkitError, match="this command did not write"):
        sk.convert(work / "files", work / "files", to="lhotse", overwrite=True)
    with pytest.raises(sk.SynthkitError, match="did you mean 'desed-task'"):
        sk.convert(work / "files", tmp_path, to="desed_task")
    sk.convert(work / "files", tmp_path, to="lhotse", overwrite=True, jobs=1)
    assert not (tmp_path / "data").exists() and len(sk.Dataset(work / "files").split("train")[:]) == 10
