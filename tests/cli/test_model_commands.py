import json
import subprocess
import sys
import tracemalloc

import numpy as np
import onnxruntime
import pytest
import soundfile
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.errors import SynthkitError
from synthkit.formats.labels import read_labels
from synthkit.formats.scores import FrameScores, read_scores
from synthkit.learn import detect, load_model
from synthkit.models.inference import majority
from synthkit.postprocessing import PostProcessing, postprocess
from tests.learn.tones import write_recipe, write_recording

# Windows last 2 s and start 1.52 s apart, so most of these cross an edge.
EVENTS = [("low", 1.2, 2.2), ("high", 2.8, 3.7), ("low", 4.3, 5.2), ("high", 7.2, 8.2), ("low", 9.9, 10.5)]
NAME = "<script>alert(1)</script>"


def synthkit(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    recipe = write_recipe(tmp_path_factory.mktemp("tones"))
    return ["run", recipe, "-j1", "--set=train.tasks=both", "--set=train.steps=160", f"--set=name={NAME}"]


@pytest.fixture(scope="module")
def run(run_command, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert "Segment" in synthkit(*run_command, "-o", out)
    return out


def assert_found(events):
    assert [event.label for event in events] == [label for label, *_ in EVENTS]
    times = [(event.onset, event.offset) for event in events]
    np.testing.assert_allclose(times, [span for _, *span in EVENTS], atol=0.13)


def test_run_writes_its_four_parts(run, run_command):
    assert sorted(path.name for path in run.iterdir()) == ["data", "model", "report.html", "results.json"]
    results = json.loads((run / "results.json").read_text())
    for split in "validate", "test":
        for kind in "segment", "event":
            assert results[split][kind].keys() >= {"f1", "precision", "recall", "error_rate", "macro_f1"}
    assert results["test"]["segment"]["f1"] > 0.9 and results["run"]["dataset"]["clips"] == 260
    page = (run / "report.html").read_text()
    assert f"{results['test']['event']['per_class']['low']['f1']:.3f}" in page and "Scene accuracy" in page
    assert "&lt;script&gt;" in page and NAME not in page
    assert json.loads(synthkit(*run_command, "-o", run, "--json")) == results


def test_detect_and_evaluate_give_the_scores_of_the_run(run, tmp_path):
    synthkit(
        "detect", run, run / "data/audio/test", "-o", tmp_path / "found.tsv", "--scores", tmp_path / "scores"
    )
    tables = run / "data/metadata"
    options = "--durations", tables / "test_durations.tsv", "--scores", tmp_path / "scores", "--json"
    scored = json.loads(synthkit("evaluate", tables / "test.tsv", tmp_path / "found.tsv", *options))
    reported = json.loads((run / "results.json").read_text())["test"]
    for kind, name in ("segment", "f1"), ("event", "f1"), ("psds1", "value"):
        assert scored[kind][name] == pytest.approx(reported[kind][name], abs=1e-4)


def test_run_refuses_before_it_renders(run_command, tmp_path):
    with pytest.raises(SynthkitError, match="validate"):
        synthkit(*run_command, "-o", tmp_path / "out", "--set=splits.validate=0")
    without_torch = "import sys; sys.modules['torch'] = None; from synthkit.cli import main; main()"
    command = [sys.executable, "-c", without_torch, *run_command, "-o", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and '"torch<3' in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "rate", "channels", "gain"),
    [("a.wav", 8000, 1, 1), ("a.wav", 8000, 1, 10), ("a.wav", 8000, 1, 0.1), ("a.flac", 44100, 2, 1)],
)
def test_events_stay_whole_at_any_level_rate_and_channel_count(run, tmp_path, name, rate, channels, gain):
    found = detect(load_model(run), write_recording(tmp_path / name, 10.5, EVENTS, rate, channels, gain))
    assert_found(found.events)
    assert found.scene == "hiss" and found.scores.edges[-1] == 10.5


def test_silence_and_a_single_sample_hold_no_events(run, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(30000), 8000)
    soundfile.write(tmp_path / "tiny.wav", np.zeros(1), 48000)
    assert synthkit("detect", run, tmp_path).splitlines()[1:] == ["silence.wav\t\t\t\t", "tiny.wav\t\t\t\t"]


def test_memory_does_not_follow_the_length(run, tmp_path):
    model, peaks = load_model(run), []
    for minutes in 8, 24:
        path = write_recording(tmp_path / "long.wav", 60 * minutes, EVENTS)
        tracemalloc.start()
        detect(model, path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 16 * 60 * 8000 * 4


@pytest.mark.parametrize("form", ["desed", "audacity", "raven"])
def test_tables_read_back(run, tmp_path, form):
    for site in "north", "south":
        write_recording(tmp_path / "audio" / site / "day.wav", 10.5, EVENTS)
    command = "detect", run / "model", tmp_path / "audio", "--format", form, "-o", tmp_path / "out.tsv"
    assert synthkit(*command).endswith("out.tsv: 10 event(s) in 2 recording(s)\n")
    tables = read_labels(tmp_path / "out.tsv")
    assert [name.removesuffix(".wav") for name in tables] == ["north/day", "south/day"]
    for events in tables.values():
        assert_found(events)
    with pytest.raises(SynthkitError, match="--overwrite"):
        synthkit(*command)
    synthkit(*command, "--overwrite")


def test_json_scenes_and_thresholds(run, tmp_path):
    path = write_recording(tmp_path / "a.wav", 10.5, EVENTS)
    found = json.loads(synthkit("detect", run, path, "--json"))["a.wav"]
    assert len(found["events"]) == 5 and all(0.5 < event["score"] <= 1 for event in found["events"])
    assert synthkit("detect", run, path, "--format=scenes") == "filename\tscene_label\na.wav\thiss\n"
    assert json.loads(synthkit("detect", run, path, "--json", "--threshold=1"))["a.wav"]["events"] == []


def test_the_function_takes_text_for_paths_and_has_written_when_it_returns(run, tmp_path):
    path = write_recording(tmp_path / "a.wav", 10.5, EVENTS)
    found = sk.detect(str(run), str(path), str(tmp_path / "out.tsv"))
    assert_found(read_labels(tmp_path / "out.tsv")["a.wav"])
    assert found == json.loads(synthkit("detect", run, path, "--json"))
    for wrong in {"format": "csv"}, {"device": "tpu"}, {"threshold": "high"}, {"out": 3.5}, {"audio": None}:
        with pytest.raises(SynthkitError, match=str(*wrong.values())):
            sk.detect(run, **{"audio": path} | wrong)


@pytest.mark.parametrize(
    "call", ["train('demo', 'out')", "detect('model', 'a.wav')", "export('model', 'out')"]
)
def test_without_the_extra_a_function_says_what_to_install(call):
    program = f"import sys; sys.modules['torch'] = None; import synthkit as sk\ntry: sk.{call}\n"
    program += "except sk.SynthkitError as error: print(error)"
    assert b'"torch<3' in subprocess.check_output([sys.executable, "-c", program])


def test_a_tied_vote_names_no_scene():
    assert majority(np.eye(2, dtype=np.float32), ["a", "b"]) is None
    assert majority(np.array([[0.4, 0.6], [0.4, 0.6], [1, 0]], np.float32), ["a", "b"]) == "b"


def test_detect_names_what_is_wrong(run, tmp_path):
    one, other = (write_recording(tmp_path / site / "day.wav", 1, []) for site in ("north", "south"))
    twin = write_recording(tmp_path / "north/day.flac", 1, [])
    (tmp_path / "broken.wav").write_text("not audio")
    for arguments, cause in [
        ((run, one, other), "both be listed"),
        ((run, one, twin, "--scores", tmp_path / "out"), "both be written"),
        ((run, one, twin, "--format=raven"), "-o"),
        ((run, one, "--format=raven", "-o", twin), "day.flac: is a file"),
        ((run, tmp_path / "broken.wav", "-o", tmp_path / "out"), "broken.wav"),
        ((run, tmp_path / "nothing.wav"), "no such recording"),
        ((tmp_path, one), "not a trained model"),
        ((run, one, "-o", one, "--overwrite"), "is an input of this command"),
        ((run, one, "-o", run / "model/model.json", "--overwrite"), "is an input of this command"),
        ((run, one, "--threshold=nan"), "from 0 to 1"),
    ]:
        with pytest.raises(SynthkitError, match=cause):
            synthkit("detect", *arguments)
    assert not (tmp_path / "out").exists()


def test_the_export_finds_what_detect_finds(run, tmp_path):
    synthkit("export", run, "-o", tmp_path / "tones.onnx")
    beside = json.loads((tmp_path / "tones.onnx.json").read_text())
    path = write_recording(tmp_path / "a.wav", 2, [("low", 0.2, 0.9), ("high", 1.1, 1.8)])
    synthkit("detect", run, path, "--scores", tmp_path / "scores")
    audio = soundfile.read(path, dtype="float32")[0][None, None]
    events, scenes = onnxruntime.InferenceSession(tmp_path / "tones.onnx").run(None, {"audio": audio})
    raw = FrameScores.regular(events[0], beside["hop"], beside["design"]["classes"])
    (found,), (scores,) = postprocess(
        [raw], {name: PostProcessing(**each) for name, each in beside["decisions"].items()}
    )
    np.testing.assert_allclose(scores.values, read_scores(tmp_path / "scores")["a"].values, atol=1e-4)
    assert len(found) == 2 and found == detect(load_model(run), path).events
    assert majority(scenes[0], beside["design"]["scenes"]) == "hiss"
