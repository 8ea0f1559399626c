"""Work on a Dask cluster, through joblib."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from synthkit.errors import SynthkitError

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]
"""Like `map`, with the work done elsewhere."""
_QUEUED_TASKS = 8192
"""Enough for thousands of workers, also those that join late."""


def _map(client: Any, work: Callable[[Any], Any], tasks: Iterable[Any]) -> Generator[Any, None, None]:
    """Yield results as they come. The scheduler hands a dead worker's tasks to another."""
    from distributed import KilledWorker
    from joblib import Parallel, delayed

    if not client.nthreads():
        print("The scheduler has no workers yet; waiting for them.", file=sys.stderr)
    run = Parallel(
        backend=_backend(client),
        return_as="generator_unordered",
        batch_size=1,
        pre_dispatch=_QUEUED_TASKS,
    )
    try:
        yield from run(delayed(work)(task) for task in tasks)
    except KilledWorker:
        raise SynthkitError(
            "Dask workers keep dying on one task, perhaps for lack of memory; their logs have the cause"
        ) from None
    except CancelledError:
        raise SynthkitError("the Dask scheduler went away; the same command will finish the rest") from None


@contextmanager
def connected(address: str) -> Iterator[Mapper]:
    if not find_spec("distributed"):
        raise SynthkitError("--scheduler needs the `cluster` extra: pip install 'synthkit-sed[cluster]'")
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SynthkitError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        yield partial(_map, client)


def _backend(client: Any) -> Any:
    from joblib._dask import DaskDistributedBackend

    class Backend(DaskDistributedBackend):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            # Told of one worker, joblib would do all the work here.
            return 2

        def submit(self, func: Any, callback: Any = None) -> Any:
            # joblib is not told when the scheduler gives a task up, and would wait for ever.
            future: Future[Any] = super().submit(func, callback)
            future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
            return future

    return Backend(client=client)
