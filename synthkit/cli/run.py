import shlex

from synthkit.cli.generate import print_summary
from synthkit.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    RecipeArgument,
    SetOption,
    print_json,
    recipe_from,
    require_training_extra,
)
from synthkit.cli.scores import print_trained


def run(
    recipe: RecipeArgument,
    out: OutOption,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Render a dataset, train a detector and report its scores. Run it again to resume."""
    require_training_extra()
    loaded = recipe_from(recipe, assignments)
    from synthkit.datasets import Summary
    from synthkit.experiments import run as experiment

    results = experiment.run(loaded, out, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(results)
        return
    about = results.pop(experiment.ABOUT)
    print_summary(Summary.from_data(about["dataset"]), out / "data")
    print_trained(results, about["training"], out / "model")
    if about["starter_bank"]:
        print(
            "The starter bank's sounds are synthesised, so scores on its clips say nothing about real audio."
        )
    print(f"\nReport: {out / 'report.html'}")
    print(f"Next: synthkit detect {shlex.quote(str(out / 'model'))} RECORDING")
