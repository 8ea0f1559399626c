"""Encoders from `transformers`, against that library's own preprocessing.

Whisper and DINOv2 have their real weights. The other families are tiny and random, and are read from folders.
"""

import json
import re
import shutil

import huggingface_hub
import pytest
import torch
import transformers

import synthkit as sk
from synthkit.learn import load_model, train
from synthkit.models import save_model
from synthkit.models.encoders import hub
from tests.learn.encoder_kit import assert_exports, click_time, detector, noise
from tests.learn.tones import write_recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filter")
WHISPER = "openai/whisper-tiny"
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
FAMILIES = {
    "wav2vec2": lambda: (
        transformers.Wav2Vec2Config(
            **SMALL, conv_dim=[8] * 7, num_conv_pos_embeddings=2, feat_extract_norm="layer"
        ),
        transformers.Wav2Vec2FeatureExtractor(),
    ),
    "ast": lambda: (
        transformers.ASTConfig(**SMALL, max_length=106),
        transformers.ASTFeatureExtractor(max_length=106),
    ),
    "w2v-bert": lambda: (
        transformers.Wav2Vec2BertConfig(**SMALL, conv_depthwise_kernel_size=1),
        transformers.SeamlessM4TFeatureExtractor(),
    ),
    "resnet": lambda: (
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 3, depths=[1] * 3),
        None,
    ),
}


def saved(family, folder, seed=0):
    torch.manual_seed(seed)
    config, extractor = FAMILIES[family]()
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    if extractor:
        extractor.save_pretrained(folder)
    else:
        (folder / hub.PREPROCESSOR).write_text(
            '{"size": 128, "image_mean": [0.4, 0.5, 0.6], "image_std": 0.2}'
        )
    return model, extractor


def chirp(samples):
    return 0.1 * torch.sin(torch.arange(samples) ** 2 / samples * 0.7)[None] + noise(1, samples) + 0.01


def extracted(extractor, audio):
    return extractor(audio[0].numpy(), sampling_rate=16000, return_tensors="pt")


@torch.no_grad()
def test_whisper_gets_the_input_that_it_was_trained_on():
    model, audio = detector(transformers=WHISPER, network={"blocks": [{"filters": 1}]}), chirp(32000)
    inputs = extracted(transformers.AutoFeatureExtractor.from_pretrained(WHISPER), audio)
    expected = transformers.AutoModel.from_pretrained(WHISPER).encoder(**inputs).last_hidden_state[0]
    # Its frames are centred on whole hops, and those of the labels lie between them.
    between = (expected[:100] + expected[1:101]) / 2
    torch.testing.assert_close(model.extract_features(audio[None])[0, 0].T, between, rtol=0, atol=2e-3)
    assert re.fullmatch("[0-9a-f]{40}", model.config.encoder.revision)


@torch.no_grad()
def test_cached_embeddings_in_mixed_precision_are_near_those_of_detection():
    model, audio = detector(transformers=WHISPER, window=1), chirp(16000)[None]
    exact = model.extract_features(audio)
    model.frontend.use_cache(None, bfloat16=True)
    assert 0 < (model.extract_features(audio) - exact).norm() < 0.03 * exact.norm()
    model.frontend.use_cache(None, bfloat16=False)
    assert torch.equal(model.extract_features(audio), exact)


@pytest.mark.parametrize("family", ["wav2vec2", "ast", "w2v-bert"])
@torch.no_grad()
def test_other_audio_models_get_theirs(tmp_path, family):
    (reference, extractor), audio = saved(family, tmp_path), chirp(17200)
    backbone = detector(transformers=tmp_path).frontend.backbone
    inputs = extracted(extractor, audio)
    torch.testing.assert_close(backbone.preprocess(audio), dict(inputs), rtol=0, atol=1e-3)
    expected = reference(**inputs).last_hidden_state
    expected = expected[:, 2:].view(1, 12, 10, 16).mean(1) if family == "ast" else expected
    torch.testing.assert_close(backbone(audio), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("family", ["wav2vec2", "ast"])
@torch.no_grad()
def test_an_early_layer_is_the_same_without_the_later_ones(tmp_path, monkeypatch, family):
    monkeypatch.setitem(SMALL, "num_hidden_layers", 4)
    (reference, extractor), audio = saved(family, tmp_path), chirp(17200)
    backbone = detector(transformers=tmp_path, layer=1).frontend.backbone
    expected = backbone.embeddings(reference(**extracted(extractor, audio), output_hidden_states=True))
    torch.testing.assert_close(backbone(audio), expected, rtol=0, atol=1e-3)
    assert len(backbone.model(**backbone.preprocess(audio), output_hidden_states=True).hidden_states) == 3


@pytest.mark.parametrize(
    "encoder",
    [
        {"transformers": WHISPER, "window": 1.5, "layer": 1},
        {"transformers": "facebook/dinov2-small", "layer": 2},
    ],
)
def test_clicks_line_up_with_real_weights(encoder):
    model = detector(**encoder)  # an early layer, since attention spreads a click in the later ones
    for click in 0.61, 2.73:
        assert click_time(model, 3, click) == pytest.approx(click, abs=0.6 * model.hop)


@pytest.mark.parametrize("family", FAMILIES)
def test_clicks_line_up_and_the_model_is_exported(tmp_path, family):
    saved(family, tmp_path / "weights")
    model = detector(transformers=tmp_path / "weights")
    # wav2vec 2.0 normalises its whole input, so a loud click changes every frame.
    size = 0.04 if family == "wav2vec2" else 0.8
    for click in 0.52, 1.77, 3.31:
        assert click_time(model, 4, click, size) == pytest.approx(click, abs=0.7 * model.hop)
    if family == "w2v-bert":
        with pytest.raises(sk.SynthkitError, match="cannot be exported"):
            assert_exports(model, tmp_path)
    else:
        assert_exports(model, tmp_path)


def test_whisper_learns_from_a_recipe_and_is_exported(tmp_path):
    changes = {"splits": {"train": 48, "validate": 12, "test": 8}, "train.steps": 40}
    encoder = {"transformers": WHISPER, "window": 2, "clips": 48}
    trained = train(
        sk.load_recipe(write_recipe(tmp_path), changes | {"train.encoder": encoder}), tmp_path / "m"
    )
    assert trained.scores["test"]["segment"]["f1"] > 0.8
    assert (tmp_path / "m/model.safetensors").stat().st_size < 1e6
    assert_exports(trained.model, tmp_path)


def test_a_folder_beside_the_recipe_is_fine_tuned(tmp_path):
    reference, _ = saved("wav2vec2", tmp_path / "weights")
    path = write_recipe(tmp_path)
    path.write_text(path.read_text() + "  encoder: {transformers: weights, learning_rate: 0.001}\n")
    recipe = sk.load_recipe(path, {"splits": {"train": 8, "validate": 4, "test": 0}, "train.steps": 2})
    tuned = train(recipe, tmp_path / "model", jobs=1).model.frontend.backbone.model
    before, after = (each.feature_projection.projection.weight for each in (reference, tuned))
    assert 0 < (after - before).abs().max() < 0.003


def test_without_a_network_the_error_says_what_to_do(tmp_path, monkeypatch):
    model = detector(transformers=WHISPER, window=1)
    save_model(model, tmp_path / "model")
    downloaded, commit = hub.fetch(model.config.encoder)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    expected = load_model(tmp_path / "model")(audio := chirp(8000)[None]).events
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    advice = f"(?s)hf download {WHISPER} --revision {commit} --local-dir encoder.*in the model's folder"
    with pytest.raises(sk.SynthkitError, match=advice):
        load_model(tmp_path / "model")
    (tmp_path / "model/encoder").symlink_to(downloaded)
    assert torch.equal(load_model(tmp_path / "model")(audio).events, expected)


def test_a_saved_model_refuses_other_weights(tmp_path):
    saved("wav2vec2", tmp_path / "weights")
    save_model(detector(transformers=tmp_path / "weights"), tmp_path / "model")
    saved("wav2vec2", tmp_path / "weights", seed=1)
    with pytest.raises(sk.SynthkitError, match="not the one that the model was trained with"):
        load_model(tmp_path / "model")
    shutil.rmtree(tmp_path / "weights")
    with pytest.raises(sk.SynthkitError, match="weights: no such folder"):
        load_model(tmp_path / "model")


def test_mistakes_are_explained_and_remote_code_is_not_run(tmp_path):
    def refused(cause, **encoder):
        with pytest.raises(sk.SynthkitError, match=cause):
            detector(transformers=tmp_path, **encoder)

    refused("lacks config.json")
    saved("wav2vec2", tmp_path)
    refused("was trained at 16000 Hz", sample_rate=8000)
    refused("has 0 to 1", layer=2)
    config = json.loads((file := tmp_path / "config.json").read_text())
    file.write_text(json.dumps(config | {"num_hidden_layers": 2}))
    refused("lack the weights encoder.layers.1")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    file.write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}})
    )
    refused("which is never run")
    assert not (tmp_path / "ran").exists()
