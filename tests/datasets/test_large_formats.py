"""Deeper samples, tar shards and Parquet, read by other libraries and by ours."""

import io
import json
import pickle
import sys

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import webdataset

import synthkit as sk
from synthkit.datasets import Dataset, generation
from synthkit.errors import SynthkitError
from synthkit.formats.audio import encoded_audio
from synthkit.store import parquet
from tests.small_runs import RATE, tiny_recipe


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_recipe(tmp_path_factory.mktemp("bank")).with_overrides(
        {"splits": {"train": 10, "validate": 3}}
    )


@pytest.mark.parametrize("per_tar", [None, 4])
@pytest.mark.parametrize(
    ("form", "depth", "error"),
    [("wav", 24, 2**-24), ("flac", 24, 2**-24), ("flac", 16, 2**-16), ("wav", "float", 0)],
)
def test_our_reader_gives_each_depth_back(tiny, tmp_path, form, depth, error, per_tar):
    output = {"format": form, "bit_depth": depth, "clips_per_tar": per_tar}
    settings = tiny.with_overrides({"output": output, "audio.channels": 2})
    sk.generate(settings, tmp_path, jobs=1)
    stored = pickle.loads(pickle.dumps(Dataset(tmp_path).split("train")))
    for read, made in zip(stored, sk.Soundscapes(settings, "train"), strict=True):
        np.testing.assert_allclose(read.audio, made.audio, atol=error, rtol=0)
        assert read.events == made.events
    if not per_tar:
        subtype = soundfile.info(tmp_path / f"audio/train/train_000000.{form}").subtype
        assert subtype == ("FLOAT" if depth == "float" else f"PCM_{depth}")


def test_full_scale_does_not_wrap_in_24_bits():
    encoded = encoded_audio(np.array([[1, -1, 2**-23]], np.float32), RATE, "wav", 24)
    assert soundfile.read(io.BytesIO(encoded))[0].tolist() == [1 - 2**-23, -1, 2**-23]


def test_webdataset_reads_what_single_files_hold(tiny, tmp_path):
    files, tars = tmp_path / "files", tmp_path / "tars"
    sk.generate(tiny.with_overrides({"output": {"stems": True}}), files, jobs=1)
    sk.generate(tiny.with_overrides({"output": {"stems": True, "clips_per_tar": 4}}), tars, jobs=1)
    assert {path.name for path in tars.iterdir() if path.is_dir()} == {"shards", "metadata"}
    samples = list(
        webdataset.WebDataset(f"{tars}/shards/train/train-{{000000..000002}}.tar", shardshuffle=False)
    )
    assert [sample["__key__"] for sample in samples] == [f"train_{index:06d}" for index in range(10)]
    for sample in samples:
        key = sample["__key__"]
        assert json.loads(sample.pop("json"))["id"] == key
        wanted = {path.suffix[1:]: path.read_bytes() for path in files.glob(f"a*/train/{key}.*")}
        wanted |= {path.name: path.read_bytes() for path in (files / "stems/train" / key).iterdir()}
        assert {name: value for name, value in sample.items() if not name.startswith("__")} == wanted
    for table in (files / "metadata").iterdir():
        assert (tars / "metadata" / table.name).read_bytes() == table.read_bytes()


def test_training_on_tars_gives_the_model_that_single_files_give(tiny, tmp_path):
    from synthkit.learn.training import train

    settings, weights = tiny.with_overrides({"audio.duration": 1, "train": {"steps": 2, "batch_size": 2}}), []
    for name, per_tar in (("files", None), ("tars", 4)):
        sk.generate(settings.with_overrides({"output.clips_per_tar": per_tar}), tmp_path / name, jobs=1)
        model = train(settings, tmp_path / f"{name}-model", data=tmp_path / name, jobs=1).model
        weights.append(np.concatenate([each.detach().numpy().ravel() for each in model.parameters()]))
    np.testing.assert_array_equal(*weights)


def test_the_reader_names_a_damaged_tar(tiny, tmp_path):
    sk.generate(tiny.with_overrides({"output.clips_per_tar": 4}), tmp_path, jobs=1)
    first, second, third = sorted((tmp_path / "shards/train").iterdir())
    first.write_bytes(first.read_bytes()[:2000])
    second.write_bytes(bytes(second.stat().st_size))
    third.unlink()
    for index, message in (
        (0, r"0\.tar: truncated"),
        (4, r"1\.tar: damaged"),
        (8, r"2\.tar: cannot be read"),
    ):
        with pytest.raises(SynthkitError, match=message):
            Dataset(tmp_path).split("train")[index]


@pytest.mark.parametrize("steps", [[], [{"mixup": {}}]], ids=["plain", "mixed"])
def test_parquet_lists_the_events_of_the_jams(tiny, tmp_path, monkeypatch, steps):
    monkeypatch.setattr(parquet, "_ROWS_PER_GROUP", 3)
    sk.generate(tiny.with_overrides({"output.parquet": True, "augment.steps": steps}), tmp_path, jobs=1)
    rows, wanted = pyarrow.parquet.read_table(tmp_path / "metadata/train_events.parquet").to_pylist(), []
    for path in sorted(tmp_path.glob("annotations/train/*.jams")):
        placed = [each["value"] for each in json.loads(path.read_bytes())["annotations"][0]["data"]][1:]
        wanted += [
            (f"{path.stem}.wav", e["label"], e["source_file"], e["event_time"], e["snr"]) for e in placed
        ]
    assert len(wanted) > 6
    assert [(r["filename"], r["label"], r["source_file"], r["onset"], r["level"]) for r in rows] == wanted
    for row in rows:
        (label,) = row["labels"]
        assert (label["label"], label["onset"]) == (row["label"], pytest.approx(row["onset"], abs=0.011))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output": {"format": "flac", "bit_depth": "float"}}, "FLAC cannot store floating-point"),
        ({"output.clips_per_tar": 4, "splits": {"v1.0": 1}}, "first dot"),
        ({"output.parquet": True}, 'pip install "pyarrow'),
    ],
)
def test_what_cannot_be_written_is_refused_first(tiny, tmp_path, monkeypatch, changes, message):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SynthkitError, match=message):
        generation.generate(tiny.with_overrides(changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()
