"""Small results, kept in the cache's database. A damaged row, or a damaged database, is made again."""

import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from synthkit.banks.cache import naming_the_cache
from synthkit.cache_place import cache_folder
from synthkit.workers import Workers

Task = TypeVar("Task")
Result = TypeVar("Result")

_RESULTS_PER_COMMIT = 64
_NAMES_PER_QUERY = 500
_WORTH_PROCESSES = 2000
"""So many files are mostly short, and for those the time is spent in Python, which threads cannot share."""
_DATABASE = "scans.sqlite"
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)
"""The second comes of a message that quotes a damaged schema."""
_NO_DAMAGE = ("SQLITE_BUSY", "SQLITE_FULL")


class Passing(bytes):
    """A result that may differ next time, and so is not kept."""


class WithExtras(bytes):
    """A result whose making gave others too, which are kept under their own names."""

    extras: dict[bytes, bytes]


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
    found = _in_database(partial(_read, names))
    if missing := {name: task for name, task in zip(names, tasks, strict=True) if name not in found}:
        threads = len(missing) < _WORTH_PROCESSES
        computed = workers.map(title, compute, list(missing.values()), threads=threads)
        results = zip(missing, computed, strict=True)
        while batch := list(islice(results, _RESULTS_PER_COMMIT)):
            _in_database(partial(_store, batch))
            found.update((name, bytes(result)) for name, result in batch)  # without the extras
    return [found[name] for name in names]


def _read(names: Sequence[bytes], database: sqlite3.Connection) -> dict[bytes, bytes]:
    found = {}
    for start in range(0, len(names), _NAMES_PER_QUERY):
        some = names[start : start + _NAMES_PER_QUERY]
        query = f"SELECT name, result, crc FROM checked WHERE name IN ({','.join('?' * len(some))})"
        for name, result, crc in database.execute(query, some):
            if isinstance(name, bytes) and isinstance(result, bytes) and crc == _crc(name, result):
                found[name] = result
    return found


def _store(results: Sequence[tuple[bytes, bytes]], database: sqlite3.Connection) -> None:
    lasting = [(name, result) for name, result in results if not isinstance(result, Passing)]
    lasting += [
        pair for _, result in results if isinstance(result, WithExtras) for pair in result.extras.items()
    ]
    rows = [(name, result, _crc(name, result)) for name, result in lasting]
    with database:
        database.executemany("INSERT OR REPLACE INTO checked VALUES (?, ?, ?)", rows)


def _crc(name: bytes, result: bytes) -> int:
    return zlib.crc32(result, zlib.crc32(name))


def _in_database(action: Callable[[sqlite3.Connection], Result]) -> Result:
    """If the database fails, an empty one takes its place."""
    path = cache_folder() / _DATABASE

    def attempt() -> Result:
        with closing(sqlite3.connect(path, timeout=600)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(
                "CREATE TABLE IF NOT EXISTS checked (name BLOB PRIMARY KEY, result BLOB, crc INT)"
            )
            return action(database)

    with naming_the_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(*_DAMAGE):
            return attempt()
        from filelock import FileLock

        with FileLock(f"{path}.lock"):
            try:
                return attempt()  # another process may have replaced it by now
            except _DAMAGE as error:
                if getattr(error, "sqlite_errorname", None) in _NO_DAMAGE:
                    raise
            for name in (f"{_DATABASE}-journal", _DATABASE):
                path.with_name(name).unlink(missing_ok=True)
            return attempt()
