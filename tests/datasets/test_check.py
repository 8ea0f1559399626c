import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from synthkit import Dataset, generate, load_recipe
from synthkit.cli import app
from synthkit.datasets.check import check
from testkit.data import real_data
from tests.stand_ins import write_bank, write_noise

SOUNDS = Path("sounds")
RECIPE = """
audio: {sample_rate: 16000, duration: 2}
splits: {train: 20, test: 10}
banks: {sounds: {path: sounds}}
scenes:
  park:
    background: {noise: pink}
    events: [{bank: sounds, count: {integers: [1, 3]}}]
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.yaml").write_text(RECIPE)


def checked(overrides=None):
    return check(load_recipe("r.yaml", overrides), jobs=1)


def subjects(report, kind):
    return [subject for warning in report.warnings if warning.kind == kind for subject in warning.subjects]


def test_banks_are_listed_by_class_and_split_and_nothing_is_written(tmp_path):
    write_bank(SOUNDS, {"dog": 5, "cat": 2})
    rows = [f"dog/{at}.wav,dog,{1 + at // 3},r{min(at, 3)},0,9" for at in range(5)]
    rows += ["cat/0.wav,cat,1,c0,0,9", "cat/1.wav,cat,2,c1,0,9"]
    Path("t.csv").write_text("\n".join(["path,label,fold,recording,start,end", *rows]))
    before = sorted(tmp_path.rglob("*"))
    report = checked(
        {"banks.sounds.table": "t.csv", "banks.sounds.split": {"by": "fold", "train": 1, "test": 2}}
    )
    assert sorted(tmp_path.rglob("*")) == before and not report.errors
    bank = report.banks["sounds"]
    assert (bank.files, bank.recordings) == (7, 6)
    dog = bank.holdings["events"]["dog"]
    assert [(each.sources, each.recordings, each.seconds) for each in dog.values()] == [
        (3, 3, 1.5),
        (2, 1, 1.0),
    ]
    assert subjects(report, "unused_times") == ["start", "end"]
    assert subjects(report, "few_recordings") == ["cat", "dog"]


def test_a_sound_recipe_gives_no_warning():
    write_bank(SOUNDS, {"dog": 30, "cat": 30})
    result = CliRunner().invoke(app, "check r.yaml -j 1")
    assert result.exit_code == 0 and "warning" not in result.stdout
    assert "60 independent" in result.stdout and "events of dog" in result.stdout


def test_groups_unreviewed_audio_and_spellings_are_told():
    write_bank(SOUNDS, {"dog bark": 3, "Dog_Bark": 3})
    for name in ("yard_part1", "yard_part2"):
        write_noise(SOUNDS / f"dog bark/{name}.wav")
    write_bank(Path("places"), {"park": 3}, seconds=2)
    for at in range(2):
        Path(f"places/park/{at}.txt").touch()
    places = {"banks.places": {"path": "places", "annotations": "places"}}
    report = checked(places | {"scenes.park.background": {"bank": "places"}})
    assert report.banks["sounds"].grouped == {
        "names": [["dog bark/yard_part1.wav", "dog bark/yard_part2.wav"]]
    }
    assert subjects(report, "unreviewed") == ["park/2.wav"]
    assert subjects(report, "spellings") == ["Dog_Bark", "dog bark"]
    said = CliRunner().invoke(app, "check r.yaml -j 1").stdout
    assert "2 files count as 1 recording(s), since their names" in said and "ungroup: {names:" in said


def test_stated_folds_that_share_a_recording_neither_fail_nor_leak():
    write_bank(SOUNDS, {"dog": 4})
    rows = [f"dog/{at}.wav,{1 + at // 2},{source}" for at, source in enumerate([5001, 5002, 5002, 5003])]
    Path("t.csv").write_text("\n".join(["path,fold,fsID", *rows]))
    folds = {"banks.sounds.table": "t.csv", "banks.sounds.split": {"by": "fold", "train": 1, "test": 2}}
    report = checked(folds)
    assert not report.errors and subjects(report, "left_out") == ["dog/1.wav"]
    assert [each.sources for each in report.banks["sounds"].holdings["events"]["dog"].values()] == [1, 2]
    assert not subjects(checked(folds | {"banks.sounds.ungroup": {"columns": "*"}}), "left_out")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("splits.validate=0", "a split named 'validate'"),
        ("splits.run=1", "reserve the name 'run'"),
        ("train.tasks=scenes", "at least two scenes"),
        ("train.tune.false_alarms_per_hour=1", "hours of validation"),
        ("scenes.park.empty=1", "has no labelled event"),
        ("train.start_from=gone", "gone"),
        ("recordings.own.audio=gone", "no such recording"),
        ("seed=2", None),
    ],
)
def test_a_recipe_is_ready_to_run_only_if_run_takes_it(settings, cause):
    write_bank(SOUNDS, {"dog": 3})
    options = f"r.yaml -j 1 --set splits={{train:\\ 2,\\ validate:\\ 1}} --set {settings}"
    result = CliRunner().invoke(app, f"check {options}")
    assert result.exit_code == 0 and ("is ready" in result.stdout) == (cause is None)
    if cause:
        refusal = CliRunner().invoke(app, f"run {options} -o out")
        assert cause in result.stdout and cause in refusal.stderr + str(refusal.exception)


def test_a_test_recording_without_events_is_scored_for_its_false_alarms():
    from synthkit.experiments.run import run

    write_bank(SOUNDS, {"dog": 3})
    write_noise(Path("quiet/a.wav"), 2)
    Path("quiet/a.txt").touch()
    overrides = {
        "splits": {"train": 2, "validate": 1, "test": 0},
        "recordings.quiet": {"audio": "quiet", "labels": "quiet", "split": "test"},
        "train": {"steps": 1, "batch_size": 2, "workers": 0},
    }
    scores = run(load_recipe("r.yaml", overrides), "out", jobs=1)
    assert "psds1" in scores["validate"] and "psds1" not in scores["test"] and scores["test"]["clips"] == 1


def test_a_class_that_is_mostly_taken_for_ambience_is_named():
    def warned(files, steady=0, **overrides):
        (SOUNDS / "rain").mkdir(parents=True, exist_ok=True)
        for number in range(files):
            rain = np.random.default_rng(number).normal(0, 0.01, 80_000)
            rain[32_000:36_000] *= 1 if number < steady else 20
            soundfile.write(SOUNDS / f"rain/{number}.wav", rain, 16000)
        return subjects(checked({"splits": {"train": 2, "test": 0}} | overrides), "ambience")

    assert warned(3) == ["rain/0.wav", "rain/1.wav", "rain/2.wav"]
    assert warned(3, labels={"per_class": {"rain": {"ambience": "labelled"}}}) == []
    assert warned(6) == []
    assert len(warned(6, steady=1)) == 5


def test_missing_extras_are_found(monkeypatch):
    write_bank(SOUNDS, {"dog": 3})
    program = "import sys; sys.modules['torch'] = None; from synthkit.cli import main; main()"
    said = subprocess.check_output([sys.executable, "-c", program, "check", "r.yaml", "-j", "1"], text=True)
    assert "`train` extra" in said and "is ready" not in said
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "parquet" in checked({"output.parquet": True}).errors[0]


def test_every_unusable_file_is_named_and_the_rest_still_reported():
    write_bank(SOUNDS, {"dog": 6})
    Path("sounds/dog/empty.wav").touch()
    Path("sounds/dog/text.wav").write_text("hello")
    soundfile.write("sounds/dog/silent.wav", np.zeros(800), 8000)
    result = CliRunner().invoke(app, "check r.yaml --json -j 1")
    report = json.loads(result.stdout)
    assert result.exit_code == 2 and "silent.wav" in result.stderr
    assert [Path(name).stem for name in report["banks"]["sounds"]["unusable"]] == ["empty", "silent", "text"]
    assert report["forecast"]["splits"]["train"]["clips"] == 20
    assert CliRunner().invoke(app, "check r.yaml --set banks.sounds.unusable=skip").exit_code == 0


def test_a_missing_bank_leaves_the_others_listed():
    write_bank(SOUNDS, {"dog": 6})
    report = checked(
        {"banks.places": {"path": "gone", "how_to_get": "Ask."}, "scenes.park.background": {"bank": "places"}}
    )
    assert len(report.errors) == 1 and report.errors[0].endswith("Ask.")
    assert list(report.banks) == ["sounds"] and report.forecast is None


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({}, "class 'owl' has no recording"),
        ({"scenes.park.events.0.labels": ["dgo"]}, "did you mean 'dog'"),
        ({"splits": {"train": 0}}, "0 clips"),
    ],
)
def test_what_generate_refuses_is_an_error(overrides, cause):
    write_bank(SOUNDS, {"dog": 6, "owl": 1})
    with pytest.raises(ValueError, match=cause):
        generate(load_recipe("r.yaml", overrides), "out")
    report = checked(overrides)
    assert cause in report.errors[0] and "dog" in report.banks["sounds"].holdings["events"]


@pytest.mark.parametrize("form", [{"rate": 8000}, {"rate": 44100, "top": 4000}])
def test_bandwidth_is_told_from_the_rate_and_from_the_audio(form):
    write_bank(SOUNDS, {"dog": 4, "cat": 4}, rate=44100)
    write_bank(SOUNDS, {"phone": 4}, **form)
    write_noise(SOUNDS / "cat/odd.wav", **form)
    assert subjects(checked(), "bandwidth") == ["phone"]
    assert subjects(checked({"audio.sample_rate": 8000}), "bandwidth") == []


def test_real_narrow_speech_is_found_even_if_resampled():
    import soxr

    for path in real_data("short_events").rglob("*.*"):
        audio, rate = soundfile.read(path)
        (SOUNDS / path.parent.name).mkdir(parents=True, exist_ok=True)
        soundfile.write(
            SOUNDS / path.parent.name / f"{path.name}.wav", 0.5 * soxr.resample(audio, rate, 44100), 44100
        )
    for folder in (SOUNDS, real_data("short_events")):
        assert subjects(checked({"audio.sample_rate": 44100, "banks.sounds.path": folder}), "bandwidth") == [
            "speech"
        ]


def test_a_label_that_is_both_event_and_background():
    write_bank(SOUNDS, {"rain": 4, "dog": 4})
    write_bank(Path("places"), {"Rain": 4, "park": 4}, seconds=2)
    places = {"banks.places": {"path": "places"}, "scenes.park.background": {"bank": "places"}}
    assert subjects(checked(places), "event_and_background") == ["rain"]
    assert subjects(checked(places | {"scenes.park.background.labels": "park"}), "event_and_background") == []


def test_a_class_may_have_the_name_of_the_generated_textures():
    write_bank(SOUNDS, {"textures": 4, "dog": 4})
    generated = {"banks.textures": {"starter": "textures"}, "scenes.park.background": {"bank": "textures"}}
    assert subjects(checked(generated), "event_and_background") == []


def test_overlaps_loans_and_narrow_responses_are_named():
    write_bank(SOUNDS, {"night": 1}, seconds=5)
    Path("t.csv").write_text("path,label,onset,offset\n0.wav,owl,0,1\n0.wav,owl,2,3\n0.wav,fox,2.5,4")
    Path("rooms").mkdir()
    for name, channels in {"mono": 1, "stereo": 2}.items():
        soundfile.write(f"rooms/{name}.wav", np.eye(800, channels), 16000)
    report = checked(
        {
            "banks.sounds": {"path": "sounds", "table": "t.csv", "split": "shared"},
            "banks.rooms": {"path": "rooms", "split": "shared"},
            "banks.idle": {"path": "rooms"},
            "scenes.park.room": {"bank": "rooms"},
            "audio.channels": 2,
        }
    )
    assert not report.errors and any(
        "2 region(s) are skipped" in warning.message for warning in report.warnings
    )
    assert subjects(report, "channels") == ["mono.wav"] and subjects(report, "unused_bank") == ["idle"]
    assert subjects(report, "shared") == ["rooms", "sounds"]
    write_bank(Path("few"), dict.fromkeys("abcd", 2))
    assert subjects(checked({"banks.sounds.path": "few"}), "borrowed")


def test_erased_and_crowded_events_are_foreseen():
    write_bank(SOUNDS, {"dog": 4})
    (SOUNDS / "bat").mkdir()
    for at in range(4):
        soundfile.write(
            SOUNDS / f"bat/{at}.wav", np.hanning(9600) * np.sin(np.arange(9600) * (2 + at / 10)), 96000
        )
    overrides = {"scenes.park.max_polyphony": 1, "scenes.park.events.0.count": {"integers": [1, 12]}}
    report, summary = checked(overrides), generate(load_recipe("r.yaml", overrides), "out", jobs=1)
    assert subjects(report, "erased") == ["bat"] and any(w.kind == "unplaced" for w in report.warnings)
    splits = report.forecast.splits.values()
    assert sum(each.erased for each in splits) == summary.erased > 0
    assert sum(each.unplaced for each in splits) == summary.unplaced > 0


@pytest.mark.parametrize("output", [{"format": "flac"}, {"stems": True}])
def test_the_forecast_matches_a_real_run(output):
    write_bank(SOUNDS, {"dog": 6, "cat": 6})
    overrides = {
        "audio": {"sample_rate": 8000, "duration": {"uniform": [1, 2]}},
        "splits": {"train": 450},
        "scenes.park.empty": 0.2,
        "scenes.park.events.0.labels": {"dog": 3, "cat": 1},
        "augment": {"copies": 1, "steps": ["pitch_shift"]},
        "output": output,
    }
    forecast, summary = checked(overrides).forecast, generate(load_recipe("r.yaml", overrides), "out", jobs=1)
    train = forecast.splits["train"]
    assert train.rendered < train.planned < train.clips == summary.clips
    assert train.events == summary.events
    assert train.hours == pytest.approx(summary.hours, rel=0.03)
    size = sum(path.stat().st_size for path in Path("out").rglob("*") if path.is_file())
    assert forecast.bytes == pytest.approx(size, rel=0.1)
    clips = Dataset("out").split("train")
    polyphony = Counter(str(clips.plan(index).polyphony) for index in range(900))
    assert train.polyphony == pytest.approx({most: count / 900 for most, count in polyphony.items()})
    assert train.unlabelled == train.polyphony["0"]


def test_counts_are_scaled_up_from_a_sample():
    write_bank(SOUNDS, {"dog": 3, "cat": 3})
    report = checked({"splits": {"train": 10**6}, "scenes.park.events.0.labels": {"dog": 19, "cat": 1}})
    train = report.forecast.splits["train"]
    assert train.events == pytest.approx({"dog": 1_900_000, "cat": 100_000}, abs=60_000)
    assert train.hours == pytest.approx(2e6 / 3600) and subjects(report, "imbalance") == ["cat"]
