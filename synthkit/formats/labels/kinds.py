"""The formats of label files, one class each, and the reading of one file by the first that claims it."""

import re
import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from synthkit.clip import ERASED, to_gain
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import CANONICAL, ColumnMap, advice
from synthkit.formats.labels.base import NotLabelsError
from synthkit.formats.labels.headerless import headerless_table, no_times, time_columns
from synthkit.formats.labels.other_columns import NUMBER
from synthkit.formats.labels.rows import (
    UNKNOWN,
    UNNAMED_CLASS,
    Annotation,
    Annotations,
    annotations_in,
    checked_times,
)
from synthkit.formats.labels.textgrid import read_tiers
from synthkit.formats.tables import Header, Row, Table, find_header, is_raven, table_text, table_under
from synthkit.runtime.files import read_json, taking_apart

SCAPER_NAMESPACES = ("scaper", "sound_event")
"""The second is Scaper 0.1's."""
TAG_NAMESPACES = ("tag_", "segment_")
"""How the names of JAMS's annotations of labelled spans begin."""


class NoEventsError(SynthkitError):
    """A JAMS file that has only other annotations, such as beats."""


@dataclass
class LabelFile:
    """A file on its way through the formats, each part of which is worked out once."""

    path: Path
    recording: str
    """Owns the rows that name none."""
    mapping: ColumnMap

    @cached_property
    def text(self) -> str:
        return table_text(self.path)

    @cached_property
    def header(self) -> Header:
        return find_header(self.path, self.text, ("onset", "offset"), self.mapping.by_name)

    @property
    def has_header(self) -> bool:
        return "onset" in self.header.columns and bool({"offset", "duration"} & set(self.header.columns))

    @cached_property
    def table(self) -> Table:
        if self.has_header:
            return table_under(self.path, self.text, self.header, self.mapping, self.mapping.by_name)
        names = set(self.header.columns)
        if (
            "path" in names
            and not names & {"onset", "offset", "label"}
            and not time_columns(self.header.cells)
        ):
            raise NotLabelsError(no_times(self.path, self.header.line, self.header.cells))
        return headerless_table(self.path, self.text, self.mapping)


class Format(ABC):
    suffixes: tuple[str, ...] = ()
    """Those by which its files are found in a folder, in lower case."""

    def claims(self, file: LabelFile) -> bool:
        return file.path.suffix.lower() in self.suffixes

    @abstractmethod
    def read(self, file: LabelFile) -> Annotations: ...


class Jams(Format):
    suffixes = (".jams",)

    def read(self, file: LabelFile) -> Annotations:
        return {file.recording: jams_events(file.path, read_json(file.path))}


class TextGrid(Format):
    """The texts of one tier are the classes. Several tiers may be words and phones, or one for each class."""

    suffixes = (".textgrid",)

    def read(self, file: LabelFile) -> Annotations:
        tiers = read_tiers(file.path)
        roles = {tier.name: file.mapping.role_of(tier.name) for tier in tiers}
        by_name = "tier" not in map(str.lower, roles) and file.mapping.role_of("tier") == "label"
        chosen = [tier for tier in tiers if roles[tier.name] == "label"]
        tiers = chosen or [tier for tier in tiers if tier.entries and not roles[tier.name]]
        if len(tiers) > 1 and not (chosen or by_name):
            raise SynthkitError(
                f"{file.path}: has the tiers {some_of(repr(tier.name) for tier in tiers)}; name each one whose "
                f"texts are classes in {advice(label='NAME')}; "
                f"if each tier is itself a class, add {advice(label='tier')}"
            )
        annotations = []
        for tier in tiers:
            for number, start, end, text in tier.entries:
                where, label = f"{file.path}:{number}", tier.name if by_name and tier.name else text
                annotations.append(Annotation(None, label, *checked_times(where, start, end), where=where))
        return {file.recording: annotations}


class Rttm(Format):
    """Type, file, channel, onset, duration, word, subtype, speaker and confidence, split by spaces."""

    suffixes = (".rttm",)
    _START = re.compile(
        r"^(SPEAKER|SPKR-INFO|NON-SPEECH|NON-LEX|LEXEME)([ \t]+\S+){7,9}[ \t]*$", re.MULTILINE
    )
    _CLASS_AT = (("SPEAKER", 7), ("NON-SPEECH", 6), ("NON-LEX", 6), ("NOSCORE", 0))

    def claims(self, file: LabelFile) -> bool:
        return super().claims(file) or ("<NA>" in file.text and bool(self._START.search(file.text)))

    def read(self, file: LabelFile) -> Annotations:
        rows, class_at = [], dict(self._CLASS_AT)
        for line, text in enumerate(file.text.split("\n"), 1):
            cells = ["" if cell == "<NA>" else cell for cell in text.partition(";;")[0].split()]
            if not cells or cells[0] == "SPKR-INFO" or file.mapping.role_of(cells[0]) == "ignore":
                continue
            if not 8 <= len(cells) <= 10:
                raise SynthkitError(
                    f"{file.path}:{line}: RTTM has 8 to 10 fields in a line, not {len(cells)}"
                )
            if cells[0] not in class_at:
                raise SynthkitError(
                    f"{file.path}:{line}: lines of the type {cells[0]!r} are not read; "
                    f"if they are not the events, add {advice(ignore=cells[0])}"
                )
            is_unknown = cells[0] == "NOSCORE"
            named = {"path": cells[1].replace("\\", "/"), "onset": cells[3], "duration": cells[4]}
            named["label"] = UNNAMED_CLASS if is_unknown else cells[class_at[cells[0]]] or cells[0].lower()
            rows.append(Row(line, named | {"confidence": UNKNOWN if is_unknown else "".join(cells[8:9])}))
        if not rows:
            return {file.recording: []}
        return annotations_in(Table(file.path, list(rows[0].cells), rows, " ", said={"label": "label"}), "")


class AudioSetStrong(Format):
    """`segment_id` names the clip, and the times count from that clip's start."""

    def claims(self, file: LabelFile) -> bool:
        return {"segment_id", "start_time_seconds"} <= {cell.lower() for cell in file.header.cells}

    def read(self, file: LabelFile) -> Annotations:
        if not file.has_header or "path" in file.header.columns:
            return annotations_in(file.table, file.recording)
        roles = {"segment_id": "path"} | file.mapping.by_name
        return annotations_in(
            table_under(file.path, file.text, file.header, file.mapping, roles), file.recording
        )


class FewShot(Format):
    """DCASE's few-shot task: a column for each class, which holds POS, NEG or UNK."""

    _MARKS = frozenset(("POS", "NEG", UNKNOWN))
    _VERDICTS = ("present", "presence", "status", "result", "verdict")

    def _classes(self, table: Table) -> list[str]:
        free = (key for key in table.columns if key not in {*CANONICAL, *table.said, *self._VERDICTS})
        return [key for key in free if any(row.cells[key].upper() in self._MARKS for row in table.rows)]

    def claims(self, file: LabelFile) -> bool:
        return file.has_header and "label" not in file.table.columns and bool(self._classes(file.table))

    def read(self, file: LabelFile) -> Annotations:
        table, classes, rows = file.table, self._classes(file.table), []
        others = [key for key in table.columns if key not in classes]
        for row in table.rows:
            shared = {key: row.cells[key] for key in others}
            for key in classes:
                if (mark := row.cells[key].upper()) not in self._MARKS and row.cells["onset"]:
                    raise SynthkitError(
                        f"{table.where(row)}: {table.written[key]!r} holds {row.cells[key]!r}, not POS, NEG or UNK"
                    )
                label = table.written[key] if mark else ""
                rows.append(Row(row.line, shared | {"label": label, "present": mark}))
        long = replace(
            table, columns=[*others, "label", "present"], rows=rows, said=table.said | {"label": "label"}
        )
        return annotations_in(long, file.recording)


class Raven(Format):
    """A selection table. `Score` is a detector's, such as ours, and each selection is an event whatever it says."""

    _OWN = re.compile(
        r"selection|view|score|occupancy|(begin|end) (file|path|date|hour|clock time|date time)"
    )
    _WITH_UNIT = re.compile(r".*\((?![01]\W+[01]\)).+\)")

    def claims(self, file: LabelFile) -> bool:
        return is_raven(file.header.columns)

    def read(self, file: LabelFile) -> Annotations:
        return annotations_in(self.without_measurements(file.table), file.recording, of_one_recording=True)

    @classmethod
    def without_measurements(cls, table: Table) -> Table:
        def is_measured(key: str) -> bool:
            return bool(cls._WITH_UNIT.fullmatch(key)) and any(
                NUMBER.match(row.cells[key]) for row in table.rows
            )

        own = [key for key in table.columns if cls._OWN.fullmatch(key) or is_measured(key)]
        return replace(table, said=dict.fromkeys(own, "ignore") | table.said)


class BirdNet(Format):
    """Its Raven, CSV, R and Audacity tables. A file with no detection gets one row of the class `nocall`."""

    _SETTINGS = ("lat", "lon", "week", "overlap", "sensitivity", "min_conf", "species_list", "model")

    def claims(self, file: LabelFile) -> bool:
        names = {cell.lower().replace("_", " ") for cell in file.header.cells}
        return bool(
            ".birdnet." in file.path.name.lower()
            or (file.has_header and names & {"common name", "species code"})
        )

    def read(self, file: LabelFile) -> Annotations:
        table = Raven.without_measurements(file.table) if is_raven(file.table.columns) else file.table
        found = annotations_in(table, file.recording, self._SETTINGS, is_raven(table.columns))
        # For Audacity, it joins the scientific name and the common one.
        return {
            name: [
                replace(
                    row, label=row.label if file.has_header else row.label.split(", ", 1)[-1], scored=True
                )
                for row in rows
                if row.label.lower() != "nocall"
            ]
            for name, rows in found.items()
        }


class PlainTable(Format):
    """With a header, as DESED's, or without one, as Audacity's, URBAN-SED's, TUT's and MAESTRO's."""

    suffixes = (".txt", ".tsv", ".csv", ".ann", ".lab")

    def claims(self, file: LabelFile) -> bool:
        return True

    def read(self, file: LabelFile) -> Annotations:
        return annotations_in(file.table, file.recording)


FORMATS: tuple[Format, ...] = (
    Jams(),
    TextGrid(),
    Rttm(),
    AudioSetStrong(),
    BirdNet(),
    Raven(),
    FewShot(),
    PlainTable(),
)
"""In the order in which they are asked."""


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
            # In ours the confidence is mixup's share of the amplitude, unless the labels were soft before.
            is_soft = bool(document["sandbox"]["synthkit"].get("soft")) if ours else not placed
            # Some programs write 0 throughout for a confidence that they do not have.
            is_soft &= any(each.get("confidence") for each in layer["data"])
            mixed = ours and not is_soft and (layer.get("sandbox") or {}).get("content") == "events"
            for number, observation in enumerate(layer["data"], 1):
                value, confidence, where = (
                    observation["value"],
                    observation.get("confidence"),
                    f"{path}:{number}",
                )
                if placed and value["role"] != "foreground":
                    continue
                share = (
                    float(confidence) if isinstance(confidence, int | float) and 0 <= confidence <= 1 else 1.0
                )
                if (is_soft and not share) or (mixed and share <= to_gain(ERASED)):
                    continue  # absent, or a partner mixed in too faintly to hear, which the tables leave out too
                onset = float(observation["time"])
                times = checked_times(where, onset, onset + float(observation["duration"]))
                label = (
                    unicodedata.normalize("NFC", value["label"] if placed else value).strip() or UNNAMED_CLASS
                )
                weight = share if is_soft else 1.0
                annotations.append(
                    Annotation(None, label, *times, where=where, weight=weight, unknown=confidence == UNKNOWN)
                )
    return annotations
