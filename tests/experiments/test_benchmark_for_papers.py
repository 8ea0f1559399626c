"""Several systems, scores by class, real recordings as a condition, and the files for a paper."""

import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.clip import table_events
from synthkit.experiments.benchmark import Function
from synthkit.experiments.benchmark import real as real_clips
from synthkit.experiments.benchmark.results import compare
from tests.experiments.test_benchmark import SNR, TINY, cell, find_tones
from tests.learn.tones import RATE, write_recipe, write_recording

FIELD = {"a": [("low", 1, 2), ("high", 3, 4)], "b": [("low", 0.5, 1.5)], "c": [("high", 2, 3), ("low", 4, 5)]}
HOSTILE = r"[50% of $x_1 & \input{y} #~^"


def only_low(clip):
    return [each for each in find_tones(clip) if each[0] == "low"]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    file = write_recipe(folder := tmp_path_factory.mktemp("tones"))
    for seed, (name, events) in enumerate(FIELD.items()):
        # The last sound of `c` is labelled and cannot be heard.
        write_recording(folder / f"field/{name}.wav", 6, events[: 1 if name == "c" else 2], 16000, seed=seed)
        lines = (f"{onset}\t{offset}\t{label}\n" for label, onset, offset in events)
        (folder / f"field/{name}.txt").write_text("".join(lines))
    field = {"audio": folder / "field", "labels": folder / "field", "split": "test"}

    def with_factors(overrides=(), **factors):
        own = {"splits.test": 12, "recordings.field": field, "benchmark.factors": factors}
        return sk.load_recipe(file, own | dict(overrides))

    return with_factors


def rows(results, factor):
    return {(row["system"], row["name"]): row for row in results["factors"][factor]["conditions"]}


def test_each_system_scores_as_it_does_alone_and_as_evaluate_would(recipe, tmp_path):
    own = recipe(snr=SNR | {"values": [15, -30]})
    both = rows(sk.benchmark(own, tmp_path / "both", systems={"all": find_tones, "low": only_low}), "snr")
    alone = rows(sk.benchmark(own, tmp_path / "alone", only_low), "snr")
    assert list(both) == [("all", "15"), ("all", "-30"), ("low", "15"), ("low", "-30")]
    for key in "scores", "differences":
        assert both["low", "-30"][key] == alone[None, "-30"][key]
    first, second = both["all", "15"], both["low", "15"]
    gap = second["scores"]["segment_f1"]["value"] - first["scores"]["segment_f1"]["value"]
    assert second["system_differences"]["segment_f1"]["value"] == pytest.approx(gap) and gap < -0.1
    assert first["system_differences"] is None
    assert second["per_class"]["low"]["system_differences"]["segment_f1"]["value"] == 0

    clips = dict(zip("abcdefghijkl", sk.Soundscapes(own, "test"), strict=True))
    found = {name: [sk.Event(*e) for e in only_low(sk.Clip(c.audio, RATE))] for name, c in clips.items()}
    expected = sk.metrics.evaluate(
        {name: table_events(c.events) for name, c in clips.items()}, found, resamples=0
    )
    table = list(csv.DictReader((tmp_path / "both/classes.csv").read_text("utf-8-sig").splitlines()))
    written = {(row["system"], row["condition"], row["class"], row["metric"]): row["mean"] for row in table}
    for kind in "segment", "event", "intersection":
        assert second["scores"][f"{kind}_macro_f1"]["value"] == pytest.approx(expected[kind]["macro_f1"])
        for label, scores in expected[kind]["per_class"].items():
            assert float(written["low", "15", label, f"{kind}_f1"]) == pytest.approx(scores["f1"])


def test_the_difference_between_systems_is_paired():
    hits = np.arange(400) % 2 == 0
    _, second = compare([[cell(hits)], [cell(hits & (np.arange(400) >= 40))]], 0, systems=2)
    half = 1.96 * (0.05 * 0.95 / 400) ** 0.5
    assert second["system_differences"]["segment_recall"]["interval"] == pytest.approx(
        [-0.05 - half, -0.05 + half], abs=0.004
    )


def test_a_system_can_be_added_and_only_it_runs(recipe, tmp_path):
    heard, own = [], recipe(snr=SNR | {"values": [15]})
    first = Function(lambda clip: heard.append(clip) or [], version="1")
    sk.benchmark(own, tmp_path, systems={"a": first})
    results = sk.benchmark(own, tmp_path, systems={"a": first, "b": Function(find_tones, version="1")})
    assert len(heard) == 12 and rows(results, "snr")["b", "15"]["scores"]["segment_f1"]["value"] > 0.9


def test_real_recordings_are_a_condition_also_through_files(recipe, tmp_path):
    own = recipe(audio={"recordings": ["synthetic", "field"]})
    results = sk.benchmark(own, tmp_path / "direct", find_tones)
    row = rows(results, "audio")[None, "field"]
    assert (row["audio"], row["clips"], row["recordings"]) == ("real", 3, {"high": 2, "low": 3})
    # Four of five events are there to be found, and one of the three low ones is not.
    assert row["scores"]["event_f1"]["value"] == pytest.approx(8 / 9)
    assert row["per_class"]["low"]["scores"]["event_f1"]["value"] == pytest.approx(4 / 5)
    assert row["scores"]["event_f1"]["interval"][0] < 0.8
    assert (
        results["audio"] == "real and synthetic" and "not paired" in results["factors"]["audio"]["notes"][0]
    )

    (tmp_path / "tables").mkdir()
    for folder in sk.benchmark(own, tmp_path / "out", export=True, jobs=1):
        lines = ["filename,onset,offset,event_label"]
        for path in sorted(folder.glob("audio/test/*.wav")):
            lines += [
                f"{path.name},{a},{b},{label}" for label, a, b in find_tones(sk.Clip(*soundfile.read(path)))
            ]
        (tmp_path / "tables" / f"{folder.name}.csv").write_text("\n".join(lines))
    assert sk.benchmark(own, tmp_path / "out", estimates=tmp_path / "tables")["factors"] == results["factors"]


def test_only_reviewed_spans_are_scored_and_one_recording_has_no_interval(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(real_clips, "_LONGEST", 2)
    (tmp_path / "spans.tsv").write_text("filename\tonset\toffset\na.wav\t0\t3\n")
    field = recipe(snr=SNR).recordings["field"].audio
    one = {
        "audio": field / "a.wav",
        "labels": field / "a.txt",
        "reviewed": tmp_path / "spans.tsv",
        "split": "test",
    }
    own = recipe({"recordings": {"one": one}}, audio={"recordings": ["synthetic", "one"]})
    row = rows(sk.benchmark(own, tmp_path / "out", only_low), "audio")[None, "one"]
    assert (row["clips"], row["scores"]["segment_f1"]["value"]) == (2, 1)
    assert row["scores"]["segment_f1"]["interval"] is row["differences"]["segment_f1"]["interval"] is None


def test_trainings_are_compared_with_a_function_on_real_recordings(recipe, tmp_path):
    factors = {
        "steps": {"changes": "train", "key": "train.steps", "values": [1]},
        "audio": {"recordings": ["field"]},
        "both": {"cross": ["steps", "audio"]},
    }
    systems = {"tones": find_tones, "crnn": "trained"}
    results = sk.benchmark(
        recipe(TINY | {"train.steps": 1}, **factors), tmp_path / "out", systems=systems, jobs=1
    )
    row = rows(results, "both")["crnn", "1, field"]
    assert row["system_differences"]["event_f1"]["value"] < 0 and row["scores"]["psds1"]["value"] is not None
    again = recipe(audio=factors["audio"])
    saved = sk.benchmark(
        again, tmp_path / "saved", systems={"m": tmp_path / "out" / row["models"][0]}, jobs=1
    )
    assert rows(saved, "audio")["m", "field"]["scores"] == row["scores"]


@pytest.mark.parametrize(
    ("changes", "systems", "cause"),
    [
        ({"benchmark.factors.audio.recordings": ["feild"]}, {"a": only_low}, "did you mean 'field'"),
        ({"recordings.field.split": "train"}, {"a": only_low}, "needs strong `labels` and `split: test`"),
        ({"benchmark.factors.x": {"cross": ["snr", "audio"]}}, {"a": only_low}, "nothing differs"),
        ({}, {"a": "nowhere"}, "not a folder"),
        ({}, [only_low], "must map"),
        ({}, {}, "must map"),
    ],
)
def test_mistakes_surface_before_anything_is_written(recipe, tmp_path, changes, systems, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        sk.benchmark(
            recipe(changes, snr=SNR, audio={"recordings": ["field"]}), tmp_path / "out", systems=systems
        )
    assert not (tmp_path / "out").exists()


def test_tables_and_figures_hold_the_results_and_keep_names_as_text(recipe, tmp_path):
    def run(figures):
        own = recipe({"benchmark.figures": figures}, **{"../SNR": SNR | {"values": [15, -30]}})
        return sk.benchmark(own, tmp_path, systems={"all": find_tones, HOSTILE: only_low})

    results = run("svg")
    score = rows(results, "../SNR")[HOSTILE, "15"]["scores"]["segment_f1"]
    table = (tmp_path / "paper/snr-scores.tex").read_text()
    name = r"{[}50\% of \$x\_1 \& \textbackslash{}input\{y\} \#\textasciitilde{}\textasciicircum{}"
    assert f"\n{name} & $15$ & ${score['value']:.3f}_{{{score['interval'][0]:.2f}}}" in table
    for path in tmp_path.glob("paper/*.tex"):
        (columns,) = re.findall(r"\\begin\{tabular\}\{(\w+)\}", text := path.read_text())
        assert {len(re.split(r"(?<!\\)&", line)) for line in text.splitlines() if line.endswith("\\\\")} == {
            len(columns)
        }
    assert r"\mathbf{-" in (tmp_path / "paper/snr-system_differences.tex").read_text()
    texts = ElementTree.parse(tmp_path / "paper/snr-segment_f1.svg").getroot().itertext()
    assert {HOSTILE, "../SNR", "Segment F1"} <= set(texts)

    (tmp_path / "paper/mine.svg").write_text("mine")
    files = run("pdf")["paper_files"]
    assert {f"paper/{path.name}" for path in (tmp_path / "paper").iterdir()} == {*files, "paper/mine.svg"}
    pdf = (tmp_path / "paper/snr-segment_f1.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"CreationDate" not in pdf


def test_the_command_compares_systems(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.yaml").write_text(recipe(snr=SNR | {"values": [15]}).to_yaml())
    (tmp_path / "mine.py").write_text("on = lambda clip: [('low', 0, 2)]\noff = lambda clip: []\n")
    command = ["benchmark", "r.yaml", "-o", "out", "--system", "on=mine.py:on", "--system"]
    assert re.search(
        r"Minus on.*\| off: 15 .* -0\.\d+ \[",
        CliRunner().invoke(app, [*command, "off=mine.py:off"]).stdout,
        re.S,
    )
    assert "a name of its own" in str(CliRunner().invoke(app, [*command, "on=mine.py:off"]).exception)
