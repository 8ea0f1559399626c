"""Many recordings, Raven's bands, and the scores of other systems."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.experiments.detect import work
from synthkit.formats.labels import read_labels
from synthkit.formats.scores import FrameScores, write_scores
from synthkit.models import Detector, ModelConfig, save_model
from tests.learn.tones import PITCHES, write_recording


class Loudest(torch.nn.Module):
    def __init__(self, channels, bands):
        super().__init__()

    def forward(self, features):
        return torch.nn.functional.avg_pool1d(features.amax(dim=2), 4).transpose(1, 2)


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    config = ModelConfig(classes=["tone"], sample_rate=8000, window=3, network=None, features={"bands": 32})
    model, folder = Detector(config, Loudest), tmp_path_factory.mktemp("model")
    with torch.no_grad():
        model.head.weight[:], model.head.bias[:] = 1, -12
    save_model(model, folder)
    return partial(sk.detect, folder, module=Loudest, jobs=1)


@pytest.fixture
def season(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "_BUNDLE", 12)
    for day in range(9):
        write_recording(tmp_path / f"season/site{day % 2}/{day}.wav", 2, [("low", 0.1 * day, 1.5)], seed=day)
    return tmp_path / "season"


def contents(folder):
    return {path.relative_to(folder): path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


def count_scored(monkeypatch, stop_after=None):
    scored, result = [], work._result

    def counting(job, detector, task, found):
        if len(scored) == stop_after:
            raise KeyboardInterrupt
        scored.append(task.name)
        return result(job, detector, task, found)

    monkeypatch.setattr(work, "_result", counting)
    return scored


@pytest.mark.parametrize("form", ["desed", "raven"])
def test_a_stopped_detection_goes_on_and_ends_with_the_same_files(
    detect, season, tmp_path, monkeypatch, form
):
    def into(name, **more):
        return detect(
            season, tmp_path / name / "events", format=form, scores=tmp_path / name / "scores", **more
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        count_scored(patch, stop_after=7)
        into("stopped")
    (journal,) = (tmp_path / "stopped").rglob("results.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])  # the sixth recording's line
    (tmp_path / "stopped/scores/site0/0.tsv").unlink()
    write_recording(season / "site0/2.wav", 2.5, [("high", 1, 2)])
    with pytest.raises(sk.SynthkitError, match="threshold was None"):
        into("stopped", threshold=0.9)
    scored = count_scored(monkeypatch)
    resumed = into("stopped")
    assert scored == [
        "site0/0.wav",
        "site0/2.wav",
        "site1/1.wav",
        "site1/3.wav",
        "site1/5.wav",
        "site1/7.wav",
    ]
    assert all(result["events"] for result in resumed.values()) and list(resumed) == list(into("whole"))
    assert contents(tmp_path / "stopped") == contents(tmp_path / "whole")
    with pytest.raises(sk.SynthkitError, match="already exists"):
        into("stopped")


def test_unreadable_recordings_are_named_at_the_end_and_cost_no_other(detect, season, tmp_path, monkeypatch):
    whole = detect(season)
    (season / "site0/0.wav").write_text("not audio")
    (season / "site1/3.wav").write_bytes(b"")
    soundfile.write(season / "site0/4.wav", [0.1, np.nan] * 999, 8000, "FLOAT")
    (season / "gone.wav").symlink_to(tmp_path / "nowhere")
    bad = ["gone.wav", "site0/0.wav", "site0/4.wav", "site1/3.wav"]
    with pytest.raises(sk.SynthkitError, match="4 of 10 recordings") as caught:
        detect(season, tmp_path / "events.tsv")
    assert list(caught.value.failures) == bad and all(name in str(caught.value) for name in bad)
    assert (
        list(caught.value.results)
        == list(read_labels(tmp_path / "events.tsv"))
        == [n for n in whole if n not in bad]
    )
    for name in bad:
        (season / name).unlink()
    write_recording(season / bad[1], 2, [])
    with pytest.raises(sk.SynthkitError, match="already exists"):
        detect(season, tmp_path / "events.tsv")
    scored = count_scored(monkeypatch)
    assert len(detect(season, tmp_path / "events.tsv", overwrite=True)) == 7 and scored == [bad[1]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.tsv", "season"]


def test_workers_write_what_one_process_writes(season, tmp_path):
    torch.manual_seed(0)
    save_model(Detector(ModelConfig(classes=["tone"], sample_rate=8000)), tmp_path / "model")
    (season / "bad.wav").write_text("not audio")
    for jobs in 1, 2:
        out = tmp_path / str(jobs)
        with pytest.raises(sk.SynthkitError, match="1 of 10"):
            sk.detect(tmp_path / "model", season, out / "events.tsv", threshold=0.01, jobs=jobs)
    one, two = (read_labels(tmp_path / f"{jobs}/events.tsv") for jobs in (1, 2))
    assert len(one) == 9 and list(one) == list(two)
    assert [rows[0].weight for rows in one.values()] == pytest.approx(
        [r[0].weight for r in two.values()], abs=2e-6
    )


def test_each_raven_box_has_its_own_band(detect, tmp_path):
    events = [("low", 1, 1.6), ("high", 4, 4.5), ("middle", 7, 7.7)]
    detect(write_recording(tmp_path / "a.wav", 9, events, 16000), tmp_path / "out", format="raven")
    for row, (label, *_) in zip(read_labels(tmp_path / "out")["a"], events, strict=True):
        assert 0.7 * PITCHES[label] < row.band[0] < PITCHES[label] < row.band[1] < 1.4 * PITCHES[label]


def write_system(folder, seed):
    """In a bout, the scores only fall to half between the events; and some bouts are faint."""
    rng, rows = np.random.default_rng(seed), ["filename\tonset\toffset\tevent_label\n"]
    folder.mkdir()
    for clip in range(6):
        values = np.repeat([0] + [1, 0.5] * 9 + [1, 0], lengths := rng.integers(8, 15, 21))
        edges = lengths.cumsum()[:-1].reshape(-1, 2) / 10
        rows += [f"{clip}.wav\t{onset}\t{offset}\tchew\n" for onset, offset in edges]
        write_scores(
            folder / f"{clip}.tsv", FrameScores.regular(values[:, None] * [0.9, 0.3][clip % 2], 0.1, ["chew"])
        )
    folder.with_suffix(".tsv").write_text("".join(rows))


def test_the_scores_of_any_system_become_events_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_system(tmp_path / "validate", 0), write_system(tmp_path / "test", 1)
    tuning = ["--validate-scores=validate", "--validate-labels=validate.tsv", "--tune=f1=event"]
    saving = ["-o", "found.tsv", "--save-settings=boxes.json", "--save-scores=boxes"]
    program = "import sys; sys.modules['torch'] = None; from synthkit.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "postprocess", "test", *tuning, *saving], check=True)
    boxes, plain = (
        sk.evaluate("test.tsv", "found.tsv", scores=each, resamples=0) for each in ("boxes", "test")
    )
    assert boxes["event"]["f1"] == boxes["psds1"]["value"] == 1 > plain["psds1"]["value"]
    again = CliRunner().invoke(app, ["postprocess", "test", "--settings=boxes.json", "--json"]).stdout
    assert sum(map(len, json.loads(again)["events"].values())) == 60

    (tmp_path / "other.json").write_text('{"decisions": {"bite": {}}}')
    (tmp_path / "wrong.json").write_text('{"decisions": {"chew": {"threshold": 2}}}')
    (tmp_path / "logits").mkdir()
    write_scores(tmp_path / "logits/a.tsv", FrameScores.regular(np.array([[-3.0]]), 1, ["chew"]))
    for arguments, cause in [
        ({"settings": None}, "give either"),
        ({"settings": "other.json"}, "no settings for 'chew'"),
        ({"settings": "wrong.json"}, "wrong.json.*threshold"),
        ({"scores": "logits"}, "sigmoid"),
        ({"out": "found.tsv"}, "already exists"),
        ({"save_scores": "test", "overwrite": True}, "is an input"),
    ]:
        with pytest.raises(sk.SynthkitError, match=cause):
            sk.postprocess(**{"scores": "test", "settings": "boxes.json"} | arguments)
