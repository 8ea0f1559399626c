"""From a recipe to a saved model: train, keep the best checkpoint, tune on validate, and score."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from synthkit.errors import SynthkitError
from synthkit.learn.first_models import FirstModels, forget_first_models, train_first_models
from synthkit.learn.loop import CHECKPOINT, LOG, best_row, fit, read_trained, write_log
from synthkit.learn.scoring import CROSS_VALIDATION, OUTCOMES, TRAIN_SYNTHETIC, outcomes, predict, score
from synthkit.learn.setup import Hardware, TrainingSetup, prepare_training
from synthkit.learn.unlabelled import TABLE
from synthkit.metrics import Evaluation, SceneResult
from synthkit.metrics.intervals import Json
from synthkit.models.detector import Detector, EncoderFactory
from synthkit.models.inference import postprocessed, torch_threads
from synthkit.models.store import DESCRIPTION, WEIGHTS, encoder_factory, load_model, model_folder, save_model
from synthkit.postprocessing.tuning import tune, untuned
from synthkit.recipe import RecipeLike, load_recipe
from synthkit.runtime.files import checked_path, read_json, write_json
from synthkit.runtime.output import Marker, OutputDir
from synthkit.runtime.workers import worker_count

SETTINGS, SCORES = "training.json", "scores.json"
_TUNED_HERE = "The checkpoint and the thresholds were chosen on this split, so its scores are optimistic."
_KEPT_THRESHOLDS = (
    "The thresholds are those of the model that this one started from. These clips are made of the training sounds, "
    "so their scores say nothing about new recordings."
)
_SEEN_BEFORE = " If the model of `train.start_from` had trained on this audio, these are training scores."
_NOTES = {
    CROSS_VALIDATION: "Each recording was scored by a first model that had not trained on it. The thresholds were "
    "chosen on these scores, and the final model has trained on all this audio, so this is not a test score.",
    TRAIN_SYNTHETIC: "The classes have too few examples to keep some for validation. "
    "These clips are made of the training "
    "sounds, so their scores say nothing about new recordings.",
}


class Scores(Evaluation):
    """One split's scores: the result of `synthkit.metrics.evaluate`, and two more keys.

    Of the event scores, a split with weak labels has only `tagging`, and a model of scenes alone has none.

    Attributes:
        tuned_here: Whether the checkpoint or the thresholds were chosen on this split.
        scenes: The result of `evaluate_scenes`, if the model knows scenes.
    """

    tuned_here: bool
    scenes: NotRequired[SceneResult]


class TrainingSummary(TypedDict):
    """How a model was trained. `model.json` stores it as "training".

    Attributes:
        model: The preset's name, or "your own module".
        parameters: The number of weights.
        steps: The optimiser steps that were taken.
        best_step: The step whose weights were kept.
        stopped_early: Whether `train.patience` or cross-validation ended the training.
        seconds: The time of the steps and validations, with those of any first models.
        first_steps: The steps of all first models together. A model of format 1 may lack this key.
        mean_teacher: Whether a mean teacher learnt from unlabelled audio.
        tuned_for: The recipe's `train.tune`.
        hardware: The `accelerator`, `devices`, `precision`, `workers` and `threads`.
    """

    model: str
    parameters: int
    steps: int
    best_step: int
    stopped_early: bool
    seconds: float
    first_steps: NotRequired[int]
    mean_teacher: bool
    tuned_for: Json
    hardware: Json


@dataclass(frozen=True)
class Trained:
    """The result of `train`.

    Attributes:
        model: The saved model, on the CPU.
        scores: The scores of each split but train, real recordings first.
        training: Steps, time and hardware.
    """

    model: Detector
    scores: dict[str, Scores]
    training: TrainingSummary


def train(
    recipe: RecipeLike,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    module: EncoderFactory | str | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Trained:
    """Train a detector, choose its thresholds on the validate split, and score it. This is `synthkit train`.

    Called again with the same recipe and code, it resumes, or gives the finished model.

    Args:
        recipe: A recipe, its file, a built-in name or a mapping.
        out: The folder of the model.
        data: A generated dataset, in place of the recipe's clips, which are made on the fly.
        module: An encoder in place of the CRNN: a class or function that takes channels and bands, or "FILE.py:NAME".
            If the recipe has `train.encoder`, it is that pretrained encoder instead.
        jobs: The number of cores to use. By default, all.
        overwrite: Whether to replace another training that `out` holds.
        progress: Whether to show progress bars.

    Returns:
        The model, its scores and a summary of the training.

    Raises:
        SynthkitError: If the recipe cannot be trained on, `module` fails, or `out` holds something else.

    Example:
        >>> tiny = {"splits": {"train": 4, "validate": 4}, "train.steps": 2, "train.batch_size": 2}
        >>> trained = sk.learn.train(sk.load_recipe("demo", tiny), "model", jobs=1)
        >>> trained.training["steps"], list(trained.scores)
        (2, ['validate'])
    """
    folder, dataset = checked_path(out), None if data is None else checked_path(data)
    setup = prepare_training(load_recipe(recipe), dataset, encoder_factory(module))
    return run_training(setup, folder, jobs=jobs, overwrite=overwrite, progress=progress)


class _ModelDir(OutputDir):
    noun = "training"

    def is_marker(self, data: Marker) -> bool:
        return {"design", "sounds"} <= data.keys()

    def identity(self, marker: Marker) -> Marker:
        return marker

    def files(self, marker: Marker) -> list[Path]:
        return [self.path / name for name in (DESCRIPTION, WEIGHTS, SCORES, OUTCOMES, CHECKPOINT, LOG, TABLE)]


def check_model_dir(setup: TrainingSetup, folder: Path, overwrite: bool) -> OutputDir:
    """Refuse to mix two trainings, or to replace the model that this one starts from."""
    earlier = setup.recipe.train.start_from
    if earlier and model_folder(earlier).resolve() == folder.resolve():
        raise SynthkitError(f"{folder} is the model that train.start_from names; choose another folder")
    output = _ModelDir(folder, SETTINGS, overwrite)
    output.check(setup.identity)
    return output


def run_training(
    setup: TrainingSetup, folder: Path, *, jobs: int | None, overwrite: bool, progress: bool
) -> Trained:
    hardware = Hardware.choose(setup.recipe.train, jobs)
    output = check_model_dir(setup, folder, overwrite)
    with output.open(setup.identity):
        results = [folder / name for name in (DESCRIPTION, WEIGHTS, SCORES)]
        if (folder / WEIGHTS).exists() and not (folder / CHECKPOINT).exists():
            output.refuse_losses(results)
        if not all(path.exists() for path in results):
            first = train_first_models(setup, folder, hardware, progress)
            fit(first.final, folder, hardware, progress)
            with torch_threads(worker_count(jobs)):
                _finish(setup, first, folder, hardware, progress)
        forget_first_models(folder)
        (folder / CHECKPOINT).unlink(missing_ok=True)
    model = load_model(folder, setup.module)
    return Trained(model, read_json(folder / SCORES), read_json(folder / DESCRIPTION)["training"])


def _finish(
    setup: TrainingSetup, first: FirstModels, folder: Path, hardware: Hardware, progress: bool
) -> None:
    settings, classes = setup.recipe.train, setup.config.classes
    parts, log = read_trained(folder)
    write_log(folder, log)  # a kill may have come between the last checkpoint and its line
    model = setup.new_model()
    model.load_state_dict(parts["best"])
    model.to(hardware.accelerator)
    validate = first.predictions or predict(model, setup.held_out[setup.validate], "Tuning", progress)
    tuning = settings.tuning
    has_limit = tuning.false_alarms_per_hour is not None or tuning.max_delay is not None
    is_tuned = setup.validate != TRAIN_SYNTHETIC or has_limit
    if classes:
        references = [known.events for known in validate.labels]
        if not is_tuned:
            model.postprocessing = untuned(references, classes)
        else:
            if tuning.min_threshold is None:
                tuning = tuning.model_copy(update={"min_threshold": first.min_threshold})
            model.postprocessing = tune(validate.scores, references, model.hop, tuning)
    note = _NOTES.get(setup.validate, _TUNED_HERE)
    if settings.start_from and setup.validate == CROSS_VALIDATION:
        note += _SEEN_BEFORE
    if settings.is_round and settings.start_from and setup.validate == TRAIN_SYNTHETIC:
        earlier = load_model(settings.start_from, setup.module).postprocessing
        model.postprocessing |= {name: earlier[name] for name in classes if name in earlier}
        note = _KEPT_THRESHOLDS
        is_tuned &= not earlier.keys() >= set(classes)
    scores: dict[str, Json] = {}
    errors: dict[str, Json] = {}
    for name, held_out in setup.held_out.items():
        predicted = (
            validate if name == setup.validate else predict(model, held_out, f"Scoring {name}", progress)
        )
        scores[name] = score(model, held_out, predicted) | {"tuned_here": is_tuned and name == setup.validate}
        if classes and not held_out.weak:
            found = postprocessed(model, predicted.predictions)
            errors[name] = outcomes(predicted.labels, found, classes, predicted.provenance(held_out.audio))
    scores[setup.validate].setdefault("notes", []).append(note)
    write_json(folder / SCORES, scores)
    write_json(folder / OUTCOMES, errors)
    training: TrainingSummary = {
        "model": settings.model if setup.config.network else "your own module",
        "parameters": sum(each.numel() for each in model.parameters()),
        "steps": int(log[-1]["step"]),
        "best_step": int(best_row(log)["step"]),
        "stopped_early": log[-1]["step"] < settings.steps,
        "seconds": log[-1]["seconds"] + first.seconds,
        "first_steps": first.steps,
        "mean_teacher": setup.has_teacher,
        "tuned_for": settings.tuning.model_dump(),
        "hardware": asdict(hardware),
    }
    save_model(model, folder, training=training, overwrite=True)
