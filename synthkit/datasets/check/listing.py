"""What each bank offers a recipe, by class and split, and the warnings that its sources give cause for."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import median_low
from typing import Literal, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from synthkit.banks.bank import Bank
from synthkit.banks.catalog import UNREVIEWED, Catalog
from synthkit.banks.listing import spelled_alike
from synthkit.banks.settings import BankUse, Evidence, Role
from synthkit.banks.sources import Source
from synthkit.errors import SettingError, some_of
from synthkit.formats.audio import fitted, read_span
from synthkit.formats.columns import canonical_columns
from synthkit.formats.tables import Table
from synthkit.plan import Hertz, Seconds
from synthkit.recipe import Recipe
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import Ambiences

_Classes = dict[str, list[Source]]
"""The sources of each class."""
_SOURCES_PER_CLASS = 12
_EXCERPT: Seconds = 1.0
_FRAME, _BANDS_PER_OCTAVE, _LOWEST_BIN = 2048, 12, 24
_CLIFF, _CLIFF_BANDS = 30, 3
"""Decibels, and the bands within which they are lost. Filters fall that steeply; natural sounds seldom do."""
_LITTLE_LABELLED, _FEW_FILES = 0.25, 5
_WIDER = 1.4
"""How much further other classes must reach: more than a few semitones of pitch shift would blur."""

Kind = Literal[
    "bandwidth",
    "event_and_background",
    "ambience",
    "overlapped",
    "unreviewed",
    "unread",
    "left_out",
    "spellings",
    "borrowed",
    "channels",
    "unused_times",
    "unused_bank",
    "shared",
    "few_recordings",
    "imbalance",
    "unplaced",
    "erased",
    "recordings",
]


@dataclass(frozen=True)
class Finding:
    """Something that does not stop `generate`, but that the user should know."""

    kind: Kind
    message: str
    subjects: list[str]
    """The classes, files or banks that it is about."""


_BONDS = {
    "group": "they have the same group",
    "columns": "the table gives them the same recording",
    "names": "their names suggest that they are parts, takes or copies",
    "identical": "they hold the same samples",
    "audio": "they sound like copies",
}


@dataclass(frozen=True)
class SourceCount:
    """How much of a label one split has."""

    sources: int
    recordings: int
    """Independent ones: copies, the regions of a file and the files of a group count once."""
    seconds: Seconds


@dataclass(frozen=True)
class BankListing:
    """What one bank offers the recipe."""

    folder: str
    split_by: str
    files: int
    recordings: int
    """Independent ones."""
    holdings: dict[Role, dict[str, dict[str, SourceCount]]]
    """By role, label and split."""
    unusable: dict[str, str]
    """The cause, by file or table row."""
    grouped: dict[str, list[list[str]]]
    """The files that count as one recording, by what shows it. Another bank's are written as `BANK:FILE`."""


def _drawn_from(catalog: Catalog, use: BankUse) -> dict[str, list[Source]]:
    """A selection's sources by label; none if it has a mistake, which planning reports."""
    if use.selection.bank in catalog.banks:
        with suppress(SettingError):
            return catalog.selected(use)
    return {}


def list_bank(bank: Bank, catalog: Catalog, recipe: Recipe) -> BankListing:
    offered: dict[Role, dict[str, dict[Source, None]]] = {role: {} for role in bank.sources}
    for use in (use for use in recipe.uses() if use.selection.bank == bank.name):
        # After a mistaken selection, the whole bank shows what it could have been.
        selected = [source for own in _drawn_from(catalog, use).values() for source in own]
        for source in selected or bank.sources[use.role]:
            offered[use.role].setdefault(source.label, {})[source] = None

    def count(sources: list[Source]) -> SourceCount:
        seconds = round(sum(source.duration for source in sources), 3)
        return SourceCount(len(sources), catalog.count_recordings(sources), seconds)

    def by_split(sources: Collection[Source]) -> dict[str, SourceCount]:
        return {split: count(catalog.in_split(sources, split)) for split in catalog.splits}

    usable = [source for sources in bank.sources.values() for source in sources]
    return BankListing(
        str(bank.index.folder),
        bank.settings.split.by,
        len(bank.index.recordings),
        catalog.count_recordings(usable),
        {role: {label: by_split(own[label]) for label in sorted(own)} for role, own in offered.items()},
        dict(sorted(bank.problems.items())),
        grouped_files(bank, catalog),
    )


def grouped_files(bank: Bank, catalog: Catalog) -> dict[str, list[list[str]]]:
    grouped: dict[str, list[list[str]]] = {bond: [] for bond in _BONDS}
    for unit in dict.fromkeys(catalog.units[each] for each in bank.probes if each in catalog.units):
        files: dict[str, str] = {}
        for each in sorted(unit.recordings, key=lambda each: each.bank != bank.name) if unit.bonds else ():
            prefix = "" if each.bank == bank.name else f"{each.bank}:"
            files.setdefault(each.location, prefix + each.file)
        for bond in unit.bonds if len(files) > 1 else ():
            grouped[bond].append(list(files.values()))
    return {bond: units for bond, units in grouped.items() if units}


def grouping_lines(grouped: dict[str, list[list[str]]]) -> Iterator[str]:
    """What was grouped, why, and how to undo it."""
    for bond, units in grouped.items():
        largest = max(units, key=len)
        line = f"{sum(map(len, units)):,} files count as {len(units):,} recording(s), since {_BONDS[bond]}"
        line += f", as with {some_of(largest, 3)}."
        if bond in get_args(Evidence):
            line += f' If that is wrong, list them, or "*" for all, under the bank\'s `ungroup: {{{bond}: [...]}}`.'
        yield line


def unused_data(bank: Bank, catalog: Catalog, negatives: bool) -> Iterator[Finding]:
    """The audio that no split gets, because a score or a label could be wrong, and columns that are not read.

    `negatives` is whether backgrounds or decoys are wanted of the bank.
    """
    if left_out := {each.file: cause for each, cause in catalog.left_out.items() if each.bank == bank.name}:
        causes = some_of(map(" ".join, left_out.items()), 3, "; ")
        message = (
            f"{len(left_out):,} file(s) are left out, so that no two splits share a recording: {causes}. "
            "If they are separate recordings, list them under the bank's `ungroup`"
        )
        yield Finding("left_out", message, list(left_out))
    if negatives and (files := bank.unreviewed()):
        total = sum(probe.info.duration for probe in bank.probes.values())
        worst = some_of(sorted(files, key=files.__getitem__, reverse=True), 3)
        amount = f"{sum(files.values()):,.0f} of {total:,.0f} s"
        yield Finding("unreviewed", f"{amount} count as not reviewed, in {worst}: {UNREVIEWED}", list(files))
    if bank.index.table and not bank.index.annotated and (times := unused_time_columns(bank.index.table)):
        message = (
            f"the columns {times[0]!r} and {times[1]!r} are not used, so each file is one whole source. If they "
            f"say where in the file the sound is, set `columns: {{onset: {times[0]}, offset: {times[1]}}}`"
        )
        yield Finding("unused_times", message, times)


def bank_findings(bank: Bank, listing: BankListing, catalog: Catalog, recipe: Recipe) -> Iterator[Finding]:
    """Their messages leave it to the caller to name the bank."""
    yield from unused_data(bank, catalog, bool(bank.sources.keys() & {"backgrounds", "decoys"}))
    if unread := bank.index.unread:
        message = f"{some_of(unread.values(), 3)} may hold labels, but cannot be read; save them as a table"
        yield Finding("unread", message, list(unread))
    for alike in spelled_alike(listing.holdings.get("events", ())):
        names = " and ".join(map(repr, alike))
        message = f"{names} are different labels; if they are the same class, merge them with `rename`"
        yield Finding("spellings", message, alike)
    if bank.overlapped:
        what = "region(s) are skipped for overlapping others"
        what = what if bank.index.annotated else "file(s) are skipped for having a list of labels"
        yield Finding("overlapped", f"{bank.overlapped} {what}; `overlaps: label` keeps them", [bank.name])
    if loans := borrowed_files(bank, catalog):
        places = some_of(f"{file} to {split}" for split, files in loans.items() for file in files)
        message = (
            f"so that every split has every class, the automatic split moved {places}. "
            "Adding files may move them back, unless `split.pin` lists them"
        )
        yield Finding("borrowed", message, [file for own in loans.values() for file in own])
    channels = recipe.audio.channels
    if narrow := [s.ref.file for s in bank.sources.get("rooms", ()) if s.span.probe.info.channels < channels]:
        message = f"{len(narrow)} response(s) have under {channels} channels, and are left out"
        yield Finding("channels", f"{message}: {some_of(narrow)}", narrow)
    if listing.split_by == "shared" and len(catalog.splits) > 1:
        message = "every split uses the same recordings, so the scores do not show the performance on new recordings"
        yield Finding("shared", message, [bank.name])
    elif lone := [
        label
        for label, splits in listing.holdings.get("events", {}).items()
        if any(count.recordings == 1 and recipe.splits[split] for split, count in splits.items())
    ]:
        message = f"a split has just one independent recording of {some_of(map(repr, lone))}; add more"
        yield Finding("few_recordings", message, lone)


def borrowed_files(bank: Bank, catalog: Catalog) -> dict[str, list[str]]:
    """By split, one file of each unit that the bank's automatic split had to lend."""
    files: dict[str, dict[str, str]] = {}
    for recording in bank.probes if bank.settings.split.by == "auto" else ():
        if (unit := catalog.units.get(recording)) and unit.borrowed and unit.split:
            files.setdefault(unit.split, {}).setdefault(unit.name, recording.file)
    return {split: list(files[split].values()) for split in catalog.splits if split in files}


def unused_time_columns(table: Table) -> list[str]:
    """Such as `start` and `end`, which a bank's table does not take for regions."""
    columns = table.columns
    written = dict(zip(canonical_columns(columns, timed=True), columns, strict=True))
    times = [written[name] for name in ("onset", "offset") if name in written]
    return times if len(times) == 2 and times != ["onset", "offset"] else []


def class_findings(recipe: Recipe, catalog: Catalog, workers: Workers) -> Iterator[Finding]:
    classes: dict[str, dict[Source, None]] = {}
    for scene in recipe.scenes.values():
        for pool in (pool for pool in scene.events if pool.gives_labels and scene.weight):
            for label, sources in _drawn_from(catalog, pool.use(())).items():
                classes.setdefault(pool.rename.get(label, label), {}).update(dict.fromkeys(sources))
    sources_of = {name: list(sources) for name, sources in sorted(classes.items())}
    yield from _narrow_classes(sources_of, recipe.audio.sample_rate, workers)
    yield from _hidden_in_backgrounds(sources_of, recipe, catalog)
    yield from _mostly_ambience(sources_of, recipe, catalog)


def _narrow_classes(classes: _Classes, rate: int, workers: Workers) -> Iterator[Finding]:
    if len(classes) < 2:
        return
    samples = {name: own[:: -(-len(own) // _SOURCES_PER_CLASS)] for name, own in classes.items()}
    sources = [source for own in samples.values() for source in own]
    measured = workers.map("Measuring bandwidth", partial(_bandwidth, rate), sources, threads=True)
    edge_of = dict(zip(sources, measured, strict=True))
    edges = {name: [edge_of[source] for source in own] for name, own in samples.items()}
    lows = {name: np.quantile(own, 0.25, method="lower") for name, own in edges.items()}
    for name, own in edges.items():
        top = float(np.quantile(own, 0.85, method="higher"))
        if wider := [other for other in edges if lows[other] > _WIDER * top]:
            recorded = median_low(source.span.probe.info.sample_rate for source in classes[name])
            yield Finding(
                "bandwidth",
                f"{name!r} has nothing above about {top / 1000:.2g} kHz (its files are at {recorded:,} Hz), "
                "so a model can use bandwidth alone to separate it "
                f"from {some_of(map(repr, wider), 5)}. Unless the real "
                "sound is like that, add recordings with more bandwidth, "
                f"or lower `audio.sample_rate` to about {round(2 * top, -3):.0f}",
                [name],
            )


def _bandwidth(sample_rate: int, source: Source) -> Hertz:
    """Where a source's spectrum falls off a cliff for good, or else the Nyquist limit of its file or the clips."""
    rate = min(sample_rate, source.span.probe.info.sample_rate)
    length = min(_EXCERPT, source.duration)
    # From the file, since a region's box is meant to limit its band.
    audio = read_span(source.recording.path, source.excerpt_start(length, 0.5), length, rate)
    audio = fitted(audio, max(round(length * rate), _FRAME))
    frames = sliding_window_view(audio, _FRAME, axis=1)[:, :: _FRAME // 4] * np.blackman(_FRAME)
    power = (np.abs(np.fft.rfft(frames)) ** 2).mean(axis=(0, 1))
    steps = np.arange(0, np.log2(_FRAME / 2 / _LOWEST_BIN), 1 / _BANDS_PER_OCTAVE)
    starts = np.unique((_LOWEST_BIN * 2**steps).astype(int))
    levels = 10 * np.log10(np.add.reduceat(power, starts) / np.diff(starts, append=len(power)) + 1e-30)
    above = np.maximum.accumulate(levels[::-1])[::-1]
    # The median of half an octave, so that a lone tone is not taken for the top of a filter.
    span = _BANDS_PER_OCTAVE // 2
    for band in range(span, len(levels) - _CLIFF_BANDS):
        if (floor := np.median(levels[band - span : band]) - _CLIFF) > above[band + _CLIFF_BANDS]:
            return float(starts[np.argmax(above < floor)] * rate / _FRAME)
    return rate / 2


def _hidden_in_backgrounds(classes: _Classes, recipe: Recipe, catalog: Catalog) -> Iterator[Finding]:
    by_name = {name.casefold(): name for name in classes}
    by_audio = {source.scan.content: name for name, sources in classes.items() for source in sources}
    found: dict[str, str | None] = {}
    for use in (use for use in recipe.uses() if use.role == "backgrounds"):
        # Their labels name a way of synthesis, and no real sound.
        is_abstract = recipe.banks[str(use.selection.bank)].starter in ("distractors", "textures")
        for label, sources in _drawn_from(catalog, use).items():
            named = None if is_abstract else by_name.get(label.casefold())
            # A stretch between annotations is known to be free of the sound.
            for source in (source for source in sources if not source.ref.region):
                if name := named or by_audio.get(source.scan.content):
                    found[name] = use.selection.bank
    for name, bank in sorted(found.items()):
        yield Finding(
            "event_and_background",
            f"{name!r} is a class, and also a background from bank {bank!r}, where it has no label. "
            "Leave it out of one, or give the backgrounds `annotations`",
            [name],
        )


def _mostly_ambience(classes: _Classes, recipe: Recipe, catalog: Catalog) -> Iterator[Finding]:
    """Classes that may be steady sounds, but have too few steady files to be taken for that."""
    banks = catalog.banks.values()
    ambiences = {bank.name: Ambiences(bank, recipe.labels) for bank in banks}
    for name, sources in classes.items():
        cut = [source for source in sources if ambiences[source.ref.bank].left_out(source, name)]
        ambience = sum(s.duration - sum(end - start for start, end, *_ in s.scan.calls or ()) for s in cut)
        share = 1 - ambience / sum(source.duration for source in sources)
        in_doubt = len(sources) < _FEW_FILES or any(source.scan.calls is None for source in sources)
        if share < _LITTLE_LABELLED and in_doubt and recipe.labels.of(name).ambience == "auto":
            files = [source.ref.file for source in cut]
            message = (
                f"only {share:.0%} of the audio of {name!r} is labelled, because the rest is treated as ambience in "
                f"{some_of(files, 5)}. If it is a steady sound, set `labels.per_class.{name}.ambience: labelled`"
            )
            yield Finding("ambience", message, files)
