"""What a detector is made of, and the presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from synthkit.recipe.batch_steps import BatchSteps
from synthkit.settings import Settings

Tasks = Literal["events", "scenes", "both"]
PresetName = Literal["crnn", "tutorial", "dcase", "joint"]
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


class FeatureSettings(Changes):
    """What the model sees of the audio."""

    kind: Literal["logmel", "pcen", "mfcc"] = "logmel"
    """Log-mel, per-channel energy normalisation, or cepstral coefficients."""
    sample_rate: int | None = Field(None, ge=1000, le=1_000_000)
    """Hz. Default: the recipe's rate, lowered to the preset's unless it is above 96 kHz."""
    bands: int = Field(128, ge=1, le=512)
    """Mel bands. If it is left out, fewer where the window cannot fill so many from `low` to `high`."""
    window: float = Field(0.046, gt=0, le=1)
    """Seconds in each Hann window."""
    hop: float = Field(0.02, ge=0.0001, le=1)
    """Seconds between feature frames."""
    low: float = Field(0, ge=0)
    """Hz at which the lowest band starts."""
    high: float | None = Field(None, gt=0)
    """Hz at which the highest band ends. Default: half the sample rate."""
    coefficients: int = Field(20, ge=1, le=512)
    """How many MFCCs are kept."""
    smoothing: int = Field(0, ge=0, le=1000)
    """Frames. Above 0, a copy of the features averaged over this many is a further input channel."""


class ConvSettings(Settings):
    """One block: convolution, max pooling, batch norm and ReLU. Pairs are [bands, frames]."""

    filters: Width
    """Output channels."""
    kernel: tuple[Small, Small] = (3, 3)
    """The size of a filter."""
    stride: tuple[Small, Small] = (1, 1)
    """The step of a filter, which is a cheaper way to shrink the input than pooling."""
    pool: tuple[Small, Small] = (1, 1)
    """The size of the max pooling."""


class NetworkSettings(Changes):
    """The CRNN."""

    blocks: list[ConvSettings] = Field(
        [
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
    """What becomes of the bands left after the blocks: kept side by side, or reduced to their maximum.

    The maximum forgets where it was, so each band's height is then a further input channel.
    """
    recurrent: Literal["gru", "lstm"] = "lstm"
    """The kind of recurrent layer. On a CPU, an LSTM is the faster."""
    layers: int = Field(1, ge=0, le=16)
    """Recurrent layers."""
    units: Width = 96
    """Units in each recurrent layer and direction."""
    bidirectional: bool = True
    """Whether the recurrent layers also run backwards."""
    dense: list[Width] = Field([], max_length=16)
    """The widths of dense layers before the output layer."""
    dropout: Dropout = 0.0
    """The dropout before the recurrent layers and before the output layer."""


class Preset(Settings):
    sample_rate: int
    features: FeatureSettings = FeatureSettings()
    network: NetworkSettings = NetworkSettings()
    tasks: Tasks = "events"
    optimiser: OptimiserName = "adamw"
    learning_rate: float = 0.001
    augment: BatchSteps = BatchSteps()
    augment_if_pitch_varies: BatchSteps | None = None
    """Where classes may differ by pitch alone, moving the bands would blur them."""


def _blocks(*rows: tuple[int, int, int]) -> list[dict[str, Any]]:
    return [{"filters": filters, "pool": (bands, frames)} for filters, bands, frames in rows]


_PRESETS: dict[PresetName, dict[str, Any]] = {
    "crnn": {
        "sample_rate": 22050,
        "optimiser": "muon",
        "learning_rate": 0.016,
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


def preset(name: PresetName) -> Preset:
    return Preset.model_validate(_PRESETS[name])
