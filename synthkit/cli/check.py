import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from typing import TYPE_CHECKING

import typer

from synthkit.cli.options import (
    JobsOption,
    JsonOption,
    RecipeArgument,
    SetOption,
    print_json,
    recipe_from,
    require_training_extra,
)
from synthkit.errors import SynthkitError

if TYPE_CHECKING:
    from synthkit.datasets.check.forecast import Forecast
    from synthkit.datasets.check.listing import BankListing
    from synthkit.datasets.check.report import Report
    from synthkit.recipe import Recipe


def check(
    recipe: RecipeArgument,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find a recipe's mistakes, and forecast its dataset. It also lists the banks, and warns of shortcuts."""
    report = _checked(recipe_from(recipe, assignments), jobs)
    if as_json:
        print_json(asdict(report))
    else:
        for name, bank in report.banks.items():
            _print_bank(name, bank)
        if report.forecast:
            _print_forecast(report.forecast)
        for warning in report.warnings:
            print(f"warning: {warning.message}")
        if report.run_refusal and not report.errors:
            print(f"`run` would refuse the recipe: {report.run_refusal}")
            print(f"So {recipe} can only be previewed or generated.")
        elif not report.errors:
            print(f"The recipe {recipe} is ready to preview, generate or run.")
    sys.stdout.flush()
    for error in report.errors:
        print(f"error: {error}", file=sys.stderr)
    if report.errors:
        raise typer.Exit(2)


def _checked(recipe: "Recipe", jobs: int | None) -> "Report":
    from synthkit.datasets.check import check as check_dataset
    from synthkit.experiments.check import check as check_training_too

    try:
        require_training_extra()
    except SynthkitError as error:
        return replace(check_dataset(recipe, jobs=jobs, progress=True), run_refusal=str(error))
    return check_training_too(recipe, jobs=jobs, progress=True)


def _print_table(rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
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
    polyphonies = sorted({most for each in splits for most in each.polyphony}, key=int)
    _print_table(
        [
            ["", *forecast.splits],
            ["clips", *(f"{each.clips:,}" for each in splits)],
            ["hours", *(f"{each.hours:,.2f}" for each in splits)],
            *(
                [f"events of {name}", *(f"{each.events[name]:,}" for each in splits)]
                for name in splits[0].events
            ),
            ["events that will not fit", *(f"{each.unplaced:,}" for each in splits)],
            ["events erased", *(f"{each.erased:,}" for each in splits)],
            ["clips with no label", *(f"{each.unlabelled:.0%}" for each in splits)],
            *(
                [f"clips of polyphony {most}", *(f"{each.polyphony.get(most, 0):.0%}" for each in splits)]
                for most in polyphonies
            ),
        ]
    )
    time = timedelta(seconds=max(round(forecast.seconds), 1))
    print(f"  About {decimal(forecast.bytes)} on disk, and {time} with {forecast.jobs} worker(s).")
    print("  A first run also decodes its sources into the cache.\n")
