"""Detections as the tables that other tools read."""

from collections.abc import Iterable
from pathlib import Path
from posixpath import splitext
from typing import Any

from synthkit.errors import SynthkitError
from synthkit.formats.labels import STRONG_HEADER, label_lines, strong_rows, tsv_row
from synthkit.learn.detection import Detection
from synthkit.plan import Hertz

HEADERS = {"desed": STRONG_HEADER, "scenes": tsv_row("filename", "scene_label")}
"""Of the forms that list all recordings in one table."""
ENDINGS = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}
"""Of the forms that have a file for each recording."""

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score"),
)


def table_text(form: str, name: str, found: Detection, band: tuple[Hertz, Hertz]) -> str:
    """One recording's part. Raven's boxes span `band`, since a model does not say where in it a sound lies."""
    if form == "desed":
        return strong_rows(name, found.events)
    if form == "scenes":
        return tsv_row(name, found.scene or "")
    if form == "audacity":
        return label_lines(found.events)
    rows = (
        tsv_row(number, "Spectrogram 1", 1, event.onset, event.offset, *band, event.label, found.peak(event))
        for number, event in enumerate(found.events, 1)
    )
    return tsv_row(*_RAVEN_COLUMNS) + "".join(rows)


def as_data(found: Detection) -> dict[str, Any]:
    events = [
        {"label": event.label, "onset": event.onset, "offset": event.offset, "score": found.peak(event)}
        for event in found.events
    ]
    return {"duration": found.duration, "scene": found.scene, "events": events}


def files_for(names: Iterable[str], folder: Path, ending: str) -> dict[str, Path]:
    """Where each recording's own table goes."""
    if folder.is_file():
        raise SynthkitError(f"{folder}: is a file; name a folder, which gets a table for each recording")
    owners: dict[Path, str] = {}
    for name in names:
        path = folder / (splitext(name)[0] + ending)
        if owners.setdefault(path, name) != name:
            raise SynthkitError(f"{owners[path]!r} and {name!r} would both be written to {path}; rename one")
    return {name: path for path, name in owners.items()}
