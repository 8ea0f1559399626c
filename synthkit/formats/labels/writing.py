"""Writing labels. The functions return text, since they run once per generated clip."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NotRequired, TypedDict

from synthkit.clip import Event
from synthkit.formats.tables import quoted, spreadsheet_text

STRONG_HEADER = "filename\tonset\toffset\tevent_label\n"
SCORED_HEADER = "filename\tonset\toffset\tevent_label\tscore\n"
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score"),
)
WEAK_HEADER = "filename\tevent_labels\n"

# A spreadsheet may split a table with tabs at commas and semicolons too.
_BREAKS_TSV = re.compile(r'[\t\n\r"]|[,;]\s*[-=+@]')
_BREAKS_LIST = re.compile(r'[,\n\r"]')
_INERT = re.compile(r"[-+](\d[\w.]*( \w+)?|[\w./-]+\.(wav|flac|ogg|mp3))")
"""Such as -6, +3 dB and AudioSet's file names, which compute nothing, and which other tools must find unchanged."""


@lru_cache(maxsize=4096)
def _cell(text: str) -> str:
    """Text that stays one cell, and that a spreadsheet will not run."""
    text = text if _INERT.fullmatch(text) else spreadsheet_text(text)
    return quoted(text) if _BREAKS_TSV.search(text) else text


def tsv_row(*cells: object) -> str:
    """One line of tab-separated cells, quoted where needed. Floats get six decimals."""
    return "\t".join(f"{cell:.6f}" if isinstance(cell, float) else _cell(str(cell)) for cell in cells) + "\n"


def label_lines(events: Iterable[Event]) -> str:
    """Write events as URBAN-SED and Audacity have them: onset, offset and label, with no header.

    Like all tables that synthkit writes, it has tabs and six decimals, with quotes around a cell that holds a tab,
    a quote or a line break. A cell that a spreadsheet would run as a formula, such as `=SUM(A1)`, gets an
    apostrophe before it. synthkit removes that when it reads the table, but other tools see it as part of the name.
    Numbers such as `-6`, and audio file names that start with `-`, are written unchanged.

    Args:
        events: The events, with times in seconds.

    Returns:
        The text of a label file, with one line for each event.

    Example:
        >>> sk.formats.label_lines([sk.Event("dog", 1, 2.5)])
        '1.000000\\t2.500000\\tdog\\n'
    """
    return "".join(map(_label_line, events))


def _label_line(event: Event) -> str:
    return f"{event.onset:.6f}\t{event.offset:.6f}\t{_cell(event.label)}\n"


def strong_rows(filename: str, events: Iterable[Event]) -> str:
    """A clip's rows under `STRONG_HEADER`. A clip with no event is one row with three empty fields."""
    name = _cell(filename)
    return "".join([f"{name}\t{_label_line(event)}" for event in events]) or f"{name}\t\t\t\n"


def weak_row(filename: str, labels: Iterable[str]) -> str:
    """A clip's row under `WEAK_HEADER`: each class once, in the order given."""
    listed = (quoted(label) if _BREAKS_LIST.search(label) else label for label in dict.fromkeys(labels))
    return tsv_row(filename, ",".join(listed))


class DetectedEvent(TypedDict):
    """An event, with its times in seconds and its confidence from 0 to 1. For Raven it also has its band in Hz.

    From a model that localises, it has the keywords of its `Direction`.
    """

    label: str
    onset: float
    offset: float
    score: float
    band: NotRequired[list[float]]
    direction: NotRequired[dict[str, list[float]]]


def detection_data(event: Event) -> DetectedEvent:
    data = DetectedEvent(
        label=event.label, onset=event.onset, offset=event.offset, score=event.attributes["score"]
    )
    if event.band:
        data["band"] = list(event.band)
    if event.direction:
        data["direction"] = event.direction.to_data()
    return data


def scored_row(filename: str, event: Event, has_ended: bool = True) -> str:
    """A detection under `SCORED_HEADER`. One that has not ended has no offset yet."""
    offset = event.offset if has_ended else ""
    return tsv_row(filename, event.onset, offset, event.label, event.attributes["score"])


def scored_rows(filename: str, events: Iterable[Event]) -> str:
    """A recording with no detection is one row with only its name."""
    return "".join(scored_row(filename, event) for event in events) or tsv_row(filename, "", "", "", "")


def raven_table(events: Iterable[Event]) -> str:
    """A selection table of one recording's detections, which all have a band."""
    rows = (
        (number, "Spectrogram 1", 1, e.onset, e.offset, *(e.band or ()), e.label, e.attributes["score"])
        for number, e in enumerate(events, 1)
    )
    return "".join(tsv_row(*row) for row in (_RAVEN_COLUMNS, *rows))
