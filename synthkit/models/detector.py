"""A whole model: a front end, an encoder, and outputs for events and scenes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from synthkit.clip import to_samples
from synthkit.errors import SynthkitError
from synthkit.models.crnn import Crnn, time_pooling
from synthkit.models.encoders.backbone import EncoderConfig
from synthkit.models.encoders.frontend import EncoderFrontend
from synthkit.models.encoders.timing import frames_at
from synthkit.models.failures import explaining_failure
from synthkit.models.frontends import Frontend
from synthkit.models.localization import OUTPUTS, DirectionHead, Intensity
from synthkit.plan import Seconds
from synthkit.postprocessing import PostProcessing
from synthkit.recipe.presets import FRONTENDS, FeatureSettings, LocatedArray, NetworkSettings
from synthkit.settings import BadKeyError, Settings
from synthkit.spatial import channels_of

EncoderFactory = Callable[[int, int], nn.Module]
"""Given channels and bands, makes a module from (batch, channels, bands, frames) to (batch, frames, width).

The module may pool time by any whole factor.
"""

_TRIED_FRAMES = 1920
_PROBE_DROPOUT, _PROBE_SHARE = 0.3, 2 / 3
"""A CRNN's logits spread about twice as far as a linear probe's, so this share gives both an equal say."""
_RARE = -2.0
"""The logit that events start from, since most are absent most of the time."""


class ModelConfig(Settings):
    """All that is needed to build a detector again. `model.json` stores it as "design"."""

    classes: list[str]
    """The names of the events, in the order of the outputs."""
    scenes: list[str] = Field(default=[])
    """The names of the scenes."""
    sample_rate: int = Field(gt=0)
    """Hz."""
    channels: int = Field(default=1, ge=1, le=64)
    """Audio channels."""
    window: Seconds = Field(default=10.0, gt=0)
    """Seconds of audio that the model takes at a time."""
    features: FeatureSettings = FeatureSettings()
    """The front end and its settings."""
    network: NetworkSettings | None = NetworkSettings()
    """The CRNN. None stands for an encoder of your own."""
    encoder: EncoderConfig | None = None
    """The pretrained encoder."""
    pooling: Literal["attention", "linear_softmax"] = "attention"
    """How frames are pooled to meet a weak label."""
    array: LocatedArray | None = None
    """If it is given, the model also finds directions in audio from this array. Its features must be `intensity`."""

    @model_validator(mode="after")
    def _can_localise(self) -> Self:
        if bool(self.array) != (self.features.kind == "intensity"):
            raise BadKeyError(
                "array", "a model that localises needs both an array and the features `intensity`"
            )
        if self.array and (self.encoder or not self.classes or self.channels != channels_of(self.array)):
            raise BadKeyError("array", f"needs classes, {channels_of(self.array)} channels and no encoder")
        return self

    @property
    def members(self) -> tuple[Self, Self] | None:
        """With `join: scores`, the CRNN and the linear probe on the encoder. Each is trained as a model of its own."""
        if not (self.encoder and self.network and self.encoder.join == "scores"):
            return None
        linear = NetworkSettings(blocks=self.network.blocks, layers=0, dropout=_PROBE_DROPOUT)
        alone = {"encoder": self.encoder.model_copy(update={"join": False}), "network": linear.over(linear)}
        return self.model_copy(update={"encoder": None}), self.model_copy(update=alone)


class Logits(NamedTuple):
    """Each is shaped (batch, frames, outputs)."""

    events: Tensor
    attention: Tensor
    scenes: Tensor
    directions: Tensor = torch.empty(0)
    """If the model localises: each class's unit vector and the log of its metres, as (batch, frames, classes, 4)."""


class Detector(nn.Module):
    """A model that finds events and scenes. `synthkit.learn.train` and `load_model` give one.

    Called on audio shaped (batch, channels, samples), it gives `Logits`, with a frame for each `hop` begun.

    Args:
        config: Its classes, sample rate, features and network.
        module: Makes the encoder, if `config.network` is None. Or it is the pretrained encoder, if that is your own.

    Attributes:
        config: As given.
        frontend: Its `Frontend`.
        probe: With `join: scores`, the model on the pretrained encoder, whose logits are averaged with the CRNN's.
        postprocessing: For each class, how frame scores become events.

    Raises:
        SynthkitError: If the front end or the encoder fails, or gives the wrong shape.

    Example:
        >>> sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000)).hop
        0.08
    """

    def __init__(self, config: ModelConfig, module: EncoderFactory | None = None) -> None:
        super().__init__()
        self.config = config
        self.postprocessing = dict.fromkeys(config.classes, PostProcessing())
        config, probe = config.members or (config, None)
        self.probe = Detector(probe, module) if probe else None
        with explaining_failure(f"the front end {config.features.kind!r}"):
            self.frontend = _encoder_frontend(config, module) if config.encoder else _frontend(config)
            sample = torch.zeros(2, config.channels, self.frontend.bands, _TRIED_FRAMES)
            sample = self.frontend.encoder_input(sample)
        _, channels, bands, _ = sample.shape
        self.standardise = nn.BatchNorm1d(channels * bands).requires_grad_(False)
        embedded = config.encoder.width if config.encoder else 0
        factory = partial(Crnn, settings=config.network, embedded=embedded) if config.network else module
        if factory is None:
            raise SynthkitError("this model has an encoder of your own; name it with --module FILE.py:NAME")
        with explaining_failure("the encoder"):
            self.encoder: nn.Module = factory(channels, bands)
            self.pool, width = _output_shape(self.encoder, sample)
        self.hop_samples = self.frontend.hop * self.pool
        self.head = nn.Linear(width, len(self.outputs))
        nn.init.constant_(self.head.bias[: len(config.classes)], _RARE)
        self.directions = None
        if config.array:
            self.directions = DirectionHead(
                self.frontend.bands, self.pool, self.hop, config.array == "stereo"
            )

    @property
    def hop(self) -> Seconds:
        """The length of an output frame, in seconds."""
        return self.hop_samples / self.config.sample_rate

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """What each row of the head stands for."""
        classes = self.config.classes
        groups = {"events": classes, "attention": classes, "scenes": self.config.scenes}
        groups |= dict.fromkeys(OUTPUTS if self.config.array else (), classes)
        return [(kind, name) for kind, group in groups.items() for name in group]

    def extract_features(self, audio: Tensor) -> Tensor:
        """Features for a whole number of output frames, which training augments before `from_features`."""
        return self.frontend.extract(audio, self.pool)

    def from_features(self, features: Tensor) -> Logits:
        features = given = self.frontend.embed(features)
        with torch.autocast(features.device.type, enabled=False):
            features = self.frontend.encoder_input(features.float())
            features = self.standardise(features.flatten(1, 2)).reshape(features.shape)
        embeddings = self.encoder(features)
        with torch.autocast(features.device.type, enabled=False):
            logits = self._split(rows := self.head(embeddings.float()))
            if self.directions is None:
                return logits
            shape = len(OUTPUTS), len(self.config.classes)
            outputs = rows[..., -math.prod(shape) :].reshape(-1, rows.shape[1], *shape).transpose(2, 3)
            directions = self.directions(given.float(), logits.events.detach().sigmoid(), outputs)
        return logits._replace(directions=directions)

    def forward(self, audio: Tensor) -> Logits:
        logits = self.from_features(self.extract_features(audio))
        if not self.probe:
            return logits
        frames = torch.arange(logits.events.shape[1], device=audio.device)
        centres = (frames + 0.5) * (self.hop / self.probe.hop) - 0.5
        own, probed = (torch.cat(each[:3], dim=2) for each in (logits, self.probe(audio)))
        return self._split(own + _PROBE_SHARE * (frames_at(probed, centres, 1) - own))

    def _split(self, rows: Tensor) -> Logits:
        classes, end = len(self.config.classes), 2 * len(self.config.classes) + len(self.config.scenes)
        return Logits(rows[..., :classes], rows[..., classes : 2 * classes], rows[..., 2 * classes : end])

    def pooled(self, logits: Logits, mask: Tensor) -> Tensor:
        """Each clip's class probabilities, from those of its frames that `mask` (batch, frames) keeps."""
        frames = logits.events.sigmoid()
        if self.config.pooling == "attention":
            # Classes compete for each frame, with "nothing" as a rival so that a single class has one too.
            weights = functional.pad(logits.attention, (0, 1)).softmax(dim=2)[..., :-1]
        else:
            weights = frames
        weights = weights.clamp_min(1e-7) * mask[..., None]
        return (frames * weights).sum(dim=1) / weights.sum(dim=1).clamp_min(1e-7)

    def inherit(self, earlier: "Detector") -> None:
        """Take an earlier model's weights. Classes and scenes are matched by name; new ones start afresh."""
        if earlier.probe and self.probe:
            self.probe.inherit(earlier.probe)
        elif earlier.probe and self.config.encoder:  # this is a probe, about to be trained
            earlier = earlier.probe
        weights = earlier.state_dict().items()
        body = {name: value for name, value in weights if not name.startswith(("head.", "probe."))}
        self.load_state_dict(self.state_dict() | body)
        rows = {output: row for row, output in enumerate(earlier.outputs)}
        with torch.no_grad():
            for row, output in enumerate(self.outputs):
                if output in rows:
                    self.head.weight[row] = earlier.head.weight[rows[output]]
                    self.head.bias[row] = earlier.head.bias[rows[output]]


def _encoder_frontend(config: ModelConfig, code: EncoderFactory | None) -> EncoderFrontend:
    assert config.encoder and config.network
    spectral = _frontend(config) if config.encoder.join else None
    crnn_hop = to_samples(config.features.hop, config.sample_rate) * time_pooling(config.network)
    return EncoderFrontend(config.encoder, config.features, code, spectral, crnn_hop)


def _frontend(config: ModelConfig) -> Frontend:
    kind = config.features.kind
    make = partial(Intensity, array=config.array) if config.array else FRONTENDS.named(kind)
    frontend: Frontend = make(config.features, config.sample_rate)
    frontend.requires_grad_(False).eval()
    # Frames that are not `hop` apart would put every label in the wrong place.
    audio = torch.zeros(1, config.channels, 64 * frontend.hop)
    wanted = 1, config.channels, frontend.bands, 64
    if (found := tuple(frontend.extract(audio).shape)) != wanted:
        raise SynthkitError(
            f"the front end {kind!r} turns audio shaped {tuple(audio.shape)} into {found}; it must return "
            f"(batch, channels, bands, samples // hop), which is {wanted}"
        )
    return frontend


def _output_shape(encoder: nn.Module, sample: Tensor) -> tuple[int, int]:
    """How many feature frames make one output frame, and the width of that."""

    def shape(frames: int) -> tuple[int, ...]:
        output = encoder(sample[..., :frames])
        return tuple(output.shape) if isinstance(output, Tensor) else ()

    with torch.no_grad():
        encoder.eval()
        found = shape(_TRIED_FRAMES)
        pool = round(_TRIED_FRAMES / found[1]) if len(found) == 3 and found[1] else 0
        frames = _TRIED_FRAMES // max(2 * pool, 1)
        if not pool or not frames or shape(frames * pool) != (len(sample), frames, found[2]):
            raise SynthkitError(
                f"the encoder turns features shaped {tuple(sample.shape)} into {found or 'no tensor'}; it must "
                "return (batch, frames, width), with the frames kept or pooled by a whole factor"
            )
        encoder.train()
    return pool, found[2]
