"""Detections as plain data, and as the text of tables."""

from collections.abc import Iterable
from typing import Literal, TypedDict

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.formats.directions import direction_lines, form_for
from synthkit.formats.labels.writing import (
    SCORED_HEADER,
    DetectedEvent,
    label_lines,
    raven_table,
    scored_rows,
    tsv_row,
)
from synthkit.models.detector import ModelConfig
from synthkit.plan import Seconds
from synthkit.spatial import Direction

Format = Literal["desed", "audacity", "raven", "scenes", "dcase"]

HEADERS = {"desed": SCORED_HEADER, "scenes": tsv_row("filename", "scene_label")}
"""Of the formats that list all recordings in one table."""
ENDINGS = {"audacity": ".txt", "raven": ".Table.1.selections.txt", "dcase": ".csv"}
"""Of the formats that have a file for each recording."""


class RecordingResult(TypedDict):
    """A recording's length in seconds, its scene if the model names one, and its events in order of onset."""

    duration: Seconds
    scene: str | None
    events: list[DetectedEvent]


class UnreadableRecordingsError(SynthkitError):
    """Raised once all other recordings are done and written.

    Attributes:
        failures: The cause for each recording that could not be read, by its name.
        results: What `detect` would have returned for the others.
    """

    def __init__(self, failures: dict[str, str], results: dict[str, RecordingResult]) -> None:
        super().__init__(failures, results)
        self.failures, self.results = failures, results

    def __str__(self) -> str:
        if len(self.failures) == 1 and not self.results:
            return next(iter(self.failures.values()))
        count = f"{len(self.failures):,} of {len(self.failures) + len(self.results):,} recordings"
        rest = "; the others were processed" * bool(self.results)
        return "\n  ".join([f"{count} could not be read{rest}:", *self.failures.values()])


def _events(data: Iterable[DetectedEvent]) -> Iterable[Event]:
    for each in data:
        band = (each["band"][0], each["band"][1]) if "band" in each else None
        direction = Direction(**each["direction"]) if "direction" in each else None
        span = each["label"], each["onset"], each["offset"]
        yield Event(*span, band=band, attributes={"score": each["score"]}, direction=direction)


def table_text(format: Format, name: str, result: RecordingResult, config: ModelConfig) -> str:
    """One recording's part of a table."""
    if format == "scenes":
        return tsv_row(name, result["scene"] or "")
    events = _events(result["events"])
    if format == "dcase":
        return direction_lines(events, config.classes, result["duration"], form_for(config.array))
    if format == "desed":
        return scored_rows(name, events)
    return label_lines(events) if format == "audacity" else raven_table(events)
