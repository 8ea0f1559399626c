"""Writing a dataset: alone, on a cluster, or as one shard of several. `synthkit.store.index` explains how."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from threading import Lock
from uuid import uuid4

from synthkit import __version__
from synthkit.banks.catalog import Catalog
from synthkit.datasets.reader import plan_in
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.datasets.sources import NEIGHBOURS
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.audio import encoded_audio
from synthkit.plan import Plan
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.extras import require_extra
from synthkit.runtime.files import checked_path, sizes_of
from synthkit.runtime.output import explaining_a_full_disk
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers, connected, in_parallel, on_cluster, worker_count
from synthkit.store.clip_files import write_clips, write_tar
from synthkit.store.index import CREDIT_COLUMNS, Chunk, DatasetDir, Index, Part, Parts, chunks_of
from synthkit.store.index import Summary as Summary
from synthkit.store.layout import FORMAT_VERSION, INDEX, read_index, stem_names
from synthkit.store.recipes import deciding_settings, own_recipe_file, write_recipe

MOST_TARS = 1_000_000
_TRIED = 16
"""Clips of each split that are rendered to learn their size."""
_LEAST_LABEL_BYTES = 1500
"""Of a clip's JAMS, its plan and its rows."""
_RUNS_KEPT = 4
"""A cluster's worker may serve several runs at once."""


def generate(
    recipe: RecipeLike,
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Render a recipe's clips and labels into a dataset. Call it again to resume, or to add clips.

    A folder that already holds this dataset is finished if it was interrupted, and extended if it has fewer clips.
    If it is complete, the ends of each file are read, and any that is missing, empty or cut short is an error. A
    folder that holds another dataset is refused, with the settings that differ. `overwrite` removes the files that
    have the old dataset's names, including your edits to them. If another file is where the new dataset needs one,
    nothing is changed. No input is ever replaced or removed, so a bank may not lie among those files. The dataset's
    own `recipe.yaml` can be used to finish or rewrite it; to change a setting too, first copy that file out of the
    folder.

    After a power cut, a file may have its name but not its content. So a resumed run, and the shard that finishes
    last, check every file that is already there. If one is missing, has another size, starts with zeros or was
    changed, its chunk of clips is rendered again. So correct labels only after a dataset is complete. Until then,
    `.synthkit-unfinished/` holds the progress, and readers refuse the dataset.

    Raising a count keeps the rows of the tables, with your corrections, and writes again a last tar file that was
    not full. A step such as `mixup` takes its partner from the 100 clips that end with its own, or from the split's
    first 100. So the count of such a split can be raised only once it has 100 clips.

    A second run into a folder that is being written is refused, also from another machine, unless it is a shard of
    the same dataset. Clips that cannot fit in the disk's free space are refused before any is written. That
    estimate leaves out stems; `check` gives a closer one.

    The folder records a fingerprint of your own code: a transform or other extension, or a function in a `Wrap`. It
    covers the code, its default arguments, an object's attributes, and your variables and helpers that it uses, but
    not comments. It has three limits:

    - It does not notice changes to a file that your code opens, or to an installed library. Use `overwrite` then.
    - Another minor version of Python gives another fingerprint, so all shards need the same version.
    - State that grows while your code runs, such as a cache in a global dictionary, counts as a change within that
      process. Use `functools.cache` instead.

    Equal bytes need the same kind of CPU, and the same versions of NumPy, SciPy, soxr, libsndfile and
    pyroomacoustics. Otherwise the last bits of the audio may differ, and `gain` with them. Plans and labels do not
    depend on the CPU, but another decoder of a lossy source can move a label whose frame lies exactly at the
    threshold.

    Each process holds every bank's list of files with their envelopes, so its memory grows with the banks. With
    `coverage: even`, it also draws the labels of all earlier clips.

    On a cluster, each worker writes its own files, and refuses a bank that differs. Every machine needs the banks,
    their tables, `SYNTHKIT_DATA` and any module with your own transforms. Shards may run in any order or at once,
    but not with `overwrite`; one run without `shard` also finishes the dataset. With Dask, the call waits until
    there is a worker, and the work of a dead worker goes to another. The calling machine scans the banks and merges
    the tables.

    Args:
        recipe: A recipe, or whatever `load_recipe` takes.
        out: The dataset's folder. It must be new or empty, or hold this dataset.
        jobs: The number of worker processes. By default, one for each core.
        overwrite: Whether to remove another dataset that the folder holds. Your own files in it stay.
        progress: Whether to show a progress bar.
        shard: `(i, n)` renders only share `i` of `n`, counted from 0. The last to finish completes the dataset.
        scheduler: The address of a Dask scheduler, whose workers then render and write.

    Returns:
        What the dataset holds. Until the last shard has finished, it is what this shard's share holds.

    Raises:
        SynthkitError: If the recipe or a bank has a mistake, the folder holds something else, or the disk is full.

    Example:
        >>> recipe = sk.load_recipe("demo", {"splits": {"train": 2}, "audio.duration": 2})
        >>> sk.generate(recipe, "data", jobs=1).seconds
        4.0
    """
    recipe, folder = load_recipe(recipe), checked_path(out).absolute()
    workers = Workers(worker_count(jobs), progress)
    refuse_mistakes(recipe, shard, overwrite)
    with ExitStack() as stack:
        client = stack.enter_context(connected(scheduler)) if scheduler else None
        catalog = open_catalog(recipe, workers)
        splits = {
            split: Soundscapes(recipe, split, catalog=catalog, workers=workers)
            for split, count in recipe.splits.items()
            if count
        }
        index = describe(next(iter(splits.values())))
        sources = (each.path for bank in catalog.banks.values() for each in bank.probes)
        mixed = recipe.splits if recipe.augment.chain.needing_partners() else ()
        output = DatasetDir(
            folder,
            INDEX,
            overwrite,
            inputs=chain(recipe.paths(), sources),
            keep=own_recipe_file(folder, recipe),
            stems_of=lambda split, at: stem_names(splits[split][at].stems),
            least_to_grow={split: NEIGHBOURS for split in mixed if recipe.augment.covers(split)},
        )
        _refuse_too_little_space(folder, splits)
        stack.enter_context(explaining_a_full_disk(folder))
        # A run that is alone holds the folder throughout; shards take turns, to begin and to end.
        turn = stack.enter_context(ExitStack())
        turn.enter_context(output.lock(wait=bool(shard)))
        if (found := output.prepare(index))["complete"]:
            return Summary.from_data(found["summary"])
        write_recipe(folder, recipe)
        parts, kept = output.parts(index), found.get("kept", {})
        parts.open()
        chunks = list(chunks_of(recipe, kept.get("counts", {})))
        own = chunks[shard[0] :: shard[1]] if shard else chunks
        with ExitStack() as rendering:
            if shard:
                rendering.enter_context(parts.as_shard(*shard))
                turn.close()
            run = _Generation(uuid4().hex, recipe, parts, catalog.fingerprints, __version__)
            _open_splits[run.id] = splits
            rendering.callback(_open_splits.pop, run.id, None)
            _render(run, own, workers, client)
            if shard:
                turn.enter_context(output.lock(wait=True))
            noted = set(parts.noted(chunks))
            if shard and len(noted) == len(chunks) and parts.is_open:
                # Whoever completes the dataset answers for the files of shards that ended long ago.
                _render(run, [*noted.difference(own)], Workers(jobs), client)
        if not parts.is_open:
            output.refuse_another(found := read_index(folder), index)
        if found["complete"]:
            summary = Summary.from_data(found["summary"])
        elif len(noted) == len(chunks):
            records = (islice(parts.layout.records(split), n) for split, n in kept.get("counts", {}).items())
            credits = _credits(catalog, map(plan_in, chain.from_iterable(records)))
            skipped = {name: why for bank in catalog.banks.values() for name, why in bank.problems.items()}
            summary = output.complete(index, kept, chunks, credits, skipped)
        elif shard and noted.issuperset(own):
            share = Summary()
            for chunk in own:
                share.add(parts.read(chunk).summary, recipe.audio.sample_rate)
            return share
        else:
            raise SynthkitError(
                f"{folder} lacks clips that the workers wrote; "
                "all machines must share this folder, and no other program may change it"
            )
        parts.remove()
        return summary


def describe(clips: Soundscapes) -> Index:
    """The index of the dataset that these clips are a split of."""
    recipe = clips.recipe
    return {
        "generator": "synthkit",
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "name": recipe.name,
        "sample_rate": recipe.audio.sample_rate,
        "channels": recipe.audio.channels,
        "audio_format": recipe.output.format,
        "classes": clips.classes,
        "scenes": clips.scenes,
        "counts": {split: recipe.clips_in(split) for split in recipe.splits},
        "bank_fingerprints": clips.catalog.fingerprints,
        "settings": deciding_settings(recipe),
    }


def refuse_mistakes(recipe: Recipe, shard: tuple[int, int] | None = None, overwrite: bool = False) -> None:
    """All that `generate` refuses before it reads a bank."""
    recipe.refuse_mistakes()
    match shard:
        case (int(number), int(count)) if 0 <= number < count:
            pass
        case _ if shard is not None:
            raise SynthkitError(f"there is no shard {shard!r}: in I/N, I must be from 0 to N - 1")
    if shard and overwrite:
        raise SynthkitError("with --overwrite, shards would remove each other's clips; choose a new folder")
    clips, per_tar = sum(map(recipe.clips_in, recipe.splits)), recipe.output.clips_per_tar
    with recipe.locating_errors():
        if not clips:
            raise SettingError(("splits",), "every split has 0 clips, so there is nothing to write")
        if per_tar and clips > MOST_TARS * per_tar:
            cause = f"a dataset may have at most {MOST_TARS:,} tars; raise it"
            raise SettingError(("output", "clips_per_tar"), cause)
    if recipe.output.parquet:
        require_extra("parquet", "pyarrow", "`output.parquet`")


def _refuse_too_little_space(folder: Path, splits: Mapping[str, Soundscapes]) -> None:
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
            f"{disk.free / 1e9:,.1f} GB free; free some space, choose another disk, or write fewer clips"
        )


def _most_bytes(clips: Soundscapes) -> float:
    audio = clips.recipe.audio
    longest = max((scene.duration or audio.duration).support[1] for scene in clips.recipe.scenes.values())
    return longest * audio.sample_rate * audio.channels * 4 + _LEAST_LABEL_BYTES


def _usual_bytes(clips: Soundscapes) -> float:
    output, tried = clips.recipe.output, map(clips.clip, range(min(len(clips), _TRIED)))
    files = (encoded_audio(clip.audio, clip.sample_rate, output.format, output.bit_depth) for clip in tried)
    return fmean(map(len, files)) + _LEAST_LABEL_BYTES


@dataclass(frozen=True)
class _Generation:
    """What a worker needs to know of one call of `generate`."""

    id: str
    recipe: Recipe
    parts: Parts
    fingerprints: dict[str, str]
    version: str


_open_splits: dict[str, dict[str, Soundscapes]] = {}
"""Per process and run. A worker opens the banks from the cache once, so tasks need carry only the recipe."""
_opening = Lock()


def _render(run: _Generation, chunks: Sequence[Chunk], workers: Workers, client: object) -> None:
    whole = set(filter(run.parts.is_whole, run.parts.noted(chunks)))
    left = [chunk for chunk in chunks if chunk not in whole]
    total, to_do = (sum(chunk.stop - chunk.first_new for chunk in each) for each in (chunks, left))
    work, jobs = partial(write_chunk, run), min(worker_count(workers.jobs), len(left)) or 1
    with (
        progress_bar("Rendering", total, workers.progress, total - to_do) as advance,
        closing(on_cluster(client, work, left) if client else in_parallel(work, left, jobs)) as counts,
    ):
        for count in counts:
            advance(count)


def write_chunk(run: _Generation, chunk: Chunk) -> int:
    """In a worker: write the chunk, unless another has. Returns the number of its new clips."""
    parts, folder = run.parts, run.parts.layout.folder
    if not (folder / INDEX).exists():
        raise SynthkitError(f"a worker cannot find {folder}; every machine must see it at exactly this path")
    with parts.taking(chunk) as is_needed:
        if is_needed:
            parts.write(chunk, _write_files(run, chunk))
    return chunk.stop - chunk.first_new


def _write_files(run: _Generation, chunk: Chunk) -> Part:
    clips, layout, part = _split_in_worker(run, chunk.split), run.parts.layout, Part()
    for path in layout.clip_files(chunk.split, chunk.indices[:1]):
        path.parent.mkdir(parents=True, exist_ok=True)
    given = clips.in_turn(chunk.indices), clips.recordings_in, layout, run.recipe.output.stems
    files = [layout.tar(chunk.split, chunk.start)] if layout.clips_per_tar else []
    written = write_tar(*given, files[0]) if files else write_clips(*given, files)
    new = written[chunk.first_new - chunk.start :]
    for clip, rows in new:
        part.summary.count(clip)
        for ending, row in rows.items():
            part.rows.setdefault(ending, bytearray()).extend(row)
    part.credits.update(_credits(clips.catalog, (clip.plan for clip, _ in new if clip.plan)))
    top = f"{layout.folder}{os.sep}"
    part.sizes = sizes_of(layout.folder, (str(path).removeprefix(top) for path in files))
    return part


def _credits(catalog: Catalog, plans: Iterable[Plan]) -> Iterator[tuple[str, ...]]:
    for ref in {ref for plan in plans for ref in plan.sources()}:
        columns = catalog.source(ref).columns
        yield ref.bank, ref.file, *(columns.get(column, "") for column in CREDIT_COLUMNS)


def _split_in_worker(run: _Generation, split: str) -> Soundscapes:
    if run.version != __version__:
        raise SynthkitError(f"a worker has synthkit {__version__}, and this run has {run.version}")
    with _opening:
        splits = _open_splits.setdefault(run.id, {})
        for old in list(_open_splits)[:-_RUNS_KEPT]:
            del _open_splits[old]
        if split not in splits:
            catalog = next(iter(splits.values())).catalog if splits else open_catalog(run.recipe, Workers(1))
            if catalog.fingerprints != run.fingerprints:
                raise SynthkitError(
                    "a bank changed while the dataset was being written, or differs between machines; "
                    "restore it, or start again with --overwrite"
                )
            splits[split] = Soundscapes(run.recipe, split, catalog=catalog, workers=Workers(1))
        return splits[split]
