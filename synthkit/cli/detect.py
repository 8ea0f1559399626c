import sys
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TextIO

import typer

from synthkit.cli.options import (
    JsonOption,
    ModelArgument,
    ModuleOption,
    ReplaceOption,
    print_json,
    require_training_extra,
)
from synthkit.errors import SynthkitError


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
    from synthkit.formats.files import replacing, write_whole
    from synthkit.formats.scores import write_scores
    from synthkit.learn.detection import detect_files, named_files
    from synthkit.learn.detection_tables import ENDINGS, HEADERS, as_data, files_for, table_text
    from synthkit.learn.devices import device_named
    from synthkit.learn.store import ModuleFile, check_free, load_model

    detector = load_model(model, ModuleFile.parse(module) if module else None).to(device_named(device))
    design, files = detector.design, named_files(audio)
    if form == Form.scenes and not design.scenes:
        raise SynthkitError(f"{model}: knows no scenes; train it with `tasks: both`")
    if not design.classes and (scores or (form != Form.scenes and (out or not as_json))):
        raise SynthkitError(f"{model}: knows only scenes; use --format scenes, without --scores")
    if form in ENDINGS and len(files) > 1 and not (out or as_json):
        raise SynthkitError(f"--format {form} has a table for each recording; name a folder for them with -o")
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise SynthkitError(f"--threshold is {threshold}; it must be from 0 to 1")
        for name, decision in detector.decisions.items():
            detector.decisions[name] = decision.model_copy(update={"threshold": threshold})
    own_tables = files_for(files, out, ENDINGS[form]) if out and form in ENDINGS else {}
    score_files = files_for(files, scores, ".tsv") if scores else {}
    one_table = [out] if out and not own_tables else []
    written = [*one_table, *own_tables.values(), *score_files.values()]
    check_free(written, overwrite)
    for folder in {path.parent for path in written}:
        folder.mkdir(parents=True, exist_ok=True)

    band = float(design.features.low), float(design.features.high or design.sample_rate / 2)
    data = {}
    with ExitStack() as stack:
        stream: TextIO | None = None if out or as_json else sys.stdout
        for path in one_table:
            stream = stack.enter_context(stack.enter_context(replacing(path)).open("w", encoding="utf-8"))
        header = HEADERS.get(form, "")
        # A bar would garble a table that goes to the same terminal.
        for name, found in detect_files(detector, files, progress=not (stream and stream.isatty())):
            text, header = header + table_text(form, name, found, band), ""
            if stream:
                stream.write(text)
            if own_tables:
                write_whole(own_tables[name], text.encode())
            if score_files and found.scores:
                write_scores(score_files[name], found.scores)
            if as_json:
                data[name] = as_data(found)
    if as_json:
        print_json(data)
