"""Loading an encoder, recording what it is, and refusing another in its place."""

import math
from pathlib import Path

import numpy as np
import torch

from synthkit.errors import SettingError, SynthkitError
from synthkit.models.encoders import hugging_face
from synthkit.models.encoders.backbone import LOCAL_COPY, Backbone, EncoderConfig, EncoderSource, OwnEncoder
from synthkit.models.encoders.onnx_file import OnnxFile
from synthkit.models.encoders.own import Own
from synthkit.models.encoders.timing import PROBE_SECONDS, measure, noise
from synthkit.models.failures import explaining_failure
from synthkit.recipe.encoders import EncoderSettings
from synthkit.recipe.presets import FeatureSettings

_PROJECTIONS = 8
_TOLERANCE = 0.01
"""Far above what another CPU changes in a response, and far below what other weights do."""


def _load(source: EncoderSource, features: FeatureSettings, code: OwnEncoder | None) -> Backbone:
    # Weights that are made in inference mode could never be trained.
    with torch.inference_mode(False):
        if source.transformers:
            backbone = hugging_face.load(source, features)
        else:
            backbone = OnnxFile(source) if source.onnx else Own(source, code)
    return backbone.requires_grad_(False).eval().cpu()


def _response(backbone: Backbone) -> list[float]:
    """The size of the embeddings of a chirp, and their direction along a few fixed axes."""
    length = backbone.window or PROBE_SECONDS * backbone.sample_rate
    chirp = 0.1 * np.sin(np.arange(length) ** 2 * (0.4 * np.pi / length))
    embeddings = backbone(noise(length) + torch.from_numpy(chirp).float()).flatten().double().numpy()
    if not 0 < (size := float(np.linalg.norm(embeddings))) < math.inf:
        raise SynthkitError("the encoder turns a test sound into zeros, NaN or infinite values")
    axes = np.random.default_rng(0).random((_PROJECTIONS, len(embeddings))) - 0.5
    return [round(value, 3) for value in (math.log(size), *(axes @ embeddings / size).tolist())]


def _differ(one: list[float], other: list[float]) -> bool:
    return len(one) != len(other) or not np.allclose(one, other, rtol=0, atol=_TOLERANCE)


def resolve(settings: EncoderSettings, features: FeatureSettings, code: OwnEncoder | None) -> EncoderConfig:
    """Load the encoder that a recipe names, and measure it. `features` has the rate for an image model."""
    if not (settings.transformers or settings.onnx or code):
        raise SettingError(("train", "encoder"), "needs one of `transformers`, `onnx` and `file`")
    if code and (settings.transformers or settings.onnx):
        raise SettingError(("train", "encoder"), "names an encoder, and `module` gives another; keep one")
    source = EncoderSource(**settings.model_dump(mode="json", include=set(EncoderSource.model_fields)))
    with explaining_failure(source.title), torch.no_grad():
        backbone = _load(source, features, code)
        rate, window = backbone.sample_rate, backbone.window
        response = [] if source.transformers else _response(backbone)
        if response and _differ(response, _response(backbone)):
            raise SynthkitError(
                f"{source.title} gives different embeddings on each call; turn off its random parts"
            )
        timing, (frames, width) = measure(backbone, settings.hop and settings.hop * rate)
    if settings.learning_rate and not list(backbone.parameters()):
        cause = "only a torch.nn.Module with weights can be fine-tuned"
        raise SettingError(("train", "encoder", "learning_rate"), cause)
    found = {"revision": backbone.revision, "sample_rate": rate, "window": window and window / rate}
    return EncoderConfig(
        **source.model_dump() | found | timing._asdict(),
        checksum=backbone.checksum,
        response=response,
        width=width,
        frames=window and frames,
        join=settings.join,
        fine_tuned=settings.learning_rate > 0,
    )


def load_recorded(config: EncoderConfig, features: FeatureSettings, code: OwnEncoder | None) -> Backbone:
    """Load the very encoder that a model records."""
    with explaining_failure(config.title), torch.no_grad():
        backbone = _load(config, features, code)
        if backbone.checksum != config.checksum:
            cause = (
                f"its checksum is {backbone.checksum or 'none'}, and the model's {config.checksum or 'none'}"
            )
        elif config.response and _differ(config.response, _response(backbone)):
            cause = "it gives different embeddings for a test sound"
        else:
            return backbone
    raise SynthkitError(
        f"{config.local_copy or config.title} is not the one that the model was trained with: {cause}"
    )


def is_same(one: EncoderConfig, other: EncoderConfig) -> bool:
    """Whether they give the same embeddings to the same network, wherever their files lie."""
    keys = {"checksum", "layer", "output", "sample_rate", "window", "step", "join"}
    alike = one.model_dump(include=keys) == other.model_dump(include=keys)
    return alike and not _differ(one.response, other.response)


def with_local_copy(config: EncoderConfig, folder: Path) -> EncoderConfig:
    """A copy of the encoder in the model's folder comes first, so that a model can go to another machine."""
    copy = folder.resolve() / (f"{LOCAL_COPY}.onnx" if config.onnx else LOCAL_COPY)
    is_there = (config.onnx or config.transformers) and copy.exists()
    return config.model_copy(update={"local_copy": str(copy) if is_there else None})
