"""What a worker does: render a chunk, and write its clips and its part. Nothing but a count goes back."""

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from synthkit import __version__
from synthkit.clip import Clip
from synthkit.datasets.clip_files import Rows, write_clips, write_tar
from synthkit.datasets.damage import sizes_of
from synthkit.datasets.layout import INDEX
from synthkit.datasets.merge import credit
from synthkit.datasets.parts import Chunk, Part, Parts
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.errors import SynthkitError
from synthkit.plan import SourceRef
from synthkit.recipe import Recipe
from synthkit.workers import Workers

_RUNS_KEPT = 4
"""A cluster's worker may serve several runs at once."""


@dataclass(frozen=True)
class Job:
    run: str
    recipe: Recipe
    parts: Parts
    fingerprints: dict[str, str]
    version: str


open_splits: dict[str, dict[str, Soundscapes]] = {}
"""Per process and run. A worker opens the banks from the cache once, so tasks need carry only the recipe."""
_opening = Lock()


def write_chunk(job: Job, chunk: Chunk) -> int:
    parts, folder = job.parts, job.parts.layout.folder
    if not (folder / INDEX).exists():
        raise SynthkitError(f"a worker cannot find {folder}; every machine must see it at this very path")
    with parts.taking(chunk) as is_needed:
        if is_needed:
            parts.write(chunk, _rendered(job, chunk))
    return chunk.stop - chunk.first_new


def _rendered(job: Job, chunk: Chunk) -> Part:
    clips, part = _split_in_worker(job, chunk.split), Part()
    sources: set[SourceRef] = set()
    files: list[Path] = []
    with closing(_written(job, chunk, clips, files)) as written:
        for clip, rows in written:
            assert clip.plan
            if clip.plan.index >= chunk.first_new:
                for ending, row in rows.items():
                    part.rows.setdefault(ending, bytearray()).extend(row)
                part.summary.count(clip)
                sources.update(clip.plan.sources())
    part.credits.update(credit(clips.catalog, ref) for ref in sources)
    folder = job.parts.layout.folder
    part.sizes = sizes_of(folder, (str(path).removeprefix(f"{folder}{os.sep}") for path in files))
    return part


def _written(
    job: Job, chunk: Chunk, clips: Soundscapes, files: list[Path]
) -> Generator[tuple[Clip, Rows], None, None]:
    layout = job.parts.layout
    for path in layout.clip_files(chunk.split, chunk.indices[:1]):
        path.parent.mkdir(parents=True, exist_ok=True)
    given = clips.in_turn(chunk.indices), clips.recordings_in, layout, job.recipe.output.stems
    if layout.clips_per_tar:
        files.append(layout.tar(chunk.split, chunk.start))
        yield from write_tar(*given, files[0])
    else:
        yield from write_clips(*given, files)


def _split_in_worker(job: Job, split: str) -> Soundscapes:
    if job.version != __version__:
        raise SynthkitError(f"a worker has synthkit {__version__}, and this run has {job.version}")
    with _opening:
        splits = open_splits.setdefault(job.run, {})
        for run in list(open_splits)[:-_RUNS_KEPT]:
            del open_splits[run]
        if split not in splits:
            catalog = next(iter(splits.values())).catalog if splits else open_catalog(job.recipe, Workers(1))
            if catalog.fingerprints != job.fingerprints:
                raise SynthkitError(
                    "a bank changed while the dataset was being written, or differs between machines; "
                    "put it back, or start again with --overwrite"
                )
            splits[split] = Soundscapes(job.recipe, split, catalog=catalog, workers=Workers(1))
        return splits[split]
