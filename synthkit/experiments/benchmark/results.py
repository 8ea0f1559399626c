"""A benchmark's results as data, and as files."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import orjson

from synthkit import __version__
from synthkit.errors import some_of
from synthkit.experiments.benchmark.cells import Cell
from synthkit.experiments.benchmark.comparison import METRICS, compare
from synthkit.experiments.benchmark.grid import Condition, settings_of
from synthkit.experiments.benchmark.systems import Run
from synthkit.formats.tables import write_csv
from synthkit.metrics.intervals import RESAMPLES, Json
from synthkit.recipe import Recipe
from synthkit.recipe.benchmark import plain
from synthkit.runtime.files import write_json, write_whole
from synthkit.store.recipes import write_recipe

RESULTS, TABLE, PAGE = "results.json", "results.csv", "report.html"
_LIBRARIES = ("numpy", "scipy", "numba", "soundfile", "soxr", "pyroomacoustics", "torch", "lightning")
_FACTS = ("clips", "paired_share", "mean_polyphony", "lost_events", "always_on_segment_f1")

Scored = tuple[Condition, Sequence[Run], Sequence[Cell]]


def factor_results(recipe: Recipe, scored: Sequence[Scored]) -> Json:
    """Of one factor's conditions."""
    conditions, settings = [condition for condition, _, _ in scored], settings_of(recipe)
    name, baseline = conditions[0].factor, [each.is_baseline for each in conditions].index(True)
    parts = list(settings.parts_of(name))
    rows = [
        {
            "name": condition.name,
            "levels": list(condition.levels),
            "overrides": plain(condition.overrides),
            "clips_name": condition.file_name,
            "bank_fingerprints": condition.clips.catalog.fingerprints,
            "models": [run.model for run in runs if run.model],
        }
        | row
        for (condition, runs, _), row in zip(
            scored, compare([own for *_, own in scored], baseline), strict=True
        )
    ]
    return {
        "changes": sorted({part.changes for part in parts}),
        "crosses": list(settings.factors[name].cross or ()),
        "baseline": conditions[baseline].name,
        "conditions": rows,
        "notes": list(_notes(scored, rows)),
    }


def _notes(scored: Sequence[Scored], rows: Sequence[Json]) -> Iterator[str]:
    if unpaired := [f"{row['name']} ({row['paired_share']:.0%})" for row in rows if row["paired_share"] < 1]:
        yield f"Not every clip has the baseline's excerpts in {some_of(unpaired, 6)}, so more than the factor differs."
    if lone := sorted({label for row in rows for label, count in row["recordings"].items() if count == 1}):
        yield (
            f"Only one recording stands for {some_of(map(repr, lone), 6)}, "
            "so the intervals leave out how much recordings differ."
        )
    classes = {label for condition, _, _ in scored for label in condition.clips.classes}
    found = {event.label for *_, cells in scored for cell in cells for clip in cell.found for event in clip}
    if strangers := sorted(found - classes):
        yield (
            f"The system reports {some_of(map(repr, strangers), 6)}, which count as false alarms: "
            f"the clips' classes are {some_of(map(repr, sorted(classes)), 6)}."
        )


def whole_results(recipe: Recipe, system: str, seeds: Sequence[int], factors: Mapping[str, Json]) -> Json:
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
        "factors": dict(factors),
        "notes": notes,
        "bank_fingerprints": dict(reversed(banks)),
        "versions": versions,
        "recipe": recipe.to_data(),
    }


def write_results(folder: Path, recipe: Recipe, results: Json) -> None:
    from synthkit.report.benchmark_page import benchmark_page

    header = ["factor", "condition", "baseline", "metric", "mean", "low", "high"]
    header += ("difference", "difference_low", "difference_high", *_FACTS)
    rows = [
        (
            *(name, _cell(row["name"]), _cell(factor["baseline"]), metric),
            *_columns(row["scores"][metric]),
            *_columns(row["differences"] and row["differences"][metric]),
            *(row[fact] for fact in _FACTS),
        )
        for name, factor in results["factors"].items()
        for row in factor["conditions"]
        for metric in results["metrics"]
    ]
    write_csv(folder / TABLE, header, rows)
    write_recipe(folder, recipe)
    write_json(folder / RESULTS, results)
    write_whole(folder / PAGE, benchmark_page(results, recipe.to_yaml()).encode())


def _cell(name: str) -> object:
    """A condition named -6 is a number, which a spreadsheet need not be kept from running."""
    with suppress(orjson.JSONDecodeError):
        if type(value := orjson.loads(name)) in (int, float):
            return value
    return name


def _columns(estimate: Json | None) -> tuple[float | None, ...]:
    return (estimate["value"], *(estimate["interval"] or (None, None))) if estimate else (None,) * 3
