"""Writing a dataset: alone, on a cluster, or as one shard of several. `parts` has the idea."""

import os
import shutil
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from threading import Lock
from uuid import uuid4

from synthkit import __version__
from synthkit.clip import Clip
from synthkit.datasets.generation.merge import complete, credit
from synthkit.datasets.index import describe, parts_of, prepare_output_dir, refuse_another
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.audio import encoded_audio
from synthkit.plan import SourceRef
from synthkit.recipe import Recipe
from synthkit.runtime.cluster import Cluster, connected
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers, in_parallel, worker_count
from synthkit.store.clip_files import Rows, write_clips, write_tar
from synthkit.store.layout import INDEX, RECIPE, read_index
from synthkit.store.output import claimed_folder, explaining_a_full_disk, sizes_of
from synthkit.store.parquet import require_pyarrow
from synthkit.store.parts import Chunk, Part, Parts, chunks_of
from synthkit.store.recipes import is_own_recipe, write_recipe
from synthkit.store.summary import Summary

_TRIED = 16
"""Clips of each split that are rendered to learn their size."""
_LEAST_LABEL_BYTES = 1500
"""Of a clip's JAMS, its plan and its rows."""


def refuse_too_little_space(folder: Path, splits: Mapping[str, Soundscapes]) -> None:
    """The estimate is on the low side. It leaves out stems, whose silence may take no space."""
    disk = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists()))
    # What is there will be kept or make room, and a stopped run may have written nearly all of it.
    there = read_index(folder)["counts"] if (folder / INDEX).exists() else {}
    new = {clips: count for split, clips in splits.items() if (count := len(clips) - there.get(split, 0)) > 0}
    # Some network and FUSE file systems state no size.
    if not disk.total or sum(count * _most_bytes(clips) for clips, count in new.items()) <= disk.free:
        return
    if (needed := sum(count * _usual_bytes(clips) for clips, count in new.items())) > disk.free:
        raise SynthkitError(
            f"{folder}: {sum(new.values()):,} new clips need at least {needed / 1e9:,.1f} GB, and the disk has "
            f"{disk.free / 1e9:,.1f} GB free; make room, choose another disk, or write fewer clips"
        )


def _most_bytes(clips: Soundscapes) -> float:
    audio = clips.recipe.audio
    longest = max((scene.duration or audio.duration).support[1] for scene in clips.recipe.scenes.values())
    return longest * audio.sample_rate * audio.channels * 4 + _LEAST_LABEL_BYTES


def _usual_bytes(clips: Soundscapes) -> float:
    output = clips.recipe.output
    tried = map(clips.clip, range(min(len(clips), _TRIED)))
    sizes = (
        len(encoded_audio(clip.audio, clip.sample_rate, output.format, output.bit_depth)) for clip in tried
    )
    return fmean(sizes) + _LEAST_LABEL_BYTES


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


MOST_TARS = 1_000_000


def generate(
    recipe: Recipe,
    out: str | Path,
    *,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Render into `out` whatever it lacks of the recipe's dataset.

    A folder with another dataset is refused, unless `overwrite` allows removing the files of that one.
    `shard=(i, n)` does the i-th of n shares, from 0; until the last has finished, the summary is of that share.
    `scheduler` is the address of a Dask scheduler, whose workers then render and write.
    """
    folder, workers = Path(out).absolute(), Workers(worker_count(jobs), progress)
    refuse_mistakes(recipe, shard, overwrite)
    with ExitStack() as stack:
        cluster = stack.enter_context(connected(scheduler)) if scheduler else None
        catalog = open_catalog(recipe, workers)
        splits = {
            split: Soundscapes(recipe, split, catalog=catalog, workers=workers)
            for split, count in recipe.splits.items()
            if count
        }
        index = describe(next(iter(splits.values())))
        parts = parts_of(folder, index)
        is_own_recipe(folder / RECIPE, recipe)
        refuse_too_little_space(folder, splits)
        stack.enter_context(explaining_a_full_disk(folder))
        # A run that is alone holds the folder throughout; shards take turns, to begin and to end.
        claim = stack.enter_context(ExitStack())
        claim.enter_context(claimed_folder(folder, [INDEX], wait=bool(shard)))
        found = prepare_output_dir(folder, index, splits, overwrite)
        if found["complete"]:
            return Summary.from_data(found["summary"])
        write_recipe(folder / RECIPE, recipe)
        parts.open()
        kept = found.get("kept", {})
        chunks = list(chunks_of(recipe, kept.get("counts", {})))
        own = chunks[shard[0] :: shard[1]] if shard else chunks
        with ExitStack() as rendering:
            if shard:
                rendering.enter_context(parts.as_shard(*shard))
                claim.close()
            job = Job(uuid4().hex, recipe, parts, catalog.fingerprints, __version__)
            open_splits[job.run] = splits
            rendering.callback(open_splits.pop, job.run, None)
            _render(job, own, workers, cluster)
            if shard:
                claim.enter_context(claimed_folder(folder, [INDEX], wait=True))
            noted = set(parts.noted(chunks))
            if shard and len(noted) == len(chunks) and parts.is_open:
                # Whoever completes the dataset answers for the files of shards that ended long ago.
                _render(job, [*noted.difference(own)], replace(workers, progress=False), cluster)
        if not parts.is_open:
            refuse_another(folder, found := read_index(folder), index)
        if found["complete"]:
            summary = Summary.from_data(found["summary"])
        elif len(noted) == len(chunks):
            summary = complete(parts, chunks, index, kept, catalog)
        elif shard and noted.issuperset(own):
            share = Summary()
            for chunk in own:
                share.add(parts.read(chunk).summary, recipe.audio.sample_rate)
            return share
        else:
            raise SynthkitError(
                f"{folder} lacks clips that the workers wrote; all machines must share it, and nothing else change it"
            )
        parts.remove()
        return summary


def refuse_mistakes(recipe: Recipe, shard: tuple[int, int] | None = None, overwrite: bool = False) -> None:
    """All that `generate` refuses before it reads a bank."""
    recipe.refuse_mistakes()
    if shard and not 0 <= shard[0] < shard[1]:
        raise SynthkitError(f"there is no shard {shard[0]}/{shard[1]}: I/N counts I from 0 to N - 1")
    if shard and overwrite:
        raise SynthkitError("with --overwrite, shards would remove each other's clips; choose a new folder")
    if not any(recipe.splits.values()):
        with recipe.locating_errors():
            raise SettingError(("splits",), "every split has 0 clips, so there is nothing to write")
    if (per_tar := recipe.output.clips_per_tar) and sum(
        map(recipe.clips_in, recipe.splits)
    ) > MOST_TARS * per_tar:
        with recipe.locating_errors():
            raise SettingError(
                ("output", "clips_per_tar"), f"a dataset may have at most {MOST_TARS:,} tars; raise it"
            )
    if recipe.output.parquet:
        require_pyarrow()


def _render(job: Job, chunks: Sequence[Chunk], workers: Workers, cluster: Cluster | None) -> None:
    whole = set(filter(job.parts.is_whole, job.parts.noted(chunks)))
    left = [chunk for chunk in chunks if chunk not in whole]
    work = partial(write_chunk, job)
    total, to_do = (sum(chunk.stop - chunk.first_new for chunk in each) for each in (chunks, left))
    jobs = min(worker_count(workers.jobs), len(left)) or 1
    with (
        progress_bar("Rendering", total, workers.progress, total - to_do) as advance,
        closing(cluster.map(work, left) if cluster else in_parallel(work, left, jobs)) as counts,
    ):
        for count in counts:
            advance(count)
