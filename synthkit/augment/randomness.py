"""The global generators: the source of the draws if the caller gives none, and seeded for code that uses them.

PyTorch is never imported here. It counts only if the program has imported it.
"""

import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from multiprocessing import parent_process

import numpy as np

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")


class _Forks:
    """A forked process starts with its parent's state of PyTorch's generator, unless something seeds it."""

    started = 0
    seed: int | None = None
    inherited_seed: int | None = None
    lineage: tuple[int, ...] = ()

    def before(self) -> None:
        self.started += 1
        self.seed = torch.initial_seed() if (torch := sys.modules.get("torch")) else None

    def in_child(self) -> None:
        global _seeding
        self.lineage, self.inherited_seed = (*self.lineage, self.started), self.seed
        _seeding = threading.RLock()  # the thread that held it does not exist here


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)


_forks, _per_thread, _seeding = _Forks(), _PerThread(), threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forks.before, after_in_child=_forks.in_child)
_launched_as = tuple(f"{name}={os.environ[name]}" for name in _RANK_VARIABLES if name in os.environ)


def process_key() -> tuple[object, ...]:
    """What tells this process from others that may have the same seed. It is empty in a program's only process."""
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return (torch.distributed.get_rank(),)
    key: tuple[object, ...] = _launched_as
    if rank := os.environ.get("RANK"):
        key += (rank,)
    # A spawned loader worker is in no process group, but its parent has the name of a spawned rank.
    if parent := parent_process():
        key += (parent.name,)
    if _forks.lineage and torch and torch.initial_seed() == _forks.inherited_seed:
        key += _forks.lineage
    return key


def default_rng() -> np.random.Generator:
    """A generator for one call, seeded from PyTorch's global one, or else from that of `random`.

    A `DataLoader` seeds those anew for each worker and epoch. The same object is given again by the next call,
    since making a generator takes several times as long as setting its state.
    """
    torch = sys.modules.get("torch")
    seed = torch.randint(2**62, (), device="cpu").item() if torch else random.getrandbits(64)
    digest = blake2b(repr((seed, process_key())).encode(), digest_size=16).digest()
    rng = _per_thread.rng
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": int.from_bytes(digest), "inc": 2 * seed + 1},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return rng


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of `random`, NumPy and PyTorch's CPU, and put their states back afterwards."""
    torch = sys.modules.get("torch")
    with _seeding:
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        torch_state = torch.get_rng_state() if torch else None
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch:
            torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            if torch:
                torch.set_rng_state(torch_state)
