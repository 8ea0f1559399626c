"""Running a benchmark: check everything, fill the cells that are missing, and compare them."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from synthkit.datasets import generate
from synthkit.errors import SettingError, SynthkitError
from synthkit.experiments.benchmark.cells import fill_cell, read_cell
from synthkit.experiments.benchmark.grid import Condition, blaming, conditions_of, digest, settings_of
from synthkit.experiments.benchmark.results import factor_results, whole_results, write_results
from synthkit.experiments.benchmark.systems import Detect, Function, Run, System, Tables
from synthkit.metrics.intervals import Json
from synthkit.recipe import Recipe
from synthkit.runtime.output import Marker, OutputDir
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers
from synthkit.store.recipes import deciding_settings, own_recipe_file

if TYPE_CHECKING:
    from synthkit.models.detector import EncoderFactory

MARKER = "benchmark.json"
Place = str | os.PathLike[str]


def benchmark(
    recipe: Recipe,
    out: Place,
    system: Detect | Function | Tables | Place | None = None,
    *,
    module: "EncoderFactory | None" = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Json:
    """Score a system under each of the recipe's conditions, write the results into `out`, and give them.

    `system` is a function, an outside system's `Tables`, or the folder of a saved model, which may need its
    `module`. By default, models are trained as the recipe says. Finished cells are kept unless `overwrite`.
    """
    folder, workers = Path(out), Workers(jobs, progress)
    own_recipe_file(folder, recipe)  # raises now, if a changed recipe would replace its own file
    with recipe.locating_errors():
        seeds = () if system is not None else settings_of(recipe).seeds
        if system is not None:
            _refuse_training_factors(recipe)
        conditions = conditions_of(recipe, workers)
        scored = _system(system, module, folder, seeds, overwrite, workers)
        runs = []
        for condition in conditions:
            with blaming(condition.factor, condition.name):
                runs.append(scored.runs(condition))
    with _BenchmarkDir(folder, MARKER, overwrite).open_for(recipe, scored.name):
        work = [(condition, run) for condition, own in zip(conditions, runs, strict=True) for run in own]
        _fill_missing(folder, work, overwrite, progress)
        factors = {
            name: factor_results(
                recipe,
                [(each, own, [read_cell(_cell(folder, each, run)) for run in own]) for each, own in pairs],
            )
            for name, pairs in groupby(zip(conditions, runs, strict=True), lambda pair: pair[0].factor)
        }
        results = whole_results(recipe, scored.name, seeds, factors)
        write_results(folder, recipe, results)
    return results


def export_clips(
    recipe: Recipe, out: Place, *, jobs: int | None = None, overwrite: bool = False, progress: bool = False
) -> list[Path]:
    """Write each test condition as a dataset for an outside system, and give their folders."""
    with recipe.locating_errors():
        _refuse_training_factors(recipe)
        conditions = conditions_of(recipe, Workers(jobs, progress))
    recipes = {Path(out) / "clips" / each.file_name: each.clips.recipe for each in conditions}
    with _BenchmarkDir(Path(out), MARKER, overwrite).open_for(recipe, None):
        for folder, own in recipes.items():
            generate(own, folder, jobs=jobs, overwrite=overwrite, progress=progress)
    return list(recipes)


def _refuse_training_factors(recipe: Recipe) -> None:
    for name, factor in settings_of(recipe).factors.items():
        if factor.changes == "train" and not factor.cross:
            raise SettingError(
                ("benchmark", "factors", name, "changes"),
                "changes the training, so it means nothing to a system that synthkit does not train here; "
                f"leave it out with --set benchmark.factors.{name}=null",
            )


def _system(
    given: Detect | Function | Tables | Place | None,
    module: "EncoderFactory | None",
    folder: Path,
    seeds: Sequence[int],
    overwrite: bool,
    workers: Workers,
) -> System:
    if isinstance(given, str | os.PathLike):
        from synthkit.experiments.benchmark.models import SavedModel

        return SavedModel(given, module, workers.jobs)
    if module:
        raise SynthkitError("a module goes with a saved model; to train one, name it under `train.module`")
    if given is None:
        from synthkit.experiments.benchmark.models import Trainer

        return Trainer(folder, seeds, overwrite, workers)
    return given if isinstance(given, Function | Tables) else Function(given)


class _BenchmarkDir(OutputDir):
    """A grid may grow or change in its folder, but another recipe's or system's results stay unless asked."""

    noun = "benchmark"

    def refuse_another(self, old: Marker, new: Marker, note: str = "") -> None:
        for key in "recipe", "system":
            if old.get(key) and new[key] and old[key] != new[key]:
                raise SynthkitError(
                    f"{self.path} holds a benchmark of another {key} ({old[key]}); "
                    "choose another folder, or pass --overwrite"
                )
        super().refuse_another(old, new, note)

    @contextmanager
    def open_for(self, recipe: Recipe, system: str | None) -> Iterator[None]:
        settings = deciding_settings(recipe) | {"train": recipe.to_data()["train"]}
        marker = {"generator": "synthkit", "recipe": recipe.name, "system": system, "settings": settings}
        with self.lock():
            old = self.check(marker) or {}
            self.remove_half_written()
            self.write(marker | {"system": system or old.get("system")})
            yield


def _cell(folder: Path, condition: Condition, run: Run) -> Path:
    return folder / "cells" / f"{digest(condition.clips_digest, run.digest)}.npz"


def _fill_missing(
    folder: Path, work: Sequence[tuple[Condition, Run]], overwrite: bool, progress: bool
) -> None:
    """Run by run, so that each model is trained and loaded once."""
    cells = {_cell(folder, *each): each for each in work}
    missing: dict[str | None, list[tuple[Path, Condition, Run]]] = {}
    for path, (condition, run) in cells.items():
        if overwrite or run.digest is None or not path.exists():
            missing.setdefault(run.digest, []).append((path, condition, run))
    _say(progress, f"{len(cells) - sum(map(len, missing.values()))} of {len(cells)} cells are finished")
    for number, own in enumerate(missing.values(), 1):
        _, condition, run = own[0]
        if run.model:
            which = f"{condition.factor} = {condition.name}, " * bool(condition.overrides["train"])
            _say(progress, f"Model {number} of {len(missing)}: {which}seed {run.seed}")
        extract_features = run.prepare() if run.model else None
        with progress_bar("Scoring conditions", len(own), progress) as advance:
            for path, condition, run in own:
                fill_cell(path, condition, extract_features or run.prepare())
                advance(1)


def _say(shown: bool, text: str) -> None:
    if shown:
        print(text, file=sys.stderr)
