"""A benchmark's results, as data and as files: scores with 95% intervals, and paired differences.

All conditions are weighed by the same resamples of clips and source recordings, so what they have in common
drops out of a difference. Each resample also moves by the standard error between seeds, times a draw from
Student's t: there are too few seeds to resample.
"""

import math
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import TypedDict

import numpy as np
import orjson

from synthkit import __version__
from synthkit.errors import some_of
from synthkit.experiments.benchmark.grid import Condition, settings_of
from synthkit.experiments.benchmark.systems import Cell, Run, read_cell
from synthkit.formats.tables import write_csv
from synthkit.metrics import Provenance, count_events, count_intersections, count_segments
from synthkit.metrics.counts import DCASE, always_on_f1, psds_presets, rates, ratio, resampled_totals
from synthkit.metrics.intervals import RESAMPLES, Json, Resampler, interval, number, sources_by_class
from synthkit.metrics.psd_roc import Detections, PsdRoc
from synthkit.metrics.segments import on_grid, segments_until
from synthkit.metrics.spans import Floats, Spans
from synthkit.recipe import Recipe
from synthkit.recipe.benchmark import plain
from synthkit.runtime.files import write_json, write_whole
from synthkit.store.recipes import write_recipe

METRICS = {
    "segment_f1": "Segment F1",
    "event_f1": "Event F1",
    "intersection_f1": "Intersection F1",
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "segment_precision": "Segment precision",
    "segment_recall": "Segment recall",
    "segment_error_rate": "Segment error rate",
}
_MOST = {name: math.inf if name.endswith("error_rate") else 1.0 for name in METRICS}
Runs = Mapping[Condition, Sequence[Run]]
_LIBRARIES = ("numpy", "scipy", "numba", "soundfile", "soxr", "pyroomacoustics", "torch", "lightning")
_FACTS = ("clips", "paired_share", "mean_polyphony", "lost_events", "always_on_segment_f1")


class BenchmarkResults(TypedDict):
    """The content of a benchmark's `results.json`.

    Each of the `factors` has its `baseline`, `notes` and `conditions`. A condition has its `name`, and for each of
    the `metrics` its `scores` and its `differences` from the baseline, each with a `value` and an `interval`.
    """

    name: str
    system: str
    audio: str
    split: str
    seeds: list[int]
    metrics: dict[str, str]
    resampling: dict[str, float]
    factors: dict[str, Json]
    notes: list[str]
    bank_fingerprints: dict[str, str]
    versions: dict[str, str]
    recipe: Json


def _factor_results(recipe: Recipe, name: str, runs: Runs, folder: Path) -> Json:
    """Only one factor's cells are held at a time."""
    conditions, settings = [each for each in runs if each.factor == name], settings_of(recipe)
    cells = {each: [read_cell(run.cell_path(folder, each)) for run in runs[each]] for each in conditions}
    baseline = [each.is_baseline for each in conditions].index(True)
    rows = [
        {
            "name": condition.name,
            "levels": list(condition.levels),
            "overrides": plain(condition.overrides),
            "clips_name": condition.file_name,
            "bank_fingerprints": condition.clips.catalog.fingerprints,
            "models": [run.model for run in runs[condition] if run.model],
        }
        | row
        for condition, row in zip(conditions, compare(list(cells.values()), baseline), strict=True)
    ]
    return {
        "changes": sorted({part.changes for part in settings.parts_of(name)}),
        "crosses": list(settings.factors[name].cross or ()),
        "baseline": conditions[baseline].name,
        "conditions": rows,
        "notes": list(_notes(cells, rows)),
    }


def _notes(cells: dict[Condition, list[Cell]], rows: Sequence[Json]) -> Iterator[str]:
    if unpaired := [f"{row['name']} ({row['paired_share']:.0%})" for row in rows if row["paired_share"] < 1]:
        yield f"Not every clip has the baseline's excerpts in {some_of(unpaired, 6)}, so more than the factor differs."
    if lone := sorted({label for row in rows for label, count in row["recordings"].items() if count == 1}):
        yield (
            f"Only one recording stands for {some_of(map(repr, lone), 6)}, "
            "so the intervals leave out how much recordings differ."
        )
    classes = {label for condition in cells for label in condition.clips.classes}
    found = {event.label for own in cells.values() for cell in own for clip in cell.found for event in clip}
    if strangers := sorted(found - classes):
        yield (
            f"The system reports {some_of(map(repr, strangers), 6)}, which count as false alarms: "
            f"the clips' classes are {some_of(map(repr, sorted(classes)), 6)}."
        )


def results_of(recipe: Recipe, system: str, seeds: Sequence[int], runs: Runs, out: Path) -> BenchmarkResults:
    factors = {name: _factor_results(recipe, name, runs, out) for name in settings_of(recipe).factors}
    versions = {"synthkit": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    rows = [row for factor in factors.values() for row in factor["conditions"]]
    banks = {(name, mark): None for row in rows for name, mark in row["bank_fingerprints"].items()}
    has_psds = any(row["scores"]["psds1"]["value"] is not None for row in rows)
    notes = [] if has_psds else ["There is no PSDS, which needs the system's frame scores."]
    if len(seeds) == 1:
        notes.append("With one seed, the intervals leave out how much trainings differ by chance.")
    if starter := [name for name, _ in banks if name in recipe.banks and recipe.banks[name].starter]:
        notes.append(
            f"The starter bank ({some_of(starter)}) is synthesised, and says nothing about real audio."
        )
    return {
        "name": recipe.name,
        "system": system,
        "audio": "synthetic",
        "split": settings_of(recipe).split,
        "seeds": list(seeds),
        "metrics": {name: title for name, title in METRICS.items() if has_psds or "psds" not in name},
        "resampling": {"resamples": RESAMPLES, "level": 0.95},
        "factors": factors,
        "notes": notes,
        "bank_fingerprints": dict(reversed(banks)),
        "versions": versions,
        "recipe": recipe.to_data(),
    }


def write_results(folder: Path, recipe: Recipe, results: BenchmarkResults) -> None:
    from synthkit.report.results import benchmark_page

    header = ["factor", "condition", "baseline", "metric", "mean", "low", "high"]
    header += ("difference", "difference_low", "difference_high", *_FACTS)
    rows = [
        (
            *(name, _as_number(row["name"]), _as_number(factor["baseline"]), metric),
            *_columns(row["scores"][metric]),
            *_columns(row["differences"] and row["differences"][metric]),
            *(row[fact] for fact in _FACTS),
        )
        for name, factor in results["factors"].items()
        for row in factor["conditions"]
        for metric in results["metrics"]
    ]
    write_csv(folder / "results.csv", header, rows)
    write_recipe(folder, recipe)
    write_json(folder / "results.json", results)
    write_whole(folder / "report.html", benchmark_page(results, recipe.to_yaml()).encode())


def _as_number(name: str) -> object:
    """A condition named -6 is a number, which a spreadsheet need not be kept from running."""
    with suppress(orjson.JSONDecodeError):
        if type(value := orjson.loads(name)) in (int, float):
            return value
    return name


def _columns(estimate: Json | None) -> tuple[float | None, ...]:
    return (estimate["value"], *(estimate["interval"] or (None, None))) if estimate else (None,) * 3


def compare(conditions: Sequence[Sequence[Cell]], baseline: int) -> list[Json]:
    """The scores of one factor's conditions. Each has one cell for each seed, in the same order."""
    cells = [cell for own in conditions for cell in own]
    uses: dict[str, list[tuple[str, str]]] = {}
    for each in (each for own in conditions for each in own[0].truth):
        uses.setdefault(each.name, []).extend(each.recordings)
    sources = {name: sources_by_class(own) for name, own in uses.items()}
    clips = (clip for cell in cells for clip in (*cell.found, *(each.events for each in cell.truth)))
    classes = sorted({event.label for clip in clips for event in clip}.union(*sources.values())) or ["event"]
    # Names come in the order of their index, also if one condition has more clips than another.
    resampler = Resampler(list(sources), classes, Provenance("synthetic", sources=sources), RESAMPLES)
    scores = [_replicates(own, classes, resampler) for own in conditions]
    base, rows = scores[baseline], []
    for at, (own, score) in enumerate(zip(conditions, scores, strict=True)):
        values, gaps = {name: _estimate(score[name], 0, most) for name, most in _MOST.items()}, None
        if at != baseline:
            gaps = {name: _estimate(score[name] - base[name], -most, most) for name, most in _MOST.items()}
        facts = _facts(own[0], conditions[baseline][0], classes)
        rows.append(facts | {"scores": values, "differences": gaps})
    return rows


def _replicates(cells: Sequence[Cell], classes: Sequence[str], resampler: Resampler) -> Mapping[str, Floats]:
    """Each metric, shaped (seeds, 1 + resamples)."""
    reference, durations = _reference(cells[0], classes)
    counts = []
    for cell in cells:
        estimate = Spans.of(cell.found, classes)
        counts += [
            count_segments(reference, estimate, DCASE, durations),
            count_events(reference, estimate, DCASE),
            count_intersections(reference, estimate, DCASE),
        ]
    pooled = rates(resampled_totals(counts, len(classes), resampler).sum(axis=2))
    kinds = ("segment", "event", "intersection")
    found = {
        f"{kind}_{rate}": pooled[rate][at :: len(kinds)] for at, kind in enumerate(kinds) for rate in pooled
    }
    for name, settings in psds_presets(DCASE).items():
        found[name] = np.full_like(found["segment_f1"], np.nan)
        for row, cell in zip(found[name], cells, strict=True):
            if cell.scores:
                detections = partial(_detections, cell, classes)
                roc = PsdRoc(reference, durations, len(classes), resampler, detections, settings)
                row[:] = resampler.replicate(roc.areas)[:, 0]
    return found


def _reference(cell: Cell, classes: Sequence[str]) -> tuple[Spans, Floats]:
    durations = np.array([each.duration for each in cell.truth])
    return Spans.of((each.events for each in cell.truth), classes), durations


def _detections(cell: Cell, classes: Sequence[str], label: int) -> Detections:
    """A class that the system does not score is never found."""
    if classes[label] in (scored := cell.scores[0].classes):
        return Detections.from_scores(cell.scores, label, scored.index(classes[label]))
    return Detections.from_operating_points([Spans.of([], classes)], label)


def _estimate(values: Floats, least: float, most: float) -> Json:
    seeds, mean = values[:, 0], values.mean(axis=0)
    if len(seeds) > 1:
        error = seeds.std(ddof=1) / math.sqrt(len(seeds))
        mean[1:] += error * np.random.default_rng(0).standard_t(len(seeds) - 1, len(mean) - 1)
    return {
        "value": number(mean[0]),
        "interval": interval(mean.clip(least, most), units=2),
        "per_seed": [number(each) for each in seeds],
    }


def _facts(cell: Cell, baseline: Cell, classes: Sequence[str]) -> Json:
    """What the condition's clips turned out to be."""
    same = sum(one.sounds == other.sounds for one, other in zip(cell.truth, baseline.truth, strict=False))
    reference, durations = _reference(cell, classes)
    active = on_grid(reference, DCASE.segment, durations)
    mean_active = ratio(active.duration.sum(), len(np.unique(active.label)))
    segments = segments_until(durations, DCASE.segment).sum()
    sources = sources_by_class(use for each in cell.truth for use in each.recordings)
    return {
        "clips": len(cell.truth),
        "recordings": {label: len(sources[label]) for label in sorted(sources)},
        "always_on_segment_f1": number(always_on_f1(mean_active, segments)),
        "labels": sum(len(each.events) for each in cell.truth),
        "lost_events": sum(each.lost for each in cell.truth),
        "mean_polyphony": fmean(each.polyphony for each in cell.truth),
        "paired_share": same / max(len(cell.truth), len(baseline.truth)),
    }
