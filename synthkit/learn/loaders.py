"""Loaders: one that advances the epoch and divides it among DDP ranks, and an endless one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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

from synthkit.datasets.targets import check_whole_numbers
from synthkit.distributions import random_stream, stable_hash
from synthkit.errors import SynthkitError
from synthkit.learn.batches import Item, collate
from synthkit.learn.data import SoundscapeDataset
from synthkit.recipe.schema import MOST_CLIPS

Key = TypeVar("Key")


@dataclass(eq=False)
class _RankSampler(DistributedSampler[Key]):
    """Knows its place among the DDP processes. Lightning leaves a `DistributedSampler` in place.

    The base class's constructor is not called: it wants a process group now, and one may be set up later.
    """

    given_rank: int | None
    world_size: int | None
    seed: int

    def __post_init__(self) -> None:
        rank, world_size = self.given_rank, self.world_size
        check_whole_numbers(0, rank=rank, world_size=world_size)
        if (rank is None) != (world_size is None):
            raise SynthkitError("give both rank and world_size, or neither")
        if rank is not None and world_size is not None and rank >= world_size:
            raise SynthkitError(f"the rank must be from 0 to world_size - 1, not {rank} of {world_size}")

    def place(self) -> tuple[int, int]:
        """This process's rank, and the number of processes."""
        if self.world_size is None and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self.given_rank or 0, self.world_size or 1


def _shuffled(items: int, *stream: object) -> NDArray[np.intp]:
    """The indices in a random order, the same in every version of NumPy."""
    if items > MOST_CLIPS:
        raise SynthkitError(
            f"at most {MOST_CLIPS:,} clips can be shuffled, not {items:,}; lower the split's count"
        )
    return random_stream("order", *stream).random(items).argsort(kind="stable")


@dataclass(eq=False)
class _EpochSampler(_RankSampler[tuple[int, int]]):
    """Names the epoch with every index, so a worker cannot be in the wrong one."""

    data: SoundscapeDataset
    shuffle: bool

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
        order = _shuffled(items, self.seed, epoch) if self.shuffle else range(items)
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


def _loader_options(num_workers: int, seed: int, given: dict[str, Any]) -> dict[str, Any]:
    """The keywords for a DataLoader: the user's, over our defaults."""
    check_whole_numbers(0, num_workers=num_workers)
    defaults = {
        "collate_fn": collate,
        "num_workers": num_workers,
        "persistent_workers": num_workers > 0,
        # Without one, the loader draws from torch's global generator.
        "generator": torch.Generator().manual_seed(stable_hash("workers", seed)),
    }
    return defaults | given | {"worker_init_fn": partial(_start_worker, given.get("worker_init_fn"))}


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
    """Make a `DataLoader` whose every pass is the next epoch, unless `dataset.set_epoch` has just named one.

    Args:
        dataset: The items.
        batch_size: Items in a batch. Under DDP, this is for each rank.
        num_workers: Processes that make items. With 0, this process does.
        shuffle: By default, a dataset is shuffled if it is `fresh`.
        seed: For the order of the items.
        rank: This process's number. By default it comes from DDP, and each rank gets its part of the items.
        world_size: The number of processes. Give it with `rank`; `rank=0, world_size=1` gives one all the items.
        **options: Other keywords for `DataLoader`, such as `pin_memory`.

    Returns:
        A loader of the batches that `collate` makes.

    Raises:
        SynthkitError: If `dataset` is not a `SoundscapeDataset`, or a number is out of range.

    Example:
        >>> data = sk.learn.SoundscapeDataset([sk.Clip(np.zeros(800), 8000)] * 3)
        >>> [tuple(batch["audio"].shape) for batch in sk.learn.make_loader(data, batch_size=2)]
        [(2, 1, 800), (1, 1, 800)]
    """
    _check_arguments([dataset], batch_size)
    sampler = _EpochSampler(rank, world_size, seed, dataset, dataset.fresh if shuffle is None else shuffle)
    return _LazyLoader(dataset, batch_size, sampler=sampler, **_loader_options(num_workers, seed, options))


Pick = tuple[int, int, int]
"""A dataset's number, an index in it, and an epoch."""


def _taken(total: int, shares: Sequence[Fraction]) -> list[int]:
    """How many of the stream's first `total` items each dataset gives. No count falls as it rises."""
    counts, rest = [], sum(shares)
    for share in shares:
        counts.append(math.floor(total * share / rest + Fraction(1, 2)))
        total, rest = total - counts[-1], rest - share
    return counts


@dataclass(eq=False)
class _Schedule(_RankSampler[list[Pick]]):
    """Picks the items of each batch from its step alone, so that a training can resume anywhere.

    The step decides each dataset's epoch, so Lightning's calls of `set_epoch` have no effect.
    """

    sizes: list[int]
    shares: list[Fraction]
    batch_size: int
    step: int

    def __len__(self) -> int:
        raise TypeError("an endless stream has no length")

    def __iter__(self) -> Iterator[list[Pick]]:
        rank, world_size = self.place()
        order = lru_cache(2 * len(self.sizes))(_shuffled)
        for step in count(self.step):
            before = (step * world_size + rank) * self.batch_size
            starts, stops = _taken(before, self.shares), _taken(before + self.batch_size, self.shares)
            picks = []
            for number, (size, start, stop) in enumerate(zip(self.sizes, starts, stops, strict=True)):
                for epoch, position in (divmod(taken, size) for taken in range(start, stop)):
                    picks.append((number, int(order(size, self.seed, number, epoch)[position]), epoch))
            yield picks


@dataclass(eq=False)
class _Picked(Dataset[list[Item]]):
    datasets: Sequence[SoundscapeDataset]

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


def _check_arguments(datasets: Sequence[SoundscapeDataset], batch_size: int) -> None:
    check_whole_numbers(1, batch_size=batch_size or 0)
    if others := [dataset for dataset in datasets if not isinstance(dataset, SoundscapeDataset)]:
        raise SynthkitError(f"a loader takes a SoundscapeDataset, not {type(others[0]).__name__}")
    for name in ("classes", "scenes", "sample_rate", "channels", "hop", "frames"):
        first, *others = (getattr(dataset, name) for dataset in datasets)
        if differing := [other for other in others if other != first]:
            raise SynthkitError(
                f"datasets that share a batch must agree on {name}, but one has {first} and another "
                f"{differing[0]}; give them all the same `{name}=` or `recipe=`"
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
    """Make a `DataLoader` of batches without end, from one dataset or from several in fixed shares.

    Each dataset goes through its own epochs, shuffled. A batch's "source" says which dataset gave each item.

    Args:
        datasets: One dataset, or `(dataset, share)` pairs. Shares are relative. One that is no whole number of
            items evens out over the batches.
        batch_size: Items in a batch. Under DDP, this is for each rank.
        start_step: The number of the first batch, to resume a training.
        num_workers: Processes that make items. With 0, this process does.
        seed: For the order of the items.
        rank: This process's number. By default it comes from DDP.
        world_size: The number of processes. Give it with `rank`.
        **options: Other keywords for `DataLoader`, such as `pin_memory`.

    Returns:
        The loader. Its `step` is the `start_step` to resume with.

    Raises:
        SynthkitError: If a number is out of range, or the datasets differ in their classes, rate or frames.

    Example:
        >>> data = sk.learn.SoundscapeDataset([sk.Clip(np.zeros(800), 8000)])
        >>> next(iter(sk.learn.endless_batches([(data, 0.75), (data, 0.25)], batch_size=4)))["source"]
        tensor([0, 0, 0, 1])
    """
    pairs = [(datasets, 1.0)] if isinstance(datasets, SoundscapeDataset) else datasets
    try:
        members, shares = zip(*((dataset, float(share)) for dataset, share in pairs), strict=True)
    except (TypeError, ValueError):
        raise SynthkitError(f"give a dataset, or (dataset, share) pairs, not {datasets!r:.60}") from None
    if not all(1e-6 <= share < math.inf for share in shares):
        raise SynthkitError(f"give each dataset a share above 0, not {list(shares)}")
    check_whole_numbers(0, start_step=start_step)
    _check_arguments(members, batch_size)
    fractions = [Fraction(share).limit_denominator(10**6) for share in shares]
    schedule = _Schedule(rank, world_size, seed, list(map(len, members)), fractions, batch_size, start_step)
    options = _loader_options(num_workers, seed, options)
    return EndlessLoader(_Picked(members), batch_size=None, sampler=schedule, **options)
