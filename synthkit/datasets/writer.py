"""Writing a dataset: alone, on a cluster, or as one shard of several. `parts` has the idea."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from synthkit import __version__
from synthkit.cluster import Cluster, connected
from synthkit.datasets.chunk_writer import Job, open_splits, write_chunk
from synthkit.datasets.index import describe, make_room, parts_of, refuse_another
from synthkit.datasets.layout import INDEX, RECIPE, read_index
from synthkit.datasets.merge import complete
from synthkit.datasets.output import claimed_folder, explaining_a_full_disk, is_own_recipe, write_recipe
from synthkit.datasets.parts import Chunk, chunks_of
from synthkit.datasets.soundscapes import Soundscapes, open_catalog
from synthkit.datasets.space import refuse_too_little_space
from synthkit.datasets.summary import Summary
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.parquet import require_pyarrow
from synthkit.progress import progress_bar
from synthkit.recipe import Recipe
from synthkit.workers import Workers, in_parallel, worker_count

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
        found = make_room(folder, index, splits, overwrite)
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
