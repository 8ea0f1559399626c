"""Checking a recipe for training too, by the very steps with which `run` begins."""

from synthkit.datasets.check import Report
from synthkit.datasets.check import check as check_dataset
from synthkit.errors import SynthkitError
from synthkit.recipe import Recipe


def check(recipe: Recipe, *, jobs: int | None = None, progress: bool = False) -> Report:
    """As `synthkit.datasets.check.check`, and with `Report.run_refusal` filled in. It needs the `train` extra."""
    from synthkit.experiments.run import plan_run

    report = check_dataset(recipe, jobs=jobs, progress=progress)
    if not (report.errors or report.run_refusal):
        try:
            plan_run(recipe)
        except SynthkitError as error:
            report.run_refusal = str(error)
        except Exception as error:
            if not recipe.train.module:
                raise
            report.run_refusal = f"{recipe.train.module.file} fails with {error!r}"
    return report
