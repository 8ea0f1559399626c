"""The recipe's `train` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from synthkit.clip import Supervision
from synthkit.recipe.batch_steps import BatchSteps
from synthkit.recipe.models import FeatureSettings, NetworkSettings, OptimiserName, PresetName, Tasks
from synthkit.settings import BadKeyError, Name, PathSetting, Settings


class ModuleSettings(Settings):
    """An encoder of your own, in place of the CRNN."""

    file: PathSetting
    """A Python file, which is run."""
    name: Name
    """A class or function in it that takes channels and bands, and gives a `torch.nn.Module`."""


class TuneSettings(Settings):
    """What each class's threshold, median filter, gap filling and minimum duration are chosen for."""

    f1: Literal["segment", "event", "intersection"] = "segment"
    """The kind of F1 to raise."""
    false_alarms_per_hour: float | None = Field(None, gt=0)
    """If given, recall is raised instead, within this many false alarms an hour for each class."""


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
    tasks: Tasks | None = None
    """Whether to learn events, scenes or both. Default: the preset's."""
    start_from: PathSetting | None = None
    """An earlier model, whose features, network and weights are taken. The classes may differ."""
    steps: int = Field(1500, ge=1, le=100_000_000)
    """Optimiser steps."""
    seed: int = 0
    """Another seed gives other first weights, order and batch augmentations, from the same clips."""
    batch_size: int = Field(16, ge=1, le=4096)
    """Clips in a step, on each device."""
    optimiser: OptimiserName | None = None
    """AdamW, or Muon for the encoder's weight matrices and AdamW for the rest. Default: the preset's."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """The peak rate, reached after 5% of the steps and then lowered to 0. Default: the preset's."""
    weight_decay: float = Field(0.1, ge=0, le=1)
    """The decay of weight matrices, as in AdamW."""
    averaging: float = Field(0.999, ge=0, lt=1)
    """The decay per step of the moving average of the weights, which is the teacher and the saved model."""
    augment: BatchSteps | None = None
    """Augmentations of each batch of log-mels; `{}` is none. Default: the preset's.

    `crnn` adds `band_warp` if every pool of labelled events shifts pitch by ±2 semitones or more.
    """
    fresh: bool = True
    """Whether each pass draws new clips. If false, the train split's own clips are repeated."""
    supervision: dict[Supervision, Annotated[float, Field(gt=0, le=1)]] = Field({"strong": 1.0})
    """The shares of the synthetic train clips that keep `strong` labels, only `weak` ones, or `none`."""
    pooling: Literal["attention", "linear_softmax"] = "attention"
    """How frames are pooled to meet a weak label."""
    mean_teacher: float = Field(2.0, ge=0)
    """The weight that the consistency loss rises to if any audio is unlabelled; 0 leaves such audio out."""
    scene_weight: float = Field(0.05, gt=0)
    """The weight of the scene loss beside the event loss, when both are learnt."""
    tune: TuneSettings = TuneSettings()
    """How scores become events; chosen on the validate split."""
    check_every: int | None = Field(None, ge=1)
    """Steps between validations and checkpoints. Default: an eighth of the steps, from 50 to 1,000."""
    patience: int = Field(6, ge=0)
    """Training stops after this many validations without a better score; 0 never stops early."""
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train; `auto` takes CUDA if there is any."""
    devices: int = Field(1, ge=1, le=64)
    """GPUs, or CPU processes, that train together by DDP."""
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    """`auto` is mixed on CUDA and on CPUs with bfloat16 instructions, and 32 bits elsewhere."""
    workers: int | None = Field(None, ge=0, le=256)
    """Processes that make clips, for each device. Default: half its cores on a CPU, all but one on CUDA."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < sum(self.supervision.values()) <= 1 + 1e-9:
            raise BadKeyError("supervision", "the shares must add up to more than 0, and at most 1")
        if self.module and self.network.model_fields_set:
            raise BadKeyError("network", "`network` describes the CRNN, which `module` replaces; keep one")
        return self

    @property
    def steps_per_check(self) -> int:
        return self.check_every or min(max(-(-self.steps // 8), 50), 1000)
