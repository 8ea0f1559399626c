"""What the conversions share: the description of their work, and getting a clip's audio into the new folder."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from synthkit.datasets.reader import Dataset, StoredClips
from synthkit.errors import SynthkitError
from synthkit.runtime.files import is_damaged, replacing, write_whole
from synthkit.store.listed_output import Outcome, Task


@dataclass
class Conversion:
    tables: dict[str, str] = field(default_factory=dict)
    """Each text file's start. The tasks may add rows."""
    tasks: list[Task[Callable[[], Outcome]]] = field(default_factory=list)
    splits: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    """What decides the files besides the dataset and the tool."""


def filled_splits(data: Dataset) -> Iterator[StoredClips]:
    return (data.split(split) for split, count in data.splits.items() if count)


def renamed(kind: str, names: Iterable[str], rename: Callable[[str], str]) -> dict[str, str]:
    """Each name's new spelling. Two names may not get the same."""
    old_names: dict[str, str] = {}
    for name in names:
        if (other := old_names.setdefault(new := rename(name), name)) != name:
            raise SynthkitError(f"the {kind} {other!r} and {name!r} would both become {new!r}; rename one")
    return {old: new for new, old in old_names.items()}


def whole(file: Path) -> Path:
    if is_damaged(file):
        raise SynthkitError(f"{file}: missing or truncated; generate the dataset again with --overwrite")
    return file


def place_audio(clips: StoredClips, index: int, path: Path) -> Outcome:
    """A hard link takes no space, and stays true to its labels if the dataset is replaced or deleted."""
    if not (file := clips.audio_file(index)):
        write_whole(path, clips.encoded_audio(index))
        return {}, {"copied": 1}
    with replacing(path) as new:
        try:
            os.link(whole(file).resolve(), new)
        except OSError:  # another file system, or one without links
            shutil.copyfile(file, new)
            return {}, {"copied": 1}
    return {}, {}
