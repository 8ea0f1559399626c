"""The results of a review as plain data, and the model with the thresholds that they give."""

from collections import Counter
from pathlib import Path
from typing import TypedDict, get_args

from synthkit.datasets.answers import Verdict
from synthkit.experiments.review.precision import Estimate, estimate
from synthkit.experiments.review.session import Session
from synthkit.models.detector import Detector
from synthkit.models.store import save_model
from synthkit.runtime.files import write_json


class Precision(TypedDict):
    """For the `wanted` precision: each of the `classes` at its own threshold, and `overall` all of them together."""

    wanted: float
    classes: dict[str, Estimate]
    overall: Estimate


class ReviewSummary(TypedDict):
    """The result of `review`.

    Attributes:
        given: The candidates that were answered in this call.
        left: Those that are still open.
        classes: For each class, how often the folder's answers say "yes", "no" and "unsure". "Nothing here"
            counts as a no for the class that was asked.
        precision: The estimates, if a precision was asked for.
        unreadable: The cause for each recording that could not be read, by its name.
    """

    given: int
    left: int
    classes: dict[str, dict[str, int]]
    precision: Precision | None
    unreadable: dict[str, str]


def summarise(session: Session, wanted: float | None, failures: dict[str, str]) -> ReviewSummary:
    spans = (span for each in session.log.answers.values() for span in each.spans(also_absent=False))
    said = Counter((event.label, verdict) for verdict, event in spans)
    precision = None
    if wanted:
        estimates, overall = estimate(session.samples(), wanted)
        classes = dict(zip(session.classes, estimates, strict=True))
        precision = Precision(wanted=wanted, classes=classes, overall=overall)
    counts = {name: {kind: said[name, kind] for kind in get_args(Verdict)} for name in session.classes}
    return ReviewSummary(
        given=session.given, left=session.left, classes=counts, precision=precision, unreadable=failures
    )


def save_thresholds(model: Detector, precision: Precision, folder: Path) -> None:
    """As the folder's `model`. A class that cannot reach the precision gets a threshold that nothing passes."""
    for name, found in precision["classes"].items():
        threshold = 1.0 if found["threshold"] is None else found["threshold"]
        model.postprocessing[name] = model.postprocessing[name].model_copy(update={"threshold": threshold})
    save_model(model, folder / "model", overwrite=True)
    write_json(folder / "precision.json", precision)
