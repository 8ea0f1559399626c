"""A benchmark's results, as data and as files."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TypedDict

import orjson

from synthkit import __version__
from synthkit.errors import SynthkitError, some_of
from synthkit.experiments.benchmark.compare import METRICS, compare
from synthkit.experiments.benchmark.grid import Condition, settings_of
from synthkit.experiments.benchmark.real import RealClips
from synthkit.experiments.benchmark.systems import Cell, Run, read_cell
from synthkit.formats.tables import write_csv
from synthkit.metrics.intervals import RESAMPLES, Json
from synthkit.recipe import Recipe
from synthkit.recipe.benchmark import plain
from synthkit.runtime.files import read_json, write_json, write_whole
from synthkit.runtime.output import remove_own
from synthkit.store.recipes import write_recipe

Runs = Mapping[tuple[str | None, Condition], Sequence[Run]]
"""For each system in turn, each condition. The system has a name only if there are several."""
_PAPER = "paper"
_LIBRARIES = ("numpy", "scipy", "numba", "soundfile", "soxr", "pyroomacoustics", "torch", "lightning")
_FACTS = ("clips", "paired_share", "mean_polyphony", "lost_events", "always_on_segment_f1")


class BenchmarkResults(TypedDict):
    """The content of a benchmark's `results.json`.

    Each of the `factors` has its `baseline`, `notes` and `conditions`. A condition has its `name`, and for each of
    the `metrics` its `scores` and its `differences` from the baseline, each with a `value` and an `interval`.
    `per_class` has the same for each class. With several `systems`, each condition is listed once for each `system`,
    and has `system_differences` from the first.
    """

    name: str
    system: str
    systems: dict[str, str]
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
    paper_files: list[str]


def _factor_results(recipe: Recipe, name: str, runs: Runs, folder: Path) -> Json:
    """Only one factor's cells are held at a time."""
    keys, settings = [key for key in runs if key[1].factor == name], settings_of(recipe)
    cells = [[read_cell(run.cell_path(folder, key[1])) for run in runs[key]] for key in keys]
    conditions, systems = [condition for _, condition in keys], len({system for system, _ in keys})
    baseline = [each.is_baseline for each in conditions].index(True)
    rows = [
        {
            "name": condition.name,
            "system": system,
            "levels": list(condition.levels),
            "overrides": plain(condition.overrides),
            "clips_name": condition.file_name,
            "bank_fingerprints": {}
            if isinstance(condition.clips, RealClips)
            else condition.clips.catalog.fingerprints,
            "models": [run.model for run in runs[system, condition] if run.model],
        }
        | row
        for (system, condition), row in zip(keys, compare(cells, baseline, systems), strict=True)
    ]
    return {
        "changes": sorted({part.changes for part in settings.parts_of(name)}),
        "crosses": list(settings.factors[name].cross or ()),
        "baseline": conditions[baseline].name,
        "conditions": rows,
        "notes": list(_notes(conditions, cells, rows)),
    }


def _notes(
    conditions: Sequence[Condition], cells: Sequence[Sequence[Cell]], rows: Sequence[Json]
) -> Iterator[str]:
    unpaired = {f"{row['name']} ({row['paired_share']:.0%})": 0 for row in rows if row["paired_share"] < 1}
    if real := {row["name"]: 0 for row in rows if row["audio"] == "real"}:
        caution = " Differences between conditions with other audio are not paired." * bool(unpaired)
        yield f"Real recordings: {some_of(real, 6)}.{caution}"
    elif unpaired:
        yield f"Not every clip has the baseline's excerpts in {some_of(unpaired, 6)}, so more than the factor differs."
    if lone := sorted({label for row in rows for label, count in row["recordings"].items() if count == 1}):
        yield (
            f"There is only one recording of {some_of(map(repr, lone), 6)}, "
            "so the intervals do not include the variation between recordings."
        )
    classes = {label for condition in conditions for label in condition.clips.classes}
    found = {event.label for own in cells for cell in own for clip in cell.found for event in clip}
    if strangers := sorted(found - classes):
        yield (
            f"A system reports {some_of(map(repr, strangers), 6)}, which count as false alarms: "
            f"the clips' classes are {some_of(map(repr, sorted(classes)), 6)}."
        )


def results_of(
    recipe: Recipe, systems: Mapping[str | None, str], seeds: Sequence[int], runs: Runs, out: Path
) -> BenchmarkResults:
    """`systems` says what each is."""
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
        notes.append("With one seed, the intervals do not include the random variation between trainings.")
    if starter := [
        name
        for name, _ in banks
        if name in recipe.banks and recipe.banks[name].starter in ("events", "ambiences")
    ]:
        notes.append(
            f"The starter bank ({some_of(starter)}) is synthesised, so its scores say nothing about real audio."
        )
    return {
        "name": recipe.name,
        "system": systems.get(None) or ", ".join(map(str, systems)),
        "systems": {name: what for name, what in systems.items() if name},
        "audio": " and ".join(sorted({row["audio"] for row in rows})),
        "split": settings_of(recipe).split,
        "seeds": list(seeds),
        "metrics": {name: title for name, title in METRICS.items() if has_psds or "psds" not in name},
        "resampling": {"resamples": RESAMPLES, "level": 0.95},
        "factors": factors,
        "notes": notes,
        "bank_fingerprints": dict(reversed(banks)),
        "versions": versions,
        "recipe": recipe.to_data(),
        "paper_files": [],
    }


def write_results(folder: Path, recipe: Recipe, results: BenchmarkResults) -> None:
    from synthkit.report.results import benchmark_page

    _write_tables(folder, results)
    results["paper_files"] = _write_paper(folder, results, settings_of(recipe).figures)
    write_recipe(folder, recipe)
    write_json(folder / "results.json", results)
    write_whole(folder / "report.html", benchmark_page(results, recipe.to_yaml()).encode())


def _write_tables(folder: Path, results: BenchmarkResults) -> None:
    figures = ("mean", "low", "high", "difference", "difference_low", "difference_high")
    between = ("system", "system_difference", "system_difference_low", "system_difference_high")
    overall, by_class = [], []
    for name, factor in results["factors"].items():
        for row in factor["conditions"]:
            about = (name, _as_number(row["name"]), _as_number(factor["baseline"]))
            for label, own in (None, row), *row["per_class"].items():
                for metric in filter(own["scores"].__contains__, results["metrics"]):
                    score, gap, from_first = (
                        _columns(own[kind] and own[kind][metric])
                        for kind in ("scores", "differences", "system_differences")
                    )
                    last = (row["system"], *from_first, row["audio"])
                    if label is None:
                        overall.append((*about, metric, *score, *gap, *(row[fact] for fact in _FACTS), *last))
                    else:
                        by_class.append(
                            (*about, label, metric, *score, *gap, row["recordings"].get(label, 0), *last)
                        )
    first = ("factor", "condition", "baseline")
    write_csv(folder / "results.csv", (*first, "metric", *figures, *_FACTS, *between, "audio"), overall)
    write_csv(
        folder / "classes.csv",
        (*first, "class", "metric", *figures, "recordings", *between, "audio"),
        by_class,
    )


def _write_paper(folder: Path, results: BenchmarkResults, figures: str | None) -> list[str]:
    """What an earlier run wrote goes, so that no figure is older than the tables beside it."""
    from synthkit.report.paper import paper_files

    files, earlier = paper_files(results, figures), set()
    with suppress(SynthkitError, KeyError, TypeError):
        earlier = {Path(name).name for name in read_json(folder / "results.json")["paper_files"]}
    (paper := folder / _PAPER).mkdir(exist_ok=True)
    remove_own(path for path in paper.iterdir() if path.name in earlier and path.name not in files)
    for name, content in files.items():
        write_whole(paper / name, content)
    return [f"{_PAPER}/{name}" for name in files]


def _as_number(name: str) -> object:
    """A condition named -6 is a number, which a spreadsheet need not be kept from running."""
    with suppress(orjson.JSONDecodeError):
        if type(value := orjson.loads(name)) in (int, float):
            return value
    return name


def _columns(estimate: Json | None) -> tuple[float | None, ...]:
    return (estimate["value"], *(estimate["interval"] or (None, None))) if estimate else (None,) * 3
