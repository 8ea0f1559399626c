"""What each bank offers a recipe, by class and split, and what of it goes unused."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from synthkit.banks.bank import Bank
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import Role, Use
from synthkit.banks.sources import Source
from synthkit.datasets.check.findings import Finding
from synthkit.errors import SettingError, some_of
from synthkit.formats.columns import canonical_columns
from synthkit.plan import Seconds
from synthkit.recipe import Recipe


@dataclass(frozen=True)
class Holding:
    sources: int
    recordings: int
    """Independent ones: copies, the regions of a file and the files of a group count once."""
    seconds: Seconds


@dataclass(frozen=True)
class BankListing:
    folder: str
    split_by: str
    files: int
    recordings: int
    """Independent ones."""
    holdings: dict[Role, dict[str, dict[str, Holding]]]
    """By role, label and split."""
    unusable: dict[str, str]
    """The cause, by file or table row."""


def drawn_from(catalog: Catalog, use: Use) -> dict[str, list[Source]]:
    """A selection's sources by label; none if it has a mistake, which planning reports."""
    if use.selection.bank in catalog.banks:
        with suppress(SettingError):
            return catalog.selected(use)
    return {}


def list_bank(bank: Bank, catalog: Catalog, recipe: Recipe) -> BankListing:
    offered: dict[Role, dict[str, dict[Source, None]]] = {role: {} for role in bank.sources}
    for use in (use for use in recipe.uses() if use.selection.bank == bank.name):
        # After a mistaken selection, the whole bank shows what it could have been.
        selected = [source for own in drawn_from(catalog, use).values() for source in own]
        for source in selected or bank.sources[use.role]:
            offered[use.role].setdefault(source.label, {})[source] = None
    holdings = {
        role: {
            label: {split: _holding(catalog, catalog.in_split(own, split)) for split in catalog.splits}
            for label, own in sorted(labels.items())
        }
        for role, labels in offered.items()
    }
    usable = [source for sources in bank.sources.values() for source in sources]
    return BankListing(
        str(bank.index.folder),
        bank.settings.split.by,
        len(bank.index.recordings),
        _holding(catalog, usable).recordings,
        holdings,
        dict(sorted(bank.problems.items())),
    )


def _holding(catalog: Catalog, sources: list[Source]) -> Holding:
    units = {catalog.units[source.recording] for source in sources if source.recording in catalog.units}
    return Holding(len(sources), len(units), round(sum(source.duration for source in sources), 3))


def bank_findings(bank: Bank, listing: BankListing, catalog: Catalog, recipe: Recipe) -> Iterator[Finding]:
    about = f"bank {bank.name!r}"
    if bank.overlapped:
        message = (
            f"{bank.overlapped} region(s) are skipped for overlapping others; `overlaps: label` keeps them"
        )
        yield Finding("overlapped", f"{about}: {message}", [bank.name])
    if loans := borrowed_files(bank, catalog):
        places = some_of(f"{file} to {split}" for split, files in loans.items() for file in files)
        message = (
            f"so that every split has every class, the automatic split moved {places}. "
            "Adding files may move them back, unless `split.pin` lists them"
        )
        yield Finding("borrowed", f"{about}: {message}", [file for own in loans.values() for file in own])
    channels = recipe.audio.channels
    if narrow := [s.ref.file for s in bank.sources.get("rooms", ()) if s.span.probe.info.channels < channels]:
        message = (
            f"{len(narrow)} response(s) have under {channels} channels, and are left out: {some_of(narrow)}"
        )
        yield Finding("channels", f"{about}: {message}", narrow)
    if times := unused_time_columns(bank):
        message = (
            f"the columns {times[0]!r} and {times[1]!r} are not used, so each file is one whole source. "
            "If they say where in the file the sound is, name them `onset` and `offset`"
        )
        yield Finding("unused_times", f"{about}: {message}", times)
    if listing.split_by == "shared" and len(catalog.splits) > 1:
        message = "every split uses the same recordings, so scores do not tell how new ones would fare"
        yield Finding("shared", f"{about}: {message}", [bank.name])
    elif lone := [
        label
        for label, splits in listing.holdings.get("events", {}).items()
        if any(holding.recordings == 1 and recipe.splits[split] for split, holding in splits.items())
    ]:
        message = f"a split has just one independent recording of {some_of(map(repr, lone))}; add more"
        yield Finding("few_recordings", f"{about}: {message}", lone)


def borrowed_files(bank: Bank, catalog: Catalog) -> dict[str, list[str]]:
    """By split, one file of each unit that the bank's automatic split had to lend."""
    files: dict[str, dict[str, str]] = {}
    for recording in bank.probes if bank.settings.split.by == "auto" else ():
        if (unit := catalog.units.get(recording)) and unit.borrowed and unit.split:
            files.setdefault(unit.split, {}).setdefault(unit.name, recording.file)
    return {split: list(files[split].values()) for split in catalog.splits if split in files}


def unused_time_columns(bank: Bank) -> list[str]:
    """Such as `start` and `end`, which a bank's table does not take for regions."""
    columns = bank.index.table.columns if bank.index.table else []
    written = dict(zip(canonical_columns(columns, timed=True), columns, strict=True))
    times = [written[name] for name in ("onset", "offset") if name in written]
    return times if len(times) == 2 and times != ["onset", "offset"] else []
