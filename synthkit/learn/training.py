"""From a recipe to a saved model: train, keep the best checkpoint, tune on validate, and score."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from synthkit.errors import SynthkitError
from synthkit.learn.held_out import VALIDATE
from synthkit.learn.loop import CHECKPOINT, LOG, best_row, fit, read_checkpoint, write_log
from synthkit.learn.scoring import OUTCOMES, outcomes_of, predict, score
from synthkit.learn.setup import Hardware, TrainingSetup, prepare_training, torch_threads
from synthkit.metrics.intervals import Json
from synthkit.models.detector import Detector, EncoderFactory
from synthkit.models.postprocessing import tune
from synthkit.models.store import DESCRIPTION, WEIGHTS, load_model, model_folder, save_model
from synthkit.recipe import Recipe
from synthkit.runtime.files import read_json, write_json
from synthkit.runtime.workers import worker_count
from synthkit.store.output import claimed_folder, half_written, refuse_different, refuse_losses, remove_own

SETTINGS, SCORES = "training.json", "scores.json"


@dataclass(frozen=True)
class Trained:
    model: Detector
    scores: dict[str, Json]
    """For each split but train, real recordings first."""
    training: Json
    """Steps, time and hardware."""


def train(
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    module: EncoderFactory | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Trained:
    """Train on the recipe's clips, made on the fly, or on the dataset `data`.

    Called again with the same recipe, it resumes, or gives the finished model. `module` takes the CRNN's place.
    """
    setup = prepare_training(recipe, None if data is None else Path(data), module)
    return run_training(setup, Path(out), jobs=jobs, overwrite=overwrite, progress=progress)


def check_model_dir(setup: TrainingSetup, folder: Path, overwrite: bool) -> None:
    """Refuse to mix two trainings, or to replace the model that this one starts from."""
    earlier = setup.recipe.train.start_from
    if earlier and model_folder(earlier).resolve() == folder.resolve():
        raise SynthkitError(f"{folder} is the model that train.start_from names; choose another folder")
    if (folder / SETTINGS).exists():
        old = read_json(folder / SETTINGS)
        if not isinstance(old, dict) or not {"design", "sounds"} <= old.keys():
            raise SynthkitError(
                f"{folder / SETTINGS} was not written by synthkit; choose a new or empty folder"
            )
        if not overwrite:
            refuse_different(folder, "training", old, setup.identity)


def run_training(
    setup: TrainingSetup,
    folder: Path,
    *,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Trained:
    hardware = Hardware.choose(setup.recipe.train, jobs)
    with claimed_folder(folder, [SETTINGS]):
        check_model_dir(setup, folder, overwrite)
        remove_own(half_written(folder))
        if overwrite:
            remove_own(folder / name for name in (DESCRIPTION, WEIGHTS, SCORES, OUTCOMES, CHECKPOINT, LOG))
        results = [folder / name for name in (DESCRIPTION, WEIGHTS, SCORES)]
        if (folder / WEIGHTS).exists() and not (folder / CHECKPOINT).exists():
            refuse_losses(folder, results)
        if not all(path.exists() for path in results):
            write_json(folder / SETTINGS, setup.identity)
            fit(setup, folder, hardware, progress)
            with torch_threads(worker_count(jobs)):
                _finish(setup, folder, hardware, progress)
        remove_own([folder / CHECKPOINT])
    model = load_model(folder, setup.module)
    return Trained(model, read_json(folder / SCORES), read_json(folder / DESCRIPTION)["training"])


def _finish(setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool) -> None:
    settings = setup.recipe.train
    parts, log = read_checkpoint(folder)
    write_log(folder, log)  # a kill may have come between the last checkpoint and its line
    model = setup.new_model()
    model.load_state_dict(parts["best"])
    model.to(hardware.accelerator)
    validate = predict(model, setup.held_out[VALIDATE], "Tuning on validate", progress)
    if model.config.classes:
        references = [known.events for known in validate.labels]
        model.postprocessing = tune(validate.scores, references, model.hop, settings.tune)
    scores: dict[str, Json] = {}
    outcomes: dict[str, Json] = {}
    for name, held_out in setup.held_out.items():
        heard = validate if name == VALIDATE else predict(model, held_out, f"Scoring {name}", progress)
        scores[name] = score(model, held_out, heard) | {"tuned_here": name == VALIDATE}
        if model.config.classes and not held_out.weak:
            outcomes[name] = outcomes_of(model, held_out, heard)
    scores[VALIDATE].setdefault("notes", []).append(
        "The checkpoint and the thresholds were chosen on this split, so its scores are optimistic."
    )
    write_json(folder / SCORES, scores)
    write_json(folder / OUTCOMES, outcomes)
    training = {
        "model": "your own module" if setup.module else settings.model,
        "parameters": sum(each.numel() for each in model.parameters()),
        "steps": log[-1]["step"],
        "best_step": best_row(log)["step"],
        "stopped_early": log[-1]["step"] < settings.steps,
        "seconds": log[-1]["seconds"],
        "mean_teacher": setup.has_teacher,
        "tuned_for": settings.tune.model_dump(),
        "hardware": asdict(hardware),
    }
    save_model(model, folder, training)
