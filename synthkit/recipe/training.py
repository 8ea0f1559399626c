"""The recipe's `train` section: what a detector learns from, for how long, and how it is tuned."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from synthkit.clip import Supervision
from synthkit.recipe.batch_steps import BatchSteps
from synthkit.recipe.encoders import EncoderSettings
from synthkit.recipe.presets import FeatureSettings, NetworkSettings, OptimiserName, PresetName, Tasks, preset
from synthkit.settings import BadKeyError, Name, OneOrMore, PathSetting, Settings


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
    """The number of processes that make clips for each device. By default, all of its cores but one on CUDA. On a
    CPU, it is half of the cores in mixed precision and a quarter in 32 bits, but at least one if there are two."""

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
