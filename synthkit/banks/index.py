"""Which recordings a bank has, with their labels and annotations. No audio is opened here."""

import os
import re
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress, product
from pathlib import Path

from synthkit.banks.listing import (
    AUDIO_SUFFIXES,
    audio_files,
    composed,
    folder_labels,
    matching,
    rows_by_file,
)
from synthkit.banks.settings import BankSettings, Evidence, Where
from synthkit.banks.sofa import sofa_files, unpacked
from synthkit.errors import Key, SettingError, SynthkitError, unknown
from synthkit.formats.columns import ColumnMap, mapping_columns
from synthkit.formats.cuts import Cuts, is_cuts
from synthkit.formats.labels import (
    Annotation,
    Spellings,
    match_recordings,
    read_annotations,
    read_label_files,
    recording_name,
)
from synthkit.formats.labels.rows import annotations_in
from synthkit.formats.tables import Row, Table, read_table

Columns = dict[str, str]
Link = tuple[Evidence, str]
"""A sign that a file comes from a longer recording, and a key that all the files of that recording share."""
_WHOLE_AS_FLOAT = re.compile(r"\d{1,15}\.0+|\d(\.\d+)?[eE]\+\d\d?")
_RECORDING_COLUMN = re.compile(
    r"(group|recording|rec|fs|freesound|yt|youtube|video|xc|xenocanto)(id|name|no|nr|number)|group|recording"
    r"|recording(file|filename|path)"
    r"|(src|source|orig|original|parent|raw)((recording|audio|sound|wav|clip|video)?(file)?(id|name|path)?)"
)


@dataclass(slots=True, eq=False)
class BankFile:
    """One audio file of a bank."""

    bank: str
    file: str
    location: str
    """Its path as text, since making a `Path` for each would take much of the time to open a large bank."""
    label: str
    columns: Columns
    """Shared with other recordings, so never changed in place."""
    lacks_onset: bool = False
    lacks_offset: bool = False
    other_labels: Sequence[str] = ()
    """If the table lists several for the whole file."""
    rows: Sequence[Row] = ()
    """Those of the bank's table that name it."""
    group: str | None = None
    """Its kind and value, such as `site=north`, so that equal groups in two banks are one."""
    links: Sequence[Link] = ()
    annotations: Sequence[tuple[Annotation, Columns]] = ()
    unwanted: Set[Annotation] = frozenset()
    """Those that are unsure, or that the bank's `where` leaves out. They are no sources, but they may sound."""
    has_label_file: bool = False
    """Whether a label file or a row of regions names it, even with no event."""
    reviewed: Sequence[Annotation] | None = None
    """Its spans under the bank's `reviewed`, if that is a path."""

    @property
    def path(self) -> Path:
        return Path(self.location)


def same_value(cell: str) -> str:
    """One spelling for a number, so that a fold is the same as 1, 1.0 or "1". Other text stays as it is."""
    return f"{float(cell):.0f}" if _WHOLE_AS_FLOAT.fullmatch(cell) and float(cell).is_integer() else cell


def names_recordings(column: str) -> bool:
    """Whether a column's name says that it holds the recording which a file was cut from."""
    return bool(_RECORDING_COLUMN.fullmatch(re.sub(r"[\W_]+", "", column)))


def _locate(settings: BankSettings, key: Key) -> tuple[Path, Path | None]:
    """A bank's folder and its table."""
    if isinstance(spans := settings.reviewed, Path) and not os.path.exists(spans):  # noqa: PTH110 - never raises
        raise SettingError((*key, "reviewed"), f"{spans} does not exist; give a path, or `all`")
    if settings.starter:
        from synthkit.banks.distractors import distractors_folder
        from synthkit.banks.starter import starter_folder

        folder = starter_folder() if settings.starter in ("events", "ambiences") else distractors_folder()
        return folder / settings.starter, folder / f"{settings.starter}.csv"
    if settings.manifest:
        from synthkit.banks.manifest import locate

        try:
            location = locate(settings.manifest)
        except SynthkitError as error:
            raise SettingError((*key, "manifest"), str(error)) from None
        return location.folder, settings.table or location.table
    for name in ("path", "table", "annotations"):
        if (path := getattr(settings, name)) and not os.path.exists(path):  # noqa: PTH110 - never raises
            raise SettingError((*key, name), f"{path} does not exist. {settings.how_to_get or ''}".strip())
    if settings.table and settings.table.is_dir():
        raise SettingError((*key, "table"), f"{settings.table} is a folder, not a table")
    if settings.path and not settings.table and (files := sofa_files(settings.path)):
        return unpacked(files)
    folder = settings.path or Path(settings.table or "").parent
    if folder.suffix.lower() in AUDIO_SUFFIXES and folder.is_file() and not settings.table:
        return folder.parent, None
    if not folder.is_dir():
        raise SettingError((*key, "path"), f"{folder} is a file; give the folder that holds it")
    return folder, settings.table


class BankIndex:
    def __init__(self, name: str, settings: BankSettings, selected_by: Collection[str] = ()) -> None:
        """`selected_by` has the columns that pools and backgrounds name in their `where`."""
        self.name, self.settings, self._selected_by = name, settings, selected_by
        self.key: Key = ("banks", name)
        self.folder, table_path = _locate(settings, self.key)
        self.unread: dict[str, Path] = {}
        """For each recording whose only label file may be one that cannot be read, that file."""
        with mapping_columns(settings.columns, self.folder) as self._mapping:
            self.table = self._read_table(table_path) if table_path else None
            self._has_region_rows = self.table is not None and {"onset", "offset"} <= set(self.table.columns)
            self.annotated = self._has_region_rows or settings.annotations is not None
            self._label_column = self.column(settings.label_column, (*self.key, "label_column"))
            self.recordings = self._recordings()
            if self.annotated:
                self._add_annotations()
            if isinstance(settings.reviewed, Path):
                for recording, spans in self._labelled(settings.reviewed):
                    recording.reviewed = spans
        self._files = [recording.file for recording in self.recordings]
        if settings.rename:
            self._rename()
        if settings.where:
            self._keep_wanted_rows()
        if not self.recordings:
            hint = settings.how_to_get or ""
            raise SettingError(self.key, f"no audio files to use in {self.folder}. {hint}".strip())

    def _read_table(self, path: Path) -> Table:
        if not is_cuts(path):
            return read_table(path, ("path",), self._mapping)
        cuts = Cuts(path)
        self.folder = self.folder if self.settings.path or self.settings.manifest else cuts.folder
        return cuts.table(self._mapping)

    def ungrouped(self, kind: Evidence) -> set[str]:
        """The files that the recipe forbids to group by this kind of evidence."""
        patterns = self.settings.ungroup.get(kind)
        return matching(self._files, patterns, (*self.key, "ungroup", kind)) if patterns else set()

    def column(self, name: str, key: Key) -> str:
        """The key in `BankFile.columns` of a column that the recipe names."""
        column = self.table.column(name) if self.table else name.lower()
        known = {"label", "folder", "parent", *(self.table.columns if self.table else ())}
        if column not in known:
            hint = "" if self.table else f" (bank {self.name!r} has no `table`)"
            raise SettingError(key, unknown("column", name, known) + hint)
        return column

    def filter(self, where: Where, rows: Iterable[Columns], key: Key) -> list[bool]:
        """Which rows pass. A value that no row has is taken for a slip."""
        rows = list(rows)
        passes = [True] * len(rows)
        for name, values in where.items():
            column = self.column(name, (*key, "where", name))
            cells = [same_value(row[column]) for row in rows]
            wanted = set(map(same_value, values))
            for value in sorted(wanted.difference(cells)):
                raise SettingError((*key, "where", name), unknown("value", value, set(cells)))
            passes = [so_far and cell in wanted for so_far, cell in zip(passes, cells, strict=True)]
        return passes

    def _audio_files(self) -> list[str]:
        path = self.settings.path
        return [path.name] if path and path != self.folder else audio_files(self.folder)

    def _recordings(self) -> list[BankFile]:
        if self.table:
            rows = rows_by_file(self.table, self.folder, self._included)
            files = sorted(rows, key=composed)
        else:
            files = self._included(self._audio_files())
        parents = [file.rpartition("/")[0] for file in files]
        shared = {}
        for parent, own in folder_labels(parents, self.folder, self.settings.label_depth).items():
            folders = composed(parent).split("/")
            columns = {"label": own.label, "folder": folders[0], "parent": folders[-1]}
            shared[parent] = own.label, columns, own.lacks_onset, own.lacks_offset
        prefix = f"{self.folder}{os.sep}"
        recordings = [
            BankFile(self.name, file, prefix + file, *shared[parent])
            for file, parent in zip(files, parents, strict=True)
        ]
        if self.table:
            self._describe(recordings, self.table, rows)
        return recordings

    def _included(self, files: Collection[str]) -> list[str]:
        include, exclude = self.settings.include, self.settings.exclude
        kept = matching(files, include, (*self.key, "include")) if include else None
        dropped = matching(files, exclude, (*self.key, "exclude")) if exclude and files else ()
        return [file for file in files if (kept is None or file in kept) and file not in dropped]

    def _describe(self, recordings: list[BankFile], table: Table, rows_of: dict[str, list[Row]]) -> None:
        """Take each recording's columns, and its label unless the rows are regions, from its rows."""
        agreed = [column for column in [table.column(self.settings.split.by)] if column in table.columns]
        if not self._has_region_rows:
            agreed.append(self._label_column)
        for recording in recordings:
            recording.rows = rows = rows_of[recording.file]
            first = rows[0]
            recording.columns = recording.columns | first.cells
            if os.path.isabs(recording.file):  # noqa: PTH117
                recording.location = str(Path(recording.file))
            if not self._has_region_rows:
                recording.label = recording.columns[self._label_column]
                if not recording.label:
                    raise SynthkitError(f"{table.where(first)}: the label is empty")
                if self._label_column in first.cells and recording.label not in self.settings.rename:
                    recording.label, *others = table.labels(first, self._label_column) or [recording.label]
                    recording.other_labels = others or ()
            for row, column in product(rows[1:], agreed) if len(rows) > 1 else ():
                if row.cells.get(column) != first.cells.get(column):
                    raise SynthkitError(
                        f"{table.where(row)}: {recording.file} has {column} {row.cells[column]!r} here and "
                        f"{first.cells[column]!r} on line {first.line}; a recording can have only one"
                    )

    def _add_annotations(self) -> None:
        found = self._regions(self.table) if self.table and self._has_region_rows else {}
        if path := self.settings.annotations:
            for recording, annotations in self._labelled(path, besides=self.settings.reviewed):
                found.setdefault(recording, []).extend((each, {}) for each in annotations)
        for recording, pairs in found.items():
            pairs.sort(key=lambda pair: (pair[0].onset, pair[0].offset, pair[0].label))
            recording.annotations = [
                (each, recording.columns | row | {"label": each.label}) for each, row in pairs
            ]
            recording.unwanted = {each for each, _ in pairs if not each.is_sure}
            recording.has_label_file = True

    def _labelled(self, path: Path, besides: object = None) -> list[tuple[BankFile, list[Annotation]]]:
        """The recordings that a label table or folder names. It may hold `besides`, which is something else."""

        def read(file: Path, recording: str, columns: ColumnMap) -> dict[str, list[Annotation]]:
            is_other = file != path and besides != path and besides in (file, *file.parents)
            return {} if is_other else read_annotations(file, recording, columns)

        by_file = {recording.file: recording for recording in self.recordings}
        files = sorted({*self._audio_files(), *by_file})
        found = read_label_files(path, self._mapping, read)
        labels, spellings = found.labels, Spellings(files if found.unread else ())
        if path == self.settings.reviewed and len(files) == 1 and [*labels] == [recording_name(path.name)]:
            # The spans of the only recording, whatever their file is called.
            labels = {files[0]: labels.popitem()[1]}
        labels = match_recordings(labels, files, path)
        for name in found.unread:
            for file in spellings.files_for(recording_name(name)):
                if file in by_file and file not in labels:
                    self.unread[file] = path / name
        return [(by_file[file], annotations) for file, annotations in labels.items() if file in by_file]

    def _regions(self, table: Table) -> dict[BankFile, list[tuple[Annotation, Columns]]]:
        column, rows = self._label_column, []
        for recording in self.recordings:
            for row in recording.rows:
                rows.append(own := Row(row.line, row.cells | {"path": recording.file}))
                if column != "label" and row.cells["onset"]:
                    own.cells["label"] = (recording.columns | row.cells)[column]
        columns = table.columns if column == "label" else [*table.columns, "label"]
        cells = {table.where(row): row.cells for row in rows}
        group = self.settings.group.column if self.settings.group else None
        named = filter(None, (*self.settings.where, *self._selected_by, self.settings.split.by, group))
        understood = [column, *filter(names_recordings, columns), *map(table.column, named)]
        found = annotations_in(replace(table, columns=columns, rows=rows), "", understood)
        return {r: [(each, cells[each.where]) for each in found.get(r.file, ())] for r in self.recordings}

    def _keep_wanted_rows(self) -> None:
        """An annotated recording has a row per annotation, and stays if any of them does."""
        rows: list[tuple[BankFile, Annotation | None, Columns]] = []
        for recording in self.recordings:
            rows += [(recording, *each) for each in recording.annotations]
            if not recording.annotations:
                rows.append((recording, None, recording.columns))
            if recording.other_labels and self.table:
                listed = self.table.labels(recording.rows[0], self._label_column)
                rows += [(recording, None, recording.columns | {self._label_column: each}) for each in listed]
        passes = self.filter(self.settings.where, (columns for *_, columns in rows), self.key)
        for (recording, annotation, _), wanted in zip(rows, passes, strict=True):
            if annotation and not wanted:
                recording.unwanted |= {annotation}
        self.recordings = list(dict.fromkeys(recording for recording, *_ in compress(rows, passes)))

    def label_of(self, columns: Columns) -> str:
        """A region's label, as the recipe knows it."""
        label = columns[self._label_column]
        return self.settings.rename.get(label, label)

    def _rename(self) -> None:
        column = self._label_column
        known = {label for each in self.recordings for label in (each.label, *each.other_labels)}
        known.update(row.get(column, "") for each in self.recordings for _, row in each.annotations)
        if known and not (self.settings.include or self.settings.exclude):
            for label in sorted(self.settings.rename.keys() - known):
                raise SettingError((*self.key, "rename", label), unknown("label", label, known))
        for recording in self.recordings:
            labels = (recording.label, *recording.other_labels)
            recording.label, *others = dict.fromkeys(self.settings.rename.get(each, each) for each in labels)
            recording.other_labels = others
