from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import (
    ColumnOption,
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    RecipeArgument,
    SetOption,
    columns_from,
    print_json,
    recipe_from,
)


class Unlisted(StrEnum):
    ERROR = "error"
    EMPTY = "empty"
    SKIP = "skip"


class PastEnd(StrEnum):
    ERROR = "error"
    CUT = "cut"


def augment(
    recipe: RecipeArgument,
    audio: Annotated[Path, typer.Option(metavar="PATH", help="A recording, or a folder of them.")],
    labels: Annotated[
        Path, typer.Option(metavar="PATH", help="A label table or JAMS file, or a folder of them.")
    ],
    out: OutOption,
    unlisted: Annotated[
        Unlisted, typer.Option(help="What a recording is that the labels never name.")
    ] = Unlisted.ERROR,
    past_end: Annotated[
        PastEnd, typer.Option(help="What to do with labels that run past the end of their audio.")
    ] = PastEnd.ERROR,
    columns: ColumnOption = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Augment your own recordings, and keep their labels true. The steps are the recipe's `augment`."""
    from synthkit.datasets.augment_files import augment_files

    done = augment_files(
        recipe_from(recipe, assignments),
        audio,
        labels,
        out,
        unlisted=unlisted.value,
        past_end=past_end.value,
        columns=columns_from(columns),
        jobs=jobs,
        overwrite=overwrite,
        progress=True,
    )
    if as_json:
        print_json(done)
        return
    print(
        f"{done.files:,} files, {done.seconds / 3600:.2f} hours, from {done.recordings:,} recordings, in {out}"
    )
    print(f"Events: {done.events:,}")
    print(f"Events erased by pitch or a filter, and dropped: {done.erased:,}")
    print(f"Files scaled to avoid clipping: {done.scaled:,}")
