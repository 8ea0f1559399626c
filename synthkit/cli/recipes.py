"""The commands that write, check and show a recipe."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import synthkit as sk
from synthkit.cli.options import (
    ColumnOption,
    JobsOption,
    JsonOption,
    OutOption,
    RecipeArgument,
    SetOption,
    columns_from,
    print_json,
    print_result,
    recipe_from,
)
from synthkit.errors import shell_command, some_of

if TYPE_CHECKING:
    from synthkit.datasets.check import Forecast
    from synthkit.datasets.check.listing import BankListing

_RecipeOut = Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The recipe to write.")]


def init(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", help="Your sounds: one folder per class, or audio with a table or label files."
        ),
    ],
    out: _RecipeOut = Path("recipe.yaml"),
    backgrounds: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Background recordings that contain no target sounds."),
    ] = None,
    unlabelled: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Unlabelled audio from the same places. It may contain target sounds."
        ),
    ] = None,
    reviewed: Annotated[
        str | None,
        typer.Option(
            metavar="all|PATH",
            help="A table of the time spans in which every target sound is labelled, or `all`.",
        ),
    ] = None,
    columns: ColumnOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first recipe for a folder of sounds."""
    draft = sk.init(
        folder,
        out,
        backgrounds=backgrounds,
        unlabelled=unlabelled,
        reviewed=reviewed,
        columns=columns_from(columns),
        overwrite=overwrite,
        jobs=jobs,
        progress=True,
    )
    if as_json:
        print_json(draft)
        return
    classes = some_of(map(repr, draft.classes))
    print(f"Wrote {out}: {draft.files:,} file(s) in {len(draft.classes)} class(es): {classes}")
    splits = ", ".join(f"{count:,} {split}" for split, count in draft.splits.items())
    print(f"Clips of {draft.duration:g} s at {draft.sample_rate:,} Hz: {splits}")
    for note in draft.notes:
        print(f"- {note}")
    print(f"Next: synthkit check {shell_command(out)}")


def check(
    recipe: RecipeArgument,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a recipe, and estimate what its dataset will contain.

    It also lists the banks, and warns if a model could tell the classes apart by an artefact.
    """
    report = sk.check(recipe_from(recipe, assignments), jobs=jobs, progress=True)
    if as_json:
        print_json(report)
    else:
        for name, bank in report.banks.items():
            _print_bank(name, bank)
        if report.forecast:
            _print_forecast(report.forecast)
        for warning in report.warnings:
            print(f"warning: {warning.message}")
        if report.run_refusal and not report.errors:
            print(f"`run` would stop with this error: {report.run_refusal}")
            print(f"So {recipe} can only be previewed or generated.")
        elif not report.errors:
            print(f"The recipe {recipe} is ready to preview, generate or run.")
    sys.stdout.flush()
    for error in report.errors:
        print(f"error: {error}", file=sys.stderr)
    if report.errors:
        raise typer.Exit(2)


def _print_table(rows: list[list[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(f"  {name:<{first}}", *map(str.rjust, cells, widths), sep="   ")


def _print_bank(name: str, bank: "BankListing") -> None:
    from synthkit.datasets.check.listing import grouping_lines

    print(f"Bank {name}: {bank.folder}")
    print(f"  {bank.files:,} file(s), {bank.recordings:,} independent recording(s), split: {bank.split_by}")
    for role, labels in bank.holdings.items():
        rows = [
            [label, *(f"{each.sources:,} ({each.recordings:,})" for each in splits.values())]
            for label, splits in labels.items()
        ]
        _print_table([[f"{role}: sources (recordings)", *next(iter(labels.values()), ())], *rows])
    for line in grouping_lines(bank.grouped):
        print(f"  grouped: {line}")
    for source, cause in bank.unusable.items():
        print(f"  unusable: {source}: {cause}")
    print()


def _print_forecast(forecast: "Forecast") -> None:
    from rich.filesize import decimal

    splits = list(forecast.splits.values())
    planned, rendered = sum(each.planned for each in splits), sum(each.rendered for each in splits)
    print(f"Forecast, from {planned:,} planned and {rendered:,} rendered clips")
    rows = [
        ["", *forecast.splits],
        ["clips", *(f"{each.clips:,}" for each in splits)],
        ["hours", *(f"{each.hours:,.2f}" for each in splits)],
        *([f"events of {name}", *(f"{each.events[name]:,}" for each in splits)] for name in splits[0].events),
        ["events that will not fit", *(f"{each.unplaced:,}" for each in splits)],
        ["events erased", *(f"{each.erased:,}" for each in splits)],
        ["clips with no label", *(f"{each.unlabelled:.0%}" for each in splits)],
    ]
    for most in sorted({most for each in splits for most in each.polyphony}, key=int):
        rows.append(
            [f"clips of polyphony {most}", *(f"{each.polyphony.get(most, 0):.0%}" for each in splits)]
        )
    _print_table(rows)
    time = timedelta(seconds=max(round(forecast.seconds), 1))
    print(f"  About {decimal(forecast.bytes)} on disk, and {time} with {forecast.jobs} worker(s).")
    print("  A first run also decodes its sources into the cache.\n")


def preview(
    recipe: RecipeArgument,
    out: OutOption = Path(),
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split to show. By default, train.")
    ] = None,
    clips: Annotated[int, typer.Option(metavar="N", help="The number of clips to show.")] = 12,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a preview.html that synthkit did not write.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """See and hear a recipe's first clips. It writes preview.html, which also has estimated statistics."""
    loaded = recipe_from(recipe, assignments)
    page = sk.preview(loaded, out, split=split, clips=clips, jobs=jobs, overwrite=overwrite, progress=True)
    print_result({"page": str(page)}, f"Preview: {page}", as_json)


def schema() -> None:
    """Print the JSON Schema of recipes, for editors."""
    print_json(sk.schema())
