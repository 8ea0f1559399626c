"""From candidates to answers on disk, and on to the next model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.datasets.answers import Answer, AnswerLog, Question
from synthkit.experiments.review.folder import ReviewDir
from synthkit.learn.answers import HeldOutAnswersWarning, known_targets
from synthkit.learn.setup import prepare_training
from synthkit.learn.unlabelled import with_negatives
from tests.experiments.review.season import write_night
from tests.learn.tones import write_recording

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")


def review(trained, out, audio="season", model="model", **options):
    return sk.review(trained / model, trained / audio, out, answers=trained / "labels", jobs=1, **options)


def answers(folder):
    return list(AnswerLog(folder).answers.values())


def answered(folder, files, *given):
    with (own := ReviewDir(folder)).lock():
        log = own.admit({path.name: path for path in files})
        for each in given:
            log.add(Answer(*each))
    return folder


def false_alarms_and_misses(model, path, events):
    def touches(one, others):
        return any(o.label == one.label and o.onset < one.offset and one.onset < o.offset for o in others)

    found = sk.learn.detect(sk.learn.load_model(model), path).events
    return sum(not touches(each, events) for each in found), sum(not touches(each, found) for each in events)


def test_a_round_removes_the_false_alarms_on_a_new_recording(trained, tmp_path):
    events = write_night(new := tmp_path / "new.wav", 9)
    assert false_alarms_and_misses(trained / "model", new, events)[0] >= 4
    assert review(trained, tmp_path / "review", order="highest", budget=28)["classes"]["high"]["no"] >= 3
    options = ["--review", tmp_path / "review", "--start-from", trained / "model", "-j1"]
    changes = ["--set=splits={train: 40, validate: 12}", "--set=train.round_steps=70"]
    arguments = ["run", trained / "tones.yaml", "-o", tmp_path / "next", *options, *changes]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.exception
    assert json.loads((tmp_path / "next/results.json").read_text())["run"]["training"]["steps"] == 70
    assert sk.learn.load_model(tmp_path / "next").config.classes == ["high", "low"]
    assert false_alarms_and_misses(tmp_path / "next", new, events) == (0, 0)

    before = answers(tmp_path / "review")
    review(trained, tmp_path / "review", model=tmp_path / "next", budget=3)
    after = answers(tmp_path / "review")
    assert after[: len(before)] == before != after
    confirmed = [(each.recording, each.label, each.onset) for each in after if each.verdict == "yes"]
    assert len(set(confirmed)) == len(confirmed)
    assert "train.review" in str(CliRunner().invoke(app, list(map(str, arguments))).exception)


def test_the_label_files_hold_the_confirmed_events(trained, tmp_path):
    assert review(trained, tmp_path)["left"] == 0
    truth = sk.formats.read_labels(trained / "labels")
    for kind in "audacity", "raven":
        found = sk.formats.read_labels(tmp_path / kind)
        assert found.keys() == truth.keys()
        for name, rows in truth.items():
            assert [(e.label, e.onset, e.offset) for e in found[name]] == [
                (e.label, e.onset, e.offset) for e in rows
            ]
    assert len(sk.formats.read_labels(tmp_path / "reviewed")["night0"]) > len(truth["night0"])


def test_the_orders(trained, tmp_path):
    review(trained, tmp_path / "teach", budget=6)
    asked = answers(tmp_path / "teach")
    assert [each.question.label for each in asked] == ["high", "low"] * 3
    assert len({each.recording for each in asked}) == 3
    review(trained, tmp_path / "highest", order="highest", budget=8)
    scores = [each.question.score for each in answers(tmp_path / "highest") if each.question.label == "low"]
    detected = sk.detect(trained / "model", trained / "season", jobs=1).values()
    highest = sorted(e["score"] for each in detected for e in each["events"] if e["label"] == "low")[::-1]
    assert scores == pytest.approx(highest[:4], abs=1e-4)


def test_several_processes_find_the_same_candidates(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("synthkit.experiments.detect.work._BUNDLE", 1)
    for jobs in 1, 2:
        sk.review(trained / "model", trained / "season", tmp_path / str(jobs), budget=0, jobs=jobs)
    one, two = ([np.load(file)["rows"] for file in sorted(tmp_path.glob(f"{j}/candidates/*"))] for j in "12")
    assert len(one) == 3 and len(one[0]) >= 8
    for ours, theirs in zip(one, two, strict=True):
        assert all(np.allclose(ours[field], theirs[field], atol=1e-3) for field in ours.dtype.names)


def test_search_by_example_finds_a_sound_that_is_of_no_class(trained, tmp_path):
    events = [
        ("middle", 3, 3.6),
        ("low", 6, 6.6),
        ("high", 9, 9.6),
        ("middle", 30, 30.6),
        ("middle", 41, 41.6),
    ]
    write_recording(tmp_path / "long.wav", 45, events)
    write_recording(tmp_path / "example.wav", 3, [("middle", 1, 1.6)], seed=1)
    (tmp_path / "none.txt").touch()
    options = {"like": (tmp_path / "example.wav", 1, 1.6), "label": "low", "answers": tmp_path / "none.txt"}
    sk.review(trained / "model", tmp_path / "long.wav", tmp_path / "out", budget=3, **options)
    assert sorted(each.onset for each in answers(tmp_path / "out")) == pytest.approx([3, 30, 41], abs=0.15)


def test_detect_uses_the_thresholds_for_a_precision(trained, tmp_path):
    summary = review(trained, tmp_path, precision=0.7)
    low = summary["precision"]["classes"]["low"]
    assert sk.learn.load_model(tmp_path).postprocessing["low"].threshold == low["threshold"]
    found = sk.detect(tmp_path, trained / "season", jobs=1).values()
    assert sum(e["label"] == "low" for each in found for e in each["events"]) >= 12
    assert low["interval"][0] < low["precision"] < low["interval"][1]
    again = sk.review(trained / "model", trained / "season", tmp_path, precision=0.7, budget=0)
    assert again["precision"] == summary["precision"] and again["given"] == 0


def test_no_sample_is_taken_near_what_the_model_was_trained_on(trained, tmp_path):
    """It heard one night as unlabelled audio, and has an answer about another, in a folder that is not the sample's."""
    taught = answered(
        tmp_path / "taught", [trained / "season/night0.wav"], ("night0.wav", "no", "high", 4.7, 5)
    )
    shutil.copytree(trained / "model", model := tmp_path / "model")
    settings = json.loads((model / "training.json").read_text())
    settings["train"] |= {"review": [str(taught)], "unlabelled": {"audio": str(trained / "season")}}
    (model / "training.json").write_text(json.dumps(settings))
    (model / "unlabelled.tsv").write_text("filename\tonset\toffset\tevent_label\nnight1.wav\t\t\t\n")
    with pytest.warns(UserWarning, match="recordings that are new to it"):
        overall = review(trained, tmp_path / "sample", model=model, precision=0.6)["precision"]["overall"]
    assert {each.recording for each in answers(tmp_path / "sample")} == {"night2.wav"}
    assert overall["near_training"] > overall["detections"] > 0 and overall["interval"][0] < 0.4
    review(trained, tmp_path / "teach", model=model, budget=6)
    assert len({each.recording for each in answers(tmp_path / "teach")}) == 3


def test_nothing_here_is_a_no_for_every_class_in_the_passage(trained, tmp_path):
    review(trained, tmp_path)
    impostor = next(each for each in answers(tmp_path) if each.verdict == "no" and each.also_absent)
    assert impostor.offset - impostor.onset >= 0.5 - 1e-6
    middle, known = (impostor.onset + impostor.offset) / 2, AnswerLog(tmp_path).knowledge(impostor.recording)
    assert {each.label for each in known.absent if each.onset < middle < each.offset} == {"high", "low"}
    for name, truth in sk.formats.read_labels(trained / "labels").items():
        for absent in AnswerLog(tmp_path).knowledge(f"{name}.wav").absent:
            own = (each for each in truth if each.label == absent.label)
            assert not any(each.onset < absent.offset and absent.onset < each.offset for each in own)


def test_a_line_cut_short_by_a_kill_loses_no_other(trained, tmp_path):
    review(trained, tmp_path, budget=4)
    before, labels = answers(tmp_path), sk.formats.read_labels(tmp_path / "audacity")
    with (tmp_path / "answers.jsonl").open("ab") as file:
        file.write(b'{"recording":"nig')
    shutil.rmtree(tmp_path / "audacity")
    review(trained, tmp_path, budget=0)
    assert sk.formats.read_labels(tmp_path / "audacity") == labels
    review(trained, tmp_path, budget=1)
    assert answers(tmp_path)[:4] == before and len(answers(tmp_path)) == 5
    (log := tmp_path / "answers.jsonl").write_bytes(log.read_bytes().rstrip())
    review(trained, tmp_path, budget=1)
    assert len(answers(tmp_path)) == 6
    log.write_bytes(b"{}\n")
    with pytest.raises(sk.SynthkitError, match=r"answers\.jsonl:1: not an answer"):
        review(trained, tmp_path)


def test_audio_may_move_or_be_damaged_but_not_be_swapped(trained, tmp_path):
    shutil.copytree(trained / "season", tmp_path / "a")
    (tmp_path / "a/cut.wav").write_bytes(b"RIFF")
    soundfile.write(tmp_path / "a/nan.wav", np.full(8000, np.nan), 8000, "FLOAT")
    summary = sk.review(trained / "model", tmp_path / "a", tmp_path / "out", budget=0)
    assert summary["unreadable"].keys() == {"cut.wav", "nan.wav"} and summary["left"] >= 24
    review(trained, tmp_path / "out", tmp_path / "a", budget=6)
    with pytest.raises(sk.SynthkitError, match="another recording of that name"):
        review(trained, tmp_path / "out")
    (tmp_path / "a").rename(tmp_path / "b")
    recipe = sk.load_recipe(trained / "tones.yaml", {"train.review": tmp_path / "out"})
    with pytest.raises(sk.SynthkitError, match="missing or has changed"):
        prepare_training(recipe)
    review(trained, tmp_path / "out", tmp_path / "b", budget=0)
    assert len(prepare_training(recipe).sources) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": 90}, "below 1"),
        ({"precision": 0.9, "order": "teach"}, "random sample"),
        ({"order": "best"}, "order"),
        ({"label": "low"}, "--like"),
        ({"budget": -1}, "budget"),
    ],
)
def test_mistakes_write_nothing(trained, tmp_path, options, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        review(trained, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_no_leaves_the_other_classes_and_the_context_unknown(trained, tmp_path):
    night = write_recording(tmp_path / "night.wav", 20, [("low", 10, 10.4)])
    folder = answered(tmp_path / "review", [night], ("night.wav", "no", "high", 10, 10.4))
    setup = prepare_training(sk.load_recipe(trained / "tones.yaml", {"train.review": folder}))
    (plain, _), (in_place, _), (pasted, _) = setup.sources
    assert known_targets(plain[0]["targets"], 2)[1].all()
    for epoch in range(4):
        targets, known = known_targets((item := in_place[0, epoch])["targets"], 2)
        assert not targets.any() and not known[:, 1].any()
        loud = item["audio"][0].reshape(len(known), -1).std(dim=1) > 0.012
        assert loud.sum() >= 9 and (loud != (known[:, 0] > 0)).sum() <= 2
    targets, known = known_targets(torch.cat([pasted[at]["targets"] for at in range(8)]), 2)
    assert known[:, 0].all() and not known[:, 1].all() and known[targets > 0].all()


def test_answers_about_held_out_audio_stay_out_and_move_no_split(trained, tmp_path):
    bank = {
        "path": trained / "season/night0.wav",
        "annotations": trained / "labels/night0.txt",
        "reviewed": "all",
    }
    test = {"audio": trained / "season/night1.wav", "labels": trained / "labels/night1.txt", "split": "test"}
    changes = {"banks.own": bank | {"split": "time"}, "recordings": {"own": {"bank": "own"}, "test": test}}
    given = [(f"night{night}.wav", "no", "high", at, at + 0.5) for night in range(3) for at in (4.7, 22.7)]
    folder = answered(tmp_path / "review", sorted((trained / "season").iterdir()), *given)
    recipe = sk.load_recipe(trained / "tones.yaml", changes)
    with pytest.warns(HeldOutAnswersWarning, match="night0.wav.*night1.wav"):
        setup = prepare_training(recipe.with_overrides({"train.review": folder}))
    plans = [setup.sources[-1][0].clip(at).plan for at in range(12)]
    cut = {e.source for plan in plans for e in plan.events if e.source.bank == "reviewed audio"}
    used = {(Path(each.file).name, each.region[0]) for each in cut}
    assert used == {("night0.wav", 4.7), ("night2.wav", 4.7), ("night2.wav", 22.7)}
    plain = prepare_training(recipe).held_out
    assert [span[2:] for span in setup.held_out["test"].spans] == [span[2:] for span in plain["test"].spans]
    assert setup.held_out["test_synthetic"].clips.plan(0) == plain["test_synthetic"].clips.plan(0)


def test_a_confirmed_sound_is_no_background_of_unlabelled_audio(trained, tmp_path):
    night = write_recording(tmp_path / "site/night.wav", 8, [("low", 3, 4)])
    missed = Answer("night.wav", "yes", "low", 3, 4, Question("high", 3, 4, 0.1))
    folder = answered(tmp_path / "review", [night], [getattr(missed, key) for key in missed.__slots__])
    (table := tmp_path / "screened.tsv").write_text("filename\tonset\toffset\tevent_label\nnight.wav\t\t\t\n")
    changes = {"train.review": folder, "train.unlabelled": {"audio": night.parent}}
    recipe = with_negatives(sk.load_recipe(trained / "tones.yaml", changes), ["night.wav"], table)
    catalog = sk.Soundscapes(recipe, "train").catalog
    parts = catalog.in_split(catalog.banks["unlabelled audio"].sources["backgrounds"], "train")
    assert [(each.start, each.end) for each in parts] == [(0, 2.5), (4.5, 8)]
