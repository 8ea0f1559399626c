"""The commands that write and audit datasets."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import synthkit as sk
from synthkit.cli.options import (
    ColumnOption,
    JobsOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    RecipeArgument,
    SetOption,
    columns_from,
    overrides_from,
    print_json,
    recipe_from,
)
from synthkit.errors import SynthkitError


def generate(
    recipe: RecipeArgument,
    out: OutOption,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    shard: Annotated[
        str | None,
        typer.Option(
            metavar="I/N",
            help="Generate only part I of N, counted from 0. The part that finishes last completes the dataset.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Render on the workers of this Dask scheduler.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Generate a dataset of clips and labels from a recipe. Run it again to resume, or to add clips."""
    share, loaded = None if shard is None else _shard(shard), recipe_from(recipe, assignments)
    summary = sk.generate(
        loaded, out, jobs=jobs, overwrite=overwrite, progress=True, shard=share, scheduler=scheduler
    )
    complete = summary.clips == sum(map(loaded.clips_in, loaded.splits))
    if as_json:
        print_json(summary.to_data() | {"complete": complete})
    elif complete:
        print_summary(summary, out)
    else:
        print(
            f"Shard {shard} wrote {summary.clips:,} clips to {out}. The last shard will complete the dataset"
        )


def _shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise SynthkitError(f"--shard {text}: write it as I/N, such as 0/8")
    return int(found[1]), int(found[2])


def print_summary(summary: "sk.datasets.Summary", folder: Path) -> None:
    print(f"{summary.clips:,} clips, {summary.hours:.2f} hours, in {folder}")
    if summary.events:
        print("Events per class:")
    width = max(map(len, summary.events), default=0)
    for label, count in sorted(summary.events.items()):
        print(f"  {label:<{width}}  {count:>9,}")
    print(f"Events that did not fit: {summary.unplaced:,}")
    print(f"Events dropped because pitch shift, resampling or a filter erased them: {summary.erased:,}")
    print(f"Clips scaled down to avoid clipping: {summary.scaled:,}")
    if summary.skipped_sources:
        print(f"Unusable sources left out: {len(summary.skipped_sources):,}")
    for name, cause in summary.skipped_sources.items():
        print(f"  {name}: {cause}")


def augment(
    recipe: RecipeArgument,
    audio: Annotated[Path, typer.Option(metavar="PATH", help="A recording, or a folder of them.")],
    labels: Annotated[
        Path, typer.Option(metavar="PATH", help="A label table or JAMS file, or a folder of them.")
    ],
    out: OutOption,
    unlisted: Annotated[
        Literal["error", "empty", "skip"],
        typer.Option(help="For a recording without labels: stop, treat it as having no events, or skip it."),
    ] = "error",
    past_end: Annotated[
        Literal["error", "cut"],
        typer.Option(help="For a label that ends after its audio: stop, or shorten the label."),
    ] = "error",
    columns: ColumnOption = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Augment your own recordings and their labels. The recipe's `augment` section gives the steps."""
    done = sk.augment_files(
        recipe_from(recipe, assignments),
        audio,
        labels,
        out,
        unlisted=unlisted,
        past_end=past_end,
        columns=columns_from(columns),
        jobs=jobs,
        overwrite=overwrite,
        progress=True,
    )
    if as_json:
        print_json(done)
        return
    print(
        f"{done.files:,} files, {done.seconds / 3600:.2f} hours, from {done.recordings:,} recordings, in {out}"
    )
    print(f"Events: {done.events:,}")
    print(f"Events dropped because pitch shift or a filter erased them: {done.erased:,}")
    print(f"Files scaled down to avoid clipping: {done.scaled:,}")


_MOVED = "The {} bank, if it has moved: the folder that contains the class folders. Can be repeated."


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
    as_float: Annotated[
        bool, typer.Option("--float", help="Write floating-point WAV instead of 16-bit.")
    ] = False,
    recipe: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The dataset's recipe.yaml, if synthkit's JAMS files were moved out of their dataset.",
        ),
    ] = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Render JAMS files to audio and labels. They can be from Scaper, URBAN-SED, DESED or synthkit."""
    done = sk.replay(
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
        print(f"Events that are silent, but labelled as in Scaper: {done.silent_events:,}")
    if done.clipped:
        print(f"Clips that exceed full scale, as they did in Scaper: {done.clipped:,}")


def to_scaper(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A folder that `generate` wrote.")],
    out: OutOption,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a dataset's scenes as JAMS files for Scaper. Generated noise is saved as audio files."""
    overrides = overrides_from(assignments)
    done = sk.to_scaper(dataset, out, overrides=overrides, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json({"clips": done.clips, **done.not_reproduced})
        return
    print(f"{done.clips:,} JAMS files in {out / 'annotations'}")
    for what, count in done.not_reproduced.items():
        print(f"Clips with {what}, which Scaper cannot reproduce: {count:,}")


def convert(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A folder that `generate` wrote.")],
    to: Annotated[
        Literal["huggingface", "lhotse", "desed-task"], typer.Option(help="The tool that will load it.")
    ],
    out: OutOption,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Convert a dataset to the format of another tool. Audio is linked instead of copied where possible."""
    done = sk.convert(dataset, out, to=to, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(done)
        return
    splits = ", ".join(f"{split}: {clips:,}" for split, clips in done.splits.items())
    print(f"{sum(done.splits.values()):,} clips ({splits}) in {out}; {done.copied:,} audio files were copied")
    for note in done.notes:
        print(note)


_SHOWN_PER_CHECK = 10
_BREACHED, _INCOMPLETE = 1, 3


def audit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset that synthkit or Scaper wrote.")],
    sample: Annotated[
        int, typer.Option(min=0, metavar="N", help="The number of clips to render again and compare.")
    ] = 60,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a dataset's files, levels, labels and splits.

    The exit status is 1 if a problem is found, and 3 if a check cannot be made.
    """
    overrides = overrides_from(assignments)
    result = sk.audit(folder, sample=sample, overrides=overrides, jobs=jobs, progress=True)
    if as_json:
        print_json(result.to_data())
    else:
        _print_audit(result.to_data(), folder)
    raise typer.Exit(0 if result.passed else _BREACHED if result.breaches else _INCOMPLETE)


def _print_audit(result: dict[str, Any], folder: Path) -> None:
    from synthkit.datasets.audit import CHECKS

    print(f"{result['clips']:,} clips by {result['generator']} in {folder}\n")
    width = max(map(len, CHECKS.values()))
    for name, title in CHECKS.items():
        clips, count = result["checks"][name]["clips"], result["checks"][name]["breaches"]
        skipped = "does not apply" if name in result["not_applicable"] else "NOT CHECKED"
        verdict = f"{count:,} problem(s)" if count else "ok" if clips else skipped
        print(f"{title:<{width}}  {verdict}" + (f", {clips:,} clips checked" if clips else ""))
        breaches = [each for each in result["breaches"] if each["check"] == name]
        for breach in breaches[:_SHOWN_PER_CHECK]:
            print(f"  {breach['clip']}: {breach['cause']}")
        if count > _SHOWN_PER_CHECK:
            print(f"  and {count - _SHOWN_PER_CHECK:,} more; --json lists them all")
    print()
    measured = result["measured"]
    if measured["events"]:
        print(
            f"SNR error over {measured['events']:,} events: mean {measured['mean_snr_error']:.2f} dB, "
            f"worst {measured['worst_snr_error']:.2f} dB"
        )
    if by_polyphony := measured["clips_by_polyphony"]:
        print(
            "Clips by polyphony: " + ", ".join(f"{most}: {clips:,}" for most, clips in by_polyphony.items())
        )
    if measured["silent_share"] is not None:
        print(f"Labelled time that is silent: {measured['silent_share']:.1%}")
    for note in result["notes"]:
        print(note)
    if result["breaches"]:
        print(f"FAILED: {len(result['breaches']):,} problem(s).")
    elif missing := result["not_checked"]:
        print(f"INCOMPLETE: no problem found, but these could not be checked: {', '.join(missing)}.")
    else:
        print("No problem found.")
