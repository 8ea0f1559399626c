"""Finding the audio files that a folder, a table or a pattern names, and the labels that folders give."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from posixpath import normpath
from typing import NamedTuple, TypeVar

from synthkit.errors import Key, SettingError, SynthkitError, nearest, some_of, unknown
from synthkit.formats.labels import Spellings, in_other_folder
from synthkit.formats.tables import Row, Table
from synthkit.runtime.files import read_json

_READABLE = "wav wave bwf rf64 w64 flac ogg oga opus mp3 mp2 aif aiff aifc au snd caf sph nist voc"
_UNREADABLE = "m4a aac wma mp4 webm ape wv amr 3gp wac w4v"
AUDIO_SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READABLE} {_UNREADABLE}".split())
"""Formats that libsndfile cannot read are listed too, so that they are reported and not passed over."""
_WORD_GAP = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d_])|^\s+|\s+$")
_OUTPUT_INDEXES = ("dataset.json", "augment.json", "replay.json", "to-scaper.json", "convert.json")
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def by_key(pairs: Iterable[tuple[_Key, _Value]]) -> dict[_Key, list[_Value]]:
    """The values of each key, in the order in which they come."""
    values = defaultdict(list)
    for key, value in pairs:
        values[key].append(value)
    return dict(values)


def audio_files(folder: Path, *, outputs: bool = False) -> list[str]:
    """Those of `files_in` that have an audio file's ending."""
    return files_in(folder, AUDIO_SUFFIXES, outputs=outputs)


def files_in(folder: Path, endings: tuple[str, ...] = ("",), *, outputs: bool = False) -> list[str]:
    """Sorted paths relative to the folder. Links are followed; hidden files and `__MACOSX` are passed over.

    Unless `outputs`, so are folders below it that synthkit wrote, whose clips hold the sounds of every split.
    """
    found: list[str] = []
    # A link to a folder that holds this one is a loop too.
    pending = [("", frozenset(map(str, Path(os.path.realpath(folder)).parents)))]
    while pending:
        prefix, above = pending.pop()
        real = os.path.realpath(folder / prefix)
        if real in above:
            continue
        try:
            entries = list(os.scandir(real))
        except OSError as error:
            raise SynthkitError(f"{folder / prefix}: cannot be listed: {error.strerror}") from None
        if prefix and not outputs and any(_is_ours(e) for e in entries if e.name in _OUTPUT_INDEXES):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if Path(entry.path).is_dir() if entry.is_symlink() else entry.is_dir():
                pending.append((f"{prefix}{entry.name}/", above | {real}))
            elif entry.name.lower().endswith(endings):
                found.append(prefix + entry.name)
    return sorted(found, key=composed)


def _is_ours(entry: os.DirEntry[str]) -> bool:
    try:
        index = read_json(Path(entry.path))
    except SynthkitError:
        return False
    return isinstance(index, dict) and index.get("generator") == "synthkit"


def composed(name: str) -> str:
    """One spelling for accents, which macOS may store apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _matches(file: str, pattern: str) -> bool:
    """Whether a recipe's path or pattern names a file, or a folder that holds it."""
    file, pattern = composed(file), pattern.replace("\\", "/").removeprefix("./").rstrip("/")
    return file == pattern or file.startswith(f"{pattern}/") or fnmatchcase(file, pattern)


def matching(files: Collection[str], patterns: Sequence[str], key: Key) -> set[str]:
    """The files that a setting names. A path or pattern that names none is taken for a slip."""
    by_name = {composed(file): file for file in files}
    found: set[str] = set()
    for pattern in patterns:
        named = [by_name[pattern]] if pattern in by_name else [f for f in files if _matches(f, pattern)]
        if not named:
            raise SettingError((*key, pattern), unknown("file", pattern, files))
        found.update(named)
    return found


def rows_by_file(
    table: Table, folder: Path, included: Callable[[Collection[str]], list[str]]
) -> dict[str, list[Row]]:
    """A table's rows, by the file that they name. Every file that is `included` must exist."""
    if nameless := [row for row in table.rows if not row.cells["path"]]:
        raise SynthkitError(f"{table.where(nameless[0])}: the row names no file")
    prefix = f"{folder.as_posix()}/"
    rows = by_key((normpath(row.cells["path"]).removeprefix(prefix), row) for row in table.rows)
    # A table may give bare names, or the paths of another computer.
    loose = _not_files(rows, folder)
    present = audio_files(folder) if loose else []
    spellings = Spellings(present)
    by_file: dict[str, list[Row]] = {}
    missing = []
    for name, own in rows.items():
        fits = spellings.files_for(name) if name in loose else [name]
        if len(fits) > 1:
            cause = f"could be any of {some_of(fits)}; write its full path"
            raise SynthkitError(f"{table.where(own[0])}: {name!r} {cause}")
        if name in loose and (not fits or in_other_folder(name, fits[0])):
            missing.append(name)
            fits = [name]
        by_file.setdefault(fits[0], []).extend(own)
    kept = set(included(by_file))
    if missing := [name for name in missing if name in kept]:
        lines = [f"{table.where(rows[name][0])}: no file {name!r}" for name in missing]
        if meant := nearest(missing[0], present):
            lines[0] += f"; did you mean {meant!r}?"
        advice = f"Paths are relative to {folder}. Correct them, or list them under the bank's `exclude`"
        raise SynthkitError("\n".join([some_of(lines, 20, "\n"), advice]))
    return {file: own for file, own in by_file.items() if file in kept}


def _not_files(names: Iterable[str], folder: Path) -> set[str]:
    """Listing a folder is several times quicker than asking after each of its files."""

    @cache
    def listed(parent: str) -> set[str]:
        try:
            with os.scandir(folder / parent) as entries:
                return {parent + entry.name for entry in entries if entry.is_file()}
        except (OSError, ValueError):
            return set()

    unseen = (name for name in names if name not in listed(name[: name.rfind("/") + 1]))
    # The file system may ignore case, or forbid listing.
    return {name for name in unseen if not os.path.isfile(folder / name)}  # noqa: PTH113 - never raises


class FolderLabel(NamedTuple):
    label: str
    lacks_onset: bool
    lacks_offset: bool

    @classmethod
    def of(cls, name: str) -> "FolderLabel":
        """DESED's endings `_nOn` and `_nOff` are not part of a label."""
        ended = name.removesuffix("_nOff") or name
        label = ended.removesuffix("_nOn") or ended
        return cls(label, label != ended, ended != name)


def folder_labels(parents: Iterable[str], folder: Path, depth: int | None = None) -> dict[str, FolderLabel]:
    """Label each folder that holds audio by the one at `depth`; by default, by the outermost that holds any.

    They are relative to `folder`, which is "" and keeps its own name.
    """
    holding_audio, labels = set(parents), {}
    for parent in holding_audio:
        folders = parent.split("/")
        own = depth or next(n for n in range(1, len(folders) + 1) if "/".join(folders[:n]) in holding_audio)
        labels[parent] = FolderLabel.of(composed(folders[:own][-1] or folder.name or "sound"))
    return labels


def spelled_alike(labels: Iterable[str]) -> list[list[str]]:
    """The sets of labels that differ only in capitals, spaces, hyphens and underscores."""
    # In song and speech, `a` and `A` are different sounds.
    alike = by_key((_WORD_GAP.sub("", each).casefold() if len(each) > 2 else each, each) for each in labels)
    return [own for own in alike.values() if len(own) > 1]
