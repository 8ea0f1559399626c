"""What several commands share: their options, and the reading of them."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import synthkit as sk
from synthkit.errors import SynthkitError

RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or the name of a built-in recipe.")
]
OutOption = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The output folder.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override one value of the recipe, as in splits.train=100. Can be repeated.",
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=COLUMN",
        help="Say what a table's column contains, as in path=recording or ignore=site. Can be repeated.",
    ),
]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="The number of CPU cores to use. By default, all."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace earlier output of synthkit in the output folder.")
]
ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The folder of a trained model, or of a run.")
]
ModuleOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:NAME", help="Your own encoder, if the model was trained with one."),
]
ReplaceOption = Annotated[bool, typer.Option("--overwrite", help="Replace output files that already exist.")]


def recipe_from(name: str, assignments: list[str] | None) -> "sk.Recipe":
    return sk.load_recipe(name, overrides_from(assignments))


def overrides_from(assignments: list[str] | None) -> dict[str, Any]:
    from synthkit.recipe.document import parse_assignments

    return parse_assignments(assignments or [])


def columns_from(assignments: list[str] | None) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for assignment in assignments or ():
        name, _, column = assignment.partition("=")
        if not column.strip():
            raise SynthkitError(f"--column takes NAME=COLUMN, as in path=recording, not {assignment!r}")
        columns.setdefault(name.strip(), []).append(column)
    return columns


def print_json(result: Any) -> None:
    import orjson

    sys.stdout.write(orjson.dumps(result, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode())


def print_result(result: Any, text: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print(text)
