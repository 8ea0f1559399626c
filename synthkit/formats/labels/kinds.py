"""The formats of label files: their base class and registry, then the built-in ones in the order asked."""

import codecs
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

from synthkit.clip import ERASED, to_gain
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import CANONICAL, ColumnMap, advice
from synthkit.formats.cuts import Cuts, is_cuts
from synthkit.formats.labels.direction_tables import direction_annotations, direction_columns
from synthkit.formats.labels.headerless import headerless_table, no_times, time_columns
from synthkit.formats.labels.other_columns import NUMBER
from synthkit.formats.labels.rows import UNKNOWN, UNNAMED_CLASS, Annotation, Annotations, annotations_in
from synthkit.formats.tables import Header, Row, Table, find_header, is_raven, table_text, table_under
from synthkit.runtime.files import read_json, read_text, taking_apart
from synthkit.runtime.registry import Class, Registry, is_built_in


class NotLabelsError(SynthkitError):
    """A file holds no labels, or a folder holds no label file. Such a file in a folder is passed over."""


@dataclass
class LabelFile:
    """A file that a `LabelFormat` is asked about. Its `text` and `table` are read once, when first used.

    Args:
        path: Where the file is.
        recording: The recording that the file is named after. Events that name no recording belong to it.
        mapping: What the user has said that columns hold.
    """

    path: Path
    recording: str
    mapping: ColumnMap

    @cached_property
    def text(self) -> str:
        """The file's content, read as UTF-8."""
        return table_text(self.path)

    @cached_property
    def header(self) -> Header:
        return find_header(self.path, self.text, ("onset", "offset"), self.mapping.by_name)

    @property
    def has_header(self) -> bool:
        return "onset" in self.header.columns and bool({"offset", "duration"} & set(self.header.columns))

    @cached_property
    def table(self) -> Table:
        """The file as a table, with or without a header."""
        if self.has_header:
            return table_under(self.path, self.text, self.header, self.mapping, self.mapping.by_name)
        names = {"path", "onset", "offset", "label"}.intersection(self.header.columns)
        if names == {"path"} and not time_columns(self.header.cells):
            raise NotLabelsError(no_times(self.path, self.header.line, self.header.cells))
        return headerless_table(self.path, self.text, self.mapping)


class LabelFormat(ABC):
    """One format of label files. A subclass sets `name` and `suffixes`, and defines `read`.

    Formats from other packages are asked before the built-in ones, and the first that claims a file reads it.
    See `register` for an example.
    """

    name: ClassVar[str]
    """The name in the registry, which is also that of the entry point."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings by which its files are found in a folder, in lower case and with the dot."""

    def claims(self, file: LabelFile) -> bool:
        """Whether the file is in this format. By default, its suffix decides."""
        return file.path.suffix.lower() in self.suffixes

    @abstractmethod
    def read(self, file: LabelFile) -> Annotations:
        """The file's events, by the name of their recording. An empty list says that a recording has none.

        Raises:
            NotLabelsError: If the file turns out to hold no labels.
            SynthkitError: If the file is malformed.
        """


FORMATS = Registry[LabelFormat]("label format", "synthkit.label_formats")


def register(kind: Class) -> Class:
    """Add a label format, so that it is read wherever synthkit takes labels. Use it as a decorator.

    An installed package can name the class in the entry-point group `synthkit.label_formats` instead.

    Args:
        kind: A subclass of `LabelFormat` with a `name`.

    Returns:
        The same class.

    Raises:
        SynthkitError: If it is no such subclass, or has the name of a built-in format.

    Example:
        >>> from pathlib import Path
        >>> from synthkit.formats import Annotation, LabelFormat, read_labels, register
        >>> @register
        ... class Clicks(LabelFormat):
        ...     name, suffixes = "clicks", (".clicks",)
        ...
        ...     def read(self, file):
        ...         times = map(float, file.text.split())
        ...         return {file.recording: [Annotation("click", time, time + 0.1) for time in times]}
        >>> _ = Path("night.clicks").write_text("1.5 4")
        >>> [click.onset for click in read_labels("night.clicks")["night"]]
        [1.5, 4.0]
    """
    return FORMATS.register(_checked(kind))


def _checked(kind: Class) -> Class:
    if not (isinstance(kind, type) and issubclass(kind, LabelFormat)) or isinstance(kind.suffixes, str):
        raise SynthkitError(f"{kind!r} must be a subclass of LabelFormat, with a tuple of `suffixes`")
    return kind


def label_formats() -> list[LabelFormat]:
    """In the order in which they are asked: other packages' first, since our plain table claims any file."""
    return _in_order(*FORMATS.values())


@cache
def _in_order(*kinds: type[LabelFormat]) -> list[LabelFormat]:
    return [_checked(kind)() for kind in sorted(kinds, key=is_built_in)]


TAG_NAMESPACES = ("tag_", "segment_")
"""How the names of JAMS's annotations of labelled spans begin."""
_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])([-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?)(?!\S)')
_TIMES_PER_ENTRY = {"IntervalTier": 2, "TextTier": 1}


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
    from synthkit.formats.scaper import scaper_layer, scaper_sounds  # reading a table needs no Pydantic

    with taking_apart(path, "a JAMS file of events"):
        record = (document.get("sandbox") or {}).get("synthkit")
        # Our own `scaper` annotation has the events as they were before augmentation, with the distractors.
        if record is None and (layer := scaper_layer(document)):
            sounds = enumerate(scaper_sounds(layer), 1)
            return [_jams_event(f"{path}:{n}", e["label"], e) for n, e in sounds if e["role"] == "foreground"]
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
            event = _jams_event(f"{path}:{number}", each["value"], each)
            yield replace(event, weight=share if is_soft else 1.0, unknown=given == UNKNOWN)


def _jams_event(where: str, value: str, observation: Any) -> Annotation:
    label, onset = unicodedata.normalize("NFC", value).strip() or UNNAMED_CLASS, float(observation["time"])
    return Annotation(label, onset, onset + float(observation["duration"]), where=where).checked()


@register
class LhotseCuts(LabelFormat):
    name = "lhotse"

    def claims(self, file: LabelFile) -> bool:
        return is_cuts(file.path)

    def read(self, file: LabelFile) -> Annotations:
        return annotations_in(Cuts(file.path).table(file.mapping, timed=True), file.recording)


@register
class TextGrid(LabelFormat):
    """The texts of one tier are the classes. Several tiers may be words and phones, or one for each class."""

    name = "textgrid"
    suffixes = (".textgrid",)

    def read(self, file: LabelFile) -> Annotations:
        tiers = _tiers(file.path)
        roles = {name: file.mapping.role_of(name) for name, _ in tiers}
        by_name = "tier" not in map(str.lower, roles) and file.mapping.role_of("tier") == "label"
        chosen = [(name, entries) for name, entries in tiers if roles[name] == "label"]
        tiers = chosen or [(name, entries) for name, entries in tiers if entries and not roles[name]]
        if len(tiers) > 1 and not (chosen or by_name):
            raise SynthkitError(
                f"{file.path}: has the tiers {some_of(repr(name) for name, _ in tiers)}; name each one whose "
                f"texts are classes in {advice(label='NAME')}; "
                f"if each tier is itself a class, add {advice(label='tier')}"
            )
        rows = (replace(row, label=name) if by_name and name else row for name, own in tiers for row in own)
        return {file.recording: [row.checked() for row in rows]}


def _tiers(path: Path) -> list[tuple[str, list[Annotation]]]:
    """Each tier's name, and its intervals or points that have a text.

    The long and the short form hold the same numbers and quoted texts in the same order, and all else in them is
    comment. Every count is checked, so that a file that was cut short is an error.
    """
    with taking_apart(path, "a complete TextGrid saved as a text file"):
        # Praat saves as UTF-16 as soon as a text is not ASCII.
        content = path.read_bytes() if path.is_file() else b""
        is_wide = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
        text = unicodedata.normalize("NFC", content.decode("utf-16") if is_wide else read_text(path))
        tokens = [match for match in _TOKEN.finditer(text) if match.lastindex][::-1]

        def take(kind: int) -> str:
            if not tokens or tokens[-1].lastindex != kind:
                line = text.count("\n", 0, tokens[-1].start() if tokens else None) + 1
                raise ValueError(f"expected {'a quoted text' if kind == 1 else 'a number'} on line {line}")
            return tokens.pop()[kind].replace('""', '"').strip()

        if not take(1).startswith("ooTextFile") or take(1) != "TextGrid":
            raise SynthkitError(f"{path}: not a TextGrid; in Praat, choose 'Save as text file'")
        *_, count = (take(2) for _ in range(3))
        tiers: list[tuple[str, list[Annotation]]] = []
        for _ in range(int(count)):
            kind, name, _, _, size = take(1), take(1), take(2), take(2), take(2)
            tiers.append((name, entries := []))
            for number in range(1, int(size) + 1):
                times = [float(take(2)) for _ in range(_TIMES_PER_ENTRY[kind])]
                if label := take(1):
                    entries.append(Annotation(label, times[0], times[-1], where=f"{path}:{number}"))
        if tokens:
            raise ValueError("it has more entries than its header states")
    return tiers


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
class DcaseDirections(LabelFormat):
    """The tables of DCASE's task 3. A user who says what the columns hold means another kind of table."""

    name = "dcase_directions"

    def claims(self, file: LabelFile) -> bool:
        is_mapped = any(name.isdigit() or role == "onset" for name, role in file.mapping.roles.items())
        return not is_mapped and direction_columns(file.path, file.text) is not None

    def read(self, file: LabelFile) -> Annotations:
        layout = direction_columns(file.path, file.text)
        assert layout
        return {file.recording: direction_annotations(file.path, file.text, layout)}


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
        for name, rows in found.items():
            found[name] = [replace(row, scored=True) for row in rows if row.label.lower() != "nocall"]
            if not file.has_header:  # for Audacity, BirdNET joins the scientific name and the common one
                found[name] = [replace(row, label=row.label.split(", ", 1)[-1]) for row in found[name]]
        return found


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
        with_unit = filter(cls._WITH_UNIT.fullmatch, table.columns)
        measured = (key for key in with_unit if any(NUMBER.match(row.cells[key]) for row in table.rows))
        own = [*filter(cls._OWN.fullmatch, table.columns), *measured]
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
                    raise table.error(
                        row, f"{table.written[key]!r} holds {row.cells[key]!r}, not POS, NEG or UNK"
                    )
                label = table.written[key] if mark else ""
                rows.append(Row(row.line, shared | {"label": label, "present": mark}))
        columns, said = [*others, "label", "present"], table.said | {"label": "label"}
        return annotations_in(replace(table, columns=columns, rows=rows, said=said), file.recording)


@register
class PlainTable(LabelFormat):
    """With a header, as DESED's, or without one, as Audacity's, URBAN-SED's, TUT's and MAESTRO's."""

    name = "table"
    suffixes = (".txt", ".tsv", ".csv", ".ann", ".lab")

    def claims(self, file: LabelFile) -> bool:
        return True

    def read(self, file: LabelFile) -> Annotations:
        return annotations_in(file.table, file.recording)
