"""The main job: a dataset, a detector, its scores and a report."""

import os
from pathlib import Path
from typing import Any

from synthkit import __version__
from synthkit.datasets import Dataset, generate
from synthkit.datasets.generation import refuse_mistakes
from synthkit.errors import SettingError
from synthkit.learn.loop import read_log
from synthkit.learn.scoring import OUTCOMES, excerpt_of
from synthkit.learn.setup import TrainingSetup, prepare_training
from synthkit.learn.training import SETTINGS, Trained, check_model_dir, run_training
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.report.results import RunDetails, in_reading_order, run_page
from synthkit.runtime.files import checked_path, read_json, write_json, write_whole
from synthkit.runtime.output import OutputDir, remove_own
from synthkit.store.layout import INDEX
from synthkit.store.recipes import own_recipe_file

ABOUT = "run"
"""The one key of the results that is not a split's name."""


def run(
    recipe: RecipeLike,
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Generate a dataset, train a detector on it, score it and write a report. Call it again to resume.

    Calling it on a finished folder writes the report again, without training. The parts of the report count as
    follows:

    - Recall by SNR has bins of 3 dB, or a multiple of that for a wide range. Overlapping sounds of one class are
      one reference, with the SNR of the loudest. Real recordings, and events that were mixed in from another clip,
      have no SNR.
    - Recall by polyphony uses the most classes that are labelled at once during the event, including its own.
    - The worst clips are the six with the most misses and false alarms, from the first real set and the first
      synthetic one. A longer clip or recording is judged by its worst 30 s.
    - The dataset's charts use all plans of a split, or 10,000 spread evenly. Co-occurrence shows the 50 most common
      classes.

    Recall and the worst clips are counted by intersection, and their figures are in `model/outcomes.json`. A set
    with weak labels has only its scores.

    Args:
        recipe: A recipe, or whatever `load_recipe` takes.
        out: The folder that gets `data`, `model`, `results.json` and `report.html`.
        jobs: The number of cores to use. By default, all.
        overwrite: Whether to replace another run that the folder holds.
        progress: Whether to show progress bars.

    Returns:
        The content of `results.json`: the scores of each split but train under its name, and under `run` the
        facts of the dataset and the training.

    Raises:
        SynthkitError: If the recipe has a mistake, the folder holds something else, or the `train` extra is missing.

    Example:
        >>> small = {"splits": {"train": 4, "validate": 4}, "audio.duration": 2, "train.steps": 1}
        >>> results = sk.run(sk.load_recipe("demo", small), "out", jobs=1)
        >>> results["run"]["dataset"]["clips"]
        8
    """
    recipe, folder = load_recipe(recipe), checked_path(out)
    data, model, results_file, page = map(folder.joinpath, ("data", "model", "results.json", "report.html"))
    setup, output = plan_run(recipe), OutputDir(folder, f"data/{INDEX}")
    with output.lock(other_marker=f"model/{SETTINGS}"):
        check_model_dir(setup, model, overwrite)
        own_recipe_file(data, recipe)
        if not (model / SETTINGS).exists():
            there = filter(Path.exists, (results_file, page))
            output.refuse_to_cover(path for path in there if b"synthkit" not in path.read_bytes())
        if overwrite:
            remove_own([results_file, page])
        summary = generate(recipe, data, jobs=jobs, overwrite=overwrite, progress=progress)
        # Training draws its clips from the recipe, the first pass being the dataset's. Scores are of the files.
        setup = setup.scored_on(data)
        trained = run_training(setup, model, jobs=jobs, overwrite=overwrite, progress=progress)
        about = {
            "recipe": recipe.name,
            "synthkit": __version__,
            "starter_bank": any(bank.starter == "events" for bank in recipe.banks.values()),
            "dataset": summary.to_data() | {"splits": Dataset(data).splits},
            "training": trained.training,
            "decisions": {name: each.model_dump() for name, each in trained.model.postprocessing.items()},
        }
        write_json(results_file, trained.scores | {ABOUT: about})
        write_whole(page, run_page(trained.scores, about, _details(setup, trained, data, model)).encode())
    return trained.scores | {ABOUT: about}


def plan_run(recipe: Recipe) -> TrainingSetup:
    """The training of a run. Raises `SynthkitError` for a recipe that cannot be run."""
    refuse_mistakes(recipe)
    setup = prepare_training(recipe)
    with recipe.locating_errors():
        if ABOUT in setup.held_out:
            raise SettingError(("splits",), f"the results reserve the name {ABOUT!r}; rename that split")
    return setup


def _details(setup: TrainingSetup, trained: Trained, data: Path, model: Path) -> RunDetails:
    outcomes, design = read_json(model / OUTCOMES), trained.model.config
    # Audio is most of the page's size, so only the leading set of real audio and that of synthetic have any.
    leading: dict[str, str] = {}
    for name in filter(outcomes.get, in_reading_order(trained.scores)):
        leading.setdefault(trained.scores[name]["audio"], name)
    excerpts = {
        name: [excerpt_of(setup.held_out[name], design, worst) for worst in outcomes[name]["worst"]]
        for name in leading.values()
    }
    return RunDetails(Dataset(data), design.classes, read_log(model), outcomes, excerpts)
