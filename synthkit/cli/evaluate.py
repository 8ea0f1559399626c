from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from synthkit.cli.options import ColumnOption, JsonOption, columns_from, print_json
from synthkit.cli.scores import print_scores


class AudioKind(StrEnum):
    real = "real"
    synthetic = "synthetic"


def evaluate(
    reference: Annotated[
        Path,
        typer.Argument(metavar="REFERENCE", help="The true events: a table, or a folder of label files."),
    ],
    estimate: Annotated[
        Path, typer.Argument(metavar="ESTIMATE", help="The system's events, in either form.")
    ],
    durations: Annotated[Path | None, typer.Option(help="A table of filename and duration.")] = None,
    scores: Annotated[
        Path | None, typer.Option(help="A folder of frame scores; adds PSDS, ROC area and mAP.")
    ] = None,
    operating_point: Annotated[
        list[Path] | None, typer.Option(help="The system's events at one threshold; repeat it for PSDS.")
    ] = None,
    recordings: Annotated[
        Path | None, typer.Option(help="A table of filename and the recording that each clip comes from.")
    ] = None,
    audio: Annotated[AudioKind | None, typer.Option(help="What kind of audio the scores are from.")] = None,
    segment: Annotated[float, typer.Option(help="The length of a segment, in seconds.")] = 1.0,
    collar: Annotated[float, typer.Option(help="How far off an onset or offset may be, in seconds.")] = 0.2,
    offset_share: Annotated[
        float, typer.Option(help="An offset may also be off by this share of the event's length.")
    ] = 0.2,
    onsets_only: Annotated[bool, typer.Option("--onsets-only", help="Match events by onset alone.")] = False,
    dtc: Annotated[
        float, typer.Option(help="Intersection: the share of a detection that must be right.")
    ] = 0.5,
    gtc: Annotated[float, typer.Option(help="Intersection: the share of an event that must be found.")] = 0.5,
    keep_overlaps: Annotated[
        bool,
        typer.Option("--keep-overlaps", help="Intersection and PSDS: do not merge overlapping references."),
    ] = False,
    resamples: Annotated[int, typer.Option(help="Resamples for the intervals; 0 for none.")] = 1000,
    threshold: Annotated[
        float | None, typer.Option(help="Count only the estimates whose score or weight is at least this.")
    ] = None,
    columns: ColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a system's events against the true ones."""
    from synthkit.experiments.evaluate import evaluate_files
    from synthkit.metrics import Criteria

    result = evaluate_files(
        reference,
        estimate,
        durations=durations,
        scores=scores,
        operating_points=operating_point or (),
        recordings=recordings,
        audio=audio.value if audio else None,
        criteria=Criteria(
            segment, collar, None if onsets_only else offset_share, dtc, gtc, not keep_overlaps
        ),
        resamples=resamples,
        columns=columns_from(columns),
        threshold=threshold,
    )
    if as_json:
        print_json(result)
    else:
        print_scores(result)
