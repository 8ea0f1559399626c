"""Work on several cores, or on a Dask cluster. Both go through joblib."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from synthkit.errors import SynthkitError
from synthkit.runtime.extras import require_extra
from synthkit.runtime.progress import progress_bar

Task = TypeVar("Task")
Result = TypeVar("Result")

BATCHES_PER_WORKER = 16
_MOST_PER_BUNDLE = 64
_MOST_WORKERS = 4096
_QUEUED_TASKS = 8192
"""Enough for thousands of workers, also those that join late."""


def worker_count(jobs: int | None) -> int:
    """The asked number of workers, or else the cores available to this process."""
    from joblib import cpu_count

    if jobs is not None and not (isinstance(jobs, Integral) and 1 <= jobs <= _MOST_WORKERS):
        raise SynthkitError(
            f"the number of workers must be at least 1 and at most {_MOST_WORKERS:,}, not {jobs!r}"
        )
    return jobs or int(cpu_count())


def in_parallel(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int | None, *, threads: bool = False
) -> Generator[Result, None, None]:
    """Yield results in the order of the tasks. Threads suit work that releases the GIL."""
    from joblib import Parallel, delayed

    if (jobs := worker_count(jobs)) == 1:
        yield from map(work, tasks)
        return
    options = {"prefer": "threads"} if threads else {"initializer": _follow, "initargs": _surroundings()}
    try:
        with ExitStack() as stack:
            if not threads:
                stack.enter_context(_without_lokys_complaint())
            with nullcontext() if threads else _holding_ctrl_c():
                calls = map(delayed(work if threads else partial(_in_worker, work)), tasks)
                results = Parallel(jobs, return_as="generator", **options)(calls)
                stack.callback(_cancel, results)
            for result in results:  # noqa: UP028 - `yield from` would close it before the warning is silenced
                yield result
    except BrokenExecutor:
        raise SynthkitError(
            "a worker process died, perhaps for lack of memory; run the command again, with fewer workers (-j)"
        ) from None


def _in_worker(work: Callable[[Task], Result], task: Task) -> Result:
    result = work(task)
    _freeze_what_is_loaded()
    return result


_freeze_what_is_loaded = cache(gc.freeze)
"""Without psutil, loky searches a worker's every object for garbage each second, which takes up to 60 ms."""


def _cancel(results: Generator[Result, None, None]) -> None:
    with warnings.catch_warnings(action="ignore"):  # joblib warns of the tasks that it cancels
        results.close()


@contextmanager
def _without_lokys_complaint() -> Iterator[None]:
    """Stopped just after it was given a task, loky kills its workers and then fails to find that task."""
    report = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_type is not KeyError or getattr(failure.thread, "name", "") != "ExecutorManagerThread":
            report(failure)

    threading.excepthook = hook
    try:
        yield
    finally:
        threading.excepthook = report


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Keep Ctrl-C for the end of the block, in which workers start.

    It would leave one half started. And they inherit the blocked signal, so it cannot break into their imports.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    from multiprocessing import resource_tracker

    pressed = []
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    # Starting it unblocks the signal, so that must not be left to the first worker.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def collect_garbage_rarely() -> None:
    """For a process of our own. Young garbage is still collected as often as ever.

    Torch, Numba and SciPy make a million objects that never die. Searching them, while they are imported and
    again at exit, takes up to a second.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def limit_spinning() -> None:
    """For a process of our own, before it imports torch. Makes an idle thread sleep after about 50 microseconds.

    GNU OpenMP's default is over 100 times longer. When two trainings share cores, each thread then spins
    on the core that the thread it waits for needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")


def _surroundings() -> tuple[int, str, dict[str, str]]:
    """What a worker inherits. joblib keeps its workers from call to call, but only while these stay the same."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("SYNTHKIT_")}
    return os.getpid(), str(Path.cwd()), settings


def _follow(parent: int, *_: object) -> None:
    """In a worker: leave Ctrl-C to the parent, and end with it, however it ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@dataclass(frozen=True)
class Workers:
    """How many cores a job may use, and whether it shows its progress."""

    jobs: int | None = None
    progress: bool = False

    def map(
        self, title: str, work: Callable[[Task], Result], tasks: Sequence[Task], *, threads: bool = False
    ) -> Iterator[Result]:
        """One result per task, in order. Many tasks go in bundles, since handing one out takes 0.1 ms."""
        if not tasks:
            return
        size = min(max(len(tasks) // (worker_count(self.jobs) * BATCHES_PER_WORKER), 1), _MOST_PER_BUNDLE)
        bundles = (tasks[start : start + size] for start in range(0, len(tasks), size))
        with progress_bar(title, len(tasks), self.progress) as advance:
            for results in in_parallel(partial(_each, work), bundles, self.jobs, threads=threads):
                advance(len(results))
                yield from results


def _each(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    return list(map(work, tasks))


def on_cluster(
    client: Any, work: Callable[[Task], Result], tasks: Iterable[Task]
) -> Generator[Result, None, None]:
    """Yield results as they come. The scheduler hands a dead worker's tasks to another."""
    from distributed import KilledWorker
    from joblib import Parallel, delayed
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

    if not client.nthreads():
        print("The scheduler has no workers yet; waiting for them.", file=sys.stderr)
    backend = Backend(client=client)
    run = Parallel(backend=backend, return_as="generator_unordered", batch_size=1, pre_dispatch=_QUEUED_TASKS)
    try:
        yield from run(delayed(work)(task) for task in tasks)
    except KilledWorker:
        raise SynthkitError(
            "Dask workers keep dying on one task, perhaps for lack of memory; their logs have the cause"
        ) from None
    except CancelledError:
        raise SynthkitError(
            "the connection to the Dask scheduler was lost; run the same command to finish"
        ) from None


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A Dask client, for `on_cluster`."""
    require_extra("cluster", "distributed", "--scheduler")
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise SynthkitError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        yield client
