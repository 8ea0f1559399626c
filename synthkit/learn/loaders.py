"""A DataLoader that advances the epoch by itself, and divides it among DDP ranks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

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
