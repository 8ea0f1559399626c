"""Checking a recipe: each mistake is noted, and the check goes on with whatever it leaves standing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from synthkit.banks.catalog import Catalog
from synthkit.datasets.check.findings import Finding
from synthkit.datasets.check.forecast import Forecast, forecast
from synthkit.datasets.check.listing import BankListing, bank_findings, list_bank
from synthkit.datasets.check.shortcuts import shortcuts
from synthkit.datasets.feeds import recipe_recordings
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.datasets.writer import refuse_mistakes
from synthkit.errors import SynthkitError, some_of
from synthkit.recipe import Recipe
from synthkit.workers import Workers


@dataclass
class Report:
    name: str
    errors: list[str] = field(default_factory=list)
    """Why `generate` would refuse the recipe."""
    warnings: list[Finding] = field(default_factory=list)
    banks: dict[str, BankListing] = field(default_factory=dict)
    forecast: Forecast | None = None
    """Without any unusable sources. None if a mistake keeps every split from being planned."""
    run_refusal: str | None = None
    """Why `run` would refuse a recipe that `generate` takes. Only `synthkit.experiments.check` finds every cause."""


def check(recipe: Recipe, *, jobs: int | None = None, progress: bool = False) -> Report:
    """List a recipe's banks, look for shortcuts and forecast its dataset. Only the cache is left changed."""
    report, workers = Report(recipe.name), Workers(jobs, progress)

    @contextmanager
    def noting_errors() -> Iterator[None]:
        try:
            with recipe.locating_errors():
                yield
        except SynthkitError as error:
            if str(error) not in report.errors:
                report.errors.append(str(error))

    def opened(names: set[str | None]) -> Catalog | None:
        with noting_errors():
            uses = (use for use in recipe.uses() if use.selection.bank in names)
            catalog = Catalog(recipe.banks, uses, list(recipe.splits), workers)
            for name, bank in catalog.banks.items():
                report.banks[name] = list_bank(bank, catalog, recipe)
                report.warnings += bank_findings(bank, report.banks[name], catalog, recipe)
            with noting_errors():
                catalog.refuse_unusable()
            return catalog
        return None

    used = {use.selection.bank for use in recipe.uses()}
    if idle := [name for name in recipe.banks if name not in used]:
        report.warnings.append(Finding("unused_bank", f"nothing draws from {some_of(map(repr, idle))}", idle))
    if (catalog := opened(used)) is None:
        for name in (name for name in recipe.banks if name in used):
            opened({name})
        return report
    with noting_errors():
        report.warnings += shortcuts(recipe, catalog, workers)
    with noting_errors():
        refuse_mistakes(recipe)
    splits = {}
    for split in (split for split, count in recipe.splits.items() if count):
        with noting_errors():
            splits[split] = Soundscapes(recipe, split, catalog=catalog, workers=workers)
    if splits:
        with noting_errors():
            report.forecast, findings = forecast(splits, jobs)
            report.warnings += findings
    if not report.errors:
        try:
            recipe_recordings(recipe, "train")
        except SynthkitError as error:
            report.run_refusal = str(error)
            report.warnings.append(Finding("recordings", f"training would refuse `recordings`: {error}", []))
    return report
