import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from synthkit.clip import Clip
from synthkit.errors import SynthkitError
from synthkit.learn.losses import LOSSES, losses
from synthkit.learn.optimiser import orthogonalised
from synthkit.models.detector import Detector, Logits, ModelConfig
from synthkit.models.inference import detect
from synthkit.models.store import export, load_model, save_model
from synthkit.postprocessing import PostProcessing
from synthkit.recipe.presets import FeatureSettings, preset
from synthkit.runtime.files import read_json


def model_of(name="crnn", classes=("a", "b"), scenes=(), channels=1, **features):
    chosen = preset(name)
    torch.manual_seed(0)
    design = ModelConfig(
        classes=classes,
        scenes=scenes,
        sample_rate=16000,
        channels=channels,
        window=2,
        features=FeatureSettings(**features).over(chosen.features),
        network=chosen.network,
    )
    return Detector(design).eval()


def bursts(samples=20001, channels=1, seed=0):
    noise = torch.randn(2, channels, samples, generator=torch.Generator().manual_seed(seed))
    return 0.01 * noise * (1.02 + torch.sin(torch.arange(samples) / 900))


@pytest.mark.parametrize(
    ("name", "hop"), [("crnn", 0.08), ("tutorial", 0.02), ("dcase", 0.064), ("joint", 0.186)]
)
def test_presets_give_a_frame_for_each_hop_begun(name, hop):
    model = model_of(name, scenes=["x", "y", "z"])
    assert model.hop == pytest.approx(hop, abs=1e-3)
    for samples in 1, model.hop_samples * 3, model.hop_samples * 3 + 1:
        logits = model(bursts(samples))
        assert logits.events.shape == (2, -(-samples // model.hop_samples), 2)
        assert logits.scenes.shape[2] == 3


@pytest.mark.parametrize("kind", ["logmel", "pcen", "mfcc"])
@pytest.mark.parametrize("gain", [0.1, 10, 1e-5])
def test_the_overall_level_changes_nothing(kind, gain):
    model = model_of(kind=kind).train()
    for _ in range(30):  # Until batch norm has settled, the output hardly depends on the input.
        model(bursts())
    model.eval()
    plain = model(bursts()).events
    torch.testing.assert_close(model(gain * bursts()).events, plain, atol=1e-4, rtol=0)
    assert (model(bursts(seed=1)).events - plain).abs().max() > 1e-3


def test_an_heir_keeps_the_classes_that_it_shares():
    earlier, heir = model_of(classes=["a", "b"]), model_of(classes=["new", "other", "a"])
    with torch.no_grad():
        for weights in earlier.parameters():
            weights += 0.05 * torch.randn_like(weights)
    heir.inherit(earlier)
    torch.testing.assert_close(heir(bursts()).events[..., 2], earlier(bursts()).events[..., 0])


@pytest.mark.parametrize("layer", [nn.Identity(), nn.Flatten(1), nn.Flatten(1, 2)])
def test_an_encoder_of_the_wrong_shape_is_refused(layer):
    with pytest.raises(SynthkitError, match=r"must return \(batch, frames, width\)"):
        Detector(ModelConfig(classes=["a"], sample_rate=16000, network=None), lambda channels, bands: layer)


def test_frames_around_an_edge_of_their_own_class_weigh_more():
    logits = Logits(*(torch.zeros(1, 12, 2, requires_grad=True) for _ in range(3)))
    known, targets = torch.ones(1, 12, dtype=torch.bool), torch.zeros(1, 12, 2)
    targets[0, :7, 0] = 1  # the start of the clip is no onset
    batch = {"targets": targets, "weak": targets[:, 0], "mask": known, "strong_known": known}
    strong = losses(model_of(), logits, batch | {"weak_known": known[:, 0]}, edge_weight=2)[0]
    weights = torch.autograd.grad(strong, logits.events)[0].abs()[0].T * 48
    assert weights.round().tolist() == [[1] * 5 + [3] * 4 + [1] * 3, [1] * 12]


def test_losses_count_only_what_is_known():
    model = model_of(scenes=["x", "y"])
    logits = Logits(*(torch.randn(3, 4, 2, requires_grad=True) for _ in range(3)))
    batch = {
        "targets": torch.ones(3, 4, 2),
        "weak": torch.ones(3, 2),
        "mask": torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]]).bool(),
        "strong_known": torch.tensor([[1, 0, 1, 1], [0] * 4, [0] * 4]).bool(),
        "weak_known": torch.tensor([True, True, False]),
        "scene": torch.tensor([-1, 1, -1]),
    }
    found = dict(zip(LOSSES, losses(model, logits, batch), strict=True))

    def taught(loss, output):
        return torch.autograd.grad(found[loss], output, retain_graph=True)[0].any(dim=2).int().tolist()

    assert taught("strong", logits.events) == batch["strong_known"].int().tolist()
    assert taught("weak", logits.events) == taught("scene", logits.scenes) == [[0] * 4, [1, 1, 0, 0], [0] * 4]
    assert found["strong"].item() == pytest.approx(-logits.events[0, [0, 2, 3]].sigmoid().log().mean().item())
    assert losses(model, logits, batch, teacher=logits)[3] == 0
    assert losses(model, logits, batch, teacher=Logits(*(-each for each in logits)))[3] > 0


def test_a_saved_model_comes_back_the_same(tmp_path):
    model = model_of("joint", scenes=["x", "y"], kind="pcen")
    model.postprocessing["b"] = PostProcessing(threshold=0.3, median=5, gap=0.2, shortest=0.1)
    save_model(model, tmp_path)
    loaded = load_model(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.safetensors"]
    with pytest.raises(SynthkitError, match="already exists"):
        save_model(model, tmp_path)
    assert loaded.postprocessing == model.postprocessing
    torch.testing.assert_close(loaded(bursts()), model(bursts()), rtol=0, atol=0)
    assert json.loads((tmp_path / "model.json").read_text())["design"]["network"]["recurrent"] == "lstm"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda saved: saved.update(format_version=3), "format version 3"),
        (lambda saved: saved["decisions"].pop("a"), "incomplete"),
        (lambda saved: saved["design"].update(sample_rate="x"), "sample_rate"),
        (lambda saved: saved["design"]["network"].update(units=7), "do not fit"),
        (lambda saved: saved["design"].update(network=None), "--module"),
    ],
)
def test_a_damaged_description_is_explained(tmp_path, damage, cause):
    save_model(model_of(), tmp_path)
    saved = json.loads((tmp_path / "model.json").read_text())
    damage(saved)
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(SynthkitError, match=cause):
        load_model(tmp_path)


def test_pickled_weights_are_refused(tmp_path):
    save_model(model_of(), tmp_path)
    torch.save(model_of().state_dict(), tmp_path / "model.safetensors")
    with pytest.raises(SynthkitError, match="safetensors"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"name": "dcase", "kind": "pcen"},
        {"name": "joint", "scenes": ["x", "y"], "kind": "mfcc", "channels": 2},
    ],
)
def test_onnxruntime_agrees_with_detect(tmp_path, options):
    model = model_of(**options)
    save_model(model, tmp_path)
    beside = read_json(Path(export(tmp_path, str(tmp_path / "model.onnx"))["json"]))
    assert beside["decisions"]["a"]["threshold"] == 0.5
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for samples in 32000, 9999:
        audio = bursts(samples, model.config.channels).numpy()
        for clip, scores in zip(audio, session.run(["events"], {"audio": audio})[0], strict=True):
            np.testing.assert_allclose(scores, detect(model, Clip(clip, 16000)).scores.values, atol=1e-4)
    with pytest.raises(SynthkitError, match="already exists"):
        export(tmp_path, tmp_path / "model.onnx")


@pytest.mark.parametrize("shape", [(40, 200), (200, 40)])
def test_muons_update_is_near_the_exact_orthogonal_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    in_its_own_basis = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(in_its_own_basis, torch.eye(40), atol=0.33, rtol=0)
