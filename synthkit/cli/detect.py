import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import (
    JsonOption,
    ModelArgument,
    ModuleOption,
    ReplaceOption,
    print_json,
    require_training_extra,
)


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
    require_training_extra()
    from synthkit.experiments.detect import set_threshold, write_detections
    from synthkit.learn.detection_tables import as_data
    from synthkit.learn.devices import device_named
    from synthkit.learn.store import ModuleFile, load_model, model_files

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
