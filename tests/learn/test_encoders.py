"""The user's own encoders and ONNX files: training, the cache, resuming, identity, and export."""

import json
import shutil

import numpy as np
import pytest
import torch

import synthkit as sk
from synthkit.learn import load_model, loop, train
from synthkit.learn.batch_augment import FilterAugment, FrameShift
from synthkit.learn.encoders import fitted_transforms
from synthkit.models import export, save_model
from synthkit.models.encoders import frontend
from tests.learn.encoder_kit import CODE, assert_exports, defined, detector, noise, write_onnx
from tests.learn.tones import write_recipe, write_recording

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
SHORT = {"train.steps": 6, "train.check_every": 3}


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHKIT_CACHE", str(tmp_path / "cache"))
    path = write_recipe(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)

    def with_encoder(name, changes=None, **encoder):
        source = {"file": tmp_path / "mine.py", "name": name} if name else {}
        small = {"splits": {"train": 40, "validate": 10, "test": 10}, "train.steps": 50}
        encoder = source | {"sample_rate": 8000, "clips": 40} | encoder
        return sk.load_recipe(path, small | {"train.encoder": encoder} | (changes or {}))

    return with_encoder


@pytest.fixture
def embedded(monkeypatch):
    """The number of clips in each call of the encoder."""
    calls, embed = [], frontend.embed_on_grid

    def counting(backbone, config, audio, hop):
        calls.append(len(audio))
        return embed(backbone, config, audio, hop)

    monkeypatch.setattr(frontend, "embed_on_grid", counting)
    return calls


@pytest.mark.parametrize(
    ("name", "encoder"),
    [
        ("spectra", {"sample_rate": 6000}),
        ("summary", {"window": 0.2}),
        ("Filters", {"join": True}),
        ("spectra", {"join": "scores"}),
    ],
)
def test_it_learns_and_detects(recipe, tmp_path, name, encoder):
    trained = train(recipe(name, **encoder), tmp_path / "model", jobs=1)
    assert trained.scores["test"]["segment"]["f1"] > 0.85
    assert trained.model.config.sample_rate == encoder.get("sample_rate", 8000)
    truth = [("low", 0.5, 1.2), ("high", 3.5, 4.2)]
    path = write_recording(tmp_path / "a.wav", 5, truth, rate=11025)
    events = sk.detect(tmp_path / "model", path, module=f"{tmp_path / 'mine.py'}:{name}")["a.wav"]["events"]
    assert [each["label"] for each in events] == ["low", "high"]
    assert [each["onset"] for each in events] == pytest.approx([0.5, 3.5], abs=0.12)
    with pytest.raises(sk.SynthkitError, match="name it with --module"):
        load_model(tmp_path / "model")


def test_a_frozen_encoder_embeds_each_clip_once(recipe, tmp_path, embedded):
    changes = {"train.steps": 20, "train.check_every": 10}
    first = train(recipe("spectra", changes, clips=80), tmp_path / "first", jobs=1).model
    assert sum(embedded) == 80 + 10 + 10
    assert sk.cache().bytes["embeddings"] > 100 * 16 * 50 * 4
    damaged = next((tmp_path / "cache").rglob("embeddings/*/*"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    again = train(recipe("spectra", changes, clips=80), tmp_path / "again", jobs=1).model
    assert sum(embedded) == 101
    torch.testing.assert_close(again.state_dict(), first.state_dict(), rtol=0, atol=0)

    (tmp_path / "mine.py").write_text(CODE.replace("1e-8", "1e-30 + 1e-8"))
    train(recipe("spectra", SHORT), tmp_path / "edited", jobs=1)
    assert sum(embedded) == 101 + 60
    embedded.clear()
    train(recipe("spectra", SHORT, cache=False), tmp_path / "fresh", jobs=1)
    assert sum(embedded) > 6 * 8 + 2 * 10


@pytest.mark.parametrize(
    "encoder", [{}, {"learning_rate": 0.001, "join": True}, {"learning_rate": 0.001, "join": "scores"}]
)
def test_it_resumes_to_the_same_weights(recipe, tmp_path, monkeypatch, encoder):
    def killed(*_):
        raise KeyboardInterrupt

    changes = SHORT | {"train.augment": {"mixup": {}, "filter_augment": {}}}
    loaded = recipe("Filters", changes | {"train.supervision": {"strong": 0.5, "none": 0.5}}, **encoder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "write_log", killed)
        train(loaded, tmp_path / "resumed", jobs=1)
    resumed, whole = (train(loaded, tmp_path / name, jobs=1).model for name in ("resumed", "whole"))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert any("filters" in name for name in whole.state_dict()) == bool(encoder)


def test_fine_tuning_has_its_own_rate_and_can_start_from_a_frozen_model(recipe, tmp_path):
    def weights(name, earlier, **encoder):
        changes = SHORT | ({"train.start_from": tmp_path / earlier} if earlier else {})
        trained = train(recipe(None, changes, **encoder), tmp_path / name, module=mine, jobs=1)
        return trained.model.frontend.backbone.code.filters.weight

    mine = defined("Filters")()
    original = mine.filters.weight.detach().clone()
    assert torch.equal(weights("frozen", None), original)
    tuned = weights("tuned", "frozen", learning_rate=1e-4)
    # AdamW moves a weight by about the rate in each step, and the rest of the model has a rate of 0.02.
    assert 1e-5 < (tuned - original).abs().max() < 6e-4
    assert torch.equal(mine.filters.weight, original)
    assert torch.equal(weights("frozen again", "tuned"), tuned)
    with pytest.raises(sk.SynthkitError, match="must keep its encoder"):
        weights("joined", "frozen", join=True)


def test_joined_scores_are_those_of_the_two_models_trained_apart(recipe, tmp_path):
    short = {"train.steps": 12, "train.check_every": 12}
    linear = short | {"train.network": {"layers": 0, "dropout": 0.3}, "train.learning_rate": None}
    recipes = {
        "joined": recipe("summary", short, window=0.4, join="scores"),
        "network": recipe("summary", short | {"train.encoder": None}),
        "probe": recipe("summary", linear, window=0.4),
    }
    models = {name: train(each, tmp_path / name, jobs=1).model for name, each in recipes.items()}
    with torch.no_grad():
        joined, network, probe = (
            model(noise(1, 1, 16000)).events[0, :, 0].numpy() for model in models.values()
        )
    times = {
        name: (np.arange(len(own)) + 0.5) * models[name].hop
        for name, own in (("network", network), ("probe", probe))
    }
    assert models["probe"].hop > models["network"].hop == models["joined"].hop
    assert np.ptp(probe) > 1e-3
    assert joined == pytest.approx(
        (network + 2 * np.interp(times["network"], times["probe"], probe)) / 3, abs=1e-5
    )


def test_joined_scores_can_be_trained_further(recipe, tmp_path):
    earlier = train(recipe("spectra", join="scores"), tmp_path / "earlier", jobs=1)
    changes = {"train.steps": 2, "train.start_from": tmp_path / "earlier", "train.learning_rate": 1e-6}
    later = train(recipe("spectra", changes, join="scores"), tmp_path / "later", jobs=1)
    assert later.scores["test"]["segment"]["f1"] > 0.85
    torch.testing.assert_close(
        later.model.probe.head.weight, earlier.model.probe.head.weight, rtol=0, atol=0.003
    )


def test_both_members_inherit_each_class_by_name():
    earlier = detector(code := defined("spectra"), sample_rate=8000, join="scores")
    later = sk.models.Detector(
        earlier.config.model_copy(update={"classes": ["new", *earlier.config.classes]}), code
    )
    later.inherit(earlier)
    audio = noise(2, 1, 6400)
    torch.testing.assert_close(later.eval()(audio).events[..., 1:], earlier.eval()(audio).events)


def test_embeddings_follow_a_shift_but_not_a_filter():
    model = detector(defined("spectra"), sample_rate=8000, join=True)
    features = model.extract_features(noise(1, 1, 6400))
    batch = {"targets": torch.zeros(1, 10, 1), "strong_known": torch.ones(1, 10, dtype=torch.bool)}
    shift, filtering = fitted_transforms(model, [FrameShift(shift=0.2), FilterAugment()])
    assert torch.equal(shift(features, batch)[0], features.roll(8, 3))
    assert (filtering(features, batch)[0] != features).any(3)[0, 0].tolist() == [True] * 32 + [False] * 16


def test_a_saved_model_refuses_other_code_and_other_weights(tmp_path):
    spectra, filters = defined("spectra"), defined("Filters")()
    save_model(detector(spectra, sample_rate=8000), tmp_path / "function")
    load_model(tmp_path / "function", lambda audio: spectra(audio) + 1e-5)
    with pytest.raises(
        sk.SynthkitError, match=r"not the one that the model was trained with.*different embeddings"
    ):
        load_model(tmp_path / "function", lambda audio: spectra(audio)[..., ::-1])
    save_model(detector(filters, sample_rate=8000), tmp_path / "module")
    load_model(tmp_path / "module", filters)
    filters.filters.weight.data[0, 0, 0] += 1e-4
    with pytest.raises(sk.SynthkitError, match="its checksum is sha256:"):
        load_model(tmp_path / "module", filters)


@pytest.mark.parametrize(
    "encoder", [{}, {"window": 0.5, "join": True, "learning_rate": 0.1}, {"join": "scores"}]
)
def test_a_module_is_exported(tmp_path, encoder):
    filters = defined("Filters")
    assert_exports(detector(filters, sample_rate=8000, **encoder), tmp_path, filters)


def test_a_numpy_function_is_not_exported_as_a_constant(tmp_path):
    spectra = defined("spectra")
    save_model(detector(spectra, sample_rate=8000), tmp_path / "model")
    with pytest.raises(sk.SynthkitError, match="cannot be exported"):
        export(tmp_path / "model", tmp_path / "out.onnx", module=spectra)
    assert not (tmp_path / "out.onnx").exists()


class Wrapped(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.filters, self.call = defined("Filters")(), call

    def forward(self, audio):
        return self.call(self.filters, audio)


@pytest.mark.parametrize(
    ("call", "graph", "encoder"),
    [
        (lambda filters, audio: filters(audio), {"shape": (2, 4000), "free": (0, 1), "opset": 13}, {}),
        (lambda filters, audio: filters(audio[None])[0], {"shape": (4000,), "free": (0,)}, {"join": True}),
        (lambda filters, audio: filters(audio), {"shape": (2, 4000), "free": (0, 1)}, {"join": "scores"}),
        (
            lambda filters, audio: (audio.sum(), filters(audio[:, 0]).mean(1)),
            {"shape": (1, 1, 4000), "opset": 20, "outputs": ("logits", "vector")},
            {"output": "vector"},
        ),
    ],
)
def test_an_onnx_file_equals_its_module_and_is_exported(tmp_path, call, graph, encoder):
    module = Wrapped(call)
    model = detector(onnx=write_onnx(tmp_path / "a.onnx", module, **graph), sample_rate=8000, **encoder)
    audio = noise(3, 4000)
    expected = module.filters(audio)
    expected = expected.mean(1, keepdim=True) if "output" in encoder else expected
    torch.testing.assert_close((model.probe or model).frontend.backbone(audio), expected, rtol=0, atol=1e-4)
    assert_exports(model, tmp_path)
    with pytest.raises(sk.SynthkitError, match=r"a\.onnx"):
        export(tmp_path / "saved", tmp_path / "a.onnx", overwrite=True)


def test_an_onnx_model_is_benchmarked_moves_and_refuses_another(recipe, tmp_path):
    torch.manual_seed(0)
    file, model = write_onnx(tmp_path / "a.onnx", defined("Filters")(), (1, 8000)), tmp_path / "model"
    loaded = recipe(
        None, {"benchmark": {"factors": {"snr": {"key": "scenes.*.events.*.snr", "values": [15]}}}}, onnx=file
    )
    assert train(loaded, model, jobs=1).scores["test"]["segment"]["f1"] > 0.85
    assert json.loads((model / "model.json").read_text())["design"]["encoder"]["onnx"] == str(file)
    sk.benchmark(loaded, tmp_path / "benchmark", model=model, jobs=1)
    shutil.move(file, tmp_path / "moved.onnx")
    with pytest.raises(sk.SynthkitError, match=r"a\.onnx: no such ONNX file.*as encoder\.onnx"):
        load_model(model)
    write_onnx(file, defined("Filters")(), (1, 8000))
    with pytest.raises(sk.SynthkitError, match="not the one that the model was trained with"):
        load_model(model)
    with pytest.raises(sk.SynthkitError, match="another training"):
        train(loaded, model, jobs=1)
    shutil.move(tmp_path / "moved.onnx", model / "encoder.onnx")
    assert load_model(model).config.encoder.window == 1


def test_mistakes_about_an_onnx_file(tmp_path):
    both = Wrapped(lambda filters, audio: (audio.sum(), filters(audio)))
    file = write_onnx(tmp_path / "a.onnx", both, (1, 4000), outputs=("logits", "frames"))
    (tmp_path / "cut.onnx").write_bytes(file.read_bytes()[:100])
    image = write_onnx(tmp_path / "image.onnx", torch.nn.ReLU(), (1, 3, 8, 8))
    for encoder, cause in (
        ({"onnx": file}, "gives logits.*frames; name one"),
        ({"onnx": file, "output": "frame"}, "did you mean 'frames'"),
        ({"onnx": file, "window": 1}, "takes 4000 samples, not the 8000"),
        ({"onnx": tmp_path / "cut.onnx"}, "cut.onnx: cannot be read as ONNX"),
        ({"onnx": image}, "an encoder takes one float32 waveform"),
    ):
        with pytest.raises(sk.SynthkitError, match=cause):
            detector(sample_rate=8000, **encoder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"encoder": {"onnx": "a.onnx"}}, "`sample_rate` that the encoder was trained with"),
        ({"encoder": {"onnx": "a.onnx", "transformers": "a/b"}}, "cannot be given together"),
        ({"encoder": {"onnx": "a.onnx", "sample_rate": 8000, "learning_rate": 0.1}}, "cannot be fine-tuned"),
        ({"encoder": {"file": "a.py", "sample_rate": 8000}}, "without `name`"),
        ({"encoder": {"transformers": "a/b"}, "module": {"file": "a.py", "name": "A"}}, "keep one"),
        ({"encoder": {"transformers": "a/b"}, "model": "causal"}, "cannot be causal"),
    ],
)
def test_mistakes_are_found_when_the_recipe_is_loaded(changes, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        sk.load_recipe("demo", {f"train.{key}": value for key, value in changes.items()})
