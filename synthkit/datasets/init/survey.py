"""Telling how a folder is laid out: where its labels are, and whether it states its own splits."""

import os
import re
from pathlib import Path
from typing import Any

from synthkit.banks.index import BankIndex, same_value
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.annotations import NotLabelsError
from synthkit.formats.labels import match_recordings, read_labels
from synthkit.formats.tables import Table, read_table

BankData = dict[str, Any]
"""A bank's settings, as a recipe has them."""

_TABLE_SUFFIXES = (".csv", ".tsv")
_TEXT_SUFFIXES = (*_TABLE_SUFFIXES, ".txt", ".ann", ".lab", ".jams")
_SPLIT_WORDS = {
    "train": "train(ing)?",
    "validate": "val(id(ate|ation)?)?|dev",
    "test": "test(ing)?|eval(uation)?",
}
_SPLIT_COLUMNS = ("split", "set", "subset", "folder")
_BACKGROUND_FOLDER = re.compile(r"(backgrounds?|ambiences?|_background_noise_)/", re.IGNORECASE)


def background_folder(files: list[str]) -> str | None:
    """One that stands beside the events, as in Scaper's `foreground` and `background`."""
    found = [match[1] for file in files if (match := _BACKGROUND_FOLDER.match(file))]
    return found[0] if 0 < len(found) < len(files) else None


def loose_files(files: list[str], backgrounds: str | None) -> list[str]:
    """The few that lie beside the classes' folders, and would make a class named after the whole collection."""
    loose = [file for file in files if "/" not in file]
    in_folders = sum("/" in file and file.partition("/")[0] != backgrounds for file in files)
    return loose if len(loose) < in_folders else []


def label_settings(folder: Path, files: list[str], notes: list[str]) -> BankData:
    """A `table`, `annotations` or, if folders name the labels, neither."""
    stems = {Path(file).stem for file in files}
    tables: list[Table] = []
    timed: list[Path] = []
    passed_over: list[str] = []
    for path in sorted(folder.rglob("[!.]*")):
        if path.suffix.lower() not in _TEXT_SUFFIXES or not path.is_file():
            continue
        own = path.stem in stems or path.stem.lower().endswith(".selections")
        try:
            if table := None if own else _bank_table(path):
                tables.append(table)
            elif any((labels := read_labels(path)).values()):
                timed += [path] if own or match_recordings(labels, files, path) else []
        except NotLabelsError:
            continue
        except SynthkitError as error:
            if own or path.suffix.lower() in _TABLE_SUFFIXES:
                passed_over.append(str(error))
    if passed_over:
        notes.append(f"Not read as labels: {some_of(passed_over, 3, '; ')}")
    regions = [table.path for table in tables if {"onset", "offset"} <= set(table.columns)]
    if timed or len(regions) > 1:
        return {"annotations": Path(os.path.commonpath(timed + regions))}
    if not tables:
        return {}
    best = max(tables, key=lambda table: (table.path in regions, len(table.rows)))
    if others := [table.path.name for table in tables if table is not best]:
        notes.append(f"A bank has one table, so {best.path.name} is used, and not {some_of(others)}.")
    return {"table": best.path}


def _bank_table(path: Path) -> Table | None:
    try:
        table = read_table(path, ("path", "label"))
    except SynthkitError:
        return None
    return table if table.rows else None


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
                return {
                    "by": "auto",
                    "fractions": fractions,
                    "pin": {"test": [f"{v}/*" for v in splits["test"]]},
                }
            return {"by": column} | {split: own for split, own in splits.items() if own}
    if len(folds := values("fold")) < 3 or not all(folds):
        return None
    held = max(len(folds) // 5, 1)
    return {
        "by": "fold",
        "train": folds[: -2 * held],
        "validate": folds[-2 * held : -held],
        "test": folds[-held:],
    }
