"""synthkit's own detector as a benchmark's system: one that is saved, or one trained for each condition."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from synthkit.banks.catalog import Catalog
from synthkit.banks.manifest import checksum
from synthkit.clip import Clip
from synthkit.datasets.soundscapes import open_catalog
from synthkit.errors import SynthkitError
from synthkit.experiments.benchmark.grid import TRAINING_SPLITS, Condition, digest
from synthkit.experiments.benchmark.systems import Listener, Predictions, Run
from synthkit.learn.setup import TrainingSetup, prepare_training, torch_threads
from synthkit.learn.training import run_training
from synthkit.models.detector import Detector, EncoderFactory, ModelConfig
from synthkit.models.inference import AudioReader, predict_frames
from synthkit.models.postprocessing import postprocess
from synthkit.models.store import DESCRIPTION, WEIGHTS, ModuleFile, load_model, model_folder
from synthkit.runtime.workers import Workers, worker_count


def _listen(model: Detector, jobs: int | None, clips: Iterator[Clip]) -> Iterator[Predictions]:
    with torch_threads(worker_count(jobs)):
        heard = predict_frames(model, (AudioReader.of_clip(clip, model.config) for clip in clips))
        return zip(
            *postprocess([each.scores for each in heard if each.scores], model.postprocessing), strict=True
        )


def _require_events(design: ModelConfig) -> None:
    if not design.classes:
        raise SynthkitError("a benchmark scores events, and this model knows only scenes")


class SavedModel:
    def __init__(self, path: str | os.PathLike[str], module: EncoderFactory | None, jobs: int | None) -> None:
        folder, model = model_folder(path), load_model(path, module)
        _require_events(model.config)
        self.name = f"the model in {folder}"
        files = [checksum(folder / name) for name in (DESCRIPTION, WEIGHTS)]
        if isinstance(module, ModuleFile):
            files += [checksum(module.file), module.name]
        # A module that is not in a file may have changed unseen.
        is_known = module is None or isinstance(module, ModuleFile)
        self._run = Run(digest(files) if is_known else None, lambda: partial(_listen, model, jobs))

    def runs(self, condition: Condition) -> list[Run]:
        return [self._run]


class Trainer:
    """Conditions that differ only in their test clips share their models."""

    name = "a model trained on the recipe"

    def __init__(self, folder: Path, seeds: Sequence[int], overwrite: bool, workers: Workers) -> None:
        self._folder, self._seeds, self._overwrite, self._workers = folder, seeds, overwrite, workers
        self._planned: dict[str, tuple[Catalog, list[Run]]] = {}
        self._trained: set[str] = set()

    def runs(self, condition: Condition) -> list[Run]:
        recipe = condition.training
        if condition.clips.split in TRAINING_SPLITS:
            raise SynthkitError(
                f"training uses the split {condition.clips.split!r}; set `benchmark.split` to another"
            )
        if (key := digest(recipe.to_data())) not in self._planned:
            courses = {
                seed: prepare_training(recipe.with_overrides({"seed": recipe.seed + seed}))
                for seed in self._seeds
            }
            self._planned[key] = open_catalog(recipe), [self._run(*each) for each in courses.items()]
        catalog, runs = self._planned[key]
        _refuse_leaks(catalog, condition.clips.catalog, condition.clips.split)
        return runs

    def _run(self, seed: int, setup: TrainingSetup) -> Run:
        _require_events(setup.config)
        name = digest(setup.identity)
        return Run(name, partial(self._train, setup, f"models/{name}"), seed, f"models/{name}")

    def _train(self, setup: TrainingSetup, name: str) -> Listener:
        jobs, again = self._workers.jobs, self._overwrite and name not in self._trained
        self._trained.add(name)
        trained = run_training(
            setup, self._folder / name, jobs=jobs, overwrite=again, progress=self._workers.progress
        )
        return partial(_listen, trained.model, jobs)


def _refuse_leaks(training: Catalog, testing: Catalog, split: str) -> None:
    """Each recipe keeps its own splits apart, but a condition may divide the banks in another way."""

    def divisions(catalog: Catalog) -> dict[str, object]:
        return {name: (bank.fingerprint, bank.settings.split) for name, bank in catalog.banks.items()}

    def is_undivided(catalog: Catalog, bank: str) -> bool:
        return catalog.banks[bank].settings.split.by in ("shared", "time")

    if divisions(training) == divisions(testing):
        return
    heard = {
        name
        for recording, unit in training.units.items()
        if unit.split in TRAINING_SPLITS or is_undivided(training, recording.bank)
        for name in (unit.name, recording.path)
    }
    for recording, unit in testing.units.items():
        if (
            unit.split == split
            and not is_undivided(testing, recording.bank)
            and heard & {unit.name, recording.path}
        ):
            raise SynthkitError(
                f"{recording.path} would be both trained on and tested on; divide the banks alike"
            )
