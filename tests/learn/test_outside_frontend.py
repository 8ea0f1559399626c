"""A front end from another package trains, resumes, saves, loads, detects and exports."""

import json

import pytest
import torch

import synthkit as sk
from synthkit.learn import load_model, loop, train
from synthkit.models import Detector, Frontend, ModelConfig
from synthkit.recipe.presets import FRONTENDS
from tests.extensions import run_with_package
from tests.learn.tones import write_recipe, write_recording

SPECTROGRAM = """
import torch
from synthkit.models import Frontend, register


@register
class Spectrogram(Frontend):
    name = "spectrogram"

    def __init__(self, settings, sample_rate):
        super().__init__(settings, sample_rate)
        self.bands = self.hop // 2 + 1

    def forward(self, audio):
        frames = audio.unflatten(2, (-1, self.hop))
        power = torch.fft.rfft(frames).abs().square().transpose(2, 3)
        return 10 * torch.log10(power + 1e-10)
"""
ENTRY = {"synthkit.frontends": {"spectrogram": "outside:Spectrogram"}}


def test_an_installed_front_end_needs_no_import(tmp_path):
    def synthkit(*arguments):
        return json.loads(
            run_with_package(tmp_path, SPECTROGRAM, ENTRY, "-m", "synthkit", *arguments, "--json")
        )

    changes = "--set=train.features={kind: spectrogram}", "--set=train.workers=2"
    scores = synthkit("train", write_recipe(tmp_path), "-o", "model", "-j1", *changes)
    assert scores["test"]["segment"]["f1"] > 0.9
    path = write_recording(tmp_path / "a.wav", 4, [("low", 0.5, 1.2), ("high", 2.5, 3.2)])
    assert [event["label"] for event in synthkit("detect", "model", path)["a.wav"]["events"]] == [
        "low",
        "high",
    ]
    with pytest.raises(sk.SynthkitError, match="unknown front end 'spectrogram'"):
        load_model(tmp_path / "model")


class Pretrained(Frontend):
    """It has weights, dropout, and a rate and a hop of its own."""

    name, default_rate = "pretrained", 6000

    def __init__(self, settings, sample_rate):
        super().__init__(settings, sample_rate)
        self.hop, self.bands = 100, 12
        self.layers = torch.nn.Sequential(torch.nn.Conv1d(1, 12, 100, 100), torch.nn.Dropout())

    def forward(self, audio):
        return self.layers(audio).abs()[:, None]


class Edited(Pretrained):
    def finish(self, features):
        return features.sqrt()


def test_one_with_weights_stays_frozen_and_resumes(tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setitem(FRONTENDS, "pretrained", Pretrained)
    changes = {"train.features": {"kind": "pretrained"}, "train.steps": 6, "train.check_every": 3}
    recipe = sk.load_recipe(write_recipe(tmp_path), changes)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "write_log", killed)
        train(recipe, tmp_path / "resumed", jobs=1)
    first = loop.read_checkpoint(tmp_path / "resumed")[0]["student"]["frontend.layers.0.weight"]
    resumed, whole = (train(recipe, tmp_path / name, jobs=1).model for name in ("resumed", "whole"))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert torch.equal(resumed.frontend.layers[0].weight, first)
    assert (resumed.config.sample_rate, resumed.hop_samples) == (6000, 200)
    assert not resumed.train().frontend.layers.training
    assert sk.models.export(tmp_path / "whole", tmp_path / "whole.onnx")

    monkeypatch.setitem(FRONTENDS, "pretrained", Edited)
    with pytest.raises(sk.SynthkitError, match="another training:\n  front end was"):
        train(recipe, tmp_path / "whole", jobs=1)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda self, audio: audio.new_zeros(1, 1, self.bands, 65), r"must return .* \(1, 1, 128, 64\)"),
        (
            lambda self, audio: audio.missing,
            r"frontend.py:\d+: the front end 'wrong' fails with AttributeError",
        ),
    ],
)
def test_a_broken_front_end_is_explained(monkeypatch, forward, cause):
    monkeypatch.setitem(FRONTENDS, "wrong", type("Wrong", (Frontend,), {"forward": forward}))
    with pytest.raises(sk.SynthkitError, match=cause):
        Detector(ModelConfig(classes=["a"], sample_rate=8000, features={"kind": "wrong"}))


def test_a_misspelt_kind_is_found_when_the_recipe_is_loaded():
    with pytest.raises(sk.SynthkitError, match="unknown front end 'pcne'; did you mean 'pcen'"):
        sk.load_recipe("demo", {"train.features.kind": "pcne"})
