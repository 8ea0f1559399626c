"""What a recipe would make, and what is wrong with it, before any dataset is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median_low

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from synthkit.banks.catalog import Catalog
from synthkit.banks.sources import Source
from synthkit.datasets.check.forecast import Forecast, forecast
from synthkit.datasets.check.listing import BankListing, Finding, bank_findings, drawn_from, list_bank
from synthkit.datasets.generation import refuse_mistakes
from synthkit.datasets.leaks import recipe_recordings
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.audio import fitted, read_span
from synthkit.plan import Hertz, Seconds
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import Ambiences

__all__ = ["Finding", "Report", "check"]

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


def _class_findings(recipe: Recipe, catalog: Catalog, workers: Workers) -> Iterator[Finding]:
    classes: dict[str, dict[Source, None]] = {}
    for scene in recipe.scenes.values():
        for pool in (pool for pool in scene.events if pool.gives_labels and scene.weight):
            for label, sources in drawn_from(catalog, pool.use(())).items():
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
                f"so bandwidth alone tells it from {some_of(map(repr, wider), 5)}. Unless it really sounds so, "
                f"add wider recordings, or lower `audio.sample_rate` to about {round(2 * top, -3):.0f}",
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
        for label, sources in drawn_from(catalog, use).items():
            # A stretch between annotations is known to be free of the sound.
            for source in (source for source in sources if not source.ref.region):
                if name := by_name.get(label.casefold()) or by_audio.get(source.scan.content):
                    found[name] = use.selection.bank
    for name, bank in sorted(found.items()):
        yield Finding(
            "event_and_background",
            f"{name!r} is a class, and also a background from bank {bank!r}, where it sounds with no label. "
            "Leave it out of one, or give the backgrounds `annotations`",
            [name],
        )


def _mostly_ambience(classes: _Classes, recipe: Recipe, catalog: Catalog) -> Iterator[Finding]:
    """Classes that may be steady sounds, but have too few steady files to be taken for that."""
    banks = catalog.banks.values()
    ambiences = {bank.name: Ambiences(bank.sources.get("events", ()), recipe.labels) for bank in banks}
    for name, sources in classes.items():
        cut = [source for source in sources if ambiences[source.ref.bank].left_out(source, name)]
        ambience = sum(s.duration - sum(end - start for start, end, *_ in s.scan.calls or ()) for s in cut)
        share = 1 - ambience / sum(source.duration for source in sources)
        in_doubt = len(sources) < _FEW_FILES or any(source.scan.calls is None for source in sources)
        if share < _LITTLE_LABELLED and in_doubt and recipe.labels.of(name).ambience == "auto":
            files = [source.ref.file for source in cut]
            message = (
                f"only {share:.0%} of the audio of {name!r} is labelled, since the rest is taken for ambience in "
                f"{some_of(files, 5)}. If it is a steady sound, set `labels.per_class.{name}.ambience: labelled`"
            )
            yield Finding("ambience", message, files)


@dataclass
class Report:
    """What `check` found."""

    name: str
    errors: list[str] = field(default_factory=list)
    """Why `generate` would refuse the recipe."""
    warnings: list[Finding] = field(default_factory=list)
    banks: dict[str, BankListing] = field(default_factory=dict)
    forecast: Forecast | None = None
    """Without any unusable sources. None if a mistake keeps every split from being planned."""
    run_refusal: str | None = None
    """Why `run` would refuse a recipe that `generate` takes. Only `synthkit.check` finds every cause."""


def check(recipe: RecipeLike, *, jobs: int | None = None, progress: bool = False) -> Report:
    """List a recipe's banks, look for shortcuts and forecast its dataset. Only the cache is changed.

    Unlike `synthkit.check`, it does not look at the training, and so never loads PyTorch. After a mistake, it goes
    on with whatever can still be checked.

    Args:
        recipe: A recipe, its file, a built-in recipe's name, or a mapping.
        jobs: The number of workers. By default, all available cores.
        progress: Whether to show progress bars on standard error.

    Returns:
        The errors for which `generate` would refuse the recipe, the warnings, the banks and the forecast.

    Raises:
        SynthkitError: If the recipe cannot be loaded. Other mistakes are listed in the report.

    Example:
        >>> from synthkit.datasets.check import check
        >>> report = check({"extends": "demo", "splits": {"train": 2, "validate": 0, "test": 0}}, jobs=1)
        >>> report.errors, list(report.forecast.splits)
        ([], ['train'])
    """
    recipe = load_recipe(recipe)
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
                for each in bank_findings(bank, report.banks[name], catalog, recipe):
                    report.warnings.append(replace(each, message=f"bank {name!r}: {each.message}"))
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
        report.warnings += _class_findings(recipe, catalog, workers)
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
