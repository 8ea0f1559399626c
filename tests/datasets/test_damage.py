"""No damaged file passes for finished, and no file of the user's or input is lost."""

import json
import os
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import synthkit as sk
from synthkit.datasets import Dataset, generation
from synthkit.datasets.replay import replay
from tests.small_runs import DAMAGES, contents, damage, stamps, tiny_recipe

OUTPUTS = {"stems": {"stems": True}, "flac": {"format": "flac"}, "tars": {"clips_per_tar": 2, "stems": True}}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    changes = {"splits": {"train": 4}, "scenes.place.events.0.count": 1, "output.stems": True}
    return tiny_recipe(tmp_path_factory.mktemp("bank")).with_overrides(changes)


def first_of_each_kind(folder, pattern):
    """Of each ending in each top folder."""
    files = sorted(filter(Path.is_file, folder.glob(pattern)), reverse=True)
    return {(path.relative_to(folder).parts[0], path.suffix): path for path in files}.values()


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("how", [*DAMAGES, "deleted"])
def test_resuming_mends_every_kind_of_file(tiny, tmp_path, output, how):
    recipe, rng = tiny.with_overrides({"output": OUTPUTS[output]}), np.random.default_rng(0)
    sk.generate(recipe, tmp_path / "whole", jobs=1)
    sk.generate(recipe, tmp_path / "half", jobs=1, shard=(0, 2))
    for number, hit in enumerate(first_of_each_kind(tmp_path / "half", "*/**/*.*")):
        out = shutil.copytree(tmp_path / "half", tmp_path / str(number))
        path, others = out / hit.relative_to(tmp_path / "half"), stamps(out, "[!.]*/**/*.*")
        path.unlink() if how == "deleted" else damage(path, how, rng)
        others.pop(path, None)
        # Alone, or as the shard that finishes last.
        sk.generate(recipe, out, jobs=1, shard=(1, 2) if number % 2 and "/." not in str(path) else None)
        assert contents(out) == contents(tmp_path / "whole"), hit
        assert stamps(out, "*/**/*.*").items() >= others.items()
    assert number >= 2


@pytest.mark.parametrize("how", ["emptied", "cut", "zeroed"])
def test_damage_that_leaves_a_files_time_as_it_was(tiny, tmp_path, how):
    sk.generate(tiny, tmp_path / "whole", jobs=1)
    sk.generate(tiny, out := tmp_path / "out", jobs=1, shard=(0, 2))
    damage(path := out / "audio/train/train_000000.wav", how, np.random.default_rng(0))
    os.utime(path, (0, 0))
    sk.generate(tiny, out, jobs=1)
    assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_finished_dataset_names_its_damaged_files(tiny, tmp_path, output):
    recipe = tiny.with_overrides({"output": OUTPUTS[output]})
    sk.generate(recipe, tmp_path, jobs=1)
    for path in first_of_each_kind(tmp_path, "[as]*/**/*.*"):
        content = path.read_bytes()
        for damaged in (b"", content[: len(content) // 2 - 1], bytes(len(content)), None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(sk.SynthkitError, match=f"missing or damaged files.*{path.name}"):
                sk.generate(recipe, tmp_path, jobs=1)
        path.write_bytes(content)
    assert sk.generate(recipe, tmp_path, jobs=1).clips == 4


@pytest.mark.parametrize("known_from", ["its plans", "their look"])
def test_overwriting_keeps_the_users_files_among_stems(tiny, tmp_path, known_from):
    sk.generate(tiny, out := tmp_path / "out", jobs=1)
    if known_from == "their look":
        (out / "metadata/train_plans.jsonl").unlink()
    stem = next(out.glob("stems/train/train_000000/foreground0_*.wav"))
    theirs = [stem.with_stem(name) for name in (f"{stem.stem}_edit", f"{stem.stem} (1)", "foreground7_mine")]
    for path in theirs:
        shutil.copy2(stem, path)
    theirs.append(stem.with_name("background1_notes.wav"))
    theirs[-1].write_text("mine")
    sk.generate(other := tiny.with_overrides({"seed": 3}), out, jobs=1, overwrite=True)
    for path in theirs:
        path.unlink()
    sk.generate(other, tmp_path / "fresh", jobs=1)
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_file_of_the_users_with_a_new_stems_name_is_not_covered(tiny, tmp_path):
    sk.generate(tiny.with_overrides({"scenes.place.background": None}), tmp_path, jobs=1)
    (tmp_path / "stems/train/train_000001/background0_pink_noise.wav").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(sk.SynthkitError, match="background0_pink_noise"):
        sk.generate(tiny, tmp_path, jobs=1, overwrite=True)
    assert contents(tmp_path) == before


def test_the_stored_recipe_is_used_and_never_rewritten(tiny, tmp_path):
    sk.generate(tiny, out := tmp_path / "out", jobs=1, shard=(0, 2))
    (stored := out / "recipe.yaml").write_text(text := f"# my note\n{stored.read_text()}")
    (tmp_path / "link.yaml").symlink_to(stored)
    (tmp_path / "child.yaml").write_text("extends: out/recipe.yaml\nseed: 5")
    for overwrite in (False, True):
        assert sk.generate(sk.load_recipe(stored), out, jobs=1, overwrite=overwrite).clips == 4
        before = contents(out)
        for changed in (
            sk.load_recipe(stored, {"splits.train": 9}),
            sk.load_recipe(tmp_path / "link.yaml").model_copy(update={"seed": 5}),
            sk.load_recipe(tmp_path / "child.yaml"),
        ):
            with pytest.raises(sk.SynthkitError, match=r"recipe\.yaml is an input"):
                sk.generate(changed, out, jobs=1, overwrite=overwrite)
        assert (contents(out), stored.read_text()) == (before, text)


@pytest.mark.parametrize("linked", [False, True])
def test_overwriting_never_removes_a_bank(tiny, tmp_path, linked):
    sk.generate(tiny, out := tmp_path / "out", jobs=1)
    folder, before = out / "audio", contents(out)
    if linked:
        (folder := tmp_path / "links").joinpath("a").mkdir(parents=True)
        (folder / "a/0.wav").symlink_to(out / "audio/train/train_000001.wav")
    again = tiny.with_overrides({"banks.sounds": {"path": str(folder), "split": "shared"}})
    with pytest.raises(sk.SynthkitError, match="is an input of this command"):
        sk.generate(again, out, jobs=1, overwrite=True)
    assert contents(out) == before


def test_replaying_never_removes_its_bank(tiny, tmp_path):
    sk.generate(tiny, data := tmp_path / "data", jobs=1)
    replay(data / "annotations", out := tmp_path / "out", jobs=1)
    again = tiny.with_overrides({"banks.sounds": {"path": str(out), "split": "shared"}})
    sk.generate(again, data, jobs=1, overwrite=True)
    before = contents(out)
    with pytest.raises(sk.SynthkitError, match="is an input of this command"):
        replay(data / "annotations", out, jobs=1, overwrite=True)
    assert contents(out) == before


def test_parquet_has_the_scene_of_the_mixed_clip(tiny, tmp_path):
    changes = {
        "scenes.other": tiny.to_data()["scenes"]["place"],
        "splits.train": 24,
        "output": {"parquet": True},
    }
    sk.generate(tiny.with_overrides(changes | {"augment.steps": ["mixup"]}), tmp_path, jobs=1)
    clips = Dataset(tmp_path).split("train")
    rows = pyarrow.parquet.read_table(tmp_path / "metadata/train_events.parquet").to_pylist()
    assert [(row["scene"], row["own_scene"]) for row in rows] == [(c.scene, c.plan.scene) for c in clips]
    assert any(row["scene"] != row["own_scene"] for row in rows)


def test_a_part_that_nfs_once_missed_is_still_found(tiny, tmp_path, monkeypatch):
    """Its client answers "no such file" from memory, until the folder is listed."""
    missed, stat, listdir, write_chunk = set(), os.stat, os.listdir, generation.write_chunk

    def remembering(path, **options):
        if path in missed:
            raise FileNotFoundError(2, "No such file")
        try:
            return stat(path, **options)
        except FileNotFoundError:
            missed.update([path] if str(path).endswith(".part") else [])
            raise

    def on_another_machine(*task):
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", stat)
            return write_chunk(*task)

    monkeypatch.setattr(os, "stat", remembering)
    monkeypatch.setattr(os, "listdir", lambda path: missed.clear() or listdir(path))
    monkeypatch.setattr(generation, "write_chunk", on_another_machine)
    sk.generate(tiny, tmp_path, jobs=1)
    assert json.loads((tmp_path / "dataset.json").read_text())["complete"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"splits.train": 10**9}, r"splits\.train: .* at most 100,000,000 clips"),
        ({"splits.train": 10**7, "output.clips_per_tar": 1}, "clips_per_tar: .* at most 1,000,000 tars"),
    ],
)
def test_too_many_clips_are_refused(tiny, tmp_path, changes, message):
    with pytest.raises(sk.SynthkitError, match=message):
        sk.generate(tiny.with_overrides(changes), tmp_path / "out", jobs=1)
    assert not (tmp_path / "out").exists()


def test_a_dataset_that_cannot_fit_is_refused_and_one_that_can_is_not(tiny, tmp_path, monkeypatch):
    plain = tiny.with_overrides({"output.stems": False, "splits.train": 20})
    sk.generate(plain, tmp_path / "first", jobs=1)
    size = sum(path.stat().st_size for path in (tmp_path / "first").rglob("*.*"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "total free")(10**12, size))
    sk.generate(plain, out := tmp_path / "out", jobs=1)
    before = contents(out)
    with pytest.raises(sk.SynthkitError, match="60 new clips need at least"):
        sk.generate(plain.with_overrides({"splits.train": 80}), out, jobs=1)
    assert contents(out) == before
