"""Reading label files, and matching them to audio."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import basename, normpath, splitext
from typing import SupportsFloat, TypeVar

from synthkit.clip import END_TOLERANCE, Event
from synthkit.errors import SynthkitError, some_of, unknown
from synthkit.formats.columns import ColumnChoice, ColumnMap, mapping_columns
from synthkit.formats.labels import kinds  # noqa: F401 - registers the built-in formats
from synthkit.formats.labels.kinds import LabelFile, LabelFormat, NotLabelsError, label_formats
from synthkit.formats.labels.other_columns import AUDIO_ENDING, check_other_columns
from synthkit.formats.labels.rows import Annotation, Annotations, ConfidenceColumns
from synthkit.formats.labels.writing import label_lines
from synthkit.formats.tables import Row, Table, read_table
from synthkit.plan import Seconds
from synthkit.runtime.files import taking_apart
from synthkit.runtime.registry import is_built_in

__all__ = ["Annotation", "events_within", "label_lines", "read_labels"]

Item = TypeVar("Item")


POINT: Seconds = 0.001
"""The length that a point label gets as an event in audio. It then fills one frame of a model's targets."""

_UNREAD = re.compile(
    r"\.(jsonl?|xml|eaf|svl|trs|cha|stm|ctm|srt|vtt|xlsx?|ods|parquet|mat|aup3?|data)$", re.IGNORECASE
)
"""Files that often hold labels, in formats that are not built in."""
_NOT_LABELS = re.compile(
    r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e|credits|BirdNET_analysis_params|BirdNET_\w+\.list)\.\w+$)",
    re.IGNORECASE,
)
TOOL_ENDING = re.compile(
    r"((\.Table\.\d+)?\.selections|\.BirdNET\.(selection\.table|results(\.r)?))$", re.IGNORECASE
)
"""What Raven and BirdNET put between a recording's name and the suffix."""
_ANY_ENDING = re.compile(r"\.\w+$")

Reader = Callable[[Path, str, ColumnMap], Annotations]


@dataclass
class LabelFiles:
    labels: Annotations = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Why each file of a folder was passed over that may hold labels, by its path there."""


def label_suffixes() -> tuple[str, ...]:
    """The endings of the files that some format reads."""
    return tuple(dict.fromkeys(suffix for each in reversed(label_formats()) for suffix in each.suffixes))


def read_annotations(path: Path, recording: str, columns: ColumnChoice = None) -> Annotations:
    """One file's annotations by recording. Those that name none belong to `recording`."""
    with mapping_columns(columns, path) as mapping:
        file = LabelFile(path, recording, mapping)
        kind = _format_of(file)
        found = kind.read(file) if is_built_in(kind) else _read_checked(kind, file)
    # Raven and BirdNET name a table after its recording, so one with no rows says that it has no events.
    return found or ({recording: []} if TOOL_ENDING.search(path.stem) else {})


def _format_of(file: LabelFile) -> LabelFormat:
    formats, suffix = label_formats(), file.path.suffix.lower()
    # A suffix that only other packages' formats have, such as .json, is never taken for a table's.
    owners = [each for each in formats if suffix in each.suffixes]
    for each in owners if owners and not any(map(is_built_in, owners)) else formats:
        if each.claims(file):
            return each
    raise NotLabelsError(f"{file.path}: not in the format {some_of(repr(each.name) for each in owners)}")


def _read_checked(kind: LabelFormat, file: LabelFile) -> Annotations:
    """Hold another package's format to the rules that ours follow."""
    with taking_apart(file.path, f"a label file in the format {kind.name!r}"):
        found = kind.read(file)
        for name, rows in found.items():
            located = (replace(row, where=row.where or f"{file.path}:{n}") for n, row in enumerate(rows, 1))
            found[name] = [row.checked() for row in located]
    return found


def read_labels(path: str | Path, *, columns: ColumnChoice = None) -> Annotations:
    """Read one label file, or a folder of them, in any format that is built in or registered.

    **Folders.** Files that end in `.txt`, `.tsv`, `.csv`, `.ann`, `.lab`, `.rttm`, `.TextGrid` and `.jams` are read
    at any depth. Hidden files, and README, licence and credits files, are ignored. If a recording has both a table
    and a JAMS file, the table is read; two tables are an error. Other formats, such as `.json`, `.eaf` and `.xlsx`,
    and tables with neither times nor classes, are not read. `evaluate` lists them in a note. For `augment` and
    `recordings`, such a file is an error if it is named after a recording that has no other labels.

    **Formats.** In a file that names no class, every event is labelled `event`.

    - Plain tables may have `duration` instead of `offset`, and the columns `weight` and `present`.
    - Audacity: the frequency lines give the event's band.
    - TUT: a later `mixture` and its identifier are ignored.
    - Raven: a selection that is listed once for each view is one event. A table over several files needs `File
      Offset (s)`, and `Begin Path` or `Begin File`. Where `Species` is empty, the class comes from the next column
      of classes, such as `Annotation`. `Score` is not read.
    - BirdNET: `nocall` is not an event. The class is the species code, or else the common name. Its Audacity file
      must keep `.BirdNET.` in its name.
    - AudioSet: `segment_id`, `start_time_seconds`, `end_time_seconds`, `label` and optionally `present`. A
      `NOT_PRESENT` row is not an event.
    - DCASE few-shot: `Audiofilename`, `Starttime`, `Endtime`, and a column for each class with `POS`, `NEG` or
      `UNK`.
    - RTTM: the class of a `SPEAKER` line is the speaker, and that of `NON-SPEECH` or `NON-LEX` is the subtype.
      `NOSCORE` is unknown for every class. Other types, except `SPKR-INFO`, are an error until you `ignore` them.
    - TextGrid, in the long or the short text form: the texts of intervals and points are the classes. If several
      tiers have texts, choose one with `label=NAME`, or use the tiers' names as the classes with `label=tier`.
    - JAMS: from synthkit's own files, the labels. From others, the foreground events of the first `scaper` or
      `sound_event` annotation, or else the first `tag_*` or `segment_*` annotation, with its confidence as the
      weight.
    - Weak labels: a column named `labels`, `event_labels`, `classes` or `tags` holds lists, with quotes around a
      class that has a comma. So does a column such as `label` that has `Bell,Alarm` beside `Bell`, unless it is
      named in `label=COLUMN`.

    **Column names.** These are also understood. The first name of each line takes priority, unless its column of
    files or classes is empty. Two equally likely names, such as `class` and `species`, are an error until you
    choose.

    - `path`: `filepath`, `filename`, `file`, `audio_file`, `slice_file_name`, `fname`, `Begin Path`, `Begin File`.
      In label files with times, also `wav`, `audio`, `recording` and `recording_id`.
    - `label`: `event_label`, `class`, `species`, `Species Code`, `Common Name`, `category`, `annotation`, `event`,
      `Scientific Name`.
    - `onset`, `offset`: `event_onset`, `event_offset`, `Begin Time (s)`, `End Time (s)`. In label files, also
      `start`, `end`, `start_time` and `end_time`. A unit may follow, as in `start_ms`.
    - `weight`: `probability`, `relevance`, and for a detector's output, `confidence` and `score`.
    - `present`: `is_present`, `presence`. Its cells say yes, no or unknown, as `1`, `false`, `POS` and `UNK` do.
    - `low_hz`, `high_hz`: `Low Freq (Hz)`, `High Freq (Hz)`, `fmin`, `fmax`.
    - `scene`, `licence`: `scene_label`, `license`.

    **Other columns** are ignored if they hold notes, annotators, row ids, measurements, descriptions such as
    `quality` or `call_type`, the same times in another unit, dates or clock times. So is anything with one value
    for each file, in a table that names its files. These are errors until `columns` explains them:

    - Yes and no, a cell such as `rejected`, a count of 0, a second opinion on the class, or a name such as `valid`,
      `status` or `deleted`.
    - Something that differs between the rows of one file, such as a second folder or a few words of unknown
      meaning.
    - A second start or offset, a column of units, or unknown numbers from 0 to 1.
    - In a table with no column of files or of classes, any words or whole numbers that could be that column. Even
      `individual` or `annotator` could name the recordings, so they are ignored only in a Raven table, or in a
      table that lies beside the audio file that it is named after.

    The known names are mostly English. Other numbers with decimals are taken for measurements, so if a column
    shifts the times, add it to the times yourself.

    **Saved files** may have any line ending, a byte-order mark, titles above the header (within the first 30 rows),
    empty rows, spaces around cells, and backslashes in paths. Without a header, spaces may separate the cells.
    Quoting follows CSV, but between tabs, a quote that does not enclose its whole cell is text. A Markdown code
    fence around the table is accepted, and text after it is an error. A summary row is skipped if it has no class,
    its name has no extension where the others have one, and its figures are a sum, mean or count of the others; a
    row that could also be a recording is an error. `1,234` is read as 1.234 if the table has semicolons or other
    decimal commas. Otherwise it is an error, as is `1.234` among decimal commas. Cells stay text, so a class may be
    `NA` or `007`. An offset before its onset, and an event with no class among labelled ones, are errors.

    Args:
        path: The file or the folder.
        columns: What a table's columns hold, as in `{"path": "clip", "ignore": ["site"]}`.

    Returns:
        A list of `Annotation` for each recording, by its name as written. Points, soft labels and unknown
        spans are included. Rows that say that an event is absent are not.

    Raises:
        SynthkitError: If a file is malformed, or has a column that is not understood and could matter.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("dawn.txt").write_text("0.5 1.25 wren")
        >>> (wren,) = sk.formats.read_labels("dawn.txt")["dawn"]
        >>> wren.label, wren.onset, wren.offset
        ('wren', 0.5, 1.25)
    """
    return read_label_files(Path(path), columns).labels


def read_label_files(path: Path, columns: ColumnChoice = None, read: Reader = read_annotations) -> LabelFiles:
    """As `read_labels`, with the files of a folder that were not read."""
    with mapping_columns(columns, path) as mapping:
        if not path.is_dir():
            return LabelFiles(read(path, recording_name(path.name), mapping))
        names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        names = [name for name in names if not _NOT_LABELS.search(name)]
        suffixes = label_suffixes()
        unread = (name for name in names if _UNREAD.search(name) and not name.lower().endswith(suffixes))
        result = LabelFiles(unread={name: f"{splitext(name)[1]} files are not read" for name in unread})
        names = [name for name in names if name.lower().endswith(suffixes)]
        tables = {recording_name(name) for name in names if not name.lower().endswith(".jams")}
        origins: dict[str, str] = {}
        for name in names:
            own = recording_name(name)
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
            reasons = some_of(map(": ".join, result.unread.items()), 3, "; ")
            passed = f". Not read: {reasons}" if reasons else ""
            raise NotLabelsError(f"{path}: holds no label files ({', '.join(suffixes)}){passed}")
    return result


def recording_name(label_file: str) -> str:
    """The recording that a label file belongs to by its name, without the audio's ending."""
    return unicodedata.normalize("NFC", TOOL_ENDING.sub("", splitext(label_file)[0]))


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
            raise SynthkitError(f"{where}: {name!r} could be any of {some_of(fits)}; write its full path")
        elif names.setdefault(fits[0], name) != name:
            raise SynthkitError(
                f"{where}: {names[fits[0]]!r} and {name!r} both match the audio file {fits[0]!r}; "
                "use the same name for a recording everywhere"
            )
        else:
            matched[fits[0]] = annotations
    if missing:
        (where, name), *others = missing
        rest = f" Also without audio: {some_of((name for _, name in others), 5)}" if others else ""
        raise SynthkitError(f"{where}: {unknown('recording', name, files)}{rest}")
    return matched


def events_within(annotations: Iterable[Annotation], duration: Seconds, cut: bool = False) -> list[Event]:
    """Turn a recording's annotations into events that lie within its audio.

    Args:
        annotations: One recording's, as `read_labels` gives them.
        duration: The recording's length in seconds.
        cut: Whether a label may pass the end by any amount. Otherwise it may by 0.1 s.

    Returns:
        The events with their weights, cut at the end. A point lasts 1 ms, and unknown spans are left out.

    Raises:
        SynthkitError: If the duration is not above 0, or a label passes the end by more than is allowed.

    Example:
        >>> from synthkit.formats import Annotation, events_within
        >>> events_within([Annotation("dog", 9.0, 10.05)], duration=10.0)
        [Event(label='dog', onset=9.0, offset=10.0, weight=1.0)]
    """
    if not (isinstance(duration, SupportsFloat) and duration > 0):
        raise SynthkitError(f"the duration is {duration!r}; it must be a number of seconds above 0")
    events, late = [], []
    for row in annotations:
        if row.offset > duration + END_TOLERANCE and not cut:
            late.append(f"{row.where}: {row.label!r} runs from {row.onset:g} to {row.offset:g} s")
        elif row.onset < duration and not row.unknown:
            offset = row.offset if row.offset > row.onset else row.onset + POINT
            event = Event(row.label, row.onset, offset, row.weight, band=row.band, direction=row.direction)
            events.append(
                event if offset <= duration else event.part(row.onset, duration, row.onset, duration)
            )
    if late:
        raise SynthkitError(
            f"labels run past the end of their audio, which lasts {duration:g} s; "
            "check that they are in seconds and belong to this recording:\n  " + some_of(late, 5, "\n  ")
        )
    return events


def read_weak(path: Path, columns: ColumnChoice = None) -> dict[str, list[str]]:
    """As `read_weak_weights`, without the weights."""
    return {name: list(weights) for name, weights in read_weak_weights(path, columns).items()}


def read_weak_weights(path: Path, columns: ColumnChoice = None) -> dict[str, dict[str, float]]:
    """Each recording's classes, from one row or several. A class weighs 1 unless the table gives a weight."""
    table = read_table(path, ("path", "label"), columns)
    table.said["label"] = "labels"
    confidence = ConfidenceColumns(table)
    check_other_columns(table, confidence.columns)
    classes: dict[str, dict[str, float]] = {}
    for row in table.rows:
        own, labels = classes.setdefault(_recording(table, row), {}), table.labels(row)
        weight, is_unknown = confidence.of(row) if labels else (0, False)
        if is_unknown:
            raise table.error(row, "a weak label cannot be unknown; leave the recording out")
        own.update({label: weight for label in labels if weight > own.get(label, 0)})
    return classes


def read_durations(path: Path, columns: ColumnChoice = None) -> dict[str, float]:
    """Each recording's length in seconds."""
    table = read_table(path, ("path", "duration"), columns)
    durations: dict[str, float] = {}
    for row in table.rows:
        name, duration = _recording(table, row), table.number(row, "duration")
        if duration <= 0:
            raise table.error(row, f"the duration must be above 0, not {duration:g}")
        if durations.setdefault(name, duration) != duration:
            raise table.error(row, f"{name!r} lasts {duration} s here, {durations[name]} s above")
    return durations


def _recording(table: Table, row: Row) -> str:
    if not row.cells["path"]:
        raise table.error(row, "the row names no recording")
    return row.cells["path"]
