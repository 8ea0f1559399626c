"""synthkit's own detector as a benchmark's system: one that is saved, or one trained for each condition."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from synthkit.banks.catalog import Catalog
from synthkit.banks.manifest import checksum
from synthkit.clip import Clip
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.errors import SynthkitError
from synthkit.experiments.benchmark.grid import TRAINING_SPLITS, Condition, digest
from synthkit.experiments.benchmark.systems import Answers, Predictor, Run, System
from synthkit.learn.setup import TrainingSetup, prepare_training
from synthkit.learn.training import run_training
from synthkit.models.detector import Detector, EncoderFactory, ModelConfig
from synthkit.models.inference import AudioReader, predict_frames, torch_threads
from synthkit.models.store import DESCRIPTION, WEIGHTS, ModuleFile, load_model, model_folder
from synthkit.postprocessing import postprocess
from synthkit.recipe import Recipe
from synthkit.runtime.fingerprint import fingerprint
from synthkit.runtime.output import OutputDir
from synthkit.runtime.workers import Workers, worker_count


def _predict(model: Detector, jobs: int | None, _: Condition, clips: Iterator[Clip]) -> Answers:
    with torch_threads(worker_count(jobs)):
        frames = predict_frames(model, (AudioReader.of_clip(clip, model.config) for clip in clips))
        scores = [each.scores for each in frames if each.scores]
        return zip(*postprocess(scores, model.postprocessing), strict=True)


def _require_events(config: ModelConfig) -> None:
    if not config.classes:
        raise SynthkitError("a benchmark scores events, but this model only classifies scenes")


def saved(path: str | Path, module: EncoderFactory | str | None, jobs: int | None) -> System:
    module = ModuleFile.parse(module) if isinstance(module, str) else module
    folder, model = model_folder(path), load_model(path, module)
    _require_events(model.config)
    parts = [checksum(folder / name) for name in (DESCRIPTION, WEIGHTS)]
    if isinstance(module, ModuleFile):
        parts += [checksum(module.file), module.name]
    elif module:
        parts.append(fingerprint(module))
    run = Run(digest(parts), lambda: partial(_predict, model, jobs))
    return System(f"the model in {folder}", lambda _: [run])


def trained(output: OutputDir, seeds: Sequence[int], workers: Workers) -> System:
    """Conditions that differ only in their test clips share their models."""
    planned: dict[str, tuple[Catalog | None, list[Run]]] = {}

    def train(setup: TrainingSetup, model: str) -> Predictor:
        folder, jobs, progress = output.path / model, workers.jobs, workers.progress
        done = run_training(setup, folder, jobs=jobs, overwrite=output.overwrite, progress=progress)
        return partial(_predict, done.model, jobs)

    def run(recipe: Recipe, seed: int) -> Run:
        setup = prepare_training(recipe.with_overrides({"seed": recipe.seed + seed}))
        _require_events(setup.config)
        name = digest(setup.identity)
        return Run(name, partial(train, setup, f"models/{name}"), seed, f"models/{name}")

    def runs(condition: Condition) -> list[Run]:
        recipe, split = condition.training, condition.clips.split
        if split in TRAINING_SPLITS:
            raise SynthkitError(f"training uses the split {split!r}; set `benchmark.split` to another")
        if (key := digest(recipe.to_data())) not in planned:
            planned[key] = (
                open_catalog(recipe) if recipe.scenes else None,
                [run(recipe, seed) for seed in seeds],
            )
        catalog, own = planned[key]
        # Preparing a training has compared the real recordings with all that it learns from.
        if catalog and isinstance(condition.clips, Soundscapes):
            _refuse_leaks(catalog, condition.clips.catalog, split)
        return own

    return System("a model trained on the recipe", runs)


def _refuse_leaks(training: Catalog, testing: Catalog, split: str) -> None:
    """Each recipe keeps its own splits apart, but a condition may divide the banks in another way."""

    def divisions(catalog: Catalog) -> dict[str, object]:
        return {name: (bank.fingerprint, bank.settings.split) for name, bank in catalog.banks.items()}

    def is_undivided(catalog: Catalog, bank: str) -> bool:
        return catalog.banks[bank].settings.split.by in ("shared", "time")

    if divisions(training) == divisions(testing):
        return
    trained_on = {
        name
        for recording, unit in training.units.items()
        if unit.split in TRAINING_SPLITS or is_undivided(training, recording.bank)
        for name in (unit.name, recording.path)
    }
    for recording, unit in testing.units.items():
        is_tested = unit.split == split and not is_undivided(testing, recording.bank)
        if is_tested and trained_on & {unit.name, recording.path}:
            raise SynthkitError(
                f"{recording.path} would be both trained on and tested on; split the banks in the same way"
            )
