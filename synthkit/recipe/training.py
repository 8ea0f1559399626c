"""The recipe's `train` section: batch augmentations, the parts of a detector, the presets and the loop."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from synthkit.clip import Supervision
from synthkit.distributions import Distribution, Within, as_distribution
from synthkit.errors import unknown
from synthkit.recipe.encoders import EncoderSettings
from synthkit.runtime.registry import Registry
from synthkit.settings import BadKeyError, Name, OneOrMore, PathSetting, Probability, Settings

Share = Annotated[Distribution, Within(0, 1)]


class BatchStep(Settings):
    p: Probability = 1
    """The probability, from 0 to 1, that an item of the batch is changed."""


class BatchMixupSettings(BatchStep):
    """Blend each item, and its targets, with another that has the same kind of labels."""

    p: Probability = 0.5
    """The probability, from 0 to 1, that an item of the batch is changed."""
    weight: Share = as_distribution({"beta": [0.2, 0.2]})
    """The item's own weight, from 0 to 1; its partner has the rest."""


class FrameShiftSettings(BatchStep):
    """Rotate each item and its targets in time, by whole target frames."""

    shift: Annotated[Distribution, Within(-1, 1)] = as_distribution((-0.5, 0.5))
    """How far, as a share of the item's length from -1 to 1; positive is later."""


class BandWarpSettings(BatchStep):
    """Move the two ends of the frequency axis, and all between them in proportion. Targets stay."""

    bottom: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.05, 0.05))
    """How far above itself the lowest band is read from, as a share of the bands from -0.4 to 0.4."""
    top: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.1, 0.1))
    """The same for the highest band, as a share of the bands."""


class SpecAugmentSettings(BatchStep):
    """Replace runs of bands and of frames by the item's mean (Park et al., 2019). Targets stay."""

    band_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """How many runs of bands are masked."""
    band_width: Share = as_distribution((0, 0.15))
    """The width of each, as a share of the bands from 0 to 1."""
    time_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """How many runs of frames are masked."""
    time_width: Share = as_distribution((0, 0.02))
    """The length of each, as a share of the item's length from 0 to 1."""


class FilterAugmentSettings(BatchStep):
    """Give each item a random frequency response (Nam et al., 2022). Targets stay."""

    bands: Annotated[Distribution, Within(1, 64, whole_numbers=True)] = as_distribution({"integers": [3, 6]})
    """How many ranges the frequency axis is cut into."""
    gain: Annotated[Distribution, Within(-60, 60)] = as_distribution((-6, 6))
    """The gain of each range, or at each edge, in dB."""
    shape: Literal["linear", "step"] = "linear"
    """Whether the gain slopes from edge to edge, or is flat within each range."""


class BatchSteps(Settings):
    """Augmentations of each batch of features. Those given run in this order; `{}` takes the defaults."""

    mixup: BatchMixupSettings | None = None
    """Blend items and their targets."""
    frame_shift: FrameShiftSettings | None = None
    """Rotate items and their targets in time."""
    band_warp: BandWarpSettings | None = None
    """Shift and stretch the frequency axis."""
    filter_augment: FilterAugmentSettings | None = None
    """Apply a random frequency response."""
    spec_augment: SpecAugmentSettings | None = None
    """Mask runs of bands and of frames."""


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
    """What the model sees of the audio."""

    kind: FrontendName = "logmel"
    """Log-mel, causal log-mel, PCEN, cepstral coefficients, constant-Q, or the name of another front end."""
    sample_rate: int | None = Field(default=None, ge=1000, le=1_000_000)
    """Hz. Default: the recipe's rate, lowered to the preset's unless it is above 96 kHz."""
    bands: int = Field(default=128, ge=1, le=512)
    """Frequency bands. If it is left out, fewer where the window cannot fill so many from `low` to `high`."""
    window: float = Field(default=0.046, gt=0, le=1)
    """Seconds in each Hann window."""
    hop: float = Field(default=0.02, ge=0.0001, le=1)
    """Seconds between feature frames."""
    low: float = Field(default=0, ge=0)
    """Hz at which the lowest band starts. For constant-Q it is its centre, and 0 stands for C1."""
    high: float | None = Field(default=None, gt=0)
    """Hz at which the highest band ends. Default: half the sample rate."""
    bands_per_octave: int = Field(default=12, ge=1, le=192)
    """How many constant-Q bands an octave has."""
    coefficients: int = Field(default=20, ge=1, le=512)
    """How many MFCCs are kept."""
    smoothing: int = Field(default=0, ge=0, le=1000)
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
    """What becomes of the bands left after the blocks: kept side by side, or reduced to their maximum.

    The maximum forgets where it was, so each band's height is then a further input channel.
    """
    recurrent: Literal["gru", "lstm"] = "lstm"
    """The kind of recurrent layer. On a CPU, an LSTM is the faster."""
    layers: int = Field(default=1, ge=0, le=16)
    """Recurrent layers."""
    units: Width = 96
    """Units in each recurrent layer and direction."""
    bidirectional: bool = True
    """Whether the recurrent layers also run backwards."""
    lookahead: int | None = Field(default=None, ge=0, le=100)
    """Output frames. If given, the network is causal: it scores a frame once it has so many more."""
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
    max_delay: float | None = None
    segment: float | None = None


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
_PRESETS["causal"] = _PRESETS["crnn"] | {
    "features": {"kind": "causal"},
    "network": {"bidirectional": False, "units": 160, "lookahead": 2},
    "max_delay": 0.08,
}

_PRESETS["seld"] = _PRESETS["crnn"] | {
    "sample_rate": 24000,
    "features": {"kind": "intensity", "window": 0.04, "hop": 0.025},
    "segment": 0.1,
}


def preset(name: PresetName) -> Preset:
    return Preset.model_validate(_PRESETS[name])


class ModuleSettings(Settings):
    """An encoder of your own, in place of the CRNN."""

    file: PathSetting
    """A Python file, which is run."""
    name: Name
    """A class or function in it that takes channels and bands, and gives a `torch.nn.Module`."""


class TuneSettings(Settings):
    """What each class's post-processing is chosen for."""

    f1: Literal["segment", "event", "intersection"] = "segment"
    """The kind of F1 to raise."""
    false_alarms_per_hour: float | None = Field(default=None, gt=0)
    """If given, recall is raised instead, within this many false alarms an hour for each class."""
    method: Literal["threshold", "boxes"] | None = None
    """Thresholds on frames, or sound event bounding boxes. By default, whichever scores higher; but
    thresholds, if the median event has under 8 frames."""
    min_threshold: float | None = Field(default=None, ge=0, le=0.95)
    """No lower threshold is chosen for F1. By default 0; after cross-validation, 0.5 or what unlabelled audio shows."""
    collar: float | None = Field(default=None, gt=0)
    """Seconds, for collar F1. By default a third of the median event, from one frame up to 0.2."""
    segment: float | None = Field(default=None, ge=0.001)
    """The length of a segment for segment F1, in seconds. By default 1, or 0.1 for the preset `seld`."""
    max_delay: float | None = Field(default=None, ge=0)
    """Seconds for which post-processing may hold an onset back; it rules out boxes. Default: the preset's."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.method == "boxes" and self.max_delay is not None:
            raise BadKeyError("max_delay", "a box is known only after it has ended; remove this, or `method`")
        return self


class UnlabelledSettings(Settings):
    """Audio from the same places, in which targets may sound. It gives backgrounds and hard negatives."""

    audio: PathSetting
    """A folder of recordings. Files that cannot be read, or that a bank has too, are left out."""
    set_aside: float = Field(default=0.5, gt=0, lt=1)
    """Audio to which the first models give a higher score than this is set aside, since it may hold a target."""
    hours: float = Field(default=2, gt=0)
    """Files are taken from all over the folder until they last this long."""


class TrainSettings(Settings):
    """How the detector is trained."""

    model: PresetName = "crnn"
    """The preset that gives the features, network, tasks, optimiser, learning rate and batch augmentations."""
    features: FeatureSettings = FeatureSettings()
    """Changes to the preset's features."""
    network: NetworkSettings = NetworkSettings()
    """Changes to the preset's CRNN."""
    module: ModuleSettings | None = None
    """An encoder of your own, in place of the CRNN."""
    encoder: EncoderSettings | None = None
    """A pretrained encoder, under the recurrent and dense layers of `network`."""
    tasks: Tasks | None = None
    """Whether to learn events, scenes or both. Default: the preset's."""
    start_from: PathSetting | None = None
    """An earlier model, whose features, network and weights are taken. The classes may differ."""
    steps: int = Field(default=1500, ge=1, le=100_000_000)
    """Optimiser steps."""
    seed: int = 0
    """Another seed gives other first weights, order and batch augmentations, from the same clips."""
    batch_size: int = Field(default=16, ge=1, le=4096)
    """Clips in a step, on each device."""
    optimiser: OptimiserName | None = None
    """AdamW, or Muon for the encoder's weight matrices and AdamW for the rest. Default: the preset's."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """The peak rate, reached after 5% of the steps and then lowered to 0. Default: the preset's."""
    weight_decay: float = Field(default=0.1, ge=0, le=1)
    """The decay of weight matrices, as in AdamW."""
    averaging: float = Field(default=0.999, ge=0, lt=1)
    """The decay per step of the moving average of the weights, which is the teacher and the saved model."""
    augment: BatchSteps | None = None
    """Augmentations of each batch of features; `{}` is none. Default: the preset's.

    `crnn` adds `band_warp` if every pool of labelled events shifts pitch by ±2 semitones or more.
    """
    fresh: bool = True
    """Whether each pass draws new clips. If false, the train split's own clips are repeated."""
    supervision: dict[Supervision, Annotated[float, Field(gt=0, le=1)]] = Field(default={"strong": 1.0})
    """The shares of the synthetic train clips that keep `strong` labels, only `weak` ones, or `none`."""
    pooling: Literal["attention", "linear_softmax"] = "attention"
    """How frames are pooled to meet a weak label."""
    mean_teacher: float = Field(default=2.0, ge=0)
    """The weight that the consistency loss rises to if any audio is unlabelled; 0 leaves such audio out."""
    scene_weight: float = Field(default=0.05, gt=0)
    """The weight of the scene loss beside the event loss, when both are learnt."""
    tune: TuneSettings = TuneSettings()
    """How scores become events; chosen on the validate split."""
    folds: int = Field(default=0, ge=0, le=20)
    """Folds of the `recordings` that come from a bank. One first model for each chooses the checkpoint and the
    thresholds, and the final model trains on everything. Real `validate` recordings take their place."""
    unlabelled: UnlabelledSettings | None = None
    """Audio that gives negatives to the final model, after first models have set aside what may be targets."""
    first_steps: int | None = Field(default=None, ge=1, le=100_000_000)
    """Optimiser steps of each first model. Default: a third of `steps`."""
    review: OneOrMore[PathSetting] = ()
    """Folders of `synthkit review`. Their confirmed and rejected sounds join the training."""
    round_steps: int = Field(default=400, ge=1, le=100_000_000)
    """The most optimiser steps if both `review` and `start_from` are given. Such a round trains no first models,
    and by default has a third of the preset's learning rate."""
    check_every: int | None = Field(default=None, ge=1)
    """Steps between validations and checkpoints. Default: an eighth of the steps, from 50 to 1,000."""
    patience: int = Field(default=6, ge=0)
    """Training stops after this many validations without a better score; 0 never stops early."""
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train; `auto` takes CUDA if there is any."""
    devices: int = Field(default=1, ge=1, le=64)
    """GPUs, or CPU processes, that train together by DDP."""
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    """`auto` is mixed on CUDA and on CPUs with bfloat16 instructions, and 32 bits elsewhere."""
    workers: int | None = Field(default=None, ge=0, le=256)
    """Processes that make clips, for each device. Default: half its cores on a CPU, all but one on CUDA."""

    @property
    def is_round(self) -> bool:
        """Whether it is a short training that adds a review's answers to an earlier model."""
        return bool(self.review and self.start_from)

    @property
    def tuning(self) -> TuneSettings:
        """`tune`, with the preset's `segment`, and its `max_delay` where that applies."""
        chosen, tune = preset(self.model), self.tune
        has_delay = tune.max_delay is not None or tune.method == "boxes"
        delay = tune.max_delay if has_delay else chosen.max_delay
        return tune.model_copy(update={"max_delay": delay, "segment": tune.segment or chosen.segment})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < sum(self.supervision.values()) <= 1 + 1e-9:
            raise BadKeyError("supervision", "the shares must add up to more than 0, and at most 1")
        if self.folds == 1:
            raise BadKeyError("folds", "cross-validation needs two or more; 0 turns it off")
        if self.module and self.network.model_fields_set:
            raise BadKeyError("network", "`network` describes the CRNN, which `module` replaces; keep one")
        if self.encoder and self.module:
            raise BadKeyError(
                "module", "a pretrained `encoder` feeds `network`, which this replaces; keep one"
            )
        if self.encoder and self.network.over(preset(self.model).network).lookahead is not None:
            raise BadKeyError("encoder", "a pretrained encoder looks ahead, so the model cannot be causal")
        return self
