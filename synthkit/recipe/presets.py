"""A detector's features and network, and the presets that `train.model` names."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
)

from synthkit.errors import unknown
from synthkit.recipe.batch_steps import BatchSteps
from synthkit.runtime.registry import Registry
from synthkit.settings import Settings

Tasks = Literal["events", "scenes", "both"]
PresetName = Literal["crnn", "causal", "tutorial", "dcase", "joint", "seld"]
LocatedArray = Literal["foa", "tetra", "stereo"]
"""The arrays whose channels give intensity vectors."""
OptimiserName = Literal["adamw", "muon"]
Small = Annotated[int, Field(ge=1, le=32)]
Width = Annotated[int, Field(ge=1, le=4096)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Changes(Settings):
    """Settings in which a key that is left out takes the preset's value. The defaults are `crnn`'s."""

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, serialise: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {key: value for key, value in serialise(self).items() if key in self.model_fields_set}

    def over(self, preset: Self) -> Self:
        """These changes on top of a preset, with every key given."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return self.model_validate(dict(preset) | given)


FRONTENDS: Registry[Any] = Registry("front end", "synthkit.frontends")
_BUILT_IN_FRONTENDS = ("logmel", "causal", "pcen", "mfcc", "cqt", "intensity")
"""Their classes need PyTorch, which loading a recipe must not import."""


def _known_frontend(name: str) -> str:
    if name not in _BUILT_IN_FRONTENDS and name not in list(FRONTENDS):
        raise ValueError(unknown("front end", name, {*_BUILT_IN_FRONTENDS, *FRONTENDS}))
    return name


FrontendName = Annotated[
    str, AfterValidator(_known_frontend), WithJsonSchema({"enum": [*_BUILT_IN_FRONTENDS]})
]


class FeatureSettings(Changes):
    """The features that are computed from the audio as the model's input. The defaults are those of the `crnn`
    preset."""

    kind: FrontendName = "logmel"
    """Log-mel, causal log-mel, PCEN, cepstral coefficients, constant-Q, or the name of another front end."""
    sample_rate: int | None = Field(default=None, ge=1000, le=1_000_000)
    """The sample rate in hertz at which features are computed. By default, the recipe's rate, lowered to the
    preset's unless it is above 96 kHz."""
    bands: int = Field(default=128, ge=1, le=512)
    """The number of frequency bands. If you leave this out, fewer are used when the window is too short to resolve
    so many."""
    window: float = Field(default=0.046, gt=0, le=1)
    """The length of the Hann window in seconds."""
    hop: float = Field(default=0.02, ge=0.0001, le=1)
    """The time between feature frames in seconds."""
    low: float = Field(default=0, ge=0)
    """The frequency in hertz at which the lowest band starts. For constant-Q it is the centre of that band, and 0
    stands for the note C1."""
    high: float | None = Field(default=None, gt=0)
    """The frequency in hertz at which the highest band ends. By default, half the sample rate."""
    bands_per_octave: int = Field(default=12, ge=1, le=192)
    """How many constant-Q bands an octave has."""
    coefficients: int = Field(default=20, ge=1, le=512)
    """How many MFCCs are kept."""
    smoothing: int = Field(default=0, ge=0, le=1000)
    """A number of frames. If it is above 0, the model gets a second input channel, with the features averaged over
    that many."""


class ConvSettings(Settings):
    """One block: convolution, max pooling, batch norm and ReLU. Pairs are [bands, frames]."""

    filters: Width
    """The number of output channels."""
    kernel: tuple[Small, Small] = (3, 3)
    """The size of a filter."""
    stride: tuple[Small, Small] = (1, 1)
    """The stride of the convolution. It shrinks the input with less computation than pooling does."""
    pool: tuple[Small, Small] = (1, 1)
    """The size of the max pooling."""


class NetworkSettings(Changes):
    """The convolutional recurrent network (CRNN). The defaults are those of the `crnn` preset."""

    blocks: list[ConvSettings] = Field(
        default=[
            ConvSettings(filters=48, kernel=(8, 6), stride=(4, 4)),
            ConvSettings(filters=48, stride=(2, 1)),
            ConvSettings(filters=64, stride=(2, 1)),
            ConvSettings(filters=96, pool=(2, 1)),
            ConvSettings(filters=192, kernel=(1, 1)),
        ],
        min_length=1,
        max_length=64,
    )
    """The convolutional blocks, in order."""
    block_dropout: Dropout = 0.0
    """The dropout after each block."""
    bands: Literal["flatten", "max"] = "max"
    """What happens to the frequency bands that remain after the blocks. `flatten` keeps them all, and `max` takes
    their maximum. The maximum loses the frequency, so with `max` each band's position is added as an input channel."""
    recurrent: Literal["gru", "lstm"] = "lstm"
    """The kind of recurrent layer. On a CPU, an LSTM is faster."""
    layers: int = Field(default=1, ge=0, le=16)
    """The number of recurrent layers."""
    units: Width = 96
    """The number of units in each recurrent layer and direction."""
    bidirectional: bool = True
    """Whether the recurrent layers also run backwards."""
    lookahead: int | None = Field(default=None, ge=0, le=100)
    """A number of output frames. If you give it, the network is causal, and sees only this far past the frame that
    it scores."""
    dense: list[Width] = Field(default=[], max_length=16)
    """The widths of dense layers before the output layer."""
    dropout: Dropout = 0.0
    """The dropout before the recurrent layers and before the output layer."""


class Preset(Settings):
    """The values that `train.model` stands for."""

    sample_rate: int
    features: FeatureSettings = FeatureSettings()
    network: NetworkSettings = NetworkSettings()
    tasks: Tasks = "events"
    optimiser: OptimiserName = "adamw"
    learning_rate: float = 0.001
    augment: BatchSteps = BatchSteps()
    augment_if_pitch_varies: BatchSteps | None = None
    """Where classes may differ by pitch alone, moving the bands would blur them."""
    edge_weight: float = 0
    max_delay: float | None = None
    segment: float | None = None


def _blocks(*rows: tuple[int, int, int]) -> list[dict[str, Any]]:
    return [{"filters": filters, "pool": (bands, frames)} for filters, bands, frames in rows]


_PRESETS: dict[PresetName, dict[str, Any]] = {
    "crnn": {
        "sample_rate": 22050,
        "optimiser": "muon",
        "learning_rate": 0.016,
        "edge_weight": 2,
        "augment": {"filter_augment": {}},
        "augment_if_pitch_varies": {"band_warp": {}, "filter_augment": {}},
    },
    # Mesaros, Heittola, Virtanen and Plumbley, 2021
    "tutorial": {
        "sample_rate": 44100,
        "features": {"bands": 40, "window": 0.04, "hop": 0.02},
        "network": {
            "blocks": _blocks((128, 5, 1), (128, 2, 1), (128, 2, 1)),
            "block_dropout": 0.25,
            "bands": "flatten",
            "recurrent": "gru",
            "layers": 2,
            "units": 32,
            "dense": [32],
            "dropout": 0.25,
        },
    },
    # Turpault, Serizel and others: the baseline of DCASE task 4
    "dcase": {
        "sample_rate": 16000,
        "augment": {"mixup": {}},
        "features": {"bands": 128, "window": 2048 / 16000, "hop": 256 / 16000},
        "network": {
            "blocks": _blocks((16, 2, 2), (32, 2, 2), (64, 2, 1), *[(128, 2, 1)] * 4),
            "block_dropout": 0.25,
            "bands": "flatten",
            "recurrent": "gru",
            "layers": 2,
            "units": 128,
            "dropout": 0.5,
        },
    },
    # Bear, Nolasco and Benetos, 2019
    "joint": {
        "sample_rate": 22050,
        "tasks": "both",
        "features": {"bands": 128, "window": 2048 / 22050, "hop": 512 / 22050, "smoothing": 25},
        "network": {
            "blocks": [*_blocks((64, 4, 2), (128, 4, 2)), {"filters": 256, "kernel": (2, 2), "pool": (4, 2)}],
            "block_dropout": 0.25,
            "bands": "flatten",
            "units": 256,
            "bidirectional": False,
            "dense": [256],
            "dropout": 0.5,
        },
    },
}
_PRESETS["causal"] = _PRESETS["crnn"] | {
    "features": {"kind": "causal"},
    "network": {"bidirectional": False, "units": 160, "lookahead": 2},
    "max_delay": 0.08,
    "edge_weight": 0,
}

_PRESETS["seld"] = _PRESETS["crnn"] | {
    "sample_rate": 24000,
    "features": {"kind": "intensity", "window": 0.04, "hop": 0.025},
    "segment": 0.1,
    "edge_weight": 0,
}


def preset(name: PresetName) -> Preset:
    return Preset.model_validate(_PRESETS[name])
