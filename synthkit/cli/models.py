"""The commands that train and use a detector."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import synthkit as sk
from synthkit.cli.datasets import print_summary
from synthkit.cli.options import (
    JobsOption,
    JsonOption,
    ModelArgument,
    ModuleOption,
    OutOption,
    OverwriteOption,
    RecipeArgument,
    ReplaceOption,
    SetOption,
    print_json,
    print_result,
    recipe_from,
)
from synthkit.cli.scoring import print_trained


def run(
    recipe: RecipeArgument,
    out: OutOption,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Render a dataset, train a detector and report its scores. Run it again to resume."""
    results = sk.run(recipe_from(recipe, assignments), out, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(results)
        return
    about = results.pop("run")
    print_summary(sk.datasets.Summary.from_data(about["dataset"]), out / "data")
    print_trained(results, about["training"], out / "model")
    if about["starter_bank"]:
        print(
            "The starter bank's sounds are synthesised, so scores on its clips say nothing about real audio."
        )
    print(f"\nReport: {out / 'report.html'}")
    print(f"Next: synthkit detect {shlex.quote(str(out / 'model'))} RECORDING")


def train(
    recipe: RecipeArgument,
    out: OutOption,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A generated dataset, in place of clips made on the fly."),
    ] = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a detector, then tune and score it. Run it again to resume."""
    loaded = recipe_from(recipe, assignments)
    trained = sk.train(loaded, out, data=data, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(trained.scores)
    else:
        print_trained(trained.scores, trained.training, out)


def detect(
    model: ModelArgument,
    audio: Annotated[list[Path], typer.Argument(metavar="AUDIO", help="Recordings, or folders of them.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A table to write; for audacity and raven, a folder of them."),
    ] = None,
    format: Annotated[
        Literal["desed", "audacity", "raven", "scenes"], typer.Option(help="The kind of table.")
    ] = "desed",
    scores: Annotated[Path | None, typer.Option(help="A folder for each recording's frame scores.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="One threshold from 0 to 1, in place of the model's own.")
    ] = None,
    module: ModuleOption = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where the model runs.")] = "auto",
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find events in recordings of any length."""
    results = sk.detect(
        model,
        audio,
        out or (None if as_json else sys.stdout),
        format=format,
        scores=scores,
        threshold=threshold,
        module=module,
        device=device,
        overwrite=overwrite,
        progress=True,
    )
    if as_json:
        print_json(results)
    elif out:
        events = sum(len(each["events"]) for each in results.values())
        what = "the scenes of" if format == "scenes" else f"{events:,} event(s) in"
        print(f"Wrote {out}: {what} {len(results):,} recording(s)")


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The ONNX file; the thresholds go to OUT.json.")],
    module: ModuleOption = None,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a model as ONNX. Its features are inside, and its thresholds beside it."""
    files = sk.export(model, out, module=module, overwrite=overwrite)
    print_result(files, f"Wrote {files['onnx']} and {files['json']}", as_json)
