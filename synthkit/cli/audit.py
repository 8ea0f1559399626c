from pathlib import Path
from typing import Annotated, Any

import typer

from synthkit.cli.options import JobsOption, JsonOption, SetOption, overrides_from, print_json

_SHOWN_PER_CHECK = 10
_BREACHED, _INCOMPLETE = 1, 3


def audit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset that synthkit or Scaper wrote.")],
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="Clips to render again and compare.")] = 60,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a dataset's files, levels, labels and splits. Exits 1 on a breach, 3 if a check cannot be made."""
    from synthkit.datasets import audit as auditing

    overrides = overrides_from(assignments)
    result = auditing.audit(folder, sample=sample, overrides=overrides, jobs=jobs, progress=True)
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
        verdict = f"{count:,} breach(es)" if count else "ok" if clips else skipped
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
        print(f"FAILED: {len(result['breaches']):,} breach(es).")
    elif missing := result["not_checked"]:
        print(f"INCOMPLETE: no breach found, but these could not be checked: {', '.join(missing)}.")
    else:
        print("No breach found.")
