from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import (
    JsonOption,
    ModelArgument,
    ModuleOption,
    ReplaceOption,
    print_result,
    require_training_extra,
)


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The ONNX file; the thresholds go to OUT.json.")],
    module: ModuleOption = None,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a model as ONNX. Its features are inside, and its thresholds beside it."""
    require_training_extra()
    from synthkit.formats.files import refuse_replacing
    from synthkit.learn.export import export_onnx
    from synthkit.learn.store import ModuleFile, load_model, model_files

    encoder = ModuleFile.parse(module) if module else None
    refuse_replacing([out, out.with_name(f"{out.name}.json")], model_files(model, encoder))
    beside = export_onnx(load_model(model, encoder), out, overwrite)
    print_result({"onnx": str(out), "json": str(beside)}, f"Wrote {out} and {beside}", as_json)
