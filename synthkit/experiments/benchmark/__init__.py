"""Scoring detectors under a recipe's grid of conditions.

A cell is one system's answers on one condition's clips. The cells that are missing are filled, and then compared.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from synthkit.datasets import generate
from synthkit.errors import SettingError, SynthkitError
from synthkit.experiments.benchmark import systems
from synthkit.experiments.benchmark.grid import Condition, blaming, conditions_of, settings_of
from synthkit.experiments.benchmark.results import BenchmarkResults, Runs, results_of, write_results
from synthkit.experiments.benchmark.systems import Answer, Detect, Function, Run, fill_cell
from synthkit.formats.columns import ColumnChoice
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.files import checked_path
from synthkit.runtime.output import Marker, OutputDir
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers
from synthkit.store.recipes import deciding_settings, own_recipe_file

if TYPE_CHECKING:
    from synthkit.models.detector import EncoderFactory

__all__ = ["Answer", "BenchmarkResults", "Function", "benchmark"]


def benchmark(
    recipe: RecipeLike,
    out: str | Path,
    detector: Detect | Function | str | None = None,
    *,
    model: str | Path | None = None,
    module: "EncoderFactory | str | None" = None,
    export: bool = False,
    estimates: str | Path | None = None,
    columns: ColumnChoice = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> BenchmarkResults | list[Path]:
    """Score a detector under each of the recipe's conditions. Call it again to resume.

    Give at most one of `detector`, `model`, `export` and `estimates`. With none, models are trained on the recipe.

    Args:
        recipe: A recipe with a `benchmark` section, or whatever `load_recipe` takes.
        out: The folder that gets the results, the report and the finished work.
        detector: A function from a `Clip` to its events, a `Function`, or `FILE.py:NAME`.
        model: The folder of a saved model.
        module: That model's encoder, if it is one of your own: its class, or `FILE.py:NAME`.
        export: Whether only to write each condition's clips as a dataset, for an outside system.
        estimates: The folder of an outside system's tables for the exported clips.
        columns: What the columns of those tables hold, as in `{"path": "clip"}`.
        jobs: The number of cores to use. By default, all.
        overwrite: Whether to do all the work again, and to replace another benchmark that the folder holds.
        progress: Whether to show progress.

    Returns:
        The content of `results.json`. With `export`, the folders of the datasets.

    Raises:
        SynthkitError: If the recipe has a mistake, an answer is malformed, or the folder holds something else.

    Example:
        >>> factors = {"snr": {"key": "scenes.*.events.*.snr", "values": [20, 0]}}
        >>> recipe = sk.load_recipe("demo", {"splits.test": 2, "audio.duration": 2, "benchmark.factors": factors})
        >>> results = sk.benchmark(recipe, "out", lambda clip: [], jobs=1)
        >>> [each["name"] for each in results["factors"]["snr"]["conditions"]]
        ['20', '0']
    """
    if (given := sum(map(bool, (model, detector, export, estimates)))) > 1:
        raise SynthkitError("give only one of --model, --detector, --export and --estimates")
    if module and not model:
        raise SynthkitError("--module goes with --model; to train one, name it under `train.module`")
    if columns and not estimates:
        raise SynthkitError("--column goes with --estimates; a bank and recordings have their own `columns`")
    recipe, folder, workers = load_recipe(recipe), checked_path(out), Workers(jobs, progress)
    own_recipe_file(folder, recipe)  # raises now, if a changed recipe would replace its own file
    with recipe.locating_errors():
        for name, factor in (settings := settings_of(recipe)).factors.items():
            if given and factor.changes == "train" and not factor.cross:
                raise SettingError(
                    ("benchmark", "factors", name, "changes"),
                    "changes the training, so it means nothing to a system that synthkit does not train "
                    f"here; leave it out with --set benchmark.factors.{name}=null",
                )
        seeds, conditions = () if given else settings.seeds, conditions_of(recipe, workers)
    output = _BenchmarkDir(folder, "benchmark.json", overwrite)
    if export:
        recipes = {folder / "clips" / each.file_name: each.clips.recipe for each in conditions}
        with output.open_for(recipe, None):
            for place, own in recipes.items():
                generate(own, place, jobs=jobs, overwrite=overwrite, progress=progress)
        return list(recipes)
    if estimates:
        system = systems.outside_system(checked_path(estimates), columns)
    elif detector:
        system = systems.function_system(detector)
    else:
        from synthkit.experiments.benchmark import models

        system = models.saved(model, module, jobs) if model else models.trained(output, seeds, workers)
    runs: dict[Condition, Sequence[Run]] = {}
    for condition in conditions:
        with recipe.locating_errors(), blaming(condition.factor, condition.name):
            runs[condition] = system.runs(condition)
    with output.open_for(recipe, system.name):
        _fill_missing(folder, runs, overwrite, progress)
        results = results_of(recipe, system.name, seeds, runs, folder)
        write_results(folder, recipe, results)
    return results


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


def _fill_missing(folder: Path, runs: Runs, overwrite: bool, progress: bool) -> None:
    """Run by run, so that each model is trained and loaded once."""
    cells = {run.cell_path(folder, each): (each, run) for each in runs for run in runs[each]}
    missing: dict[str | None, list[Path]] = {}
    for path, (_, run) in cells.items():
        if overwrite or run.digest is None or not path.exists():
            missing.setdefault(run.digest, []).append(path)
    if progress:
        finished = len(cells) - sum(map(len, missing.values()))
        print(f"{finished} of {len(cells)} cells are finished", file=sys.stderr)
    for number, paths in enumerate(missing.values(), 1):
        condition, run = cells[paths[0]]
        if run.model and progress:
            which = f"{condition.factor} = {condition.name}, " * bool(condition.overrides["train"])
            print(f"Model {number} of {len(missing)}: {which}seed {run.seed}", file=sys.stderr)
        predict = run.prepare()
        with progress_bar("Scoring conditions", len(paths), progress) as advance:
            for path in paths:
                fill_cell(path, cells[path][0], predict)
                advance(1)
