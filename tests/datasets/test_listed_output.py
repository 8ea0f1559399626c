"""`augment`, `replay` and `to-scaper` resume as `generate` does."""

import json
import os
import resource
import shutil
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets import augment_files as augment_job
from synthkit.datasets.augment_files import augment_files
from synthkit.datasets.replay import replay
from synthkit.datasets.replay.to_scaper import to_scaper
from synthkit.store import listed_output
from tests.small_runs import DAMAGES, contents, damage, stamps, tiny_recipe


class Killed(BaseException):
    pass


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(listed_output, "_OUTCOMES_PER_NOTE", 2)
    recipe = tiny_recipe(tmp_path / "bank").with_overrides({"splits": {"train": 3}})
    sk.generate(recipe, tmp_path / "data", jobs=1)
    return tmp_path / "data"


def augmenting(data, out, overrides=None, **options):
    steps = {"augment.steps": ["gain", "mixup"]} | (overrides or {})
    recipe = sk.load_recipe(data / "recipe.yaml", steps)
    return augment_files(recipe, data / "audio/train", data / "metadata/train.tsv", out, jobs=1, **options)


def replaying(data, out, **options):
    return replay(data / "annotations", out, jobs=1, **options)


def replaying_scapers(data, out, **options):
    if not (theirs := data.parent / "theirs").exists():
        to_scaper(data, theirs, jobs=1)
    return replay(theirs / "annotations", out, jobs=1, **options)


def exporting(data, out, **options):
    return to_scaper(data, out, jobs=1, **options)


def clip_stamps(out):
    return {path: stamp for path, stamp in stamps(out, "**/train_*").items() if path.is_file()}


every_command = pytest.mark.parametrize("run", [augmenting, replaying, replaying_scapers, exporting])


@every_command
def test_a_stop_at_every_rename(data, tmp_path, monkeypatch, run):
    summary = run(data, out := tmp_path / "out")
    wanted, rename = contents(out), os.replace
    for last in count():
        shutil.rmtree(out)
        renames = count()

        def stopping(path, target, last=last, renames=renames):
            rename(path, target)
            if next(renames) == last:
                (out / ".cut.wav.1-1.partial").touch()
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", stopping)
            run(data, out)
            break
        finished = clip_stamps(out)
        if json.loads(next(out.glob("*.json")).read_text())["complete"]:
            (out / ".cut.wav.1-1.partial").unlink()
        assert run(data, out) == summary
        assert contents(out) == wanted, last
        assert clip_stamps(out).items() >= finished.items()
    assert last > 8


def test_finished_recordings_are_not_augmented_again(data, tmp_path, monkeypatch):
    done, augment = [], augment_job._AugmentJob.augment

    def counting(job, augmenter, index):
        done.append(index)
        if done == [0, 1, 2]:
            raise Killed
        return augment(job, augmenter, index)

    monkeypatch.setattr(augment_job._AugmentJob, "augment", counting)
    with pytest.raises(Killed):
        augmenting(data, tmp_path / "out")
    (tmp_path / "out/audio/train_000000.wav").unlink()
    assert augmenting(data, tmp_path / "out").files == 3
    assert done[3:] == [0, 2]


@every_command
def test_a_full_disk(data, tmp_path, run):
    run(data, out := tmp_path / "out")
    wanted, limits = contents(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    shutil.rmtree(out)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(sk.SynthkitError, match="Free some disk space, then run the same command"):
            run(data, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    run(data, out)
    assert contents(out) == wanted


@every_command
def test_a_finished_run_is_left_alone_and_a_loss_is_named(data, tmp_path, run):
    summary = run(data, out := tmp_path / "out")
    before = stamps(out, "**/*.*")
    assert run(data, out) == summary
    assert stamps(out, "**/*.*") == before
    (lost := min(clip_stamps(out))).unlink()
    with pytest.raises(sk.SynthkitError, match=f"missing or damaged files.*{lost.name}"):
        run(data, out)


@every_command
@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_files_are_written_again(data, tmp_path, monkeypatch, run, how):
    summary, rng = run(data, out := tmp_path / "out"), np.random.default_rng(0)
    wanted, paths = contents(out), [path for path in sorted(clip_stamps(out)) if path.stat().st_size]
    for path in {path.suffix: path for path in paths}.values() if how != "zeros in it" else ():
        content = path.read_bytes()
        damage(path, how, rng)
        with pytest.raises(sk.SynthkitError, match=f"missing or damaged files.*{path.name}"):
            run(data, out)
        path.write_bytes(content)

    def stop(_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(listed_output, "total_of", stop)
        run(data, out, overwrite=True)
    for path in (*paths, max(out.glob(".*/*.json"))):
        damage(path, how, rng)
    assert run(data, out) == summary
    assert contents(out) == wanted


def test_augmenting_never_rewrites_its_own_recipe(data, tmp_path):
    augmenting(data, out := tmp_path / "out")
    (stored := out / "recipe.yaml").write_text(text := f"# my note\n{stored.read_text()}")
    again = (data / "audio/train", data / "metadata/train.tsv", out)
    assert augment_files(sk.load_recipe(stored), *again, jobs=1, overwrite=True).files == 3
    with pytest.raises(sk.SynthkitError, match="is an input of this command"):
        augment_files(sk.load_recipe(stored, {"seed": 8}), *again, jobs=1, overwrite=True)
    assert stored.read_text() == text


def halve(path):
    audio, rate = soundfile.read(path)
    soundfile.write(path, audio / 2, rate)


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("run", "change", "options", "difference"),
    [
        (augmenting, None, {"overrides": {"seed": 77}}, r"seed was \d+, and is now 77"),
        (augmenting, lambda d: halve(d / "audio/train/train_000001.wav"), {}, "000001.wav.audio was"),
        (
            augmenting,
            lambda d: append(d / "metadata/train.tsv", "train_000002.wav\t0\t0.1\towl\n"),
            {},
            "000002.wav.labels was",
        ),
        (replaying, None, {"as_float": True}, "float was False, and is now True"),
        (replaying, lambda d: append(d / "annotations/train/train_000000.jams", " "), {}, "000000.jams was"),
        (replaying, lambda d: halve(d.parent / "bank/400/0.wav"), {}, "bank_fingerprints.sounds was"),
        (replaying_scapers, lambda d: halve(min(d.parent.glob("theirs/back*/**/*.wav"))), {}, "sources was"),
    ],
)
def test_another_run_is_refused_with_the_difference(data, tmp_path, run, change, options, difference):
    run(data, out := tmp_path / "out")
    before = contents(out)
    if change:
        change(data)
    with pytest.raises(sk.SynthkitError, match=difference):
        run(data, out, **options)
    assert contents(out) == before
    run(data, out, overwrite=True, **options)
    run(data, tmp_path / "fresh", **options)
    assert contents(out) == contents(tmp_path / "fresh")
