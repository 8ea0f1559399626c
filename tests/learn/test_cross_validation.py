"""Real audio in training, its folds, and unlabelled audio."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import synthkit as sk
from synthkit.datasets.leaks import open_recordings
from synthkit.formats.scores import FrameScores
from synthkit.learn import first_models, training
from synthkit.learn.first_models import _first_setup, best_share
from synthkit.learn.scoring import thinned
from synthkit.learn.setup import prepare_training
from synthkit.learn.unlabelled import marked, with_negatives
from synthkit.postprocessing.tuning import threshold_for_rare_events, tune
from synthkit.report.comparison import real_recordings
from tests.tone_recordings import write

SMALL = {"train.network": {"blocks": [{"filters": 8, "stride": [8, 4], "kernel": [8, 4]}], "layers": 0}}
SMALL |= {"train.batch_size": 4, "train.workers": 0, "splits.train": 8, "train.learning_rate": 0.03}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(name, seconds, events, seed=0, folder="sounds"):
    write(Path(folder, f"{name}.wav"), seconds, events, seed)
    if folder == "sounds":
        Path(folder, f"{name}.txt").write_text("".join(f"{a}\t{b}\t{label}\n" for label, a, b in events))


def calls(count, seed):
    rng = np.random.default_rng(seed)
    onsets = (0.5 + 1.5 * np.arange(count) + rng.uniform(0, 0.2, count)).round(2).tolist()
    return [
        (("low", "high")[at % 2], a, round(a + rng.uniform(0.08, 0.14), 2)) for at, a in enumerate(onsets)
    ]


def fitted(changes=None, **options):
    sk.init("sounds", jobs=1, **options)
    return sk.load_recipe("recipe.yaml", SMALL | (changes or {}))


def used(setup):
    """The spans of the user's files that some training clips are cut from."""
    windows, clips = (data.source for data, _ in setup.sources)
    while not isinstance(clips, sk.Soundscapes):
        clips = clips.source
    while not isinstance(windows, sk.datasets.RecordingWindows):
        windows = windows.source
    for epoch in range(25):
        for plan in (clips.plan(index, epoch) for index in range(8)):
            for part in (*plan.events, *plan.backgrounds):
                if part.source and part.source.bank == "sounds":
                    yield part.source.file, part.source_time, part.source_time + part.source_duration
        for file, start, length in (windows.window(index, epoch) for index in range(len(windows))):
            yield file.name, start, start + length


def assert_held_out(setup):
    for fold in setup.folds:
        spans = list(used(_first_setup(setup, fold)))
        assert len(spans) > 200 and any(file.events_in(a, b - a) for _, file, a, b in fold.spans)
        for _, file, start, end in fold.spans:
            assert not any(name == file.name and a < end - 1e-3 and b > start + 1e-3 for name, a, b in spans)


@pytest.mark.parametrize("counts", [(4, 4, 4, 4), (12,), (5,)], ids=["recordings", "one_long", "five_calls"])
def test_no_fold_trains_on_what_it_is_scored_on(counts):
    for at, count in enumerate(counts):
        record(f"night {'abcd'[at]}", 1.5 * count + 0.5, calls(count, at), at)
    setup = prepare_training(fitted())
    assert len(setup.folds) == (2 if counts == (5,) else 3) and setup.checked_on is None
    assert_held_out(setup)
    everything = list(used(setup))
    for _, file, start, end in setup.held_out["cross_validation"].spans:
        assert any(name == file.name and a < end and b > start for name, a, b in everything)


def test_a_copy_is_held_out_with_its_original():
    for at in range(4):
        record("abcd"[at], 6.5, calls(4, at), at)
    for ending in "wav", "txt":
        shutil.copy(f"sounds/a.{ending}", f"sounds/z.{ending}")
    held = [{file.name for _, file, _, _ in fold.spans} for fold in prepare_training(fitted()).folds]
    assert any(names >= {"a.wav", "z.wav"} for names in held)


def test_the_files_of_one_group_are_cut_like_one_recording():
    for at in range(3):
        record(f"site {'abc'[at]}", 6.5, calls(4, at), at)
    setup = prepare_training(fitted({"banks.sounds.group.pattern": "(site)"}))
    assert len(setup.folds) == 3
    assert_held_out(setup)


def test_events_that_touch_are_cut_apart():
    record("a", 9, [(("low", "high")[at % 2], at / 4, (at + 1) / 4) for at in range(36)])
    setup = prepare_training(fitted())
    assert len(setup.folds) == 3
    assert_held_out(setup)


def test_a_trimmed_copy_of_the_only_recording_is_held_out_at_the_same_sounds():
    events = calls(12, 0)
    record("a", 18.5, events)
    audio, rate = soundfile.read("sounds/a.wav")
    audio += np.random.default_rng(1).normal(0, 0.02, len(audio))  # something to know the copy by
    soundfile.write("sounds/a.wav", audio, rate)
    soundfile.write("sounds/z.wav", audio[3 * rate :], rate)
    Path("sounds/z.txt").write_text("".join(f"{a - 3}\t{b - 3}\t{label}\n" for label, a, b in events[2:]))
    setup = prepare_training(fitted())
    assert len(setup.folds) == 3
    for fold in setup.folds:
        heard = [
            (a + 3 * (name == "z.wav"), b + 3 * (name == "z.wav"))
            for name, a, b in used(_first_setup(setup, fold))
        ]
        for start, end in ((a, b) for _, file, a, b in fold.spans if file.name == "a.wav"):
            assert not any(a < end - 0.05 and b > start + 0.05 for a, b in heard)


def test_the_only_background_of_another_bank_stays_in_every_fold():
    for at in range(4):
        record("abcd"[at], 6.5, calls(4, at), at)
    record("a wind", 3, [], 9, "places")
    group = {"pattern": "^(a)?"}
    setup = prepare_training(
        fitted({"banks.sounds.group": group, "banks.places.group": group}, backgrounds="places")
    )
    assert {file.name for _, file, _, _ in setup.held_out["cross_validation"].spans} == {
        "b.wav",
        "c.wav",
        "d.wav",
    }


def test_other_recordings_of_the_same_audio_stay_out_of_the_first_models():
    for at in range(3):
        record("abc"[at], 6.5, calls(4, at), at)
    record("other", 3, [], 9, "site")
    more = {"again": {"audio": "sounds", "labels": "sounds"}, "site": {"audio": "site"}}
    setup = prepare_training(fitted({f"recordings.{name}": own for name, own in more.items()}))
    assert [list(_first_setup(setup, fold).recipe.recordings) for fold in setup.folds] == [
        ["real_train", "site"]
    ] * 3


def test_first_models_share_no_weights_even_if_the_module_is_one_object():
    record("a", 6.5, calls(4, 0))
    sk.init("sounds", jobs=1)
    encoder = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), _AsFrames())
    setup = prepare_training(sk.load_recipe("recipe.yaml"), module=lambda *_: encoder)
    assert set(setup.new_model().parameters()).isdisjoint(setup.new_model().parameters())


class _AsFrames(torch.nn.Module):
    def forward(self, features):
        return features.mean(2).transpose(1, 2)


def test_scores_after_start_from_may_be_training_scores():
    record("a", 14, calls(9, 0))
    recipe = fitted({"train.steps": 1, "train.folds": 2})
    notes = [
        sk.train(recipe.with_overrides({"train.start_from": earlier}), out, jobs=1).scores[
            "cross_validation"
        ]["notes"]
        for earlier, out in ((None, "first"), ("first", "second"))
    ]
    assert ["training scores" in each[-1] for each in notes] == [False, True]


def test_unlabelled_audio_is_only_what_has_no_labels_and_can_be_read():
    for at in range(3):
        record("abc"[at], 6.5, calls(4, at), at)
    record("june", 6.5, calls(4, 5), 5)
    Path("june").mkdir()
    shutil.move("sounds/june.txt", "june")
    shutil.copy("sounds/june.wav", "june")
    write(Path("sounds/new.wav"), 3, [], 6)
    soundfile.write("sounds/broken.wav", np.r_[np.ones(900) / 9, np.nan], 8000, "FLOAT")
    test = {"audio": "june", "labels": "june", "split": "test"}
    assert prepare_training(fitted({"recordings.test": test}, unlabelled="sounds")).unlabelled == ["new.wav"]


def test_labelled_files_take_none_of_the_hours_and_a_folder_within_is_no_part_of_the_bank():
    for at in range(3):
        record("abc"[at], 6.5, calls(4, at), at)
    write(Path("sounds/season [1]/new.wav"), 3, [], 6)
    recipe = fitted(unlabelled="sounds/season [1]")
    assert [each.file for each in sk.Soundscapes(recipe).catalog.banks["sounds"].probes] == [
        "a.wav",
        "b.wav",
        "c.wav",
    ]
    recipe = recipe.with_overrides({"train.unlabelled": {"audio": "sounds", "hours": 1e-4}})
    assert prepare_training(recipe).unlabelled == ["season [1]/new.wav"]


def test_a_dataset_is_refused_once_its_sounds_are_held_out_and_takes_no_unlabelled_audio():
    for at in range(3):
        record("abc"[at], 6.5, calls(4, at), at)
    record("quiet", 3, [], 8, "site")
    recipe = fitted(unlabelled="site")
    sk.generate(recipe, "data", jobs=1)
    with pytest.warns(UserWarning, match="`train.unlabelled` is not used"):
        assert not prepare_training(recipe, Path("data")).unlabelled
    later = {
        "banks.sounds.split": {"pin": {"test": "a.wav"}},
        "recordings.t": {"bank": "sounds", "split": "test"},
    }
    with pytest.raises(
        sk.SynthkitError, match=r"clips use a\.wav, which the recipe now has in the split 'test'"
    ):
        prepare_training(recipe.with_overrides(later), Path("data"))


def test_a_stated_test_folder_stays_out_of_training_however_few_the_recordings():
    Path("sounds").mkdir()
    record("train/a", 14, calls(9, 0))
    record("test/b", 6.5, calls(4, 1), 1)
    setup = prepare_training(fitted())
    assert {file.name for _, file, _, _ in setup.held_out["test"].spans} == {"test/b.wav"}
    assert {name for name, _, _ in used(setup)} == {"train/a.wav"} and setup.validate == "cross_validation"


def test_real_audio_labels_the_calls_that_where_leaves_out_and_masks_points():
    write(Path("sounds/a.wav"), 9, events := calls(4, 0))
    rows = [(*event, "poor" if at == 2 else "good") for at, event in enumerate(events)]
    rows += [("low", 7, 7, "good"), ("fox", 8.5, 8.6, "poor")]
    Path("sounds/t.csv").write_text(
        "path,label,onset,offset,quality\n" + "".join(f"a.wav,{','.join(map(str, row))}\n" for row in rows)
    )
    recipe = fitted({"banks.sounds.where": {"quality": "good"}})
    (file,) = open_recordings(recipe)["real_train"].files
    assert [(each.label, each.onset, each.offset) for each in file.events] == events
    assert file.unreviewed == ((6, 8),)


def test_the_preview_of_a_first_recipe_shows_the_real_audio():
    record("a", 6.5, calls(4, 0))
    assert "a.wav" in sk.preview(fitted(), "page", clips=1, jobs=1).read_text()
    assert [file.name for file in real_recordings(sk.Soundscapes("recipe.yaml"))] == ["a.wav"]


def test_the_only_example_of_a_class_is_never_held_out_or_scored():
    record("song", 4, calls(2, 0))
    results = sk.run(fitted({"train.steps": 2}), "out", jobs=1)
    assert list(results) == ["train_synthetic", "run"] and results["run"]["training"]["first_steps"] == 0
    assert "say nothing about new recordings" in results["train_synthetic"]["notes"][-1]
    assert not results["train_synthetic"]["tuned_here"]


def test_no_preset_learns_the_names_that_init_gives_its_scenes():
    for at in range(3):
        record("abc"[at], 6.5, calls(4, at), at)
    recipe = fitted({"train.model": "joint"})
    assert len(recipe.scenes) > 1 and prepare_training(recipe).config.scenes == []


def test_many_recordings_give_real_held_out_splits():
    for at in range(22):
        record(f"{at * 7919:x} take"[::-1], 3.5, calls(2, at), at)
    setup = prepare_training(fitted())
    assert not setup.folds and setup.validate == "validate"
    held = [{file.name for _, file, _, _ in setup.held_out[name].spans} for name in ("validate", "test")]
    trained = {name for name, _, _ in used(setup)}
    assert all(held) and sum(map(len, [*held, trained])) == len(set.union(trained, *held)) == 22


def test_a_run_cross_validates_screens_and_resumes(monkeypatch):
    for at in range(3):
        record("abc"[at], 6.5, calls(4, at), at)
    record("hidden", 6, [("low", 2.0, 2.12)], 7, "site")
    record("quiet", 6, [], 8, "site")
    shutil.copy("sounds/a.wav", "site/copy.wav")
    Path("site/flat battery.wav").write_bytes(b"RIFF")
    recipe = fitted(
        {"train.steps": 4, "train.first_steps": 60, "train.folds": 2, "train.unlabelled.set_aside": 0.2},
        unlabelled="site",
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        sk.run(recipe, "out", jobs=1)
    stamps = [path.stat().st_mtime_ns for path in Path("out/model").glob(".*/*/checkpoint.safetensors")]
    forget = first_models.forget_first_models
    monkeypatch.setattr(training, "forget_first_models", lambda _: None)
    results = sk.run(recipe, "out", jobs=1)
    assert len(stamps) == 2
    assert stamps == [
        path.stat().st_mtime_ns for path in Path("out/model").glob(".*/*/checkpoint.safetensors")
    ]
    forget(Path("out/model"))
    scores = results["cross_validation"]
    assert (scores["audio"], scores["tuned_here"], scores["clips"]) == ("real", True, 3)
    assert scores["segment"]["f1"] > 0.7 and results["run"]["training"]["first_steps"] == 120
    rows = sk.formats.read_labels("out/model/unlabelled.tsv")
    assert sorted(rows) == ["hidden.wav", "quiet.wav"]
    assert any(row.label == "set_aside" and row.onset < 2 and row.offset > 2.12 for row in rows["hidden.wav"])


def test_screened_audio_gives_backgrounds_and_hard_negatives_but_nothing_that_was_set_aside():
    record("a", 6.5, calls(4, 0))
    record("wood", 12, [("low", 2.0, 2.1), ("high", 8.0, 8.1)], 7, "site")
    values = np.zeros((120, 2))
    values[20, 0], values[26, 0], values[80, 1] = 0.9, 0.2, 0.3
    spans = marked(FrameScores.regular(values, 0.1, ["low", "high"]), 0.5)
    assert [(e.label, round(e.onset, 3), round(e.offset, 3)) for e in spans] == [
        ("set_aside", 1.5, 2.6),
        ("hard_negative", 7.5, 8.6),
    ]
    Path("t.tsv").write_text("".join(f"wood.wav\t{e.onset}\t{e.offset}\t{e.label}\n" for e in spans))
    clips = sk.Soundscapes(with_negatives(fitted(unlabelled="site"), ["wood.wav"], Path("t.tsv")))
    plans = [clips.plan(0, epoch) for epoch in range(60)]
    parts = [
        p
        for plan in plans
        for p in (*plan.events, *plan.backgrounds)
        if p.source and p.source.file == "wood.wav"
    ]
    assert all(p.source_time >= 2.6 or p.source_time + p.source_duration <= 1.5 for p in parts)
    assert {getattr(p, "labelling", "layer") for p in parts} == {"none", "layer"}
    assert clips.classes == ["high", "low"]


@pytest.mark.parametrize(
    ("curves", "share"),
    [
        ([[0.5, 0.9, 0.7, 0.6], [0.4, 0.8, 0.6, 0.5]], 0.5),
        ([[0.5, 0.9, 0.7, 0.6], [0.4, 0.4, 0.6, 0.6]], 1),
        ([[0.5, 0.61, 0.6, 0.6]] * 2, 1),
    ],
)
def test_training_stops_early_only_if_the_folds_agree(curves, share):
    logs = [[{"step": 10 * at, "validation": score} for at, score in enumerate(own, 1)] for own in curves]
    assert best_share(logs) == share


def test_thinning_long_audio_keeps_rare_events():
    record("night", 1200, [("low", 70, 71), ("low", 1000, 1001)])
    (file,) = sk.datasets.load_recordings("sounds", "sounds").files
    pieces = thinned([("night", file, 0, 1200)], 240)
    assert [len(file.events_in(a, b - a)) for _, _, a, b in pieces].count(1) == 2 and len(pieces) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recordings": {}}, "train.folds: cross-validation needs real audio"),
        ({"train.folds": 1}, "needs two or more"),
        ({"recordings.real_train.reviewed": "all"}, "has no meaning with `bank`"),
        ({"recordings.real_train.bank": "sound"}, "did you mean 'sounds'"),
        ({"recordings.real_train.bank": "distractors"}, "bank that has annotations"),
        ({"train.unlabelled.audio": "sounds"}, "that is not already in a bank"),
        ({"train.unlabelled.audio": "nowhere"}, "is not a folder with audio files"),
    ],
)
def test_mistakes(changes, message):
    record("a", 6.5, calls(4, 0))
    with pytest.raises(sk.SynthkitError, match=message):
        prepare_training(fitted(changes))


def test_unlabelled_audio_raises_the_threshold_only_where_events_are_rare():
    """The best thresholds are found again with the labels of that audio."""
    rng = np.random.default_rng(0)

    def segments(count, share):
        truth = rng.random(count) < share
        return truth, 1 / (1 + np.exp(-rng.normal(np.where(truth, 2, -2), 1.5)))

    truth, values = segments(2000, 0.5)
    scores = [FrameScores.regular(values[:, None], 1.0, ["owl"])]
    references = [[sk.Event("owl", at, at + 1) for at in np.flatnonzero(truth).tolist()]]
    for share in 0.5, 0.01:
        hidden, peaks = segments(100_000, share)
        found = threshold_for_rare_events(scores, references, peaks[:, None])
        best = max(
            np.arange(0.05, 1, 0.05), key=lambda at: hidden[peaks > at].sum() ** 2 / (peaks > at).sum()
        )
        assert found == pytest.approx(best, abs=0.11) and (found > 0.8) == (share < 0.1)
    settings = sk.load_recipe("demo", {"train.tune.min_threshold": 0.8}).train.tune
    assert (
        tune(scores, references)["owl"].threshold
        < 0.8
        <= tune(scores, references, 1, settings)["owl"].threshold
    )
