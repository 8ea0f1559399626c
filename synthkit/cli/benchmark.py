from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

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
    require_training_extra,
)
from synthkit.errors import SynthkitError

_SHOWN = ("segment_f1", "event_f1", "psds1")


def benchmark(
    recipe: RecipeArgument,
    out: OutOption,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Score this saved model.")] = None,
    module: ModuleOption = None,
    detector: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="Score this function from a clip to its events."),
    ] = None,
    export: Annotated[bool, typer.Option("--export", help="Only write each condition's clips.")] = False,
    estimates: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Score an outside system's tables for the exported clips."),
    ] = None,
    columns: ColumnOption = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score a detector under the recipe's conditions. By default, train it too. Run it again to resume."""
    from synthkit.experiments import benchmark as job

    if sum(map(bool, (model, detector, export, estimates))) > 1:
        raise SynthkitError("give only one of --model, --detector, --export and --estimates")
    if module and not model:
        raise SynthkitError("--module goes with --model; to train one, name it under `train.module`")
    if columns and not estimates:
        raise SynthkitError("--column goes with --estimates; a bank and recordings have their own `columns`")
    loaded = recipe_from(recipe, assignments)
    if export:
        folders = job.export_clips(loaded, out, jobs=jobs, overwrite=overwrite, progress=True)
        if as_json:
            print_json([str(folder) for folder in folders])
        else:
            print(*folders, sep="\n")
            print("\nRun your system on the audio in each, and save its events as FOLDER'S_NAME.tsv.")
            print("Then give this command again, with --estimates DIR in place of --export.")
        return
    encoder = None
    if not (detector or estimates):
        require_training_extra()
        from synthkit.learn.store import ModuleFile

        encoder = ModuleFile.parse(module) if module else None
    tables = job.Tables(estimates, columns_from(columns)) if estimates else None
    system = job.Function.from_file(detector) if detector else tables or model
    results = job.benchmark(
        loaded, out, system, module=encoder, jobs=jobs, overwrite=overwrite, progress=True
    )
    if as_json:
        print_json(results)
    else:
        _print_results(results)
        print(f"\nReport: {out / 'report.html'}")


def _print_results(results: Mapping[str, Any]) -> None:
    """The tables are also Markdown."""
    seeds = f", over {len(results['seeds'])} seed(s)" if results["seeds"] else ""
    print(f"{results['name']}: {results['system']}{seeds}, on synthetic audio, with 95% intervals")
    titles = {key: results["metrics"][key] for key in _SHOWN if key in results["metrics"]}
    for name, factor in results["factors"].items():
        rows = [[name, "Always on", *(each for title in titles.values() for each in (title, "Difference"))]]
        for row in factor["conditions"]:
            rows.append([row["name"], _spelled({"value": row["always_on_segment_f1"], "interval": None}, "")])
            for key in titles:
                change = _spelled(row["differences"][key], "+") if row["differences"] else "baseline"
                rows[-1] += [_spelled(row["scores"][key], ""), change]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        print()
        for cells in rows:
            print("| " + " | ".join(map(str.ljust, cells, widths)) + " |")
        for note in factor["notes"]:
            print(f"\n{note}")
    for note in "Always on: the segment F1 of calling every class active everywhere.", *results["notes"]:
        print(f"\n{note}")


def _spelled(estimate: Mapping[str, Any], sign: str) -> str:
    if estimate["value"] is None:
        return "-"
    ends = ", ".join(f"{end:{sign}.2f}" for end in estimate["interval"] or ())
    return f"{estimate['value']:{sign}.3f}" + (f" [{ends}]" if ends else "")
