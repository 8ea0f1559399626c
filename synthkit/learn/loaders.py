"""Loaders: one that advances the epoch and divides it among DDP ranks, and an endless one."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import distributed
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from synthkit.distributions import random_stream, stable_hash
from synthkit.errors import SynthkitError
from synthkit.learn.batches import Item, collate
from synthkit.learn.data import SoundscapeDataset
from synthkit.recipe.schema import MOST_CLIPS

Key = TypeVar("Key")


class RankSampler(DistributedSampler[Key]):
    """Knows its place among the DDP processes. Lightning leaves a `DistributedSampler` in place."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        # The base class wants a process group now, but one may be set up after the loader is made.
        if (rank is None) != (world_size is None):
            raise SynthkitError("give both rank and world_size, or neither")
        if rank is not None and world_size is not None and not 0 <= rank < world_size:
            raise SynthkitError(f"the rank must be from 0 to world_size - 1, not {rank} of {world_size}")
        self._given = None if rank is None or world_size is None else (rank, world_size)

    def place(self) -> tuple[int, int]:
        """This process's rank, and the number of processes."""
        if self._given is None and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._given or (0, 1)


def shuffled(items: int, *stream: object) -> NDArray[np.intp]:
    """The indices in a random order, the same in every version of NumPy."""
    if items > MOST_CLIPS:
        raise SynthkitError(
            f"at most {MOST_CLIPS:,} clips can be shuffled, not {items:,}; lower the split's count"
        )
    return random_stream("order", *stream).random(items).argsort(kind="stable")


class _EpochSampler(RankSampler[tuple[int, int]]):
    """Names the epoch with every index, so a worker cannot be in the wrong one."""

    def __init__(
        self, data: SoundscapeDataset, shuffle: bool, seed: int, rank: int | None, world_size: int | None
    ) -> None:
        super().__init__(rank, world_size)
        self.data, self.shuffle, self.seed = data, shuffle, seed

    def set_epoch(self, epoch: int) -> None:
        self.data.set_epoch(epoch)

    def _positions(self) -> range:
        rank, world_size = self.place()
        # Ranks that train must take equally many steps. Ranks that score must count no clip twice.
        padding = -len(self.data) % world_size if self.data.fresh or self.shuffle else 0
        return range(rank, len(self.data) + padding, world_size)

    def __len__(self) -> int:
        return len(self._positions())

    def __iter__(self) -> Iterator[tuple[int, int]]:
        epoch, items = self.data.epoch.begin_pass(), len(self.data)
        order = shuffled(items, self.seed, epoch) if self.shuffle else range(items)
        for position in self._positions():
            yield int(order[position % items]), epoch


class _LazyLoader(DataLoader[Item]):
    """Begins a pass only when a batch is asked for: on a resume, Lightning sets the epoch after `iter`."""

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        yield from super().__iter__()


def _start_worker(then: Callable[[int], None] | None, worker: int) -> None:
    # torch limits its own threads in a worker, but not those of NumPy's and SciPy's BLAS.
    threadpool_limits(1)
    if then is not None:
        then(worker)


def loader_options(num_workers: int, seed: int, given: dict[str, Any]) -> dict[str, Any]:
    """The keywords for a DataLoader: the user's, over our defaults."""
    defaults = {
        "num_workers": num_workers,
        "persistent_workers": num_workers > 0,
        # Without one, the loader draws from torch's global generator.
        "generator": torch.Generator().manual_seed(stable_hash("workers", seed)),
    }
    return defaults | given | {"worker_init_fn": partial(_start_worker, given.get("worker_init_fn"))}


def check_batch_size(batch_size: int) -> None:
    if batch_size < 1:
        raise SynthkitError(f"the batch size must be at least 1, not {batch_size}")


def make_loader(
    dataset: SoundscapeDataset,
    batch_size: int,
    num_workers: int = 0,
    *,
    shuffle: bool | None = None,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> DataLoader[Item]:
    """Each pass over the loader is the next epoch, unless `dataset.set_epoch` has just named one.

    Fresh datasets are shuffled by default. Under DDP, each rank gets its part; `rank=0, world_size=1` gives
    it everything. Other keywords go to `DataLoader`.
    """
    check_batch_size(batch_size)
    sampler = _EpochSampler(dataset, dataset.fresh if shuffle is None else shuffle, seed, rank, world_size)
    options = loader_options(num_workers, seed, {"collate_fn": collate} | options)
    return _LazyLoader(dataset, batch_size, sampler=sampler, **options)


Pick = tuple[int, int, int]
"""A dataset's number, an index in it, and an epoch."""


def _taken(total: int, shares: Sequence[Fraction]) -> list[int]:
    """How many of the stream's first `total` items each dataset gives. No count falls as it rises."""
    counts, rest = [], sum(shares)
    for share in shares:
        counts.append(math.floor(total * share / rest + Fraction(1, 2)))
        total, rest = total - counts[-1], rest - share
    return counts


class _Schedule(RankSampler[list[Pick]]):
    def __init__(
        self,
        sizes: list[int],
        shares: list[Fraction],
        batch_size: int,
        seed: int,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        super().__init__(rank, world_size)
        self.sizes, self.shares, self.batch_size, self.seed = sizes, shares, batch_size, seed
        self.step = 0

    def set_epoch(self, epoch: int) -> None:
        """Lightning calls this, but the step decides each dataset's epoch."""

    def __len__(self) -> int:
        raise TypeError("an endless stream has no length")

    def __iter__(self) -> Iterator[list[Pick]]:
        rank, world_size = self.place()
        order = lru_cache(2 * len(self.sizes))(shuffled)
        for step in count(self.step):
            before = (step * world_size + rank) * self.batch_size
            starts, stops = _taken(before, self.shares), _taken(before + self.batch_size, self.shares)
            picks = []
            for number, (size, start, stop) in enumerate(zip(self.sizes, starts, stops, strict=True)):
                for epoch, position in (divmod(taken, size) for taken in range(start, stop)):
                    picks.append((number, int(order(size, self.seed, number, epoch)[position]), epoch))
            yield picks


class _Picked(Dataset[list[Item]]):
    def __init__(self, datasets: Sequence[SoundscapeDataset]) -> None:
        self.datasets = datasets

    def __getitem__(self, picks: list[Pick]) -> list[Item]:
        return [
            self.datasets[number][index, epoch] | {"source": torch.tensor(number)}
            for number, index, epoch in picks
        ]


class EndlessLoader(DataLoader[list[Item]]):
    """Iterating over it again goes on from the last batch that it gave."""

    sampler: _Schedule

    @property
    def step(self) -> int:
        """The step of the next batch: the `start_step` to resume with."""
        return self.sampler.step

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for batch in super().__iter__():
            self.sampler.step += 1
            yield batch


def _check_alike(datasets: Sequence[SoundscapeDataset]) -> None:
    for name in ("classes", "scenes", "sample_rate", "channels", "hop", "frames"):
        first, *others = (getattr(dataset, name) for dataset in datasets)
        for other in others:
            if other != first:
                raise SynthkitError(
                    f"datasets that share a batch must agree on {name}, but one has {first} and another "
                    f"{other}; give them all the same `{name}=` or `recipe=`"
                )


def endless_batches(
    datasets: SoundscapeDataset | Sequence[tuple[SoundscapeDataset, float]],
    batch_size: int,
    start_step: int = 0,
    num_workers: int = 0,
    *,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> EndlessLoader:
    """Batches without end, from one dataset or from `(dataset, share)` pairs. Shares are relative.

    Each dataset goes through its own epochs, shuffled. A share that is no whole number of items evens out
    over the batches. `batch_size` is per DDP rank. A batch's "source" says which dataset gave each item.
    Other keywords go to `DataLoader`.
    """
    pairs = [(datasets, 1.0)] if isinstance(datasets, SoundscapeDataset) else list(datasets)
    check_batch_size(batch_size)
    if not pairs or not all(1e-6 <= share < math.inf for _, share in pairs):
        raise SynthkitError(f"give one or more datasets a share above 0, not {[share for _, share in pairs]}")
    if start_step < 0:
        raise SynthkitError(f"steps count from 0, so there is no step {start_step}")
    members = [dataset for dataset, _ in pairs]
    _check_alike(members)
    shares = [Fraction(share).limit_denominator(10**6) for _, share in pairs]
    schedule = _Schedule(list(map(len, members)), shares, batch_size, seed, rank, world_size)
    schedule.step = start_step
    options = loader_options(num_workers, seed, {"collate_fn": collate} | options)
    return EndlessLoader(_Picked(members), batch_size=None, sampler=schedule, **options)
