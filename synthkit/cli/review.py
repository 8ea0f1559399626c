"""The command that serves the review page."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import synthkit as sk
from synthkit.cli.options import (
    ColumnOption,
    JobsOption,
    JsonOption,
    ModelArgument,
    ModuleOption,
    OutOption,
    columns_from,
    print_json,
)
from synthkit.errors import shell_command

if TYPE_CHECKING:
    from synthkit.experiments.review.precision import Estimate
    from synthkit.experiments.review.summary import ReviewSummary


def review(
    model: ModelArgument,
    audio: Annotated[list[Path], typer.Argument(metavar="AUDIO", help="Recordings, or folders of them.")],
    out: OutOption,
    order: Annotated[
        Literal["teach", "highest", "sample"] | None,
        typer.Option(help="What teaches most (the default), the highest scores, or a sample across scores."),
    ] = None,
    precision: Annotated[
        float | None, typer.Option(help="Find each class's threshold for this precision, such as 0.9.")
    ] = None,
    like: Annotated[
        tuple[Path, float, float] | None,
        typer.Option(metavar="FILE START END", help="Search for sounds like this span, given in seconds."),
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="CLASS", help="The class of that span.")] = None,
    answers: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="Label files that answer in a person's place.")
    ] = None,
    columns: ColumnOption = None,
    budget: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The most answers to ask for.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port. 0 takes any free one.")] = 0,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in your browser.")] = False,
    seed: Annotated[int, typer.Option(help="Another seed gives another sample.")] = 0,
    module: ModuleOption = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where the model runs.")] = "auto",
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Confirm or reject a model's detections on a local page. Run it again to go on."""

    def announce(address: str) -> None:
        text = f"Open {address}\nEach answer is saved at once. To stop, press Finish there, or Ctrl-C here."
        print(text, file=sys.stderr if as_json else sys.stdout, flush=True)
        if browser:
            typer.launch(address)

    summary = sk.review(
        model,
        audio,
        out,
        order=order,
        precision=precision,
        like=like,
        label=label,
        answers=answers,
        columns=columns_from(columns),
        budget=budget,
        port=port,
        on_ready=announce,
        seed=seed,
        module=module,
        device=device,
        jobs=jobs,
        progress=True,
    )
    for cause in summary["unreadable"].values():
        print(f"Left out: {cause}", file=sys.stderr)
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary, shell_command(model), shell_command(out))


def _estimate(found: "Estimate") -> str:
    if not found["interval"]:
        return f"not reached with {found['answers']} sampled answer(s), so nothing is detected"
    threshold = "" if found["threshold"] is None else f"threshold {found['threshold']:.3f}, "
    low, high = found["interval"]
    text = (
        f"{threshold}precision {found['precision']:.2f} ({low:.2f} to {high:.2f}) of {found['detections']:,}"
    )
    return text + f"; {found['near_training']:,} more lie near training audio" * bool(found["near_training"])


def _print_summary(summary: "ReviewSummary", model: str, out: str) -> None:
    print(f"{summary['given']:,} new answer(s); {summary['left']:,} candidate(s) are left. In all:")
    for name, counts in summary["classes"].items():
        print(f"  {name}: " + ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()))
    if not (precision := summary["precision"]):
        print(f"Next: synthkit run RECIPE -o NEW_FOLDER --review {out} --start-from {model}")
        return
    print(f"For a precision of {precision['wanted']:g}, with 95% intervals:")
    for name, found in [*precision["classes"].items(), ("all classes", precision["overall"])]:
        print(f"  {name}: {_estimate(found)}")
    print(f"Next: synthkit detect {out} RECORDING")
