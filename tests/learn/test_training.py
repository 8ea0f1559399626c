import csv
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision

import synthkit as sk
from synthkit.errors import SynthkitError
from synthkit.learn import load_model, loop, train
from synthkit.learn.setup import Hardware, prepare_training
from synthkit.models.frontends import mel_filters
from synthkit.models.store import ModuleFile
from synthkit.recipe.training import TrainSettings
from tests.learn.tones import ENCODER, write_recipe, write_recording


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("tones"))


@pytest.fixture
def trained(recipe_path, tmp_path):
    def with_changes(changes=None, name="model", **options):
        return train(sk.load_recipe(recipe_path, changes), tmp_path / name, **{"jobs": 1} | options)

    return with_changes


def log_of(folder):
    with (folder / "log.csv").open(encoding="utf-8-sig") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def f1(result, name="test", kind="segment"):
    return result.scores[name][kind]["f1"]


def assert_same_weights(one, other):
    torch.testing.assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("cores", "settings", "workers", "threads"),
    [
        (1, {"precision": "32-true"}, 0, 1),
        (2, {"precision": "32-true"}, 1, 2),
        (8, {"precision": "32-true"}, 2, 6),
        (2, {"precision": "bf16-mixed"}, 1, 1),
        (64, {"precision": "bf16-mixed"}, 16, 48),
        (8, {"precision": "32-true", "devices": 2}, 1, 3),
        (2, {"precision": "32-true", "workers": 1}, 1, 1),
        (2, {"workers": 0}, 0, 2),
    ],
)
def test_the_cores_are_shared_between_clips_and_training(cores, settings, workers, threads):
    chosen = Hardware.choose(TrainSettings(accelerator="cpu", **settings), cores)
    assert (chosen.workers, chosen.threads) == (workers, threads)


def test_it_learns_and_leaves_global_state_alone(trained, tmp_path):
    random_state, threads = torch.get_rng_state(), torch.get_num_threads()
    result = trained()
    assert f1(result) > 0.9 and f1(result, kind="event") > 0.8
    assert torch.equal(torch.get_rng_state(), random_state) and torch.get_num_threads() == threads
    first, last = log_of(tmp_path / "model")
    assert (first["step"], last["step"]) == (40, 80) and last["strong_loss"] < first["strong_loss"] / 2
    assert [name for name, scores in result.scores.items() if scores["tuned_here"]] == ["validate"]
    assert not (tmp_path / "model/checkpoint.safetensors").exists()


def test_neither_the_test_split_nor_the_workers_shape_the_model(trained):
    one, other = (
        trained({"train.steps": 20}),
        trained({"train.steps": 20, "splits.test": 3, "train.workers": 1}, "b"),
    )
    assert_same_weights(one, other)
    assert one.model.postprocessing == other.model.postprocessing


def test_it_learns_from_a_dataset(trained, recipe_path, tmp_path):
    sk.generate(sk.load_recipe(recipe_path, {"splits.test": 17}), tmp_path / "data", jobs=1)
    result = trained(data=tmp_path / "data")
    assert f1(result) > 0.9 and result.scores["test"]["clips"] == 17


@pytest.mark.parametrize("pooling", ["attention", "linear_softmax"])
def test_weak_labels_alone_teach_it_to_find_events(trained, tmp_path, pooling):
    changes = {"train.supervision": {"weak": 1}, "train.pooling": pooling, "train.network.layers": 0}
    result = trained(changes | {"train.steps": 120})
    assert all(row["strong_loss"] == 0 < row["weak_loss"] for row in log_of(tmp_path / "model"))
    assert f1(result, kind="tagging") > 0.9 and f1(result) > 0.8


def test_unlabelled_clips_are_learnt_from_only_with_a_teacher(trained, recipe_path, tmp_path):
    changes = {"train.supervision": {"strong": 0.1, "none": 0.9}, "train.fresh": False}
    result = trained(changes | {"train.augment": {"mixup": {}, "frame_shift": {}, "filter_augment": {}}})
    assert f1(result) > 0.85 and all(row["consistency_loss"] > 0 for row in log_of(tmp_path / "model"))
    (strong, _), (unlabelled, _) = prepare_training(sk.load_recipe(recipe_path, changes)).sources
    assert (len(strong), len(unlabelled)) == (20, 180)
    assert not unlabelled[0, 0]["strong_known"].any() and not unlabelled[0, 0]["weak_known"]
    assert torch.equal(strong[3, 0]["audio"], strong[3, 5]["audio"])
    alone = prepare_training(sk.load_recipe(recipe_path, changes | {"train.mean_teacher": 0}))
    assert [len(source) for source, _ in alone.sources] == [20] and not alone.has_teacher


@pytest.mark.parametrize("tasks", ["both", "scenes"])
def test_scenes_are_learnt_with_events_or_alone(trained, tasks):
    scores = trained({"train.tasks": tasks, "train.features.smoothing": 5}).scores["test"]
    assert scores["scenes"]["accuracy"]["value"] > 0.9
    assert scores["segment"]["f1"] > 0.9 if tasks == "both" else "segment" not in scores


def test_fine_tuning_adds_a_class(trained, tmp_path):
    trained({"train.edge_weight": 0})  # with other weights, a random output can find the new class by chance
    start = {"train.start_from": str(tmp_path / "model")}
    labels = {f"scenes.{scene}.events.0.labels": ["low", "middle"] for scene in ("rumble", "hiss")}
    barely = trained(start | labels | {"train.steps": 1, "train.learning_rate": 1e-6}, "barely")
    assert barely.model.config.classes == ["low", "middle"]
    per_class = barely.scores["test"]["event"]["per_class"]
    assert per_class["low"]["f1"] > 0.5 > per_class["middle"]["f1"]
    assert f1(trained(start | labels | {"train.steps": 50}, "tuned")) > 0.9
    for changes, cause in (
        ({"train.features.bands": 20}, "keep its features"),
        ({"train.network.units": 5}, "fit"),
    ):
        with pytest.raises(SynthkitError, match=cause):
            trained(start | changes, "refused")
    with pytest.raises(SynthkitError, match="start_from"):
        trained(start, overwrite=True)


def test_a_users_module_takes_the_place_of_the_crnn(trained, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(ENCODER)
    result = trained({"train.network": {}, "train.module": {"file": str(file), "name": "Encoder"}})
    assert f1(result) > 0.9
    assert load_model(tmp_path / "model", ModuleFile.parse(f"{file}:Encoder")).hop == pytest.approx(0.06)


def encoder_class(activation):
    namespace = {"__name__": __name__}
    exec(ENCODER.replace("relu", activation), namespace)
    return namespace["Encoder"]


def test_another_class_is_another_training(trained):
    changes = {"train.network": {}, "train.steps": 1}
    first = trained(changes, module=encoder_class("relu"))
    assert_same_weights(first, trained(changes, module=encoder_class("relu")))
    with pytest.raises(SynthkitError, match=r"another training:\n  train\.module was"):
        trained(changes, module=encoder_class("tanh"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("from torch", "from torhc", "mine.py:2: the encoder fails with ModuleNotFoundError"),
        ("(nn.Module):", "(nn.Module)", r"the encoder fails with SyntaxError: .*\(mine.py, line 4\)"),
        ("self, channels, bands", "self", "the encoder fails with TypeError: .*argument"),
        ("channels * bands", "3", "mine.py:10: the encoder fails with RuntimeError"),
        ("(nn.Module)", "", "the encoder fails with AttributeError"),
    ],
)
def test_a_broken_module_is_a_plain_error(trained, tmp_path, old, new, cause):
    (file := tmp_path / "mine.py").write_text(ENCODER.replace(old, new))
    with pytest.raises(SynthkitError, match=cause):
        trained({"train.network": {}, "train.module": {"file": str(file), "name": "Encoder"}})
    assert not (tmp_path / "model").exists()


def test_real_recordings_lead_the_results(trained, tmp_path):
    recordings = {}
    for seed, split in enumerate(["train", "validate", "test"]):
        events = [("low", 1, 2), ("high", 4.5, 5.5), ("low", 8, 9)]
        audio = write_recording(tmp_path / f"{split}.wav", 10, events, 16000, 2, seed=seed)
        # The last tone is not labelled, but nobody vouches for that span either.
        (tmp_path / f"{split}.txt").write_text("1\t2\tlow\n4.5\t5.5\thigh\n7.5\t9.5\tunsure\n")
        labels = {"labels": str(tmp_path / f"{split}.txt"), "unreviewed_labels": ["unsure"]}
        recordings[split] = {"audio": str(audio), "split": split, **labels}
    tagged = write_recording(tmp_path / "tagged.wav", 3, [("high", 1, 2)], seed=9)
    (tmp_path / "tags.tsv").write_text("filename\tevent_labels\ntagged.wav\thigh\n")
    tags = {
        "audio": str(tagged),
        "labels": str(tmp_path / "tags.tsv"),
        "supervision": "weak",
        "split": "test",
    }
    result = trained({"recordings": recordings | {"tags": tags}})
    kinds = [(name, scores["audio"]) for name, scores in result.scores.items()]
    assert kinds[:3] == [("validate", "real"), ("test", "real"), ("test_weak", "real")]
    assert kinds[3:] == [("validate_synthetic", "synthetic"), ("test_synthetic", "synthetic")]
    assert f1(result, kind="event") == f1(result, "test_weak", "tagging") == 1
    assert result.scores["test"]["hours"] * 3600 == pytest.approx(8)
    only_real = trained({"recordings": recordings, "scenes": {}, "banks": {}}, "only_real")
    assert list(only_real.scores) == ["validate", "test"] and f1(only_real) > 0.7


def test_it_stops_early_and_keeps_the_best_weights(trained, tmp_path, monkeypatch):
    merits, seen = iter([0.2, 0.6, 0.5, 0.4, 0.9]), []

    def scripted(model, examples):
        seen.append(model.head.weight.clone())
        return next(merits)

    monkeypatch.setattr(loop, "validation_metric", scripted)
    result = trained({"train.check_every": 3, "train.patience": 2})
    assert [result.training[key] for key in ("steps", "best_step", "stopped_early")] == [12, 6, True]
    assert torch.equal(result.model.head.weight, seen[1]) and not torch.equal(seen[1], seen[3])


def test_a_killed_training_resumes_to_the_same_weights(trained, recipe_path, tmp_path):
    changes = {"train.steps": 200, "train.check_every": 20, "train.patience": 0}
    changes |= {
        "train.supervision": {"strong": 0.5, "none": 0.5},
        "train.augment": {"mixup": {}, "spec_augment": {}},
    }
    options = [f"--set={key}={value}" for key, value in changes.items()]
    command = [sys.executable, "-c", "from synthkit.cli import main; main()", "train", recipe_path, "-j1"]
    with subprocess.Popen([*command, "-o", tmp_path / "model", *options]) as process:
        while process.poll() is None and not (tmp_path / "model/log.csv").exists():
            time.sleep(0.005)
        process.kill()
    before = log_of(tmp_path / "model")
    assert before[-1]["step"] < 200
    assert_same_weights(trained(changes), trained(changes, "whole"))
    assert log_of(tmp_path / "model")[: len(before)] == before


def test_a_float16_training_resumes_with_its_loss_scale(trained, monkeypatch):
    def with_float16(precision, plugins, **options):
        # Fabric itself would take bfloat16 on a CPU. So high a scale overflows, and the first steps are skipped.
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=4)
        return Fabric(plugins=[plugins, MixedPrecision(precision, "cpu", scaler)], **options)

    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("lightning.fabric.Fabric", with_float16)
    monkeypatch.setattr(loop, "validation_metric", lambda *_: 0.0)  # so that the last weights are kept
    changes = {"train.precision": "16-mixed", "train.accelerator": "cpu", "train.network.layers": 0}
    changes |= {"train.steps": 28, "train.check_every": 14}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "write_log", killed)
        trained(changes)
    resumed = trained(changes)
    assert resumed.training["best_step"] == 28
    assert_same_weights(resumed, trained(changes, "whole"))


def test_two_processes_learn_as_one_with_twice_the_batch(trained, tmp_path):
    exact = {"train.network.dropout": 0, "train.precision": "32-true", "train.check_every": 20}
    together = trained(exact | {"train.devices": 2, "train.batch_size": 8}, "two", jobs=2)
    doubled, single = trained(exact | {"train.batch_size": 16}, "doubled"), trained(exact, "single")
    assert f1(together) > 0.9

    def distance(other):
        return (together.model.head.weight - other.model.head.weight).norm()

    # Not equal, since each process has its own batch statistics.
    assert distance(doubled) < distance(single) / 2


def test_a_folder_is_reused_refused_or_overwritten(trained, tmp_path):
    trained({"train.steps": 2})
    written = (tmp_path / "model/model.safetensors").stat().st_mtime_ns
    trained({"train.steps": 2})
    assert (tmp_path / "model/model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(SynthkitError, match=r"train\.steps was 2, and is now 3"):
        trained({"train.steps": 3})
    (tmp_path / "model/notes.txt").write_text("mine")
    assert trained({"train.steps": 3}, overwrite=True).training["steps"] == 3
    assert (tmp_path / "model/notes.txt").read_text() == "mine"
    with pytest.raises(SynthkitError, match="this command did not write"):
        trained(name="", overwrite=True)


@pytest.mark.parametrize("edited", ["recordings.field", "train.module"])
def test_a_finished_model_is_not_kept_once_a_file_behind_it_is_edited(trained, tmp_path, edited):
    files = {"recordings.field": tmp_path / "field.txt", "train.module": tmp_path / "mine.py"}
    files["recordings.field"].write_text("1\t2\tlow\n")
    files["train.module"].write_text(ENCODER)
    audio = write_recording(tmp_path / "field.wav", 3, [("low", 1, 2)])
    changes = {
        "recordings.field": {"audio": str(audio), "labels": str(files["recordings.field"]), "split": "test"},
        "train.module": {"file": str(files["train.module"]), "name": "Encoder"},
        "train.network": {},
        "train.steps": 1,
    }
    assert trained(changes).scores == trained(changes).scores
    files[edited].write_text(files[edited].read_text().replace("low", "high").replace("relu", "tanh"))
    with pytest.raises(SynthkitError, match=f"another training:\n  {edited} was"):
        trained(changes)


def test_a_kill_just_after_the_last_checkpoint_leaves_a_whole_log(trained, tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "write_log", killed)
        trained({"train.steps": 2})
    trained({"train.steps": 2})
    assert [row["step"] for row in log_of(tmp_path / "model")] == [2]


def test_the_teacher_is_the_moving_average_of_the_student(trained, monkeypatch):
    students, teachers, training_step = [], [], loop._Loop.training_step

    def watched(self, step, batch):
        found = training_step(self, step, batch)
        assert all(each.grad is None for each in self.average.parameters())
        students.append(self.model.head.weight.detach().clone())
        teachers.append(self.average.head.weight.clone())
        return found

    monkeypatch.setattr(loop._Loop, "training_step", watched)
    trained({"train.steps": 20, "train.averaging": 0.5, "train.supervision": {"strong": 0.5, "none": 0.5}})
    assert not torch.allclose(teachers[-2], students[-2])
    torch.testing.assert_close(teachers[-2], (teachers[-3] + students[-2]) / 2)


def test_a_scenes_interval_rests_on_its_background_recordings(trained, tmp_path):
    for take in range(2):
        write_recording(tmp_path / f"places/hiss/{take}.wav", 4, [], seed=take)
    write_recording(tmp_path / "places/rumble/0.wav", 4, [("middle", 0, 4)], seed=9)
    changes = {
        f"scenes.{name}.background": {"bank": "places", "labels": [name]} for name in ("hiss", "rumble")
    }
    changes |= {"banks.places": {"path": str(tmp_path / "places"), "split": "shared"}}
    scenes = trained(changes | {"train.steps": 1, "train.tasks": "scenes"}).scores["test"]["scenes"]
    assert {name: row["recordings"] for name, row in scenes["classes"].items()} == {"hiss": 2, "rumble": 1}
    assert scenes["accuracy"]["per_class"]["rumble"]["interval"] is None


def test_a_finished_model_that_lost_a_file_is_not_trained_over(trained, tmp_path):
    trained({"train.steps": 1})
    (tmp_path / "model/scores.json").unlink()
    (mine := tmp_path / "model/.notes.partial").write_text("mine")
    with pytest.raises(SynthkitError, match=r"missing or damaged files \(scores.json\)"):
        trained({"train.steps": 1})
    assert "test" in trained({"train.steps": 1}, overwrite=True).scores
    assert mine.read_text() == "mine"


def test_bad_audio_in_a_worker_is_a_plain_error(trained, tmp_path):
    soundfile.write(tmp_path / "nan.wav", np.full(16000, np.nan), 8000, "FLOAT")
    with pytest.raises(SynthkitError, match=r"^\S*nan.wav: holds NaN"):
        trained({"recordings": {"field": {"audio": str(tmp_path / "nan.wav")}}, "train.workers": 1})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"splits": {"train": 5, "test": 5}}, "split named 'validate'"),
        ({"splits.train": 0}, "split named 'train'"),
        ({"train.supervision": {"none": 1}}, "has labels"),
        ({"train.supervision": {"strong": 0.001}}, "200 clips"),
        ({"train.supervision": {"strong": 1, "weak": 1}}, "add up"),
        ({"train.tune.false_alarms_per_hour": 1}, "at least 1 hours"),
        ({"train.features.high": 5000}, "half the"),
        ({"train.features.low": 101, "train.features.high": 102}, "too short to resolve"),
        ({"train.accelerator": "cuda", "train.devices": 64}, "CUDA"),
        ({"train.start_from": "nowhere"}, "not a trained model"),
    ],
)
def test_mistakes_surface_before_anything_is_written(trained, tmp_path, changes, cause):
    with pytest.raises(SynthkitError, match=cause):
        trained(changes)
    assert not (tmp_path / "model").exists()


def test_a_written_recipe_still_follows_its_preset(recipe_path, tmp_path):
    recipe = sk.load_recipe(recipe_path, {"train": {"features": {"bands": 64}}})
    (tmp_path / "again.yaml").write_text(recipe.to_yaml())
    design = prepare_training(sk.load_recipe(tmp_path / "again.yaml", {"train.model": "dcase"})).config
    assert (design.features.bands, design.features.hop, len(design.network.blocks)) == (64, 0.016, 7)


@pytest.mark.parametrize("name", ["crnn", "tutorial", "dcase", "joint"])
def test_every_preset_trains(trained, tmp_path, name):
    settings = {"model": name, "steps": 12, "check_every": 6, "batch_size": 4, "workers": 0}
    trained({"train": settings, "splits.validate": 4, "splits.test": 0})
    first, last = log_of(tmp_path / "model")
    assert last["strong_loss"] < first["strong_loss"]


@pytest.mark.parametrize("rate", [4000, 5570, 8000])
def test_the_default_model_suits_low_sample_rates(recipe_path, rate):
    setup = prepare_training(sk.load_recipe(recipe_path, {"train": {"features": {"sample_rate": rate}}}))
    assert setup.new_model().frontend.filters.any(dim=0).tolist() == [True] * 128


@pytest.mark.parametrize("name", ["crnn", "dcase"])
@pytest.mark.parametrize(
    "features", [{"high": 300}, {"low": 900, "high": 1100}, {"window": 0.01, "hop": 0.01}]
)
def test_bands_that_are_left_out_are_as_many_as_can_be_filled(recipe_path, name, features):
    def model(**more):
        settings = {"model": name, "features": features | more}
        return prepare_training(sk.load_recipe(recipe_path, {"train": settings})).new_model()

    fitted = model()
    bands = fitted.config.features.bands
    assert 1 < bands < 128 and fitted.frontend.filters.any(dim=0).tolist() == [True] * bands
    low, high = features.get("low", 0), features.get("high", 4000)
    assert not mel_filters(8000, fitted.frontend.size, bands + 1, low, high).any(axis=1).all()
    assert fitted(torch.ones(2, 1, 8000)).events.isfinite().all()
    with pytest.raises(SynthkitError, match=f"use {bands}, or a longer window"):
        model(bands=128)


@pytest.mark.parametrize(
    ("pitch", "warps"),
    [
        (0, False),
        ({"uniform": [-1, 1]}, False),
        ({"normal": {"mean": 0, "std": 0.1}}, False),
        ({"uniform": [-2, 2]}, True),
    ],
)
def test_bands_move_by_default_only_if_the_recipe_shifts_pitch(recipe_path, pitch, warps):
    changes = {
        "train": {},
        "scenes.rumble.events.0.pitch": {"uniform": [-3, 3]},
        "scenes.hiss.events.0.pitch": pitch,
    }
    assert bool(prepare_training(sk.load_recipe(recipe_path, changes)).batch_steps.band_warp) == warps
    assert not prepare_training(
        sk.load_recipe(recipe_path, changes | {"train.augment": {}})
    ).batch_steps.band_warp


@pytest.mark.parametrize(
    ("changes", "weight"), [({}, 2), ({"model": "dcase"}, 0), ({"model": "dcase", "edge_weight": 1}, 1)]
)
def test_the_weight_of_edges_follows_the_preset(recipe_path, changes, weight):
    assert prepare_training(sk.load_recipe(recipe_path, {"train": changes})).edge_weight == weight
