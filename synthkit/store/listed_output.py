"""An output folder whose files are known beforehand, and listed in it with what decides them.

So only those files are ever replaced, and a run that was stopped goes on from where it was.
"""

import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson

from synthkit import __version__
from synthkit.errors import SynthkitError
from synthkit.recipe import Recipe
from synthkit.runtime.files import read_json, write_json, write_whole
from synthkit.runtime.workers import Workers, in_batches
from synthkit.store.layout import RECIPE
from synthkit.store.output import (
    UNFINISHED,
    are_unchanged,
    claimed_folder,
    half_written,
    is_damaged,
    refuse_different,
    refuse_losing_inputs,
    refuse_losses,
    refuse_to_cover,
    remove_own,
    sizes_of,
)
from synthkit.store.recipes import is_own_recipe, write_recipe

Item = TypeVar("Item")
Outcome = tuple[dict[str, str], dict[str, float]]
"""What an item adds to each table, and to each count."""
Work = Callable[[Sequence[Item]], Iterator[Outcome]]
"""Writes all the files of each item, whether they are there or not."""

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
    *,
    inputs: Iterable[Path] = (),
    recipe: Recipe | None = None,
) -> dict[str, Any]:
    """Write whatever the listing's folder lacks, and give the counts of all the items.

    `settings` are all that decides the files, and `tables` gives the text with which each table starts.
    `inputs` are the files and folders that the work reads. A `recipe` is stored in the folder.
    """
    folder = listing.parent
    files = [*[RECIPE] * bool(recipe), *tables, *(file for task in tasks for file in task.files)]
    spared = RECIPE if recipe and is_own_recipe(folder / RECIPE, recipe) else None
    settings = orjson.loads(orjson.dumps({"version": __version__} | settings))
    index = {"generator": "synthkit", "settings": settings, "files": files}
    with claimed_folder(folder, [listing.name]):
        old = _read_listing(listing) if listing.exists() else None
        if old and not overwrite:
            refuse_different(folder, "run", old.get("settings"), settings)
            if old["complete"]:
                sizes = {folder / file: old.get("bytes", {}).get(file, 0) for file in files}
                refuse_losses(folder, sizes, lambda path: is_damaged(path, sizes[path]))
                _forget_progress(folder)
                return dict(old["counts"])
        else:
            if old:
                _clear(listing, old, files, inputs, spared)
            _forget_progress(folder)
            write_json(listing, index | {"complete": False})
        remove_own(half_written(folder))
        rows, counts = total_of(_outcomes(folder, tasks, work, workers))
        for name, start in tables.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_whole(folder / name, (start + rows.get(name, "")).encode())
        if recipe:
            write_recipe(folder / RECIPE, recipe)
        write_json(listing, index | {"bytes": sizes_of(folder, files), "counts": counts, "complete": True})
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


def _clear(
    listing: Path, index: dict[str, Any], new: Sequence[str], inputs: Iterable[Path], spared: str | None
) -> None:
    folder, old = listing.parent, {Path(file) for file in index["files"]}
    if any(file.is_absolute() or ".." in file.parts for file in old):
        raise SynthkitError(f"{listing} lists files outside its folder; choose a new or empty folder")
    refuse_to_cover(folder, (folder / f for f in new if Path(f) not in old and (folder / f).exists()))
    old -= {Path(spared)} if spared else set()
    refuse_losing_inputs(folder, map(folder.joinpath, old), inputs)
    write_json(listing, index | {"complete": False})
    parents = sorted({parent for file in old for parent in file.parents[:-1]}, reverse=True)
    remove_own([*half_written(folder), *(folder / path for path in (*old, *parents))])


def _outcomes(folder: Path, tasks: Sequence[Task[Item]], work: Work[Item], workers: Workers) -> list[Outcome]:
    """Do the tasks that have no noted outcome, or whose files have been damaged or removed since."""
    (folder / UNFINISHED).mkdir(exist_ok=True)
    for parent in {(folder / file).parent for task in tasks for file in task.files}:
        parent.mkdir(parents=True, exist_ok=True)
    known = _noted(folder)
    left = {number: task for number, task in enumerate(tasks) if number not in known}
    samples = [task.samples for task in left.values()]
    outcomes = in_batches("Writing", partial(_noting, folder, work), list(left.items()), samples, workers)
    known.update(zip(left, outcomes, strict=True))
    return [known[number] for number in range(len(tasks))]


def _noting(folder: Path, work: Work[Item], tasks: Sequence[tuple[int, Task[Item]]]) -> list[Outcome]:
    """In a worker."""
    done = zip(tasks, work([task.item for _, task in tasks]), strict=True)
    outcomes = []
    while some := list(islice(done, _OUTCOMES_PER_NOTE)):
        note = [(number, outcome, sizes_of(folder, task.files)) for (number, task), outcome in some]
        path = folder / UNFINISHED / f"{note[0][0]}-{note[-1][0]}.json"
        path.unlink(missing_ok=True)  # its time must be later than that of any mended file
        write_whole(path, orjson.dumps(note))
        outcomes += [outcome for _, outcome in some]
    return outcomes


def _noted(folder: Path) -> dict[int, Outcome]:
    known = {}
    for path in (folder / UNFINISHED).glob("[!.]*.json"):
        written = path.stat().st_mtime_ns
        with suppress(ValueError):  # the note itself is damaged
            for number, outcome, sizes in orjson.loads(path.read_bytes()):
                if are_unchanged(folder, sizes, written):
                    known[number] = outcome
    return known


def _forget_progress(folder: Path) -> None:
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
