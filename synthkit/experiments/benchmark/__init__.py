"""Scoring detectors under a recipe's grid of conditions.

A cell is one system's answers on one condition's clips. The cells that are missing are filled, and then compared.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synthkit.datasets import generate
from synthkit.errors import SettingError, SynthkitError
from synthkit.experiments.benchmark.grid import blaming, conditions_of, settings_of
from synthkit.experiments.benchmark.real import RealClips
from synthkit.experiments.benchmark.results import BenchmarkResults, Runs, results_of, write_results
from synthkit.experiments.benchmark.systems import (
    Answer,
    Detect,
    Function,
    System,
    fill_cell,
    function_system,
    outside_system,
)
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

_TRAINED = "trained"


def benchmark(
    recipe: RecipeLike,
    out: str | Path,
    detector: Detect | Function | str | None = None,
    *,
    systems: Mapping[str, Detect | Function | str | Path] | None = None,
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

    Give at most one of `detector`, `systems`, `model`, `export` and `estimates`. With none, models are trained on
    the recipe. The other systems take only test conditions, and ignore `seeds`. Functions and tables need no PyTorch.

    **Conditions.** There may be 1,000, and all are checked before any work starts. Test conditions are paired,
    unless a factor such as `count` changes which events there are. `max_polyphony` places the onsets again, and only
    limits overlap. Training conditions also change the validate split, and are all scored on the recipe's own test
    clips. One that would train on a test recording is refused. Training draws new clips in each pass, so
    `splits.train` has little effect without `train.fresh: false`.

    **Real recordings** need strong labels and the split `test`. Each reviewed span is one clip at the recipe's sample
    rate, and a span of over 10 minutes is divided evenly. Their intervals resample whole recordings, so one recording
    gives no interval. A difference between two sets of audio is not paired.

    **Outside systems.** The table for the exported folder `NAME` is `NAME.tsv`, `.csv` or `.txt`, or a folder `NAME`
    of label files. A clip that it does not name has no detections. `NAME` ends in a digest of the clips, so a table
    is never scored against changed clips. For PSDS, put the frame scores in a folder `NAME.scores`.

    **Scores** are micro and macro F1 by segment, by collar (`event`) and by intersection, and the precision, recall
    and error rate by segment. They use DCASE's settings and the system's own thresholds. Frame scores add PSDS1 and
    PSDS2. All conditions of a factor share their resamples, so a difference often has a much narrower interval than
    the two scores. With several seeds, each resample also moves by the standard error between the seeds times a draw
    from Student's t, so two seeds give very wide intervals.

    **The folder** gets these files:

    - `report.html`, with a chart and a table for each factor.
    - `results.csv`, with a row for each condition and metric, and `classes.csv`, with the same for each class.
    - `results.json`, which adds each seed's score, each condition's overrides and the library versions.
    - `recipe.yaml`, with every default filled in, to repeat the benchmark.
    - `paper/`, with LaTeX tables for `\\input` that need the package `booktabs`. A difference is bold if its interval
      does not include 0. `benchmark.figures` adds the charts.
    - `cells/` and `models/`, with the finished work.

    A change to the conditions, the banks, synthkit's version, a saved model, a table or a detector's file repeats the
    work that it affects. A change to something that the detector's file loads is not noticed, so use `overwrite` then.
    A Python function's work is kept only if you give it as `Function(detect, name, version)`.

    Args:
        recipe: A recipe with a `benchmark` section, or whatever `load_recipe` takes.
        out: The folder that gets the results, the report and the finished work.
        detector: A function from a `Clip` to its events, a `Function`, or `FILE.py:NAME`.
        systems: Several systems by name, each to be compared with the first. One is a detector as above, the folder
            of a saved model or of an outside system's tables, or "trained" for models trained on the recipe.
        model: The folder of a saved model.
        module: A saved model's encoder, if it is one of your own: its class, or `FILE.py:NAME`.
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
    if (given := sum(map(bool, (model, detector, systems is not None, export, estimates)))) > 1:
        raise SynthkitError("give only one of --model, --detector, --system, --export and --estimates")
    if systems is not None and not (
        isinstance(systems, Mapping) and systems and all(isinstance(name, str) and name for name in systems)
    ):
        raise SynthkitError(f"the systems must map one or more names to detectors, not {systems!r:.60}")
    if module and not (model or systems):
        raise SynthkitError("--module goes with --model; to train one, name it under `train.module`")
    if columns and not (estimates or systems):
        raise SynthkitError("--column goes with --estimates; a bank and recordings have their own `columns`")
    recipe, folder, workers = load_recipe(recipe), checked_path(out), Workers(jobs, progress)
    own_recipe_file(folder, recipe)  # raises now, if a changed recipe would replace its own file
    trains = not given or _TRAINED in (systems or {}).values()
    with recipe.locating_errors():
        for name, factor in (settings := settings_of(recipe)).factors.items():
            if not trains and factor.changes == "train" and not factor.cross:
                raise SettingError(
                    ("benchmark", "factors", name, "changes"),
                    "changes the training, so it cannot apply to a system that synthkit does not train "
                    f"here; leave it out with --set benchmark.factors.{name}=null",
                )
        seeds, conditions = settings.seeds if trains else (), conditions_of(recipe, workers)
    output = _BenchmarkDir(folder, "benchmark.json", overwrite)
    if export:
        exported = {folder / "clips" / each.file_name: each.clips for each in conditions}
        with output.open_for(recipe, None):
            for place, clips in exported.items():
                if isinstance(clips, RealClips):
                    clips.export(place, overwrite, workers)
                else:
                    generate(clips.recipe, place, jobs=jobs, overwrite=overwrite, progress=progress)
        return list(exported)

    def open_system(kind: str, given: Any, name: str | None) -> System:
        if kind == "function":
            return function_system(given, name)
        if kind == "tables":
            return outside_system(checked_path(given), columns)
        from synthkit.experiments.benchmark import models

        if kind == _TRAINED:
            return models.trained(output, seeds, workers)
        return models.saved(given, module, jobs)

    chosen: dict[str | None, System] = {
        name: open_system(_kind_of(name, each), each, name) for name, each in (systems or {}).items()
    }
    kind = "tables" if estimates else "function" if detector else "model" if model else _TRAINED
    chosen = chosen or {None: open_system(kind, estimates or detector or model, None)}
    runs = {}
    for (called, system), condition in product(chosen.items(), conditions):
        with recipe.locating_errors(), blaming(condition.factor, condition.name):
            runs[called, condition] = system.runs(condition)
    with output.open_for(recipe, "several systems" if systems else chosen[None].name):
        _fill_missing(folder, runs, overwrite, progress)
        results = results_of(recipe, {name: each.name for name, each in chosen.items()}, seeds, runs, folder)
        write_results(folder, recipe, results)
    return results


def _kind_of(name: str, system: object) -> str:
    if system == _TRAINED:
        return _TRAINED
    if not isinstance(system, str | Path) or (isinstance(system, str) and ".py:" in system):
        return "function"
    if not (folder := Path(system)).is_dir():
        raise SynthkitError(
            f"the system {name!r} is {str(system)!r}, which is not a folder, FILE.py:NAME or {_TRAINED!r}"
        )
    return "model" if any((each / "model.json").exists() for each in (folder, folder / "model")) else "tables"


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
    cells = {run.cell_path(folder, each): (each, run) for (_, each), own in runs.items() for run in own}
    missing: dict[str, list[Path]] = {}
    for path, (_, run) in cells.items():
        if overwrite or not run.is_kept or not path.exists():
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
