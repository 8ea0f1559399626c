import json

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from synthkit.experiments.run import run
from synthkit.formats.labels import read_labels
from synthkit.learn import detect, load_model
from synthkit.metrics import evaluate
from tests.learn.tones import write_recording
from tests.report.pages import (
    SCRIPT,
    chart,
    decoded,
    extent,
    hover_texts,
    loaded_durations,
    overflows,
    position,
    tones_recipe,
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Some tones are too faint to find. The real test set is one long recording, labelled where it is noise."""
    folder = tmp_path_factory.mktemp("run")
    audio, rate = soundfile.read(day := write_recording(folder / "field/day.wav", 100, [("low", 75, 76)]))
    # So short a training may raise hundreds of false alarms, depending on the CPU. Silence never has one.
    audio[: 58 * rate] = audio[87 * rate :] = 0
    soundfile.write(day, audio, rate)
    rows = "".join(f"day.wav\t{onset}\t{onset + 0.5}\tdog\n" for onset in range(60, 85))
    (folder / "field.tsv").write_text("filename\tonset\toffset\tevent_label\n" + rows)
    field = {"audio": str(folder / "field"), "labels": str(folder / "field.tsv"), "split": "test"}
    settings = {"train.steps": 36, "train.check_every": 12, "train.tasks": "both", "splits.train": 40}
    settings |= {"scenes.hiss.events.0.snr": {"uniform": [-40, 10]}}
    recipe = tones_recipe(folder, recordings={"field": field}, **settings)
    return recipe, folder / "out", run(recipe, folder / "out", jobs=1)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_has_every_part_and_names_stay_text(made, visit, width):
    _, out, results = made
    page = visit(out / "report.html", width)
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    titles = set(page.locator("figure h3").all_inner_texts())
    assert titles >= {"Class balance", "Duration", "SNR", "Polyphony", "Co-occurrence", "Training loss"}
    assert titles >= {"Validation score", "Recall by SNR", "Recall by polyphony", "PSD-ROC of PSDS1"}
    assert not overflows(page) and page.locator("script").count() == 1
    row = page.locator("table.classes").nth(1).locator("tr", has_text=SCRIPT).locator("td").all_inner_texts()
    assert row[2].split()[0] == f"{results['test_synthetic']['segment']['per_class'][SCRIPT]['f1']:.3f}"
    assert (
        f"always on: {results['test']['segment']['always_on_f1']:.3f}"
        in page.locator(".tiles").first.inner_text()
    )
    assert chart(page, "Validation score").locator(".dot").count() == 3
    assert loaded_durations(page) == pytest.approx([30] + [2] * 6, abs=0.01)


def test_recall_in_bins_adds_up_to_the_reported_recall(made, visit):
    _, out, results = made
    outcomes, scores = json.loads((out / "model/outcomes.json").read_text()), results["test_synthetic"]
    assert scores["intersection"]["hits"] > 0 and not outcomes["test"]["recall_by_snr"]
    for factor in "snr", "polyphony":
        rows = outcomes["test_synthetic"][f"recall_by_{factor}"]
        assert sum(row["events"] * row["value"] for row in rows) == pytest.approx(
            scores["intersection"]["hits"]
        )
        assert sum(row["events"] for row in rows) == sum(own["events"] for own in scores["classes"].values())
    shown = hover_texts(chart(visit(out / "report.html"), "Recall by polyphony").locator(".dot"))
    assert f"test_synthetic, 1: {rows[0]['value']:.3g}, {rows[0]['events']} events" in shown


def test_the_worst_clip_is_the_worst_by_detect_and_evaluate(made, visit):
    _, out, _ = made
    model, errors, found = load_model(out), {}, {}
    references = read_labels(out / "data/metadata/test.tsv")
    for name, events in references.items():
        found[name] = detect(model, out / "data/audio/test" / name).events
        counts = evaluate({name: events}, {name: found[name]}, resamples=0)["intersection"]
        errors[name] = counts["misses"] + counts["false_alarms"]
    player = visit(out / "report.html").locator(".player").nth(1)
    name = player.locator("h3").inner_text() + ".wav"
    assert player.locator(".flawed").count() == errors[name] == max(errors.values())
    assert player.locator("h4").all_text_contents() == ["Reference", "Prediction"]
    line = player.locator("h4").last.bounding_box()["y"]
    for events, above in (references[name], True), (found[name], False):
        marks = [mark for mark in player.locator(".mark").all() if (mark.bounding_box()["y"] < line) == above]
        drawn = sorted(extent(mark, player) for mark in marks)
        np.testing.assert_allclose(drawn, sorted((e.onset / 2, e.offset / 2) for e in events), atol=0.01)
    assert np.corrcoef(decoded(player), soundfile.read(out / "data/audio/test" / name)[0])[0, 1] > 0.95


def test_a_long_recording_shows_its_worst_stretch_on_its_own_clock(made, visit):
    player = visit(made[1] / "report.html").locator(".player").first
    start = float(player.get_attribute("data-start"))
    loud = np.flatnonzero(decoded(player)[:240_000].reshape(3000, 80).std(axis=1) > 0.2) / 100
    assert 50 < start < 65 and start + loud[[0, -1]] == pytest.approx([75, 76], abs=0.02)
    player.get_by_title("dog, 70.00 to 70.50 s").first.click()
    expect(player.locator("audio")).to_have_js_property("paused", True)
    assert position(player) == pytest.approx(70.5 - start, abs=0.001)
    assert player.locator(".clock").inner_text() == "70.50 s"


def test_a_finished_run_writes_the_same_report_again(made):
    recipe, out, results = made
    first = (out / "report.html").read_bytes()
    (out / "report.html").unlink()
    assert run(recipe, out, jobs=1) == results and (out / "report.html").read_bytes() == first
