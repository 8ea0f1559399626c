"""Small results, kept in the cache's database."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from typing import TypeVar

from synthkit.banks.cache import naming_the_cache
from synthkit.cache_place import cache_folder
from synthkit.workers import Workers

Task = TypeVar("Task")

_RESULTS_PER_COMMIT = 64
_NAMES_PER_QUERY = 500
_WORTH_PROCESSES = 2000
"""So many files are mostly short, and for those the time is spent in Python, which threads cannot share."""


class Passing(bytes):
    """A result that may differ next time, and so is not kept."""


def cached_results(
    title: str,
    compute: Callable[[Task], bytes],
    tasks: Sequence[Task],
    names: Sequence[bytes],
    workers: Workers,
) -> list[bytes]:
    """One result per task. Missing ones are computed in parallel, and stored as they come."""
    if not tasks:
        return []
    with naming_the_cache(), closing(_opened()) as database:
        found: dict[bytes, bytes] = {}
        for start in range(0, len(names), _NAMES_PER_QUERY):
            some = names[start : start + _NAMES_PER_QUERY]
            found.update(
                database.execute(f"SELECT * FROM results WHERE name IN ({','.join('?' * len(some))})", some)
            )
        if len(found) < len(names):
            missing = {name: task for name, task in zip(names, tasks, strict=True) if name not in found}
            threads = len(missing) < _WORTH_PROCESSES
            computed = workers.map(title, compute, list(missing.values()), threads=threads)
            results = zip(missing, computed, strict=True)
            while batch := list(islice(results, _RESULTS_PER_COMMIT)):
                lasting = [(name, result) for name, result in batch if not isinstance(result, Passing)]
                with database:
                    database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", lasting)
                found.update(batch)
    return [found[name] for name in names]


def _opened() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(cache_folder() / "scans.sqlite", timeout=600)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS results (name BLOB PRIMARY KEY, result BLOB)")
    return database
