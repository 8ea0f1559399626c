import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from synthkit import Clip, Dataset, Event, Soundscapes, SynthkitError, generate, load_recipe
from synthkit.cli import app
from synthkit.clip import table_events
from synthkit.experiments.benchmark import Answer, Function, benchmark
from synthkit.experiments.benchmark.grid import conditions_of
from synthkit.experiments.benchmark.results import compare
from synthkit.experiments.benchmark.systems import Cell, ClipTruth
from synthkit.formats.scores import write_scores
from synthkit.learn import train
from synthkit.metrics import FrameScores, evaluate
from synthkit.models.store import ModuleFile
from synthkit.runtime.workers import Workers
from tests.learn.tones import ENCODER, PITCHES, RATE, tone, write_recipe

SNR = {"key": "scenes.*.events.*.snr", "values": [20, 15, -30]}
TINY = {"train.steps": 2, "splits": {"train": 16, "validate": 6, "test": 6}}


def find_tones(clip):
    """A detector with no training: 50 ms frames in which a tone stands far above the other frequencies."""
    assert not clip.events
    assert clip.plan is None
    spectra = np.abs(np.fft.rfft(clip.audio[0].reshape(-1, 400)))
    for label in "low", "high":
        own = PITCHES[label] // 20
        loud = spectra[:, own] > 8 * np.median(spectra[:, own - 10 : own + 10], axis=1)
        for start, end in np.flatnonzero(np.diff(np.r_[0, loud, 0])).reshape(-1, 2):
            yield label, start / 20, end / 20


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("tones"))


@pytest.fixture
def recipe(file):
    def with_factors(overrides=(), **factors):
        return load_recipe(
            file, {"splits.test": 12, "benchmark.factors": factors or {"snr": SNR}, **dict(overrides)}
        )

    return with_factors


def rows(results, factor="snr"):
    return {row["name"]: row for row in results["factors"][factor]["conditions"]}


def test_the_built_in_test_conditions_change_only_their_factor():
    def without(factor, plan):
        masked = {"snr": {"level": 0}, "polyphony": {"onset": 0}}.get(factor, {})
        events = sorted((replace(event, **masked) for event in plan.events), key=repr)
        room = replace(plan.room, rt60=None) if factor == "rt60" else plan.room
        layers = [layer.loudness if factor == "background" else layer for layer in plan.backgrounds]
        return events, room, layers, plan.unplaced

    plans = {}
    for each in conditions_of(load_recipe("robustness"), Workers(1)):
        plans.setdefault(each.factor, {})[each.name] = [each.clips.plan(index) for index in range(40)]
    assert list(plans) == ["snr", "polyphony", "rt60", "background"]
    for factor, conditions in plans.items():
        first, *others = conditions.values()
        for other in others:
            assert other != first
            assert [without(factor, plan) for plan in other] == [without(factor, plan) for plan in first]
    assert {event.level for plan in plans["snr"]["-6"] for event in plan.events} == {-6}
    assert {
        name: np.median([plan.polyphony for plan in own if plan.events])
        for name, own in plans["polyphony"].items()
    } == {
        "1": 1,
        "2": 2,
        "4": 4,
    }


def test_the_built_in_training_conditions_share_their_test_clips():
    recipe = load_recipe("ablation")
    conditions, own = conditions_of(recipe, Workers(1)), Soundscapes(recipe, "test")
    assert len({each.training.to_yaml() for each in conditions}) == 4
    assert all(np.array_equal(each.clips[3].audio, own[3].audio) for each in conditions)


def test_a_function_is_scored_as_evaluate_would(recipe, tmp_path):
    results = benchmark(recipe(), tmp_path, find_tones)
    clips = Soundscapes(recipe(), "test")  # whose own SNR is 15
    expected = evaluate(
        {str(at): table_events(clip.events) for at, clip in enumerate(clips)},
        {
            str(at): [Event(*each) for each in find_tones(Clip(clip.audio, RATE))]
            for at, clip in enumerate(clips)
        },
        resamples=0,
    )
    loud, usual, faint = rows(results).values()
    for metric in results["metrics"]:
        section, _, rate = metric.partition("_")
        assert usual["scores"][metric]["value"] == pytest.approx(expected[section][rate])
    assert loud["scores"]["segment_f1"]["value"] > 0.9
    assert loud["differences"] is None
    assert faint["differences"]["segment_f1"]["interval"][1] < -0.5
    assert faint["paired_share"] == 1

    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert results["bank_fingerprints"] == clips.catalog.fingerprints
    assert results["versions"]["numpy"] == np.__version__
    assert load_recipe(tmp_path / "recipe.yaml") == recipe()
    table = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    (row,) = (row for row in table if (row["condition"], row["metric"]) == ("-30", "segment_f1"))
    assert float(row["difference"]) == faint["differences"]["segment_f1"]["value"]


def score_tones(clip):
    """Its classes are in an order of its own, and one is of no clip."""
    spectra = np.abs(np.fft.rfft(clip.audio[0].reshape(-1, 400)))
    values = spectra[:, [pitch // 20 for pitch in PITCHES.values()]].astype(np.float32)
    return Answer(find_tones(clip), FrameScores.regular(values, 0.05, list(PITCHES)))


def test_frame_scores_give_the_psds_that_evaluate_would(recipe, tmp_path):
    changes = {f"scenes.{name}.events.0.snr": -14 for name in ("rumble", "hiss")} | {"splits.test": 60}
    faint = recipe(changes, snr=SNR | {"values": [15, -14]})
    results = benchmark(faint, tmp_path / "direct", score_tones)
    clips = {str(at): clip for at, clip in enumerate(Soundscapes(faint, "test"))}
    expected = evaluate(
        {name: table_events(clip.events) for name, clip in clips.items()},
        {},
        dict.fromkeys(clips, 2),
        scores={name: score_tones(clip).scores for name, clip in clips.items()},
        resamples=0,
    )
    loud, row = rows(results).values()
    for name in "psds1", "psds2":
        assert 0 < row["scores"][name]["value"] == pytest.approx(expected[name]["value"])
    assert row["differences"]["psds1"]["value"] < 0 < loud["scores"]["psds1"]["interval"][0]
    assert row["always_on_segment_f1"] == pytest.approx(expected["segment"]["always_on_f1"])
    assert "psds2" in (tmp_path / "direct/results.csv").read_text()

    (tmp_path / "tables").mkdir()
    for folder in benchmark(faint, tmp_path / "out", export=True, jobs=1):
        (tmp_path / "tables" / f"{folder.name}.tsv").write_text("")
        (scores := tmp_path / "tables" / f"{folder.name}.scores").mkdir()
        for path in folder.glob("audio/*/*.wav"):
            write_scores(scores / f"{path.stem}.tsv", score_tones(Clip(*soundfile.read(path))).scores)
    outside = rows(benchmark(faint, tmp_path / "out", estimates=tmp_path / "tables"))["-14"]
    assert outside["scores"]["psds2"]["value"] == pytest.approx(expected["psds2"]["value"], abs=0.01)
    (scores / "test_000003.tsv").unlink()
    with pytest.raises(SynthkitError, match=r"test_000003.*lack"):
        benchmark(faint, tmp_path / "out", estimates=tmp_path / "tables")


def test_a_class_without_scores_is_missed_and_a_lone_recording_is_pointed_out(recipe, tmp_path):
    def only_low(clip):
        scores = score_tones(clip).scores
        return Answer([], FrameScores(scores.values[:, :1], scores.edges, ["low"]))

    results = benchmark(recipe(), tmp_path, only_low)
    # The mean of recalls of 1 and 0, less their standard deviation.
    assert rows(results)["20"]["scores"]["psds1"]["value"] == 0
    assert rows(results)["20"]["recordings"] == {"high": 1, "low": 1}
    assert "only one recording of" in results["factors"]["snr"]["notes"][0]


def test_a_damaged_cell_is_named(recipe, tmp_path):
    benchmark(recipe(), tmp_path, system := Function(score_tones, version="1"))
    damaged = next(tmp_path.glob("cells/*"))
    damaged.write_bytes(damaged.read_bytes()[:-30])
    with pytest.raises(SynthkitError, match=f"{damaged.name}: damaged"):
        benchmark(recipe(), tmp_path, system)


def cell(hits):
    event = Event("dog", 0, 1)
    truth = [ClipTruth(f"{at:03}", 1, [event], [("dog", str(at))], "", 1, 0) for at in range(len(hits))]
    return Cell(truth, [[event] * int(hit) for hit in hits])


def test_intervals_match_the_textbook():
    hits = np.arange(400) % 2 == 0
    fewer = hits & (np.arange(400) >= 40)
    first, second = compare([[cell(hits)], [cell(fewer)]], 0)
    assert first["scores"]["segment_recall"]["interval"] == pytest.approx([0.451, 0.549], abs=0.006)
    # Paired, only the 20 clips that differ count; unpaired, the interval would be three times as wide.
    half = 1.96 * (0.05 * 0.95 / 400) ** 0.5
    assert second["differences"]["segment_recall"]["interval"] == pytest.approx(
        [-0.05 - half, -0.05 + half], abs=0.004
    )


def test_seeds_that_disagree_widen_the_interval_by_students_t():
    shares = [0.4, 0.45, 0.5, 0.55, 0.6]
    (row,) = compare([[cell(np.arange(1000) % 20 < round(share * 20)) for share in shares]], 0)
    recall = row["scores"]["segment_recall"]
    assert recall["per_seed"] == pytest.approx(shares)
    half = np.hypot(2.776 * np.std(shares, ddof=1) / 5**0.5, 0.03)
    assert recall["interval"] == pytest.approx([0.5 - half, 0.5 + half], abs=0.015)


def test_only_missing_cells_are_run(recipe, tmp_path):
    heard = []

    def counting(clip):
        if len(heard) == stop_at:
            raise KeyboardInterrupt
        heard.append(clip)
        return find_tones(clip)

    def clips_heard(recipe, system, **options):
        heard.clear()
        benchmark(recipe, tmp_path, system, **options)
        return len(heard)

    kept, stop_at = Function(counting, version="1"), 15
    with pytest.raises(KeyboardInterrupt):
        benchmark(recipe(), tmp_path, kept)
    stop_at = None
    assert clips_heard(recipe(), kept) == 24
    assert clips_heard(recipe(), kept) == 0
    assert clips_heard(recipe(snr=SNR | {"values": [0, 15]}), kept) == 12
    assert clips_heard(recipe(), kept, overwrite=True) == 36
    with pytest.raises(SynthkitError, match=r"seed was \d+, and is now 5"):
        clips_heard(recipe({"seed": 5}), kept)
    assert clips_heard(recipe(), replace(kept, version="2")) == 36
    assert [clips_heard(recipe(), counting) for _ in range(2)] == [36, 36]


def test_an_outside_system_scores_the_same_through_files(recipe, tmp_path):
    (tmp_path / "tables").mkdir()
    for folder in benchmark(recipe(), tmp_path / "out", export=True, jobs=1):
        lines = ["filename,onset,offset,event_label"]
        for path in sorted(folder.glob("audio/*/*.wav")):
            found = find_tones(Clip(*soundfile.read(path)))
            lines += [f"{path.name},{onset},{offset},{label}" for label, onset, offset in found]
        (tmp_path / "tables" / f"{folder.name}.csv").write_text("\n".join(lines))
        assert Dataset(folder).splits == {"train": 0, "validate": 0, "test": 12}
    outside = benchmark(recipe(), tmp_path / "out", estimates=tmp_path / "tables")
    assert outside["factors"] == benchmark(recipe(), tmp_path / "direct", find_tones)["factors"]

    for path in (tmp_path / "tables").iterdir():
        (tmp_path / "mapped").mkdir(exist_ok=True)
        (tmp_path / "mapped" / path.name).write_text(path.read_text().replace("filename", "clip"))
    mapped = {"estimates": tmp_path / "mapped", "columns": {"path": "clip"}}
    assert benchmark(recipe(), tmp_path / "again", **mapped)["factors"] == outside["factors"]

    (table,) = (tmp_path / "tables").glob("snr_20_*")
    table.write_text("filename,onset,offset,event_label\ntest_000000.wav,0,1,Low\n")
    edited = benchmark(recipe(), tmp_path / "out", estimates=tmp_path / "tables")
    assert rows(edited)["20"]["scores"]["segment_f1"]["value"] == 0
    assert "'Low'" in edited["factors"]["snr"]["notes"][-1]
    with pytest.raises(SynthkitError, match="export the clips again"):
        benchmark(recipe({"seed": 5}), tmp_path / "out", estimates=tmp_path / "tables")
    with pytest.raises(SynthkitError, match="true labels"):
        benchmark(recipe(), tmp_path / "out", estimates=tmp_path / "out/clips")


def test_training_conditions_are_trained_once_for_each_seed(recipe, tmp_path):
    factors = {
        "labels": {"changes": "train", "key": "labels.mode", "values": ["activity", "extent"]},
        "snr": SNR | {"values": [15, 0]},
        "both": {"cross": ["labels", "snr"]},
    }
    results = benchmark(recipe(TINY, **factors), tmp_path / "out", jobs=1)
    assert list(rows(results, "both")) == ["activity, 15", "activity, 0", "extent, 15", "extent, 0"]
    assert rows(results, "both")["activity, 0"]["scores"] == rows(results)["0"]["scores"]
    weights = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/models/*/model.safetensors")}
    assert len(weights) == 2
    assert rows(results)["15"]["scores"]["psds2"]["interval"] is not None

    more = benchmark(recipe(TINY | {"benchmark.seeds": [0, 1]}, snr=factors["snr"]), tmp_path / "out", jobs=1)
    first, second = (tmp_path / "out" / name / "model.safetensors" for name in rows(more)["0"]["models"])
    assert first.stat().st_mtime_ns == weights[first]
    assert first.read_bytes() != second.read_bytes()
    saved = benchmark(recipe(TINY, snr=factors["snr"]), tmp_path / "saved", model=first.parent, jobs=1)
    assert rows(saved)["0"]["scores"] == rows(results)["0"]["scores"]


def test_a_saved_models_cells_are_not_kept_once_its_module_is_edited(recipe, tmp_path):
    (file := tmp_path / "mine.py").write_text(ENCODER)
    own = recipe(TINY | {"train.network": {}, "train.module": {"file": str(file), "name": "Encoder"}})
    train(own, tmp_path / "model", jobs=1)

    def cells():
        benchmark(own, tmp_path / "out", model=tmp_path / "model", module=ModuleFile(file, "Encoder"), jobs=1)
        return len(list((tmp_path / "out/cells").iterdir()))

    assert cells() == cells() == 3
    file.write_text(ENCODER.replace("relu", "tanh"))
    assert cells() == 6


def test_a_condition_may_not_train_on_the_test_recordings(recipe, tmp_path):
    for label in PITCHES:
        (tmp_path / "bank" / label).mkdir(parents=True)
        for take in range(5):
            soundfile.write(tmp_path / "bank" / label / f"{take}.wav", tone(label, 1 + take / 10), RATE)
    leaky = {"changes": "train", "key": "banks.tones.split", "values": ["auto", "shared"]}
    with pytest.raises(SynthkitError, match=r"'shared'.*both trained on and tested on"):
        benchmark(
            recipe(TINY | {"banks.tones": {"path": str(tmp_path / "bank")}}, split=leaky), tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_unpaired_conditions_are_pointed_out(recipe, tmp_path):
    results = benchmark(
        recipe(count={"key": "scenes.*.events.*.count", "values": [1, 2]}), tmp_path, find_tones
    )
    assert rows(results, "count")["2"]["paired_share"] == 0
    assert "2 (0%)" in results["factors"]["count"]["notes"][0]


@pytest.mark.parametrize(
    ("factor", "cause"),
    [
        ({"key": "scenes.*.events.*.snrr", "values": [1]}, "did you mean 'snr'"),
        ({"key": "scene.*.empty", "values": [1]}, "matches nothing"),
        (SNR | {"values": [0, 500]}, "in the condition '500'"),
        (SNR | {"values": [0, 0]}, "twice"),
        (SNR | {"baseline": 7}, "unknown condition"),
        ({"key": "scenes.*.events.*.labels", "values": ["hihg"]}, "did you mean 'high'"),
        ({"key": "train.steps", "values": [1]}, "changes: train"),
        ({"key": "train.steps", "values": [1], "changes": "train"}, "does not train"),
        ({"conditions": {"a": {}, "b": {"augment.steps": ["gain"]}}}, "augment.splits"),
        ({"cross": ["a", "b"]}, "unknown factor"),
        ({"key": "seed", "values": list(range(1001))}, "the limit is 1,000"),
    ],
)
def test_mistakes_surface_before_anything_is_written(recipe, tmp_path, factor, cause):
    with pytest.raises(SynthkitError, match=cause):
        benchmark(recipe(mine=factor), tmp_path / "out", find_tones)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "answer",
    [
        None,
        Answer([], np.ones((9, 2))),
        Answer([], FrameScores.regular(np.ones((9, 1)), 160, ["low"])),
        [(0, 1, "low")],
        [("low", 900, 1800)],
        [("low", 1, 1)],
        "low",
    ],
)
def test_a_wrong_answer_names_the_clip(recipe, tmp_path, answer):
    with pytest.raises(SynthkitError, match="test_000000 of snr_20"):
        benchmark(recipe(), tmp_path, lambda clip: answer)


def test_the_folder_is_guarded(recipe, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(SynthkitError, match="this command did not write"):
        benchmark(recipe(), tmp_path, find_tones, overwrite=True)
    (tmp_path / "benchmark.json").write_text("{}")
    with pytest.raises(SynthkitError, match="not written by synthkit"):
        benchmark(recipe(), tmp_path, find_tones, overwrite=True)
    assert (tmp_path / "results.csv").read_text() == "mine"
    benchmark(recipe(), tmp_path / "out", find_tones)
    with pytest.raises(SynthkitError, match="another system"):
        benchmark(recipe(), tmp_path / "out", Function(find_tones, "other"))
    with pytest.raises(SynthkitError, match="another recipe"):
        benchmark(recipe({"name": "other"}), tmp_path / "out", find_tones)


def test_the_section_does_not_decide_a_dataset(recipe, file, tmp_path):
    generate(recipe({"splits": {"test": 2}}), tmp_path, jobs=1)
    assert generate(load_recipe(file, {"splits": {"test": 2}}), tmp_path, jobs=1).clips == 2
    assert "benchmark" not in json.loads((tmp_path / "dataset.json").read_text())["settings"]


def test_the_command_with_a_detector_file_and_paths_relative_to_the_recipe(file, tmp_path, monkeypatch):
    (file.parent / "mine.yaml").write_text(
        "extends: tones.yaml\nsplits: {test: 4}\nbenchmark:\n  factors:\n    hum:\n      conditions:\n"
        "        quiet: {}\n"
        "        =1+1: {banks.hum: {path: bank, split: shared}, scenes.*.background: {bank: hum}}\n"
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def always(clip):\n    return [('low', 0, clip.duration)]\n")
    command = ["benchmark", str(file.parent / "mine.yaml"), "-o", "out", "--detector", "mine.py:always"]
    done = CliRunner().invoke(app, command)
    assert done.exit_code == 0
    assert "| =1+1 " in done.stdout
    assert "+0.000 [+0.00, +0.00]" in done.stdout
    assert "'=1+1" in (tmp_path / "out/results.csv").read_text()
    assert "2 of 2 cells" in CliRunner().invoke(app, command).stderr
    (tmp_path / "mine.py").write_text("def always(clip):\n    return []\n")
    assert "0 of 2 cells" in CliRunner().invoke(app, command).stderr
    # The recipe beside the results repeats them from anywhere.
    again = ["benchmark", "out/recipe.yaml", *command[2:]]
    assert "2 of 2 cells" in CliRunner().invoke(app, again).stderr
