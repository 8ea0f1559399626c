"""What a label file says of one event, and how the rows of a table become that."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self

from synthkit.errors import SynthkitError
from synthkit.formats.columns import advice, words_in
from synthkit.formats.labels.other_columns import NO_VALUE, check_other_columns, presence
from synthkit.formats.tables import Row, Table
from synthkit.plan import Band, Seconds
from synthkit.spatial import Direction

UNNAMED_CLASS = "event"
"""The label of events in a file that names no class at all. An unknown span with it is unknown for every class."""
LIKELY = 0.5
"""The weight from which a soft label counts as an event, wherever that must be yes or no."""
UNKNOWN = "UNK"
"""How the tables that we write mark a span of which nobody knows."""
_FLOAT_NOISE = 1e-6
_PRESENT = ("present", "ispresent", "presence")
_SOFT = ("weight", "softlabel", "probability", "prob", "relevance")
_SCORES = ("confidence", "conf", "score")


@dataclass(frozen=True, slots=True)
class Annotation:
    """One event as a label file gives it, before it is checked against its audio.

    Args:
        label: The class.
        onset: Seconds from the start of the recording.
        offset: Likewise. For a point label, it equals the onset.
        file: The recording, if the row names one.
        band: The lowest and the highest frequency in hertz, if the label is a box.
        scene: The acoustic scene, if the row names one.
        where: `path:line`, for messages. In JAMS and TextGrid, the entry's number stands for the line.
        weight: Below 1 for a soft label or a detector's confidence.
        unknown: Whether the annotator could not tell if the class sounds here.
        scored: Whether the weight is a detector's confidence, which has already passed its threshold.
        direction: Where the sound comes from, if the file says.
        front_only: Whether that is a direction in stereo, with no elevation and with the rear mirrored to the front.
    """

    label: str
    onset: Seconds
    offset: Seconds
    file: str | None = None
    band: Band | None = None
    scene: str | None = None
    where: str = ""
    weight: float = 1.0
    unknown: bool = False
    scored: bool = False
    direction: Direction | None = None
    front_only: bool = False

    def checked(self) -> Self:
        """Refuse times that no recording can have."""
        onset, offset = checked_times(self.where, self.onset, self.offset)
        return replace(self, onset=onset, offset=offset)

    @property
    def is_sure(self) -> bool:
        """Whether it is a stretch of sound that is at least as likely there as not."""
        return not self.unknown and self.weight >= LIKELY and self.offset > self.onset


Annotations = dict[str, list[Annotation]]
"""By the recording's name as written."""


def detections(rows: Iterable[Annotation], threshold: float | None = None) -> list[Annotation]:
    """The rows of a system's output that say yes. By default soft labels do from 0.5, and scored rows always."""
    least = LIKELY if threshold is None else threshold
    known = (row for row in rows if not row.unknown)
    return [row for row in known if row.weight >= least or (row.scored and threshold is None)]


def checked_times(where: str, onset: Seconds, offset: Seconds) -> tuple[Seconds, Seconds]:
    if -_FLOAT_NOISE <= onset <= offset < math.inf:
        return max(onset, 0.0), max(offset, 0.0)
    if offset < onset:
        raise SynthkitError(f"{where}: the offset, {offset} s, is before the onset, {onset} s")
    raise SynthkitError(f"{where}: the event runs from {onset} to {offset} s, outside any recording")


class ConfidenceColumns:
    """The columns of a table that say whether, and how surely, a row's event is there."""

    def __init__(self, table: Table) -> None:
        self._table = table
        free = {"".join(words_in(key)): key for key in table.columns if table.said.get(key, key) == key}
        self._present = next((free[name] for name in _PRESENT if name in free), None)
        self._weight = next((free[name] for name in _SOFT + _SCORES if name in free), None)
        self.columns = [column for column in (self._present, self._weight) if column]
        self.scored = self._weight in _SCORES

    def of(self, row: Row) -> tuple[float, bool]:
        """The weight, which is 0 if the event is not there, and whether that is unknown."""
        there: bool | None = True
        if self._present:
            try:
                there = presence(row.cells[self._present])
            except KeyError:
                raise self._error(row, self._present, "yes, no or unknown") from None
        if not there or not self._weight or row.cells[self._weight] in NO_VALUE:
            return float(there is not False), there is None
        if row.cells[self._weight] == UNKNOWN:
            return 1.0, True
        try:
            weight = self._table.number(row, self._weight)
        except SynthkitError:
            weight = math.nan
        if not 0 <= weight <= 1:
            raise self._error(row, self._weight, "a number from 0 to 1")
        return weight, False

    def _error(self, row: Row, column: str, wanted: str) -> SynthkitError:
        name = self._table.written.get(column, column)
        remedy = f"correct it or, only if every row is an event regardless of this column, add {advice(ignore=name)}"
        cause = f"the column {name!r} holds {row.cells[column]!r}, not {wanted}"
        return self._table.error(row, f"{cause}; {remedy}")


def annotations_in(
    table: Table, recording: str, read: Collection[str] = (), of_one_recording: bool = False
) -> Annotations:
    """A table's events by recording. Rows that name none belong to `recording`, and absent events are left out.

    `read` are the other columns that the caller has a use for. Any further one that could matter is an error.
    """
    confidence = ConfidenceColumns(table)
    check_other_columns(table, [*read, *confidence.columns], of_one_recording)
    has_offsets = "offset" in table.columns
    has_bands = "low_hz" in table.columns and "high_hz" in table.columns
    names_classes = any(row.cells.get("label") and row.cells["onset"] not in NO_VALUE for row in table.rows)
    found: Annotations = {} if "path" in table.columns else {recording: []}
    origin = str(table.path)
    for row in table.rows:
        cells, where = row.cells, f"{origin}:{row.line}"
        file, label = cells.get("path"), cells.get("label")
        if file == "":
            raise table.error(row, "the row names no recording")
        annotations = found.setdefault(file or recording, [])
        if cells["onset"] in NO_VALUE and {label or "", cells.get("offset", "")} <= NO_VALUE:
            continue
        weight, unknown = confidence.of(row) if confidence.columns else (1.0, False)
        if not weight:
            continue
        onset = table.number(row, "onset")
        offset = table.number(row, "offset") if has_offsets else onset + table.number(row, "duration")
        onset, offset = checked_times(where, onset, offset)
        if names_classes and not label:
            if offset > onset and not unknown:
                raise SynthkitError(f"{where}: the event has no label, though others in the file have")
            unknown = True  # a stray click leaves such a point
        band = _band(table, row) if has_bands else None
        scene = cells.get("scene") or None
        details = file, band, scene, where, weight, unknown, confidence.scored
        for each in table.labels(row) if label else (UNNAMED_CLASS,):
            annotations.append(Annotation(each, onset, offset, *details))
    return found


def _band(table: Table, row: Row) -> Band | None:
    if not (row.cells["low_hz"] or row.cells["high_hz"]):
        return None
    low, high = table.number(row, "low_hz"), table.number(row, "high_hz")
    if 0 < high < low:
        raise table.error(row, f"the band runs from {low} down to {high} Hz")
    # Audacity writes -1 for an edge that was not set.
    return (max(low, 0.0), high) if high > max(low, 0.0) else None
