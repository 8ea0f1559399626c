"""Telling how a folder is laid out: what its classes are, and whether it states its own splits."""

import re
from collections import Counter
from typing import Any

from synthkit.banks.index import BankIndex, same_value
from synthkit.banks.listing import spelled_alike

BankData = dict[str, Any]
"""A bank's settings, as a recipe has them."""

_SPLIT_WORDS = {
    "train": "train(ing)?",
    "validate": "val(id(ate|ation)?)?|dev",
    "test": "test(ing)?|eval(uation)?",
}
SPLIT_COLUMNS = ("split", "set", "subset", "folder")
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

    for column in SPLIT_COLUMNS:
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
