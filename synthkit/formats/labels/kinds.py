"""The built-in formats of label files, in the order in which they are asked."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from synthkit.clip import ERASED, to_gain
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import CANONICAL, advice
from synthkit.formats.labels.base import LabelFile, LabelFormat, register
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
from synthkit.formats.tables import Row, Table, is_raven, table_under
from synthkit.plan import Seconds
from synthkit.runtime.files import read_json, taking_apart

TAG_NAMESPACES = ("tag_", "segment_")
"""How the names of JAMS's annotations of labelled spans begin."""


class NoEventsError(SynthkitError):
    """A JAMS file that has only other annotations, such as beats."""


@register
class Jams(LabelFormat):
    name = "jams"
    suffixes = (".jams",)

    def read(self, file: LabelFile) -> Annotations:
        return {file.recording: jams_events(file.path, read_json(file.path))}


def jams_events(path: Path, document: Any) -> list[Annotation]:
    """Scaper's foreground events, or else the first annotation of tags."""
    from synthkit.formats.scaper import scaper_events, scaper_layer  # reading a table needs no Pydantic

    with taking_apart(path, "a JAMS file of events"):
        record = (document.get("sandbox") or {}).get("synthkit")
        # Our own `scaper` annotation has the events as they were before augmentation, with the distractors.
        if record is None and (layer := scaper_layer(document)):
            events = scaper_events(path, layer)
            return [_jams_event(f"{path}:{n}", e.label, e.time, e.duration) for n, e in events.items()]
        for layer in document["annotations"]:
            if layer["namespace"].startswith(TAG_NAMESPACES):
                return list(_tagged_events(path, layer, record))
        if found := some_of(layer["namespace"] for layer in document["annotations"]):
            raise NoEventsError(f"{path}: no annotation of events (scaper, tag_* or segment_*), only {found}")
    return []


def _tagged_events(path: Path, layer: Any, record: Any) -> Iterator[Annotation]:
    """`record` is what synthkit wrote in the file's sandbox, or None in another program's file."""
    # In our files the confidence is mixup's share of the amplitude, unless the labels were soft before.
    # Some other programs write 0 throughout for a confidence that they do not have.
    is_soft = (record is None or record.get("soft")) and any(each.get("confidence") for each in layer["data"])
    is_mixed = record is not None and (layer.get("sandbox") or {}).get("content") == "events"
    # The tables also leave out a partner that is mixed in too faintly to hear.
    faintest = 0 if is_soft else to_gain(ERASED) if is_mixed else -1
    for number, each in enumerate(layer["data"], 1):
        given = each.get("confidence")
        share = float(given) if isinstance(given, int | float) and 0 <= given <= 1 else 1.0
        if share > faintest:
            event = _jams_event(
                f"{path}:{number}", each["value"], float(each["time"]), float(each["duration"])
            )
            yield replace(event, weight=share if is_soft else 1.0, unknown=given == UNKNOWN)


def _jams_event(where: str, value: str, time: Seconds, duration: Seconds) -> Annotation:
    label = unicodedata.normalize("NFC", value).strip() or UNNAMED_CLASS
    return Annotation(label, *checked_times(where, time, time + duration), where=where)


@register
class TextGrid(LabelFormat):
    """The texts of one tier are the classes. Several tiers may be words and phones, or one for each class."""

    name = "textgrid"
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
                annotations.append(Annotation(label, *checked_times(where, start, end), where=where))
        return {file.recording: annotations}


@register
class Rttm(LabelFormat):
    """Type, file, channel, onset, duration, word, subtype, speaker and confidence, split by spaces."""

    name = "rttm"
    suffixes = (".rttm",)
    _START = re.compile(
        r"^(SPEAKER|SPKR-INFO|NON-SPEECH|NON-LEX|LEXEME)([ \t]+\S+){7,9}[ \t]*$", re.MULTILINE
    )
    _CLASS_AT: ClassVar = {"SPEAKER": 7, "NON-SPEECH": 6, "NON-LEX": 6, "NOSCORE": 0}

    def claims(self, file: LabelFile) -> bool:
        return super().claims(file) or ("<NA>" in file.text and bool(self._START.search(file.text)))

    def read(self, file: LabelFile) -> Annotations:
        rows, class_at = [], self._CLASS_AT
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


@register
class AudioSetStrong(LabelFormat):
    """`segment_id` names the clip, and the times count from that clip's start."""

    name = "audioset"

    def claims(self, file: LabelFile) -> bool:
        has_names = {"segment_id", "start_time_seconds"} <= {cell.lower() for cell in file.header.cells}
        return has_names and file.has_header and "path" not in file.header.columns

    def read(self, file: LabelFile) -> Annotations:
        roles = {"segment_id": "path"} | file.mapping.by_name
        table = table_under(file.path, file.text, file.header, file.mapping, roles)
        return annotations_in(table, file.recording)


@register
class BirdNet(LabelFormat):
    """Its Raven, CSV, R and Audacity tables. A file with no detection gets one row of the class `nocall`."""

    name = "birdnet"
    _SETTINGS = ("lat", "lon", "week", "overlap", "sensitivity", "min_conf", "species_list", "model")

    def claims(self, file: LabelFile) -> bool:
        names = {cell.lower().replace("_", " ") for cell in file.header.cells}
        has_species = file.has_header and bool(names & {"common name", "species code"})
        return has_species or ".birdnet." in file.path.name.lower()

    def read(self, file: LabelFile) -> Annotations:
        table = Raven.without_measurements(file.table) if is_raven(file.table.columns) else file.table
        found = annotations_in(table, file.recording, self._SETTINGS, is_raven(table.columns))

        def detection(row: Annotation) -> Annotation:
            # For Audacity, BirdNET joins the scientific name and the common one.
            return replace(
                row, label=row.label if file.has_header else row.label.split(", ", 1)[-1], scored=True
            )

        return {
            name: [detection(row) for row in rows if row.label.lower() != "nocall"]
            for name, rows in found.items()
        }


@register
class Raven(LabelFormat):
    """A selection table. `Score` is a detector's, such as ours, and each selection is an event whatever it says."""

    name = "raven"
    _OWN = re.compile(
        r"selection|view|score|occupancy|.* rel(\.|ative)|(begin|end) (file|path|date|hour|clock time|date time)"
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


@register
class FewShot(LabelFormat):
    """DCASE's few-shot task: a column for each class, which holds POS, NEG or UNK."""

    name = "few_shot"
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


@register
class PlainTable(LabelFormat):
    """With a header, as DESED's, or without one, as Audacity's, URBAN-SED's, TUT's and MAESTRO's."""

    name = "table"
    suffixes = (".txt", ".tsv", ".csv", ".ann", ".lab")

    def claims(self, file: LabelFile) -> bool:
        return True

    def read(self, file: LabelFile) -> Annotations:
        return annotations_in(file.table, file.recording)
