"""What several commands share: their options, and the reading of them."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import synthkit as sk
from synthkit.errors import SynthkitError

RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or a built-in recipe's name.")
]
OutOption = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one value, as in splits.train=100."),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=COLUMN",
        help="Say what a column of a table holds, as in path=recording or ignore=site. Repeat it for more.",
    ),
]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="Workers. By default, all available cores."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace what synthkit wrote there before.")
]
ModelArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The folder of a trained model, or of a run.")
]
ModuleOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:NAME", help="The model's encoder, if it is one of your own.")
]
ReplaceOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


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
