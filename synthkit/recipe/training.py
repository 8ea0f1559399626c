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
    """Mix each item of the batch, and its targets, with another item that has the same kind of labels."""

    p: Probability = 0.5
    """The probability, from 0 to 1, that an item of the batch is changed."""
    weight: Share = as_distribution({"beta": [0.2, 0.2]})
    """The weight of the item itself, from 0 to 1. The other item gets 1 minus this."""


class FrameShiftSettings(BatchStep):
    """Shift each item and its targets in time, by whole target frames. What leaves one end comes back at the other."""

    shift: Annotated[Distribution, Within(-1, 1)] = as_distribution((-0.5, 0.5))
    """The shift, as a share of the item's length from -1 to 1. A positive value moves the sound later."""


class BandWarpSettings(BatchStep):
    """Shift and stretch the frequency axis by moving its two ends. The targets are not changed."""

    bottom: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.05, 0.05))
    """The lowest band takes its value from this much higher, as a share of all the bands from -0.4 to 0.4."""
    top: Annotated[Distribution, Within(-0.4, 0.4)] = as_distribution((-0.1, 0.1))
    """The highest band takes its value from this much higher, as a share of all the bands."""


class SpecAugmentSettings(BatchStep):
    """Replace ranges of bands and of frames with the item's mean (Park et al., 2019). The targets are not changed."""

    band_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """The number of frequency masks."""
    band_width: Share = as_distribution((0, 0.15))
    """The width of each frequency mask, as a share of all the bands."""
    time_masks: Annotated[Distribution, Within(0, 64, whole_numbers=True)] = as_distribution(2)
    """The number of time masks."""
    time_width: Share = as_distribution((0, 0.02))
    """The length of each time mask, as a share of the item's length."""


class FilterAugmentSettings(BatchStep):
    """Give each item a random frequency response (Nam et al., 2022). The targets are not changed."""

    bands: Annotated[Distribution, Within(1, 64, whole_numbers=True)] = as_distribution({"integers": [3, 6]})
    """How many ranges the frequency axis is cut into."""
    gain: Annotated[Distribution, Within(-60, 60)] = as_distribution((-6, 6))
    """The gain of each range, or at each edge, in dB."""
    shape: Literal["linear", "step"] = "linear"
    """Whether the gain changes linearly across each range, or is constant within it."""


class BatchSteps(Settings):
    """Augmentations of each batch of features. They run in the order of this table. Give `{}` to use one with its
    defaults."""

    mixup: BatchMixupSettings | None = None
    """Mix items and their targets."""
    frame_shift: FrameShiftSettings | None = None
    """Shift items and their targets in time."""
    band_warp: BandWarpSettings | None = None
    """Shift and stretch the frequency axis."""
    filter_augment: FilterAugmentSettings | None = None
    """Apply a random frequency response."""
    spec_augment: SpecAugmentSettings | None = None
    """Mask ranges of bands and of frames."""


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


class ModuleSettings(Settings):
    """An encoder of your own, in place of the CRNN."""

    file: PathSetting
    """A Python file, which is run."""
    name: Name
    """A class or function in it that takes channels and bands, and gives a `torch.nn.Module`."""


class TuneSettings(Settings):
    """How the post-processing of each class, such as its threshold, is chosen."""

    f1: Literal["segment", "event", "intersection"] = "segment"
    """The kind of F1 score to maximise."""
    false_alarms_per_hour: float | None = Field(default=None, gt=0)
    """If you give this, recall is maximised instead of F1, with at most this many false alarms an hour for each
    class."""
    method: Literal["threshold", "boxes"] | None = None
    """Whether events come from a threshold on frames, or from sound event bounding boxes. If the median event is
    shorter than 8 frames, the default is always `threshold`. By default, the one that scores higher."""
    min_threshold: float | None = Field(default=None, ge=0, le=0.95)
    """The lowest threshold that may be chosen for F1. By default, 0; after cross-validation, 0.5 or a value
    estimated from the unlabelled audio."""
    collar: float | None = Field(default=None, gt=0)
    """The tolerance in seconds for `f1: event`. By default, a third of the median event's length, but at least one
    frame and at most 0.2."""
    segment: float | None = Field(default=None, ge=0.001)
    """The length of a segment for segment F1, in seconds. By default 1, or 0.1 for the preset `seld`."""
    max_delay: float | None = Field(default=None, ge=0)
    """The longest time in seconds by which post-processing may delay an onset. Boxes cannot be used with it. By
    default, the preset's."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.method == "boxes" and self.max_delay is not None:
            raise BadKeyError(
                "max_delay",
                "a bounding box is known only after the event has ended; remove this, or `method`",
            )
        return self


class UnlabelledSettings(Settings):
    """Unlabelled audio from the same places, which may hold targets. It provides backgrounds and hard negatives."""

    audio: PathSetting
    """A folder of recordings. Files that cannot be read, or that are also in a bank, are left out."""
    set_aside: float = Field(default=0.5, gt=0, lt=1)
    """Audio is not used if the first models give it a higher score than this, because it may hold a target."""
    hours: float = Field(default=2, gt=0)
    """How many hours of audio to use. The files are chosen from all over the folder."""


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
    """A pretrained encoder, whose output goes to the recurrent and dense layers of `network`."""
    tasks: Tasks | None = None
    """Whether to learn events, scenes or both. Default: the preset's."""
    start_from: PathSetting | None = None
    """An earlier model to continue from. Its features, network and weights are used, and its classes may differ."""
    steps: int = Field(default=1500, ge=1, le=100_000_000)
    """The number of optimiser steps."""
    seed: int = 0
    """The random seed of the training. It changes the initial weights, the order and the batch augmentations, but
    not the clips."""
    batch_size: int = Field(default=16, ge=1, le=4096)
    """The number of clips in a step, on each device."""
    optimiser: OptimiserName | None = None
    """AdamW, or Muon for the encoder's weight matrices and AdamW for the rest. Default: the preset's."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """The highest learning rate. It is reached after 5% of the steps, and then falls to 0. By default, the
    preset's."""
    weight_decay: float = Field(default=0.1, ge=0, le=1)
    """The decay of weight matrices, as in AdamW."""
    averaging: float = Field(default=0.999, ge=0, lt=1)
    """The decay per step of the moving average of the weights. This average is the saved model, and the teacher in
    mean-teacher training."""
    augment: BatchSteps | None = None
    """Augmentations of each batch of features; `{}` is none. Default: the preset's.

    `crnn` adds `band_warp` if every pool of labelled events shifts pitch by ±2 semitones or more.
    """
    fresh: bool = True
    """Whether each epoch draws new clips. If it is false, the same clips are repeated."""
    supervision: dict[Supervision, Annotated[float, Field(gt=0, le=1)]] = Field(default={"strong": 1.0})
    """The shares of the synthetic train clips that keep `strong` labels, only `weak` ones, or `none`."""
    pooling: Literal["attention", "linear_softmax"] = "attention"
    """How the scores of the frames are combined into a clip's score, for weak labels."""
    mean_teacher: float = Field(default=2.0, ge=0)
    """The final weight of the consistency loss, which is used if any audio has no labels. With 0, such audio is
    left out."""
    edge_weight: float | None = Field(default=None, ge=0, le=100)
    """The extra weight, in the loss, of the two frames before and after each onset and offset. It makes edges more
    exact, and keeps events that follow each other closely apart. By default it is 2 for `crnn` if every
    label is measured on the rendered sound. It is 0 for other presets, and if training uses annotations, whose edges
    are less exact."""
    scene_weight: float = Field(default=0.05, gt=0)
    """The weight of the scene loss relative to the event loss, when the model learns both."""
    tune: TuneSettings = TuneSettings()
    """How frame scores become events. This is tuned on the `validate` split."""
    folds: int = Field(default=0, ge=0, le=20)
    """The number of cross-validation folds of the `recordings` that come from a bank. A short training for each
    fold gives a "first model", which is used to choose the checkpoint and the thresholds. The final model then
    trains on everything. Real `validate` recordings are used instead, if there are any."""
    unlabelled: UnlabelledSettings | None = None
    """Unlabelled audio that provides negative examples for the final model. The first models (see `folds`) remove
    the parts that may hold targets."""
    first_steps: int | None = Field(default=None, ge=1, le=100_000_000)
    """The number of optimiser steps of each first model. By default, a third of `steps`."""
    review: OneOrMore[PathSetting] = ()
    """Folders that `synthkit review` wrote. The sounds that were confirmed or rejected there are added to the
    training."""
    round_steps: int = Field(default=400, ge=1, le=100_000_000)
    """The largest number of optimiser steps when both `review` and `start_from` are given. Such a round trains no
    first models, and uses a third of the preset's learning rate unless you give one."""
    check_every: int | None = Field(default=None, ge=1)
    """The number of steps between validations and checkpoints. By default, an eighth of the steps, but from 50 to
    1,000."""
    patience: int = Field(default=6, ge=0)
    """Training stops after this many validations without a better score; 0 never stops early."""
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train. `auto` uses CUDA if it is available."""
    devices: int = Field(default=1, ge=1, le=64)
    """The number of GPUs, or of CPU processes, that train together with DDP."""
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    """The floating-point precision. `auto` uses mixed precision on CUDA and on CPUs with bfloat16 instructions, and
    32 bits elsewhere."""
    workers: int | None = Field(default=None, ge=0, le=256)
    """The number of processes that make clips for each device. By default, half of its cores on a CPU, and all but
    one on CUDA."""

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
