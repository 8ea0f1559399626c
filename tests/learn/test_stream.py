import io
import json
import signal
import subprocess
import sys
import tracemalloc
from itertools import product

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from synthkit.formats.audio.pipe import AudioPipe
from synthkit.formats.labels import read_labels
from synthkit.learn import Stream, detect
from synthkit.models import Detector, ModelConfig, PostProcessing, save_model
from synthkit.models.causal import is_causal
from synthkit.models.inference import AudioReader, predict_frames, probabilities
from synthkit.recipe.presets import preset
from synthkit.runtime.files import read_json
from tests.learn.tones import write_recipe, write_recording

RATE = 8000
BLOCKS = [{"filters": 6, "kernel": (4, 6), "stride": (4, 2)}, {"filters": 8, "pool": (2, 2)}]
CAUSAL = {"bidirectional": False, "lookahead": 2}
NETWORKS = {
    "windows": {},
    "causal": CAUSAL,
    "causal-gru": CAUSAL | {"recurrent": "gru", "layers": 2, "lookahead": 0, "bands": "flatten"},
    "causal-convolutions": CAUSAL | {"layers": 0, "blocks": [*BLOCKS, {"filters": 4, "kernel": (1, 1)}]},
}


def swells(seconds, rate=RATE, channels=1):
    noise = np.random.default_rng(0).normal(0, 0.05, (channels, round(seconds * rate)))
    times = np.arange(noise.shape[1]) / rate
    return (noise * (1.02 + np.sin(3 * times + np.sin(times)))).astype(np.float32)


def untrained(name):
    """With thresholds that its scores cross often."""
    torch.manual_seed(0)
    features = {"bands": 16, "kind": "logmel" if name == "windows" else "causal"}
    network = {"blocks": BLOCKS, "units": 8} | NETWORKS[name]
    model = Detector(
        ModelConfig(classes=["a", "b"], sample_rate=RATE, window=4, features=features, network=network)
    )
    a, b = np.median(detect(model, swells(8), RATE).scores.values, axis=0).tolist()
    model.postprocessing = {
        "a": PostProcessing(median=3, threshold=a, gap=0.2, shortest=0.1, interpolate=True),
        "b": PostProcessing(step=3, threshold=b),
    }
    return model.eval()


@pytest.fixture(scope="module", params=NETWORKS)
def model(request):
    return untrained(request.param)


def streamed(model, audio, rate, sizes):
    stream, events, at, rng = Stream(model, sample_rate=rate), [], 0, np.random.default_rng(0)
    while at < audio.shape[1]:
        events += stream.push(audio[:, at : (at := at + rng.choice(sizes))])
    return events + stream.finish()


def assert_same(found, expected):
    found, expected = (sorted(each, key=lambda e: (e.label, e.onset)) for each in (found, expected))
    assert [event.label for event in found] == [event.label for event in expected]
    rows = ([(e.onset, e.offset, e.attributes["score"]) for e in each] for each in (found, expected))
    np.testing.assert_allclose(*rows, atol=1e-4)


@pytest.mark.parametrize(
    ("seconds", "rate", "channels", "sizes"),
    [
        (23.37, RATE, 1, [0, 1, 700, 9000]),
        (16, 11025, 2, [4096]),
        (70.1, 16000, 1, [10**7]),
        (2.5, RATE, 1, [333]),
    ],
)
def test_a_stream_gives_the_events_of_the_whole_file(model, tmp_path, seconds, rate, channels, sizes):
    audio = np.diff(swells(seconds, rate, channels))  # nothing in it can pass for a DC offset
    audio[:, 9 * rate : 10 * rate] = 0
    soundfile.write(tmp_path / "a.wav", audio.T, rate, "FLOAT")
    whole = detect(model, tmp_path / "a.wav").events
    assert len(whole) > seconds / 4
    assert_same(streamed(model, audio, rate, sizes), whole)


def test_a_stream_removes_a_dc_offset_too():
    model, audio = untrained("windows"), np.diff(swells(20))
    model.postprocessing["a"] = model.postprocessing["b"]
    assert_same(streamed(model, audio + 0.2, RATE, [5000]), detect(model, audio, RATE).events)


@pytest.mark.parametrize("samples", [0, 1, 640])
def test_a_very_short_stream_ends_cleanly(model, samples):
    audio = swells(1)[:, :samples]
    assert_same(streamed(model, audio, RATE, [100]), detect(model, audio, RATE).events if samples else [])


@pytest.mark.parametrize("name", ["windows", "causal"])
def test_memory_stays_the_same_also_while_an_event_never_ends(name):
    model, held, piece = untrained(name), [], swells(10)
    model.postprocessing["a"] = PostProcessing(threshold=0)
    stream = Stream(model)
    tracemalloc.start()
    for _ in range(2):
        for _ in range(15):
            stream.push(piece)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 15 * 125 * 8
    assert [(event.label, event.onset) for event in stream.active] == [("a", 0)]


def test_a_bad_piece_is_refused_and_does_no_harm():
    model, audio = untrained("causal"), swells(6)
    stream = Stream(model)
    events = stream.push(piece := audio[0, :9999].copy())
    piece[:] = 1  # as a sound card's driver does
    for bad, cause in (
        (np.full(9, np.nan), "NaN"),
        (np.ones((2, 9)), "1 channel"),
        (np.ones((99, 1)), "transpose"),
    ):
        with pytest.raises(sk.SynthkitError, match=cause):
            stream.push(bad)
    assert_same(events + stream.push(audio[:, 9999:]) + stream.finish(), detect(model, audio, RATE).events)
    with pytest.raises(sk.SynthkitError, match="finished"):
        stream.push(audio)


def test_arrays_and_tensors_give_the_events_of_their_file(tmp_path):
    model, integers = untrained("windows"), (swells(6, 16000, 2) * 32768).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", integers.T, 16000)
    floats, whole = integers / 32768, detect(model, tmp_path / "a.wav").events
    for each in integers, floats, floats.mean(axis=0), torch.tensor(floats, requires_grad=True):
        assert_same(detect(model, each, sample_rate=16000).events, whole)
    for arguments, cause in [
        ((floats,), "sample_rate"),
        ((floats, 44.1), "sample_rate"),
        ((floats.T, 16000), "transpose"),
        ((b"RIFF", 16000), "array or a tensor"),
        ((integers.astype(np.uint8), 16000), "uint8"),
        ((tmp_path / "a.wav", 16000), "has its own"),
    ]:
        with pytest.raises(sk.SynthkitError, match=cause):
            detect(model, *arguments)


def raw_scores(model, audio):
    return next(
        predict_frames(model, [AudioReader.of_clip(sk.Clip(audio, RATE), model.config)])
    ).scores.values


@pytest.mark.parametrize("name", list(NETWORKS)[1:])
def test_a_causal_model_runs_as_it_was_trained_and_never_looks_further(name):
    model, audio = untrained(name), swells(4)
    late = model.config.network.lookahead
    with torch.inference_mode():
        trained = probabilities(model, torch.from_numpy(audio[None]))[0][0]
    scores = raw_scores(model, audio)
    np.testing.assert_allclose(scores[: 50 - late], trained[: 50 - late], atol=1e-5)
    audio[:, 30 * model.hop_samples :] *= 5
    changed = np.abs(raw_scores(model, audio) - scores).max(axis=1) > 1e-6
    assert changed.argmax() == 30 - late


@pytest.mark.parametrize("name", list(NETWORKS)[1:])
def test_the_export_of_a_causal_model_carries_its_state(name, tmp_path):
    model, audio = untrained(name), swells(9.6)
    save_model(model, tmp_path / "model")
    files = sk.export(tmp_path / "model", tmp_path / "live.onnx")
    about, session = (
        read_json(tmp_path / "live.onnx.json")["causal"],
        onnxruntime.InferenceSession(files["onnx"]),
    )
    both = np.stack((audio, audio[:, ::-1]))
    for frames in 1, 5:
        state, parts = np.zeros((2, about["state_size"]), np.float32), []
        for piece in np.split(both, 120 // frames, axis=2):
            assert piece.shape[2] == frames * about["frame_samples"]
            events, state = session.run(["events", "next_state"], {"audio": piece, "state": state})
            parts.append(events)
        for row, found in zip(both, np.concatenate(parts, axis=1)[:, about["lookahead"] :], strict=True):
            np.testing.assert_allclose(found, raw_scores(model, row)[: len(found)], atol=1e-4)


def test_the_preset_is_causal():
    parts = {name: getattr(preset("causal"), name) for name in ("sample_rate", "features", "network")}
    assert is_causal(Detector(ModelConfig(classes=["a"], **parts)))


EVENTS = [("low", 1.2, 2.0), ("high", 3.1, 3.7), ("low", 31.0, 31.6)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    recipe = sk.load_recipe(write_recipe(folder), {"train.model": "causal", "splits.test": 0})
    sk.train(recipe, folder / "model", jobs=1)
    return folder / "model"


def test_a_trained_causal_model_reports_each_onset_within_half_a_second(trained, tmp_path):
    audio, rate = soundfile.read(write_recording(tmp_path / "a.wav", 33, EVENTS, 16000, gain=0.1))
    stream, reported = Stream(sk.learn.load_model(trained), rate), {}
    for piece in np.split(audio + 0.2, 33 * 50):
        for event in stream.push(piece) + stream.active:
            reported.setdefault((event.label, event.onset), stream.duration)
    assert [label for label, _ in reported] == [label for label, *_ in EVENTS]
    assert all(0 < at - onset <= 0.5 for at, (_, onset, _) in zip(reported.values(), EVENTS, strict=True))


def piped(content, *arguments):
    return (
        CliRunner()
        .invoke(app, ["detect", *map(str, arguments)], input=content, catch_exceptions=False)
        .stdout
    )


def test_standard_input_gives_the_events_of_the_file(trained, tmp_path):
    path = write_recording(tmp_path / "a.wav", 3.5, [EVENTS[0], ("high", 3.1, 3.5)], 16000, channels=2)
    wav, expected = path.read_bytes(), sk.detect(trained, path)["a.wav"]["events"]
    assert len(expected) == 2
    for content, options in (wav, []), (wav[44:], ["--sample-rate=16000", "--channels=2"]):
        lines = list(
            map(json.loads, piped(content, trained, "-", "--json", "--onsets", *options).splitlines())
        )
        assert [(line["onset"], line["offset"]) for line in lines[::2]] == [
            (e["onset"], None) for e in expected
        ]
        assert lines[1::2] == [pytest.approx(each, abs=1e-4) for each in expected]
    piped(wav, trained, "-", "-o", tmp_path / "live.tsv")
    rows = read_labels(tmp_path / "live.tsv")["stdin"]
    assert [row.weight for row in rows] == pytest.approx([each["score"] for each in expected], abs=1e-4)
    for content, options, cause in [
        (b"", [], "is empty"),
        (wav[44:], [], "--sample-rate"),
        (wav[:30], [], "cut short"),
        (b"fLaC" + wav, ["--sample-rate=8000"], "ffmpeg"),
        (wav, ["--format=raven"], "--format desed"),
        (wav, ["-o", tmp_path / "live.tsv"], "--overwrite"),
        (wav, [path], "with other recordings"),
    ]:
        with pytest.raises(sk.SynthkitError, match=cause):
            piped(content, trained, "-", *options)


def test_an_event_is_printed_while_the_pipe_is_open_and_ctrl_c_ends_the_last(trained, tmp_path):
    wav = write_recording(tmp_path / "a.wav", 3.7, EVENTS[:2]).read_bytes()
    command = [sys.executable, "-m", "synthkit", "detect", trained, "-", "--sample-rate=8000", "--onsets"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(wav[44:])
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(4)]
        process.send_signal(signal.SIGINT)
        lines += process.communicate()[0].splitlines()
    rows = [line.decode().split("\t") for line in lines[1:]]
    assert [(row[3], bool(row[2])) for row in rows] == list(product(("low", "high"), (False, True)))
    assert process.returncode == 0


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(min(size, 101))


@pytest.mark.parametrize(
    "subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"]
)
@pytest.mark.parametrize(
    ("container", "size"), [("WAV", None), ("WAV", 0), ("WAVEX", 2**31), ("RF64", 2**32 - 1)]
)
def test_a_pipe_is_read_as_libsndfile_reads_the_file(subtype, container, size):
    soundfile.write(file := io.BytesIO(), swells(0.1, channels=3).T, RATE, subtype, format=container)
    content = file.getvalue()
    expected, at = soundfile.read(io.BytesIO(content), dtype="float32")[0].T, content.index(b"data") + 4
    if size is None:
        content += b"LIST\x08\0\0\0metadata"
    else:
        content = content[:at] + size.to_bytes(4, "little") + content[at + 4 :]
    pipe = AudioPipe.open(Trickle(content), None, 1, "s16le")
    assert pipe.sample_rate == RATE
    np.testing.assert_array_equal(np.concatenate(list(pipe), axis=1), expected)
