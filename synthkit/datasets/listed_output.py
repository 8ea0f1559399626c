"""An output folder whose files are known beforehand, and listed in it with what decides them.

So only those files are ever replaced, and a run that was stopped goes on from where it was.
"""

import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson

from synthkit import __version__
from synthkit.datasets.identity import refuse_different
from synthkit.datasets.output import (
    UNFINISHED,
    claimed_folder,
    half_written,
    refuse_losses,
    refuse_to_cover,
    remove_own,
)
from synthkit.errors import SynthkitError
from synthkit.formats.files import write_whole
from synthkit.formats.text import read_json, write_json
from synthkit.workers import Workers, in_batches

Item = TypeVar("Item")
Outcome = tuple[dict[str, str], dict[str, float]]
"""What an item adds to each table, and to each count."""
Work = Callable[[Sequence[Item]], Iterator[Outcome]]
"""Writes those files of the items that are not there yet."""

_OUTCOMES_PER_NOTE = 32


@dataclass(frozen=True)
class Task(Generic[Item]):
    item: Item
    files: Sequence[str]
    """Relative to the folder."""
    samples: float


def refuse_clashes(outputs: Iterable[tuple[str, Path]]) -> None:
    """Each output's name, with its input. Names must differ on a file system that ignores case too."""
    taken: dict[str, Path] = {}
    for name, origin in outputs:
        if name != name.encode(errors="replace").decode():
            raise SynthkitError(f"{str(origin)!a}: its name is not UTF-8 text; rename it")
        if (other := taken.setdefault(unicodedata.normalize("NFC", name).casefold(), origin)) != origin:
            raise SynthkitError(f"{other} and {origin} would both be written as {name!r}; rename one")


def write_listed(
    listing: Path,
    settings: dict[str, Any],
    tables: Mapping[str, str],
    tasks: Sequence[Task[Item]],
    work: Work[Item],
    overwrite: bool,
    workers: Workers,
) -> dict[str, Any]:
    """Write whatever the listing's folder lacks, and give the counts of all the items.

    `settings` are all that decides the files, and `tables` gives the text with which each table starts.
    """
    folder, files = listing.parent, [*tables, *(file for task in tasks for file in task.files)]
    settings = orjson.loads(orjson.dumps({"version": __version__} | settings))
    index = {"generator": "synthkit", "settings": settings, "files": files}
    with claimed_folder(folder, [listing.name]):
        old = _read_listing(listing) if listing.exists() else None
        if old and not overwrite:
            refuse_different(folder, "run", old.get("settings"), settings)
            if old["complete"]:
                refuse_losses(folder, map(folder.joinpath, files))
                _forget_progress(folder)
                return dict(old["counts"])
        else:
            if old:
                _clear(listing, old, files)
            _forget_progress(folder)
            write_json(listing, index | {"complete": False})
        remove_own(half_written(folder))
        rows, counts = total_of(_outcomes(folder, tasks, work, workers))
        for name, start in tables.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_whole(folder / name, (start + rows.get(name, "")).encode())
        write_json(listing, index | {"counts": counts, "complete": True})
        _forget_progress(folder)
    return counts


def total_of(outcomes: Iterable[Outcome]) -> Outcome:
    tables: dict[str, list[str]] = {}
    total: Counter[str] = Counter()
    for rows, counts in outcomes:
        total.update(counts)
        for name, text in rows.items():
            tables.setdefault(name, []).append(text)
    return {name: "".join(texts) for name, texts in tables.items()}, dict(total)


def _read_listing(listing: Path) -> dict[str, Any]:
    index = read_json(listing)
    if not isinstance(index, dict) or index.get("generator") != "synthkit" or "files" not in index:
        raise SynthkitError(f"{listing} was not written by synthkit; choose a new or empty folder")
    return index


def _clear(listing: Path, index: dict[str, Any], new: Sequence[str]) -> None:
    folder, old = listing.parent, {Path(file) for file in index["files"]}
    if any(file.is_absolute() or ".." in file.parts for file in old):
        raise SynthkitError(f"{listing} lists files outside its folder; choose a new or empty folder")
    refuse_to_cover(folder, (folder / f for f in new if Path(f) not in old and (folder / f).exists()))
    write_json(listing, index | {"complete": False})
    parents = sorted({parent for file in old for parent in file.parents[:-1]}, reverse=True)
    remove_own([*half_written(folder), *(folder / path for path in (*old, *parents))])


def _outcomes(folder: Path, tasks: Sequence[Task[Item]], work: Work[Item], workers: Workers) -> list[Outcome]:
    """Do the tasks that have no noted outcome, or whose files the user has removed to make room."""
    (folder / UNFINISHED).mkdir(exist_ok=True)
    for parent in {(folder / file).parent for task in tasks for file in task.files}:
        parent.mkdir(parents=True, exist_ok=True)
    known = _noted(folder)
    left = [
        number
        for number, task in enumerate(tasks)
        if number not in known or not all((folder / file).exists() for file in task.files)
    ]
    items, sizes = (
        [(number, tasks[number].item) for number in left],
        [tasks[number].samples for number in left],
    )
    known.update(
        zip(left, in_batches("Writing", partial(_noting, folder, work), items, sizes, workers), strict=True)
    )
    return [known[number] for number in range(len(tasks))]


def _noting(folder: Path, work: Work[Item], items: Sequence[tuple[int, Item]]) -> list[Outcome]:
    """In a worker."""
    numbered = zip((number for number, _ in items), work([item for _, item in items]), strict=True)
    outcomes = []
    while note := list(islice(numbered, _OUTCOMES_PER_NOTE)):
        write_whole(folder / UNFINISHED / f"{note[0][0]}-{note[-1][0]}.json", orjson.dumps(note))
        outcomes += [outcome for _, outcome in note]
    return outcomes


def _noted(folder: Path) -> dict[int, Outcome]:
    return dict(pair for path in (folder / UNFINISHED).glob("[!.]*.json") for pair in read_json(path))


def _forget_progress(folder: Path) -> None:
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
