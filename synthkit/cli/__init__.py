"""The command line: parse, call the library, print. Commands import the library late, so --help is quick."""

import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from synthkit import __version__
from synthkit.cli.banks import cache, fetch, manifest
from synthkit.cli.datasets import audit, augment, convert, generate, replay, to_scaper
from synthkit.cli.models import detect, export, postprocess, run, train
from synthkit.cli.recipes import check, init, preview, schema
from synthkit.cli.review import review
from synthkit.cli.scoring import benchmark, evaluate
from synthkit.errors import SynthkitError
from synthkit.runtime.workers import collect_garbage_rarely, limit_spinning

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

for _command in (
    run,
    init,
    check,
    preview,
    generate,
    augment,
    replay,
    to_scaper,
    convert,
    train,
    detect,
    review,
    postprocess,
    export,
    evaluate,
    benchmark,
    audit,
    fetch,
    manifest,
    cache,
    schema,
):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"synthkit {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    modules: Annotated[
        list[str] | None,
        typer.Option(
            "--import",
            metavar="MODULE",
            help="Import this Python module first, for example to register your own transforms.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make labelled training data for sound event detection from a recipe, and train detectors on it."""
    for module in modules or ():
        sys.path.append(str(Path.cwd()))
        try:
            import_module(module.removesuffix(".py"))
        except ModuleNotFoundError as error:
            raise SynthkitError(f"--import {module}: {error}") from None


def main() -> None:
    collect_garbage_rarely()
    limit_spinning()
    # On Windows, redirected output would be in a code page that lacks most labels and file names.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="synthkit")
    except (SynthkitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
