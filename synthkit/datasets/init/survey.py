"""Telling how a folder is laid out: its classes, its splits, and its tables and label files."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, splitext
from typing import Any

from synthkit.banks.index import BankIndex, names_recordings, same_value
from synthkit.banks.listing import AUDIO_SUFFIXES, audio_files, by_key, composed, files_in, spelled_alike
from synthkit.datasets.check.listing import unused_time_columns
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import ColumnMap
from synthkit.formats.labels import TOOL_ENDING, Spellings, label_suffixes, match_recordings, read_labels
from synthkit.formats.labels.kinds import NotLabelsError
from synthkit.formats.tables import Table, read_table
from synthkit.runtime.files import checked_path

BankData = dict[str, Any]
"""A bank's settings, as a recipe has them."""

_SPLIT_WORDS = {
    "train": "train(ing)?",
    "validate": "val(id(ate|ation)?)?|dev",
    "test": "test(ing)?|eval(uation)?",
}
_SPLIT_COLUMNS = ("split", "set", "subset", "folder")
_BACKGROUND_FOLDER = re.compile(r"(backgrounds?|ambiences?|_background_noise_)/", re.IGNORECASE)


def audio_in(folder: str | Path) -> tuple[Path, list[str]]:
    if not (path := checked_path(folder).expanduser()).is_dir():
        cause = "is a file; give its folder" if path.exists() else "no such folder"
        raise SynthkitError(f"{folder}: {cause}")
    if not (files := audio_files(path)):
        raise SynthkitError(f"{folder}: holds no audio files, at any depth")
    return path.resolve(), files


def event_settings(
    folder: Path,
    files: list[str],
    columns: dict[str, list[str]],
    reviewed: str | Path | None,
    apart: Sequence[Path],
    notes: list[str],
) -> tuple[BankData, Path | None]:
    """The bank of events, and any folder of backgrounds beside them, as with Scaper's `background`.

    The folders `apart` have another use, and are left out if they lie in this one.
    """
    inner = [each for each in apart if folder in each.parents]
    prefixes = tuple(dict.fromkeys(f"{each.relative_to(folder).as_posix()}/" for each in inner))
    files = [file for file in files if not file.startswith(prefixes)]
    found = [match[1] for file in files if (match := _BACKGROUND_FOLDER.match(file))]
    beside = found[0] if 0 < len(found) < len(files) else ""
    backgrounds, exclude = (folder / beside, [f"{glob.escape(beside)}/*"]) if beside else (None, [])
    labels = _label_settings(folder, files, ColumnMap(columns), notes, [reviewed, backgrounds, *inner])
    if "table" not in labels:  # which names the bank's files itself
        exclude += [f"{glob.escape(composed(prefix))}*" for prefix in prefixes]
    # A few files beside the classes' folders would make a class named after the whole collection.
    loose = [file for file in files if "/" not in file]
    in_folders = sum("/" in file and file.partition("/")[0] != beside for file in files)
    if not labels and 0 < len(loose) < in_folders:
        exclude += map(composed, loose)
        notes.append(f"Left out, because they are not in a class's folder: {some_of(map(repr, loose), 5)}.")
    settings = {"path": folder, **labels, "reviewed": reviewed, "columns": columns, "exclude": exclude}
    return {key: value for key, value in settings.items() if value}, backgrounds


def background_settings(
    backgrounds: str | Path, columns: dict[str, list[str]], reviewed: str | Path | None, notes: list[str]
) -> BankData:
    """The bank of backgrounds, which avoids whatever its own label files mark."""
    (folder, files), mapping = audio_in(backgrounds), ColumnMap(columns)
    settings = {"path": folder} | _label_settings(folder, files, mapping, notes)
    # Only those of the user's columns that its own tables have.
    kept = {
        role: [n for n in own if n.strip().lower() not in mapping.unused] for role, own in columns.items()
    }
    if len(settings) > 1 and any(kept.values()):
        settings["columns"] = {role: names for role, names in kept.items() if names}
    return settings | ({"reviewed": "all"} if reviewed == "all" and "annotations" in settings else {})


def one_spelling(index: BankIndex) -> dict[str, str]:
    """A `rename` that gives `dog bark` and `Dog_Bark` the spelling that most sources have."""
    counts: Counter[str] = Counter()
    for recording in index.recordings:
        if index.annotated:
            counts.update(index.label_of(row) for _, row in recording.annotations)
        else:
            counts.update((recording.label, *recording.other_labels))
    alike = spelled_alike(label for label, _ in counts.most_common())
    return {other: usual for usual, *others in alike for other in others}


def split_named(word: str) -> str | None:
    """The split that a folder or a cell such as `eval` stands for."""
    return next((split for split, words in _SPLIT_WORDS.items() if re.fullmatch(words, word.lower())), None)


def stated_split(index: BankIndex) -> BankData | None:
    """The division that folders such as `train` and `eval`, a column of such words, or folds already make."""

    def values(column: str) -> list[str]:
        cells = {same_value(recording.columns.get(column, "")) for recording in index.recordings}
        return sorted(cells, key=lambda cell: (len(cell), cell))

    for column in _SPLIT_COLUMNS:
        named = {value: split_named(value) for value in values(column)}
        splits = {split: [value for value in named if named[value] == split] for split in _SPLIT_WORDS}
        if all(named.values()) and splits["train"] and (splits["validate"] or splits["test"]):
            if column == "folder" and not splits["validate"]:
                fractions = {"train": 0.8, "validate": 0.2, "test": 0}
                pin = {"test": [f"{value}/*" for value in splits["test"]]}
                return {"by": "auto", "fractions": fractions, "pin": pin}
            return {"by": column} | {split: own for split, own in splits.items() if own}
    if len(folds := values("fold")) < 3 or not all(folds):
        return None
    held = max(len(folds) // 5, 1)
    train, validate, test = folds[: -2 * held], folds[-2 * held : -held], folds[-held:]
    return {"by": "fold", "train": train, "validate": validate, "test": test}


_NEVER_LABELS = re.compile(
    r"(readme|licen[cs]e|credits|copying|attribution|birdnet_analysis_params)(\.\w+)?$|^(thumbs\.db|desktop\.ini)$"
    r"|\.(png|jpe?g|gif|svg|tiff?|pdf|md|rst|html?|docx?|ya?ml|py|ipynb|r|m|sh|log|asd|pkf?|reapeaks|sfk)$"
)


@dataclass
class _Found:
    tables: list[Table] = field(default_factory=list)
    """With a row for each file or region, and its label."""
    facts: list[Table] = field(default_factory=list)
    """With no labels, but with every file's recording or split."""
    timed: list[Path] = field(default_factory=list)
    empty: list[Path] = field(default_factory=list)
    """Label files that name recordings and no events."""
    unread: list[str] = field(default_factory=list)
    """Why each file is not read."""
    foreign: list[str] = field(default_factory=list)
    """Files in formats that synthkit does not read."""


def _label_settings(
    folder: Path, files: list[str], columns: ColumnMap, notes: list[str], besides: Sequence[object] = ()
) -> BankData:
    """A `table`, `annotations`, both or, if folders name the labels, neither. The paths `besides` are passed over."""
    found = _survey(folder, files, columns, besides)
    regions = [table.path for table in found.tables if {"onset", "offset"} <= set(table.columns)]
    settings: BankData = {}
    used: list[Path] = []
    if found.timed or len(regions) > 1:
        used = found.timed + regions + found.empty
        settings["annotations"] = Path(os.path.commonpath(used))
    if tables := found.facts if used else found.tables or found.facts:
        best = max(tables, key=lambda table: (table.path in regions, len(table.rows)))
        used, settings["table"] = [*used, best.path], best.path
    if spare := [table.path.name for table in (*found.tables, *found.facts) if table.path not in used]:
        notes.append(f"A bank can have only one table, so these are not used: {some_of(spare)}.")
    if found.empty and "annotations" not in settings:
        notes.append(f"Not used, since they label no event: {some_of((p.name for p in found.empty), 5)}.")
    if found.unread:
        notes.append(f"Not read as labels: {some_of(found.unread, 3, '; ')}")
    if formats := by_key((splitext(name)[1].lower(), name) for name in found.foreign):
        names = "; ".join(some_of(own, 3) for own in formats.values())
        notes.append(
            f"Not read, though they may hold labels: {names}. "
            "If they do, save them as a table with the columns path, onset, offset and label."
        )
    return settings


def _survey(folder: Path, files: list[str], columns: ColumnMap, besides: Sequence[object]) -> _Found:
    found, stems = _Found(), {splitext(basename(composed(file)))[0] for file in files}
    for name in files_in(folder):
        path, lower = folder / name, basename(name).lower()
        if lower.endswith(AUDIO_SUFFIXES) or any(each in (path, *path.parents) for each in besides if each):
            continue
        # Whether it is named after a recording, as `night1.Table.1.selections.txt` is after `night1.wav`.
        base = basename(composed(name))
        own = any(base[:at] in stems for at, letter in enumerate(base) if letter == ".")
        readable = lower.endswith(label_suffixes())
        if _NEVER_LABELS.search(lower) and not (own and readable):
            continue
        if not readable:
            found.foreign.append(name)
            continue
        table = None if own else _table_of_files(path, columns)
        if table and "label" in table.columns and not _has_loose_regions(table):
            found.tables.append(table)
            continue
        try:
            labels = read_labels(path, columns=columns)
            if not (own or TOOL_ENDING.search(path.stem)):
                match_recordings(labels, files, path)
            (found.timed if any(labels.values()) else found.empty).append(path)
        except SynthkitError as error:
            if table and isinstance(error, NotLabelsError) and _tells_of_splits(table, files):
                found.facts.append(table)
            else:
                found.unread.append(str(error))
    return found


def _table_of_files(path: Path, columns: ColumnMap) -> Table | None:
    try:
        table = read_table(path, ("path",), columns)
    except SynthkitError:
        return None
    return table if table.rows else None


def _has_loose_regions(table: Table) -> bool:
    """`start` and `end` may say where a file was cut from, but not if the file has several such rows."""
    files = {row.cells["path"] for row in table.rows}
    return bool(unused_time_columns(table)) and len(files) < len(table.rows)


def _tells_of_splits(table: Table, files: list[str]) -> bool:
    """A table chooses the bank's files, so one that only groups them must list them all."""
    if not any(names_recordings(column) or column in (*_SPLIT_COLUMNS, "fold") for column in table.columns):
        return False
    spellings = Spellings(files)
    return {file for row in table.rows for file in spellings.files_for(row.cells["path"])} == set(files)
