"""Checking a recipe for the whole main job: its dataset, and then its training."""

from synthkit.datasets.check import Report
from synthkit.datasets.check import check as check_dataset
from synthkit.errors import SynthkitError
from synthkit.recipe import RecipeLike, load_recipe


def check(recipe: RecipeLike, *, jobs: int | None = None, progress: bool = False) -> Report:
    """Find a recipe's mistakes, list its banks and forecast its dataset. Only the cache is changed.

    It then takes the steps with which `run` begins. It works without the `train` extra, whose absence is one
    of the causes that `Report.run_refusal` can give.

    Args:
        recipe: A recipe, its file, a built-in recipe's name, or a mapping.
        jobs: The number of workers. By default, all available cores.
        progress: Whether to show progress bars on standard error.

    Returns:
        The errors for which `generate` would refuse the recipe, why `run` would, the warnings, what each bank
        holds, and the forecast.

    Raises:
        SynthkitError: If the recipe cannot be loaded. Other mistakes are listed in the report.

    Example:
        >>> report = sk.check({"extends": "demo", "splits": {"train": 2, "validate": 1, "test": 1}}, jobs=1)
        >>> report.errors, report.forecast.splits["train"].clips
        ([], 2)
    """
    recipe = load_recipe(recipe)
    report = check_dataset(recipe, jobs=jobs, progress=progress)
    if not (report.errors or report.run_refusal):
        try:
            from synthkit.experiments.run import plan_run

            plan_run(recipe)
        except SynthkitError as error:
            report.run_refusal = str(error)
    return report
