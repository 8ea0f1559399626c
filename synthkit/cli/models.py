"""The commands that train and use a detector."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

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
    loaded = recipe_from(recipe, assignments)
    from synthkit.datasets import Summary
    from synthkit.experiments import run as experiment

    results = experiment.run(loaded, out, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(results)
        return
    about = results.pop(experiment.ABOUT)
    print_summary(Summary.from_data(about["dataset"]), out / "data")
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
    from synthkit.learn import training

    trained = training.train(loaded, out, data=data, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(trained.scores)
    else:
        print_trained(trained.scores, trained.training, out)


class Form(StrEnum):
    desed = "desed"
    audacity = "audacity"
    raven = "raven"
    scenes = "scenes"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


def detect(
    model: ModelArgument,
    audio: Annotated[list[Path], typer.Argument(metavar="AUDIO", help="Recordings, or folders of them.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A table to write; for audacity and raven, a folder of them."),
    ] = None,
    form: Annotated[Form, typer.Option("--format", help="The kind of table.")] = Form.desed,
    scores: Annotated[Path | None, typer.Option(help="A folder for each recording's frame scores.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="One threshold from 0 to 1, in place of the model's own.")
    ] = None,
    module: ModuleOption = None,
    device: Annotated[Device, typer.Option(help="Where the model runs.")] = Device.auto,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find events in recordings of any length."""
    from synthkit.experiments.detect import set_threshold, write_detections
    from synthkit.learn.setup import device_named
    from synthkit.models.inference import as_data
    from synthkit.models.store import ModuleFile, load_model, model_files

    encoder = ModuleFile.parse(module) if module else None
    detector = load_model(model, encoder).to(device_named(device))
    if threshold is not None:
        set_threshold(detector, threshold)
    tables = out or (None if as_json else sys.stdout)
    written = write_detections(
        detector,
        audio,
        form,
        tables,
        scores=scores,
        inputs=model_files(model, encoder),
        overwrite=overwrite,
        progress=True,
    )
    if as_json:
        print_json({name: as_data(found) for name, found in written})
        return
    counts = [len(found.events) for _, found in written]
    if out:
        what = "the scenes of" if form is Form.scenes else f"{sum(counts):,} event(s) in"
        print(f"Wrote {out}: {what} {len(counts):,} recording(s)")


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The ONNX file; the thresholds go to OUT.json.")],
    module: ModuleOption = None,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a model as ONNX. Its features are inside, and its thresholds beside it."""
    from synthkit.models.store import ModuleFile, export_onnx, load_model, model_files
    from synthkit.runtime.files import refuse_replacing

    encoder = ModuleFile.parse(module) if module else None
    refuse_replacing([out, out.with_name(f"{out.name}.json")], model_files(model, encoder))
    beside = export_onnx(load_model(model, encoder), out, overwrite)
    print_result({"onnx": str(out), "json": str(beside)}, f"Wrote {out} and {beside}", as_json)
