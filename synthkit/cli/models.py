"""The commands that train and use a detector."""

import sys
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, Literal, cast

import typer

import synthkit as sk
from synthkit.cli.datasets import print_summary
from synthkit.cli.options import (
    ColumnOption,
    JobsOption,
    JsonOption,
    ModelArgument,
    ModuleOption,
    OutOption,
    OverwriteOption,
    RecipeArgument,
    ReplaceOption,
    SetOption,
    columns_from,
    overrides_from,
    print_json,
    print_result,
    recipe_from,
)
from synthkit.cli.scoring import print_trained
from synthkit.errors import shell_command


def run(
    recipe: RecipeArgument,
    out: OutOption,
    review: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Also train on the answers of this review. It sets train.review."),
    ] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Continue training from this model. It sets train.start_from."),
    ] = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Generate a dataset, train a detector and report its scores. Run it again to resume."""
    keys = {"train.review": review, "train.start_from": start_from}
    loaded = sk.load_recipe(
        recipe, overrides_from(assignments) | {key: own for key, own in keys.items() if own}
    )
    results = sk.run(loaded, out, jobs=jobs, overwrite=overwrite, progress=True)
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
    print(f"Next: synthkit detect {shell_command(out / 'model')} RECORDING")


def train(
    recipe: RecipeArgument,
    out: OutOption,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Train on this generated dataset, instead of clips made on the fly."
        ),
    ] = None,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a detector, tune its thresholds and score it. Run it again to resume."""
    loaded = recipe_from(recipe, assignments)
    trained = sk.train(loaded, out, data=data, jobs=jobs, overwrite=overwrite, progress=True)
    if as_json:
        print_json(trained.scores)
    else:
        print_trained(trained.scores, trained.training, out)


def detect(
    model: ModelArgument,
    audio: Annotated[
        list[str],
        typer.Argument(
            metavar="AUDIO",
            help="Recordings, or folders of them. Use - to read live audio from standard input.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="The table to write. For audacity, raven and dcase, a folder of tables."
        ),
    ] = None,
    format: Annotated[
        Literal["desed", "audacity", "raven", "scenes", "dcase"],
        typer.Option(help="The format of the table."),
    ] = "desed",
    scores: Annotated[
        Path | None, typer.Option(help="Also write each recording's frame scores to this folder.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Use this threshold, from 0 to 1, instead of the tuned ones.")
    ] = None,
    module: ModuleOption = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where the model runs.")] = "auto",
    onsets: Annotated[
        bool, typer.Option("--onsets", help="For live audio, also print each event when it begins.")
    ] = False,
    sample_rate: Annotated[
        int | None,
        typer.Option(
            "--sample-rate", "--rate", min=1, metavar="HZ", help="The sample rate of raw live audio."
        ),
    ] = None,
    channels: Annotated[int, typer.Option(help="The number of channels of raw live audio.")] = 1,
    encoding: Annotated[
        Literal["u8", "s16le", "s24le", "s32le", "f32le", "f64le", "alaw", "mulaw"],
        typer.Option(help="The sample format of raw live audio."),
    ] = "s16le",
    jobs: JobsOption = None,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find events in recordings of any length, or in live audio. Run it again to resume."""
    from synthkit.experiments.detect import live, work
    from synthkit.experiments.detect.results import UnreadableRecordingsError

    if "-" in audio:
        if len(audio) > 1 or scores:
            raise sk.SynthkitError("live audio (-) cannot be combined with other recordings or with --scores")
        live.detect_live(
            work.Job(model, module, device, threshold, with_bands=False),
            cast(BufferedIOBase, sys.stdin.buffer),
            out or sys.stdout,
            (sample_rate, channels, encoding),
            format=format,
            as_json=as_json,
            onsets=onsets,
            jobs=jobs,
            overwrite=overwrite,
        )
        return
    if onsets or (sample_rate, channels, encoding) != (None, 1, "s16le"):
        raise sk.SynthkitError(
            "--onsets, --sample-rate, --channels and --encoding are only for live audio; give - as AUDIO"
        )
    unread = None
    try:
        results = sk.detect(
            model,
            audio,
            out or (None if as_json else sys.stdout),
            format=format,
            scores=scores,
            threshold=threshold,
            module=module,
            device=device,
            jobs=jobs,
            overwrite=overwrite,
            progress=True,
        )
    except UnreadableRecordingsError as error:
        results, unread = error.results, error
    if as_json and results:
        print_json(results)
    elif out and results:
        events = sum(len(each["events"]) for each in results.values())
        what = "the scenes of" if format == "scenes" else f"{events:,} event(s) in"
        print(f"Wrote {out}: {what} {len(results):,} recording(s)")
    if unread:
        raise unread


def postprocess(
    scores: Annotated[
        Path, typer.Argument(metavar="SCORES", help="A folder with each recording's frame scores.")
    ],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The table of events to write.")] = None,
    validate_scores: Annotated[
        Path | None, typer.Option(help="A folder of validation frame scores, to tune on.")
    ] = None,
    validate_labels: Annotated[
        Path | None, typer.Option(help="The reference labels for --validate-scores.")
    ] = None,
    tune: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A key of the recipe's train.tune, as in f1=event."),
    ] = None,
    settings: Annotated[Path | None, typer.Option(help="Use these saved settings instead of tuning.")] = None,
    save_settings: Annotated[Path | None, typer.Option(help="Save the settings to this JSON file.")] = None,
    save_scores: Annotated[
        Path | None, typer.Option(help="Save the post-processed scores to this folder, for PSDS.")
    ] = None,
    ending: Annotated[str, typer.Option(help="The file extension of the recordings in the table.")] = ".wav",
    columns: ColumnOption = None,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Turn any system's frame scores into events. It uses sound event bounding boxes or thresholds."""
    result = sk.postprocess(
        scores,
        out or (None if as_json else sys.stdout),
        validate_scores=validate_scores,
        validate_labels=validate_labels,
        tune=overrides_from(tune),
        settings=settings,
        save_settings=save_settings,
        save_scores=save_scores,
        ending=ending,
        columns=columns_from(columns),
        overwrite=overwrite,
    )
    if as_json:
        print_json(result)
    elif out:
        events = result["events"]
        print(f"Wrote {out}: {sum(map(len, events.values())):,} event(s) in {len(events):,} recording(s)")


def export(
    model: ModelArgument,
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The ONNX file. The thresholds are written to OUT.json.")
    ],
    module: ModuleOption = None,
    overwrite: ReplaceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Export a model to ONNX. The file includes the feature extraction, so its input is audio."""
    files = sk.export(model, out, module=module, overwrite=overwrite)
    print_result(files, f"Wrote {files['onnx']} and {files['json']}", as_json)
