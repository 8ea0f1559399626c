from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    RecipeArgument,
    SetOption,
    print_result,
    recipe_from,
)


def preview(
    recipe: RecipeArgument,
    out: OutOption = Path(),
    split: Annotated[str | None, typer.Option(metavar="NAME", help="By default, train.")] = None,
    clips: Annotated[int, typer.Option(metavar="N", help="How many clips to show.")] = 12,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a preview.html that synthkit did not write.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """See and hear a recipe's first clips. They go into preview.html, with a forecast of the rest."""
    from synthkit.report.preview import preview as write_preview

    loaded = recipe_from(recipe, assignments)
    page = write_preview(loaded, out, split=split, clips=clips, jobs=jobs, overwrite=overwrite, progress=True)
    print_result({"page": str(page)}, f"Preview: {page}", as_json)
