"""Models that localise. Directions are checked on plane waves that are made here, by the textbook's formulas."""

import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch

import synthkit as sk
from synthkit.learn import SoundscapeDataset, collate, loop
from synthkit.learn.batch_augment import BatchMixup, FilterAugment, FrameShift
from synthkit.learn.localization import direction_loss, keeping_directions
from synthkit.learn.setup import prepare_training
from synthkit.models import Detector, ModelConfig, PostProcessing
from testkit.workshop import bank, recipe

RATE = 8000
FEATURES = {"kind": "intensity", "bands": 18, "window": 0.032, "hop": 0.025}
NETWORK = {"blocks": [{"filters": 8, "stride": [2, 4], "kernel": [4, 4]}], "units": 16}


def unit(azimuth, elevation):
    a, e = np.radians(azimuth), np.radians(elevation)
    return np.array([np.cos(a) * np.cos(e), np.sin(a) * np.cos(e), np.sin(e) + 0 * a])


def noise_band(low, high, seconds, seed=0):
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(0, 0.1, round(seconds * RATE)))
    hertz = np.fft.rfftfreq(round(seconds * RATE), 1 / RATE)
    return np.fft.irfft(spectrum * (low < hertz) * (hertz < high))


def plane_wave(array, sound, azimuth, elevation):
    x, y, z = towards = unit(azimuth, elevation)
    if array == "tetra":
        places = 0.042 * unit(np.array([45, -45, 135, -135]), np.array([35, -35, -35, 35])).T
        phases = 2j * np.pi * np.fft.rfftfreq(len(sound), 1 / RATE) * (places @ towards / 343)[:, None]
        return np.fft.irfft(np.fft.rfft(sound) * np.exp(phases))
    return np.array([gain * sound for gain in ((1, y, z, x) if array == "foa" else (1 + y, 1 - y))])


def untrained(array):
    torch.manual_seed(0)
    form = {"channels": 2 if array == "stereo" else 4, "sample_rate": RATE, "window": 2, "array": array}
    model = Detector(ModelConfig(classes=["a", "b"], features=FEATURES, network=NETWORK, **form)).eval()
    model.postprocessing = dict.fromkeys("ab", PostProcessing(threshold=0.01))
    return model


@pytest.mark.parametrize(("array", "tolerance"), [("foa", 0.001), ("tetra", 0.06), ("stereo", 0.001)])
def test_intensity_points_at_a_plane_wave(array, tolerance):
    frontend = untrained(array).frontend
    for azimuth, elevation in (30, 20), (-135, -50), (100, 0):
        audio = torch.from_numpy(plane_wave(array, noise_band(50, 3900, 0.5), azimuth, elevation))
        found = frontend.extract(audio[None])[0, 1:, 1:8, 2:-2].mean(dim=(1, 2))
        expected = unit(azimuth, elevation)
        np.testing.assert_allclose(found, expected[1:2] if array == "stereo" else expected, atol=tolerance)


def test_a_moving_source_is_followed_across_windows_and_across_the_back():
    sound = noise_band(50, 3900, 5.03)
    azimuth = 150 + 20 * np.arange(len(sound)) / RATE
    event = sk.learn.detect(untrained("foa"), plane_wave("foa", sound, azimuth, 25), RATE).events[0]
    assert (event.onset, event.offset) == (0, 5.03)
    found = event.direction_at([1, 2, 3, 4])
    np.testing.assert_allclose(found[:, :2], [[170, 25], [-170, 25], [-150, 25], [-130, 25]], atol=3)


@pytest.mark.parametrize("array", ["foa", "tetra", "stereo"])
def test_the_exported_graph_gives_the_same_directions(tmp_path, array):
    sk.models.save_model(model := untrained(array), tmp_path / "model")
    sk.export(tmp_path / "model", tmp_path / "model.onnx")
    audio = np.stack([plane_wave(array, noise_band(50, 3900, 1.3), at, 10) for at in (40, -20)]).astype("f")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    events, accdoa, distances = session.run(["events", "accdoa", "distances"], {"audio": audio})
    np.testing.assert_allclose(np.linalg.norm(accdoa, axis=3), events, atol=1e-4)
    found = sk.learn.detect(model, audio[1], RATE)
    np.testing.assert_allclose(accdoa[1], found.accdoa, atol=2e-3)
    np.testing.assert_allclose(distances[1], found.distances, rtol=1e-2)
    assert (accdoa[0, ..., 1] > 0).all() and (accdoa[1, ..., 1] < 0).all()


def test_other_channels_are_refused(tmp_path):
    sk.models.save_model(model := untrained("foa"), tmp_path / "model")
    soundfile.write(tmp_path / "mono.wav", mono := noise_band(50, 3900, 1), RATE)
    for call in (
        lambda: sk.learn.detect(model, mono, RATE),
        lambda: sk.learn.Stream(model).push(mono),
        lambda: sk.detect(tmp_path / "model", tmp_path / "mono.wav", jobs=1),
    ):
        with pytest.raises(sk.SynthkitError, match=r"has 1 channel.*needs the 4 of the array foa"):
            call()
    with pytest.raises(sk.SynthkitError, match="from the array tetra"):
        sk.learn.detect(model, sk.Clip(np.tile(mono, (4, 1)), RATE, array="tetra"))


def two_items(array="foa"):
    channels = 2 if array == "stereo" else 4
    events = [sk.Event("a", 0, 0.2, direction=sk.Direction(at, 0, 2)) for at in (90, 180)]
    clips = [sk.Clip(np.zeros((channels, size)), RATE, events, array=array) for size in (3200, 1600)]
    data = SoundscapeDataset(clips, hop=0.1)
    return collate([data[0], data[1]])


def test_batches_carry_directions():
    batch, features = two_items(), torch.randn(2, 4, 8, 4)
    assert (
        batch["accdoa"].shape == (2, 4, 3, 1, 3)
        and batch["distances"][:, :, 1, 0].tolist() == [[2, 2, 0, 0]] * 2
    )
    assert batch["accdoa"][0, 0, 1, 0, 0] == -1 == -two_items("stereo")["accdoa"][0, 0, 1, 0, 0]
    _, shifted = FrameShift(shift=0.5)(features, batch)
    assert torch.equal(shifted["accdoa"][:, :, 0].norm(dim=3), shifted["targets"])
    assert not torch.equal(shifted["targets"], batch["targets"])
    filtered, _ = keeping_directions([FilterAugment(gain=3)])[0](features, batch)
    torch.testing.assert_close(filtered, features + torch.tensor([3, 0, 0, 0])[:, None, None])
    with pytest.raises(sk.SynthkitError, match="tracks=0"):
        BatchMixup()(features, batch)


def test_the_loss_is_to_the_nearest_source():
    def loss(azimuth, metres=2):
        found = torch.tensor([*unit(azimuth, 0), np.log(metres)]).float()
        return direction_loss(found.expand(2, 4, 1, 4), two_items()).item()

    assert loss(90) == pytest.approx(loss(180), abs=1e-6) and loss(90) < 0.01
    assert loss(90) < loss(100) < loss(135) < loss(-45) and loss(90, 4) > loss(90)


@pytest.fixture(scope="module")
def bands(tmp_path_factory):
    sounds = {"low": noise_band(200, 900, 0.8), "high": noise_band(1500, 3000, 0.8)}
    position = {"elevation": {"uniform": [-30, 30]}, "speed": {"uniform": [-30, 30]}}
    pools = [
        {"labels": [label], "count": {"integers": [0, 1]}, "snr": 15, "position": position}
        for label in sounds
    ]
    train = {
        "model": "seld",
        "steps": 80,
        "batch_size": 6,
        "check_every": 40,
        "learning_rate": 0.05,
        "workers": 0,
    }
    return recipe(
        bank(tmp_path_factory.mktemp("bank"), RATE, sounds),
        {"background": {"noise": "white"}, "events": pools},
        rate=RATE,
        duration=1.2,
        array="foa",
        splits={"train": 4, "validate": 12, "test": 12},
        train=train | {"features": FEATURES, "network": NETWORK, "precision": "32-true"},
    )


def test_a_run_resumes_and_its_scores_are_those_of_its_tables(bands, tmp_path, monkeypatch):
    save = loop._Loop.save

    def save_and_stop(self, folder):
        save(self, folder)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Loop, "save", save_and_stop)
        sk.run(bands, tmp_path, jobs=1)
    seld = sk.run(bands, tmp_path, jobs=1)["test"]["seld"]
    # Two classes sound at once from different places, so the head must have learnt whose bands are whose.
    assert seld["localization_error"]["value"] < 8 and seld["f1"]["value"] > 0.75
    assert "Localisation error" in (tmp_path / "report.html").read_text()

    found = sk.detect(tmp_path, tmp_path / "data/audio/test", tmp_path / "found", format="dcase", jobs=1)
    assert all(
        "direction" in event for each in json.loads(json.dumps(found)).values() for event in each["events"]
    )
    again = sk.evaluate(tmp_path / "data/spatial/test", tmp_path / "found")
    assert list(again["classes"]) == ["high", "low"] and again["audio"] == "synthetic"
    assert again["seld"]["f1"]["value"] == pytest.approx(seld["f1"]["value"], abs=0.02)
    assert again["seld"]["localization_error"]["value"] == pytest.approx(
        seld["localization_error"]["value"], abs=0.3
    )

    # A user's recording with DCASE's table, and the same model.
    audio = np.random.default_rng(0).normal(0, 0.002, (4, 3 * RATE))
    audio[:, RATE : 2 * RATE] += plane_wave("foa", noise_band(1500, 3000, 1, seed=5), -70, 20)
    soundfile.write(tmp_path / "room.wav", audio.T / 4, RATE)
    (tmp_path / "room.csv").write_text("".join(f"{frame},4,0,-70,20,200\n" for frame in range(10, 20)))
    real = {"audio": tmp_path / "room.wav", "labels": tmp_path / "room.csv", "rename": {4: "high"}}
    changes = {
        "train.steps": 1,
        "train.learning_rate": 1e-9,
        "train.start_from": tmp_path / "model",
        "splits.test": 0,
    }
    tuned = bands.with_overrides(changes | {"recordings": {"real": real | {"split": "test"}}})
    scores = sk.train(tuned, tmp_path / "again", jobs=1).scores["test"]
    assert scores["audio"] == "real" and scores["seld"]["localization_error"]["value"] < 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"audio.array": [[0, 0.1, 0], [0, -0.1, 0]]}, "audio.array: .*foa, tetra or stereo"),
        ({"train.augment": {"mixup": {}}}, "train.augment.mixup: .*augment.steps"),
        ({"train.features.kind": "logmel"}, "train.features.kind: .*needs the features `intensity`"),
        ({"train.network.lookahead": 1}, "train.network.lookahead"),
    ],
)
def test_what_cannot_localise_is_refused(bands, changes, message):
    with pytest.raises(sk.SynthkitError, match=message):
        prepare_training(bands.with_overrides(changes))
