"""The labels that one file holds: a table with or without a header, or JAMS."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from synthkit.clip import ERASED, to_gain
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import ColumnChoice, mapping_columns
from synthkit.formats.tables import DELIMITERS, Row, Table, find_header, records, table_text, table_under
from synthkit.formats.text import read_json, taking_apart
from synthkit.plan import Band, Seconds

UNNAMED_CLASS = "event"
"""The label of events in a file that names no class at all."""
AUDIO_ENDING = re.compile(r"\.(wave?|flac|og[ga]|opus|mp3|aif[fc]?|m4a|w64|rf64|caf|au)$", re.IGNORECASE)
SCAPER_NAMESPACES = ("scaper", "sound_event")
"""The second is Scaper 0.1's."""
TAG_NAMESPACES = ("tag_", "segment_")
"""How the names of JAMS's annotations of labelled spans begin."""
_FLOAT_NOISE = 1e-6
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_NO_VALUE = {"", "NA", "NaN", "nan"}
"""How R and pandas fill the row of a recording with no event."""
_AUDACITY_BAND = "\\"
_NEVER_CLASSES = ("path", "scene", "view", "begin file", "begin path", "end file", "end path")


@dataclass(frozen=True, slots=True)
class Annotation:
    """One event as a label file gives it, before it is checked against its audio."""

    file: str | None
    """The recording, if the row names one."""
    label: str
    onset: Seconds
    offset: Seconds
    band: Band | None = None
    scene: str | None = None
    where: str = ""
    """`path:line`; in JAMS, the observation's number stands for the line."""
    weight: float = 1.0
    """Below 1 for a soft label or a detector's confidence."""
    unknown: bool = False
    """The annotator could not tell whether the class sounds here."""

    @property
    def is_sure(self) -> bool:
        """Whether it is a stretch of sound that is more likely there than not."""
        return not self.unknown and self.weight >= 0.5 and self.offset > self.onset


class NotLabelsError(SynthkitError):
    """A table about recordings, with neither times nor classes."""


class NoEventsError(SynthkitError):
    """A JAMS file that has only other annotations, such as beats."""


def read_annotations(path: Path, recording: str, columns: ColumnChoice = None) -> dict[str, list[Annotation]]:
    """Annotations by recording. Those that name none belong to `recording`."""
    if path.suffix.lower() == ".jams":
        return {recording: jams_events(path, read_json(path))}
    text = table_text(path)
    with mapping_columns(columns, path) as mapping:
        header = find_header(path, text, ("onset", "offset"), mapping)
    names = set(header.columns)
    if "onset" in names and names & {"offset", "duration"}:
        return annotations_in(table_under(path, text, header), recording)
    if "path" in names and not names & {"onset", "offset", "label"} and not _time_columns(header.cells):
        raise NotLabelsError(_no_times(path, header.line, header.cells))
    return annotations_in(_headerless(path, text), recording)


def _no_times(path: Path, line: int, cells: list[str]) -> str:
    return (
        f"{path}:{line}: expected a header that names onset and offset, or a row with both in seconds, "
        f"split at tabs, commas or semicolons; found {some_of(repr(cell[:40]) for cell in cells)}"
    )


def _checked(where: str, onset: Seconds, offset: Seconds) -> tuple[Seconds, Seconds]:
    if -_FLOAT_NOISE <= onset < offset < math.inf and offset > 0:
        return max(onset, 0.0), offset
    if offset < onset:
        raise SynthkitError(f"{where}: the offset, {offset} s, is before the onset, {onset} s")
    if offset == onset:
        raise SynthkitError(f"{where}: the event at {onset} s has no length; give it an end, or delete it")
    raise SynthkitError(f"{where}: the event runs from {onset} to {offset} s, outside any recording")


def annotations_in(table: Table, recording: str) -> dict[str, list[Annotation]]:
    names_files = "path" in table.columns
    has_offsets = "offset" in table.columns
    has_bands = "low_hz" in table.columns and "high_hz" in table.columns
    names_classes = any(row.cells.get("label") and row.cells["onset"] not in _NO_VALUE for row in table.rows)
    found: dict[str, list[Annotation]] = {} if names_files else {recording: []}
    origin = str(table.path)
    for row in table.rows:
        cells, where = row.cells, f"{origin}:{row.line}"
        file, label = cells.get("path"), cells.get("label")
        if file == "":
            raise SynthkitError(f"{where}: the row names no recording")
        annotations = found.setdefault(file or recording, [])
        if cells["onset"] in _NO_VALUE and {label or "", cells.get("offset", "")} <= _NO_VALUE:
            continue
        onset = table.number(row, "onset")
        offset = table.number(row, "offset") if has_offsets else onset + table.number(row, "duration")
        if names_classes and not label:
            raise SynthkitError(f"{where}: the event has no label, though others in the file have")
        onset, offset = _checked(where, onset, offset)
        band = _band(table, row) if has_bands else None
        scene = cells.get("scene") or None
        annotations.append(Annotation(file, label or UNNAMED_CLASS, onset, offset, band, scene, where))
    if not names_classes and "label" not in table.columns:
        _refuse_unread_classes(table)
    return found


def _refuse_unread_classes(table: Table) -> None:
    """A column of words under a name that we do not know may well be the classes."""
    for column in table.columns:
        cells = (row.cells[column] for row in table.rows)
        if column not in _NEVER_CLASSES and any(cell and not _NUMBER.fullmatch(cell) for cell in cells):
            raise SynthkitError(
                f"{table.path}: no column named 'label'; if {column!r} holds the classes, rename it, "
                "and if there is only one class, add an empty 'label' column"
            )


def _band(table: Table, row: Row) -> Band | None:
    if not (row.cells["low_hz"] or row.cells["high_hz"]):
        return None
    low, high = table.number(row, "low_hz"), table.number(row, "high_hz")
    if 0 < high < low:
        raise SynthkitError(f"{table.where(row)}: the band runs from {low} down to {high} Hz")
    # Audacity writes -1 for an edge that was not set.
    return (max(low, 0.0), high) if high > max(low, 0.0) else None


def _time_columns(cells: list[str]) -> list[str]:
    """The columns of a headerless row, told by where its two times stand. Empty if it has none."""
    numeric = [_NUMBER.fullmatch(cell) is not None for cell in cells[:4]]
    if numeric == [True, True, True, False] and cells[0].isdigit() and cells[3]:
        numeric[0] = False  # a recording named 001
    for before, pair in enumerate(pairwise(numeric)):
        if all(pair):
            return [*("path", "scene")[:before], "onset", "offset", "label"]
    return []


def _headerless(path: Path, text: str) -> Table:
    """URBAN-SED, Audacity and the TUT forms: [file, [scene,]] onset, offset[, label]."""
    delimiter, columns = "\t", []
    for candidate in DELIMITERS + " ":
        with suppress(SynthkitError):
            layouts = (_time_columns(cells) for _, cells in records(path, text, candidate))
            columns = next(filter(None, layouts), [])
        if columns:
            delimiter = candidate
            break
    untimed = not columns
    if untimed:
        columns = ["path", "scene", "onset", "offset", "label"]
    width, names_files = len(columns), columns[0] == "path"
    rows: list[Row] = []
    for line, cells in records(path, text, delimiter):
        if cells[0] == _AUDACITY_BAND and rows and len(cells) >= 3:
            rows[-1].cells.update(low_hz=cells[1], high_hz=cells[2])
            continue
        is_file_name = AUDIO_ENDING.search(cells[0])
        if untimed and not is_file_name:
            raise SynthkitError(_no_times(path, line, find_header(path, text, ()).cells))
        is_title = not any(cells[1:]) and not (is_file_name if names_files else _NUMBER.match(cells[0]))
        if is_title and not rows:
            continue
        if not rows and any(cells[width - 3 : width - 1]) and not any(map(_NUMBER.fullmatch, cells)):
            raise SynthkitError(_no_times(path, line, cells))
        if delimiter == " ":
            cells[width - 1 :] = [" ".join(cells[width - 1 :]).strip()]
        # TUT adds a source and an identifier, and detectors add a score; after commas it may be a split cell.
        if delimiter == "," and any(cells[width:]) and "scene" not in columns:
            raise SynthkitError(
                f"{path}:{line}: more cells than {', '.join(columns)}; add a header row, "
                "and put quotes around a cell that holds a comma"
            )
        named = dict(zip(columns, cells + [""] * width, strict=False), low_hz="", high_hz="")
        if names_files:
            named["path"] = named["path"].replace("\\", "/")
        rows.append(Row(line, named))
    table = Table(path, [*columns, "low_hz", "high_hz"] if rows else ["onset", "offset"], rows, delimiter)
    table.drop_summary_rows()
    return table


def jams_events(path: Path, document: Any) -> list[Annotation]:
    with taking_apart(path, "a JAMS file of events"):
        layers = document["annotations"]
        placed = [layer for layer in layers if layer["namespace"] in SCAPER_NAMESPACES]
        tagged = [layer for layer in layers if layer["namespace"].startswith(TAG_NAMESPACES)]
        if layers and not (placed or tagged):
            found = some_of(layer["namespace"] for layer in layers)
            raise NoEventsError(f"{path}: no annotation of events (scaper, tag_* or segment_*), only {found}")
        if ours := "synthkit" in (document.get("sandbox") or ()):
            placed = []  # ours hold the extents before augmentation, distractors included
        annotations = []
        for layer in (placed or tagged)[:1]:
            weighted = ours and (layer.get("sandbox") or {}).get("content") == "events"
            for number, observation in enumerate(layer["data"], 1):
                value, where = observation["value"], f"{path}:{number}"
                if placed and value["role"] != "foreground":
                    continue
                if weighted and observation["confidence"] <= to_gain(ERASED):
                    continue  # a partner mixed in too faintly to hear, which the tables leave out too
                onset = float(observation["time"])
                times = _checked(where, onset, onset + float(observation["duration"]))
                label = unicodedata.normalize("NFC", value["label"] if placed else value).strip()
                annotations.append(Annotation(None, label or UNNAMED_CLASS, *times, where=where))
    return annotations
