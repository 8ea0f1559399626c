"""Label files: reading them, matching them to audio, and writing them.

The writers return text, since they run once per generated clip.
"""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, normpath, splitext
from typing import TypeVar

from synthkit.clip import END_TOLERANCE, Event
from synthkit.errors import SynthkitError, some_of, unknown
from synthkit.formats.annotations import AUDIO_ENDING, Annotation, NotLabelsError, read_annotations
from synthkit.formats.columns import ColumnChoice, mapping_columns
from synthkit.formats.tables import Row, Table, read_table
from synthkit.plan import Seconds

__all__ = [
    "STRONG_HEADER",
    "WEAK_HEADER",
    "Annotation",
    "Spellings",
    "events_within",
    "in_other_folder",
    "label_lines",
    "match_recordings",
    "read_durations",
    "read_labels",
    "read_weak",
    "strong_rows",
    "tsv_row",
    "weak_row",
]

Item = TypeVar("Item")

STRONG_HEADER = "filename\tonset\toffset\tevent_label\n"
WEAK_HEADER = "filename\tevent_labels\n"

LABEL_SUFFIXES = (".txt", ".tsv", ".csv", ".ann", ".lab", ".jams")
_NOT_LABELS = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e|credits)\.\w+$)", re.IGNORECASE)
_RAVEN_ENDING = re.compile(r"(\.Table\.\d+)?\.selections$", re.IGNORECASE)
_ANY_ENDING = re.compile(r"\.\w+$")
_BREAKS_TSV = re.compile(r'[\t\n\r"]')
_BREAKS_LIST = re.compile(r'[,\n\r"]')


@dataclass
class LabelFiles:
    labels: dict[str, list[Annotation]] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Why each file of a folder was passed over that may hold labels, by its path there."""


def read_labels(
    path: Path,
    read: Callable[..., dict[str, list[Annotation]]] = read_annotations,
    columns: ColumnChoice = None,
) -> dict[str, list[Annotation]]:
    """Read one table, or a folder of one file per recording, keyed by each recording's name as written."""
    return read_label_files(path, columns, read).labels


def read_label_files(
    path: Path,
    columns: ColumnChoice = None,
    read: Callable[..., dict[str, list[Annotation]]] = read_annotations,
) -> LabelFiles:
    with mapping_columns(columns, path) as mapping:
        if not path.is_dir():
            return LabelFiles(read(path, _recording_name(path.name), mapping))
        names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        names = [
            name for name in names if name.lower().endswith(LABEL_SUFFIXES) and not _NOT_LABELS.search(name)
        ]
        tables = {_recording_name(name) for name in names if not name.lower().endswith(".jams")}
        result = LabelFiles()
        origins: dict[str, str] = {}
        for name in names:
            own = _recording_name(name)
            if name.lower().endswith(".jams") and own in tables:
                continue  # Scaper and synthkit write each clip's labels in both forms
            try:
                found = read(path / name, own, mapping)
            except NotLabelsError as error:
                result.unread[name] = str(error)
                continue
            for recording, annotations in found.items():
                if origins.setdefault(recording, name) != name:
                    raise SynthkitError(
                        f"{path}: both {origins[recording]} and {name} label {recording!r}; keep only one"
                    )
                result.labels[recording] = annotations
        if not result.labels:
            raise SynthkitError(f"{path}: holds no label files ({', '.join(LABEL_SUFFIXES)})")
    return result


def _recording_name(label_file: str) -> str:
    return unicodedata.normalize("NFC", _RAVEN_ENDING.sub("", splitext(label_file)[0]))


def _spellings(name: str, ending: re.Pattern[str]) -> tuple[str, str, str, str]:
    """From the most exact to the loosest."""
    whole = normpath(unicodedata.normalize("NFC", name))
    bare = ending.sub("", whole)
    return whole, bare, basename(whole), basename(bare)


class Spellings:
    """Audio files, to be found by the names that tables give them."""

    def __init__(self, files: Iterable[str]) -> None:
        self._indexes: list[dict[str, list[str]]] = [{}, {}, {}, {}]
        for file in files:
            for index, spelling in zip(self._indexes, _spellings(file, _ANY_ENDING), strict=True):
                index.setdefault(spelling, []).append(file)

    def files_for(self, name: str) -> list[str]:
        """Those that fit a name best."""
        spellings = zip(self._indexes, _spellings(name, AUDIO_ENDING), strict=True)
        fits = next((index[key] for index, key in spellings if key in index), [])
        return [file for file in fits if not in_other_folder(name, file)] or fits if len(fits) > 1 else fits


def in_other_folder(name: str, file: str) -> bool:
    """Whether a name and a file that it fits both give folders, and those differ."""
    one, other = f"/{_spellings(name, AUDIO_ENDING)[1]}", f"/{_spellings(file, _ANY_ENDING)[1]}"
    return not (one.endswith(other) or other.endswith(one))


def match_recordings(
    labels: dict[str, list[Item]], files: Sequence[str], origin: Path
) -> dict[str, list[Item]]:
    """Key the labels read from `origin` by the audio files that they name. Unnamed files are left out."""
    spellings = Spellings(files)
    matched: dict[str, list[Item]] = {}
    names: dict[str, str] = {}
    missing = []
    for name, annotations in labels.items():
        fits = spellings.files_for(name)
        where = annotations[0].where if annotations and isinstance(annotations[0], Annotation) else origin
        if not fits:
            missing.append((where, name))
        elif len(fits) > 1:
            raise SynthkitError(f"{where}: {name!r} could be any of {some_of(fits)}; write its whole path")
        elif names.setdefault(fits[0], name) != name:
            raise SynthkitError(
                f"{where}: {names[fits[0]]!r} and {name!r} both match the audio file {fits[0]!r}; "
                "name each recording one way"
            )
        else:
            matched[fits[0]] = annotations
    if missing:
        (where, name), *others = missing
        rest = f" Also without audio: {some_of((name for _, name in others), 5)}" if others else ""
        raise SynthkitError(f"{where}: {unknown('recording', name, files)}{rest}")
    return matched


def events_within(annotations: Iterable[Annotation], duration: Seconds, cut: bool = False) -> list[Event]:
    """The events of a recording, cut at its end. Unless `cut`, passing it by more than rounding is an error."""
    events, late = [], []
    for annotation in annotations:
        if annotation.offset > duration + END_TOLERANCE and not cut:
            late.append(annotation)
        elif annotation.onset < duration:
            events.append(Event(annotation.label, annotation.onset, min(annotation.offset, duration)))
    if late:
        rows = (
            f"{each.where}: {each.label!r} runs from {each.onset:g} to {each.offset:g} s" for each in late
        )
        raise SynthkitError(
            f"labels run past the end of their audio, which lasts {duration:g} s; "
            "check that they are in seconds and belong to this recording:\n  " + some_of(rows, 5, "\n  ")
        )
    return events


def read_weak(path: Path) -> dict[str, list[str]]:
    """Each recording's classes, joined by commas in one row or given in several."""
    table = read_table(path, ("path", "label"))
    classes: dict[str, dict[str, None]] = {}
    for row in table.rows:
        try:
            listed = next(csv.reader([row.cells["label"]], skipinitialspace=True))
        except csv.Error:
            raise SynthkitError(f"{table.where(row)}: join the classes by commas, on one line") from None
        classes.setdefault(_recording(table, row), {}).update(dict.fromkeys(map(str.strip, listed)))
    return {name: [label for label in found if label] for name, found in classes.items()}


def read_durations(path: Path) -> dict[str, float]:
    """Each recording's length in seconds."""
    table = read_table(path, ("path", "duration"))
    durations: dict[str, float] = {}
    for row in table.rows:
        name, duration = _recording(table, row), table.number(row, "duration")
        if duration <= 0:
            raise SynthkitError(f"{table.where(row)}: the duration must be above 0, not {duration:g}")
        if durations.setdefault(name, duration) != duration:
            raise SynthkitError(
                f"{table.where(row)}: {name!r} lasts {duration} s here, {durations[name]} s above"
            )
    return durations


def _recording(table: Table, row: Row) -> str:
    if not row.cells["path"]:
        raise SynthkitError(f"{table.where(row)}: the row names no recording")
    return row.cells["path"]


def _quoted(text: str, if_holding: re.Pattern[str] = _BREAKS_TSV) -> str:
    return '"' + text.replace('"', '""') + '"' if if_holding.search(text) else text


def tsv_row(*cells: object) -> str:
    """One line of tab-separated cells, quoted where needed. Floats get six decimals."""
    return (
        "\t".join(f"{cell:.6f}" if isinstance(cell, float) else _quoted(str(cell)) for cell in cells) + "\n"
    )


def label_lines(events: Iterable[Event]) -> str:
    """Onset, offset and label with no header, as URBAN-SED and Audacity have them."""
    return "".join(map(_label_line, events))


def _label_line(event: Event) -> str:
    return f"{event.onset:.6f}\t{event.offset:.6f}\t{_quoted(event.label)}\n"


def strong_rows(filename: str, events: Iterable[Event]) -> str:
    """A clip's rows under `STRONG_HEADER`. A clip with no event is one row with three empty fields."""
    name = _quoted(filename)
    return "".join([f"{name}\t{_label_line(event)}" for event in events]) or f"{name}\t\t\t\n"


def weak_row(filename: str, labels: Iterable[str]) -> str:
    """A clip's row under `WEAK_HEADER`: each class once, in the order given."""
    return tsv_row(filename, ",".join(_quoted(label, _BREAKS_LIST) for label in dict.fromkeys(labels)))
