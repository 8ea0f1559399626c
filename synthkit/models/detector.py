"""A whole model: a front end, an encoder, and outputs for events and scenes."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from synthkit.clip import to_samples
from synthkit.errors import SynthkitError
from synthkit.models.encoders.backbone import EncoderConfig
from synthkit.models.encoders.frontend import EncoderFrontend
from synthkit.models.failures import explaining_failure
from synthkit.models.frontends import Frontend
from synthkit.models.localization import OUTPUTS, DirectionHead, Intensity
from synthkit.plan import Seconds
from synthkit.postprocessing import PostProcessing
from synthkit.recipe.training import FRONTENDS, ConvSettings, FeatureSettings, LocatedArray, NetworkSettings
from synthkit.settings import BadKeyError, Settings
from synthkit.spatial import channels_of


class Crnn(nn.Module):
    """From features (batch, channels, bands, frames) to embeddings (batch, pooled frames, width).

    The last `embedded` bands are a pretrained encoder's embeddings. They are pooled to the frames of the convolutions,
    joined to those, and projected back to their width, as in DESED_task. Alone, they replace the convolutions.
    """

    heights: Tensor

    def __init__(self, channels: int, bands: int, settings: NetworkSettings, embedded: int = 0) -> None:
        super().__init__()
        self.embedded, bands, embedded_width = embedded, bands - embedded, channels * embedded
        self.flatten = settings.bands == "flatten"
        self.register_buffer("heights", torch.linspace(-1, 1, bands)[:, None], persistent=False)
        channels += not self.flatten
        self.lookahead = settings.lookahead or 0
        self.pool = _time_pooling(settings) if bands else 1
        self.blocks = nn.Sequential()
        for block in settings.blocks if bands else ():
            layers = _layers(channels, block, causal=settings.lookahead is not None)
            self.blocks.append(nn.Sequential(*layers, nn.Dropout(settings.block_dropout)))
            channels, bands = block.filters, -(-bands // (block.stride[0] * block.pool[0]))
        self.dropout = nn.Dropout(settings.dropout)
        width = (channels * bands if self.flatten else channels) if bands else embedded_width
        self.join = nn.Linear(width + embedded_width, width) if bands and embedded else None
        self.recurrent = None
        if settings.layers:
            self.recurrent = (nn.GRU if settings.recurrent == "gru" else nn.LSTM)(
                width, settings.units, settings.layers, batch_first=True, bidirectional=settings.bidirectional
            )
            width = settings.units * (1 + settings.bidirectional)
        sizes = pairwise([width, *settings.dense])
        self.dense = nn.Sequential(*(nn.Sequential(nn.Linear(*size), nn.ReLU()) for size in sizes))

    def forward(self, features: Tensor) -> Tensor:
        frames = self._with_embeddings(features) if self.embedded else self._convolved(features)
        if self.recurrent is not None:
            # CUDA's autocast may run these in float16 even when bfloat16 is asked for, with no loss scaling.
            with torch.autocast("cuda", enabled=False):
                frames = self.recurrent(frames.float())[0]
        embeddings: Tensor = self.dropout(self.dense(frames))
        return embeddings[:, self.lookahead :]

    def _convolved(self, features: Tensor) -> Tensor:
        if self.lookahead:
            features = functional.pad(features, (0, self.lookahead * self.pool, 0, 0), mode="replicate")
        # A one-channel input has no layout of its own, so the first block's output is the one to convert.
        maps = self.blocks[0](self.with_heights(features).contiguous(memory_format=torch.channels_last))
        return self.to_frames(self.blocks[1:](maps.contiguous(memory_format=torch.channels_last)))

    def _with_embeddings(self, features: Tensor) -> Tensor:
        pooled = functional.avg_pool1d(
            features[:, :, -self.embedded :].flatten(1, 2), self.pool, ceil_mode=True
        )
        frames: Tensor = self.dropout(pooled.transpose(1, 2))
        if self.join is not None:
            frames = self.join(torch.cat((self._convolved(features[:, :, : -self.embedded]), frames), dim=2))
        return frames

    def with_heights(self, features: Tensor) -> Tensor:
        return features if self.flatten else torch.cat((features, self.heights.expand_as(features[:, :1])), 1)

    def to_frames(self, maps: Tensor) -> Tensor:
        maps = maps.permute(0, 3, 2, 1)
        frames: Tensor = self.dropout(maps.flatten(2) if self.flatten else maps.amax(dim=2))
        return frames


def _time_pooling(settings: NetworkSettings) -> int:
    return math.prod(block.stride[1] * block.pool[1] for block in settings.blocks)


def _layers(channels: int, block: ConvSettings, causal: bool) -> Iterator[nn.Module]:
    """Pads so that n inputs give ceil(n / stride) outputs, each centred on the inputs that it stands for.

    If `causal`, each output ends with those inputs instead.
    """
    spare = [kernel - stride for kernel, stride in zip(block.kernel, block.stride, strict=True)]
    before = (max(spare[0], 0) // 2, max(spare[1], 0) // (1 if causal else 2))
    after = [kernel - 1 - pad for kernel, pad in zip(block.kernel, before, strict=True)]
    if causal or tuple(after) != before:
        yield nn.ZeroPad2d((before[1], after[1], before[0], after[0]))
        before = (0, 0)
    yield nn.Conv2d(channels, block.filters, block.kernel, block.stride, before, bias=False)
    if block.pool != (1, 1):
        yield nn.MaxPool2d(block.pool, ceil_mode=True)
    yield nn.BatchNorm2d(block.filters)
    yield nn.ReLU(inplace=True)


EncoderFactory = Callable[[int, int], nn.Module]
"""Given channels and bands, makes a module from (batch, channels, bands, frames) to (batch, frames, width).

The module may pool time by any whole factor.
"""

_PROBE_FRAMES = 1920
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
        with explaining_failure(f"the front end {config.features.kind!r}"):
            self.frontend = _encoder_frontend(config, module) if config.encoder else _frontend(config)
            probe = torch.zeros(2, config.channels, self.frontend.bands, _PROBE_FRAMES)
            probe = self.frontend.encoder_input(probe)
        _, channels, bands, _ = probe.shape
        self.standardise = nn.BatchNorm1d(channels * bands).requires_grad_(False)
        embedded = config.encoder.width if config.encoder else 0
        factory = partial(Crnn, settings=config.network, embedded=embedded) if config.network else module
        if factory is None:
            raise SynthkitError("this model has an encoder of your own; name it with --module FILE.py:NAME")
        with explaining_failure("the encoder"):
            self.encoder: nn.Module = factory(channels, bands)
            self.pool, width = _output_shape(self.encoder, probe)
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
        classes = len(self.config.classes)
        end = 2 * classes + len(self.config.scenes)
        with torch.autocast(features.device.type, enabled=False):
            rows = self.head(embeddings.float())
            logits = Logits(
                rows[..., :classes], rows[..., classes : 2 * classes], rows[..., 2 * classes : end]
            )
            if self.directions is None:
                return logits
            outputs = rows[..., end:].reshape(-1, rows.shape[1], len(OUTPUTS), classes).transpose(2, 3)
            directions = self.directions(given.float(), logits.events.detach().sigmoid(), outputs)
        return logits._replace(directions=directions)

    def forward(self, audio: Tensor) -> Logits:
        return self.from_features(self.extract_features(audio))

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
        body = {name: value for name, value in earlier.state_dict().items() if not name.startswith("head.")}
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
    crnn_hop = to_samples(config.features.hop, config.sample_rate) * _time_pooling(config.network)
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


def _output_shape(encoder: nn.Module, probe: Tensor) -> tuple[int, int]:
    """How many feature frames make one output frame, and the width of that."""

    def shape(frames: int) -> tuple[int, ...]:
        output = encoder(probe[..., :frames])
        return tuple(output.shape) if isinstance(output, Tensor) else ()

    with torch.no_grad():
        encoder.eval()
        found = shape(_PROBE_FRAMES)
        pool = round(_PROBE_FRAMES / found[1]) if len(found) == 3 and found[1] else 0
        frames = _PROBE_FRAMES // max(2 * pool, 1)
        if not pool or not frames or shape(frames * pool) != (len(probe), frames, found[2]):
            raise SynthkitError(
                f"the encoder turns features shaped {tuple(probe.shape)} into {found or 'no tensor'}; it must "
                "return (batch, frames, width), with the frames kept or pooled by a whole factor"
            )
        encoder.train()
    return pool, found[2]
