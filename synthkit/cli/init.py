import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import ColumnOption, JobsOption, JsonOption, columns_from, print_json
from synthkit.errors import some_of


def init(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="Sounds in folders by label, or with a table or label files."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The recipe to write.")] = Path(
        "recipe.yaml"
    ),
    backgrounds: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Recordings without the events, to place them in.")
    ] = None,
    reviewed: Annotated[
        str | None,
        typer.Option(metavar="all|PATH", help="The spans in which every target is labelled, or `all`."),
    ] = None,
    columns: ColumnOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first recipe for a folder of sounds."""
    from synthkit.datasets.init import init as draft_recipe

    draft = draft_recipe(
        folder,
        out,
        backgrounds=backgrounds,
        reviewed=reviewed,
        columns=columns_from(columns),
        overwrite=overwrite,
        jobs=jobs,
        progress=True,
    )
    if as_json:
        print_json(asdict(draft))
        return
    classes = some_of(map(repr, draft.classes))
    print(f"Wrote {out}: {draft.files:,} file(s) in {len(draft.classes)} class(es): {classes}")
    splits = ", ".join(f"{count:,} {split}" for split, count in draft.splits.items())
    print(f"Clips of {draft.duration:g} s at {draft.sample_rate:,} Hz: {splits}")
    for note in draft.notes:
        print(f"- {note}")
    print(f"Next: synthkit check {shlex.quote(str(out))}")
