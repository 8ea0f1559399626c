"""What a recipe would make, and what is wrong with it, before any dataset is written."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from synthkit.banks.catalog import Catalog
from synthkit.banks.isolation import without_ambience
from synthkit.datasets.check.listing import BankListing, Finding, bank_findings, class_findings, list_bank
from synthkit.datasets.generation import refuse_mistakes
from synthkit.datasets.leaks import recipe_recordings
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.errors import SynthkitError, some_of
from synthkit.plan import BackgroundPlan, EventPlan, Plan, Seconds
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.workers import Workers, worker_count
from synthkit.store.clip_files import write_clips
from synthkit.store.index import Summary
from synthkit.store.layout import Layout

__all__ = ["Finding", "Report", "check"]

_MOST_PLANS, _PLANNED_SECONDS = 1000, 30_000
_MOST_RENDERS, _RENDERED_SAMPLES = 60, 25_000_000
"""Each for one split."""
_LAUNCH: Seconds = 2.5
"""Roughly, to start the program and its workers, which a running one cannot measure."""
_NOTABLE_LOSS = 0.05
_NOTABLE_IMBALANCE = 10


@dataclass(frozen=True)
class SplitForecast:
    """What one split will hold."""

    clips: int
    planned: int
    """How many original clips the counts rest on. If that is all of them, the counts but `erased` are exact."""
    rendered: int
    hours: float
    events: dict[str, int]
    """Placed and labelled events per class, before any is erased or a step mixes clips."""
    polyphony: dict[str, float]
    """The share of clips in which at most just so many placed events sound at once."""
    unlabelled: float
    """The share of clips with no labelled event."""
    unplaced: int
    erased: int
    bytes: int


@dataclass(frozen=True)
class Forecast:
    """What `generate` will write, and how long it will take."""

    splits: dict[str, SplitForecast]
    bytes: int
    seconds: Seconds
    """To generate the dataset on this machine, once the cache holds the decoded sources."""
    jobs: int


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
        report.warnings += class_findings(recipe, catalog, workers)
    with noting_errors():
        refuse_mistakes(recipe)
    splits = {}
    for split in (split for split, count in recipe.splits.items() if count):
        with noting_errors():
            splits[split] = Soundscapes(recipe, split, catalog=catalog, workers=workers)
    if splits:
        with noting_errors():
            report.forecast, findings = _forecast(splits, jobs)
            report.warnings += findings
    if not report.errors:
        try:
            recipe_recordings(recipe, "train")
        except SynthkitError as error:
            report.run_refusal = str(error)
            report.warnings.append(
                Finding("recordings", f"training would stop because of `recordings`: {error}", [])
            )
    return report


def _forecast(splits: Mapping[str, Soundscapes], jobs: int | None) -> tuple[Forecast, list[Finding]]:
    """From the first clips of each split: many are planned, and a few rendered and written."""
    forecasts, busy, startup = {}, 0.0, 0.0
    placed, labelled = Counter[str](), Counter[str]()
    for split, clips in splits.items():
        planned, rendered = _sample_sizes(clips.recipe, split)
        # A clip's copies place the same events, so only the originals need planning.
        originals = [clips.planner.plan(index, 0) for index in range(planned)]
        sample = [clips.plan(index) for index in range(rendered)]
        made, size, first_seconds, seconds = _write_sample(clips, sample)
        scale, events = len(clips) / planned, _placed_events(originals)
        growth = scale * sum(plan.duration for plan in originals) / sum(plan.duration for plan in sample)
        polyphony = Counter(plan.polyphony for plan in originals)
        forecasts[split] = SplitForecast(
            clips=len(clips),
            planned=planned,
            rendered=rendered,
            hours=growth * made.hours,
            events={name: round(scale * events[name]) for name in clips.classes},
            polyphony={str(most): count / planned for most, count in sorted(polyphony.items())},
            unlabelled=sum(not _placed_events([plan]) for plan in originals) / planned,
            unplaced=round(scale * sum(plan.unplaced for plan in originals)),
            erased=round(made.erased * len(clips) / rendered),
            bytes=round(growth * size),
        )
        busy, startup = busy + seconds * len(clips) / rendered, max(startup, first_seconds)
        placed += _placed_events(sample)
        labelled += made.events
    cores = min(worker_count(jobs), worker_count(None))
    size = sum(each.bytes for each in forecasts.values())
    whole = Forecast(forecasts, size, round(_LAUNCH + startup + busy / cores, 1), cores)
    return whole, list(_forecast_findings(whole, placed, labelled))


def _sample_sizes(recipe: Recipe, split: str) -> tuple[int, int]:
    """How many originals to plan, and how many clips to render: in whole sets, since copies cost more."""
    audio, originals = recipe.audio, recipe.splits[split]
    usual = max((scene.duration or audio.duration).at(0.5) for scene in recipe.scenes.values())
    planned = min(_MOST_PLANS, math.ceil(_PLANNED_SECONDS / usual), originals)
    affordable = min(_MOST_RENDERS, _RENDERED_SAMPLES / (usual * audio.sample_rate * audio.channels))
    versions = min(recipe.clips_in(split) // originals, _MOST_RENDERS)
    return planned, min(math.ceil(affordable / versions), originals) * versions


def _placed_events(plans: list[Plan]) -> Counter[str]:
    return Counter(label for plan in plans for event in plan.events for label in event.classes)


def _write_sample(clips: Soundscapes, plans: list[Plan]) -> tuple[Summary, int, Seconds, Seconds]:
    """What the clips hold, their bytes, the time that a first clip takes, and the time for all of them."""
    # Decoding a source and loading the compiled loops happen once, so they are kept out of the clips' time.
    for plan in plans:
        parts: list[BackgroundPlan | EventPlan] = [*plan.backgrounds, *plan.events]
        for part in parts:
            if part.source:
                samples = math.ceil(part.source_duration * plan.sample_rate)
                channels = plan.channels if isinstance(part, BackgroundPlan) else 1
                source = clips.catalog.source(part.source)
                if isinstance(part, EventPlan) and part.isolated:
                    source = without_ambience(source)
                source.read(part.source_time, samples, plan.sample_rate, channels)
    output = clips.recipe.output
    with TemporaryDirectory(prefix="synthkit-check-") as scratch:
        layout, summary, size = Layout(Path(scratch), output.format, output.bit_depth), Summary(), 0
        for path in (layout.audio(clips.split, 0), layout.annotation(clips.split, 0, "")):
            path.parent.mkdir(parents=True)
        write = partial(write_clips, recordings_in=clips.recordings_in, layout=layout, stems=output.stems)
        began = perf_counter()
        list(write([clips.render(plans[-1])]))
        warm = perf_counter()
        for clip, rows in write(clips.in_turn(range(len(plans)))):
            summary.count(clip)
            size += sum(len(row) for row in rows.values())
        seconds = perf_counter() - warm
        size += sum(path.stat().st_size for path in layout.folder.rglob("*") if path.is_file())
    return summary, size, warm - began, seconds


def _forecast_findings(whole: Forecast, placed: Counter[str], labelled: Counter[str]) -> Iterator[Finding]:
    events = Counter[str]()
    for split in whole.splits.values():
        events.update(split.events)
    commonest = max(events, key=events.__getitem__, default="")
    if rare := [name for name, count in events.items() if count * _NOTABLE_IMBALANCE < events[commonest]]:
        names = some_of(map(repr, rare))
        message = f"{commonest!r} has over {_NOTABLE_IMBALANCE} times the events of {names}"
        yield Finding("imbalance", f"{message}; give them weights in the pool's `labels`", rare)
    unplaced = sum(split.unplaced for split in whole.splits.values())
    if unplaced > _NOTABLE_LOSS * events.total():
        message = f"about {unplaced:,} events will not fit, compared with {events.total():,} labelled ones that will"
        yield Finding("unplaced", f"{message}; lower `count` or `duration`, or raise the limits", [])
    missing = placed - labelled
    lost = [name for name in sorted(placed) if missing[name] > _NOTABLE_LOSS * placed[name] + 1]
    if lost and any(split.erased for split in whole.splits.values()):
        shares = some_of(f"{name!r} ({missing[name]} of {placed[name]})" for name in lost)
        message = f"in the rendered sample, pitch, the sample rate or a step erased events of {shares}"
        yield Finding("erased", message, lost)
