import json
import re

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from synthkit import generate, load_recipe
from synthkit.cli.scoring import evaluate
from synthkit.errors import SynthkitError
from synthkit.formats.scores import FrameScores, write_scores
from testkit.data import benchmark_recipe
from tests.learn.tones import write_recipe

HEADER = "filename\tonset\toffset\tevent_label\n"
REFERENCE = HEADER + "a.wav\t1\t3\tdog\na.wav\t4\t6\tcat\nb.wav\t\t\t\n"
DURATIONS = "filename\tduration\na.wav\t10\nb.wav\t10\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Write the files, run the command among them and return what it prints."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(evaluate)

    def run(arguments, files):
        for name, text in ({"ref.tsv": REFERENCE, "durations.tsv": DURATIONS} | files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)
        result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False, env={"COLUMNS": "80"})
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


@pytest.mark.parametrize("reference", ["ref.tsv", "ref"])
@pytest.mark.parametrize("durations", ["", "--durations durations.tsv"])
@pytest.mark.parametrize(
    "files",
    [
        {"est": HEADER + "a.wav\t1\t3\tdog\nb.wav\t1\t3\tdog\n"},
        {"est": "a.wav\t1\t3\tdog\nb.wav\t1\t3\tdog\n"},
        {"est": "a.wav\tpark\t1\t3\tdog\nb.wav\tbus\t1\t3\tdog\n"},
        {"est/a.txt": "1\t3\tdog\n", "est/b.txt": "1\t3\tdog\n"},
    ],
)
def test_every_form_gives_the_same_scores(run, reference, durations, files):
    folder = {"ref/a.txt": "1\t3\tdog\n4\t6\tcat\n", "ref/b.txt": ""}
    result = run(f"{reference} est {durations} --json", files | folder)
    for section in result["segment"], result["event"]:
        assert [section[name] for name in ("f1", "precision", "recall", "error_rate")] == [0.5, 0.5, 0.5, 1]
        assert section["macro_f1"] == pytest.approx(1 / 3)
    assert (result["clips"], result["notes"]) == (2, [])


def test_false_alarms_an_hour_are_printed_if_durations_are_known(run):
    files = {"est.tsv": HEADER + "a.wav\t1\t3\tdog\nb.wav\t1\t3\tdog\n"}
    assert "by intersection: 180.0" in run("ref.tsv est.tsv --durations durations.tsv", files)  # 1 in 20 s
    assert "by intersection" not in run("ref.tsv est.tsv", files)


def test_brackets_are_explained_only_where_there_are_some(run):
    for names, shown in ("a", False), ("abc", True):
        text = run("all.tsv all.tsv", {"all.tsv": HEADER + "".join(f"{name}\t1\t3\tdog\n" for name in names)})
        assert ("In brackets" in text) == ("(1.00-1.00)" in text) == shown


def test_two_files_of_one_recording_need_not_share_a_name(run):
    result = run("truth.txt found.txt --json", {"truth.txt": "1\t3\tdog\n", "found.txt": "1.1\t3\tdog\n"})
    assert result["event"]["f1"] == 1


@pytest.mark.parametrize("text", ["", HEADER])
def test_an_empty_estimate_scores_0(run, text):
    assert run("ref.tsv est.tsv --json", {"est.tsv": text})["segment"]["f1"] == 0


@pytest.mark.parametrize("name", ["a", "audio/a.wav", "A.wav"])
def test_unknown_files_show_both_spellings(run, name):
    with pytest.raises(SynthkitError, match=rf"est\.tsv name '{name}'.*ref\.tsv.*'a\.wav'"):
        run("ref.tsv est.tsv", {"est.tsv": f"{HEADER}{name}\t1\t3\tdog\n"})


def test_tables_of_one_clip_each_must_name_the_same_clip(run):
    with pytest.raises(SynthkitError, match=r"'b\.wav'.*'a\.wav'"):
        run("one.tsv two.tsv", {"one.tsv": "a.wav\t1\t3\tdog\n", "two.tsv": "b.wav\t1\t3\tdog\n"})


def test_missing_durations_are_an_error(run):
    with pytest.raises(SynthkitError, match=r"short\.tsv.*'b\.wav'"):
        run("ref.tsv ref.tsv --durations short.tsv", {"short.tsv": "filename\tduration\na.wav\t10\n"})


def test_settings_take_effect_and_are_recorded(run):
    files = {"est.tsv": HEADER + "a.wav\t1.4\t9\tdog\n"}
    options = "--segment 5 --collar 0.5 --onsets-only --dtc 0.1 --gtc 0.2 --keep-overlaps --audio real"
    result = run(f"ref.tsv est.tsv {options} --json", files)
    assert list(result["settings"].values()) == [5, 0.5, None, 0.1, 0.2, False]
    assert [result[section]["hits"] for section in ("segment", "event", "intersection")] == [1, 1, 1]
    assert (result["audio"], result["inputs"]["estimate"]) == ("real", "est.tsv")


def test_a_generated_dataset_is_marked_as_synthetic_and_its_recordings_are_resampled(run, tmp_path):
    generate(load_recipe(write_recipe(tmp_path), {"splits": {"test": 20}}), tmp_path / "out", jobs=1)
    for reference in "out/metadata/test.tsv", "out/annotations/test":
        result = run(f"{reference} out/metadata/test.tsv --json", {})
        assert (result["audio"], result["resampling"]["unit"]) == ("synthetic", "recordings")
        # The bank has one tone of each pitch.
        assert [(row["recordings"], row["clips"] > 1) for row in result["classes"].values()] == [
            (1, True)
        ] * 2
        assert result["segment"]["intervals"]["f1"] is None
    assert "unstated origin" in run("out/mine.tsv ref.tsv", {"out/mine.tsv": REFERENCE})
    assert "unstated origin" in run("ref.tsv ref.tsv", {"dataset.json": "{}"})


def test_the_baby_cries_of_esc10s_last_fold_are_two_recordings(run, tmp_path):
    changes = {"audio.sample_rate": 16000, "splits": {"train": 0, "validate": 0, "test": 30}}
    generate(benchmark_recipe("esc10-sed", changes), tmp_path / "out", jobs=1)
    cries = run("out/metadata/test.tsv out/metadata/test.tsv --json", {})["classes"]["baby_cry"]
    assert cries["recordings"] == 2 < cries["clips"]


def test_the_table_shows_what_always_on_would_score(run):
    # Two classes, each active in 2 of 20 segments: 2 * 2 / (2 + 20).
    assert re.search(
        r"Segment +1\.000.*\n +always on +0\.182 ", run("ref.tsv ref.tsv --durations durations.tsv", {})
    )
    assert "Give --durations to get false alarms per hour, and the always-on score" in run(
        "ref.tsv ref.tsv", {}
    )


def test_recordings_come_from_a_table(run):
    table = "filename,event_label,recording\na.wav,dog,x\na.wav,dog,y\na.wav,cat,z\n"
    result = run("ref.tsv ref.tsv --recordings from.csv --json", {"from.csv": table})
    assert [row["recordings"] for row in result["classes"].values()] == [1, 2]
    result = run(
        "ref.tsv ref.tsv --recordings from.csv --json", {"from.csv": "filename,recording\na,x\nb,x\n"}
    )
    assert result["resampling"]["unit"] == "recordings"
    assert result["event"]["intervals"]["f1"] is None


def test_psds_from_scores_and_from_operating_points(run, tmp_path):
    (tmp_path / "scores").mkdir()
    values = np.zeros((10, 2))
    write_scores(tmp_path / "scores/b.tsv", FrameScores.regular(values, 1, ["dog", "cat"]))
    values[1:3, 0] = values[4:6, 1] = 1
    write_scores(tmp_path / "scores/a.tsv", FrameScores.regular(values, 1, ["dog", "cat"]))
    for options in "--scores scores", "--durations durations.tsv --operating-point ref.tsv":
        result = run(f"ref.tsv ref.tsv {options} --json", {})
        assert result["psds1"]["value"] == result["psds2"]["value"] == 1
        assert "PSDS2" in run(f"ref.tsv ref.tsv {options}", {})
    with pytest.raises(SynthkitError, match="with durations"):
        run("ref.tsv ref.tsv --operating-point ref.tsv", {})


def test_the_table_shows_labels_as_they_are(run):
    labels = ["[bold]dog[/]", "[/x] :cat:", "owl\x1b[2J"]
    text = run(
        "odd.tsv odd.tsv", {"odd.tsv": HEADER + "".join(f"a.wav\t1\t3\t{label}\n" for label in labels)}
    )
    assert labels[0] in text and labels[1] in text and r"owl\x1b[2J" in text
    assert "1.000" in text and "Segments of 1 s" in text


def counts(result, section="event"):
    return [result[section][key] for key in ("hits", "misses", "false_alarms")]


def test_detections_in_the_wrong_recordings_score_nothing(run):
    files = {
        "r.csv": "take,start,end,class\n1,1,2,dog\n2,5,6,cat\n",
        "e.csv": "wav,start,end,what\n2,1,2,dog\n1,5,6,cat\n",
    }
    with pytest.raises(SynthkitError, match="--column path=take"):
        run("r.csv e.csv", files)
    result = run("r.csv e.csv --column path=take --column label=what --json", files)
    assert (result["clips"], counts(result)) == (2, [0, 2, 2])


def test_a_unit_is_only_that_of_the_table_whose_times_are_named(run):
    files = {"e.csv": "filename,from,to,label\na.wav,8000,24000,dog\n"}
    result = run("ref.tsv e.csv --column onset=from --column offset=to --column unit=8000Hz --json", files)
    assert counts(result) == [1, 1, 0]


def test_unknown_spans_are_neither_events_nor_errors(run, tmp_path):
    reference = "Audiofilename,Starttime,Endtime,Q\na.wav,1,2,POS\na.wav,4,6,UNK\na.wav,7,8,NEG\n"
    files = {
        "r.csv": reference,
        "e.csv": "Audiofilename,Starttime,Endtime\na.wav,1,2\na.wav,4,5\na.wav,7,8\n",
    }
    (tmp_path / "s").mkdir()
    values = np.array([[0.1, 0.5, 0.1, 0.1, 0.9, 0.9, 0.1, 0.1]]).T
    write_scores(tmp_path / "s/a.tsv", FrameScores.regular(values, 1, ["Q"]))
    result = run("r.csv e.csv --scores s --json", files)
    assert counts(result) == counts(result, "segment") == [1, 0, 1]
    assert result["segment"]["roc_area"]["value"] == result["psds1"]["value"] == 1
    assert "not scored: e.csv:3." in " ".join(result["notes"])


def test_soft_labels_count_from_a_half_and_a_detectors_rows_always(run):
    files = {"soft.txt": "1\t3\tdog\t0.9\n4\t6\tcat\t0.2\n", "hard.txt": "1\t3\tdog\n4\t6\tcat\n"}
    files["scored.txt"] = "onset,offset,label,score\n1,3,dog,0.9\n4,6,cat,0.2\n"
    for arguments, expected in {
        "soft.txt soft.txt": [1, 0, 0],
        "soft.txt hard.txt": [1, 0, 1],
        "hard.txt soft.txt": [1, 1, 0],
        "hard.txt soft.txt --threshold 0.1": [2, 0, 0],
        "hard.txt scored.txt": [2, 0, 0],
        "hard.txt scored.txt --threshold 0.5": [1, 1, 0],
        "scored.txt scored.txt": [1, 0, 0],
    }.items():
        assert counts(run(f"{arguments} --json", files)) == expected, arguments


def test_points_are_left_out_of_intersection_and_psds(run):
    files = {"p.tsv": REFERENCE + "a.wav\t0\t0\tdog\nb.wav\t3.5\t3.5\tdog\n"}
    result = run("p.tsv p.tsv --durations durations.tsv --operating-point p.tsv --json", files)
    assert (counts(result), counts(result, "intersection"), result["psds1"]["value"]) == (
        [4, 0, 0],
        [2, 0, 0],
        1,
    )
    assert "2 of the references have no length" in " ".join(result["notes"])


def test_whole_paths_match_a_table_of_names(run):
    files = {
        "e.csv": "Start (s),End (s),Common name,Confidence,File\n1,3,dog,0.3,D:\\x\\a.wav\n0,3,nocall,1,D:\\x\\b.wav\n"
    }
    assert counts(run("ref.tsv e.csv --json", files)) == [1, 1, 0]
