"""What every case shares: its sizes, its folders, its peers, and the ways of timing."""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

import synthkit as sk
from testkit.data import benchmark_recipe
from testkit.peer_tools import Peer

Timer = Callable[[], float]
"""Does some work, and gives its seconds."""

QUICK_SHARE = 1 / 16
_SLOW = 3.5
_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None


class Bench:
    def __init__(self, folder: Path, quick: bool, stack: ExitStack) -> None:
        self.folder, self.quick, self._stack = folder, quick, stack
        self._peers: dict[str, Peer] = {}
        self.megabytes = 0.0
        """The most memory that the latest command was seen to hold."""

    def size(self, full: int) -> int:
        return max(round(full * QUICK_SHARE), 1) if self.quick else full

    def recipe(self, overrides: Mapping[str, Any] | None = None) -> sk.Recipe:
        return benchmark_recipe("esc10-sed", overrides)

    def saved(self, recipe: sk.Recipe) -> Path:
        path = self.folder / "recipe.yaml"
        path.write_text(recipe.to_yaml())
        return path

    def peer(self, script: str) -> Peer:
        if script not in self._peers:
            self._peers[script] = self._stack.enter_context(Peer(script))
        return self._peers[script]

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder. What was written to it does not linger to slow the next timing."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
            os.sync()

    def seconds_writing(self, write: Callable[[Path], object]) -> float:
        with self.scratch() as out:
            return seconds(lambda: write(out))

    def python(self, *arguments: object, **environment: Path | str) -> float:
        """The seconds of a whole process."""
        ended, self.megabytes = threading.Event(), 0.0

        def watch() -> None:
            # Not the peak that wait4 reports, which starts from this process's own.
            with suppress(psutil.Error):
                while not ended.wait(0.1):
                    self.megabytes = max(self.megabytes, process.memory_info().rss / 1e6)

        start = time.perf_counter()
        with psutil.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | environment,
        ) as process:
            (watcher := threading.Thread(target=watch)).start()
            complaint = process.communicate()[1]
        taken = time.perf_counter() - start
        ended.set()
        watcher.join()
        if process.returncode:
            raise RuntimeError(f"{arguments} failed:\n{complaint.decode()}")
        return taken

    def command(self, *arguments: object, **environment: Path | str) -> float:
        """The seconds of a `synthkit` command that writes to `-o`."""
        with self.scratch() as out:
            return self.python("-m", "synthkit", *arguments, "-o", out / "out", **environment)

    def per_unit(self, job: Callable[[int], float], size: int, least: int = 1) -> float:
        """The seconds of a job of some size, start-up included, over that size.

        A quick run draws a line through two smaller jobs, since one alone would overstate start-up.
        """
        if not self.quick:
            return job(size) / size
        start_up, more = job(least), least + sample_of(size)
        return (start_up + max(job(more) - start_up, 0) * (size - least) / (more - least)) / size

    def interleaved(self, between: Timer, *others: Timer) -> list[float]:
        """Each timer's median. `between` runs before and after each of the others, so that drift hits all alike.

        It runs only once if it is slow, or the run is quick.
        """
        first: list[float] = []
        again = seconds(lambda: first.append(between())) < _SLOW and not self.quick
        times = {between: first} | {other: [] for other in others}
        for other in others:
            for timer in (other, between) if again else (other,):
                times[timer].append(timer())
        return [statistics.median(each) for each in times.values()]

    def repeated(self, timer: Timer, rounds: int) -> float:
        return statistics.median(timer() for _ in range(1 if self.quick else rounds))


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def sample_of(size: int) -> int:
    """Enough of a job that its time stands clear of the noise in start-up."""
    return min(size // 5, 500)


def fresh_ranges(count: int) -> Iterator[range]:
    return (range(start, start + count) for start in itertools.count(0, count))


def per_index(work: Callable[[int], object], count: int) -> Timer:
    """Times `count` indices that it has not had before, and gives the seconds of one."""
    batches = fresh_ranges(count)
    return lambda: sum(seconds(lambda index=index: work(index)) for index in next(batches)) / count


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Where the system can, keep this process and those that it starts to so many cores."""
    if _CORES is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(_CORES)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
