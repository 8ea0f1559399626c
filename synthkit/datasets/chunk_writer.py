"""What a worker does: render a chunk, and write its clips and its part. Nothing but a count goes back."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from threading import Lock

from synthkit import __version__
from synthkit.clip import Clip
from synthkit.datasets.clip_files import Recordings, Rows, tar_writer, write_clip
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
    with _writer(job, chunk) as write:
        for clip in clips.in_turn(chunk.indices):
            assert clip.plan
            rows = write(clip, clips.recordings_in(clip.plan))
            if clip.plan.index >= chunk.first_new:
                for ending, row in rows.items():
                    part.rows.setdefault(ending, bytearray()).extend(row)
                part.summary.count(clip)
                sources.update(clip.plan.sources())
    part.credits.update(credit(clips.catalog, ref) for ref in sources)
    return part


def _writer(job: Job, chunk: Chunk) -> AbstractContextManager[Callable[[Clip, Recordings], Rows]]:
    layout, stems = job.parts.layout, job.recipe.output.stems
    for path in layout.clip_files(chunk.split, chunk.indices[:1]):
        path.parent.mkdir(parents=True, exist_ok=True)
    if layout.clips_per_tar:
        return tar_writer(layout.tar(chunk.split, chunk.start), layout, stems)
    return nullcontext(partial(write_clip, layout=layout, stems=stems))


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
