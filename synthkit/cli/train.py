from pathlib import Path
from typing import Annotated

import typer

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


def train(
    recipe: RecipeArgument,
    out: OutOption,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A generated dataset, in place of clips made on the fly."),
    ] = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a detector, then tune and score it. Run it again to resume."""
    require_training_extra()
    loaded = recipe_from(recipe, assignments)
    from synthkit.learn import training

    trained = training.train(loaded, out, data=data, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(trained.scores)
    else:
        print_trained(trained.scores, trained.training, out)
