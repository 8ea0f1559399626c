"""Whether the columns of a label table that we do not read can be left out.

No list of names is ever whole. So a column is left out only if its name or its cells show that it cannot say which
recording, which class, whether the event is there, or when. Any other stops the reading until the user maps it.
"""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import CANONICAL, TIMES, advice, stated_unit, words_in
from synthkit.formats.tables import Table

_AUDIO_SUFFIXES = "wav|wave|flac|ogg|oga|opus|mp3|aif|aiff|aifc|m4a|w64|rf64|caf|au"
AUDIO_ENDING = re.compile(rf"\.({_AUDIO_SUFFIXES})$", re.IGNORECASE)
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
NO_VALUE = {"", "NA", "NaN", "nan"}
"""How R and pandas fill an empty cell."""

_WHOLE = re.compile(r"[-+]?\d+([.,]0*)?")
_SHARE = re.compile(r"0?[.,]\d+|[01]([.,]0*)?|\d([.,]\d+)?[eE]-\d+")
_DIGIT = re.compile(r"\d")
_CLOCK = re.compile(r"\d:\d\d")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_YES = _set(
    "1 yes y true t pos positive present presence tp truepositive x ✓ ja oui si sí sim да 是 "
    "ok good right correct valid accept accepted confirmed keep"
)
_REJECTED = _set("fp falsepositive reject rejected wrong incorrect invalid deleted")
_NO = _REJECTED | _set("0 no n false f neg negative absent absence notpresent bad nein non nee não нет 否")
_UNSURE = _set("? unk unknown unsure uncertain maybe")

# Words in a column's name.
_DOUBTS = _set(
    "present presence absent absence valid validated validation verified verification correct corrected confirmed "
    "status verdict decision accepted reject rejected exclude excluded delete deleted discard ignore skip keep "
    "false negative fp not uncertain unsure certainty confidence conf prob probability likelihood score weight"
)
_REMARKS = _set(
    "note notes comment comments remark remarks description memo bemerkung bemerkungen kommentar notiz notizen "
    "remarque remarques commentaire commentaires nota notas comentario comentarios observaciones opmerking 备注 備考"
)
_PEOPLE = _set(
    "annotator annotators annotated labeller labeler observer reviewer analyst author user initials by"
)
_IDENTITIES = _PEOPLE | _set("credit url individual model version")
_DESCRIPTIONS = _IDENTITIES | _set(
    "licence license channel channels view proximity distance direction azimuth elevation salience "
    "quality snr loudness level amplitude power energy entropy rms db hz khz freq frequency bandwidth pitch peak "
    "center centre duration length rate samplerate sr sex age behaviour behavior count overlap "
    "overlapping clipped weather temperature wind rain humidity split fold subset"
)
_APPROVALS = _set("verified validated valid confirmed correct checked reviewed")
_CLASSES = _set(
    "label labels class species taxon genus family category type subtype subclass mid mids tag tags"
)
_FILES = _set(
    "file files filename path clip segment chunk recording rec audio wav video ytid track soundscape session take "
    "scene folder dir directory indir subfolder"
)
_PLACES = _set(
    "site location station place plot habitat country town lat latitude lon long longitude recorder device sensor "
    "mic microphone date day night week month year timezone deployment project dataset source"
)
_TIMES = _set("start begin onset offset end stop time shift delay lag origin position unit units timebase")
_OF_ROWS = _set("row unnamed selection event annotation")
_COUNTERS = _OF_ROWS | _set("id index idx no nr num number 0")
_EDITS = _set("created updated modified")
_ENDS = _set("start begin onset offset end stop shift")
_MEANINGS = {
    "path": "names the recording",
    "label": "holds the classes",
    "present": "says yes where the event is there and no where it is not",
    "weight": "is the probability that the event is there",
}


def presence(cell: str) -> bool | None:
    """Yes, no, or None for unknown.

    Raises:
        KeyError: If the cell is none of these.
    """
    word = _spelled(cell)
    if word not in _YES | _NO | _UNSURE:
        raise KeyError(cell)
    return None if word in _UNSURE else word in _YES


def _spelled(cell: str) -> str:
    return re.sub(r"[\s_-]|(?<=^[01])[.,]0*$", "", cell.casefold()) if cell != "-1" else "?"


def are_shares(cells: Collection[str]) -> bool:
    """Numbers from 0 to 1 that are not all written as whole ones."""
    return all(map(_SHARE.fullmatch, cells)) and not all(map(str.isdigit, cells))


class _Column:
    def __init__(self, table: Table, key: str) -> None:
        self.table, self.key, self.name = table, key, table.written.get(key, key)
        self.words = set(words_in(self.name))
        self.cells = [row.cells[key] for row in table.rows]
        self.values = set(self.cells) - NO_VALUE
        self.is_numeric = all(map(NUMBER.fullmatch, self.values))
        self.is_whole = self.is_numeric and all(map(_WHOLE.fullmatch, self.values))

    @cached_property
    def spelled(self) -> set[str]:
        return set(map(_spelled, self.values))

    @cached_property
    def is_flag(self) -> bool:
        if self.is_numeric:
            return self.spelled <= {"0", "1", "?"} and self.spelled != {"1"} and not self.words & _PLACES
        return self.spelled <= _YES | _NO | _UNSURE

    @cached_property
    def is_one_per_recording(self) -> bool:
        seen: dict[str, str] = {}
        pairs = zip(self.table.rows, self.cells, strict=True)
        return all(seen.setdefault(row.cells.get("path", ""), cell) == cell for row, cell in pairs if cell)

    @property
    def is_unique(self) -> bool:
        return len(self.values) == sum(cell not in NO_VALUE for cell in self.cells)

    @property
    def names_files(self) -> bool:
        return any(map(AUDIO_ENDING.search, self.values))

    @property
    def counts_rows(self) -> bool:
        """Ids that only tell apart the rows of a recording."""
        rows = self.table.rows
        ids = [(row.cells.get("path"), cell) for row, cell in zip(rows, self.cells, strict=True) if cell]
        if not self.words <= _COUNTERS or len(set(ids)) < len(ids):
            return False
        if self.words & _OF_ROWS or "path" in self.table.columns:
            return all(map(_DIGIT.search, self.values))
        # Had they numbered recordings, they could start anywhere, and the times would start again.
        timed = (row for row in rows if row.cells.get("onset", "") not in NO_VALUE)
        onsets = [self.table.number(row, "onset") for row in timed]
        return self.is_whole and self.cells[0] in ("0", "1") and onsets == sorted(set(onsets))

    @property
    def counts_sounds(self) -> bool:
        return self.is_whole and bool(self.words & {"n", "count"}) and not self.words & (_FILES | _PLACES)

    @property
    def may_name_recordings(self) -> bool:
        """Text or ids that vary, under a name that does not say that they are about the events."""
        is_about_events = self.words & (_REMARKS | _CLASSES | _EDITS) or self.key in self.table.rivals
        if len(self.values) < 2 or is_about_events:
            return False
        is_id = self.is_whole and bool(self.words & _IDENTITIES)
        return (is_id or not self.is_numeric) and not self.is_flag and not self.counts_rows

    @property
    def contradicts_labels(self) -> bool:
        """It has the classes too, but not always the row's own: a correction, or a second opinion."""
        labels = [row.cells.get("label", "") for row in self.table.rows]
        known, pairs = set(labels) - NO_VALUE, set(zip(self.cells, labels, strict=True))
        repeated = {label for cell, label in pairs if cell == label} - NO_VALUE
        differing = ((cell, label) for cell, label in pairs if cell != label and cell not in NO_VALUE)
        return not self.is_numeric and any(cell in known or label in repeated for cell, label in differing)

    def refuse(self, *roles: str, ignorable: bool = True) -> SynthkitError:
        mappable = (role for role in roles if role in _MEANINGS)
        ways = [f"if {self.name!r} {_MEANINGS[role]}, add {advice(**{role: self.name})}" for role in mappable]
        if "folder" in roles:
            ways.append("if it is part of the recording's name, join it to the file's")
        if "times" in roles:
            ways.append(
                "if it changes the times, apply it to them, so that they are seconds from the start of the file"
            )
        harmless = "every row means the same without it"
        if "label" in roles and "label" not in self.table.columns:
            harmless = "all rows are of one class" + " and one recording" * ("path" in roles)
        elif "path" in roles and "path" not in self.table.columns:
            harmless = "all rows are of one recording"
        ways += [f"only if {harmless}, add {advice(ignore=self.name)}"] * ignorable
        return SynthkitError(
            f"{self.table.path}: the column {self.name!r} is not understood, and could change what the rows mean "
            f"(it holds {some_of((repr(value[:40]) for value in sorted(self.values)), 4)}):\n  "
            + ";\n  ".join(ways)
        )


def check_other_columns(table: Table, read: Collection[str], of_one_recording: bool = False) -> None:
    """Refuse a column that could change the meaning of the rows, unless it is `read` or the user has mapped it.

    A table is `of_one_recording` if its format would name the files, were there several. So is one that lies
    beside the audio that it is named after.
    """
    has_recordings = "path" in table.columns or of_one_recording
    has_classes = any(row.cells.get("label") for row in table.rows)
    others = [_Column(table, key) for key in table.columns if key not in {*CANONICAL, *read, *table.said}]
    classes = [row.cells.get("label") for row in table.rows]
    others = [column for column in others if column.values and column.cells != classes]
    if has_classes and "label" not in table.said and (labels := _Column(table, "label")).is_flag:
        for column in others:
            if table.rivals.get(column.key) == "label" and not column.is_flag:
                raise SynthkitError(
                    f"{table.path}: {labels.name!r} seems to say yes or no, and {column.name!r} to hold the "
                    f"classes; if so, add {advice(label=column.name, present=labels.name)}"
                )
    # The surest cause first, since advice on another column is then of no use.
    for column in sorted(others, key=lambda column: not (column.names_files or column.words & _FILES)):
        if error := _doubt(column, has_recordings, has_classes):
            raise error
        if not has_recordings and column.may_name_recordings and not _is_beside_audio(table.path):
            raise column.refuse("path")


def _is_beside_audio(path: Path) -> bool:
    endings = f"{_AUDIO_SUFFIXES}|{_AUDIO_SUFFIXES.upper()}".split("|")
    return any(path.with_suffix(f".{ending}").is_file() for ending in endings)


def _doubt(column: _Column, has_recordings: bool, has_classes: bool) -> SynthkitError | None:
    """By the words of its name, with what its cells must then show."""
    table, words, rival = column.table, column.words, column.table.rivals.get(column.key)
    has_paths = "path" in table.columns
    may_be_classes = "label" not in table.columns and not column.is_numeric and all(column.cells)
    if column.spelled & _REJECTED or (column.counts_sounds and "0" in column.spelled):
        return column.refuse(*["present"] * column.is_flag)
    if words & _REMARKS:
        return column.refuse("label") if may_be_classes else None
    if "onset" in table.columns and _moves_times(column, rival):
        return column.refuse("times")
    approves = (
        words & _APPROVALS and not words & {"not", "false"} and set(map(_spelled, column.cells)) <= _YES
    )
    if rival in TIMES or approves or column.counts_sounds:
        return None
    if words & _PEOPLE and column.is_flag:
        return column.refuse("present")
    if words & _PEOPLE and column.contradicts_labels and "label" not in table.said:
        return column.refuse("label")
    # `verified_by` holds a name, and `reviewer_status` a verdict.
    if "by" in words or (words & _PEOPLE and not words & _DOUBTS):
        return None
    if words & _DOUBTS:
        return column.refuse(*["weight"] * are_shares(column.values), *["present"] * column.is_flag)
    if words & _DESCRIPTIONS and not column.names_files and (column.is_numeric or not words & _FILES):
        return column.refuse("label") if may_be_classes and not words & {"view", "channel", "split"} else None
    if rival == "path" or words & _FILES or column.names_files:
        if not has_paths:
            return column.refuse("path", ignorable=column.is_unique and not column.names_files)
        is_source = "source" in words or (column.is_unique and "id" in words and column.is_whole)
        if column.is_one_per_recording or is_source:
            return None
        return column.refuse("path" if column.names_files else "folder")
    if column.counts_rows:
        return None
    if column.is_flag:
        return column.refuse("present", *["path"] * (not has_recordings and column.is_numeric))
    if rival == "label" or words & _CLASSES:
        if not has_classes or ("label" not in table.said and column.contradicts_labels):
            return column.refuse("label", ignorable=has_classes or len(column.values) == 1)
        return None
    is_date = not words & _PLACES and all(map(_DATE.fullmatch, column.values))
    if is_date or all(map(_CLOCK.search, column.values)):
        return None
    if words & _PLACES and not (may_be_classes and "source" in words):
        return None if column.is_one_per_recording else column.refuse("folder" if has_paths else "path")
    return _doubt_by_cells(column, has_recordings, has_classes)


def _doubt_by_cells(column: _Column, has_recordings: bool, has_classes: bool) -> SynthkitError | None:
    """For a name that says nothing to us."""
    if are_shares(column.values) and not column.is_whole:
        return column.refuse("weight")
    if column.is_numeric and not column.is_whole:
        return None  # a measurement
    if not (has_recordings and has_classes):
        return column.refuse(*["label"] * (not has_classes), *["path"] * (not has_recordings))
    if column.contradicts_labels:
        return column.refuse("label")
    # Two values may be yes and no in any language, unless they are seen to go with the recordings.
    recordings = len({row.cells.get("path") for row in column.table.rows})
    if column.is_one_per_recording and (len(set(column.cells)) != 2 or 1 < recordings < len(column.cells)):
        return None
    is_prose = column.is_unique and any(len(value.split()) > 2 for value in column.values)
    is_id = column.is_unique and len(column.values) > 2 and all(map(_DIGIT.search, column.values))
    if is_prose or is_id or (column.is_whole and len(column.values) > 3):
        return None
    return column.refuse(*["folder"] * ("path" in column.table.columns))


def _moves_times(column: _Column, rival: str | None) -> bool:
    """A second start or end, an origin or a unit. The same times in another unit, or a clock's, change nothing."""
    words, table = column.words, column.table
    if words & {"unit", "units", "timebase"}:
        units = {stated_unit(value) for value in column.values} - {None}
        return bool(units - {table.per_second.get("onset", 1)}) and not column.is_numeric
    if rival in TIMES and rival != "duration":
        same = column.cells == [row.cells[rival] for row in table.rows]
        in_seconds = stated_unit(column.name) in (None, 1)
        return column.is_numeric and in_seconds and not same and rival not in table.said
    if words & _DESCRIPTIONS and (not words & _ENDS or words & {"hz", "khz", "freq", "frequency", "pitch"}):
        return False
    return bool(words & _TIMES) and column.is_numeric and bool(re.search("[1-9]", "".join(column.values)))
