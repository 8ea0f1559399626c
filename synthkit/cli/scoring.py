"""The commands that score a system, and scores as the terminal shows them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import synthkit as sk
from synthkit.cli.options import (
    ColumnOption,
    JobsOption,
    JsonOption,
    ModuleOption,
    OutOption,
    OverwriteOption,
    RecipeArgument,
    SetOption,
    columns_from,
    print_json,
    recipe_from,
)

_SECTIONS = {"segment": "Segment", "event": "Event", "intersection": "Intersection", "tagging": "Tagging"}
_ORIGINS = {"real": "real audio", "synthetic": "synthetic audio", "unstated": "audio of unstated origin"}
_NO_VALUE = "-"


def print_trained(scores: Mapping[str, Any], training: Mapping[str, Any], folder: Path) -> None:
    """The leading scores in full, and a line for each of the others."""
    from synthkit.report.results import in_reading_order

    early = ", stopping early" if training["stopped_early"] else ""
    print(
        f"Trained {training['steps']:,} steps in {training['seconds'] / 60:.1f} minutes{early}; "
        f"the model of step {training['best_step']:,} is in {folder}\n"
    )
    names = in_reading_order(scores)
    if names == ["train_synthetic"]:
        print(*scores[names[0]]["notes"][-1:])
        return
    if "segment" in scores[names[0]]:
        print_scores(scores[names[0]], f"Scores of {names[0]}")
        print()
    for name in names:
        result = scores[name]
        parts = [
            f"{key} F1 {result[key]['f1'] or 0:.3f}"
            + (f" (always on: {trivial:.3f})" if (trivial := result[key].get("always_on_f1")) else "")
            for key in ("segment", "event", "tagging")
            if key in result
        ]
        if "seld" in result:
            f1, error = (result["seld"][key]["value"] for key in ("f1", "localization_error"))
            parts.append(f"SELD F1 {_number(f1)}, localisation error {_number(error)} degrees")
        if "scenes" in result:
            parts.append(f"scene accuracy {result['scenes']['accuracy']['value']:.3f}")
        print(
            f"{name} ({result['audio']} audio{', tuned on' if result['tuned_here'] else ''}): {', '.join(parts)}"
        )


def print_scores(result: Mapping[str, Any], title: str = "Scores") -> None:
    """Print a result of `synthkit.metrics.evaluate` to stdout."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    hours = "" if result["hours"] is None else f", {result['hours']:.3g} hours"
    console.print(f"{_plain(title)} on {_ORIGINS[result['audio']]}: {result['clips']:,} clip(s){hours}")
    for rows in _seld_rows(result), _overall_rows(result), _threshold_free_rows(result), _class_rows(result):
        if len(rows) > 1:
            console.print("", _table(rows))
    console.print()
    if (alarms := result["intersection"].get("false_alarms_per_hour")) is not None:
        console.print(f"False alarms per hour, by intersection: {alarms:,.1f}\n")
    for line in *_legend(result), *result["notes"]:
        console.print(_plain(line), soft_wrap=True)


def _table(rows: Sequence[Sequence[str]]) -> Any:
    from rich.table import Column, Table

    columns = (Column(name, overflow="fold", no_wrap=index > 0) for index, name in enumerate(rows[0]))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*map(_plain, row))
    return table


def _seld_rows(result: Mapping[str, Any]) -> list[list[str]]:
    if not (seld := result.get("seld")):
        return []
    from synthkit.metrics.seld import titles

    rows = [
        [title, _number(seld[key]["value"], seld[key]["interval"]), _number(seld[key]["micro"])]
        for key, title in titles(seld).items()
    ]
    return [["With directions (SELD)", "Macro", "Micro"], *rows]


def _overall_rows(result: Mapping[str, Any]) -> list[list[str]]:
    rows = [["", "F1", "Macro F1", "Precision", "Recall", "Errors"]]
    for key, name in _SECTIONS.items():
        section = result[key]
        plain = [_number(section.get(rate)) for rate in ("precision", "recall", "error_rate")]
        rows.append([name, _rate(section, "f1"), _rate(section, "macro_f1"), *plain])
        if section.get("always_on_f1") is not None:
            rows.append(
                ["  always on", *(_number(section[f"always_on_{each}"]) for each in ("f1", "macro_f1"))]
            )
    return rows


def _threshold_free_rows(result: Mapping[str, Any]) -> list[list[str]]:
    found = {
        "PSDS1": result.get("psds1"),
        "PSDS2": result.get("psds2"),
        "Segment ROC area": result["segment"].get("roc_area"),
        "Tagging mAP": result["tagging"].get("average_precision"),
    }
    points = result.get("psds1", {}).get("operating_points")
    rows = []
    for name, score in found.items():
        rows += [[name, _number(score["value"], score["interval"])]] if score else []
        rows += [["  always on", _number(score["always_on"])]] if score and score.get("always_on") else []
    return [[f"From {points} operating points" if points else "Over all thresholds", ""], *rows]


def _class_rows(result: Mapping[str, Any]) -> list[list[str]]:
    unit = result["resampling"]["unit"]
    rows = [["Class", "Events", unit.capitalize(), "Segment F1", "Event F1"]]
    for label, support in result["classes"].items():
        scores = [_rate(result[key]["per_class"][label], "f1") for key in ("segment", "event")]
        rows.append([label, str(support["events"]), str(support[unit]), *scores])
    return rows


def _legend(result: Mapping[str, Any]) -> list[str]:
    settings, resampling = result["settings"], result["resampling"]
    share = settings["offset_share"]
    offsets = "on onsets only" if share is None else f"or {share * 100:g}% of the length on offsets"
    overlaps = "merged" if settings["merge_references"] else "kept apart"
    lines = [
        f"Segments of {settings['segment']:g} s. Collar of {settings['collar']:g} s, {offsets}.",
        f"Intersection with DTC {settings['dtc']:g} and GTC {settings['gtc']:g}; overlaps {overlaps}.",
        "Always on: the score of a system that detects every class all the time.",
        "Errors: substitutions, deletions and insertions per reference (the error rate).",
    ]
    if result["hours"] is None:
        lines.append("Give --durations to get false alarms per hour, and the always-on score for segments.")
    if any(result[key]["intervals"]["f1"] for key in _SECTIONS):
        lines.append(f"In brackets: 95% intervals from resampling {resampling['unit']}.")
        if resampling["unit"] == "clips":
            lines.append("If clips share recordings, the intervals are too narrow.")
    return lines


def _rate(row: Mapping[str, Any], name: str) -> str:
    return _number(row[name], row["intervals"][name])


def _number(value: float | None, interval: Sequence[float] | None = None) -> str:
    if value is None:
        return _NO_VALUE
    return f"{value:.3f}" + (f" ({interval[0]:.2f}-{interval[1]:.2f})" if interval else "")


def _plain(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def evaluate(
    reference: Annotated[
        Path,
        typer.Argument(
            metavar="REFERENCE", help="The reference labels: a table, or a folder of label files."
        ),
    ],
    estimate: Annotated[
        Path, typer.Argument(metavar="ESTIMATE", help="The detections: a table, or a folder of label files.")
    ],
    durations: Annotated[
        Path | None, typer.Option(help="A table with the columns filename and duration.")
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(help="A folder of frame scores. It adds PSDS, ROC area and mAP.")
    ] = None,
    operating_point: Annotated[
        list[Path] | None, typer.Option(help="The detections at one threshold. Repeat it to compute PSDS.")
    ] = None,
    recordings: Annotated[
        Path | None,
        typer.Option(
            help="A table with the columns filename and recording, which says where each clip comes from."
        ),
    ] = None,
    audio: Annotated[
        Literal["real", "synthetic"] | None,
        typer.Option(help="The kind of audio that was scored, which the results state."),
    ] = None,
    segment: Annotated[float, typer.Option(help="The length of a segment, in seconds.")] = 1.0,
    collar: Annotated[float, typer.Option(help="The tolerance for onsets and offsets, in seconds.")] = 0.2,
    offset_share: Annotated[
        float,
        typer.Option(
            help="The tolerance for offsets as a fraction of the event's length, if that is larger."
        ),
    ] = 0.2,
    onsets_only: Annotated[bool, typer.Option("--onsets-only", help="Match events by onset alone.")] = False,
    dtc: Annotated[
        float, typer.Option(help="The fraction of a detection that must overlap reference events.")
    ] = 0.5,
    gtc: Annotated[
        float, typer.Option(help="The fraction of a reference event that must be detected.")
    ] = 0.5,
    keep_overlaps: Annotated[
        bool,
        typer.Option(
            "--keep-overlaps", help="Do not merge overlapping references for intersection scores and PSDS."
        ),
    ] = False,
    resamples: Annotated[
        int, typer.Option(help="The number of bootstrap resamples for confidence intervals, or 0.")
    ] = 1000,
    threshold: Annotated[
        float | None, typer.Option(help="Count only the detections whose score or weight is at least this.")
    ] = None,
    columns: ColumnOption = None,
    classes: Annotated[
        str | None,
        typer.Option(
            help="Direction tables: the number of classes, or their names in order, joined by commas."
        ),
    ] = None,
    angle: Annotated[
        float, typer.Option(help="Direction tables: how far off a hit may be, in degrees.")
    ] = 20,
    baseline_frames: Annotated[
        bool,
        typer.Option(
            "--baseline-frames",
            help="Direction tables: stop before each clip's last reference frame, as DCASE's scripts do.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a system's detections against reference labels."""
    result = sk.evaluate(
        reference,
        estimate,
        durations=durations,
        scores=scores,
        operating_points=operating_point or (),
        recordings=recordings,
        audio=audio,
        segment=segment,
        collar=collar,
        offset_share=offset_share,
        onsets_only=onsets_only,
        dtc=dtc,
        gtc=gtc,
        keep_overlaps=keep_overlaps,
        resamples=resamples,
        columns=columns_from(columns),
        threshold=threshold,
        classes=classes
        and (int(classes) if classes.isdecimal() else list(map(str.strip, classes.split(",")))),
        angle=angle,
        baseline_frames=baseline_frames,
    )
    if as_json:
        print_json(result)
    else:
        print_scores(result)


_SHOWN = ("segment_f1", "event_f1", "psds1")


def benchmark(
    recipe: RecipeArgument,
    out: OutOption,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Score this saved model.")] = None,
    module: ModuleOption = None,
    detector: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="Score this function, which takes a clip and returns events."
        ),
    ] = None,
    systems: Annotated[
        list[str] | None,
        typer.Option(
            "--system",
            metavar="NAME=SYSTEM",
            help="Repeat it to compare systems. SYSTEM is FILE.py:NAME, a model, a folder of tables, or `trained`.",
        ),
    ] = None,
    export: Annotated[
        bool, typer.Option("--export", help="Only write the clips of each condition, for another system.")
    ] = False,
    estimates: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Score another system's detections on the exported clips."),
    ] = None,
    columns: ColumnOption = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score a detector under the recipe's conditions. By default, it is trained first. Run it again to resume."""
    named = {name.strip(): system for name, _, system in (each.partition("=") for each in systems or ())}
    if len(named) < len(systems or ()) or not all(named.values()):
        raise sk.SynthkitError("give each --system a name of its own, as in --system ours=out/model")
    results = sk.benchmark(
        recipe_from(recipe, assignments),
        out,
        detector,
        systems=named or None,
        model=model,
        module=module,
        export=export,
        estimates=estimates,
        columns=columns_from(columns),
        jobs=jobs,
        overwrite=overwrite,
        progress=True,
    )
    if as_json:
        print_json(list(map(str, results)) if export else results)
    elif isinstance(results, list):
        print(*results, sep="\n")
        print("\nRun your system on each folder's audio, and save the events as DIR/FOLDER_NAME.tsv.")
        print("Then run this command again, with --estimates DIR instead of --export.")
    else:
        _print_results(results)
        print(f"\nReport: {out / 'report.html'}")


def _print_results(results: Mapping[str, Any]) -> None:
    """The tables are also Markdown."""
    seeds = f", over {len(results['seeds'])} seed(s)" if results["seeds"] else ""
    print(f"{results['name']}: {results['system']}{seeds}, on {results['audio']} audio, with 95% intervals")
    titles = {key: results["metrics"][key] for key in _SHOWN if key in results["metrics"]}
    for name, factor in results["factors"].items():
        first = factor["conditions"][0]["system"]
        changes = {"differences": "Difference"} | ({"system_differences": f"Minus {first}"} if first else {})
        rows = [
            [name, "Always on", *(each for title in titles.values() for each in (title, *changes.values()))]
        ]
        for row in factor["conditions"]:
            called = f"{row['system']}: {row['name']}" if first else row["name"]
            rows.append([called, _spelled({"value": row["always_on_segment_f1"], "interval": None}, "")])
            for key in titles:
                gaps = (_spelled(row[kind][key], "+") if row[kind] else "baseline" for kind in changes)
                rows[-1] += [_spelled(row["scores"][key], ""), *gaps]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        print()
        for cells in rows:
            print("| " + " | ".join(map(str.ljust, cells, widths)) + " |")
        for note in factor["notes"]:
            print(f"\n{note}")
    for note in (
        "Always on: the segment F1 of a system that detects every class all the time.",
        *results["notes"],
    ):
        print(f"\n{note}")


def _spelled(estimate: Mapping[str, Any], sign: str) -> str:
    if estimate["value"] is None:
        return "-"
    ends = ", ".join(f"{end:{sign}.2f}" for end in estimate["interval"] or ())
    return f"{estimate['value']:{sign}.3f}" + (f" [{ends}]" if ends else "")
