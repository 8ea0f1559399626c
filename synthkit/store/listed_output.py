"""An output folder whose files are known beforehand, and listed in it with what decides them.

So only those files are ever replaced, and a run that was stopped goes on from where it was.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson

from synthkit import __version__
from synthkit.errors import SynthkitError
from synthkit.recipe import Recipe
from synthkit.runtime.files import are_unchanged, is_damaged, sizes_of, write_whole
from synthkit.runtime.output import UNFINISHED, Marker, OutputDir
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import BATCHES_PER_WORKER, Workers, in_parallel, worker_count
from synthkit.store.layout import RECIPE
from synthkit.store.recipes import own_recipe_file, write_recipe

Item = TypeVar("Item")
Outcome = tuple[dict[str, str], dict[str, float]]
"""What an item adds to each table, and to each count."""
Work = Callable[[Sequence[Item]], Iterator[Outcome]]
"""Writes all the files of each item, whether they are there or not."""

_OUTCOMES_PER_NOTE = 32
_LEAST_SAMPLES_PER_BATCH = 50_000_000
"""About as much work as starting a process."""


@dataclass(frozen=True)
class Task(Generic[Item]):
    item: Item
    files: Sequence[str]
    """Relative to the folder."""
    samples: float


class _ListedDir(OutputDir):
    def is_marker(self, data: Marker) -> bool:
        return super().is_marker(data) and "files" in data

    def files(self, marker: Marker) -> list[Path]:
        files = list(map(Path, marker["files"]))
        if any(file.is_absolute() or ".." in file.parts for file in files):
            raise SynthkitError(
                f"{self.path / self.marker} lists files outside its folder; choose a new or empty folder"
            )
        folders = sorted({parent for file in files for parent in file.parents[:-1]}, reverse=True)
        return [self.path / each for each in (*files, *folders)]

    def in_the_way(self, old: Marker, new: Marker) -> Iterator[Path]:
        own = set(self.files(old))
        return (path for path in map(self.path.joinpath, new["files"]) if path not in own and path.exists())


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
    settings = orjson.loads(orjson.dumps({"version": __version__} | settings))
    index = {"generator": "synthkit", "settings": settings, "files": files}
    keep = own_recipe_file(folder, recipe) if recipe else ()
    output = _ListedDir(folder, listing.name, overwrite, inputs, keep)
    with output.open(index | {"complete": False}) as found:
        if found["complete"]:
            sizes = {folder / file: found.get("bytes", {}).get(file, 0) for file in files}
            output.refuse_losses(sizes, lambda path: is_damaged(path, sizes[path]))
            counts = dict(found["counts"])
        else:
            rows, counts = total_of(_outcomes(folder, tasks, work, workers))
            for name, start in tables.items():
                (folder / name).parent.mkdir(exist_ok=True)
                write_whole(folder / name, (start + rows.get(name, "")).encode())
            if recipe:
                write_recipe(folder, recipe)
            output.write(index | {"bytes": sizes_of(folder, files), "counts": counts, "complete": True})
        output.forget_progress()
    return counts


def total_of(outcomes: Iterable[Outcome]) -> Outcome:
    tables: dict[str, list[str]] = {}
    total: Counter[str] = Counter()
    for rows, counts in outcomes:
        total.update(counts)
        for name, text in rows.items():
            tables.setdefault(name, []).append(text)
    return {name: "".join(texts) for name, texts in tables.items()}, dict(total)


def _outcomes(folder: Path, tasks: Sequence[Task[Item]], work: Work[Item], workers: Workers) -> list[Outcome]:
    """Do the tasks that have no noted outcome, or whose files have been damaged or removed since."""
    (folder / UNFINISHED).mkdir(exist_ok=True)
    for parent in {(folder / file).parent for task in tasks for file in task.files}:
        parent.mkdir(parents=True, exist_ok=True)
    known = {}
    for note in (folder / UNFINISHED).glob("[!.]*.json"):
        written = note.stat().st_mtime_ns
        with suppress(ValueError):  # the note itself is damaged
            for number, outcome, sizes in orjson.loads(note.read_bytes()):
                if are_unchanged(folder, sizes, written):
                    known[number] = outcome
    left = {number: task for number, task in enumerate(tasks) if number not in known}
    # Batches are few and of about equal work, since `work` may carry much and be slow to begin.
    samples, jobs = [task.samples for task in left.values()], worker_count(workers.jobs)
    size = max(sum(samples) / (jobs * BATCHES_PER_WORKER), _LEAST_SAMPLES_PER_BATCH)
    starts = dict(zip(left, accumulate(samples, initial=0.0), strict=False))
    batches = [list(batch) for _, batch in groupby(left.items(), lambda pair: starts[pair[0]] // size)]
    with progress_bar("Writing", len(left), workers.progress) as advance:
        for done in in_parallel(partial(_noting, folder, work), batches, min(jobs, len(batches)) or 1):
            known |= done
            advance(len(done))
    return [known[number] for number in range(len(tasks))]


def _noting(folder: Path, work: Work[Item], tasks: Sequence[tuple[int, Task[Item]]]) -> dict[int, Outcome]:
    """In a worker: do numbered tasks, and note their outcomes on disk."""
    done, outcomes = zip(tasks, work([task.item for _, task in tasks]), strict=True), dict[int, Outcome]()
    while some := list(islice(done, _OUTCOMES_PER_NOTE)):
        note = [(number, outcome, sizes_of(folder, task.files)) for (number, task), outcome in some]
        path = folder / UNFINISHED / f"{note[0][0]}-{note[-1][0]}.json"
        path.unlink(missing_ok=True)  # its time must be later than that of any mended file
        write_whole(path, orjson.dumps(note))
        outcomes |= {number: outcome for number, outcome, _ in note}
    return outcomes
