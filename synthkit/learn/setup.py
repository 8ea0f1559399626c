"""All that a training needs, worked out from a recipe and checked before anything is written."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

import torch

from synthkit import __version__
from synthkit.banks.cache import entry_name
from synthkit.banks.manifest import checksum
from synthkit.datasets import Dataset, Soundscapes, Subset
from synthkit.datasets.leaks import check_stored_clips, open_recordings
from synthkit.datasets.soundscapes import open_catalog
from synthkit.datasets.targets import TRACKS
from synthkit.distributions import stable_hash
from synthkit.errors import SettingError, SynthkitError, some_of
from synthkit.learn.answers import answer_sources, checked_answers, target_columns
from synthkit.learn.data import SoundscapeDataset, recipe_datasets
from synthkit.learn.encoders import Sources, encoder_config, prepare_encoder
from synthkit.learn.folds import Fold, recipe_folds
from synthkit.learn.localization import located_array
from synthkit.learn.scoring import (
    CROSS_VALIDATION,
    TRAIN,
    TRAIN_SYNTHETIC,
    HeldOut,
    RealSet,
    SyntheticSet,
    held_out_sets,
    synthetic_splits,
    usual_duration,
)
from synthkit.learn.unlabelled import chosen_files
from synthkit.models.detector import Detector, EncoderFactory, ModelConfig
from synthkit.models.frontends import Frontend
from synthkit.models.inference import device_named
from synthkit.models.store import WEIGHTS, ModuleFile, load_model, model_folder
from synthkit.recipe import Recipe
from synthkit.recipe.batch_steps import BatchSteps
from synthkit.recipe.presets import FRONTENDS, preset
from synthkit.recipe.split_names import VALIDATE, spelled_as_in
from synthkit.recipe.training import TrainSettings
from synthkit.runtime.fingerprint import fingerprint
from synthkit.runtime.registry import is_built_in
from synthkit.runtime.workers import worker_count
from synthkit.store.layout import read_index
from synthkit.store.recipes import user_code

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]
_MOST_WORKERS = 16
_TUNING_CLIPS, _ROUND_CLIPS = 300, 40
_ULTRASONIC = 96_000
"""Hz. Nobody records above this rate except to capture ultrasound, so it is kept."""
_WIDE_PITCH = 3
"""Semitones, over the middle 80% of draws. Shifting every class so widely says that pitch does not separate them."""


@dataclass(frozen=True, slots=True)
class Hardware:
    """`cores`, `workers` and `threads` are for each device."""

    accelerator: Literal["cpu", "cuda"]
    devices: int
    precision: Precision
    cores: int
    workers: int
    threads: int

    @classmethod
    def choose(cls, settings: TrainSettings, jobs: int | None) -> "Hardware":
        cuda = device_named(settings.accelerator).type == "cuda"
        cores = max(worker_count(jobs) // settings.devices, 1)
        precision = _fastest_precision(cuda) if settings.precision == "auto" else settings.precision
        if settings.workers is not None:
            workers = for_clips = settings.workers
        else:
            # On a CPU, making clips is a third of the work in bfloat16, and a seventh in 32 bits.
            share = 4 if precision == "32-true" else 2
            for_clips = min(cores - 1 if cuda else cores // share, _MOST_WORKERS)
            workers = max(for_clips, min(cores - 1, 1))
        threads = max(cores - for_clips, 1)
        return cls("cuda" if cuda else "cpu", settings.devices, precision, cores, workers, threads)


def _fastest_precision(cuda: bool) -> Precision:
    if cuda:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    # Without these instructions bfloat16 is emulated, and far slower. Older torch has no public way to ask.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    # ONEDNN_MAX_CPU_ISA may have turned them off, and an LSTM would then fail.
    return "bf16-mixed" if native() and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "32-true"


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    config: ModelConfig
    module: EncoderFactory | None
    frontend: type[Frontend]
    """Unpickling it makes a process of DDP import it, and so register it."""
    sources: Sources
    has_teacher: bool
    held_out: dict[str, HeldOut]
    identity: dict[str, Any]
    """What must be the same for a training to resume."""
    data: Path | None
    validate: str
    """The name of the held-out set that chooses the thresholds."""
    checked_on: HeldOut | None
    """What chooses the checkpoint while this model trains. Without it, the last one is kept."""
    folds: list[Fold]
    unlabelled: list[str]
    """The files of `train.unlabelled` that are used."""
    last_step: int | None = None
    """Where training ends, if that is before the end of the schedule."""

    def scored_on(self, data: Path) -> "TrainingSetup":
        """With the files of a generated dataset as its synthetic held-out clips."""
        held_out = self.held_out | held_out_sets(self.recipe, Dataset(data).classes, data)
        return replace(self, held_out=held_out, checked_on=self.checked_on and held_out[self.validate])

    @property
    def batch_steps(self) -> BatchSteps:
        settings, chosen = self.recipe.train, preset(self.recipe.train.model)
        pools = [pool for scene in self.recipe.scenes.values() for pool in scene.events if pool.gives_labels]
        ranges = [pool.pitch.at(0.9) - pool.pitch.at(0.1) for pool in pools]
        varied = chosen.augment_if_pitch_varies if min(ranges, default=0) >= _WIDE_PITCH else None
        return settings.augment or varied or chosen.augment

    @property
    def edge_weight(self) -> float:
        recipe, settings = self.recipe, self.recipe.train
        if settings.edge_weight is not None:
            return settings.edge_weight
        pools = [pool for scene in recipe.scenes.values() for pool in scene.events if pool.gives_labels]
        annotated = (
            settings.review
            or any(
                each.split == TRAIN and each.supervision == "strong" for each in recipe.recordings.values()
            )
            or any(recipe.banks[pool.bank].annotations for pool in pools if pool.bank)
        )
        return 0 if annotated else preset(settings.model).edge_weight

    def members(self) -> tuple["TrainingSetup", "TrainingSetup | None"]:
        """The training of the network, and that of its linear probe if it has one."""
        if not (members := self.config.members):
            return self, None
        network, probe = (replace(self, config=each) for each in members)
        # These keys are for the network. A probe has too few weights to need its checkpoint chosen.
        recipe = self.recipe.with_overrides({"train.learning_rate": None, "train.optimiser": None})
        return network, replace(with_recipe(probe, recipe, self.data, probe.new_model().hop), checked_on=None)

    def new_model(self) -> Detector:
        model = _new_model(self.recipe, self.config, self.module)
        bfloat16 = Hardware.choose(self.recipe.train, 1).precision == "bf16-mixed"
        prepare_encoder(model, self.recipe.train, self.identity.get("train.module"), bfloat16)
        return model


def prepare_training(
    recipe: Recipe, data: Path | None = None, module: EncoderFactory | None = None
) -> TrainingSetup:
    """`data` is a generated dataset that takes the place of the recipe's clips."""
    recipe.refuse_mistakes()
    if recipe.train.is_round:
        recipe = recipe.with_overrides(round_overrides(recipe.train))
    settings = recipe.train
    with recipe.locating_errors():
        if settings.module and module is None:
            module = ModuleFile(settings.module.file, settings.module.name)
        if (encoder := settings.encoder) and encoder.file and encoder.name and module is None:
            module = ModuleFile(encoder.file, encoder.name)
        _check_resources(recipe, data)
        named, _ = recipe_datasets(recipe, TRAIN, data=data)[0]
        config = _model_config(recipe, named, module)
        model = _new_model(recipe, config, module)
        held_out = held_out_sets(recipe, named.classes, data)
        validate, folds = _choose_validation(recipe, held_out)
        _check_validate(recipe, config, held_out[validate])
        if not config.classes and (
            key := "folds" if folds else "unlabelled" if settings.unlabelled else None
        ):
            raise SettingError(
                ("train", key), "needs a model that detects events, but this one only classifies scenes"
            )
        if data and config.array and Dataset(data).array != config.array:
            raise SynthkitError(f"{data}: was not made with the recipe's `audio.array`, {config.array}")
        if data and TRAIN in synthetic_splits(recipe, data):
            check_stored_clips(recipe, data)
        if data and settings.unlabelled:
            warnings.warn(
                "`train.unlabelled` is not used, since a dataset's clips are mixed already", stacklevel=2
            )
        unlabelled = {} if data else chosen_files(recipe)
        answers = checked_answers(recipe, config.classes) if settings.review else None
        sources, has_teacher = _sources(recipe, data, config, named, model.hop)
    frontend = FRONTENDS.named(config.features.kind)
    design = config.model_dump(mode="json")
    identity: dict[str, Any] = recipe.to_data() | {"design": design, "synthkit": __version__}
    identity.pop("benchmark", None)
    for key in "workers", "accelerator":
        identity["train"].pop(key, None)
    banks = open_catalog(recipe).fingerprints if data is None else read_index(data)
    identity |= {"data": data and str(data.resolve()), "sounds": banks}
    identity |= _other_inputs(recipe, module, frontend)
    if unlabelled:
        identity["train.unlabelled"] = entry_name(list(unlabelled.items()))
    if answers:
        identity["train.review"] = answers
    checked_on = None if validate in (CROSS_VALIDATION, TRAIN_SYNTHETIC) else held_out[validate]
    rest = identity, data, validate, checked_on, folds, list(unlabelled)
    return TrainingSetup(recipe, config, module, frontend, sources, has_teacher, held_out, *rest)


def round_overrides(settings: TrainSettings) -> dict[str, float]:
    """At the full learning rate, a short training would unsettle more than it teaches."""
    rate = settings.learning_rate or preset(settings.model).learning_rate / 3
    return {"train.steps": min(settings.steps, settings.round_steps), "train.learning_rate": rate}


def with_recipe(
    setup: TrainingSetup, recipe: Recipe, data: Path | None, hop: float | None = None
) -> TrainingSetup:
    """The same model, to be trained on the clips of another recipe, or on targets with another `hop`."""
    like = setup.sources[0][0]
    with recipe.locating_errors():
        sources, has_teacher = _sources(recipe, data, setup.config, like, hop or like.hop)
    return replace(setup, recipe=recipe, data=data, sources=sources, has_teacher=has_teacher)


def _sources(
    recipe: Recipe, data: Path | None, config: ModelConfig, named: SoundscapeDataset, hop: float | None
) -> tuple[Sources, bool]:
    audio = {"sample_rate": config.sample_rate, "channels": config.channels, "hop": hop}
    audio["tracks"] = TRACKS if config.array else 0
    columns = target_columns(config.classes) if recipe.train.review else named.classes
    pairs = recipe_datasets(recipe, TRAIN, data=data, classes=columns, scenes=named.scenes, **audio)
    sources, has_teacher = _with_supervision(recipe, pairs, data)
    if recipe.train.review:
        answered = answer_sources(recipe, config.classes, scenes=named.scenes, **audio)
        scale = (1 - sum(share for _, share in answered)) / sum(share for _, share in sources)
        sources = [*((each, scale * share) for each, share in sources), *answered]
    return sources, has_teacher


def _choose_validation(recipe: Recipe, held_out: dict[str, HeldOut]) -> tuple[str, list[Fold]]:
    """The name of the set that chooses the thresholds, which is added to `held_out` if need be, and its folds."""
    name = spelled_as_in(held_out, VALIDATE)
    if not recipe.train.folds or isinstance(held_out.get(name), RealSet):
        return name, []
    for taken in held_out.keys() & {CROSS_VALIDATION, TRAIN_SYNTHETIC}:
        raise SettingError(("splits",), f"`train.folds` reserves the name {taken!r}; rename that split")
    # The model that a round starts from has trained on every fold.
    if not recipe.train.is_round and (folds := recipe_folds(recipe)):
        held_out[CROSS_VALIDATION] = RealSet([span for fold in folds for span in fold.spans], weak=False)
        return CROSS_VALIDATION, folds
    if name in held_out:
        return name, []
    if not recipe.scenes:
        raise SettingError(
            ("train", "folds"), "the classes have too few examples to keep some for validation"
        )
    clips = _ROUND_CLIPS if recipe.train.is_round else _TUNING_CLIPS
    other = recipe.with_overrides({"seed": recipe.seed + 1, f"splits.{TRAIN}": clips, "augment": None})
    held_out[TRAIN_SYNTHETIC] = SyntheticSet(Soundscapes(other, TRAIN), usual_duration(recipe))
    return TRAIN_SYNTHETIC, []


def _other_inputs(recipe: Recipe, module: EncoderFactory | None, frontend: type) -> dict[str, Any]:
    """Fingerprints of what the recipe only names, so that a model is not kept once one of them is edited."""
    found: dict[str, Any] = user_code(recipe)
    if isinstance(module, ModuleFile):
        found["train.module"] = checksum(module.file)
    elif module is not None:
        found["train.module"] = fingerprint(module)
    if not is_built_in(frontend):
        found["front end"] = fingerprint(frontend)
    if recipe.train.start_from:
        found["train.start_from"] = checksum(model_folder(recipe.train.start_from) / WEIGHTS)
    for name, recordings in open_recordings(recipe).items():
        # Audio may run to terabytes, so it is known by its name and header.
        files = [(f.name, f.info, f.events, f.unreviewed, f.scene, *f.directions) for f in recordings.files]
        found[f"recordings.{name}"] = entry_name(files)
    return found


def _check_resources(recipe: Recipe, data: Path | None) -> None:
    """Refuse a training that lacks its GPUs or its splits."""
    settings, gpus = recipe.train, torch.cuda.device_count()
    wants_cuda = settings.accelerator == "cuda" or (settings.accelerator == "auto" and gpus)
    if wants_cuda and gpus < settings.devices:
        key = "devices" if gpus else "accelerator"
        raise SettingError(("train", key), f"needs {settings.devices} CUDA device(s), but torch finds {gpus}")
    splits, real = synthetic_splits(recipe, data), recipe.recordings.values()
    have = {*splits, *(each.split for each in real if each.split == TRAIN or each.supervision == "strong")}
    for split, use in (TRAIN, "to learn from"), (VALIDATE, "to choose the checkpoint and the thresholds on"):
        if spelled_as_in(have, split) not in have and not (split == VALIDATE and settings.folds):
            cause = f"training needs a split named {split!r} {use}, but has {some_of(sorted(have)) or 'none'}"
            raise SettingError(("splits",), cause) if data is None else SynthkitError(f"{data}: {cause}")


def _check_validate(recipe: Recipe, config: ModelConfig, validate: HeldOut) -> None:
    per_hour, hours = recipe.train.tune.false_alarms_per_hour, validate.seconds / 3600
    if per_hour is not None and per_hour * hours < 1 - 1e-9:
        raise SettingError(
            ("train", "tune", "false_alarms_per_hour"),
            f"{hours:.3g} hours of validation are too few to measure a rate of {per_hour:g} an hour; "
            f"give the validate split at least {1 / per_hour:.3g} hours, or allow more false alarms",
        )
    if config.classes and not validate.has_events:
        cause = f"the split {VALIDATE!r} has no labelled event, so no checkpoint could be chosen on it"
        raise SettingError(("recordings" if validate.audio == "real" else "splits",), cause)


def _model_config(recipe: Recipe, data: SoundscapeDataset, module: EncoderFactory | None) -> ModelConfig:
    settings, chosen = recipe.train, preset(recipe.train.model)
    tasks = settings.tasks or chosen.tasks
    if tasks != "events" and len(data.scenes) < 2:
        raise SettingError(
            ("train", "tasks"), "classifying scenes needs at least two scenes; set `tasks: events`"
        )
    if tasks != "scenes" and not data.classes:
        raise SettingError(("train", "tasks"), "the recipe labels no events, so there are none to learn")
    features, network, channels = chosen.features, chosen.network, recipe.audio.channels
    rate = recipe.audio.sample_rate
    rate = rate if rate > _ULTRASONIC else min(rate, chosen.sample_rate)
    rate = FRONTENDS.named(settings.features.kind).default_rate or rate
    earlier = load_model(settings.start_from, module).config if settings.start_from else None
    if earlier:
        features, network = earlier.features, earlier.network or network
        rate, channels = earlier.sample_rate, earlier.channels
        if settings.features.over(features) != features.over(features):
            cause = "a model from `start_from` must keep its features; delete this key, or set it to {}"
            raise SettingError(("train", "features"), cause)
    features, rate = settings.features.over(features), settings.features.sample_rate or rate
    array = located_array(recipe, features, earlier)
    if encoder := encoder_config(settings, features, rate, module, earlier):
        rate = encoder.sample_rate or rate
    if "bands" not in settings.features.model_fields_set and (not encoder or encoder.join):
        bands = FRONTENDS.named(features.kind).default_bands(features, rate)
        features = features.model_copy(update={"bands": bands})
    return ModelConfig(
        classes=[] if tasks == "scenes" else data.classes,
        scenes=[] if tasks == "events" else data.scenes,
        sample_rate=rate,
        channels=channels,
        window=usual_duration(recipe),
        features=features,
        network=None if module and not encoder else settings.network.over(network),
        encoder=encoder,
        pooling=settings.pooling,
        array=array,
    )


def _new_model(recipe: Recipe, config: ModelConfig, module: EncoderFactory | None) -> Detector:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stable_hash("weights", recipe.seed, recipe.train.seed))
        # `module` may give the same object each time, and the models of two folds must not share weights.
        model = deepcopy(Detector(config, module))
        if recipe.train.start_from:
            try:
                model.inherit(load_model(recipe.train.start_from, module))
            except RuntimeError:
                cause = "its weights do not fit this network; leave the sizes of layers as they were"
                raise SettingError(("train", "start_from"), cause) from None
    return model


def _with_supervision(recipe: Recipe, pairs: Sources, data: Path | None) -> tuple[Sources, bool]:
    """Withhold labels as the recipe says. Each kind of supervision gets an equal part of the clips' share."""
    settings = recipe.train
    real = [each.supervision for each in recipe.recordings.values() if each.split == TRAIN]
    sources = list(zip(pairs[len(pairs) - len(real) :], real, strict=True))
    if len(pairs) > len(real):
        whole, share = pairs[0]
        # A stored dataset's clips are fixed already, and its augmentation is always drawn anew.
        fresh = settings.fresh or data is not None
        bounds = [round(total * len(whole)) for total in accumulate(settings.supervision.values(), initial=0)]
        for kind, (start, stop) in zip(settings.supervision, pairwise(bounds), strict=True):
            if start == stop:
                raise SettingError(("train", "supervision", kind), f"is not one of the {len(whole)} clips")
            clips = Subset(whole.source, range(start, stop), kind)
            part = SoundscapeDataset(clips, hop=whole.hop, fresh=fresh, tracks=whole.tracks)
            sources.append(((part, share / len(settings.supervision)), kind))
    kinds = {kind for _, kind in sources}
    if kinds == {"none"}:
        raise SettingError(("train", "supervision"), "none of the training audio has labels")
    has_teacher = "none" in kinds and settings.mean_teacher > 0
    return [pair for pair, kind in sources if has_teacher or kind != "none"], has_teacher
