import sys
from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import (
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SetOption,
    overrides_from,
    print_json,
)

_MOVED = "Where the {} bank is now: the folder that holds its label folders. May be repeated."


def replay(
    jams: Annotated[list[Path], typer.Argument(metavar="JAMS", help="JAMS files, or folders of them.")],
    out: OutOption,
    foreground: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help=_MOVED.format("foreground"))
    ] = None,
    background: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help=_MOVED.format("background"))
    ] = None,
    desed_labels: Annotated[
        bool, typer.Option("--desed-labels", help="Merge and extend Scaper's labels, as DESED does.")
    ] = False,
    as_float: Annotated[bool, typer.Option("--float", help="Write float WAV, not 16-bit.")] = False,
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For synthkit's own JAMS outside their dataset: its recipe.yaml."),
    ] = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Render JAMS files to audio and labels. They may be Scaper's, URBAN-SED's, DESED's or synthkit's."""
    from synthkit.datasets.replay import replay

    done = replay(
        jams,
        out,
        foreground=foreground or (),
        background=background or (),
        recipe=recipe,
        overrides=overrides_from(assignments),
        desed_labels=desed_labels,
        as_float=as_float,
        jobs=jobs,
        overwrite=overwrite,
        progress=True,
    )
    for bank in done.changed_banks:
        print(f"warning: the bank {bank!r} has changed since the dataset was made", file=sys.stderr)
    if as_json:
        print_json(done)
        return
    print(f"{done.clips:,} clips, {done.seconds / 3600:.2f} hours, in {out}")
    if done.silent_events:
        print(f"Events that Scaper labels, though their excerpts are silent: {done.silent_events:,}")
    if done.clipped:
        print(f"Clips that pass full scale, as they did in Scaper: {done.clipped:,}")


def to_scaper(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A folder that `generate` wrote.")],
    out: OutOption,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a dataset's scenes for Scaper to render. Generated noise goes with them."""
    from synthkit.datasets.to_scaper import to_scaper

    overrides = overrides_from(assignments)
    counts = to_scaper(dataset, out, overrides=overrides, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(counts)
        return
    print(f"{counts.pop('clips'):,} JAMS files in {out / 'annotations'}")
    for what, count in counts.items():
        print(f"Clips with {what}, which Scaper cannot reproduce: {count:,}")
