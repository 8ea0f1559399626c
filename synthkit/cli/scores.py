"""Scores as the terminal shows them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_SECTIONS = {"segment": "Segment", "event": "Event", "intersection": "Intersection", "tagging": "Tagging"}
_ORIGINS = {"real": "real audio", "synthetic": "synthetic audio", "unstated": "audio of unstated origin"}
_NO_VALUE = "-"


def print_trained(scores: Mapping[str, Any], training: Mapping[str, Any], folder: Path) -> None:
    """The leading scores in full, and a line for each of the others."""
    from synthkit.report.run_page import in_reading_order

    early = ", stopping early" if training["stopped_early"] else ""
    print(
        f"Trained {training['steps']:,} steps in {training['seconds'] / 60:.1f} minutes{early}; "
        f"the model of step {training['best_step']:,} is in {folder}\n"
    )
    names = in_reading_order(scores)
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
    for rows in _overall_rows(result), _threshold_free_rows(result), _class_rows(result):
        if len(rows) > 1:
            console.print("", _table(rows))
    console.print()
    if (alarms := result["intersection"].get("false_alarms_per_hour")) is not None:
        console.print(f"False alarms an hour, by intersection: {alarms:,.1f}\n")
    for line in *_legend(result), *result["notes"]:
        console.print(_plain(line), soft_wrap=True)


def _table(rows: Sequence[Sequence[str]]) -> Any:
    from rich.table import Column, Table

    columns = (Column(name, overflow="fold", no_wrap=index > 0) for index, name in enumerate(rows[0]))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*map(_plain, row))
    return table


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
        "Always on: what a system scores that calls every class active everywhere.",
        "Errors: substitutions, deletions and insertions per reference (the error rate).",
    ]
    if result["hours"] is None:
        lines.append("--durations adds false alarms an hour, and always on for segments.")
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
