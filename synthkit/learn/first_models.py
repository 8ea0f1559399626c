"""The models that are trained before the final one: one for each fold, or one to screen unlabelled audio.

They choose the checkpoint and the thresholds on real audio that they have not seen. The final model then has it all.
"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from synthkit.learn.folds import Fold
from synthkit.learn.loop import Row, fit, read_trained
from synthkit.learn.scoring import CROSS_VALIDATION, Predictions, RealSet, predict
from synthkit.learn.setup import Hardware, TrainingSetup, with_recipe
from synthkit.learn.unlabelled import TABLE, screen, with_negatives
from synthkit.metrics.spans import Floats
from synthkit.models.detector import Detector
from synthkit.models.inference import torch_threads
from synthkit.models.store import load_model
from synthkit.postprocessing.tuning import threshold_for_rare_events
from synthkit.runtime.output import UNFINISHED

_CHECKS = 4
_LEAST_THRESHOLD = 0.5
"""First models miss more than the final one will, and labelled audio is rich in events. Both pull thresholds down."""
_LEAST_GAIN = 0.02
"""In segment mAP. A few recordings give noisy scores, and the last weights have had the whole schedule."""


@dataclass(frozen=True)
class FirstModels:
    final: TrainingSetup
    """What is left to train."""
    predictions: Predictions | None
    """For the set `cross_validation`, each from the model that did not train on it."""
    steps: int = 0
    seconds: float = 0.0
    min_threshold: float = 0.0


def train_first_models(setup: TrainingSetup, folder: Path, hardware: Hardware, progress: bool) -> FirstModels:
    """Their checkpoints stay in `folder` until `forget_first_models`, so a second call trains nothing."""
    settings, is_crossed = setup.recipe.train, setup.validate == CROSS_VALIDATION
    if not (is_crossed or setup.unlabelled):
        return FirstModels(setup, None)
    if settings.is_round and settings.start_from:
        earlier = load_model(settings.start_from, setup.module).to(hardware.accelerator)
        return FirstModels(_with_unlabelled(setup, [earlier], folder, progress)[0], None)
    setups = [_first_setup(setup, fold) for fold in setup.folds] or [_first_setup(setup, None)]
    checkpoints = []
    for number, own in enumerate(setups, 1):
        (place := folder / UNFINISHED / f"first-model-{number}").mkdir(parents=True, exist_ok=True)
        fit(own, place, hardware, progress, f"First model {number} of {len(setups)}")
        checkpoints.append(read_trained(place))
    logs = [log for _, log in checkpoints]
    share = best_share(logs) if is_crossed else 1.0
    models = [own.new_model() for own in setups]
    for model, (parts, _) in zip(models, checkpoints, strict=True):
        model.load_state_dict(parts["average" if share == 1 else "best"])
        model.to(hardware.accelerator)
    predictions = None
    with torch_threads(hardware.cores):
        if is_crossed:
            each = [
                predict(model, RealSet(fold.spans, False))
                for model, fold in zip(models, setup.folds, strict=True)
            ]
            predictions = Predictions(
                [k for one in each for k in one.labels], [p for one in each for p in one.predictions]
            )
        final, peaks = _with_unlabelled(setup, models, folder, progress)
    final = replace(final, last_step=max(round(share * settings.steps), 1))
    least = _LEAST_THRESHOLD if predictions else 0.0
    if predictions and peaks is not None:
        references = [known.events for known in predictions.labels]
        rare = threshold_for_rare_events(predictions.scores, references, peaks)
        # The final model learns from that audio and gives it lower scores, so half the log-odds are kept.
        least = max(least, round(20 / (1 + (1 / rare - 1) ** 0.5)) / 20)
    steps, seconds = sum(int(log[-1]["step"]) for log in logs), sum(log[-1]["seconds"] for log in logs)
    return FirstModels(final, predictions, steps, seconds, least)


def _with_unlabelled(
    setup: TrainingSetup, models: list[Detector], folder: Path, progress: bool
) -> tuple[TrainingSetup, Floats | None]:
    if not ((settings := setup.recipe.train.unlabelled) and setup.unlabelled):
        return setup, None
    peaks = screen(settings, setup.unlabelled, models, folder / TABLE, progress)
    return with_recipe(
        setup, with_negatives(setup.recipe, setup.unlabelled, folder / TABLE), setup.data
    ), peaks


def forget_first_models(folder: Path) -> None:
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _first_setup(setup: TrainingSetup, fold: Fold | None) -> TrainingSetup:
    """It draws its own clips, since those of a stored dataset hold the sounds of every fold."""
    settings = setup.recipe.train
    steps = settings.first_steps or max(settings.steps // 3, 1)
    banks = dict(setup.recipe.banks)
    for bank, files in fold.avoided.items() if fold else ():
        given = banks[bank].avoid
        avoided = given | {file: (*given.get(file, ()), *spans) for file, spans in files.items()}
        banks[bank] = banks[bank].model_copy(update={"avoid": avoided})
    left_out = fold.left_out if fold else []
    changes = {
        "banks": banks,
        "recordings": {name: each for name, each in setup.recipe.recordings.items() if name not in left_out},
        "train.steps": steps,
        "train.patience": 0,
        "train.check_every": -(-steps // _CHECKS),
    }
    first = with_recipe(setup, setup.recipe.with_overrides(changes), None if fold else setup.data)
    return replace(first, checked_on=RealSet(fold.spans, False) if fold else None)


def best_share(logs: list[list[Row]]) -> float:
    """The share of the steps after which the folds score best. An earlier check must be clearly ahead of the last."""
    scores = np.array([[row["validation"] for row in log] for log in logs])
    gains = scores - scores[:, -1:]
    doubt = np.maximum(gains.std(axis=0) / np.sqrt(max(len(logs) - 1, 1)), _LEAST_GAIN)
    clear = gains.mean(axis=0) - doubt
    return logs[0][int(clear.argmax())]["step"] / logs[0][-1]["step"] if clear.max() > 0 else 1.0
